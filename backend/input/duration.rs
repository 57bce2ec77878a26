//! Durations as people type them.

use anyhow::{Context, Result, ensure};
use jiff::{Span, SpanRelativeTo, SpanTotal, Unit};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::signal::Millis;

/// Reads `5s`, `1h30m`, `1.5 hours`, `14D`, `2y` or bare seconds. A year is 365 days, a month 30.
pub fn parse_duration(text: &str) -> Result<Millis> {
    let typed = text.trim().to_lowercase();
    let millis = read_millis(&typed)
        .with_context(|| format!("{text:?} is not a duration; write one like 5s, 15m, 6h or 14d"))?;
    ensure!(millis > Millis::ZERO, "the duration {text:?} must be longer than zero");
    Ok(millis)
}

/// Refuses a time between scrapes that would flood the target, or leave charts empty.
pub fn check_interval(interval: Millis) -> Result<Millis> {
    const SHORTEST: Millis = Millis(50);
    ensure!(
        (SHORTEST..=Millis::HOUR).contains(&interval),
        "an interval of {interval} is out of range; choose one from {SHORTEST} to 1h"
    );
    Ok(interval)
}

pub fn parse_interval(text: &str) -> Result<Millis> {
    check_interval(parse_duration(text)?)
}

fn read_millis(typed: &str) -> Option<Millis> {
    // jiff takes no bare number, and no fraction of a day or more, so one term is scaled here.
    let digits = typed.find(|letter: char| !letter.is_ascii_digit() && letter != '.');
    let (number, unit) = typed.split_at(digits.unwrap_or(typed.len()));
    if !unit.contains(|letter: char| letter.is_ascii_digit()) {
        let one = if unit.is_empty() { Millis::SECOND } else { span_millis(&format!("1{unit}"))? };
        return Some(Millis::from_seconds_f64(number.parse::<f64>().ok()? * one.as_seconds()));
    }
    span_millis(typed)
}

fn span_millis(typed: &str) -> Option<Millis> {
    let span: Span = typed.parse().ok()?;
    let calendar_days = i64::from(span.get_years()) * 365 + i64::from(span.get_months()) * 30;
    let total = SpanTotal::from((Unit::Second, SpanRelativeTo::days_are_24_hours()));
    let seconds = span.years(0).months(0).total(total).ok()?;
    Some(Millis::days(calendar_days) + Millis::from_seconds_f64(seconds))
}

/// A duration in a config file or a request: text such as `"5s"`, or a number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypedDuration(pub Millis);

impl<'de> Deserialize<'de> for TypedDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a duration such as \"5s\"")]
        enum Typed {
            Text(String),
            Seconds(f64),
        }
        let text = match Typed::deserialize(deserializer)? {
            Typed::Text(text) => text,
            Typed::Seconds(seconds) => seconds.to_string(),
        };
        parse_duration(&text).map(Self).map_err(de::Error::custom)
    }
}

impl Serialize for TypedDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}
