//! An endpoint's status in one word, with its reason.

use serde::Serialize;

use super::recent_activity::RecentActivity;
use crate::collect::{EndpointHealth, NotServing, TargetHealth};
use crate::diagnose::{Incident, IncidentKind, Severity};
use crate::dialect::SLOW_METRICS;
use crate::signal::Failure;
use crate::text::counted;

/// Trouble first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Down,
    Degraded,
    Starting,
    Healthy,
    Idle,
}

impl State {
    pub const ALL: [Self; 5] = [Self::Down, Self::Degraded, Self::Starting, Self::Healthy, Self::Idle];

    /// Returns the name that the API gives.
    pub fn name(self) -> &'static str {
        match self {
            Self::Down => "down",
            Self::Degraded => "degraded",
            Self::Starting => "starting",
            Self::Healthy => "healthy",
            Self::Idle => "idle",
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Down => "Down",
            Self::Degraded => "Degraded",
            Self::Starting => "Starting",
            Self::Healthy => "Healthy",
            Self::Idle => "Idle",
        }
    }

    pub fn is_trouble(self) -> bool {
        matches!(self, Self::Down | Self::Degraded)
    }
}

#[derive(Clone, Debug)]
pub struct Status {
    pub state: State,
    /// The state's own label, or a more exact one such as "Paused".
    pub label: &'static str,
    pub reason: String,
}

/// The facts that an endpoint's status is worked out from.
pub(super) struct StatusInputs<'a> {
    pub health: &'a EndpointHealth,
    pub replicas: &'a [&'a TargetHealth],
    /// The most severe incident comes first.
    pub open_incidents: &'a [Incident],
    pub recent: &'a RecentActivity,
}

/// Says whether the target has never answered, as a new engine does not while it loads its model.
/// A reply such as a 401 is an answer of a kind, and waiting will not mend it.
pub fn awaits_first_answer(target: &TargetHealth) -> bool {
    let is_set_up_wrongly = target.problem.as_ref().is_some_and(|problem| problem.failure == Failure::Setup);
    target.up == Some(false) && target.dialect.is_none() && !is_set_up_wrongly
}

impl Status {
    pub(super) fn judge(inputs: &StatusInputs<'_>) -> Self {
        let reachability = Self::of_targets(inputs);
        reachability.or_else(|| Self::of_trouble(inputs)).unwrap_or_else(|| Self::of_traffic(inputs))
    }

    /// Returns the status of one target, from its latest scrape.
    pub fn of_target(target: &TargetHealth) -> Self {
        let (state, label) = match (target.up, &target.problem) {
            _ if target.paused => (State::Idle, "Paused"),
            (None, _) => match target.not_serving {
                None => (State::Starting, "Waiting"),
                Some(NotServing::Starting) => (State::Starting, "Starting"),
                Some(NotServing::Terminating) => (State::Idle, "Terminating"),
                Some(NotServing::NoEngine) => (State::Idle, "No engine"),
            },
            _ if awaits_first_answer(target) => (State::Down, "No answer yet"),
            (Some(false), _) => (State::Down, "Down"),
            (Some(true), Some(_)) => (State::Degraded, "Up"),
            (Some(true), None) => (State::Healthy, "Up"),
        };
        let reason = target.problem.as_ref().map(|problem| problem.message.clone()).unwrap_or_default();
        Self { state, label, reason }
    }

    /// Makes the status of an endpoint that has nothing wrong, but from which no traffic is expected.
    pub(super) fn idle(label: &'static str, reason: &str) -> Self {
        Self { state: State::Idle, label, reason: reason.to_owned() }
    }

    fn new(state: State, reason: impl Into<String>) -> Self {
        Self { state, label: state.label(), reason: reason.into() }
    }

    fn of_targets(StatusInputs { health, replicas, open_incidents, .. }: &StatusInputs<'_>) -> Option<Self> {
        if health.paused || (replicas.is_empty() && health.targets.iter().any(|target| target.paused)) {
            return Some(Self::idle("Paused", "Scraping is paused"));
        }
        let count = |up| replicas.iter().filter(|replica| replica.up == Some(up)).count();
        let problem = replicas.iter().find_map(|replica| replica.problem.as_ref());
        let cause = problem.map_or("No replica answers", |problem| &problem.message);
        let mut failing = replicas.iter().filter(|replica| replica.up == Some(false));
        let are_new = failing.all(|replica| awaits_first_answer(replica))
            && open_incidents.iter().all(|incident| incident.kind != IncidentKind::Down);
        let any_is = |why| health.targets.iter().any(|target| target.not_serving == Some(why));
        match (count(true), count(false), &health.discovery_error) {
            (0, 0, _) if health.scaled_to_zero && replicas.is_empty() => {
                Some(Self::idle("Scaled to zero", "Scaled to zero: discovery finds no replica"))
            }
            (0, 0, _) if any_is(NotServing::Starting) => {
                Some(Self::new(State::Starting, "Its pods are starting"))
            }
            (0, 0, _) if replicas.is_empty() && any_is(NotServing::NoEngine) => {
                Some(Self::idle("No engine", "None of its pods shows an inference engine's metrics"))
            }
            (0, 0, _) if replicas.is_empty() && any_is(NotServing::Terminating) => {
                Some(Self::idle("Scaled to zero", "Scaled to zero: its last pods are terminating"))
            }
            (0, 0, Some(error)) => Some(Self::new(State::Down, format!("No replica is known: {error}"))),
            (0, 0, None) => Some(Self::new(State::Starting, "Waiting for the first scrape")),
            (0, _, _) if are_new => Some(Self {
                label: "Waiting",
                ..Self::new(State::Down, format!("Waiting for its first answer: {cause}"))
            }),
            (0, _, _) => Some(Self::new(State::Down, cause)),
            (_, 0, _) => None,
            (_, down, _) => {
                let all = counted(replicas.len() as u64, "replica");
                let state = if are_new { "waiting for a first answer" } else { "down" };
                Some(Self::new(State::Degraded, format!("{down} of {all} {state}: {cause}")))
            }
        }
    }

    fn of_trouble(inputs: &StatusInputs<'_>) -> Option<Self> {
        let incident = inputs.open_incidents.iter().find(|incident| incident.severity > Severity::Info);
        let mixed = "One URL answers from several replicas, so its counts are withheld";
        let reason = incident.map(|incident| incident.summary.as_str());
        reason
            .or(inputs.recent.has_mixed_replicas().then_some(mixed))
            .map(|reason| Self::new(State::Degraded, reason))
            .or_else(|| Self::of_slow_metrics(inputs.replicas))
    }

    fn of_slow_metrics(replicas: &[&TargetHealth]) -> Option<Self> {
        let mut problems = replicas.iter().filter_map(|replica| replica.problem.as_ref());
        problems.any(|problem| problem.message == SLOW_METRICS).then(|| Self {
            label: "Metrics are slow",
            ..Self::new(State::Degraded, "The engine is up, but its metrics are slow")
        })
    }

    fn of_traffic(StatusInputs { replicas, recent, .. }: &StatusInputs<'_>) -> Self {
        // One restart in a large fleet leaves the fleet warm.
        if recent.cold_restarts * 2.0 >= replicas.len().max(1) as f64 {
            Self::new(State::Starting, "Warming up after a restart")
        } else if recent.is_asleep() {
            Self::idle("Asleep", "The engine has been put to sleep")
        } else {
            match recent.has_work() {
                Some(true) => Self::new(State::Healthy, "Serving requests"),
                Some(false) => Self::new(State::Idle, "No requests just now"),
                None => Self::new(State::Healthy, "It answers, but its load is not measured"),
            }
        }
    }
}
