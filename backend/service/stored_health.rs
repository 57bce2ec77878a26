//! How the scrapes are going, for a command that reads a data folder beside the server that makes them.

use super::{EndpointHealth, EndpointReader, ServiceResult, TargetHealth, TargetInfo};
use crate::config::Source;
use crate::query::Query;
use crate::signal::{Millis, Origin, Role, Signal, Split, TimeRange, UnixMs, is_gap};

/// A target's latest scrape is looked for in steps this short, so that it is alone in its step.
const STEP: Millis = Millis::SECOND;
/// A server that has stored nothing for this long, or for a few scrape periods, is taken to have stopped.
const MIN_SILENCE: Millis = Millis::minutes(2);

impl EndpointReader {
    /// Returns `None` for an endpoint that no server is scraping. Why a scrape failed is not stored.
    pub(super) async fn stored_health(
        &self,
        targets: &[TargetInfo],
        now: UnixMs,
    ) -> ServiceResult<Option<EndpointHealth>> {
        let Some(extent) = self.context().await?.extent else { return Ok(None) };
        let scraped = || {
            targets
                .iter()
                .filter(|target| target.origin == Origin::Scraped && target.facts.role != Role::ThisHost)
        };
        let period = extent.scrape_interval;
        let is_recent = |newest: &UnixMs| now - *newest < MIN_SILENCE || !is_gap(now - *newest, period);
        let Some(newest) = scraped().filter_map(|target| target.last_seen).max().filter(is_recent) else {
            return Ok(None);
        };

        // A target that stopped well before the others has been removed or scaled away.
        let present: Vec<_> = scraped()
            .filter(|target| target.last_seen.is_some_and(|last| !is_gap(newest - last, period)))
            .collect();
        let oldest = present.iter().filter_map(|target| target.last_seen).min().unwrap_or(newest);
        let query = Query::new(
            TimeRange::new(oldest - period * 2, newest + Millis(1)),
            STEP.max(Millis(period.0 / 2)),
        );
        let replicas =
            self.table(&Query { by: Some(Split::Replica), ..query.clone() }, &[Signal::Up]).await?;
        let exporters = self.table(&query, &[Signal::ExporterUp]).await?;
        let health_of = |target: &TargetInfo| {
            let steps = match target.facts.role {
                Role::Replica => replicas
                    .groups
                    .iter()
                    .find(|group| group.key == target.name)
                    .map(|group| group.raw(Signal::Up)),
                _ => exporters.groups.first().map(|group| group.raw(Signal::ExporterUp)),
            };
            let latest = steps.into_iter().flatten().flatten().last().and_then(|value| value.as_gauge());
            TargetHealth {
                name: target.name.clone(),
                dialect: target.facts.dialect.clone(),
                up: latest.map(|up| up.highest > 0.0),
                last_scrape: target.last_seen,
                interval: period,
                ..TargetHealth::default()
            }
        };
        let targets = present.into_iter().map(health_of).collect();
        Ok(Some(EndpointHealth {
            source: Source::Config,
            paused: false,
            scaled_to_zero: false,
            discovery_error: None,
            targets,
        }))
    }
}
