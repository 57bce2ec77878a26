//! The totals by quarter-hour, client and model, which outlive the records.

use std::ops::AddAssign;

use super::{Outcome, RequestRecord, Source};
use crate::signal::{EndpointId, Label, Millis, UnixMs};

/// Every time zone's offset is a multiple of this, so totals add up to whole days in any zone.
pub const QUARTER_HOUR: Millis = Millis::minutes(15);

/// What counted the requests. A gateway, the tap and traces can all see the same request, so the
/// totals of different sources must not simply be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TotalsSource {
    Records(Source),
    Gateway,
}

impl TotalsSource {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Records(source) => source.name(),
            Self::Gateway => "gateway",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Source::ALL.map(Self::Records).into_iter().chain([Self::Gateway]).find(|source| source.name() == name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TotalsKey {
    pub endpoint: EndpointId,
    /// The start of the quarter-hour in which the requests arrived.
    pub quarter: UnixMs,
    pub source: TotalsSource,
    /// Empty where the client is unknown.
    pub client: Label,
    /// Empty where the model is unknown.
    pub model: Label,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Requests of every outcome. The next three counts are parts of it.
    pub requests: u64,
    pub errors: u64,
    pub rejected: u64,
    pub cancelled: u64,
    /// Cached tokens are included. A request whose tokens are unknown adds none.
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
}

impl Totals {
    pub fn of<Name>(record: &RequestRecord<Name>) -> Self {
        Self {
            requests: 1,
            errors: (record.outcome == Outcome::Error).into(),
            rejected: (record.outcome == Outcome::Rejected).into(),
            cancelled: (record.outcome == Outcome::Cancelled).into(),
            prompt_tokens: record.prompt_tokens.unwrap_or_default(),
            cached_tokens: record.cached_tokens.unwrap_or_default(),
            output_tokens: record.output_tokens.unwrap_or_default(),
        }
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, more: Self) {
        self.requests += more.requests;
        self.errors += more.errors;
        self.rejected += more.rejected;
        self.cancelled += more.cancelled;
        self.prompt_tokens += more.prompt_tokens;
        self.cached_tokens += more.cached_tokens;
        self.output_tokens += more.output_tokens;
    }
}
