//! Reads an endpoint whose replicas have different roles: by role, or as a whole that counts each request once.
//!
//! Roles are applied when data are read, and not when they are stored. Some can only be inferred
//! from all replicas together, and a `role` key that is set later then corrects the past too.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use sqlx::SqliteConnection;

use super::{Scan, horizons};
use crate::signal::ServingRole::{Decode, Frontend, Prefill};
use crate::signal::{
    EndpointRoles, Facts, Frame, Group, Kind, Millis, Read, RoleFacts, Signal, Split, TimeRange,
};
use crate::store::Store;
use crate::store::catalogue::{Listing, StoredTarget};
use crate::store::combine::roles::{self, LOAD_OF_ROLES, SHARED_FAILURES, SPLIT_TIMES};
use crate::store::combine::{self, Pass};
use crate::store::tier::Horizons;

/// Over a range up to this long, the peaks of some of an endpoint's replicas are found from their scrapes.
const MAX_RANGE_FOR_EXACT_PEAKS: Millis = Millis::minutes(6 * 60);

/// Once a frontend has not been scraped for this long, its workers count the requests again.
const FRONTEND_GONE_AFTER: Millis = Millis::minutes(2);

const ONLY_MEANS: &str = "A request spends part of its time on a prefill server and part on a decode server, so \
    its first-token, queue and end-to-end times are known only as means. Split by role to see percentiles.";

impl Store {
    /// Answers any read. Where roles do not matter, that is `read_targets` and nothing more.
    pub(in crate::store) async fn read_frame(&self, read: &Read) -> Result<Frame> {
        let by_role = read.by == Some(Split::Role);
        let is_affected = by_role || (combine::is_of_fleet(read) && self.may_count_twice(read).await?);
        let mut frame = if by_role { Frame::default() } else { self.read_targets(read).await? };
        let Some(range) = combine::range_of(read).filter(|_| is_affected) else { return Ok(frame) };

        let with_frontend = self.steps_with_frontend(read).await?;
        let mut snapshot = self.history_readers().begin().await?;
        let Some(horizons) = horizons(&mut snapshot, read.endpoint).await? else { return Ok(frame) };
        let mut replicas = self.list_targets(&mut snapshot, read.endpoint, Listing::around(range)).await?;
        replicas.retain(|target| target.source.is_replica());
        let roles = EndpointRoles::new(replicas.iter().map(|target| &*target.source.facts));
        let doubts = replicas.iter().filter_map(|target| roles.doubt_about(&target.source.facts));
        let warnings = doubts.map(str::to_owned).collect();
        replicas.retain(|target| target.source.is_in(read));
        let mut reader = RoleReader {
            connection: &mut snapshot,
            read,
            range,
            horizons,
            replicas,
            roles: &roles,
            warnings,
        };
        if by_role {
            frame.groups = reader.groups_by_role().await?;
        } else {
            reader.count_once(&mut frame.groups, with_frontend).await?;
        }
        reader.warnings.retain(|warning| !frame.warnings.contains(warning));
        frame.warnings.extend(reader.warnings);
        Ok(frame)
    }

    /// Avoids listing the targets, which a large fleet cannot afford at every read.
    async fn may_count_twice(&self, read: &Read) -> Result<bool> {
        let distinct: Vec<Option<String>> = sqlx::query_scalar(
            "SELECT DISTINCT iif(json_valid(json), json ->> 'serving', NULL) FROM facts
             WHERE hash IN (SELECT facts FROM targets WHERE endpoint = ?)",
        )
        .bind(read.endpoint.0)
        .fetch_all(self.readers())
        .await?;
        let mut all_facts =
            distinct.iter().flatten().filter_map(|json| serde_json::from_str::<RoleFacts>(json).ok());
        Ok(all_facts.any(|facts| facts.may_repeat_requests()))
    }

    /// The steps of a read in which a frontend of the endpoint was being scraped.
    async fn steps_with_frontend(&self, read: &Read) -> Result<Range<usize>> {
        let mut frontends = self.targets(read.endpoint).await?;
        frontends.retain(|target| target.facts.serving.reported == Some(Frontend));
        let first = frontends.iter().filter_map(|target| target.first_seen).min();
        let last = frontends.iter().filter_map(|target| Some(target.last_seen? + FRONTEND_GONE_AFTER)).max();
        let edges_until = |moment| read.edges.partition_point(|edge| Some(*edge) <= moment);
        Ok(edges_until(first).saturating_sub(1)..edges_until(last))
    }
}

/// Reads some of an endpoint's replicas at a time, within one snapshot.
struct RoleReader<'a> {
    connection: &'a mut SqliteConnection,
    read: &'a Read,
    range: TimeRange,
    horizons: Horizons,
    replicas: Vec<StoredTarget>,
    roles: &'a EndpointRoles,
    warnings: BTreeSet<String>,
}

impl RoleReader<'_> {
    async fn groups_by_role(&mut self) -> Result<Vec<Group>> {
        let (endpoint_roles, wanted) = (self.roles, &self.read.signals);
        let mut groups = BTreeMap::new();
        let present: BTreeSet<_> =
            self.replicas.iter().map(|target| endpoint_roles.of(&target.source.facts)).collect();
        for role in present {
            let has_role = |facts: &Facts| endpoint_roles.of(facts) == role && !facts.serving.has_several;
            // A decode server reports each transfer as a cache hit, so its hits are left out.
            let cache_hits = [Signal::CachedTokens, Signal::CachedTokensStorage];
            let signals =
                wanted.iter().copied().filter(|signal| role != Decode || !cache_hits.contains(signal));
            let of_role = self.read_some(has_role, signals.collect()).await?;
            groups.extend(of_role.into_iter().map(|group| (role.name().to_owned(), group)));
        }
        for (of_roles, signal) in LOAD_OF_ROLES.into_iter().filter(|(_, signal)| wanted.contains(signal)) {
            for group in self.read_some(|facts| facts.serving.has_several, vec![of_roles]).await? {
                for ((_, role), steps) in group.series {
                    let of_role: &mut Group = groups.entry(role.to_string()).or_default();
                    of_role.periods.extend(group.periods.get(&of_roles).map(|period| (signal, *period)));
                    roles::add_gauge(of_role, signal, steps);
                }
            }
        }
        groups.retain(|_, group| !group.series.is_empty());
        Ok(groups.into_iter().map(|(key, group)| Group { key, ..group }).collect())
    }

    async fn count_once(&mut self, groups: &mut [Group], with_frontend: Range<usize>) -> Result<()> {
        let endpoint_roles = self.roles;
        let has_workers = self.has(|facts| endpoint_roles.is_behind_frontend(facts));
        let is_frontend = |facts: &Facts| endpoint_roles.of(facts) == Frontend;
        let is_of_frontend = |signal: &Signal| {
            (*signal == Signal::Replicas || !signal.is_bookkeeping())
                && self.has(|facts| has_workers && is_frontend(facts) && facts.signals.contains(signal))
        };
        let repeated: Vec<_> = self.read.signals.iter().copied().filter(is_of_frontend).collect();

        let of_engines = self.read_some(|facts| !is_frontend(facts), repeated.clone()).await?;
        for group in groups.iter_mut() {
            let source = matching(&of_engines, group).cloned().unwrap_or_default();
            repeated.iter().for_each(|signal| roles::replace(group, *signal, &source));
        }
        self.join_prefill_and_decode(groups, !has_workers).await?;
        self.count_failures_once(groups).await?;

        // Load and KV cache come from the workers. Requests, tokens and latency come from the frontend.
        let of_requests = repeated.into_iter().filter(|signal| signal.kind() != Kind::Gauge).collect();
        let of_outermost =
            self.read_some(|facts| !endpoint_roles.is_behind_frontend(facts), of_requests).await?;
        for group in groups {
            if let Some(source) = matching(&of_outermost, group) {
                roles::prefer_frontend(group, source, with_frontend.clone());
            }
        }
        Ok(())
    }

    async fn join_prefill_and_decode(&mut self, groups: &mut [Group], explains_means: bool) -> Result<()> {
        let endpoint_roles = self.roles;
        // SGLang's dialect already leaves a prefill server's requests and output uncounted.
        let repeats_requests = |facts: &Facts| {
            endpoint_roles.of(facts) == Prefill
                && !facts.serving.has_several
                && facts.signals.contains(&Signal::OutputTokens)
        };
        let ends_requests = |facts: &Facts| !repeats_requests(facts) && endpoint_roles.of(facts) != Frontend;
        if !self.has(repeats_requests) || !self.has(ends_requests) {
            return Ok(());
        }
        let signals = roles::signals_for_joining(&self.read.signals);
        let has_split_times = signals.iter().any(|signal| SPLIT_TIMES.contains(signal));
        self.warnings.extend((explains_means && has_split_times).then(|| ONLY_MEANS.to_owned()));
        let of_prefill = self.read_some(repeats_requests, signals.clone()).await?;
        let of_decode = self.read_some(ends_requests, signals).await?;
        for group in groups {
            if let Some((prefill, decode)) = matching(&of_prefill, group).zip(matching(&of_decode, group)) {
                roles::join_prefill_and_decode(group, prefill, decode);
            }
        }
        Ok(())
    }

    /// This is for SGLang, whose prefill servers are the ones that count no output.
    async fn count_failures_once(&mut self, groups: &mut [Group]) -> Result<()> {
        let endpoint_roles = self.roles;
        let is_decode = |facts: &Facts| endpoint_roles.of(facts) == Decode;
        let shares_failures = |facts: &Facts| {
            endpoint_roles.of(facts) == Prefill && !facts.signals.contains(&Signal::OutputTokens)
        };
        if !self.has(shares_failures) {
            return Ok(());
        }
        let signals: Vec<_> =
            self.read.signals.iter().copied().filter(|signal| SHARED_FAILURES.contains(signal)).collect();
        let of_prefill = self.read_some(shares_failures, signals.clone()).await?;
        let of_decode = self.read_some(is_decode, signals).await?;
        for group in groups {
            if let Some((prefill, decode)) = matching(&of_prefill, group).zip(matching(&of_decode, group)) {
                roles::count_failures_once(group, prefill, decode);
            }
        }
        Ok(())
    }

    fn has(&self, is_wanted: impl Fn(&Facts) -> bool) -> bool {
        self.replicas.iter().any(|target| is_wanted(&target.source.facts))
    }

    /// Combines the wanted replicas, into a group for each model if the read asks for that.
    async fn read_some(
        &mut self,
        is_wanted: impl Fn(&Facts) -> bool,
        signals: Vec<Signal>,
    ) -> Result<Vec<Group>> {
        self.replicas.sort_by_key(|target| (!is_wanted(&target.source.facts), target.id));
        let targets =
            &self.replicas[..self.replicas.partition_point(|target| is_wanted(&target.source.facts))];
        if targets.is_empty() || signals.is_empty() {
            return Ok(Vec::new());
        }
        let finds_peaks = targets.len() > 1
            && signals.iter().any(|signal| signal.has_peak())
            && self.range.from >= self.horizons.scrapes
            && self.range.length() <= MAX_RANGE_FOR_EXACT_PEAKS;
        let read = Read { signals, by: self.read.by.filter(|by| *by == Split::Model), ..self.read.clone() };
        let mut scan = Scan::new(self.connection, &read, self.horizons);
        scan.pass(
            if finds_peaks { Pass::Grid(self.range) } else { Pass::Steps },
            &[self.range],
            targets,
            None,
        )
        .await?;
        let frame = scan.finish();
        self.warnings.extend(frame.warnings);
        Ok(frame.groups)
    }
}

fn matching<'a>(groups: &'a [Group], like: &Group) -> Option<&'a Group> {
    groups.iter().find(|group| group.key == like.key)
}
