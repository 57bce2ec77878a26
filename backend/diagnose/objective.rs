//! A service level objective: the share of requests or scrapes that must be good.

use std::fmt;

use anyhow::{Context, Error, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::input::TypedDuration;
use crate::signal::{Millis, Signal};
use crate::text::{self, suggestion};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case", try_from = "String")]
pub enum Measure {
    Ttft,
    Itl,
    Tpot,
    E2e,
    QueueTime,
    /// Requests that end without a server error.
    Success,
    /// Scrapes that are answered. An outage can improve the latency figures, so it is judged apart.
    Availability,
}

/// Letter case does not matter, and a space or a hyphen may stand for the underscore.
impl TryFrom<String> for Measure {
    type Error = Error;

    fn try_from(typed: String) -> Result<Self> {
        use Measure::*;
        const NAMES: [&str; 7] = ["ttft", "itl", "tpot", "e2e", "queue_time", "success", "availability"];
        let name = typed.trim().to_lowercase().replace([' ', '-'], "_");
        let mut measures = NAMES.into_iter().zip([Ttft, Itl, Tpot, E2e, QueueTime, Success, Availability]);
        measures.find(|(known, _)| *known == name).map(|(_, measure)| measure).with_context(|| {
            format!(
                "there is no measure {typed:?}{}",
                suggestion(&name, NAMES, &format!("use one of {}", NAMES.join(", ")))
            )
        })
    }
}

impl Measure {
    /// Returns the latency that it judges. Its limit is drawn on that latency's chart.
    pub const fn latency(self) -> Option<Signal> {
        match self {
            Self::Ttft => Some(Signal::Ttft),
            Self::Itl => Some(Signal::Itl),
            Self::Tpot => Some(Signal::Tpot),
            Self::E2e => Some(Signal::E2e),
            Self::QueueTime => Some(Signal::QueueTime),
            Self::Success | Self::Availability => None,
        }
    }

    /// Returns the word for what it counts, in the singular.
    pub const fn noun(self) -> &'static str {
        match self {
            Self::Itl => "token gap",
            Self::Availability => "scrape",
            _ => "request",
        }
    }
}

/// "95% of requests get a first token within 500 ms", which is also its `Display`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Objective {
    pub measure: Measure,
    /// The limit, which is set exactly when the measure is a latency.
    pub within: Option<Millis>,
    /// The share that must be good, above 0 and below 1.
    pub target: f64,
}

impl Objective {
    pub fn new(measure: Measure, within: Option<Millis>, target: &TypedShare) -> Result<Self> {
        match (measure.latency(), within) {
            (Some(_), None) => bail!("a latency objective needs a limit; set within to one like 500ms"),
            (None, Some(_)) => bail!("only a latency objective takes a limit; leave within out"),
            _ => Ok(Self { measure, within, target: target.share()? }),
        }
    }
}

impl fmt::Display for Objective {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let promise = match self.measure {
            Measure::Ttft => "get a first token within",
            Measure::Itl => "are within",
            Measure::Tpot => "have a time per output token within",
            Measure::E2e => "finish within",
            Measure::QueueTime => "leave the queue within",
            Measure::Success => "succeed",
            Measure::Availability => "are answered",
        };
        // Both are written in full: rounding would misquote the promise.
        write!(out, "{}% of {}s {promise}", (self.target * 1e8).round() / 1e6, self.measure.noun())?;
        match self.within {
            Some(limit) if limit >= Millis::SECOND => write!(out, " {} s", limit.as_seconds()),
            Some(limit) => write!(out, " {}", text::span(limit)),
            None => Ok(()),
        }
    }
}

/// A share as people write it: `"99.9%"`, `99.9` or `0.999`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "a share such as \"99.9%\"")]
pub enum TypedShare {
    Text(String),
    Number(f64),
}

impl TypedShare {
    fn share(&self) -> Result<f64> {
        let (number, is_percent) = match self {
            Self::Number(number) => (*number, false),
            Self::Text(text) => {
                let digits = text.replace('%', "").replace(',', ".");
                let number = digits.trim().parse().ok();
                let number =
                    number.with_context(|| format!("{text:?} is not a share; write one like 99.9%"))?;
                (number, text.contains('%'))
            }
        };
        let share = if is_percent || number > 1.0 { (number * 1e6).round() / 1e8 } else { number };
        ensure!(
            share > 0.0 && share < 1.0,
            "an objective's target must lie above 0% and below 100%, or it has no budget; write one like 99.9%"
        );
        Ok(share)
    }
}

/// One `[[objectives]]` entry of the config file.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "TypedObjective")]
pub struct ConfiguredObjective {
    /// This is `None` if the objective is for every endpoint.
    pub endpoint: Option<String>,
    pub objective: Objective,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TypedObjective {
    endpoint: Option<String>,
    measure: Measure,
    within: Option<TypedDuration>,
    target: TypedShare,
}

impl TryFrom<TypedObjective> for ConfiguredObjective {
    type Error = Error;

    fn try_from(typed: TypedObjective) -> Result<Self> {
        let objective = Objective::new(typed.measure, typed.within.map(|limit| limit.0), &typed.target)?;
        Ok(Self { endpoint: typed.endpoint, objective })
    }
}
