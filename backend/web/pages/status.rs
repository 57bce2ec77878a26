//! An endpoint's status in one word, with its reason.

use askama::Template;
use serde::Serialize;

use super::pulse::Pulse;
use crate::collect::{EndpointHealth, TargetHealth};
use crate::diagnose::{Incident, Severity};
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

    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn label(self) -> &'static str {
        self.words().1
    }

    pub fn tone(self) -> &'static str {
        self.words().2
    }

    pub fn is_trouble(self) -> bool {
        matches!(self, Self::Down | Self::Degraded)
    }

    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Down => ("down", "Down", "bad"),
            Self::Degraded => ("degraded", "Degraded", "warn"),
            Self::Starting => ("starting", "Starting", "info"),
            Self::Healthy => ("healthy", "Healthy", "good"),
            Self::Idle => ("idle", "Idle", "plain"),
        }
    }
}

/// Shown, it is the badge.
#[derive(Clone, Debug, Template)]
#[template(path = "status_badge.html")]
pub struct Status {
    pub state: State,
    /// The state's own word, or a closer one such as "Paused".
    pub label: &'static str,
    pub reason: String,
}

/// What a status is judged from.
pub struct Signs<'a> {
    pub health: &'a EndpointHealth,
    pub replicas: &'a [&'a TargetHealth],
    /// The most severe first.
    pub open_incidents: &'a [Incident],
    pub pulse: &'a Pulse,
}

impl Status {
    pub fn judge(signs: &Signs<'_>) -> Self {
        let reachability = Self::of_targets(signs.health, signs.replicas);
        reachability.or_else(|| Self::of_trouble(signs)).unwrap_or_else(|| Self::of_traffic(signs))
    }

    /// Nothing is wrong, and nothing is expected either.
    pub fn resting(label: &'static str, reason: &str) -> Self {
        Self { state: State::Idle, label, reason: reason.to_owned() }
    }

    fn new(state: State, reason: impl Into<String>) -> Self {
        Self { state, label: state.label(), reason: reason.into() }
    }

    fn of_targets(health: &EndpointHealth, replicas: &[&TargetHealth]) -> Option<Self> {
        if health.paused || (replicas.is_empty() && health.targets.iter().any(|target| target.paused)) {
            return Some(Self::resting("Paused", "Scraping is paused"));
        }
        let count = |up| replicas.iter().filter(|replica| replica.up == Some(up)).count();
        let problem = replicas.iter().find_map(|replica| replica.problem.as_ref());
        let cause = problem.map_or("No replica answers", |problem| &problem.message);
        match (count(true), count(false), &health.discovery_error) {
            (0, 0, _) if health.scaled_to_zero && replicas.is_empty() => {
                Some(Self::resting("Scaled to zero", "Scaled to zero: discovery finds no replica"))
            }
            (0, 0, Some(error)) => Some(Self::new(State::Down, format!("No replica is known: {error}"))),
            (0, 0, None) => Some(Self::new(State::Starting, "Waiting for the first scrape")),
            (0, _, _) => Some(Self::new(State::Down, cause)),
            (_, 0, _) => None,
            (_, down, _) => {
                let all = counted(replicas.len() as u64, "replica");
                Some(Self::new(State::Degraded, format!("{down} of {all} down: {cause}")))
            }
        }
    }

    fn of_trouble(signs: &Signs<'_>) -> Option<Self> {
        let incident = signs.open_incidents.iter().find(|incident| incident.severity > Severity::Info);
        let mixed = "One URL answers from several replicas, so its counts are withheld";
        let reason = incident.map(|incident| incident.summary.as_str());
        reason
            .or(signs.pulse.has_mixed_replicas().then_some(mixed))
            .map(|reason| Self::new(State::Degraded, reason))
    }

    fn of_traffic(Signs { replicas, pulse, .. }: &Signs<'_>) -> Self {
        // One restart in a large fleet leaves the fleet warm.
        if pulse.restarts() * 2.0 >= replicas.len().max(1) as f64 {
            Self::new(State::Starting, "Warming up after a restart")
        } else if pulse.is_asleep() {
            Self::resting("Asleep", "The engine has been put to sleep")
        } else if pulse.is_idle() {
            Self::new(State::Idle, "No requests just now")
        } else {
            Self::new(State::Healthy, "Serving requests")
        }
    }
}
