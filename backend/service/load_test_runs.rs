//! Starting, storing and cancelling load tests.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use secrecy::SecretString;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::taps::InferenceTarget;
use super::{EndpointReader, Service, ServiceError, ServiceResult};
use crate::config::{EndpointSpec, Source, TargetSpec, inference_root};
use crate::diagnose::Measure;
use crate::load_test::{Client, InferenceServer, LoadTest, Plan, RecordSink, Run};
use crate::signal::{EndpointId, UnixMs};
use crate::store::Store;
use crate::store::load_tests::LoadTestLock;

/// This is also how soon a run notices that another process has cancelled it.
const SAVE_EVERY: Duration = Duration::from_millis(500);
/// A cancel waits this long for the run to close its streams, so that its reply can say that it has.
const MAX_CANCEL_WAIT: Duration = Duration::from_secs(10);

/// A test that is running in this process. Dropping this does not stop it.
pub struct RunningLoadTest {
    /// The result as it grows. The last value is not running, and is stored by the time it is sent.
    pub updates: watch::Receiver<Run>,
    pub cancel: CancellationToken,
}

impl RunningLoadTest {
    /// Starts a test of an endpoint that no data folder knows. Nothing of it is stored.
    pub fn start_unstored(
        target: TargetSpec,
        api_key: Option<SecretString>,
        plan: Plan,
    ) -> ServiceResult<Self> {
        let preset_workload = plan.preset.workload().ok_or_else(|| {
            ServiceError::invalid(
                "the preset `recent` needs a history; give an endpoint's name in place of the URL",
            )
        })?;
        let server =
            InferenceServer::new(inference_root(&target.url), Some(&target), api_key, Source::Config);
        let spec = EndpointSpec::new("load test".parse()?, vec![target]);
        let client = Client::new(server, None).map_err(ServiceError::invalid)?;
        let (run, cancel) = (Run::new(&plan, UnixMs::now()), CancellationToken::new());
        let test = LoadTest { plan, preset_workload, client, endpoint: spec, source: Source::Config };
        Ok(Self { updates: test.start(run, cancel.clone())?, cancel })
    }
}

impl Service {
    /// Starts a test of an endpoint that this server scrapes.
    pub async fn start_load_test(
        &self,
        endpoint: &EndpointReader,
        plan: Plan,
    ) -> ServiceResult<RunningLoadTest> {
        if self.is_simulated() {
            return Err(ServiceError::Conflict(
                "the demo's endpoints are simulated, and take no requests".to_owned(),
            ));
        }
        let spec = self.endpoint_spec(&endpoint.stored_name).ok_or_else(only_history)?;
        let source = if self.is_configured(&endpoint.stored_name) { Source::Config } else { Source::Managed };
        self.start_load_test_of(endpoint, EndpointSpec::clone(&spec), source, None, plan).await
    }

    /// Starts a test of an endpoint whose settings the caller has, as a command does that runs beside the
    /// server. `api_key` replaces the endpoint's own.
    pub async fn start_load_test_of(
        &self,
        endpoint: &EndpointReader,
        spec: EndpointSpec,
        source: Source,
        api_key: Option<SecretString>,
        mut plan: Plan,
    ) -> ServiceResult<RunningLoadTest> {
        let (store, id) = (self.app.store.clone(), endpoint.id);
        let preset_workload = match plan.preset.workload() {
            Some(workload) => workload,
            None => endpoint.recent_workload(endpoint.end_of_data().await?).await?.ok_or_else(|| {
                ServiceError::invalid(
                    "this endpoint's last day shows no lengths of requests; choose another preset",
                )
            })?,
        };
        endpoint.fill_in_objective(&mut plan).await?;
        let InferenceTarget { url, target } = self.inference_target(&spec).await?;
        let server =
            InferenceServer::new(url, target.as_ref(), api_key.or(spec.inference.api_key.clone()), source);
        let recorder = store.clone();
        let records: RecordSink = Arc::new(move |record| _ = recorder.record_request(id, record));
        let client = Client::new(server, Some(records)).map_err(ServiceError::invalid)?;

        let lock = lock(&store, id).await?;
        let (test, shutdown) =
            (LoadTest { plan, preset_workload, client, endpoint: spec, source }, self.shutdown().clone());
        // In a task of its own, so that a client that hangs up cannot leave a test half started.
        let started = tokio::spawn(start_stored(store, lock, test, shutdown));
        Ok(started.await.context("a load test could not start")??)
    }

    /// Stops a run, in whichever process it is, and returns it. A run that has ended is left as it is.
    pub async fn cancel_load_test(&self, endpoint: &EndpointReader, id: i64) -> ServiceResult<Run> {
        self.app.store.request_load_test_cancel(endpoint.id, id).await?;
        let deadline = tokio::time::Instant::now() + MAX_CANCEL_WAIT;
        loop {
            let run = endpoint.load_test(id).await?;
            if !run.is_running() || tokio::time::Instant::now() >= deadline {
                return Ok(run);
            }
            tokio::time::sleep(SAVE_EVERY / 5).await;
        }
    }
}

pub fn only_history() -> ServiceError {
    ServiceError::Conflict("this endpoint only has history, so there is nowhere to send requests".to_owned())
}

/// A run that has just been stored as ended holds the lock a moment longer, so this tries twice.
async fn lock(store: &Store, endpoint: EndpointId) -> ServiceResult<LoadTestLock> {
    if let Some(lock) = store.lock_load_tests(endpoint)? {
        return Ok(lock);
    }
    tokio::time::sleep(SAVE_EVERY / 2).await;
    store.lock_load_tests(endpoint)?.ok_or_else(|| {
        ServiceError::Conflict(
            "a load test of this endpoint is already running; wait for it, or cancel it".to_owned(),
        )
    })
}

/// The run is stored before anything is sent, so that the rules already know of it when its traffic shows.
async fn start_stored(
    store: Store,
    lock: LoadTestLock,
    test: LoadTest,
    shutdown: CancellationToken,
) -> anyhow::Result<RunningLoadTest> {
    let (now, cancel) = (UnixMs::now(), shutdown.child_token());
    let mut run = Run::new(&test.plan, now);
    let id = store.begin_load_test(&lock, now, &serde_json::to_string(&run)?).await?;
    run.id = Some(id);
    let (saved, updates) = watch::channel(run.clone());
    let mut live = test.start(run, cancel.clone())?;
    let running = RunningLoadTest { updates, cancel: cancel.clone() };
    tokio::spawn(async move {
        let mut is_failing = false;
        let last = loop {
            let thread_is_gone = matches!(
                tokio::time::timeout(SAVE_EVERY, live.wait_for(|run| !run.is_running())).await,
                Ok(Err(_))
            );
            let mut run = live.borrow().clone();
            if run.is_running() && thread_is_gone || !run.is_running() && shutdown.is_cancelled() {
                run.interrupt(UnixMs::now());
            }
            match save(&store, id, &run).await {
                Ok(true) => cancel.cancel(),
                Ok(false) => is_failing = false,
                Err(error) if !std::mem::replace(&mut is_failing, true) => {
                    tracing::warn!("load test {id} cannot be stored: {error:#}");
                }
                Err(_) => {}
            }
            if !run.is_running() {
                break run;
            }
            saved.send_replace(run);
        };
        drop(lock);
        saved.send_replace(last);
    });
    Ok(running)
}

/// Returns whether the run should stop.
async fn save(store: &Store, id: i64, run: &Run) -> anyhow::Result<bool> {
    if !run.is_running() {
        // A failure is logged by the writer of the records, which also tries again.
        store.flush_requests().await.ok();
    }
    store.save_load_test(id, UnixMs::now(), run.is_running(), &serde_json::to_string(run)?).await
}

impl EndpointReader {
    /// Takes the limits that the plan leaves out from the endpoint's own objectives.
    async fn fill_in_objective(&self, plan: &mut Plan) -> ServiceResult<()> {
        let objectives = self.objectives().await?;
        let ttft = objectives.iter().find(|objective| objective.measure == Measure::Ttft);
        if let Some(objective) = ttft.filter(|_| plan.ttft.is_none()) {
            (plan.ttft, plan.target) = (objective.within, objective.target);
        }
        Ok(())
    }
}
