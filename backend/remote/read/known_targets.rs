//! What the store says of each target: who it is, and how its scrapes are going. No I/O.

use std::collections::BTreeMap;

use crate::collect::{DEFAULT_INTERVAL, EndpointHealth, TargetHealth};
use crate::config::Source;
use crate::dialect::Problem;
use crate::remote::client::Labels;
use crate::remote::names;
use crate::signal::{Facts, Failure, GpuFacts, Millis, Role, Signal, TargetId, UnixMs};

/// A target that is this late, on top of three of its intervals, has lost its collector.
const GRACE: Millis = Millis::seconds(30);
/// A silent target is listed for this long, as its collector may come back.
const FORGET_AFTER: Millis = Millis::HOUR;

const FAILURES: [(Failure, &str); 6] = [
    (Failure::Dns, "its collector cannot resolve its name"),
    (Failure::Connection, "its collector cannot connect to it"),
    (Failure::Tls, "its collector's TLS handshake with it fails"),
    (Failure::Timeout, "it does not answer its collector in time"),
    (Failure::ServerError, "it answers its collector with a server error"),
    (Failure::Setup, "it answers its collector, but not with metrics"),
];

#[derive(Default)]
pub struct KnownEndpoint {
    pub oldest: Option<UnixMs>,
    pub newest: Option<UnixMs>,
    /// It rises whenever a target has something new, whatever its collector's clock says.
    pub scrapes_seen: u64,
    /// The targets by name.
    pub targets: BTreeMap<String, KnownTarget>,
    /// The last target that was forgotten had gone on purpose.
    ended_by_retirement: bool,
}

#[derive(Default)]
pub struct KnownTarget {
    /// It is `None` until its facts have been seen.
    pub key: Option<String>,
    pub facts: Facts,
    pub first_seen: Option<UnixMs>,
    pub saved: Option<Saved>,
    latest: Option<(UnixMs, String)>,
    interval: Option<Millis>,
}

/// What the local store was last told of a target.
pub struct Saved {
    pub id: TargetId,
    pub facts: Facts,
    pub last_seen: Option<UnixMs>,
}

impl KnownEndpoint {
    /// Takes one of the `names` series that describe a target, with its latest value if it has one.
    pub fn add_series(&mut self, labels: &Labels, value: Option<f64>) {
        let label = |name: &str| labels.get(name).map_or("", String::as_str);
        let run = label("run").parse().ok().map(UnixMs);
        self.oldest = self.oldest.into_iter().chain(run).min();
        let target = self.targets.entry(label("target").to_owned()).or_default();
        target.first_seen = target.first_seen.into_iter().chain(run).min();
        match (label("__name__"), value) {
            (names::LAST_SCRAPE, Some(at)) => {
                let (at, outcome) = (UnixMs(at as i64), label("outcome"));
                if target.latest.as_ref().is_none_or(|(known, _)| at > *known) {
                    target.latest = Some((at, outcome.to_owned()));
                    self.scrapes_seen += 1;
                }
                self.newest = self.newest.max(Some(at));
            }
            (names::SCRAPE_INTERVAL, Some(seconds)) => {
                target.interval = Some(Millis::from_seconds_f64(seconds))
            }
            (name, _) => target.add_fact(name, label),
        }
    }

    /// Forgets the targets that have not been scraped lately, so that memory follows the live fleet
    /// however many replicas have come and gone.
    pub fn forget_old_targets(&mut self, now: UnixMs, retired_kept_for: Millis) {
        self.targets.retain(|_, target| {
            let kept_for = if target.is_retired() { retired_kept_for } else { FORGET_AFTER };
            let recent = target.latest.as_ref().is_some_and(|(at, _)| now - *at < kept_for);
            if !recent && target.latest.is_some() {
                self.ended_by_retirement = target.is_retired();
            }
            recent || target.facts.role == Role::ThisHost
        });
    }

    /// Gives the median of its replicas' scrape intervals.
    pub fn scrape_interval(&self) -> Option<Millis> {
        let replicas = self.targets.values().filter(|target| target.facts.role == Role::Replica);
        let mut intervals: Vec<Millis> = replicas.filter_map(|target| target.interval).collect();
        intervals.sort_unstable();
        intervals.get(intervals.len() / 2).copied()
    }

    /// Says how its scrapes are going, or `None` if no collector has it.
    pub fn health(&self, now: UnixMs) -> Option<EndpointHealth> {
        let live =
            || self.targets.iter().filter(|(_, target)| target.latest.is_some() && !target.is_retired());
        let was_retired = self.ended_by_retirement || self.targets.values().any(KnownTarget::is_retired);
        let scaled_to_zero = was_retired && live().all(|(_, target)| target.facts.role != Role::Replica);
        let targets: Vec<_> = live().map(|(name, target)| target.health(name, now)).collect();
        (scaled_to_zero || !targets.is_empty()).then_some(EndpointHealth {
            source: Source::Config,
            paused: false,
            scaled_to_zero,
            discovery_error: None,
            targets,
        })
    }
}

impl KnownTarget {
    pub fn last_scrape(&self) -> Option<UnixMs> {
        self.latest.as_ref().map(|(at, _)| *at)
    }

    /// Says whether the store lists it although it has no recent scrape.
    pub fn is_silent(&self) -> bool {
        self.latest.is_none() && self.facts.role != Role::ThisHost
    }

    fn is_retired(&self) -> bool {
        self.latest.as_ref().is_some_and(|(_, outcome)| outcome == names::RETIRED)
    }

    /// Older versions of a series stay in the store, in no order, so facts only ever grow here.
    fn add_fact<'a>(&mut self, name: &str, label: impl Fn(&str) -> &'a str) {
        let (facts, text) = (&mut self.facts, |name| label(name).to_owned());
        match name {
            names::TARGET_INFO => {
                self.key = Some(text("key"));
                facts.signals.extend(label("signals").split(',').filter_map(Signal::from_name));
                let role = serde_json::from_value(label("role").into()).unwrap_or_default();
                if !label("dialect").is_empty() || role != Role::Replica {
                    (facts.dialect, facts.role) =
                        (Some(text("dialect")).filter(|name| !name.is_empty()), role);
                }
            }
            names::MODEL_INFO => drop(facts.models.insert(text("model"))),
            names::CUSTOM_INFO => drop(facts.custom_units.insert(text("part"), text("unit"))),
            names::GPU_INFO => {
                let gpu = GpuFacts {
                    label: text("gpu"),
                    product: text("product"),
                    host: text("host"),
                    board: text("board"),
                    ..GpuFacts::default()
                };
                facts.gpus.insert(text("part"), gpu);
            }
            _ => {}
        }
    }

    fn health(&self, name: &str, now: UnixMs) -> TargetHealth {
        let (at, outcome) = self.latest.clone().unwrap_or_default();
        let interval = self.interval.unwrap_or(DEFAULT_INTERVAL);
        let silent = now - at > interval * 3 + GRACE;
        let problem = if silent {
            let message = "no collector reports on it; check that its collector runs and reaches the store";
            Some(Problem { failure: Failure::Setup, message: message.to_owned() })
        } else {
            let failed = FAILURES.into_iter().find(|(failure, _)| failure.name() == outcome);
            failed.map(|(failure, why)| Problem {
                failure,
                message: format!("{why}; the collector's log says more"),
            })
        };
        TargetHealth {
            name: name.to_owned(),
            url: self.key.clone().unwrap_or_default(),
            dialect: self.facts.dialect.clone(),
            up: Some(!silent && outcome == names::SUCCEEDED),
            problem,
            last_scrape: Some(at),
            interval,
            ..TargetHealth::default()
        }
    }
}
