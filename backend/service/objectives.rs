//! An endpoint's objectives, and how well each is being met.

use serde::Serialize;
use utoipa::ToSchema;

use super::{EndpointReader, ServiceResult, StoredPolicy};
use crate::diagnose::attainment::{Attainment, BUDGET_PERIOD, Bounds, Tally, joint_attainment};
use crate::diagnose::{Measure, Objective};
use crate::signal::{Millis, Signal, TimeRange};

#[derive(Serialize, ToSchema)]
pub struct ObjectiveBody {
    pub id: i64,
    pub text: String,
    pub measure: Measure,
    pub within_s: Option<f64>,
    pub target: f64,
    pub from_config: bool,
    /// Over the last 30 days. Null if they hold nothing to judge.
    pub attainment: Option<Attainment>,
}

#[derive(Serialize, ToSchema)]
pub struct ObjectiveList {
    pub objectives: Vec<ObjectiveBody>,
    /// The share of requests that meet all latency objectives at once, where there are several.
    pub joint_attainment: Option<Bounds>,
    /// The share of the period's scrapes that were answered. Requests during the rest went unseen.
    pub scrape_coverage: Option<f64>,
    /// The time that was judged. A share link's range can make it shorter than the budget period.
    #[serde(skip)]
    #[schema(ignore, value_type = Object)]
    pub period: TimeRange,
}

impl ObjectiveBody {
    pub fn new(stored: &StoredPolicy<Objective>, attainment: Option<Attainment>) -> Self {
        let StoredPolicy { id, from_config, policy } = *stored;
        Self {
            id,
            text: policy.to_string(),
            measure: policy.measure,
            within_s: policy.within.map(Millis::as_seconds),
            target: policy.target,
            from_config,
            attainment,
        }
    }
}

impl EndpointReader {
    pub async fn objectives(&self) -> ServiceResult<Vec<Objective>> {
        Ok(self.app().store.objectives(self.id).await?)
    }

    /// Judges each objective over the latest budget period that the caller may see.
    pub async fn judge_objectives(&self) -> ServiceResult<ObjectiveList> {
        let stored: Vec<StoredPolicy<Objective>> = self.app().store.policies(self.id).await?;
        let mut signals = Tally::SIGNALS.to_vec();
        signals.extend(stored.iter().filter_map(|stored| stored.policy.measure.latency()));
        let end = self.end_of_data().await?;
        let period = self.range_before(end, BUDGET_PERIOD, Millis::HOUR);
        let last_hour = self.range_before(end, Millis::HOUR, Millis::MINUTE);
        let days = self.table_without_load_tests(period, Millis::DAY, &signals).await?;
        let hour = self.table_without_load_tests(last_hour, Millis::HOUR, &signals).await?;

        let objectives: Vec<ObjectiveBody> = stored
            .iter()
            .map(|stored| ObjectiveBody::new(stored, Attainment::of(&stored.policy, &days, &hour)))
            .collect();
        let judged = stored.iter().zip(&objectives);
        let judged = judged.filter_map(|(stored, body)| Some((&stored.policy, body.attainment.as_ref()?)));
        let up = days.groups.first().and_then(|whole| whole.raw_overall(Signal::Up)?.as_gauge());
        Ok(ObjectiveList {
            joint_attainment: joint_attainment(judged),
            scrape_coverage: up.map(|up| up.mean()),
            objectives,
            period,
        })
    }
}
