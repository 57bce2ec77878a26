//! From a target's responses to intervals. No I/O, and time is a parameter.
//!
//! A `Tracker` follows one target. Dialects that answer in Prometheus text are tables in `known`,
//! written in the vocabulary of `table` and run by `text`. MTPLX answers in JSON and has a reader
//! of its own. `continuity` decides for both what is a restart.

mod continuity;
mod extra;
mod known;
mod mtplx;
mod options;
mod problem;
mod profile;
mod report;
mod response;
mod table;
mod text;
mod tracker;

pub use extra::{
    EngineState, ExtraRoute, InfoSeries, Purpose, RenamedSetting, SLOW_METRICS, routes_with_state,
    routes_without_metrics,
};
pub use known::ANSWERED_WITHOUT_METRICS;
pub use options::{CustomKind, CustomSeries, Mapping, ReadOptions, Selector};
pub use problem::Problem;
pub use profile::{Profile, Remedies, is_exporter};
pub use report::{Report, all, explain_missing, inspect, signals_given, title};
pub use response::{OLLAMA_GREETING, Response, redact};
pub use tracker::{MIXED_REPLICAS, Observation, Routes, Tracker, responses_observed};

/// The longest body that is read, after decompression.
pub const MAX_BODY_BYTES: usize = 32 << 20;
/// Lower, because parsed JSON takes many times its size.
pub const MAX_JSON_BYTES: usize = 8 << 20;
/// The most lines of one body that a dialect reads. Lines of other metrics are not counted.
pub const MAX_SERIES: usize = 100_000;
pub const MAX_MODELS: usize = 500;
/// After the selector. A slice counts as one.
pub const MAX_GPUS: usize = 1024;

/// The start of a name that came from a target, which is all that is kept of it.
fn short_label(text: &str) -> &str {
    const MAX_LABEL_BYTES: usize = 256;
    &text[..text.floor_char_boundary(MAX_LABEL_BYTES)]
}
