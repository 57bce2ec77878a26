//! Runs a load test from calibration to its last step, on threads of its own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::calibrate::Calibrator;
use super::client::Client;
use super::driver::{Driver, TokenBudget, Traffic};
use super::engine::EngineMonitor;
use super::plan::{Load, MAX_CALIBRATION, Plan};
use super::run::{Progress, Run, State};
use super::sample::Objective;
use super::search;
use super::step::{Measurement, Step};
use super::workload::Workload;
use crate::config::{EndpointSpec, Source};
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text;

const PROGRESS_EVERY: Duration = Duration::from_millis(250);
const MAX_SENDING_THREADS: usize = 4;
/// A run stops after a step in which more than this share of the requests failed.
const MAX_FAILED_RATIO: f64 = 0.05;
/// With no objective given, a first token may take this long, or twice as long as a lone request's.
const DEFAULT_TTFT_S: f64 = 1.0;

/// A test that is ready to start.
pub struct LoadTest {
    pub plan: Plan,
    /// The lengths of the plan's preset, before the plan's own lengths replace them.
    pub preset_workload: Workload,
    pub client: Client,
    /// Where the engine's side is read.
    pub endpoint: EndpointSpec,
    pub source: Source,
}

/// Why a run ended, where that was not by running all of its steps.
enum Stop {
    Cancelled,
    OutOfTokens,
    Failed(String),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(text::sentence(&format!("the test could not run: {error:#}")))
    }
}

impl LoadTest {
    /// Starts the test, and returns its result as it grows. The last value sent is not running.
    ///
    /// One thread scrapes and keeps the result, and others only send and time requests. So neither
    /// a scrape nor a server's pages can delay a measurement.
    pub fn start(self, run: Run, cancel: CancellationToken) -> Result<watch::Receiver<Run>> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = (cores / 2).clamp(1, MAX_SENDING_THREADS);
        let (run, updates) = watch::channel(run);
        let test = move || {
            // The test's own scrapes would repeat the server's log lines. Its result says what matters.
            let _no_logs = tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
            let sending = Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
            let control = Builder::new_current_thread().enable_all().build()?;
            control.block_on(self.run_to_end(&run, sending.handle(), cancel));
            control.shutdown_background();
            sending.shutdown_background();
            std::io::Result::Ok(())
        };
        std::thread::Builder::new()
            .name("load-test".to_owned())
            .spawn(test)
            .context("cannot start a thread")?;
        Ok(updates)
    }

    async fn run_to_end(self, run: &watch::Sender<Run>, sending: &Handle, cancel: CancellationToken) {
        let (time_limit, token_limit) = (self.plan.time_limit(), self.plan.max_tokens_total);
        // The time limit stops the test as a cancel does, so that its streams are closed in order.
        let stop = cancel.child_token();
        let timer = stop.clone();
        tokio::spawn(async move {
            tokio::time::sleep(time_limit.to_duration()).await;
            timer.cancel();
        });
        let (state, stopped) = match self.run_steps(run, sending, stop).await {
            Ok(()) => (State::Finished, None),
            Err(_) if cancel.is_cancelled() => (State::Cancelled, Some("The test was cancelled.".to_owned())),
            Err(Stop::Failed(reason)) => (State::Failed, Some(reason)),
            Err(Stop::Cancelled) => (
                State::Finished,
                Some(format!("The test stopped at its time limit of {}.", text::span(time_limit))),
            ),
            Err(Stop::OutOfTokens) => {
                let limit = text::counted(token_limit, "token");
                (State::Finished, Some(format!("The test stopped at its limit of {limit}.")))
            }
        };
        run.send_modify(|run| run.finish(state, stopped, UnixMs::now()));
    }

    async fn run_steps(
        self,
        run: &watch::Sender<Run>,
        sending: &Handle,
        cancel: CancellationToken,
    ) -> Result<(), Stop> {
        let Self { plan, preset_workload, client, endpoint, source } = self;
        let engine = EngineMonitor::start(endpoint, source, plan.step_length).await?;
        let mut wanted =
            plan.prompt_tokens.map_or(preset_workload, |tokens| preset_workload.with_prompt_tokens(tokens));
        wanted.output_tokens = plan.output_tokens.unwrap_or(wanted.output_tokens);
        // A connection is served by the threads that opened it, so calibration runs on the sending ones too.
        let traffic = sending
            .spawn(prepare(plan.clone(), wanted, client, cancel))
            .await
            .context("calibration failed")??;
        let mut runner = Runner { plan, traffic: Arc::new(traffic), engine, run, sending };
        let outcome = runner.run().await;
        runner.engine.stop().await;
        outcome
    }
}

async fn prepare(plan: Plan, wanted: Workload, client: Client, cancel: CancellationToken) -> Result<Traffic> {
    let budget = TokenBudget::new(plan.max_tokens_total);
    let calibrator = Calibrator { client: &client, budget: &budget, cancel: &cancel };
    let calibration = tokio::time::timeout(
        MAX_CALIBRATION.to_duration(),
        calibrator.calibrate(plan.model.as_deref(), wanted),
    );
    let calibration =
        calibration.await.ok().context("the server did not answer the first requests in time")??;
    ensure!(
        calibration.has_usage || plan.tpot.is_none(),
        "the server does not count output tokens, so the time for each is unknown; leave out --tpot"
    );
    Ok(Traffic {
        client,
        calibration,
        budget,
        seed: plan.seed,
        longest_wait: plan.longest_wait().to_duration(),
        cancel,
    })
}

struct Runner<'a> {
    plan: Plan,
    traffic: Arc<Traffic>,
    engine: EngineMonitor,
    run: &'a watch::Sender<Run>,
    sending: &'a Handle,
}

impl Runner<'_> {
    async fn run(&mut self) -> Result<(), Stop> {
        let calibration = &self.traffic.calibration;
        self.run.send_modify(|run| {
            (run.model, run.workload) = (Some(calibration.request.model.clone()), Some(calibration.workload));
            run.warnings.clone_from(&calibration.notes);
        });
        let lone_ttft_s = self.warm_up().await?;
        let objective = Objective {
            ttft_s: self
                .plan
                .ttft
                .map_or(DEFAULT_TTFT_S.max(text::significant(2.0 * lone_ttft_s, 2)), Millis::as_seconds),
            tpot_s: self.plan.tpot.map(Millis::as_seconds),
            target: self.plan.target,
        };
        self.run.send_modify(|run| run.objective = Some(objective));
        self.engine.discard().await;

        let outcome = self.run_steps(&objective).await;
        if self.run.borrow().steps.iter().all(|step| step.engine.running.is_none()) {
            let cause = self.engine.problem().map(|problem| format!(" {}", text::sentence(&problem)));
            let warning = format!(
                "Only the client's side was measured, since the engine gave no load figures.{}",
                cause.unwrap_or_default()
            );
            self.run.send_modify(|run| run.warnings.extend((!run.steps.is_empty()).then_some(warning)));
        }
        outcome
    }

    /// Returns the shortest TTFT seen so far.
    async fn warm_up(&self) -> Result<f64, Stop> {
        let lone_ttft_s = self.traffic.calibration.lone_ttft_s;
        let Some(load) = self.next_load().filter(|_| self.plan.warm_up > Millis::ZERO) else {
            return Ok(lone_ttft_s);
        };
        let warm_up = self.drive(format!("Warming up at {load}"), load, self.plan.warm_up).await?;
        Ok(warm_up.samples.iter().filter_map(|sample| sample.ttft_s).fold(lone_ttft_s, f64::min))
    }

    async fn run_steps(&mut self, objective: &Objective) -> Result<(), Stop> {
        while let Some(load) = self.next_load() {
            self.check_tokens()?;
            let (number, from) = (self.run.borrow().steps.len() + 1, UnixMs::now());
            let measurement =
                self.drive(format!("Step {number}: {load}"), load, self.plan.step_length).await?;
            let sending = TimeRange::new(from, from + Millis::from_seconds_f64(measurement.length_s));
            let step = Step::new(&measurement, objective, self.engine.finish_step(sending).await);
            let (errors, ended_early) = (self.too_many_errors(&step), step.ended_early);
            self.run.send_modify(|run| {
                run.engine = self.engine.describe();
                run.add_step(step);
            });
            if let Some(reason) = errors {
                return Err(Stop::Failed(reason));
            }
            if ended_early {
                self.check_tokens()?;
            }
        }
        Ok(())
    }

    fn next_load(&self) -> Option<Load> {
        let steps = &self.run.borrow().steps;
        if self.plan.is_search() {
            search::next_load(steps, self.plan.require)
        } else {
            self.plan.loads.get(steps.len()).copied()
        }
    }

    fn check_tokens(&self) -> Result<(), Stop> {
        let Traffic { budget, calibration, .. } = &*self.traffic;
        if budget.allows(calibration.workload.total_tokens()) { Ok(()) } else { Err(Stop::OutOfTokens) }
    }

    /// A server that serves some requests and turns the rest away has only shown its limit, so a
    /// search goes on below that load.
    fn too_many_errors(&self, step: &Step) -> Option<String> {
        let is_failing =
            step.failed_ratio() > MAX_FAILED_RATIO || step.ended_early && self.check_tokens().is_ok();
        let is_shedding = self.plan.is_search() && step.refused == step.failed && step.failed < step.requests;
        let cause = step.failure.as_ref().filter(|_| is_failing && !is_shedding)?;
        Some(format!(
            "The test stopped on errors: {} of {} failed, mostly because {cause}.",
            step.failed,
            text::counted(step.requests, "request")
        ))
    }

    async fn drive(&self, activity: String, load: Load, length: Millis) -> Result<Measurement, Stop> {
        let driver = Driver::new(self.traffic.clone(), load, length.to_duration());
        let mut measuring = self.sending.spawn(driver.clone().run());
        let mut ticks = tokio::time::interval(PROGRESS_EVERY);
        let measurement = loop {
            tokio::select! {
                measurement = &mut measuring => break measurement.context("a step failed")?,
                _ = ticks.tick() => {
                    let counts = driver.counts();
                    let progress = Progress {
                        activity: activity.clone(),
                        ratio: (driver.elapsed().as_secs_f64() / length.as_seconds()).min(1.0),
                        sent: counts.sent,
                        open: counts.sent.saturating_sub(counts.ended),
                        failed: counts.failed,
                    };
                    self.run.send_modify(|run| run.progress = Some(progress));
                }
            }
        };
        if self.traffic.cancel.is_cancelled() { Err(Stop::Cancelled) } else { Ok(measurement) }
    }
}
