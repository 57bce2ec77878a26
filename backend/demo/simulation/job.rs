//! A request inside a simulated engine, and the ways in which it can end.

use super::Request;

/// A request on its way through the engine.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub request: Request,
    pub queued_s: f64,
    pub ttft_s: f64,
    pub tokens_per_step: f64,
    /// The output tokens so far. While it decodes, this is the count at `joined_step`.
    pub(super) generated: u64,
    pub(super) joined_step: f64,
    pub(super) last_step: f64,
}

impl Job {
    pub(super) fn context_tokens(&self) -> f64 {
        (self.request.prompt_tokens + self.generated) as f64
    }

    /// Returns the tokens that it has decoded since it joined the batch, not counting its last one.
    pub(super) fn decoded(&self, step: f64) -> u64 {
        let decoded = ((step - self.joined_step) * self.tokens_per_step) as u64;
        decoded.min(self.request.output_tokens - self.generated - 1)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Finished {
    pub number: u64,
    pub at_s: f64,
    pub job: Job,
}

/// How a request ended.
#[derive(Clone, Copy, Debug)]
pub enum Ended {
    Finished(Finished),
    Refused {
        arrived_s: f64,
        status: u16,
    },
    /// Its client gave up while it was queued.
    Abandoned {
        arrived_s: f64,
        at_s: f64,
    },
}
