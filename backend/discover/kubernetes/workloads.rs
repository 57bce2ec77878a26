//! Groups pods into workloads, and gives each workload the exporters that report its GPUs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::member::Member;
use super::{FoundPod, PodKind, Workload};
use crate::dialect::Selector;
use crate::discover::FoundTarget;
use crate::signal::PodStatus;

pub fn group<'a>(members: impl Iterator<Item = &'a Member>) -> BTreeMap<Workload, Vec<FoundTarget>> {
    let mut members: Vec<&Member> = members.collect();
    // A pod can still be listed when its address has gone to a newer one, which then takes the address.
    members
        .sort_by_key(|member| (member.status.is_terminating, Reverse(member.status.created), &member.name));
    let mut addresses = HashSet::default();
    members
        .retain(|member| member.target.as_ref().is_none_or(|target| addresses.insert(target.url.metrics())));

    let mut exporters: HashMap<&str, &FoundTarget> = HashMap::default();
    let mut workers: HashMap<(&str, &str), Vec<&Member>> = HashMap::default();
    let mut engines: BTreeMap<(&str, &str), Vec<&Member>> = BTreeMap::new();
    for member in members {
        match (member.target.as_ref().zip(member.pod()), &member.group) {
            (Some((target, pod)), _) if pod.target.kind == PodKind::GpuExporter => {
                if let Some(node) = member.status.node.as_deref().filter(|_| pod.target.no_address.is_none())
                {
                    exporters.entry(node).or_insert(target);
                }
            }
            (Some(_), _) => engines.entry((&member.namespace, &member.workload)).or_default().push(member),
            (None, Some(group)) => workers.entry((&member.namespace, group)).or_default().push(member),
            (None, None) => {}
        }
    }

    let targets_of = |((namespace, name), mut engines): ((&str, &str), Vec<&Member>)| {
        engines.sort_by_key(|engine| &engine.name);
        let (mut targets, mut pods_by_node) = (Vec::new(), BTreeMap::<&str, Vec<&str>>::new());
        for engine in engines {
            let group = engine.group.as_deref().and_then(|group| workers.get(&(namespace, group)));
            let group = group.map_or(&[][..], Vec::as_slice);
            targets.extend(engine.target.as_ref().map(|target| with_trouble_of(group, target)));
            for holder in group.iter().chain([&engine]) {
                if let Some(node) = &holder.status.node {
                    pods_by_node.entry(node).or_default().push(&holder.name);
                }
            }
        }
        for (node, pods) in pods_by_node {
            let select = |pod: &mut FoundPod| pod.select = Some(Selector::of_pods(namespace, &pods));
            targets.extend(exporters.get(node).map(|exporter| edited(exporter, select)));
        }
        (Workload { namespace: namespace.to_owned(), name: name.to_owned() }, targets)
    };
    engines.into_iter().map(targets_of).collect()
}

/// A leader cannot serve while one of its workers cannot run, so it reports that worker's trouble.
fn with_trouble_of(workers: &[&Member], leader: &FoundTarget) -> FoundTarget {
    let Some(trouble) = workers.iter().find_map(|worker| worker.status.trouble.clone()) else {
        return leader.clone();
    };
    edited(leader, |pod| {
        let status: &mut PodStatus = Arc::make_mut(&mut pod.status);
        status.trouble.get_or_insert(trouble);
    })
}

fn edited(target: &FoundTarget, edit: impl FnOnce(&mut FoundPod)) -> FoundTarget {
    let mut target = target.clone();
    if let Some(pod) = &mut target.pod {
        edit(Arc::make_mut(pod));
    }
    target
}
