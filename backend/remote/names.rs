//! The series in a remote store. `docs/scaling.md` lists them; like columns, they never change.

use serde::{Deserialize, Serialize};

use crate::signal::{Millis, Signal};

/// The time of a target's latest scrape, by `outcome`.
pub const LAST_SCRAPE: &str = "inferscope_target_last_scrape_milliseconds";
pub const SCRAPE_INTERVAL: &str = "inferscope_target_scrape_interval_seconds";
pub const TARGET_INFO: &str = "inferscope_target_info";
pub const MODEL_INFO: &str = "inferscope_model_info";
pub const GPU_INFO: &str = "inferscope_gpu_info";
pub const CUSTOM_INFO: &str = "inferscope_custom_info";

/// The `outcome`s that are no `Failure::name`.
pub const SUCCEEDED: &str = "up";
pub const RETIRED: &str = "retired";

/// The `field` of a gauge.
pub const LEVEL: &str = "level";

/// Every rise of a counter comes at most this long after a sample of its old value, so a reader
/// need look no further back. After a longer silence, the old value is written again first.
pub const LOOKBACK: Millis = Millis::minutes(2);

/// The bounds of the cumulative `_bucket` series, which are for other tools' `histogram_quantile`.
/// They are the same for every engine, so that they can be summed; we read `Field::Between`.
pub const LADDER_S: [f64; 14] =
    [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 60.0, 120.0, f64::INFINITY];

/// One of the counters that a counter or a histogram is stored as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Field {
    Total,
    /// The seconds that `Total` was counted over.
    Covered,
    Sum,
    Count,
    /// Scrapes that gave the histogram, which tells "none happened" from "not measured".
    Readings,
    /// Observations that `Sum` leaves out.
    Unsummed,
    /// Observations in one of the engine's own buckets, by the bits of its two edges.
    Between(u64, u64),
    /// Observations up to one of the bounds in `LADDER_S`, which is given as its bits.
    Bucket(u64),
}

impl Field {
    pub const BETWEEN: &str = "between";
    /// The fields that we read back, besides `Between`. The others are for other tools.
    pub const READ: [Self; 5] = [Self::Total, Self::Covered, Self::Sum, Self::Readings, Self::Unsummed];

    /// Gives the field that we read back from a series with these `field`, `above` and `up_to` labels.
    pub fn from_labels(field: &str, above: &str, up_to: &str) -> Option<Self> {
        if field == Self::BETWEEN {
            let bits = |edge: &str| edge.parse().ok().map(f64::to_bits);
            return Some(Self::Between(bits(above)?, bits(up_to)?));
        }
        Self::READ.into_iter().find(|known| known.label() == field)
    }

    /// The value of the `field` label.
    pub fn label(self) -> &'static str {
        match self {
            Self::Total => "total",
            Self::Covered => "covered",
            Self::Sum => "sum",
            Self::Count => "count",
            Self::Readings => "readings",
            Self::Unsummed => "unsummed",
            Self::Between(..) => Self::BETWEEN,
            Self::Bucket(_) => "bucket",
        }
    }

    pub fn suffix(self) -> &'static str {
        match self {
            Self::Total => "_total",
            Self::Covered => "_covered_seconds_total",
            Self::Sum => "_sum",
            Self::Count => "_count",
            Self::Readings => "_readings_total",
            Self::Unsummed => "_unsummed_total",
            Self::Between(..) => "_between_total",
            Self::Bucket(_) => "_bucket",
        }
    }

    pub fn bound_labels(self) -> Vec<(&'static str, String)> {
        let text = |bits| match f64::from_bits(bits) {
            f64::INFINITY => "+Inf".to_owned(),
            bound => bound.to_string(),
        };
        match self {
            Self::Between(low, high) => vec![("above", text(low)), ("up_to", text(high))],
            Self::Bucket(bound) => vec![("le", text(bound))],
            _ => Vec::new(),
        }
    }
}

pub fn is_latency(signal: Signal) -> bool {
    use Signal::*;
    matches!(signal, Ttft | Itl | ItlPerToken | Tpot | E2e | QueueTime)
}

/// A signal's name before its suffix, with its unit where the signal's own name has none.
pub fn stem(signal: Signal) -> String {
    let unit = match signal {
        _ if is_latency(signal) => "_seconds",
        Signal::PrefillTime | Signal::DecodeTime => "_seconds",
        Signal::PromptLength | Signal::UncachedPromptLength | Signal::OutputLength => "_tokens",
        Signal::GpuTemperature => "_celsius",
        Signal::GpuPower | Signal::GpuPowerLimit => "_watts",
        Signal::GpuClock => "_megahertz",
        _ => "",
    };
    format!("inferscope_{}{unit}", signal.name())
}
