//! Finds the peak load of the costliest endpoints, to tell whether fewer replicas would have carried it.

use std::collections::HashMap;
use std::sync::Arc;

use crate::diagnose::IncidentKind;
use crate::query::Query;
use crate::service::{EndpointReader, ServiceResult};
use crate::signal::{EndpointId, Millis, Signal, TimeRange, Value};
use crate::usage::findings::PeakLoad;
use crate::usage::{EndpointUsage, Figures};

/// Finding a peak reads every minute, so it is looked for only in a range up to this long.
const MAX_PEAK_RANGE: Millis = Millis::days(62);
/// For the same reason, it is looked for in this many endpoints at most.
const MAX_PEAKS: usize = 3;

pub(super) fn costliest_with_replicas<'a>(
    endpoints: &'a [EndpointReader],
    usages: &HashMap<EndpointId, Arc<EndpointUsage>>,
) -> Vec<&'a EndpointReader> {
    let mut found: Vec<(&EndpointReader, Figures)> = endpoints
        .iter()
        .filter_map(|endpoint| Some((endpoint, usages.get(&endpoint.id)?.total().current)))
        .collect();
    found.retain(|(_, figures)| {
        figures.replica_hours.zip(figures.watched_hours).is_some_and(|(all, watched)| all > watched * 1.5)
    });
    found.sort_by(|(_, one), (_, other)| one.costliest_first(other));
    found.into_iter().take(MAX_PEAKS).map(|(endpoint, _)| endpoint).collect()
}

impl EndpointReader {
    /// The range's busiest minute, beside the load that one replica has been measured to hold. It is `None`
    /// where there is no such measurement, and where the endpoint ran short of slots or memory in the range.
    pub(super) async fn peak_load(&self, range: TimeRange) -> ServiceResult<Option<PeakLoad>> {
        let ran_short = |kind| matches!(kind, IncidentKind::Saturation | IncidentKind::KvPressure);
        if range.length() > MAX_PEAK_RANGE
            || self.incidents(range).await?.iter().any(|incident| ran_short(incident.kind))
        {
            return Ok(None);
        }
        let analysed = self.headroom().await?;
        let Some(headroom) = analysed.headroom.filter(|_| analysed.period.overlaps(range)) else {
            return Ok(None);
        };
        let signals = [Signal::RequestsArrived, Signal::RequestsCompleted, Signal::Replicas];
        let table = self.table(&Query::new(range, Millis::MINUTE), &signals).await?;
        let Some(whole) = table.groups.first() else { return Ok(None) };
        let steps = |signal| whole.raw(signal).iter().flatten();
        let counts = steps(Signal::RequestsArrived)
            .chain(steps(Signal::RequestsCompleted))
            .filter_map(Value::as_counter);
        // A minute that holds only a scrape or two says little about a rate.
        let rates = counts
            .filter(|count| count.covered >= Millis::seconds(30))
            .filter_map(|count| count.per_second());
        let peak = rates.reduce(f64::max);
        let replicas =
            whole.raw_overall(Signal::Replicas).and_then(Value::as_gauge).map(|replicas| replicas.mean());
        let has_same_size =
            replicas.is_some_and(|mean| (mean - headroom.replicas).abs() <= 0.05 * headroom.replicas);
        Ok(headroom.holds_per_s.zip(peak).filter(|_| has_same_size).map(|(holds, peak_per_s)| PeakLoad {
            limit_per_replica_per_s: holds / headroom.replicas,
            peak_per_s,
            replicas: headroom.replicas as u32,
        }))
    }
}
