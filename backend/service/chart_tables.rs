//! Tables for charts, whose size does not grow with the number of replicas or models.
//!
//! A table that is split holds every step of every group. For a large fleet that would be hundreds of
//! megabytes behind a chart that can show a dozen lines. So the range is first read as a single step, and
//! only the groups that differ most from the rest are then read step by step.

use std::collections::HashSet;

use super::reader::was_seen_in;
use super::{EndpointReader, ServiceResult};
use crate::chart::{column, median};
use crate::query::{Group, Query, Table, signals_of};
use crate::signal::{Millis, Role, Signal, Split};
use crate::text::counted;

/// A split is read whole if it has at most this many groups, and this many groups times steps.
const MAX_GROUPS: u64 = 200;
const MAX_GROUP_STEPS: u64 = 40_000;
/// A larger split is reduced to this many groups, which is as many as a chart draws as separate lines.
const CHOSEN_GROUPS: usize = 12;

const LONGER_THAN_ANY_RANGE: Millis = Millis::days(36_500);

/// A group is chosen for how far it is from the median in any of these columns.
const COMPARED_COLUMNS: [&str; 7] =
    ["up", "ttft_mean_s", "e2e_mean_s", "qps", "output_tokens_per_s", "queued", "kv_cache_usage"];

impl EndpointReader {
    /// Reads a table as `table` does, but reduces a split by replica or by model that has too many groups.
    /// The table's warnings then say so.
    pub async fn chart_table(&self, query: &Query, signals: &[Signal]) -> ServiceResult<Table> {
        let noun = match query.by {
            Some(Split::Replica) if query.replica.is_none() => "replica",
            Some(Split::Model) if query.model.is_none() => "model",
            _ => return self.table(query, signals).await,
        };
        if !self.may_have_too_many_groups(query).await? {
            return self.table(query, signals).await;
        }
        let totals = self.totals(query, &signals_of(&COMPARED_COLUMNS.map(column))).await?;
        if !is_too_many(totals.groups.len(), query) {
            return self.table(query, signals).await;
        }

        let mut table = self.table(&Query { by: None, ..query.clone() }, &[Signal::Up]).await?;
        table.groups.clear();
        for key in most_different(&totals.groups) {
            let only = match query.by {
                Some(Split::Replica) => Query { replica: Some(key.to_owned()), ..query.clone() },
                _ => Query { model: Some(key.to_owned()), ..query.clone() },
            };
            table.groups.append(&mut self.table(&only, signals).await?.groups);
        }
        table.warnings.push(format!(
            "This range has {}, so the charts show the {} that differ most from the rest. An export has them all.",
            counted(totals.groups.len() as u64, noun),
            table.groups.len()
        ));
        Ok(table)
    }

    /// Reads the query's whole range as a single step, which takes little memory for each group.
    pub async fn totals(&self, query: &Query, signals: &[Signal]) -> ServiceResult<Table> {
        self.table(&Query { step: LONGER_THAN_ANY_RANGE, ..query.clone() }, signals).await
    }

    /// Whether `chart_table` may reduce this split. It judges by the list of targets alone, which is cheap.
    pub async fn may_have_too_many_groups(&self, query: &Query) -> ServiceResult<bool> {
        let targets = self.targets().await?;
        // A target with no stored times may be new, or may be in a remote store.
        let replicas = targets.iter().filter(|target| {
            target.facts.role == Role::Replica
                && (target.last_seen.is_none() || was_seen_in(target, query.range))
        });
        let groups = match query.by {
            Some(Split::Model) => {
                replicas.flat_map(|target| &target.facts.models).collect::<HashSet<_>>().len()
            }
            _ => replicas.count(),
        };
        Ok(is_too_many(groups, query))
    }
}

fn is_too_many(groups: usize, query: &Query) -> bool {
    groups as u64 > MAX_GROUPS || groups as u64 * query.step_count() > MAX_GROUP_STEPS
}

/// Returns the keys of the groups that are furthest from the median, as a share of the column's mean.
fn most_different(groups: &[Group]) -> Vec<&str> {
    let mut distances = vec![0.0_f64; groups.len()];
    for column in COMPARED_COLUMNS.map(column) {
        let values: Vec<Option<f64>> = groups.iter().map(|group| group.overall(&column)).collect();
        let mut measured: Vec<f64> = values.iter().flatten().copied().collect();
        let mean = measured.iter().sum::<f64>() / measured.len() as f64;
        let Some(middle) = median(&mut measured).filter(|_| mean > 0.0) else { continue };
        for (distance, value) in distances.iter_mut().zip(values) {
            *distance = distance.max(value.map_or(0.0, |value| (value - middle).abs() / mean));
        }
    }
    let mut ranked: Vec<(f64, &Group)> = distances.into_iter().zip(groups).collect();
    ranked.sort_by(|one, other| other.0.total_cmp(&one.0));
    let named = ranked.into_iter().map(|(_, group)| group.key.as_str()).filter(|key| !key.is_empty());
    named.take(CHOSEN_GROUPS).collect()
}
