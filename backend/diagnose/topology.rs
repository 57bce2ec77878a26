//! Which replicas and GPUs an endpoint has, and how they belong together.

use std::collections::{BTreeMap, BTreeSet};

use crate::dialect::{Profile, Remedies};
use crate::signal::{EndpointRoles, Facts, Role, ServingRole, Signal, UnixMs};

/// The targets being judged.
#[derive(Debug, Default)]
pub struct Topology {
    pub(super) replicas: BTreeMap<String, Replica>,
    pub(super) gpus: BTreeMap<String, Gpu>,
}

#[derive(Debug)]
pub struct Replica {
    pub engine: &'static Profile,
    pub models: BTreeSet<String>,
    pub role: ServingRole,
    /// Whether any of its counters moves while it generates, and not only when a request ends.
    pub steps_show: bool,
    /// Whether an exporter or this host reports a GPU that it may be running on.
    pub has_gpu: bool,
    /// The number of slots in its present settings, and when that was last changed.
    slots: Option<u32>,
    slots_changed: Option<UnixMs>,
}

#[derive(Debug)]
pub(super) struct Gpu {
    pub label: String,
    /// The target that reports it.
    pub target: String,
    /// GPUs are peers where this is the same. A slice of a board has none.
    pub peer_group: Option<String>,
    /// The replicas that may be running on it.
    pub replicas: Vec<String>,
}

impl Topology {
    pub fn new(targets: &[(&str, &Facts)]) -> Self {
        let mut topology = Self::default();
        let mut by_host: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        let replicas = targets.iter().filter(|(_, facts)| facts.role == Role::Replica);
        let roles = EndpointRoles::new(replicas.clone().map(|(_, facts)| *facts));
        for (name, facts) in replicas {
            topology.replicas.insert((*name).to_owned(), Replica::of(facts, roles.of(facts)));
            by_host.entry(host_of(name)).or_default().push((*name).to_owned());
        }
        let is_alone = topology.replicas.len() == 1;
        for (name, facts) in targets {
            for (part, gpu) in &facts.gpus {
                let replicas = if is_alone || facts.role == Role::ThisHost {
                    topology.replicas.keys().cloned().collect()
                } else if let Some(holder) = topology.replica_of_pod(&gpu.pod) {
                    vec![holder.to_owned()]
                } else {
                    by_host.get(host_of(name)).or(by_host.get(gpu.host.as_str())).cloned().unwrap_or_default()
                };
                let peer_group =
                    (!part.contains('/')).then(|| format!("{name} {} {}", gpu.host, gpu.product));
                let gpu = Gpu { label: gpu.label.clone(), target: (*name).to_owned(), peer_group, replicas };
                topology.gpus.insert(part.clone(), gpu);
            }
        }
        for name in topology.gpus.values().flat_map(|gpu| &gpu.replicas) {
            topology.replicas.get_mut(name).into_iter().for_each(|replica| replica.has_gpu = true);
        }
        topology
    }

    /// A LeaderWorkerSet names each worker after its leader, with the worker's index at the end.
    fn replica_of_pod<'a>(&self, pod: &'a str) -> Option<&'a str> {
        let leader = pod.rsplit_once('-').map(|(leader, _)| leader);
        [pod].into_iter().chain(leader).find(|name| self.replicas.contains_key(*name))
    }

    /// Returns how many replicas and GPUs it has.
    pub fn size(&self) -> usize {
        self.replicas.len() + self.gpus.len()
    }

    pub fn has_gpus(&self) -> bool {
        !self.gpus.is_empty()
    }

    /// Returns the engine whose flags the remedies for the whole endpoint should name.
    pub(super) fn engine(&self) -> &'static Profile {
        let mut engines = self.replicas.values().map(|replica| replica.engine);
        engines.find(|engine| engine.remedies != Remedies::GENERIC).unwrap_or(&Profile::GENERIC)
    }
}

impl Replica {
    pub fn slots_at(&self, moment: UnixMs) -> Option<u32> {
        self.slots.filter(|_| self.slots_changed <= Some(moment))
    }

    fn of(facts: &Facts, role: ServingRole) -> Self {
        let engine = Profile::of(facts.dialect.as_deref());
        let token_signals = [Signal::OutputTokens, Signal::Itl, Signal::ItlPerToken];
        let has_tokens =
            facts.signals.is_empty() || token_signals.iter().any(|signal| facts.signals.contains(signal));
        let mut changes = facts.settings.changes.iter();
        let slots_change = changes.rfind(|change| Some(change.setting.as_str()) == engine.slots_setting);
        Self {
            slots: engine.slots(&facts.settings.current),
            slots_changed: slots_change.map(|change| change.time),
            engine,
            role,
            models: facts.models.clone(),
            has_gpu: false,
            steps_show: facts.signals.contains(&Signal::Progress)
                || (engine.counts_tokens_live && has_tokens),
        }
    }
}

/// A target's name is `host:port` unless the user chose another.
fn host_of(name: &str) -> &str {
    name.rsplit_once(':').map_or(name, |(host, _)| host)
}
