//! Collects what a tap measures between two scrapes, and turns it into the history's signals.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::requests::{Outcome, RequestRecord};
use crate::signal::Signal::{self, *};
use crate::signal::{Bucket, CounterDelta, GaugeStats, Histogram, Label, Millis, SeriesKey, UnixMs, Value};

/// While nothing is scraped, as when the endpoint is paused, later requests are left out of the signals.
const MAX_WAITING_REQUESTS: usize = 100_000;
/// A tap has at most this many series, however many models and finish reasons a server names.
const MAX_SERIES: usize = 2000;
/// An engine sends nothing while it loads a model or writes an unstreamed answer, and Ollama holds
/// back a tool call until it is whole. For this long, such a silence is taken for work.
const MAX_UNSEEN_WORK: Millis = Millis::minutes(10);

/// One request's place in the meter, from its arrival to its end.
pub struct InFlight {
    /// Whether its stream may pause for a tool call. It must not change after the first output.
    pub has_tools: bool,
    /// Its key in `State::unseen`, until its first output.
    unseen: Option<(UnixMs, u64)>,
    last_output: Option<Duration>,
    gaps: Histogram,
}

pub struct Ended {
    pub record: RequestRecord,
    /// The times between its chunks.
    gaps: Histogram,
    at: UnixMs,
}

#[derive(Default)]
struct State {
    arrived: u64,
    next_number: u64,
    /// The requests that have had no output yet, oldest first.
    unseen: BTreeSet<(UnixMs, u64)>,
    streaming: u64,
    streaming_with_tools: u64,
    /// The end of the last reading that held an output or a completed request.
    last_work: UnixMs,
    ended: Vec<Ended>,
}

/// The tap's threads write to it, and hold its lock only for a moment.
/// What is known of how the engine takes `stream_options.include_usage`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum UsageOption {
    #[default]
    Untried,
    Accepted,
    /// The engine refuses it, or is llama.cpp, which ends every stream with its counts. Asked for usage, llama.cpp
    /// moves them into the extra event, and a client that reads them would lose them when that is taken out.
    Unwanted,
}

#[derive(Default)]
pub struct Meter {
    state: Mutex<State>,
    outputs: AtomicU64,
    usage_option: Mutex<UsageOption>,
}

impl Meter {
    pub fn begin(&self, time: UnixMs) -> InFlight {
        let mut state = self.state.lock();
        let key = (time, state.next_number);
        (state.arrived, state.next_number) = (state.arrived + 1, state.next_number + 1);
        state.unseen.insert(key);
        InFlight { has_tools: false, unseen: Some(key), last_output: None, gaps: Histogram::default() }
    }

    /// Events that come in one read are one output, as far as the time between outputs goes.
    pub fn count_outputs(&self, request: &mut InFlight, count: u64, at: Duration) {
        if count == 0 {
            return;
        }
        self.outputs.fetch_add(count, Relaxed);
        if let Some(key) = request.unseen.take() {
            let mut state = self.state.lock();
            state.unseen.remove(&key);
            state.streaming += 1;
            state.streaming_with_tools += u64::from(request.has_tools);
        }
        if let Some(previous) = request.last_output.replace(at) {
            // Two digits keep the histogram small, since a busy engine sends thousands of chunks a second.
            observe(&mut request.gaps, at.saturating_sub(previous).as_secs_f64(), 2);
        }
    }

    pub fn end(&self, request: &mut InFlight, record: Option<RequestRecord>) {
        let mut state = self.state.lock();
        match request.unseen.take() {
            Some(key) => _ = state.unseen.remove(&key),
            None => {
                state.streaming -= 1;
                state.streaming_with_tools -= u64::from(request.has_tools);
            }
        }
        if let Some(record) = record.filter(|_| state.ended.len() < MAX_WAITING_REQUESTS) {
            state.ended.push(Ended { record, gaps: std::mem::take(&mut request.gaps), at: UnixMs::now() });
        }
    }

    pub fn usage_option(&self) -> UsageOption {
        *self.usage_option.lock()
    }

    pub fn set_usage_option(&self, learned: UsageOption) {
        *self.usage_option.lock() = learned;
    }

    /// Takes what has happened since the last call. Requests that ended after `until` wait for the next.
    pub fn take(&self, until: UnixMs) -> Reading {
        let mut state = self.state.lock();
        let later = state.ended.iter().rposition(|ended| ended.at <= until).map_or(0, |last| last + 1);
        let later = state.ended.split_off(later);
        let ended = std::mem::replace(&mut state.ended, later);
        let outputs = self.outputs.swap(0, Relaxed);
        if outputs > 0 || ended.iter().any(|ended| ended.record.outcome == Outcome::Ok) {
            state.last_work = until;
        }
        // A stream without tools has no reason to pause, so its silence is never taken for work.
        let silent_since = match state.streaming {
            0 => state.unseen.first().map(|(arrival, _)| state.last_work.max(*arrival)),
            _ => (state.streaming_with_tools > 0).then_some(state.last_work),
        };
        let may_be_working = silent_since.is_some_and(|start| until - start < MAX_UNSEEN_WORK);
        Reading {
            arrived: std::mem::take(&mut state.arrived),
            in_flight: state.streaming + state.unseen.len() as u64,
            progress: outputs.max(may_be_working.into()),
            ended,
        }
    }
}

pub struct Reading {
    arrived: u64,
    in_flight: u64,
    /// It is zero only if the engine showed no work and had no reason to be silent.
    pub progress: u64,
    pub ended: Vec<Ended>,
}

/// Every series that the tap has measured. Each is then given in every interval, as a zero if nothing
/// happened, because a rate divides by the time that its series covers.
#[derive(Default)]
pub struct Series(BTreeMap<SeriesKey, Value>);

impl Series {
    /// Starts the token counts that the tap has given before. After a restart they would otherwise be
    /// missing until the next request, and their rates would leave out the idle time.
    pub fn resume(&mut self, given_before: &BTreeSet<Signal>) {
        for signal in [PromptTokens, CachedTokens, PrefillTokens, OutputTokens] {
            if given_before.contains(&signal) {
                self.count(SeriesKey::whole(signal), 0);
            }
        }
    }

    /// `model_of` gives the label under which a request is counted.
    pub fn interval(
        &mut self,
        reading: &Reading,
        covered: Millis,
        mut model_of: impl FnMut(&RequestRecord) -> Label,
    ) -> Vec<(SeriesKey, Value)> {
        for signal in [RequestsCompleted, RequestsCancelled, Requests4xx, Requests5xx] {
            self.count(SeriesKey::whole(signal), 0);
        }
        self.count(SeriesKey::whole(RequestsArrived), reading.arrived);
        self.count(SeriesKey::whole(Progress), reading.progress);
        for ended in &reading.ended {
            self.add(ended, &model_of(&ended.record));
        }
        let mut values =
            vec![(SeriesKey::whole(Running), Value::Gauge(GaugeStats::of(reading.in_flight as f64)))];
        for (key, value) in &mut self.0 {
            values.push(match value {
                Value::Histogram(histogram) => (key.clone(), Value::Histogram(std::mem::take(histogram))),
                Value::Counter(counter) => {
                    (key.clone(), Value::Counter(CounterDelta { covered, ..std::mem::take(counter) }))
                }
                Value::Gauge(_) => continue,
            });
        }
        values
    }

    /// As in the engines' own metrics, every first token counts, but only a completed request has a length.
    fn add(&mut self, Ended { record, gaps, .. }: &Ended, model: &Label) {
        let key = |signal: Signal| SeriesKey { model: model.clone(), ..SeriesKey::whole(signal) };
        let outcomes = [
            (RequestsCompleted, Outcome::Ok),
            (RequestsCancelled, Outcome::Cancelled),
            (Requests4xx, Outcome::Rejected),
            (Requests5xx, Outcome::Error),
        ];
        for (signal, outcome) in outcomes {
            self.count(key(signal), (record.outcome == outcome).into());
        }
        let uncached =
            record.prompt_tokens.zip(record.cached_tokens).map(|(all, cached)| all.saturating_sub(cached));
        let counts = [
            (PromptTokens, record.prompt_tokens),
            (CachedTokens, record.cached_tokens),
            (PrefillTokens, uncached),
            (OutputTokens, record.output_tokens),
        ];
        for (signal, tokens) in counts {
            tokens.into_iter().for_each(|tokens| self.count(key(signal), tokens));
        }
        self.observe(key(Ttft), record.ttft_s);
        if gaps.count() > 0
            && let Some(Value::Histogram(all)) =
                self.value(key(Itl), || Value::Histogram(Histogram::default()))
        {
            all.merge(gaps);
        }
        if record.outcome != Outcome::Ok {
            return;
        }
        if let Some(reason) = &record.finish_reason {
            self.count(SeriesKey { part: reason.clone(), ..key(FinishReasons) }, 1);
        }
        let length = |tokens: Option<u64>| tokens.map(|tokens| tokens as f64);
        let observations = [
            (E2e, record.e2e_s),
            (Tpot, record.tpot_s()),
            (QueueTime, record.queue_time_s),
            (PrefillTime, record.prefill_time_s),
            (DecodeTime, record.decode_time_s),
            (PromptLength, length(record.prompt_tokens)),
            (UncachedPromptLength, length(uncached)),
            (OutputLength, length(record.output_tokens)),
        ];
        for (signal, value) in observations {
            self.observe(key(signal), value);
        }
    }

    fn count(&mut self, key: SeriesKey, increase: u64) {
        if let Some(Value::Counter(counter)) = self.value(key, || Value::Counter(CounterDelta::default())) {
            counter.increase += increase as f64;
        }
    }

    fn observe(&mut self, key: SeriesKey, value: Option<f64>) {
        if let Some(value) = value
            && let Some(Value::Histogram(histogram)) =
                self.value(key, || Value::Histogram(Histogram::default()))
        {
            observe(histogram, value, 3);
        }
    }

    fn value(&mut self, key: SeriesKey, zero: impl FnOnce() -> Value) -> Option<&mut Value> {
        (self.0.len() < MAX_SERIES || self.0.contains_key(&key))
            .then(|| self.0.entry(key).or_insert_with(zero))
    }
}

fn observe(histogram: &mut Histogram, value: f64, digits: i32) {
    histogram.add_bucket(Bucket::around(value, digits));
    histogram.sum = histogram.sum.map(|sum| sum + value);
}
