//! How a column's values follow from the signals.

use super::Percentile;
use super::group::{Group, Scope};
use crate::signal::{GaugeStats, Histogram, Label, Signal, Value};

/// One figure of a step's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Figure {
    /// A counter's increase, or the number of a distribution's observations.
    Count,
    PerSecond,
    /// Of a gauge's readings, or of a distribution's observations.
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
    /// A ratio that stops at 1, since its two counters may move at different moments.
    Share(Box<[Formula; 2]>),
    /// The first, unless it is not measured anywhere in the range. The choice holds for the whole
    /// range, so that one line never mixes two meanings.
    Either(Box<[Formula; 2]>),
}

impl Formula {
    pub fn of(signal: Signal, figure: Figure) -> Self {
        Self::Of(signal, Label::default(), figure)
    }

    pub fn per(self, divisor: Self) -> Self {
        Self::Ratio(Box::new([self, divisor]))
    }

    pub fn share_of(self, whole: Self) -> Self {
        Self::Share(Box::new([self, whole]))
    }

    pub fn or(self, stand_in: Self) -> Self {
        Self::Either(Box::new([self, stand_in]))
    }

    pub fn is_total(&self) -> bool {
        match self {
            Self::Of(.., figure) => *figure == Figure::Count,
            Self::Either(parts) => parts[0].is_total(),
            Self::Ratio(_) | Self::Share(_) => false,
        }
    }

    pub fn signals(&self) -> Vec<Signal> {
        match self {
            Self::Of(signal, ..) => vec![*signal],
            Self::Ratio(parts) | Self::Share(parts) | Self::Either(parts) => {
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
            Self::Either(parts) => parts.iter().find_map(|part| part.sources(measured)),
        }
    }

    /// A value for each step of the scope, or `None` if a signal that it needs is not measured.
    pub fn values(&self, group: &Group, scope: Scope) -> Option<Vec<Option<f64>>> {
        match self {
            Self::Of(signal, label, figure) => {
                let series = group.series(*signal, label)?;
                let of_percentile = |fraction, pick: fn(Percentile) -> Option<f64>| {
                    series.spreads(scope).iter().map(|spread| pick(spread.percentile(fraction)?)).collect()
                };
                let of_value = |pick: fn(&Value) -> Option<f64>| {
                    series.values(scope).iter().map(|value| pick(value.as_ref()?)).collect()
                };
                Some(match *figure {
                    Figure::Count => of_value(count),
                    Figure::PerSecond => group.rates(series, scope),
                    Figure::Mean => of_value(mean),
                    Figure::Highest => of_value(|value| value.as_gauge().map(|level| level.highest)),
                    Figure::Percentile(fraction) => of_percentile(fraction, |found| Some(found.estimate)),
                    Figure::LowBound(fraction) => of_percentile(fraction, |found| Some(found.low)),
                    Figure::HighBound(fraction) => of_percentile(fraction, |found| found.high),
                })
            }
            Self::Ratio(parts) => divide(parts, group, scope, f64::INFINITY),
            Self::Share(parts) => divide(parts, group, scope, 1.0),
            Self::Either(parts) => parts.iter().find_map(|part| part.values(group, scope)),
        }
    }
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
    most: f64,
) -> Option<Vec<Option<f64>>> {
    let pairs = dividend.values(group, scope)?.into_iter().zip(divisor.values(group, scope)?);
    Some(pairs.map(|(above, below)| Some((above? / below.filter(|below| *below > 0.0)?).min(most))).collect())
}
