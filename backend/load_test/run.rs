//! A load test's result, as it is printed, stored and served. It grows while the test runs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::engine::EngineDescription;
use super::plan::Plan;
use super::sample::Objective;
use super::step::Step;
use super::summary;
use super::workload::{Preset, Workload};
use crate::signal::UnixMs;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = LoadTestState)]
pub enum State {
    #[default]
    Running,
    /// It ran every step, found the limit, or reached its limit on tokens or time.
    Finished,
    Cancelled,
    /// The process that ran it was stopped.
    Interrupted,
    /// It could not begin, or it stopped itself on errors.
    Failed,
}

impl State {
    pub fn title(self) -> &'static str {
        match self {
            Self::Running => "Running",
            Self::Finished => "Finished",
            Self::Cancelled => "Cancelled",
            Self::Interrupted => "Interrupted",
            Self::Failed => "Failed",
        }
    }
}

/// What a running test is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = LoadTestProgress)]
pub struct Progress {
    /// For example "Step 3: 16 at once".
    pub activity: String,
    /// How much of the step's time has passed, from 0 to 1.
    pub ratio: f64,
    pub sent: u32,
    pub open: u32,
    pub failed: u32,
}

impl std::fmt::Display for Progress {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { activity, sent, open, failed, .. } = self;
        match sent {
            0 => out.write_str(activity),
            _ => write!(out, "{activity} · {sent} sent, {open} open, {failed} failed"),
        }
    }
}

/// Runs are stored as this JSON, so a field may be added but not renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = LoadTest)]
pub struct Run {
    /// `None` for a run that is not stored.
    pub id: Option<i64>,
    pub state: State,
    #[schema(value_type = String)]
    pub start: Timestamp,
    #[schema(value_type = Option<String>)]
    pub end: Option<Timestamp>,
    pub summary: String,
    /// The highest load that met the objective, in requests a second.
    pub holds_per_s: Option<f64>,
    /// The mean number of requests open at once under that load.
    pub holds_in_flight: Option<f64>,
    /// The lowest load above that which is known not to hold.
    pub fails_per_s: Option<f64>,
    /// `slots`, `memory` or `compute`, where the engine's figures show which.
    pub limit: Option<String>,
    /// What a reader should know before trusting the figures.
    pub warnings: Vec<String>,
    /// Why it stopped before its last step, as a sentence.
    pub stopped: Option<String>,
    /// The sentence about its limits on time and tokens.
    pub limits: String,

    pub is_search: bool,
    pub preset: Option<Preset>,
    /// These three are known once the test is calibrated.
    pub model: Option<String>,
    pub workload: Option<Workload>,
    pub objective: Option<Objective>,
    #[serde(flatten)]
    pub engine: EngineDescription,

    pub progress: Option<Progress>,
    pub steps: Vec<Step>,
}

impl Run {
    pub fn new(plan: &Plan, start: UnixMs) -> Self {
        let mut run = Self {
            start: start.timestamp(),
            limits: plan.describe_limits(),
            is_search: plan.is_search(),
            preset: Some(plan.preset),
            progress: Some(Progress {
                activity: "Calibrating the prompts".to_owned(),
                ..Progress::default()
            }),
            ..Self::default()
        };
        summary::conclude(&mut run);
        run
    }

    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    pub fn add_step(&mut self, step: Step) {
        self.steps.push(step);
        summary::conclude(self);
    }

    pub fn finish(&mut self, state: State, stopped: Option<String>, end: UnixMs) {
        if self.is_running() {
            self.warnings.extend(summary::warnings(self));
        }
        (self.state, self.stopped, self.end, self.progress) = (state, stopped, Some(end.timestamp()), None);
        summary::conclude(self);
    }

    /// For a run whose process stopped before it did.
    pub fn interrupt(&mut self, end: UnixMs) {
        let reason = "The test was interrupted, because the process that ran it stopped.";
        self.finish(State::Interrupted, Some(reason.to_owned()), end);
    }

    /// Whether the two sent requests of about the same size, and judged them alike.
    pub fn is_comparable_with(&self, other: &Self) -> bool {
        let workloads = self.workload.zip(other.workload);
        self.objective == other.objective && workloads.is_some_and(|(ours, theirs)| ours.is_like(theirs, 1.1))
    }

    /// A step's result in a word or two, for a table.
    pub fn verdict_of(&self, step: &Step) -> &'static str {
        match step {
            _ if step.holds() => "holds",
            _ if self.objective.is_some_and(|objective| step.fails_by_errors(&objective)) => "errors",
            _ if !step.meets_objective => "too slow",
            _ if step.queue_grows => "queue grows",
            _ => "cut short",
        }
    }

    /// The steps that the result is drawn from. A search's steps with a fixed number of clients only
    /// prepare its steps at a rate, so they count only if it has none of those.
    pub fn deciding_steps(&self) -> impl DoubleEndedIterator<Item = &Step> {
        let has_rates = self.steps.iter().any(|step| step.offered_per_s.is_some());
        self.steps.iter().filter(move |step| step.offered_per_s.is_some() == has_rates)
    }

    /// The step that `holds_per_s` comes from. Of steps that did equally well, it is the first.
    pub fn best_step(&self) -> Option<&Step> {
        let holding = self.deciding_steps().filter(|step| step.holds());
        holding.rev().max_by(|one, other| one.throughput_per_s().total_cmp(&other.throughput_per_s()))
    }
}
