//! Headroom from a load test, for an endpoint whose real traffic has not shown its limit.

use super::HeadroomBody;
use crate::diagnose::headroom::{Headroom, LoadBin, share_text};
use crate::diagnose::minute::Latency;
use crate::load_test::{EngineDescription, Run, State, Step, rate_text};
use crate::query::{Column, Group};
use crate::service::reader::LAST_SEEN_LAG;
use crate::service::{EndpointReader, ServiceResult};
use crate::signal::{Role, TimeRange, UnixMs};

/// A run stands for the real traffic if their lengths are within this factor of each other.
const LENGTH_FACTOR: f64 = 1.5;

impl EndpointReader {
    /// Adds the latest fitting run to what the history shows. `present` covers the last minutes.
    pub(super) async fn with_load_test(
        &self,
        history: HeadroomBody,
        present: &Group,
    ) -> ServiceResult<HeadroomBody> {
        let Some(run) = self.latest_fitting_run().await? else { return Ok(history) };
        let (Some(holds), Some(workload), Some(mut tested)) =
            (run.holds_per_s, run.workload, headroom_of(&run))
        else {
            return Ok(history);
        };
        let end = history.period.to;
        let unlike =
            self.recent_workload(end).await?.filter(|recent| !recent.is_like(workload, LENGTH_FACTOR));
        let at_least = if run.fails_per_s.is_some() { "" } else { "at least " };
        let found = format!(
            "Load test {} held {at_least}{} with {workload}.",
            run.id.unwrap_or_default(),
            rate_text(holds)
        );
        // Real traffic is the better evidence, wherever it has shown as much.
        let shows_more = |real: &Headroom| {
            real.fails_per_s.is_some() || real.holds_per_s > Some(holds) || unlike.is_some()
        };
        if history.headroom.as_ref().is_some_and(shows_more) {
            return Ok(HeadroomBody { summary: format!("{} {found}", history.summary), ..history });
        }

        let now = |name| present.overall(&Column::find(name)?);
        tested.current_per_s = now("qps").or_else(|| now("completed_per_s")).unwrap_or(0.0);
        tested.current_concurrency = now("running");
        let current = Some(tested.current_per_s).filter(|current| *current > 0.0 && unlike.is_none());
        let over_current = |load: Option<f64>| Some(load? / current? - 1.0);
        (tested.headroom_low, tested.headroom_high) =
            (over_current(tested.holds_per_s), over_current(tested.fails_per_s));
        let lead = match (unlike, tested.headroom_low) {
            (Some(recent), _) => {
                format!("Headroom is unknown, because real requests are unlike the test's: {recent}. ")
            }
            (None, Some(low)) if low > 0.0 => {
                format!(
                    "{} {} headroom. ",
                    if at_least.is_empty() { "About" } else { "At least" },
                    share_text(low)
                )
            }
            (None, Some(_)) if at_least.is_empty() => "No headroom. ".to_owned(),
            _ => String::new(),
        };
        let since = self.timeline(TimeRange::new(run.end.map_or(end, UnixMs::from).min(end), end)).await?;
        let doubt = match since.0.iter().any(|change| change.restarts > 0) {
            true => " The engine has restarted since, and it does not show all of its flags.",
            false => "",
        };
        Ok(HeadroomBody {
            summary: format!("{lead}{found}{doubt}"),
            headroom: Some(tested),
            load_test: run.id,
            ..history
        })
    }

    /// Returns the newest finished run that was made with the replicas and settings of today.
    async fn latest_fitting_run(&self) -> ServiceResult<Option<Run>> {
        let mut runs = self.load_tests().await?;
        runs.retain(|run| run.state == State::Finished && run.holds_per_s.is_some());
        if runs.is_empty() {
            return Ok(None);
        }
        let (mut targets, health) = (self.targets().await?, self.health());
        let newest = targets
            .iter()
            .filter(|target| target.facts.role == Role::Replica)
            .filter_map(|target| target.last_seen)
            .max();
        targets.retain(|target| match &health {
            Some(health) => health.targets.iter().any(|live| live.name == target.name && !live.paused),
            None => target.last_seen >= newest.map(|newest| newest - LAST_SEEN_LAG),
        });
        let today = EngineDescription::of(targets.iter().map(|target| &*target.facts));
        Ok(runs.into_iter().find(|run| run.engine.is_same_as(&today)))
    }
}

/// The run's figures as headroom, with the present load left for the caller to fill in.
fn headroom_of(run: &Run) -> Option<Headroom> {
    let objective = run.objective?;
    let bin = |step: &Step| {
        let load_per_s = step.throughput_per_s();
        Some(LoadBin {
            load_per_s,
            lowest_per_s: load_per_s,
            highest_per_s: load_per_s,
            concurrency: step.engine.running,
            latency_s: step.ttft_at_target_s?,
            requests: step.requests as f64,
            minutes: step.length_s / 60.0,
            queue_grows: step.queue_grows,
            fails: !step.holds(),
        })
    };
    let mut bins: Vec<LoadBin> = run.deciding_steps().filter_map(bin).collect();
    bins.sort_by(|one, other| one.load_per_s.total_cmp(&other.load_per_s));
    Some(Headroom {
        latency: Latency::Ttft,
        quantile: objective.target,
        limit_s: objective.ttft_s,
        limit_from_objective: true,
        replicas: f64::from(run.engine.replicas.max(1)),
        current_per_s: 0.0,
        holds_per_s: run.holds_per_s,
        fails_per_s: run.fails_per_s,
        limit_is_measured: false,
        too_slow_per_s: None,
        current_concurrency: None,
        holds_concurrency: run.holds_in_flight,
        fails_concurrency: None,
        headroom_low: None,
        headroom_high: None,
        bins,
    })
}
