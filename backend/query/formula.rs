//! Computes a column's values from the signals.

use super::group::{Group, Scope};
use super::latency_order;
use super::percentile::CertainBounds;
use crate::signal::{GaugeStats, Histogram, Label, Signal, Value};

/// One figure of a step's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Figure {
    /// A counter's increase, or the number of a distribution's observations.
    Count,
    PerSecond,
    /// The mean of a gauge's readings, or of a histogram's observations.
    Mean,
    Highest,
    Percentile(f64),
    LowBound(f64),
    HighBound(f64),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Formula {
    Of(Signal, Label, Figure),
    Ratio(Box<[Formula; 2]>),
    /// A formula in another unit.
    Scaled(Box<Formula>, f64),
    /// The first formula, plus the second wherever that is measured.
    Plus(Box<[Formula; 2]>),
    /// A ratio that stops at 1, since its two counters may move at different moments.
    Share(Box<[Formula; 2]>),
    /// The first formula or, if it is not measured anywhere in the range, the second. The choice holds for the whole
    /// range, so that one line never mixes two meanings.
    Either(Box<[Formula; 2]>),
    /// The rate of output tokens. In each step, tokens that an engine counts late are replaced by the
    /// estimate of those it generated then. The whole range's rate comes from the exact count.
    OutputRate,
}

impl Formula {
    pub fn of(signal: Signal, figure: Figure) -> Self {
        Self::Of(signal, Label::default(), figure)
    }

    pub fn per(self, divisor: Self) -> Self {
        Self::Ratio(Box::new([self, divisor]))
    }

    pub fn times(self, factor: f64) -> Self {
        Self::Scaled(Box::new(self), factor)
    }

    pub fn plus(self, more: Self) -> Self {
        Self::Plus(Box::new([self, more]))
    }

    pub fn share_of(self, whole: Self) -> Self {
        Self::Share(Box::new([self, whole]))
    }

    pub fn or(self, fallback: Self) -> Self {
        Self::Either(Box::new([self, fallback]))
    }

    pub fn is_total(&self) -> bool {
        match self {
            Self::Of(.., figure) => *figure == Figure::Count,
            Self::Either(parts) | Self::Plus(parts) => parts[0].is_total(),
            Self::Scaled(formula, _) => formula.is_total(),
            Self::Ratio(_) | Self::Share(_) | Self::OutputRate => false,
        }
    }

    pub fn signals(&self) -> Vec<Signal> {
        match self {
            Self::Of(signal, _, Figure::Percentile(_)) => latency_order::signals_needed(*signal),
            Self::Of(signal, ..) => vec![*signal],
            Self::OutputRate => OUTPUT_RATE_SIGNALS.to_vec(),
            Self::Scaled(formula, _) => formula.signals(),
            Self::Ratio(parts) | Self::Share(parts) | Self::Either(parts) | Self::Plus(parts) => {
                parts.iter().flat_map(Self::signals).collect()
            }
        }
    }

    /// The signals that its values come from, or `None` if one that it needs is not measured.
    pub fn sources(&self, measured: &impl Fn(Signal, &Label) -> bool) -> Option<Vec<Signal>> {
        match self {
            Self::Of(signal, label, _) => measured(*signal, label).then(|| vec![*signal]),
            Self::Ratio(parts) | Self::Share(parts) => {
                Some([parts[0].sources(measured)?, parts[1].sources(measured)?].concat())
            }
            Self::OutputRate => Self::of(Signal::OutputTokens, Figure::PerSecond).sources(measured),
            Self::Either(parts) => parts.iter().find_map(|part| part.sources(measured)),
            Self::Scaled(formula, _) => formula.sources(measured),
            Self::Plus(parts) => {
                Some([parts[0].sources(measured)?, parts[1].sources(measured).unwrap_or_default()].concat())
            }
        }
    }

    /// A value for each step of the scope, or `None` if a signal that it needs is not measured.
    pub fn values(&self, group: &Group, scope: Scope) -> Option<Vec<Option<f64>>> {
        match self {
            Self::Of(signal, label, figure) => {
                let series = group.series(*signal, label)?;
                let of_bounds = |fraction, pick: fn(CertainBounds) -> f64| {
                    series.spreads(scope).iter().map(|spread| spread.bounds(fraction).map(pick)).collect()
                };
                let of_value = |pick: fn(&Value) -> Option<f64>| {
                    series.values(scope).iter().map(|value| pick(value.as_ref()?)).collect()
                };
                Some(match *figure {
                    Figure::Count => of_value(count),
                    Figure::PerSecond => group.rates(series, scope),
                    Figure::Mean => of_value(mean),
                    Figure::Highest => of_value(|value| value.as_gauge().map(|level| level.highest)),
                    Figure::Percentile(fraction) => {
                        let found = latency_order::percentiles(group, *signal, scope, fraction)?;
                        found.into_iter().map(|found| Some(found?.estimate)).collect()
                    }
                    Figure::LowBound(fraction) => of_bounds(fraction, |bounds| bounds.low),
                    // An infinite bound becomes an empty cell, as every value that is not finite does.
                    Figure::HighBound(fraction) => of_bounds(fraction, |bounds| bounds.high),
                })
            }
            Self::OutputRate => output_rate(group, scope),
            Self::Ratio(parts) => divide(parts, group, scope, f64::INFINITY),
            Self::Share(parts) => divide(parts, group, scope, 1.0),
            Self::Either(parts) => parts.iter().find_map(|part| part.values(group, scope)),
            Self::Scaled(formula, factor) => {
                Some(formula.values(group, scope)?.into_iter().map(|value| Some(value? * factor)).collect())
            }
            Self::Plus(parts) => {
                let more = parts[1].values(group, scope).unwrap_or_default();
                let add = |(step, value): (usize, Option<f64>)| {
                    Some(value? + more.get(step).copied().flatten().unwrap_or(0.0))
                };
                Some(parts[0].values(group, scope)?.into_iter().enumerate().map(add).collect())
            }
        }
    }
}

const OUTPUT_RATE_SIGNALS: [Signal; 3] =
    [Signal::OutputTokens, Signal::OutputTokensLate, Signal::OutputTokensLive];

fn output_rate(group: &Group, scope: Scope) -> Option<Vec<Option<f64>>> {
    let [counted, late, live] =
        OUTPUT_RATE_SIGNALS.map(|signal| Formula::of(signal, Figure::PerSecond).values(group, scope));
    let (Scope::EachStep, Some(late), Some(live)) = (scope, late, live) else { return counted };
    let steps = counted?.into_iter().zip(late.into_iter().zip(live));
    Some(
        steps
            .map(|(counted, (late, live))| {
                late.zip(live).map_or(counted, |(late, live)| Some((counted? - late).max(0.0) + live))
            })
            .collect(),
    )
}

fn count(value: &Value) -> Option<f64> {
    let observations = || value.as_histogram().map(|distribution| distribution.count() as f64);
    value.as_counter().map(|count| count.increase).or_else(observations)
}

fn mean(value: &Value) -> Option<f64> {
    value.as_gauge().map(GaugeStats::mean).or_else(|| value.as_histogram().and_then(Histogram::mean))
}

fn divide(
    [dividend, divisor]: &[Formula; 2],
    group: &Group,
    scope: Scope,
    max: f64,
) -> Option<Vec<Option<f64>>> {
    let pairs = dividend.values(group, scope)?.into_iter().zip(divisor.values(group, scope)?);
    Some(pairs.map(|(above, below)| Some((above? / below.filter(|below| *below > 0.0)?).min(max))).collect())
}
