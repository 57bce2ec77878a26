//! The one policy for trying again: exponential backoff with jitter, which obeys `Retry-After`.

use std::time::Duration;

/// A `Retry-After` is kept within these bounds, so that it can neither cause a busy loop nor stop us for days.
const MIN_RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
/// Each delay is longer by up to this share, so that clients that failed together do not retry together.
const MAX_JITTER: f64 = 0.2;

/// Gives the delays between the attempts at one operation. They double from `first` up to `longest`.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    /// Records a failure and says how long to wait. `retry_after` is the wait that the server asked for.
    pub fn next_delay(&mut self, retry_after: Option<Duration>) -> Duration {
        let delay = self.next.mul_f64(1.0 + rand::random_range(0.0..MAX_JITTER)).min(self.longest);
        self.next = (self.next * 2).min(self.longest);
        retry_after.map_or(delay, |asked| asked.clamp(MIN_RETRY_AFTER, MAX_RETRY_AFTER))
    }

    /// Records a failure and sleeps until the next attempt is due.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay(None)).await;
    }

    /// Records a success, so that the next failure gets the first delay again.
    pub fn reset(&mut self) {
        self.next = self.first;
    }
}
