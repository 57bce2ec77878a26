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
/// An incident's queue makes a slow stretch by itself if first tokens took this long on average.
const SLOW_IN_QUEUE_S: f64 = 1.0;
/// Queueing or prefill is named as the cause if it took this share of the time to first token.
const MAIN_SHARE: f64 = 0.5;

/// Steps longer than this do not show precisely enough when a stretch began and ended.
const PRECISE_STEP: Millis = Millis::seconds(30);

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
struct Baseline {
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
    fn of(table: &Table) -> Option<Self> {
        let mut steps = first_tokens(table.groups.first()?);
        steps.sort_by(|one, other| one.mean_s.total_cmp(&other.mean_s));
        let wanted = (FASTEST_SHARE * count(&steps)).max(MIN_FASTEST_REQUESTS);
        let fastest = (1..=steps.len()).map(|end| &steps[..end]).find(|fastest| count(fastest) >= wanted)?;
        let slow_above_s = (mean(fastest) * SLOW_FACTOR).max(mean(fastest) + SLOW_EXCESS_S);
        let usual = &steps[..steps.partition_point(|step| step.mean_s <= slow_above_s)];
        Some(Self { slow_above_s, usual_s: mean(usual) })
    }

    /// The run of slow steps in which requests waited longest in all. Steps without requests break no run.
    fn slowest_steps(self, table: &Table) -> Option<Range<usize>> {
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
    fn slowest_stretch(self, table: &Table, incidents: &[Incident], now: UnixMs) -> Option<SlowStretch> {
        let (whole, slow) = (table.groups.first()?, self.slowest_steps(table)?);
        // A first token is timed when it comes, so the wait for it began that much earlier.
        let waited = Millis::from_seconds_f64(histogram(&whole.raw(Signal::Ttft)[slow.start])?.mean()?);
        let began = table.edges[slow.start + 1] - waited;
        let mut first = table.edges.partition_point(|edge| *edge < began).min(slow.start);

        // A spell that covers less than a quarter of the stretch is not its cause.
        let measured = TimeRange::new(table.edges[first], table.edges[slow.end].min(now));
        let spell = explaining_spells(incidents, now)
            .find(|spell| overlap(spell.span, measured) * 4 >= measured.length());
        // The stretch begins with an incident that began shortly before it. It also begins with a stall,
        // whose first requests may have got their first tokens before it.
        if let Some(spell) = &spell
            && (spell.kind == IncidentKind::Stall || measured.from - spell.span.from <= measured.length())
        {
            first = first.min(step_holding(table, spell.span.from));
        }
        describe(table, first..slow.end, spell.as_ref(), now)
    }
}

/// Where the whole range is slow, no step stands out. The stretch is then the incident's queue that cost
/// the most time.
fn slowest_queue(table: &Table, incidents: &[Incident], now: UnixMs) -> Option<SlowStretch> {
    use IncidentKind::{Imbalance, KvPressure, Saturation};
    let all = first_tokens(table.groups.first()?);
    let queues = explaining_spells(incidents, now)
        .filter(|spell| matches!(spell.kind, KvPressure | Imbalance | Saturation));
    let slow = queues.filter_map(|spell| {
        let end = table.edges.partition_point(|edge| *edge < spell.span.to);
        let steps = step_holding(table, spell.span.from)..end.min(table.edges.len().saturating_sub(1));
        let during: Vec<FirstTokens> = all.iter().copied().filter(|one| steps.contains(&one.step)).collect();
        let is_slow = count(&during) >= MIN_REQUESTS && mean(&during) >= mean(&all).max(SLOW_IN_QUEUE_S);
        is_slow.then_some((mean(&during) * count(&during), steps, spell))
    });
    let (_, steps, spell) = slow.max_by(|one, other| one.0.total_cmp(&other.0))?;
    describe(table, steps, Some(&spell), now)
}

fn describe(
    table: &Table,
    steps: Range<usize>,
    spell: Option<&ExplainingSpell<'_>>,
    now: UnixMs,
) -> Option<SlowStretch> {
    let range = TimeRange::new(table.edges[steps.start], table.edges[steps.end].min(now));
    let during = table.groups.first()?.slice(steps);
    let ttft_s = figure(&during, "ttft_mean_s")?;
    let cause = match spell {
        Some(spell) => format!("It matches the incident “{}”: {}", spell.title, spell.summary),
        None => measured_cause(&during, ttft_s),
    };
    Some(SlowStretch {
        range,
        summary: format!("First tokens took {} on average. {cause}", text::seconds(ttft_s)),
    })
}

/// A moment before the table gives its first step.
fn step_holding(table: &Table, moment: UnixMs) -> usize {
    table.edges.partition_point(|edge| *edge <= moment).saturating_sub(1)
}

/// Returns the part of a table in long steps that should be read again in finer ones. That is around
/// its slow steps or, since long steps can average a slow stretch away, around the longest incident.
pub fn range_to_read_again(table: &Table, incidents: &[Incident], now: UnixMs) -> Option<TimeRange> {
    if table.step <= PRECISE_STEP {
        return None;
    }
    let slow = Baseline::of(table)?.slowest_steps(table);
    let slow = slow.map(|steps| TimeRange::new(table.edges[steps.start], table.edges[steps.end]));
    let spans =
        explaining_spells(incidents, now).map(|spell| spell.span).filter(|span| span.overlaps(table.range()));
    let found = slow.or_else(|| spans.max_by_key(|span| overlap(*span, table.range())))?;
    // The stretch may reach a little into the steps on either side without making them slow.
    let TimeRange { from, to } = table.range();
    Some(TimeRange::new((found.from - table.step).max(from), (found.to + table.step).min(to)))
}

/// `finer` holds the range that `range_to_read_again` returned, if any. No stretch ends after `now`.
pub fn slowest_stretch(
    table: &Table,
    finer: Option<&Table>,
    incidents: &[Incident],
    now: UnixMs,
) -> Option<SlowStretch> {
    let baseline = Baseline::of(table)?;
    let in_finer = finer.and_then(|finer| {
        let by_whole_range = baseline.slowest_stretch(finer, incidents, now);
        by_whole_range.or_else(|| Baseline::of(finer)?.slowest_stretch(finer, incidents, now))
    });
    in_finer
        .or_else(|| baseline.slowest_stretch(table, incidents, now))
        .or_else(|| slowest_queue(finer.unwrap_or(table), incidents, now))
}

struct ExplainingSpell<'a> {
    span: TimeRange,
    kind: IncidentKind,
    title: &'static str,
    summary: &'a str,
}

/// Returns the spells of the incidents that delay first tokens, the most direct causes first.
fn explaining_spells(incidents: &[Incident], now: UnixMs) -> impl Iterator<Item = ExplainingSpell<'_>> {
    let ordered = EXPLAINING
        .into_iter()
        .flat_map(move |kind| incidents.iter().filter(move |incident| incident.kind == kind));
    ordered.flat_map(move |incident| {
        let spells = incident.spells.iter().zip(incident.spans(now));
        spells.map(move |(spell, span)| ExplainingSpell {
            span,
            kind: incident.kind,
            title: incident.title(),
            summary: &spell.summary,
        })
    })
}

/// The result is negative if the two do not overlap.
fn overlap(one: TimeRange, other: TimeRange) -> Millis {
    one.to.min(other.to) - one.from.max(other.from)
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
    group.overall(&Column::find(column)?)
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
