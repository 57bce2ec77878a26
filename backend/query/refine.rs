//! Improves the percentiles of a whole range by using the sum of each scrape.
//!
//! A step merges many scrapes and keeps only their total sum. With few requests, each scrape's own sum
//! nearly gives the timings themselves. With many it adds little, so busy or long ranges skip this.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;

use super::{Context, Group, Query, Table};
use crate::signal::{EndpointId, History, Kind, Millis, Signal, TimeRange, Value};

/// The history is read a second time only if all requests lie within this long.
const MAX_SPAN: Millis = Millis::hours(2);
const MAX_REQUESTS: u64 = 5_000;
/// The most rows of the second read, over all groups.
const MAX_ROWS: u64 = 2_000;

impl Table {
    /// `query` is the one that this table answers. Only whole-range percentiles change.
    pub async fn refine_percentiles(
        &mut self,
        history: &dyn History,
        endpoint: EndpointId,
        query: &Query,
        context: &Context,
    ) -> Result<()> {
        let is_held = |signal: &Signal| self.groups.iter().any(|group| group.has(*signal));
        let histograms = Signal::ALL.iter().copied().filter(|signal| signal.kind() == Kind::Histogram);
        let signals: Vec<Signal> = histograms.filter(is_held).collect();
        let requests =
            |signal| self.groups.iter().map(|group| observations(group, signal).sum::<u64>()).sum::<u64>();
        let Some(steps) = self.steps_with_observations(&signals) else { return Ok(()) };
        let range = TimeRange::new(self.edges[steps.start], self.edges[steps.end]);
        if range.length() > MAX_SPAN || requests(Signal::Ttft).max(requests(Signal::E2e)) > MAX_REQUESTS {
            return Ok(());
        }
        let max_steps = (MAX_ROWS / self.groups.len() as u64).max(1);
        let finer = Query { range, ..query.clone() }.in_round_steps(max_steps, context);
        if finer.step < self.step {
            let finer = Self::read(history, endpoint, &finer, &signals).await?;
            let by_key: HashMap<&str, &Group> =
                finer.groups.iter().map(|group| (group.key.as_str(), group)).collect();
            for group in &mut self.groups {
                if let Some(finer) = by_key.get(group.key.as_str()) {
                    group.take_overall_spreads_from(finer);
                }
            }
        }
        Ok(())
    }

    /// The steps from the first to the last in which any of these histograms has an observation.
    fn steps_with_observations(&self, signals: &[Signal]) -> Option<Range<usize>> {
        let series =
            self.groups.iter().flat_map(|group| signals.iter().map(|signal| observations(group, *signal)));
        let busy = series.flat_map(|counts| counts.enumerate().filter(|(_, count)| *count > 0));
        busy.map(|(step, _)| step..step + 1)
            .reduce(|all, more| all.start.min(more.start)..all.end.max(more.end))
    }
}

fn observations(group: &Group, signal: Signal) -> impl Iterator<Item = u64> {
    let count =
        |step: &Option<Value>| step.as_ref().and_then(Value::as_histogram).map_or(0, |step| step.count());
    group.raw(signal).iter().map(count)
}
