//! Describes what a target gives and what it lacks.

use std::collections::BTreeSet;

use serde::Serialize;

use super::mtplx::Message;
use super::response::Body;
use super::table::{Dialect, Format, Table};
use super::{ReadOptions, Response, Tracker, extra, known};
use crate::exposition;
use crate::signal::Signal::{self, *};
use crate::signal::{Facts, GatewayReading, Millis, Part, Role, SeriesKey, Value};

/// The signals of a replica that the Activity view draws, and that are therefore worth reporting as
/// missing.
const OF_A_REPLICA: &[Signal] = &[
    Ttft,
    Itl,
    Tpot,
    E2e,
    QueueTime,
    RequestsArrived,
    RequestsCompleted,
    Requests4xx,
    Requests5xx,
    PromptTokens,
    CachedTokens,
    PrefillTokens,
    OutputTokens,
    Running,
    Queued,
    KvCacheUsage,
    KvCacheCapacityTokens,
    Preemptions,
    SpecDrafts,
    SpecDraftTokens,
    SpecAcceptedTokens,
];

/// What `check` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub dialect: String,
    pub samples: usize,
    pub skipped_lines: usize,
    pub signals: Vec<String>,
    pub missing: Vec<String>,
    /// How to get what is missing, or why the dialect is unknown.
    pub advice: Vec<String>,
    /// The values in the replies, counted from the target's start.
    #[serde(skip)]
    pub values: Vec<(SeriesKey, Value)>,
    /// Whether `values` cover only the target's latest minute.
    #[serde(skip)]
    pub is_per_minute: bool,
    /// What a gateway has counted. It gives no signals.
    #[serde(skip)]
    pub gateway: Option<GatewayReading>,
}

/// Looks at the replies of one scrape.
pub fn inspect(responses: &[Response<'_>], options: &ReadOptions) -> Report {
    let mut tracker = Tracker::new(options.clone(), None, Facts::default());
    // Counting from zero lets one scrape show the signals that are made of differences.
    tracker.born_at(responses.first().map(|first| first.at).unwrap_or_default() - Millis::SECOND);
    let (mut samples, mut skipped_lines, mut advice) = (0, 0, Vec::new());
    let mut values: Vec<(SeriesKey, Value)> = Vec::new();
    let mut gateway = None;
    for response in responses {
        let observation = tracker.observe(response);
        gateway = observation.gateway.or(gateway);
        // Two routes of one scrape can give the same gauge, and it must not be added up.
        let known: BTreeSet<Signal> = values.iter().map(|(key, _)| key.signal).collect();
        let is_new =
            |(key, _): &(SeriesKey, Value)| public_name(key.signal).is_some() && !known.contains(&key.signal);
        values.extend(observation.intervals.into_iter().flat_map(|interval| interval.values).filter(is_new));
        advice.extend(observation.problem.map(|problem| problem.message).or(observation.warning));
        let (good, bad) = count_samples(response);
        samples += good;
        skipped_lines += bad;
    }
    let facts = tracker.facts();
    let mut signals: Vec<String> = Vec::new();
    for name in facts.signals.iter().filter_map(|signal| public_name(*signal)) {
        if !signals.iter().any(|listed| listed == name) {
            signals.push(name.to_owned());
        }
    }
    let is_missing = |signal: &Signal| !signals.iter().any(|name| name == signal.name());
    let mut missing: Vec<_> = expected_of(facts).into_iter().filter(is_missing).collect();
    // Without the metrics, what they lack is unknown.
    let is_slow = advice.iter().any(|advice| advice == extra::SLOW_METRICS);
    if is_slow || (responses.iter().all(extra::is_extra) && facts.signals.contains(&Asleep)) {
        missing.clear();
        if advice.is_empty() {
            advice.push("the engine is asleep, and reading its metrics would wake it; send it a request and check again".to_owned());
        }
    }
    match &facts.dialect {
        Some(dialect) => advice.extend(advice_on(dialect, &missing)),
        None if advice.is_empty() => {
            advice.push("the events are not MTPLX's; give the engine's metrics route".to_owned())
        }
        None => {}
    }
    Report {
        dialect: facts.dialect.clone().unwrap_or_else(|| "unknown".to_owned()),
        samples,
        skipped_lines,
        missing: missing.iter().map(|signal| signal.name().to_owned()).collect(),
        signals,
        advice,
        values,
        is_per_minute: facts.dialect.as_deref().and_then(known::named).is_some_and(|known| known.per_minute),
        gateway,
    }
}

/// Counts the good and the bad lines. For MTPLX, it counts the requests that are listed.
fn count_samples(response: &Response<'_>) -> (usize, usize) {
    let body = response.trimmed_body();
    match Body::of(response) {
        _ if !response.is_success() => (0, 0),
        Body::Events => (Message::of_events(body).map(|message| message.rows()).sum(), 0),
        Body::JsonObject => (Message::of_document(body).map_or(0, |message| message.rows()), 0),
        Body::Text => exposition::samples(body).fold((0, 0), |(good, bad), sample| {
            if sample.is_ok() { (good + 1, bad) } else { (good, bad + 1) }
        }),
        _ => (0, 0),
    }
}

/// Signals that are stored apart but fill one column are listed under its name.
pub fn public_name(signal: Signal) -> Option<&'static str> {
    let shown = match signal {
        _ if signal.is_bookkeeping() => return None,
        Progress | OutputTokensLive | OutputTokensLate | ErrorsAmongCompleted => return None,
        RepliesEnded | GpuXidCodes | RankRunning | RankKvCacheUsage | RoleRunning | RoleQueued
        | RoleKvCacheUsage => {
            return None;
        }
        RankQueued => FullestRankQueued,
        ItlPerToken => Itl,
        ProcessCpuSeconds => CpuCores,
        ProcessMemoryBytes => MemoryBytes,
        ReportedCacheHits | ReportedCacheQueries => ReportedCacheHitRatio,
        _ => signal,
    };
    Some(shown.name())
}

fn expected_of(facts: &Facts) -> BTreeSet<Signal> {
    let Some(name) = &facts.dialect else { return BTreeSet::new() };
    match facts.role {
        Role::Replica => OF_A_REPLICA.iter().copied().collect(),
        _ => {
            let signals = known::named(name).map(signals_of).unwrap_or_default();
            signals.into_iter().filter(|signal| public_name(*signal).is_some()).collect()
        }
    }
}

fn signals_of(dialect: &'static Dialect) -> BTreeSet<Signal> {
    match dialect.format {
        Format::Text => {
            Table::of(dialect, &ReadOptions::default()).rules.iter().map(|rule| rule.signal).collect()
        }
        Format::Json { signals } => signals(),
    }
}

/// Returns a line for each reason, with the signals that it explains.
fn advice_on(dialect: &str, missing: &[Signal]) -> Vec<String> {
    let mut advice: Vec<(String, Vec<&str>)> = Vec::new();
    for signal in missing {
        let reason = explain_missing(dialect, *signal);
        match advice.iter_mut().find(|(listed, _)| *listed == reason) {
            Some((_, names)) => names.push(signal.name()),
            None => advice.push((reason, vec![signal.name()])),
        }
    }
    advice.into_iter().map(|(reason, names)| format!("{}: {reason}", names.join(", "))).collect()
}

/// Why a dialect gives no such signal, and how to get it if that is possible.
pub fn explain_missing(dialect: &str, signal: Signal) -> String {
    let hints = known::named(dialect).map_or(&[][..], |known| known.hints);
    let is_read = public_name(signal).is_some_and(|name| signals_given(dialect).contains(name));
    let title = title(dialect);
    match hints.iter().find(|(signals, _)| signals.contains(&signal)) {
        Some((_, hint)) => (*hint).to_owned(),
        None if dialect == Dialect::ENGINE.name => {
            "Name its series under `map` in the config file".to_owned()
        }
        None if is_read => format!(
            "{title} has not reported this; it may come with the first request, or with a newer release"
        ),
        None if signal.part() == Part::Gpu => {
            format!("{title} does not export such figures; add a GPU exporter, such as DCGM's, as a target")
        }
        None => format!("{title} does not export such figures"),
    }
}

/// The name people know a dialect by: `vLLM` for `vllm`.
pub fn title(dialect: &str) -> &str {
    known::named(dialect).map_or(dialect, |known| known.title)
}

/// Every dialect that is detected, with its role, by name.
pub fn all() -> Vec<(&'static str, Role)> {
    let mut all: Vec<_> = known::ALL.iter().map(|dialect| (dialect.name, dialect.role)).collect();
    all.sort_by_key(|(name, _)| *name);
    all.dedup();
    all
}

/// The signals that some release of a dialect gives, as `check` names them.
pub fn signals_given(dialect: &str) -> BTreeSet<&'static str> {
    let signals = known::named(dialect).map(signals_of).unwrap_or_default();
    signals.into_iter().filter_map(public_name).collect()
}
