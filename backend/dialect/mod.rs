//! Turns a target's replies into intervals. It does no I/O, and time is a parameter.
//!
//! A `Tracker` follows one target. Each dialect has a file in `known`. Most answer in Prometheus
//! text: their rules are written in the vocabulary of `table`, and `text` applies them. MTPLX answers
//! in JSON, which `mtplx` reads. `document` puts both readers behind one interface, and `continuity`
//! decides for both whether a scrape continues the last one.

mod continuity;
mod detect;
mod document;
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

pub use detect::{Detected, Routes, detect};
pub use document::EMPTY_SELECTION;
pub use extra::{
    EngineState, ExtraRoute, InfoSeries, Purpose, RenamedSetting, SLOW_METRICS, routes_with_state,
    routes_without_metrics,
};
pub use known::ANSWERED_WITHOUT_METRICS;
pub use options::{CustomKind, CustomSeries, Mapping, ReadOptions, Selector};
pub use problem::Problem;
pub use profile::{Profile, Remedies, is_exporter};
pub use report::{Report, all, explain_missing, inspect, public_name, signals_given, title};
pub use response::{OLLAMA_GREETING, Response, redact};
pub use tracker::{MIXED_REPLICAS, Observation, Tracker, responses_observed};

/// The longest body that is read, after decompression.
pub const MAX_BODY_BYTES: usize = 32 << 20;
/// This limit is lower, because parsed JSON takes many times its size in memory.
pub const MAX_JSON_BYTES: usize = 8 << 20;
/// The most lines of one body that a dialect reads. Lines of other metrics are not counted.
pub const MAX_SERIES: usize = 100_000;
pub const MAX_MODELS: usize = 500;
/// GPUs are counted after the selector is applied, and each slice counts as one.
pub const MAX_GPUS: usize = 1024;

/// Cuts a name that came from a target to the length that is kept.
fn short_label(text: &str) -> &str {
    const MAX_LABEL_BYTES: usize = 256;
    &text[..text.floor_char_boundary(MAX_LABEL_BYTES)]
}
