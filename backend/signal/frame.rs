//! A read of the history, and its answer, which holds merged values for each step.

use std::collections::BTreeMap;

use super::{EndpointId, Label, Millis, Signal, UnixMs, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Split {
    Replica,
    Model,
    Gpu,
    /// By `ServingRole`.
    Role,
}

#[derive(Clone, Debug)]
pub struct Read {
    pub endpoint: EndpointId,
    /// The edges ascend. Step `i` holds `edges[i] <= t < edges[i + 1]`; widths may differ, as days do.
    pub edges: Vec<UnixMs>,
    /// Only these are decoded and merged.
    pub signals: Vec<Signal>,
    pub by: Option<Split>,
    /// Reads only the target of this name.
    pub replica: Option<String>,
    /// With a split by replica, only the replicas of these names are needed. If it is empty, all are.
    pub only_replicas: Vec<String>,
    pub model: Option<String>,
}

impl Read {
    /// A read of the whole endpoint, with no split or filter.
    pub fn new(endpoint: EndpointId, edges: Vec<UnixMs>, signals: Vec<Signal>) -> Self {
        Self { endpoint, edges, signals, by: None, replica: None, only_replicas: Vec::new(), model: None }
    }
}

/// The span and fineness of an endpoint's stored data.
#[derive(Clone, Debug, PartialEq)]
pub struct Extent {
    pub oldest: UnixMs,
    pub newest: UnixMs,
    /// The usual time between scrapes.
    pub scrape_interval: Millis,
    /// A range whose ends are multiples of this is much quicker to read.
    pub grid: Millis,
    /// `(moment, width)`, oldest first: data before that moment remain only at that width.
    pub coarse_before: Vec<(UnixMs, Millis)>,
}

#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// Without a split, exactly one group, whose key is empty. Otherwise ordered by key.
    pub groups: Vec<Group>,
    /// What the reader should know, such as a peak that is only an upper bound, or a damaged window.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    /// A target's name, a model, a role, or a GPU's `part`.
    pub key: String,
    /// One entry per step, already combined over targets, models and GPUs. The label is empty
    /// except for signals whose parts are `Part::Name`. A series with no data at all is absent.
    pub series: BTreeMap<(Signal, Label), Vec<Option<Value>>>,
    /// The longest scrape period among the readings of each signal, to be given to `is_gap`.
    pub periods: BTreeMap<Signal, Millis>,
}
