//! Adds up what one message counts, and turns that into signals.

use serde::{Deserialize, Serialize};

use super::wire::{Ending, Message, Row, TOOL_OUTCOMES};
use crate::signal::Signal::{self, *};
use crate::signal::{Bucket, CounterDelta, Histogram, Label, Millis, SeriesKey, Value};

/// What the server itself totals over its lifetime.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    pub requests: f64,
    pub cancelled: f64,
    pub prompt_tokens: f64,
    pub cached_tokens: f64,
    pub output_tokens: f64,
}

impl Totals {
    pub fn combine(self, other: Self, function: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            requests: function(self.requests, other.requests),
            cancelled: function(self.cancelled, other.cancelled),
            prompt_tokens: function(self.prompt_tokens, other.prompt_tokens),
            cached_tokens: function(self.cached_tokens, other.cached_tokens),
            output_tokens: function(self.output_tokens, other.output_tokens),
        }
    }
}

/// What this server has shown that it reports. Anything else is absent, not zero.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ReportedFields {
    pub has_lifetime: bool,
    has_real_shape: bool,
    has_tokens: bool,
    has_queue_time: bool,
    has_drafts: bool,
    has_draft_tokens: bool,
    has_tool_outcome: [bool; TOOL_OUTCOMES.len()],
}

impl ReportedFields {
    pub fn learn(&mut self, message: &Message) {
        self.has_lifetime |= message.lifetime.is_some();
        self.has_real_shape |= self.has_lifetime;
        self.has_tokens |= self.has_lifetime;
        for row in &message.rows {
            self.has_real_shape |= !row.is_quoted_shape;
            self.has_tokens |= row.prompt_tokens.or(row.output_tokens).is_some();
            self.has_queue_time |= row.queue_s.is_some();
            self.has_drafts |= row.drafts.is_some();
            self.has_draft_tokens |= row.draft_tokens.is_some();
        }
        for (has, total) in self.has_tool_outcome.iter_mut().zip(message.tool_parses.unwrap_or_default()) {
            *has |= total.is_some();
        }
    }

    pub fn gives(self, signal: Signal) -> bool {
        match signal {
            RequestsCompleted | E2e | UntimedRequests => true,
            RequestsArrived => self.has_lifetime,
            PromptTokens | OutputTokens | PromptLength | OutputLength => self.has_tokens,
            QueueTime => self.has_queue_time,
            SpecDrafts => self.has_drafts,
            SpecDraftTokens | SpecAcceptedTokens => self.has_draft_tokens,
            _ => match TOOL_OUTCOMES.iter().position(|(outcome, _)| *outcome == signal) {
                Some(place) => self.has_tool_outcome[place],
                None => self.has_real_shape,
            },
        }
    }
}

type Measure = fn(&Row) -> Option<f64>;

const OBSERVED: [(Signal, Measure); 9] = [
    (Ttft, |row| row.ttft_s),
    (Tpot, |row| row.tpot_s),
    (E2e, |row| row.e2e_s),
    (QueueTime, |row| row.queue_s),
    (PrefillTime, |row| row.prefill_s),
    (DecodeTime, |row| row.decode_s),
    (PromptLength, |row| row.prompt_tokens),
    (UncachedPromptLength, |row| Some((row.prompt_tokens? - row.cached_tokens?).max(0.0))),
    (OutputLength, |row| row.output_tokens),
];

#[derive(Default)]
pub struct MessageCounts {
    /// What the new rows add up to.
    pub of_rows: Totals,
    /// What is counted, which is more when rows were lost.
    pub totals: Totals,
    pub untimed: f64,
    pub arrived: f64,
    pub tool_parses: [f64; TOOL_OUTCOMES.len()],
    client_errors: f64,
    server_errors: f64,
    drafts: f64,
    draft_tokens: f64,
    accepted_tokens: f64,
    observed: [Histogram; OBSERVED.len()],
}

impl MessageCounts {
    /// Only a finished request has tokens and timings. Those of a cancelled one mean something else.
    pub fn add_row(&mut self, row: &Row) {
        match row.ending {
            Ending::Cancelled => self.of_rows.cancelled += 1.0,
            Ending::Failed { status: 400..=499 } => self.client_errors += 1.0,
            Ending::Failed { .. } => self.server_errors += 1.0,
            Ending::Finished => {
                self.of_rows.requests += 1.0;
                self.of_rows.prompt_tokens += row.prompt_tokens.unwrap_or_default();
                self.of_rows.cached_tokens += row.cached_tokens.unwrap_or_default();
                self.of_rows.output_tokens += row.output_tokens.unwrap_or_default();
                self.drafts += row.drafts.unwrap_or_default();
                self.draft_tokens += row.draft_tokens.unwrap_or_default();
                self.accepted_tokens += row.accepted_tokens.unwrap_or_default();
                for ((_, measure), histogram) in OBSERVED.iter().zip(&mut self.observed) {
                    if let Some(value) = measure(row) {
                        histogram.add_bucket(Bucket::around(value, 3));
                        histogram.sum = histogram.sum.map(|sum| sum + value);
                    }
                }
            }
        }
    }

    pub fn failed(&self) -> f64 {
        self.client_errors + self.server_errors
    }

    pub fn ended(&self) -> f64 {
        self.totals.requests + self.totals.cancelled + self.failed()
    }

    pub fn into_values(self, model: &Label, covered: Millis) -> impl Iterator<Item = (SeriesKey, Value)> {
        let counts = [
            (RequestsArrived, self.arrived),
            (RequestsCompleted, self.totals.requests),
            (RequestsCancelled, self.totals.cancelled),
            (Requests4xx, self.client_errors),
            (Requests5xx, self.server_errors),
            (UntimedRequests, self.untimed),
            (PromptTokens, self.totals.prompt_tokens),
            (CachedTokens, self.totals.cached_tokens),
            (PrefillTokens, (self.totals.prompt_tokens - self.totals.cached_tokens).max(0.0)),
            (OutputTokens, self.totals.output_tokens),
            (SpecDrafts, self.drafts),
            (SpecDraftTokens, self.draft_tokens),
            (SpecAcceptedTokens, self.accepted_tokens),
        ];
        let tool_parses = TOOL_OUTCOMES.map(|(outcome, _)| outcome).into_iter().zip(self.tool_parses);
        let counts = counts
            .into_iter()
            .chain(tool_parses)
            .map(move |(signal, increase)| (signal, Value::Counter(CounterDelta { increase, covered })));
        let observed =
            OBSERVED.map(|(signal, _)| signal).into_iter().zip(self.observed.map(Value::Histogram));
        counts
            .chain(observed)
            .map(|(signal, value)| (SeriesKey { model: model.clone(), ..SeriesKey::whole(signal) }, value))
    }
}
