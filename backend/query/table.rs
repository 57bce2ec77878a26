//! A table is the answer to a query: a value of each signal for each step and group.

use std::collections::HashMap;

use anyhow::Result;

use super::{Group, Query};
use crate::signal::{self, EndpointId, Frame, History, Label, Millis, Read, Signal, TimeRange, UnixMs};

#[derive(Clone, Debug)]
pub struct Table {
    /// Step `i` holds `edges[i] <= t < edges[i + 1]`. The range may cut the first and last short.
    pub edges: Vec<UnixMs>,
    pub step: Millis,
    /// Without a split there is exactly one group. Otherwise the groups are ordered by key.
    pub groups: Vec<Group>,
    /// What the reader should know, in sentences.
    pub warnings: Vec<String>,
}

/// Which series a group has, without their values.
pub(super) struct GroupOutline {
    pub key: String,
    series: Vec<(Signal, Label)>,
}

impl Table {
    /// Reads every step at once, so the caller bounds `Query::step_count`.
    pub async fn read(
        history: &dyn History,
        endpoint: EndpointId,
        query: &Query,
        signals: &[Signal],
    ) -> Result<Self> {
        Self::read_edges(history, endpoint, query, signals, query.steps().edges().collect(), Vec::new()).await
    }

    /// Reads the whole range as one step, which is a cheap way to learn its groups and signals.
    pub(super) async fn read_as_one_step(
        history: &dyn History,
        endpoint: EndpointId,
        query: &Query,
        signals: &[Signal],
    ) -> Result<Self> {
        Self::read_edges(
            history,
            endpoint,
            query,
            signals,
            vec![query.range.from, query.range.to],
            Vec::new(),
        )
        .await
    }

    pub(super) async fn read_edges(
        history: &dyn History,
        endpoint: EndpointId,
        query: &Query,
        signals: &[Signal],
        edges: Vec<UnixMs>,
        only_replicas: Vec<String>,
    ) -> Result<Self> {
        let (replica, model) = (query.replica.clone(), query.model.clone());
        let read =
            Read { endpoint, edges, signals: signals.to_vec(), by: query.by, replica, only_replicas, model };
        let mut frame = history.read(&read).await?;
        if query.by.is_none() && frame.groups.is_empty() {
            frame.groups.push(signal::Group::default());
        }
        frame.warnings.splice(0..0, query.warnings.iter().cloned());
        Ok(Self::from_frame(read.edges, query.step, frame))
    }

    pub fn from_frame(edges: Vec<UnixMs>, step: Millis, frame: Frame) -> Self {
        let steps = edges.len().saturating_sub(1);
        let groups: Vec<Group> =
            frame.groups.into_iter().map(|group| Group::new(group, steps, step)).collect();
        let mut warnings = frame.warnings;
        if groups.iter().any(|group| group.has(Signal::Itl) && group.has(Signal::ItlPerToken)) {
            warnings.push(
                "Some replicas time each engine step and others each token, which cannot be merged: inter-token \
                 latency covers the first kind, and the itl_per_token columns the second."
                    .to_owned(),
            );
        }
        Self { edges, step, groups, warnings }
    }

    pub fn range(&self) -> TimeRange {
        let edge = |edge: Option<&UnixMs>| edge.copied().unwrap_or_default();
        TimeRange::new(edge(self.edges.first()), edge(self.edges.last()))
    }

    /// Returns the range of time that each step covers.
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = TimeRange> + ExactSizeIterator {
        self.edges.array_windows().map(|[from, to]| TimeRange::new(*from, *to))
    }

    /// Returns the first group, with only the steps that begin within the range.
    pub fn steps_starting_in(&self, range: TimeRange) -> Group {
        let step = |moment| self.edges.partition_point(|edge| *edge < moment);
        self.groups[0].slice(step(range.from)..step(range.to))
    }

    pub(super) fn outline(&self) -> Vec<GroupOutline> {
        let outline = |group: &Group| GroupOutline { key: group.key.clone(), series: group.series_keys() };
        self.groups.iter().map(outline).collect()
    }

    /// Gives the table exactly the groups of `whole`, with empty series where this part of the range lacks one,
    /// so that every part of an export has the same rows and uses the same fallbacks.
    pub(super) fn add_missing_series_of(&mut self, whole: &[GroupOutline]) {
        let (steps, step) = (self.steps().len(), self.step);
        let mut ours: HashMap<String, Group> =
            self.groups.drain(..).map(|group| (group.key.clone(), group)).collect();
        self.groups.extend(whole.iter().map(|like| {
            let empty =
                || Group::new(signal::Group { key: like.key.clone(), ..Default::default() }, steps, step);
            let mut group = ours.remove(&like.key).unwrap_or_else(empty);
            group.add_missing_series(&like.series);
            group
        }));
    }
}
