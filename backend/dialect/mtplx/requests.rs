//! Turns the requests that MTPLX lists into records.

use serde::{Deserialize, Serialize};

use super::wire::{Ending, Row};
use crate::signal::{Label, Millis, Outcome, RequestId, RequestRecord, Source, UnixMs};

/// Only a finished request has a first token and phases. Those of a cancelled one mean something else.
pub fn record(row: &Row, ended: UnixMs, model: &Label) -> RequestRecord {
    let (outcome, status) = match row.ending {
        Ending::Finished => (Outcome::Ok, None),
        Ending::Cancelled => (Outcome::Cancelled, None),
        Ending::Failed { status } => (failure(status), Some(status)),
    };
    let timed = |seconds: Option<f64>| seconds.filter(|_| outcome == Outcome::Ok);
    let count = |tokens: Option<f64>| tokens.map(|tokens| tokens.min(u32::MAX.into()) as u64);
    let record = ended_record(ended, row.e2e_s, outcome, model);
    RequestRecord {
        id: if row.is_identified { RequestId(row.key) } else { record.id },
        status,
        ttft_s: timed(row.ttft_s),
        queue_time_s: timed(row.queue_s),
        prefill_time_s: timed(row.prefill_s),
        decode_time_s: timed(row.decode_s),
        prompt_tokens: count(row.prompt_tokens),
        cached_tokens: count(row.cached_tokens),
        output_tokens: count(row.output_tokens),
        ..record
    }
}

/// A request as release 0.1.0 kept it in a checkpoint. The fields are that format, and cannot change.
#[derive(Serialize, Deserialize)]
pub struct CheckpointedRequest {
    at: UnixMs,
    prompt_tokens: Option<u64>,
    cached_tokens: Option<u64>,
    output_tokens: Option<u64>,
    ttft_s: Option<f64>,
    e2e_s: Option<f64>,
    tpot_s: Option<f64>,
    cancelled: bool,
    error_status: Option<u16>,
}

impl CheckpointedRequest {
    pub fn record(self, model: &Label) -> RequestRecord {
        let outcome =
            if self.cancelled { Outcome::Cancelled } else { self.error_status.map_or(Outcome::Ok, failure) };
        let later_tokens = self.output_tokens.map(|tokens| tokens.saturating_sub(1) as f64);
        RequestRecord {
            status: self.error_status,
            ttft_s: self.ttft_s,
            decode_time_s: self.tpot_s.zip(later_tokens).map(|(each, tokens)| each * tokens),
            prompt_tokens: self.prompt_tokens,
            cached_tokens: self.cached_tokens,
            output_tokens: self.output_tokens,
            ..ended_record(self.at, self.e2e_s, outcome, model)
        }
    }
}

/// An error in the middle of a stream has the status 200.
fn failure(status: u16) -> Outcome {
    if Outcome::of_status(status) == Outcome::Rejected { Outcome::Rejected } else { Outcome::Error }
}

fn ended_record(ended: UnixMs, e2e_s: Option<f64>, outcome: Outcome, model: &Label) -> RequestRecord {
    let arrival = ended - Millis::from_seconds_f64(e2e_s.unwrap_or_default());
    let model = Some(model.clone()).filter(|model| !model.is_empty());
    RequestRecord { e2e_s, model, ..RequestRecord::new(arrival, Source::Engine, outcome) }
}
