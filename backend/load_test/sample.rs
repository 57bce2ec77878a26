//! What the client saw of one request, and whether that was good enough.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text;

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    /// No reply began. The text names the cause and holds no address.
    Connection(String),
    Status(u16),
    /// The status was 200, but the stream held an error or ended before its last event.
    BrokenStream,
    NoTokens,
    TimedOut,
    /// It was not sent, because the most requests that a test keeps open were outstanding.
    NotSent,
}

impl Failure {
    /// Whether this is how a working server turns away more load than it wants.
    pub fn is_shedding(&self) -> bool {
        matches!(self, Self::Status(429 | 503))
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Connection(cause) => out.write_str(cause),
            Self::Status(status) => write!(out, "the server answered with status {status}"),
            Self::BrokenStream => out.write_str("the reply held an error or was cut short"),
            Self::NoTokens => out.write_str("the reply streamed no tokens"),
            Self::TimedOut => out.write_str("the reply did not end in time"),
            Self::NotSent => out.write_str("too many requests were outstanding to send another"),
        }
    }
}

/// Every duration runs from the planned send, so a late send counts against the result.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// Seconds from the start of the step.
    pub planned_s: f64,
    pub send_lag_s: f64,
    /// Until the first content, reasoning or tool call.
    pub ttft_s: Option<f64>,
    pub e2e_s: f64,
    /// The three counts are the server's own, and `None` if it gave none.
    pub prompt_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub failure: Option<Failure>,
}

impl Sample {
    pub fn is_ok(&self) -> bool {
        self.failure.is_none()
    }

    pub fn ended_s(&self) -> f64 {
        self.planned_s + self.e2e_s
    }

    /// (end-to-end time − TTFT) ÷ (output tokens − 1).
    pub fn tpot_s(&self) -> Option<f64> {
        let further_tokens = self.output_tokens.filter(|tokens| *tokens > 1)? - 1;
        Some((self.e2e_s - self.ttft_s?) / further_tokens as f64)
    }
}

/// A step meets it when `target` of its requests succeed within both limits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = LoadTestObjective)]
pub struct Objective {
    pub ttft_s: f64,
    pub tpot_s: Option<f64>,
    pub target: f64,
}

impl Objective {
    pub fn is_met_by(&self, sample: &Sample) -> bool {
        sample.is_ok()
            && sample.ttft_s.is_some_and(|ttft| ttft <= self.ttft_s)
            && self.tpot_s.zip(sample.tpot_s()).is_none_or(|(limit, tpot)| tpot <= limit)
    }

    /// With fewer requests than this, one request is more than the share that may be bad.
    pub fn requests_needed(&self) -> u64 {
        (1.0 / (1.0 - self.target)).round() as u64
    }
}

impl std::fmt::Display for Objective {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let limit = |seconds: f64| text::Unit::Seconds.format(seconds);
        write!(out, "{} of first tokens within {}", text::percent(self.target), limit(self.ttft_s))?;
        self.tpot_s.map_or(Ok(()), |tpot| write!(out, " and further tokens within {} each", limit(tpot)))
    }
}
