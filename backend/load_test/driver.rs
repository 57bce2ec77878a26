//! Sends the requests of one step, and waits for them to end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::arrivals::{client_starts, poisson_arrivals, ramp_s};
use super::calibrate::Calibration;
use super::client::Client;
use super::plan::{Load, MAX_CONCURRENCY, MAX_REQUESTS_PER_STEP};
use super::sample::{Failure, Sample};
use super::step::Measurement;

/// A step stops sending when this many requests fail with no success between them.
const MAX_FAILURES_IN_A_ROW: u32 = 10;
/// After a failure, a client waits as long as a request takes, up to this, so that it does not
/// flood a server that refuses at once.
const MAX_PAUSE_AFTER_FAILURE_S: f64 = 1.0;

/// The tokens that a run may still ask for.
pub struct TokenBudget(AtomicU64);

impl TokenBudget {
    pub fn new(tokens: u64) -> Self {
        Self(AtomicU64::new(tokens))
    }

    /// Takes all of these tokens, or none if fewer are left.
    pub fn take(&self, tokens: u32) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(tokens.into())).is_ok()
    }

    pub fn allows(&self, tokens: u32) -> bool {
        self.0.load(Relaxed) >= u64::from(tokens)
    }
}

/// What every step of a run sends, and where.
pub struct Traffic {
    pub client: Client,
    pub calibration: Calibration,
    pub budget: TokenBudget,
    pub seed: u64,
    /// How long a step waits for its outstanding requests.
    pub longest_wait: Duration,
    pub cancel: CancellationToken,
}

/// A step in progress.
pub struct Driver {
    traffic: Arc<Traffic>,
    load: Load,
    length: Duration,
    start: Instant,
    /// Cancelled when no further request may be sent.
    stop_sending: CancellationToken,
    /// Cancelled to close the open streams.
    hang_up: CancellationToken,
    tasks: TaskTracker,
    samples: Mutex<Vec<Sample>>,
    sent: AtomicU32,
    failed: AtomicU32,
    failures_in_a_row: AtomicU32,
}

/// The number of a step's requests in each state.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub sent: u32,
    pub ended: u32,
    pub failed: u32,
}

impl Driver {
    pub fn new(traffic: Arc<Traffic>, load: Load, length: Duration) -> Arc<Self> {
        // The step begins a moment from now, so that its first request is ready on time.
        const PREPARATION: Duration = Duration::from_millis(20);
        Arc::new(Self {
            stop_sending: traffic.cancel.child_token(),
            hang_up: traffic.cancel.child_token(),
            traffic,
            load,
            length,
            start: Instant::now() + PREPARATION,
            tasks: TaskTracker::new(),
            samples: Mutex::default(),
            sent: AtomicU32::default(),
            failed: AtomicU32::default(),
            failures_in_a_row: AtomicU32::default(),
        })
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn counts(&self) -> Counts {
        let ended = self.samples.lock().len() as u32;
        Counts { ended, sent: self.sent.load(Relaxed), failed: self.failed.load(Relaxed) }
    }

    pub async fn run(self: Arc<Self>) -> Measurement {
        let full_length_s = self.length.as_secs_f64();
        let ramp_s = ramp_s(self.traffic.calibration.lone_e2e_s, full_length_s);
        match self.load {
            Load::Rate(rate) => {
                self.tasks.spawn(self.clone().send_on_schedule(poisson_arrivals(
                    rate,
                    full_length_s,
                    self.traffic.seed,
                )));
            }
            Load::Concurrency(clients) => client_starts(clients, ramp_s).for_each(|start_s| {
                self.tasks.spawn(self.clone().send_in_turn(self.moment(start_s)));
            }),
        }
        let ended_early =
            self.stop_sending.run_until_cancelled(sleep_until(self.start + self.length)).await.is_none();
        let length_s = if ended_early {
            self.elapsed().as_secs_f64().clamp(0.001, full_length_s)
        } else {
            full_length_s
        };

        self.tasks.close();
        if tokio::time::timeout(self.traffic.longest_wait, self.tasks.wait()).await.is_err() {
            self.stop_sending.cancel();
            self.hang_up.cancel();
            self.tasks.wait().await;
        }
        let samples = self.samples.lock().clone();
        Measurement { load: self.load, length_s, ramp_s, ended_early, samples }
    }

    fn moment(&self, seconds: f64) -> Instant {
        self.start + Duration::from_secs_f64(seconds)
    }

    async fn send_on_schedule(self: Arc<Self>, arrivals: Vec<f64>) {
        for planned_s in arrivals {
            let (planned, body) = (self.moment(planned_s), self.next_body());
            if self.stop_sending.run_until_cancelled(sleep_until(planned)).await.is_none() || !self.may_send()
            {
                return;
            }
            // The count includes the task that runs this loop.
            if self.tasks.len() > MAX_CONCURRENCY as usize {
                self.record(Sample { planned_s, failure: Some(Failure::NotSent), ..Sample::default() });
                continue;
            }
            let driver = self.clone();
            self.tasks.spawn(async move { driver.send(body, planned).await });
        }
    }

    async fn send_in_turn(self: Arc<Self>, first: Instant) {
        let pause =
            Duration::from_secs_f64(self.traffic.calibration.lone_e2e_s.min(MAX_PAUSE_AFTER_FAILURE_S));
        self.stop_sending.run_until_cancelled(sleep_until(first)).await;
        while self.elapsed() < self.length && self.may_send() {
            let (body, planned) = (self.next_body(), Instant::now());
            // This waits behind whatever else the client has to do, so a busy client shows as send lag.
            tokio::task::yield_now().await;
            if !self.send(body, planned).await {
                self.stop_sending.run_until_cancelled(sleep(pause)).await;
            }
        }
    }

    fn next_body(&self) -> String {
        let Calibration { request, prompts, workload, .. } = &self.traffic.calibration;
        request.body(&prompts.draw(), workload.output_tokens)
    }

    /// Counts a request against the limits, and stops the step if it would pass one.
    fn may_send(&self) -> bool {
        let is_allowed = !self.stop_sending.is_cancelled()
            && (self.sent.load(Relaxed) as usize) < MAX_REQUESTS_PER_STEP
            && self.traffic.budget.take(self.traffic.calibration.workload.total_tokens());
        if is_allowed {
            self.sent.fetch_add(1, Relaxed);
        } else {
            self.stop_sending.cancel();
        }
        is_allowed
    }

    /// Returns whether the request succeeded.
    async fn send(&self, body: String, planned: Instant) -> bool {
        let Traffic { client, calibration, .. } = &*self.traffic;
        let sample = client.chat(&calibration.request.model, body, planned, &self.hang_up).await.sample;
        let is_ok = sample.is_ok();
        self.record(Sample { planned_s: (planned - self.start).as_secs_f64(), ..sample });
        is_ok
    }

    fn record(&self, sample: Sample) {
        if sample.is_ok() {
            self.failures_in_a_row.store(0, Relaxed);
        } else {
            self.failed.fetch_add(1, Relaxed);
            if self.failures_in_a_row.fetch_add(1, Relaxed) + 1 >= MAX_FAILURES_IN_A_ROW {
                self.stop_sending.cancel();
            }
        }
        self.samples.lock().push(sample);
    }
}
