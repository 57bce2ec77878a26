//! What a scrape shows of a replica's work, and how a probe's share of it is removed. No I/O.

use crate::signal::{GaugeStats, Histogram, Interval, Label, SeriesKey, Signal, Value};

/// A probe's prompt is one word, but a chat template can add a system prompt to it.
const MAX_PROBE_PROMPT_TOKENS: f64 = 200.0;

#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// Whether the replica answered with counters, and has not been put to sleep.
    pub is_awake: bool,
    pub in_flight: f64,
    pub kv_cache_usage: Option<f64>,
    /// A model that it is serving now, where its series name one.
    pub model: Option<Label>,
    completed: f64,
    prompt_tokens: f64,
    output_tokens: f64,
    progress: f64,
}

impl Activity {
    pub fn of<'a>(intervals: impl IntoIterator<Item = &'a Interval>) -> Self {
        let (mut activity, mut has_counters, mut is_asleep) = (Self::default(), false, false);
        for (key, value) in intervals.into_iter().flat_map(|interval| &interval.values) {
            let number = match value {
                Value::Counter(counter) => counter.increase,
                Value::Gauge(gauge) => gauge.highest,
                Value::Histogram(_) => continue,
            };
            has_counters |= key.signal.is_main_counter();
            if !key.model.is_empty() {
                activity.model.get_or_insert_with(|| key.model.clone());
            }
            match key.signal {
                Signal::Asleep => is_asleep |= number > 0.0,
                Signal::Running | Signal::Queued => activity.in_flight += number,
                Signal::KvCacheUsage => *activity.kv_cache_usage.get_or_insert_default() += number,
                Signal::RequestsCompleted => activity.completed += number,
                Signal::PromptTokens | Signal::PrefillTokens => {
                    activity.prompt_tokens = activity.prompt_tokens.max(number)
                }
                Signal::OutputTokens => activity.output_tokens += number,
                Signal::Progress => activity.progress += number,
                _ => {}
            }
        }
        Self { is_awake: has_counters && !is_asleep, ..activity }
    }

    pub fn has_work(&self) -> bool {
        self.completed + self.prompt_tokens + self.output_tokens + self.progress > 0.0
    }

    pub fn has_output(&self) -> bool {
        self.completed > 0.0 && self.output_tokens > 0.0
    }

    /// Adds `more` to this and returns true, unless the sum is more than one probe could have caused.
    pub fn add_if_within_one_probe(&mut self, more: &Self) -> bool {
        let sum = Self {
            completed: self.completed + more.completed,
            prompt_tokens: self.prompt_tokens + more.prompt_tokens,
            output_tokens: self.output_tokens + more.output_tokens,
            progress: self.progress + more.progress,
            ..Self::default()
        };
        // An engine's steps are counted in tokens or in batches, and it may take a step or two to end a request.
        let fits = sum.completed <= 1.0
            && sum.output_tokens <= 1.0
            && sum.prompt_tokens <= MAX_PROBE_PROMPT_TOKENS
            && sum.progress <= MAX_PROBE_PROMPT_TOKENS.min(sum.prompt_tokens + 3.0);
        if fits {
            *self = sum;
        }
        fits
    }
}

/// What the prober changes in a scrape's intervals. A probe that shares its interval with other
/// requests stays in the counts, since the replica is not idle then.
#[derive(Clone, Copy, Debug, Default)]
pub struct Correction {
    pub(super) removes_counts: bool,
    pub(super) removes_in_flight: bool,
    /// `None` where the replica cannot be probed.
    pub(super) failures_in_a_row: Option<u32>,
}

impl Correction {
    pub fn apply<'a>(self, intervals: impl Iterator<Item = &'a mut Interval>) {
        let mut intervals: Vec<&mut Interval> = intervals.collect();
        for (key, value) in intervals.iter_mut().flat_map(|interval| &mut interval.values) {
            match value {
                Value::Counter(counter) if self.removes_counts && counts_requests(key.signal) => {
                    counter.increase = 0.0
                }
                Value::Histogram(histogram) if self.removes_counts => *histogram = Histogram::default(),
                Value::Gauge(gauge)
                    if self.removes_in_flight && matches!(key.signal, Signal::Running | Signal::Queued) =>
                {
                    *gauge = GaugeStats::of(0.0);
                }
                _ => {}
            }
        }
        if let Some((failures, scrape)) = self.failures_in_a_row.zip(intervals.last_mut()) {
            scrape.values.push((
                SeriesKey::whole(Signal::ProbeFailures),
                Value::Gauge(GaugeStats::of(failures.into())),
            ));
        }
    }
}

fn counts_requests(counter: Signal) -> bool {
    !counter.is_bookkeeping()
        && !counter.describes_machine()
        && !matches!(counter, Signal::ProcessCpuSeconds | Signal::CustomCounter)
}
