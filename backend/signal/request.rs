//! The record of one request. It has the same shape whatever made it, and holds no text.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Label, Millis, UnixMs};

/// What measured a request. Records are stored with the position of their variant, so add new ones last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Tap,
    Trace,
    /// The engine's own list of its latest requests.
    Engine,
    Bench,
    Probe,
}

impl Source {
    pub const ALL: [Self; 5] = [Self::Tap, Self::Trace, Self::Engine, Self::Bench, Self::Probe];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Tap => "tap",
            Self::Trace => "trace",
            Self::Engine => "engine",
            Self::Bench => "bench",
            Self::Probe => "probe",
        }
    }

    /// Whether the same request can be delivered twice, so that its id has to be checked.
    pub const fn can_repeat(self) -> bool {
        matches!(self, Self::Trace | Self::Engine)
    }
}

/// How a request ended. Records are stored with the position of their variant, so add new ones last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    /// A 5xx status, an error inside a 200, a reply that broke off, or no reply at all.
    Error,
    /// A 4xx status.
    Rejected,
    /// The client hung up before the answer was complete.
    Cancelled,
}

impl Outcome {
    pub const ALL: [Self; 4] = [Self::Ok, Self::Error, Self::Rejected, Self::Cancelled];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error => "error",
            Self::Rejected => "rejected",
            Self::Cancelled => "cancelled",
        }
    }

    pub const fn of_status(status: u16) -> Self {
        match status {
            200..=299 => Self::Ok,
            400..=499 => Self::Rejected,
            _ => Self::Error,
        }
    }
}

/// Tells one record from the others of its endpoint. It is random, or a hash of the source's own id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

impl RequestId {
    pub fn random() -> Self {
        Self(rand::random())
    }

    /// Enough of the id to tell apart the requests that arrived in one millisecond.
    pub fn short(self) -> u16 {
        self.0 as u16
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

/// One request. What was not measured is `None`.
///
/// A scan of stored records borrows their names, and so gives `RequestRecord<&str>`.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestRecord<Name = Label> {
    pub id: RequestId,
    /// When the request arrived.
    pub time: UnixMs,
    pub source: Source,
    pub client: Option<Name>,
    pub model: Option<Name>,
    pub replica: Option<Name>,
    pub route: Option<Name>,
    pub status: Option<u16>,
    pub outcome: Outcome,
    pub finish_reason: Option<Name>,
    pub ttft_s: Option<f64>,
    pub e2e_s: Option<f64>,
    pub queue_time_s: Option<f64>,
    /// The wait for the model to be loaded, where the server reports it.
    pub load_time_s: Option<f64>,
    pub prefill_time_s: Option<f64>,
    pub decode_time_s: Option<f64>,
    /// Cached tokens are included.
    pub prompt_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
}

impl RequestRecord {
    /// A record with a random id, in which nothing has been measured yet.
    pub fn new(time: UnixMs, source: Source, outcome: Outcome) -> Self {
        Self {
            id: RequestId::random(),
            time,
            source,
            client: None,
            model: None,
            replica: None,
            route: None,
            status: None,
            outcome,
            finish_reason: None,
            ttft_s: None,
            e2e_s: None,
            queue_time_s: None,
            load_time_s: None,
            prefill_time_s: None,
            decode_time_s: None,
            prompt_tokens: None,
            cached_tokens: None,
            output_tokens: None,
        }
    }
}

impl<Name> RequestRecord<Name> {
    /// The mean time for each output token after the first.
    pub fn tpot_s(&self) -> Option<f64> {
        let later_tokens = self.output_tokens?.checked_sub(1).filter(|count| *count > 0)?;
        Some(self.decode_time_s? / later_tokens as f64)
    }

    /// When the request ended, or its arrival if its duration is unknown.
    pub fn end(&self) -> UnixMs {
        self.time + Millis::from_seconds_f64(self.e2e_s.unwrap_or_default())
    }
}

impl RequestRecord<&str> {
    pub fn owned(&self) -> RequestRecord {
        RequestRecord {
            id: self.id,
            time: self.time,
            source: self.source,
            client: self.client.map(Label::from),
            model: self.model.map(Label::from),
            replica: self.replica.map(Label::from),
            route: self.route.map(Label::from),
            status: self.status,
            outcome: self.outcome,
            finish_reason: self.finish_reason.map(Label::from),
            ttft_s: self.ttft_s,
            e2e_s: self.e2e_s,
            queue_time_s: self.queue_time_s,
            load_time_s: self.load_time_s,
            prefill_time_s: self.prefill_time_s,
            decode_time_s: self.decode_time_s,
            prompt_tokens: self.prompt_tokens,
            cached_tokens: self.cached_tokens,
            output_tokens: self.output_tokens,
        }
    }
}
