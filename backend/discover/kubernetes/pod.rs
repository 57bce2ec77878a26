//! The few fields of a pod that discovery reads.
//!
//! A container's environment, arguments and termination message can hold secrets, so they have no field
//! here. The annotations can hold a copy of them, so a `Pod` is dropped as soon as it has been looked at.

use std::borrow::Cow;
use std::net::IpAddr;

use jiff::Timestamp;
use kube::api::ObjectMeta;
use kube::core::NamespaceResourceScope;
use serde::Deserialize;

use crate::signal::{ContainerExit, PodStatus, PodTrouble, Revision, UnixMs};

/// The scheduler's explanation lists every kind of node, and is cut to this length.
const MAX_MESSAGE_CHARACTERS: usize = 200;
const TEMPLATE_HASH_LABELS: [&str; 5] = [
    "leaderworkerset.sigs.k8s.io/template-revision-hash",
    "pod-template-hash",
    "controller-revision-hash",
    "pod-hash",
    "role-template-hash",
];
/// These platforms give each revision a controller of its own, so these labels name the lasting owner.
const COMPONENT_LABELS: [&str; 6] = [
    "nvidia.com/dynamo-component",
    "serving.knative.dev/service",
    "ray.io/group",
    "role-name",
    "disaggregatedset.x-k8s.io/role",
    "leaderworkerset.sigs.k8s.io/name",
];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Container {
    pub name: String,
    pub image: String,
    ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Port {
    pub name: String,
    #[serde(rename = "containerPort")]
    pub number: u16,
    protocol: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    state: State,
    last_state: State,
}

/// At most one of the three is present.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<StateDetail>,
    running: Option<StateDetail>,
    terminated: Option<StateDetail>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StateDetail {
    reason: String,
    exit_code: Option<i32>,
    started_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
}

/// The controller that made a pod.
pub struct Owner<'a> {
    pub kind: &'a str,
    /// For a Deployment's ReplicaSet, this is the Deployment's name.
    pub name: &'a str,
}

impl Container {
    /// Returns the first of these names or numbers that is one of the container's ports.
    pub fn first_port_of(&self, wanted: &[&str]) -> Option<u16> {
        wanted.iter().find_map(|wanted| {
            let mut ports = self.tcp_ports();
            ports
                .find(|port| port.name == *wanted || wanted.parse() == Ok(port.number))
                .map(|port| port.number)
        })
    }

    pub fn tcp_ports(&self) -> impl Iterator<Item = &Port> + Clone {
        self.ports.iter().filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"))
    }
}

impl Pod {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.metadata
            .annotations
            .as_ref()?
            .get(name)
            .map(|value| value.trim())
            .filter(|value| !value.is_empty())
    }

    pub fn containers(&self) -> &[Container] {
        &self.spec.containers
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.status.pod_ip.parse().ok()
    }

    /// Says whether the container has stopped for good. Its address may then belong to another pod.
    pub fn has_ended(&self, container: &Container) -> bool {
        let has_stopped = self.status_of(container).is_some_and(|status| status.state.terminated.is_some());
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
            || (self.metadata.deletion_timestamp.is_some() && has_stopped)
    }

    /// Reads a port's number, or the name of one of the pod's ports.
    pub fn port(&self, stated: &str) -> Option<u16> {
        let by_name = || self.containers().iter().find_map(|container| container.first_port_of(&[stated]));
        stated.parse::<u16>().ok().filter(|number| *number > 0).or_else(by_name)
    }

    pub fn owner(&self) -> Option<Owner<'_>> {
        let owner = self.metadata.owner_references.as_ref()?.first()?;
        // A Deployment names each of its ReplicaSets after itself and the hash of the template.
        let deployment = self.label("pod-template-hash").and_then(|hash| owner.name.strip_suffix(hash));
        let name = deployment.map_or(owner.name.as_str(), |name| name.trim_end_matches('-'));
        Some(Owner { kind: &owner.kind, name })
    }

    /// Describes the pod, with `container` as the one that matters.
    pub fn status(&self, container: &Container) -> PodStatus {
        let condition = |kind: &str| self.status.conditions.iter().find(|condition| condition.kind == kind);
        let unschedulable = condition("PodScheduled").filter(|scheduled| scheduled.reason == "Unschedulable");
        let own = self.status_of(container);
        let mut blocking = self.status.init_container_statuses.iter().chain(own);
        let exit = own.and_then(|own| own.state.terminated.as_ref().or(own.last_state.terminated.as_ref()));
        let template = TEMPLATE_HASH_LABELS.iter().find_map(|name| self.label(name)).unwrap_or_default();
        let component = COMPONENT_LABELS.iter().find_map(|name| self.label(name));
        PodStatus {
            node: self.spec.node_name.clone(),
            created: UnixMs(
                self.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_millisecond()),
            ),
            started: own.and_then(|own| own.state.running.as_ref()?.started_at).map(UnixMs::from),
            is_ready: condition("Ready").is_some_and(|ready| ready.status == "True"),
            is_terminating: self.metadata.deletion_timestamp.is_some(),
            trouble: unschedulable
                .map(|scheduled| PodTrouble::Unschedulable(first_sentence(&scheduled.message)))
                .or_else(|| blocking.find_map(|status| trouble_of(&status.state.waiting.as_ref()?.reason))),
            last_exit: exit.map(|exit| ContainerExit {
                is_out_of_memory: exit.reason == "OOMKilled",
                code: exit.exit_code,
                at: exit.finished_at.map(UnixMs::from),
            }),
            owner: component.or(self.owner().map(|owner| owner.name)).unwrap_or_default().to_owned(),
            revision: Some(Revision { image: container.image.clone(), template: template.to_owned() }),
        }
    }

    fn status_of(&self, container: &Container) -> Option<&ContainerStatus> {
        self.status.container_statuses.iter().find(|status| status.name == container.name)
    }
}

fn trouble_of(waiting_reason: &str) -> Option<PodTrouble> {
    match waiting_reason {
        "CrashLoopBackOff" => Some(PodTrouble::CrashLoop),
        "ImagePullBackOff" | "ErrImagePull" | "ErrImageNeverPull" | "InvalidImageName" => {
            Some(PodTrouble::ImagePull)
        }
        "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
            Some(PodTrouble::CannotStart(waiting_reason.to_owned()))
        }
        _ => None,
    }
}

fn first_sentence(message: &str) -> String {
    let sentence = message.split(". ").next().unwrap_or_default().trim_end_matches('.');
    sentence.chars().take(MAX_MESSAGE_CHARACTERS).collect()
}

impl kube::Resource for Pod {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "Pod".into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        "".into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        "pods".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
