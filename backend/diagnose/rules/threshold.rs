//! A rule that the user wrote, such as `ttft_p95_s > 2 for 5m`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Finding, Verdict};
use crate::diagnose::rolling::{LastRead, Streak, Tick};
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Severity, Tense};
use crate::input::parse_duration;
use crate::query::Column;
use crate::signal::{Facts, Millis, Signal};
use crate::text::{self, Unit};

const EXAMPLE: &str = "write one like ttft_p95_s > 2 for 5m";
const MAX_CHARACTERS: usize = 200;
const MAX_DURATION: Millis = Millis::days(30);
const MAX_TIME_TO_CLEAR: Millis = Millis::minutes(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ThresholdRule {
    pub column: Column,
    above: bool,
    or_equal: bool,
    limit: f64,
    duration: Millis,
}

impl ThresholdRule {
    /// Says whether a rule on the column could be judged on these targets. Nothing is known until one of
    /// them has answered, so until then any column could.
    pub fn can_judge<'a>(column: &Column, targets: impl Iterator<Item = &'a Facts> + Clone) -> bool {
        let is_given = |signal: Signal| {
            signal.is_bookkeeping() || targets.clone().any(|facts| facts.signals.contains(&signal))
        };
        targets.clone().all(|facts| facts.dialect.is_none()) || column.is_given_by(is_given)
    }

    /// Returns how long the rule must be false, or the endpoint idle, before its incident closes.
    pub fn time_to_clear(&self) -> Millis {
        self.duration.min(MAX_TIME_TO_CLEAR)
    }

    fn holds(&self, value: f64) -> bool {
        if value == self.limit { self.or_equal } else { (value > self.limit) == self.above }
    }
}

impl FromStr for ThresholdRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(
            text.chars().count() <= MAX_CHARACTERS,
            "a rule has at most {MAX_CHARACTERS} characters; {EXAMPLE}"
        );
        let typed = text.replace('≥', ">=").replace('≤', "<=");
        let (column, rest) = typed
            .split_once(['>', '<'])
            .with_context(|| format!("the rule {text:?} has no > or <; {EXAMPLE}"))?;
        let (column, above) = (Column::named(column)?, typed[column.len()..].starts_with('>'));
        let (or_equal, rest) = (rest.starts_with('='), rest.trim_start_matches('=').to_lowercase());
        let (limit, duration) = match rest.split_once("for") {
            Some((limit, duration)) => (limit, parse_duration(duration)?),
            None => (rest.as_str(), Millis::MINUTE),
        };
        ensure!(duration <= MAX_DURATION, "a rule can wait for {MAX_DURATION} at most; {EXAMPLE}");
        let limit = read_limit(limit.trim(), column.unit())
            .with_context(|| format!("the rule {text:?} does not compare with a number; {EXAMPLE}"))?;
        ensure!(
            column.unit() != Unit::Ratio || limit <= 1.0,
            "{} runs from 0 to 1; write {limit}% or {}",
            column.name(),
            limit / 100.0
        );
        Ok(Self { column, above, or_equal, limit, duration })
    }
}

fn read_limit(text: &str, unit: Unit) -> Option<f64> {
    let limit = match (text.parse::<f64>(), unit) {
        (Ok(number), _) => number,
        (_, Unit::Ratio) => text.strip_suffix('%')?.trim().parse::<f64>().ok()? / 100.0,
        (_, Unit::Seconds) => parse_duration(text).ok()?.as_seconds(),
        _ => return None,
    };
    limit.is_finite().then_some(limit)
}

impl fmt::Display for ThresholdRule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, equal) = (if self.above { ">" } else { "<" }, if self.or_equal { "=" } else { "" });
        write!(out, "{} {sign}{equal} {} for {}", self.column.name(), self.limit, self.duration)
    }
}

impl TryFrom<String> for ThresholdRule {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<ThresholdRule> for String {
    fn from(rule: ThresholdRule) -> Self {
        rule.to_string()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Breach {
    last_read: LastRead,
    breaching: Streak,
    within: Streak,
}

impl Breach {
    /// This is shown each minute that has a value.
    pub fn observe(&mut self, tick: &Tick, rule: &ThresholdRule, value: f64) -> Verdict {
        let minute = tick.step();
        let tick = self.last_read.tick(minute, 1, tick.period);
        self.breaching.track(&tick, rule.holds(value));
        self.within.track(&tick, !rule.holds(value));
        let lasted = |streak: &Streak, span| streak.since().filter(|since| minute.to - *since >= span);
        let Some(since) = lasted(&self.breaching, rule.duration) else {
            let recovering = self.within.since().map_or(Verdict::Quiet, Verdict::Recovering);
            return lasted(&self.within, rule.time_to_clear()).map_or(recovering, Verdict::Clears);
        };
        let name = rule.column.name();
        Verdict::Fires(Finding {
            since,
            severity: Severity::Warning,
            weight: (value - rule.limit).abs(),
            summary: Summary::new(|tense: Tense| {
                format!(
                    "The rule \u{201c}{rule}\u{201d} {}: {name} was {} in {} minute.",
                    tense.pick("holds", "held"),
                    text::number(value),
                    tense.pick("the last", "the worst")
                )
            }),
            evidence: Evidence::default().number(name, value).number("limit", rule.limit).period(minute),
            remedy: "Open the charts for this time, and look for another incident that explains it."
                .to_owned(),
        })
    }
}
