//! What an endpoint's time costs, and what an API would charge for its tokens.

use anyhow::{Context, Error, Result, bail, ensure};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::query::{format_time, parse_time};
use crate::signal::UnixMs;

const MAX_PRICES: usize = 500;
const MAX_AMOUNT: f64 = 1e12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    PerReplicaHour(f64),
    PerGpuHour(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "TypedPrice", into = "TypedPrice")]
pub struct Price {
    /// `None` for a first price that covers all the past.
    pub from: Option<UnixMs>,
    pub rate: Rate,
}

/// An endpoint's prices, oldest first. Each holds until the next one starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<Price>")]
pub struct PriceList(Vec<Price>);

/// What an API charges for a million tokens of each kind.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "TypedApiPrices")]
pub struct ApiPrices {
    pub input: f64,
    pub cached: f64,
    pub output: f64,
}

impl Price {
    /// Reads a price's start: a date, which begins at midnight in `zone`, or a time.
    pub fn parse_start(text: &str, zone: &TimeZone) -> Result<Option<UnixMs>> {
        let text = text.trim();
        ensure!(
            !text.starts_with(char::is_alphabetic),
            "a price starts at a fixed date, and {text:?} is none; write one like 2026-03-01"
        );
        Ok((!text.is_empty()).then(|| parse_time(text, zone, UnixMs::default())).transpose()?)
    }
}

impl PriceList {
    pub fn prices(&self) -> &[Price] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` before the first price starts.
    pub fn rate_at(&self, moment: UnixMs) -> Option<Rate> {
        let started = self.0.partition_point(|price| price.from <= Some(moment));
        self.0[..started].last().map(|price| price.rate)
    }

    pub fn starts(&self) -> impl Iterator<Item = UnixMs> {
        self.0.iter().filter_map(|price| price.from)
    }

    pub fn has_gpu_price(&self) -> bool {
        self.0.iter().any(|price| matches!(price.rate, Rate::PerGpuHour(_)))
    }

    /// The list with one more price, which replaces any that starts at the same moment.
    pub fn with(&self, price: Price) -> Result<Self> {
        let mut prices = self.without(price.from).0;
        prices.push(price);
        prices.try_into()
    }

    pub fn without(&self, from: Option<UnixMs>) -> Self {
        Self(self.0.iter().copied().filter(|price| price.from != from).collect())
    }
}

impl TryFrom<Vec<Price>> for PriceList {
    type Error = Error;

    fn try_from(mut prices: Vec<Price>) -> Result<Self> {
        ensure!(prices.len() <= MAX_PRICES, "an endpoint has at most {MAX_PRICES} prices");
        prices.sort_by_key(|price| price.from);
        match prices.array_windows().find(|[one, next]| one.from == next.from).map(|[one, _]| one.from) {
            Some(Some(from)) => bail!("two prices start at {from}; give each a date of its own"),
            Some(None) => {
                bail!("only the first price may leave out `from`; give each later one its start date")
            }
            None => Ok(Self(prices)),
        }
    }
}

impl ApiPrices {
    /// `prompt` includes `cached`.
    pub fn cost_of(&self, prompt: f64, cached: f64, output: f64) -> f64 {
        let cached = cached.min(prompt);
        ((prompt - cached) * self.input + cached * self.cached + output * self.output) / 1e6
    }
}

/// An amount of money as people write it: `2.5`, `"$2.50"`, `"2,50 €"` or `"1,200"`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "an amount such as 2.50")]
pub enum TypedAmount {
    Number(f64),
    Text(String),
}

impl TypedAmount {
    pub fn amount(&self) -> Result<f64> {
        let amount = match self {
            Self::Number(number) => *number,
            Self::Text(text) => parse_amount(text)
                .with_context(|| format!("{text:?} is not an amount; write one like 2.50"))?,
        };
        ensure!(
            (0.0..=MAX_AMOUNT).contains(&amount),
            "a price lies between 0 and {MAX_AMOUNT}, and {amount} does not"
        );
        Ok(amount + 0.0)
    }
}

/// A comma is a decimal mark, unless it stands before a point or between groups of thousands.
fn parse_amount(text: &str) -> Option<f64> {
    let number = text.trim_matches(|letter: char| !letter.is_ascii_digit() && !"-−.,".contains(letter));
    let number = number.replace(char::is_whitespace, "");
    let groups_thousands = |decimals: &str| decimals.len() == 3 && !number.starts_with(['0', ',']);
    match number.rsplit_once(',') {
        Some((_, rest)) if rest.contains('.') || groups_thousands(rest) => number.replace(',', ""),
        Some((whole, decimals)) => format!("{}.{decimals}", whole.replace('.', "")),
        None => number,
    }
    .parse()
    .ok()
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct TypedPrice {
    from: Option<TypedStart>,
    #[serde(skip_serializing_if = "Option::is_none")]
    per_replica_hour: Option<TypedAmount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    per_gpu_hour: Option<TypedAmount>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a date such as 2026-03-01")]
enum TypedStart {
    Text(String),
    UnixTime(f64),
    /// A date that a config file gives without quotes.
    Toml(toml::value::Datetime),
}

impl TryFrom<TypedPrice> for Price {
    type Error = Error;

    fn try_from(typed: TypedPrice) -> Result<Self> {
        let rate = match (typed.per_replica_hour, typed.per_gpu_hour) {
            (Some(typed), None) => Rate::PerReplicaHour(typed.amount()?),
            (None, Some(typed)) => Rate::PerGpuHour(typed.amount()?),
            _ => bail!("a price has either `per_replica_hour` or `per_gpu_hour`; give exactly one of them"),
        };
        let start = match typed.from {
            None => String::new(),
            Some(TypedStart::Text(text)) => text,
            Some(TypedStart::UnixTime(seconds)) => seconds.to_string(),
            Some(TypedStart::Toml(date)) => date.to_string(),
        };
        Ok(Self { from: Self::parse_start(&start, &TimeZone::UTC)?, rate })
    }
}

impl From<Price> for TypedPrice {
    fn from(Price { from, rate }: Price) -> Self {
        let from = from.map(|from| TypedStart::Text(format_time(from, &TimeZone::UTC)));
        let (per_replica_hour, per_gpu_hour) = match rate {
            Rate::PerReplicaHour(amount) => (Some(TypedAmount::Number(amount)), None),
            Rate::PerGpuHour(amount) => (None, Some(TypedAmount::Number(amount))),
        };
        Self { from, per_replica_hour, per_gpu_hour }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TypedApiPrices {
    input: TypedAmount,
    /// An API that gives no discount for cached tokens charges them as input.
    cached: Option<TypedAmount>,
    output: TypedAmount,
}

impl TryFrom<TypedApiPrices> for ApiPrices {
    type Error = Error;

    fn try_from(TypedApiPrices { input, cached, output }: TypedApiPrices) -> Result<Self> {
        let cached = cached.as_ref().unwrap_or(&input).amount()?;
        Ok(Self { input: input.amount()?, cached, output: output.amount()? })
    }
}
