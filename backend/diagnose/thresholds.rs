//! The config's `[incidents]` table: when each rule fires and clears.

use serde::{Deserialize, Deserializer, de};

use super::IncidentKind;
use crate::input::TypedDuration;
use crate::signal::Millis;

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Millis, D::Error> {
    TypedDuration::deserialize(deserializer).map(|typed| typed.0)
}

fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Millis>, D::Error> {
    duration(deserializer).map(Some)
}

fn share<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match f64::deserialize(deserializer)? {
        share if share > 0.0 && share <= 1.0 => Ok(share),
        other => Err(de::Error::custom(format!("{other} is not a share; write one above 0 and up to 1"))),
    }
}

fn amount<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match f64::deserialize(deserializer)? {
        amount if amount > 0.0 && amount.is_finite() => Ok(amount),
        other => Err(de::Error::custom(format!("{other} cannot be a threshold; write a number above 0"))),
    }
}

macro_rules! tables {
    ($($table:ident { $($key:ident: $type:ty = $default:expr, $reader:literal;)* })*) => {$(
        #[derive(Clone, Debug, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $table {
            $(#[serde(deserialize_with = $reader)] pub $key: $type,)*
        }

        impl Default for $table {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    )*};
}

// `docs/incidents.md` says what each key means.
tables! {
    Down {
        after: Millis = Millis::seconds(30), "duration";
        timeouts_after: Millis = Millis::minutes(2), "duration";
        first_answer_after: Millis = Millis::minutes(15), "duration";
    }
    Restart {
        cold_for: Millis = Millis::minutes(2), "duration";
        cold_requests: f64 = 20.0, "amount";
        loop_restarts: f64 = 3.0, "amount";
        loop_window: Millis = Millis::minutes(15), "duration";
    }
    Stall {
        after: Millis = Millis::seconds(30), "duration";
        prefill_times: f64 = 3.0, "amount";
        unmeasured_after: Millis = Millis::minutes(3), "duration";
        unseen_progress_after: Millis = Millis::minutes(10), "duration";
    }
    Saturation {
        after: Option<Millis> = None, "some_duration";
        queued_ratio: f64 = 0.9, "share";
        wait: Millis = Millis::SECOND, "duration";
        clear_after: Millis = Millis::minutes(3), "duration";
    }
    KvPressure {
        preemptions: f64 = 3.0, "amount";
        preempted_ratio: f64 = 0.01, "share";
        window: Millis = Millis::minutes(5), "duration";
        usage: f64 = 0.95, "share";
        after: Millis = Millis::minutes(2), "duration";
        clear_usage: f64 = 0.85, "share";
    }
    CacheCollapse {
        after: Millis = Millis::minutes(10), "duration";
        requests: f64 = 50.0, "amount";
        least_baseline: f64 = 0.2, "share";
        of_baseline: f64 = 0.5, "share";
        clear_of_baseline: f64 = 0.75, "share";
    }
    Speculation {
        after: Millis = Millis::minutes(10), "duration";
        steps: f64 = 1000.0, "amount";
        accepted_per_step: f64 = 0.3, "amount";
        of_baseline: f64 = 0.6, "share";
        clear_accepted_per_step: f64 = 0.4, "amount";
        clear_of_baseline: f64 = 0.75, "share";
    }
    Errors {
        errors: f64 = 5.0, "amount";
        ratio: f64 = 0.05, "share";
        window: Millis = Millis::minutes(5), "duration";
        clear_ratio: f64 = 0.01, "share";
    }
    Imbalance {
        after: Millis = Millis::minutes(5), "duration";
        times: f64 = 2.0, "amount";
        more_requests: f64 = 4.0, "amount";
        clear_times: f64 = 1.5, "amount";
    }
    Gpu {
        straggler_after: Millis = Millis::minutes(3), "duration";
        straggler_clock_loss: f64 = 0.15, "share";
        clear_clock_loss: f64 = 0.07, "share";
        throttled_window: Millis = Millis::minutes(2), "duration";
        throttled_ratio: f64 = 0.1, "share";
        power_cap_clock_loss: f64 = 0.2, "share";
        clear_after: Millis = Millis::minutes(5), "duration";
    }
    Regression {
        after: Millis = Millis::minutes(15), "duration";
        requests: f64 = 200.0, "amount";
        times: f64 = 1.3, "amount";
        ttft_rise: Millis = Millis(100), "duration";
        per_token_rise: Millis = Millis(5), "duration";
        clear_times: f64 = 1.15, "amount";
    }
    SloBurn {
        fast: f64 = 14.4, "amount";
        medium: f64 = 6.0, "amount";
        slow: f64 = 1.0, "amount";
        bad_requests: f64 = 10.0, "amount";
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    /// Kinds that are never reported.
    pub ignore: Vec<IncidentKind>,
    /// Endpoints that are meant to have a queue.
    pub batch_endpoints: Vec<String>,
    pub down: Down,
    pub restart: Restart,
    pub stall: Stall,
    pub saturation: Saturation,
    pub kv_pressure: KvPressure,
    pub cache_collapse: CacheCollapse,
    pub speculation: Speculation,
    pub errors: Errors,
    pub imbalance: Imbalance,
    pub gpu: Gpu,
    pub regression: Regression,
    pub slo_burn: SloBurn,
}
