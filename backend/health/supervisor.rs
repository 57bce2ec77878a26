//! Restarts a long-lived task that panics, and reports the service as degraded meanwhile.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;

use super::{Check, METRICS, Reason};
use crate::retry::Backoff;

const RESTART_BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// A restarted task counts as healthy again once it has run this long without a panic.
const HEALTHY_AFTER: Duration = Duration::from_secs(60);

/// Runs the future that `start` makes, and makes a new one whenever it panics. This returns when the
/// task returns. The caller spawns it, and so chooses the threads and how it is stopped.
///
/// `task` is a noun such as `scrape`. Anyone can read it in `/healthz`, so it must not name a target.
pub async fn supervise<F: Future<Output = ()>>(task: &'static str, mut start: impl FnMut() -> F) {
    let (check, mut backoff) = (Check::default(), RESTART_BACKOFF);
    loop {
        let mut running = pin!(AssertUnwindSafe(start()).catch_unwind());
        let outcome = match tokio::time::timeout(HEALTHY_AFTER, &mut running).await {
            Ok(outcome) => outcome,
            Err(_still_running) => {
                check.set(None);
                backoff.reset();
                running.await
            }
        };
        if outcome.is_ok() {
            return;
        }
        METRICS.task_restarts.get_or_create(&[("task", task)]).inc();
        let summary = format!("The {task} task crashed and is being restarted.");
        let detail = format!("{summary} This is a bug in inferscope; please report it with the log.");
        check.set(Some(Reason { code: "task_crashed", summary, detail }));
        backoff.wait().await;
    }
}
