//! Finds the groups of pods that run one replica on several nodes.
//!
//! A group's leader serves the requests and the metrics. Its workers usually only hold GPUs.

use super::pod::Pod;

/// A pod's place in its group.
pub struct Membership {
    /// The name is unique within the namespace.
    pub group: String,
    pub is_leader: bool,
}

pub fn membership(pod: &Pod) -> Option<Membership> {
    leader_worker_set(pod).or_else(|| grove(pod)).or_else(|| aibrix_pod_set(pod)).or_else(|| ray_cluster(pod))
}

fn leader_worker_set(pod: &Pod) -> Option<Membership> {
    let set = pod.label("leaderworkerset.sigs.k8s.io/name")?;
    let index = pod.label("leaderworkerset.sigs.k8s.io/group-index")?;
    let is_leader = pod.label("leaderworkerset.sigs.k8s.io/worker-index").is_none_or(|index| index == "0");
    Some(Membership { group: format!("{set}-{index}"), is_leader })
}

/// Under Grove, Dynamo gives a leader and its workers names that differ only in their endings.
fn grove(pod: &Pod) -> Option<Membership> {
    let (group, ending) = pod.label("grove.io/podclique")?.rsplit_once('-')?;
    matches!(ending, "ldr" | "wkr")
        .then(|| Membership { group: group.to_owned(), is_leader: ending == "ldr" })
}

fn aibrix_pod_set(pod: &Pod) -> Option<Membership> {
    let group = pod.label("stormservice.orchestration.aibrix.ai/podset-name")?.to_owned();
    let index = pod.label("stormservice.orchestration.aibrix.ai/pod-group-index")?;
    Some(Membership { group, is_leader: index == "0" })
}

/// AIBrix and production-stack run one engine on a Ray cluster's head. Ray Serve, in contrast, can run
/// replicas on every node, so its pods make no group.
fn ray_cluster(pod: &Pod) -> Option<Membership> {
    let runs_one_engine = pod.label("model.aibrix.ai/name").or(pod.label("helm-release-name")).is_some();
    let cluster = pod.label("ray.io/cluster").filter(|_| runs_one_engine)?;
    Some(Membership { group: cluster.to_owned(), is_leader: pod.label("ray.io/node-type")? == "head" })
}
