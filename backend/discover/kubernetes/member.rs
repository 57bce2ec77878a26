//! Decides whether a pod is scraped, at which URL, and for which endpoint.

use std::net::SocketAddr;
use std::sync::Arc;

use super::platforms::{self, Recognised};
use super::pod::{Container, Pod};
use super::{FoundPod, PodKind, PodTarget, Selection, containers, multi_node};
use crate::dialect::Problem;
use crate::discover::FoundTarget;
use crate::discover::groups::UrlDefaults;
use crate::input::TargetUrl;
use crate::signal::{Failure, PodStatus, ServingRole, UnixMs};

const SCRAPE: &str = "inferscope/scrape";
const ENDPOINT: &str = "inferscope/endpoint";
const PORT: &str = "inferscope/port";
const ROLE: &str = "inferscope/role";

/// This leaves room in an endpoint's name for a namespace after it.
const MAX_WORKLOAD_CHARACTERS: usize = 80;

/// A pod that matters to some endpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub namespace: String,
    pub name: String,
    pub workload: String,
    /// The group of pods with which it runs one replica on several nodes.
    pub group: Option<String>,
    pub status: Arc<PodStatus>,
    /// It is `None` for a group's worker, which only holds GPUs.
    pub target: Option<FoundTarget>,
}

impl Member {
    /// With a `selection`, the API server has already left out the pods that do not match it.
    pub fn of(pod: &Pod, selection: Option<&Selection>, watched_since: UnixMs) -> Option<Self> {
        let container = containers::main_container(pod).filter(|container| !pod.has_ended(container))?;
        let is_opted_in = match pod.annotation(SCRAPE).map(str::to_lowercase).as_deref() {
            Some("false" | "no" | "off" | "0") => return None,
            given => matches!(given, Some("true" | "yes" | "on" | "1")),
        };
        let membership = multi_node::membership(pod);
        let is_worker = membership.as_ref().is_some_and(|membership| !membership.is_leader) && !is_opted_in;
        let recognised = match platforms::recognise(pod) {
            // With data parallelism, a worker serves requests too. With tensor parallelism, it does not.
            Some(known) if is_worker && known.is_routed_to => {
                Some(Recognised { kind: PodKind::PossibleEngine, ..known })
            }
            _ if is_worker => None,
            None if is_opted_in || selection.is_some() => Some(Recognised::ENGINE),
            recognised => Some(recognised?),
        };
        let is_exporter = recognised.as_ref().is_some_and(|known| known.kind == PodKind::GpuExporter);
        let mut status = pod.status(container);
        status.revision.take_if(|_| is_exporter);
        let status = Arc::new(status);
        let workload = match selection {
            Some(_) => "",
            None => pod
                .annotation(ENDPOINT)
                .or(recognised.as_ref().and_then(|known| known.workload))
                .or(pod.owner().map(|owner| owner.name))
                .or(pod.label("app.kubernetes.io/name").or(pod.label("app")))
                .unwrap_or(pod.name()),
        };
        let target = recognised.and_then(|known| {
            let uid = pod.metadata.uid.clone()?;
            let (url, no_address) = match url_of(pod, container, &known, selection) {
                Ok(url) => (url, None),
                Err(problem) => (format!("{uid}.invalid").parse().ok()?, Some(problem)),
            };
            let annotated_role =
                pod.annotation(ROLE).and_then(|role| ServingRole::of_worker(&role.to_lowercase()));
            let found = FoundPod {
                name: pod.name().to_owned(),
                target: PodTarget { uid, kind: known.kind, no_address },
                role: annotated_role.or(platforms::role(pod)),
                select: None,
                status: status.clone(),
                watched_since,
            };
            Some(FoundTarget { url: Arc::new(url), pod: Some(Arc::new(found)) })
        });
        Some(Self {
            namespace: pod.metadata.namespace.clone()?,
            name: pod.name().to_owned(),
            workload: workload.chars().take(MAX_WORKLOAD_CHARACTERS).collect(),
            group: membership.map(|membership| membership.group),
            status,
            target,
        })
    }

    pub fn pod(&self) -> Option<&FoundPod> {
        self.target.as_ref()?.pod.as_deref()
    }
}

fn url_of(
    pod: &Pod,
    container: &Container,
    known: &Recognised<'_>,
    selection: Option<&Selection>,
) -> Result<TargetUrl, Problem> {
    let no_address =
        || Problem { failure: Failure::Connection, message: "the pod has no address yet".to_owned() };
    let address = pod.address().ok_or_else(no_address)?;
    let port = port_of(pod, container, known, selection.and_then(|selection| selection.port.as_deref()))?;
    // Istio rewrites the `prometheus.io` annotations for its own port, so their path is for their port alone.
    let is_annotated_port =
        pod.annotation("prometheus.io/port").is_none_or(|stated| pod.port(stated) == Some(port));
    let annotated_path = pod.annotation("prometheus.io/path").filter(|_| is_annotated_port);
    let path = pod.annotation("prometheus.kserve.io/path").or(annotated_path);
    let defaults = selection.map_or_else(UrlDefaults::default, |selection| selection.defaults.clone());
    let url = defaults
        .overridden(pod.annotation("prometheus.io/scheme"), path)
        .and_then(|defaults| defaults.complete(&SocketAddr::new(address, port).to_string()).parse());
    url.map_err(|error| setup(format!("the pod's `prometheus.io` annotations are wrong: {error}")))
}

fn port_of(
    pod: &Pod,
    container: &Container,
    known: &Recognised<'_>,
    configured: Option<&str>,
) -> Result<u16, Problem> {
    let stated =
        pod.annotation(PORT).or(configured).or(known.stated_port).or(pod.annotation("prometheus.io/port"));
    let Some(stated) = stated else {
        let first = container.tcp_ports().next().map(|port| port.number);
        return container.first_port_of(known.usual_ports).or(first).or(known.default_port).ok_or_else(|| {
            setup(format!("the pod declares no port; give its container a `containerPort`, or annotate it with `{PORT}`"))
        });
    };
    pod.port(stated).ok_or_else(|| {
        setup(format!("the pod has no port {stated:.20}; give a port's number, or one of its ports' names"))
    })
}

fn setup(message: String) -> Problem {
    Problem { failure: Failure::Setup, message }
}
