//! Load tests: sends an endpoint rising load, and says what it can take and what limits it.
//!
//! `runner` leads a test through `calibrate`, a warm-up and its steps. For each step, `search` or
//! the `plan` chooses the load, `driver` sends it through the `client`, `engine` reads the server's
//! own metrics, and `step` computes the figures. `summary` draws the conclusion.

mod arrivals;
mod calibrate;
mod client;
mod driver;
mod engine;
mod options;
mod plan;
mod prompt;
mod run;
mod runner;
mod sample;
mod search;
mod step;
mod summary;
mod table;
mod totals;
mod workload;

pub use arrivals::{client_starts, poisson_arrivals, ramp_s};
pub use client::{ChatRequest, Client, InferenceServer, RecordSink};
pub use engine::{EngineDescription, EngineFigures};
pub use options::Options;
pub use plan::{Load, Plan, rate_text};
pub use run::{Progress, Run, State};
pub use runner::LoadTest;
pub use sample::{Objective, Sample};
pub use search::next_load;
pub use step::{Measurement, Step};
pub use table::{FORMULAS, TextTable, to_csv};
pub use workload::{Preset, Workload};
