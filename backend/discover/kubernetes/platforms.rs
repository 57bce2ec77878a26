//! The labels and ports by which each serving platform marks its pods.

use super::PodKind;
use super::containers::{is_dcgm_exporter, is_engine, main_container};
use super::pod::Pod;
use crate::signal::ServingRole;

/// The usual names and numbers of an engine's port, with the likeliest first.
const ENGINE_PORTS: &[&str] = &["metrics", "modelserver", "http", "8000", "8080", "30000"];

/// Kubernetes makes the random ending of a name from five of these characters.
const RANDOM_CHARACTERS: &str = "bcdfghjklmnpqrstvwxz2456789";

/// What a pod's platform says about it.
pub struct Recognised<'a> {
    /// The platform's name for the deployment. Without one, the pod's owner names it.
    pub workload: Option<&'a str>,
    pub kind: PodKind,
    /// A port that the pod's labels or annotations state.
    pub stated_port: Option<&'a str>,
    /// The names and numbers to look for among the container's ports, with the likeliest first.
    pub usual_ports: &'static [&'static str],
    /// The port that the platform uses, for a pod that declares none.
    pub default_port: Option<u16>,
    /// The platform routes requests to any pod with these labels, so even a group's worker may serve.
    pub is_routed_to: bool,
}

impl<'a> Recognised<'a> {
    pub const ENGINE: Self = Self {
        workload: None,
        kind: PodKind::Engine,
        stated_port: None,
        usual_ports: ENGINE_PORTS,
        default_port: None,
        is_routed_to: false,
    };

    fn named(workload: Option<&'a str>, default_port: u16) -> Self {
        Self { workload, default_port: Some(default_port), ..Self::ENGINE }
    }
}

/// Returns `None` for a pod that is neither an inference server nor a GPU exporter.
pub fn recognise(pod: &Pod) -> Option<Recognised<'_>> {
    // A Job that runs an engine's image is a benchmark or a download.
    if pod.owner().is_some_and(|owner| owner.kind == "Job") {
        return None;
    }
    // Dynamo, KServe and Ray also run other parts from engines' images, so only their labels decide.
    if let Some(deployment) = pod.label("nvidia.com/dynamo-graph-deployment-name") {
        return dynamo(pod, deployment);
    }
    if pod.label("app.kubernetes.io/part-of") == Some("llminferenceservice") {
        return kserve_llm_service(pod);
    }
    if let Some(service) = pod.label("serving.kserve.io/inferenceservice") {
        return kserve_service(pod, service);
    }
    let platforms = [dcgm_exporter, llm_d, aibrix, kube_ai, production_stack];
    let ray_cluster = pod.label("ray.io/cluster").filter(|_| pod.label("ray.io/node-type").is_some());
    platforms.iter().find_map(|platform| platform(pod)).or_else(|| match ray_cluster {
        Some(cluster) => kube_ray(pod, cluster),
        None => leader_worker_set(pod).or_else(|| plain(pod)),
    })
}

fn dcgm_exporter(pod: &Pod) -> Option<Recognised<'_>> {
    main_container(pod).is_some_and(is_dcgm_exporter).then_some(Recognised {
        kind: PodKind::GpuExporter,
        usual_ports: &["metrics", "9400"],
        ..Recognised::named(None, 9400)
    })
}

fn dynamo<'a>(pod: &Pod, deployment: &'a str) -> Option<Recognised<'a>> {
    let workload = Some(deployment);
    match pod.label("nvidia.com/dynamo-component-type") {
        _ if pod.label("nvidia.com/metrics-enabled") == Some("false") => None,
        Some("frontend") => {
            Some(Recognised { usual_ports: &["http", "8000"], ..Recognised::named(workload, 8000) })
        }
        Some("worker" | "prefill" | "decode") => {
            Some(Recognised { usual_ports: &["system", "9090"], ..Recognised::named(workload, 9090) })
        }
        _ => None,
    }
}

fn kserve_llm_service(pod: &Pod) -> Option<Recognised<'_>> {
    let named = Recognised::named(pod.label("app.kubernetes.io/name"), 8000);
    (pod.label("kserve.io/component") == Some("workload"))
        .then_some(Recognised { is_routed_to: true, ..named })
}

fn kserve_service<'a>(pod: &'a Pod, service: &'a str) -> Option<Recognised<'a>> {
    let has_engine = pod.containers().iter().any(is_engine);
    pod.label("component").is_none_or(|component| component == "predictor").then(|| Recognised {
        kind: if has_engine { PodKind::Engine } else { PodKind::PossibleEngine },
        stated_port: pod.annotation("prometheus.kserve.io/port"),
        ..Recognised::named(Some(service), 8080)
    })
}

/// Newer releases of llm-d mark a model server only by its role and its model or guide.
fn llm_d(pod: &Pod) -> Option<Recognised<'_>> {
    let marks = ["llm-d.ai/inference-serving", "llm-d.ai/inferenceServing"];
    let workload = pod.label("llm-d.ai/model").or(pod.label("llm-d.ai/guide"));
    let is_server = marks.iter().any(|mark| pod.label(mark) == Some("true"))
        || (workload.is_some() && pod.label("llm-d.ai/role").is_some());
    is_server.then(|| Recognised { is_routed_to: true, ..Recognised::named(workload, 8000) })
}

fn aibrix(pod: &Pod) -> Option<Recognised<'_>> {
    let model = pod.label("model.aibrix.ai/name")?;
    let stated_port = pod.label("model.aibrix.ai/metric-port").or(pod.label("model.aibrix.ai/port"));
    Some(Recognised { stated_port, ..Recognised::named(Some(model), 8000) })
}

fn kube_ai(pod: &Pod) -> Option<Recognised<'_>> {
    let has_engine = matches!(pod.label("app.kubernetes.io/name"), Some("vllm" | "ollama"));
    let model = pod.label("model").filter(|_| has_engine)?;
    Some(Recognised { stated_port: pod.annotation("model-pod-port"), ..Recognised::named(Some(model), 8000) })
}

fn production_stack(pod: &Pod) -> Option<Recognised<'_>> {
    let model = pod.label("helm-release-name").and(pod.label("model"))?;
    Some(Recognised { usual_ports: &["container-port", "8000"], ..Recognised::named(Some(model), 8000) })
}

/// A RayService or a RayJob names each cluster that it makes after itself, with a random ending. Their pods
/// do not name them, and differ only in that a RayService's have the label `ray.io/serve`.
fn kube_ray<'a>(pod: &Pod, cluster: &'a str) -> Option<Recognised<'a>> {
    let is_random =
        |ending: &str| ending.len() == 5 && ending.chars().all(|letter| RANDOM_CHARACTERS.contains(letter));
    let workload = match cluster.rsplit_once('-').filter(|(_, ending)| is_random(ending)) {
        Some(_) if pod.label("ray.io/serve").is_none() => return None,
        // Older releases of KubeRay put this word before the ending.
        Some((service, _)) => service.strip_suffix("-raycluster").unwrap_or(service),
        None => cluster,
    };
    Some(Recognised {
        kind: PodKind::PossibleEngine,
        usual_ports: &["metrics", "8080"],
        ..Recognised::named(Some(workload), 8080)
    })
}

/// Training jobs use a LeaderWorkerSet too, so the pod must have an engine's image or port.
fn leader_worker_set(pod: &Pod) -> Option<Recognised<'_>> {
    let name = pod.label("leaderworkerset.sigs.k8s.io/name")?;
    let workload = pod.label("disaggregatedset.x-k8s.io/name").or(Some(name));
    let has_port = pod.containers().iter().any(|container| container.first_port_of(ENGINE_PORTS).is_some());
    let possible = || has_port.then_some(Recognised { kind: PodKind::PossibleEngine, ..Recognised::ENGINE });
    Some(Recognised { workload, ..plain(pod).or_else(possible)? })
}

fn plain(pod: &Pod) -> Option<Recognised<'_>> {
    let engine = pod.containers().iter().find(|container| is_engine(container))?;
    let usual_ports = if engine.image.contains("tritonserver") { &["8002", "metrics"] } else { ENGINE_PORTS };
    // Knative makes a new Deployment for each revision, so the owner's name would change with each.
    let workload = pod.label("serving.knative.dev/service");
    Some(Recognised { workload, usual_ports, ..Recognised::ENGINE })
}

pub fn role(pod: &Pod) -> Option<ServingRole> {
    let labels = [
        "llm-d.ai/role",
        "nvidia.com/dynamo-sub-component-type",
        "nvidia.com/dynamo-component-type",
        "disaggregatedset.x-k8s.io/role",
        // This one is AIBrix's.
        "role-name",
    ];
    labels.iter().find_map(|label| match pod.label(label)? {
        // An encoder sees each request before the server that answers it, as a prefill server does.
        "prefill" | "encode" | "encode-prefill" => Some(ServingRole::Prefill),
        "decode" => Some(ServingRole::Decode),
        "both" | "prefill-decode" | "encode-prefill-decode" => Some(ServingRole::Unified),
        _ => None,
    })
}
