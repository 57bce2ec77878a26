//! Finds the slowest stretch of a range, and says what is known about its cause.
//!
//! A burst that is too brief to be an incident still makes someone say "it felt slow".

use std::ops::Range;

use super::{Incident, IncidentKind};
use crate::query::{Column, Group, Table};
use crate::signal::{Histogram, Millis, Signal, TimeRange, UnixMs, Value};
use crate::text;

/// A step is slow if its first tokens take both this many times as long as in the fastest steps, and
/// this much longer.
const SLOW_FACTOR: f64 = 5.0;
const SLOW_EXCESS_S: f64 = 0.5;
/// The fastest steps are those that hold this share of the requests, or at least this many.
const FASTEST_SHARE: f64 = 0.02;
const MIN_FASTEST_REQUESTS: f64 = 5.0;
/// The stretch must also take this many times as long as all steps that are not slow.
const MIN_CONTRAST: f64 = 3.0;
/// Fewer slow requests than this are chance, such as one very long prompt.
const MIN_REQUESTS: f64 = 10.0;
/// Queueing or prefill is named as the cause if it took this share of the time to first token.
const MAIN_SHARE: f64 = 0.5;

/// Incidents that delay first tokens. The earlier in this list, the more directly they explain it.
const EXPLAINING: [IncidentKind; 8] = [
    IncidentKind::Stall,
    IncidentKind::KvPressure,
    IncidentKind::Imbalance,
    IncidentKind::Saturation,
    IncidentKind::Gpu,
    IncidentKind::CacheCollapse,
    IncidentKind::Down,
    IncidentKind::Regression,
];

pub const SIGNALS: &[Signal] = &[
    Signal::Ttft,
    Signal::QueueTime,
    Signal::PrefillTime,
    Signal::Running,
    Signal::Queued,
    Signal::KvCacheUsage,
    Signal::PromptLength,
    Signal::UncachedPromptLength,
];

/// What counts as slow in one range.
#[derive(Clone, Copy)]
pub struct Baseline {
    slow_above_s: f64,
    /// The mean time to first token in the steps that are not slow.
    usual_s: f64,
}

pub struct SlowStretch {
    pub range: TimeRange,
    pub summary: String,
}

/// The first tokens of one step that has any.
#[derive(Clone, Copy)]
struct FirstTokens {
    step: usize,
    count: f64,
    mean_s: f64,
}

impl Baseline {
    /// It rests on the fastest steps, so that it also holds when most of the range is slow.
    pub fn of(table: &Table) -> Option<Self> {
        let mut steps = first_tokens(table.groups.first()?);
        steps.sort_by(|one, other| one.mean_s.total_cmp(&other.mean_s));
        let wanted = (FASTEST_SHARE * count(&steps)).max(MIN_FASTEST_REQUESTS);
        let fastest = (1..=steps.len()).map(|end| &steps[..end]).find(|fastest| count(fastest) >= wanted)?;
        let slow_above_s = (mean(fastest) * SLOW_FACTOR).max(mean(fastest) + SLOW_EXCESS_S);
        let usual = &steps[..steps.partition_point(|step| step.mean_s <= slow_above_s)];
        Some(Self { slow_above_s, usual_s: mean(usual) })
    }

    /// The run of slow steps in which requests waited longest in all. Steps without requests break no run.
    pub fn slowest_steps(self, table: &Table) -> Option<Range<usize>> {
        let steps = first_tokens(table.groups.first()?);
        let is_slow = |step: &FirstTokens| step.mean_s > self.slow_above_s;
        let runs = steps.chunk_by(|one, next| is_slow(one) == is_slow(next));
        let runs = runs.filter(|run| {
            is_slow(&run[0]) && count(run) >= MIN_REQUESTS && mean(run) >= MIN_CONTRAST * self.usual_s
        });
        let slowest =
            runs.max_by(|one, other| (mean(one) * count(one)).total_cmp(&(mean(other) * count(other))))?;
        Some(slowest.first()?.step..slowest.last()?.step + 1)
    }

    /// `table` is the one that the baseline came from, or a part of its range in finer steps.
    pub fn slowest_stretch(self, table: &Table, incidents: &[Incident], now: UnixMs) -> Option<SlowStretch> {
        let (whole, slow) = (table.groups.first()?, self.slowest_steps(table)?);
        // A first token is timed when it comes, so the wait for it began that much earlier.
        let waited = Millis::from_seconds_f64(histogram(&whole.raw(Signal::Ttft)[slow.start])?.mean()?);
        let began = table.edges[slow.start + 1] - waited;
        let first = table.edges.partition_point(|edge| *edge < began).min(slow.start);
        let range = TimeRange::new(table.edges[first], table.edges[slow.end].min(now));
        let during = whole.slice(first..slow.end);
        let ttft_s = figure(&during, "ttft_mean_s")?;

        let cause =
            explaining_incident(incidents, range, now).unwrap_or_else(|| measured_cause(&during, ttft_s));
        let summary = format!(
            "First tokens took {} on average, against {} when it was not slow. {cause}",
            text::seconds(ttft_s),
            text::seconds(self.usual_s)
        );
        Some(SlowStretch { range, summary })
    }
}

/// Quotes the spell of an incident that covers at least a quarter of the stretch. A shorter one is not its cause.
fn explaining_incident(incidents: &[Incident], stretch: TimeRange, now: UnixMs) -> Option<String> {
    let covers_much =
        |span: &TimeRange| (span.to.min(stretch.to) - span.from.max(stretch.from)) * 4 >= stretch.length();
    let mut by_directness =
        EXPLAINING.iter().flat_map(|kind| incidents.iter().filter(move |incident| incident.kind == *kind));
    by_directness.find_map(|incident| {
        let (spell, _) =
            incident.spells.iter().zip(incident.spans(now)).find(|(_, span)| covers_much(span))?;
        Some(format!("It matches the incident “{}”: {}", incident.title(), spell.summary))
    })
}

/// Names a cause only if the engine measured it.
fn measured_cause(during: &Group, ttft_s: f64) -> String {
    let figure = |name| figure(during, name);
    let main_part = |name| figure(name).filter(|seconds| *seconds >= MAIN_SHARE * ttft_s);
    let queue = figure("queued_max").filter(|queued| *queued >= 1.0).map(|queued| {
        let running =
            figure("running_max").map(|running| format!(" while at most {} ran", text::number(running)));
        let cache = figure("kv_cache_usage_max")
            .map(|usage| format!(", and the KV cache peaked at {}", text::percent(usage)));
        format!(
            "up to {} waited{}{}",
            text::number(queued),
            running.unwrap_or_default(),
            cache.unwrap_or_default()
        )
    });
    let queue_is_ruled_out =
        figure("queue_time_mean_s").is_some() && main_part("queue_time_mean_s").is_none();
    match (queue.filter(|_| !queue_is_ruled_out), main_part("prefill_time_mean_s")) {
        (Some(queue), _) => format!("Requests queued: {queue}."),
        (None, Some(prefill_s)) => {
            let prompt = figure("uncached_prompt_length_mean_tokens").map(|tokens| {
                format!(", for {} that were not cached", text::count(tokens.round(), "prompt token"))
            });
            format!("Prefill took {} on average{}.", text::seconds(prefill_s), prompt.unwrap_or_default())
        }
        (None, None) => "The engine's figures do not show where the time went.".to_owned(),
    }
}

fn figure(group: &Group, column: &str) -> Option<f64> {
    group.overall(&Column::named(column).ok()?)
}

fn histogram(step: &Option<Value>) -> Option<&Histogram> {
    step.as_ref()?.as_histogram()
}

fn first_tokens(whole: &Group) -> Vec<FirstTokens> {
    let steps = whole
        .raw(Signal::Ttft)
        .iter()
        .enumerate()
        .filter_map(|(step, value)| Some((step, histogram(value)?)));
    steps
        .filter_map(|(step, all)| Some(FirstTokens { step, count: all.count() as f64, mean_s: all.mean()? }))
        .collect()
}

fn count(steps: &[FirstTokens]) -> f64 {
    steps.iter().map(|step| step.count).sum()
}

fn mean(steps: &[FirstTokens]) -> f64 {
    steps.iter().map(|step| step.mean_s * step.count).sum::<f64>() / count(steps)
}
