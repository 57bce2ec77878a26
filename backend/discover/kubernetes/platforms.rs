//! The labels, images and ports by which each serving platform marks its pods.

use super::PodKind;
use super::pod::{Container, Pod};
use crate::signal::ServingRole;

const GROUP_NAME: &str = "leaderworkerset.sigs.k8s.io/name";
const GROUP_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";
const INDEX_IN_GROUP: &str = "leaderworkerset.sigs.k8s.io/worker-index";

/// The usual names and numbers of an engine's port, with the likeliest first.
const ENGINE_PORTS: &[&str] = &["metrics", "http", "8000", "8080", "30000"];

/// An engine's image has one of these in the last part of its name.
const ENGINE_IMAGES: [&str; 11] = [
    "vllm",
    "sglang",
    "text-generation-inference",
    "tritonserver",
    "tensorrtllm",
    "llama.cpp",
    "ollama",
    "lmdeploy",
    "llm-d-cuda",
    "llm-d-rocm",
    "llm-d-inference-sim",
];
/// NVIDIA's images for TensorRT-LLM and NIM are told by their folder.
const ENGINE_IMAGE_FOLDERS: [&str; 2] = ["/tensorrt-llm/", "/nim/"];
/// Images with one of these words are named after an engine, but run something beside it.
const OTHER_IMAGES: [&str; 10] = [
    "router",
    "gateway",
    "proxy",
    "sidecar",
    "operator",
    "controller",
    "exporter",
    "bench",
    "benchmark",
    "webui",
];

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
}

impl<'a> Recognised<'a> {
    pub const ENGINE: Self = Self {
        workload: None,
        kind: PodKind::Engine,
        stated_port: None,
        usual_ports: ENGINE_PORTS,
        default_port: None,
    };

    fn named(workload: Option<&'a str>, default_port: u16) -> Self {
        Self { workload, default_port: Some(default_port), ..Self::ENGINE }
    }
}

/// Returns `None` for a pod that is neither an inference server nor a GPU exporter.
pub fn recognise(pod: &Pod) -> Option<Recognised<'_>> {
    // These platforms also run other parts from their engines' images, so their word is final.
    if pod.label("nvidia.com/dynamo-graph-deployment-name").is_some() {
        return dynamo(pod);
    }
    let platforms = [dcgm_exporter, kserve, llm_d, aibrix, kube_ai, production_stack, kube_ray];
    platforms
        .iter()
        .find_map(|platform| platform(pod))
        .or_else(|| leader_worker_set(pod))
        .or_else(|| plain(pod))
}

fn dcgm_exporter(pod: &Pod) -> Option<Recognised<'_>> {
    pod.containers().iter().any(is_dcgm_exporter).then_some(Recognised {
        kind: PodKind::GpuExporter,
        usual_ports: &["metrics", "9400"],
        ..Recognised::named(None, 9400)
    })
}

fn dynamo(pod: &Pod) -> Option<Recognised<'_>> {
    let workload = pod.label("nvidia.com/dynamo-graph-deployment-name");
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

fn kserve(pod: &Pod) -> Option<Recognised<'_>> {
    if pod.label("app.kubernetes.io/part-of") == Some("llminferenceservice") {
        let is_engine = pod.label("kserve.io/component") == Some("workload");
        return is_engine.then(|| Recognised::named(pod.label("app.kubernetes.io/name"), 8000));
    }
    let service = pod.label("serving.kserve.io/inferenceservice")?;
    pod.label("component").is_none_or(|component| component == "predictor").then(|| Recognised {
        kind: kind_by_image(pod),
        stated_port: pod.annotation("prometheus.kserve.io/port"),
        ..Recognised::named(Some(service), 8080)
    })
}

fn llm_d(pod: &Pod) -> Option<Recognised<'_>> {
    let marks = ["llm-d.ai/inference-serving", "llm-d.ai/inferenceServing"];
    let workload = pod.label("llm-d.ai/model").or(pod.label("llm-d.ai/guide"));
    marks.iter().any(|mark| pod.label(mark) == Some("true")).then(|| Recognised::named(workload, 8000))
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

fn kube_ray(pod: &Pod) -> Option<Recognised<'_>> {
    let cluster = pod.label("ray.io/cluster").filter(|_| pod.label("ray.io/node-type").is_some())?;
    // A RayService makes a new cluster, with a random suffix, for each upgrade.
    let service = cluster.rsplit_once("-raycluster-").map_or(cluster, |(service, _)| service);
    (pod.label("ray.io/originated-from-crd") != Some("RayJob")).then(|| Recognised {
        kind: PodKind::PossibleEngine,
        usual_ports: &["metrics", "8080"],
        ..Recognised::named(Some(service), 8080)
    })
}

/// Training jobs use a LeaderWorkerSet too, so the pod must have an engine's image or port.
fn leader_worker_set(pod: &Pod) -> Option<Recognised<'_>> {
    let name = pod.label(GROUP_NAME)?;
    let workload = pod.label("disaggregatedset.x-k8s.io/name").or(Some(name));
    let has_port = pod.containers().iter().any(|container| usual_port(container, ENGINE_PORTS).is_some());
    let possible = || has_port.then_some(Recognised { kind: PodKind::PossibleEngine, ..Recognised::ENGINE });
    Some(Recognised { workload, ..plain(pod).or_else(possible)? })
}

/// A Job that runs an engine's image is a benchmark or a download.
fn plain(pod: &Pod) -> Option<Recognised<'_>> {
    let engine = pod.containers().iter().find(|container| is_engine(container))?;
    let usual_ports = if engine.image.contains("tritonserver") { &["8002", "metrics"] } else { ENGINE_PORTS };
    pod.owner()
        .is_none_or(|(kind, _)| kind != "Job")
        .then_some(Recognised { usual_ports, ..Recognised::ENGINE })
}

fn kind_by_image(pod: &Pod) -> PodKind {
    if pod.containers().iter().any(is_engine) { PodKind::Engine } else { PodKind::PossibleEngine }
}

/// Returns the container that serves, and not a proxy beside it.
pub fn main_container(pod: &Pod) -> Option<&Container> {
    let rank = |container: &&Container| {
        let is_sidecar = has_other_word(&container.name) || has_other_word(image_name(container));
        (
            !is_engine(container) && !is_dcgm_exporter(container),
            is_sidecar,
            container.tcp_ports().next().is_none(),
        )
    };
    pod.containers().iter().min_by_key(rank)
}

pub fn usual_port(container: &Container, usual: &[&str]) -> Option<u16> {
    usual.iter().find_map(|wanted| {
        let mut ports = container.tcp_ports();
        ports.find(|port| port.name == *wanted || wanted.parse() == Ok(port.number)).map(|port| port.number)
    })
}

pub fn role(pod: &Pod) -> Option<ServingRole> {
    let labels = [
        "llm-d.ai/role",
        "nvidia.com/dynamo-sub-component-type",
        "nvidia.com/dynamo-component-type",
        "disaggregatedset.x-k8s.io/role",
    ];
    labels.iter().find_map(|label| match pod.label(label)? {
        // An encoder sees each request before the server that answers it, as a prefill server does.
        "prefill" | "encode" | "encode-prefill" => Some(ServingRole::Prefill),
        "decode" => Some(ServingRole::Decode),
        "both" | "prefill-decode" | "encode-prefill-decode" => Some(ServingRole::Unified),
        _ => None,
    })
}

/// Names the pod's group in a LeaderWorkerSet. A group runs one replica on several nodes.
pub fn group(pod: &Pod) -> Option<String> {
    Some(format!("{}-{}", pod.label(GROUP_NAME)?, pod.label(GROUP_INDEX)?))
}

/// Says whether the pod works for its group's leader, which serves the requests and the metrics.
pub fn is_group_worker(pod: &Pod) -> bool {
    pod.label(INDEX_IN_GROUP).is_some_and(|index| index != "0")
}

fn is_dcgm_exporter(container: &Container) -> bool {
    image_name(container).contains("dcgm-exporter")
}

fn is_engine(container: &Container) -> bool {
    let name = image_name(container);
    let is_named = ENGINE_IMAGES.iter().any(|engine| name.contains(engine))
        || ENGINE_IMAGE_FOLDERS.iter().any(|folder| container.image.contains(folder));
    is_named && !has_other_word(name)
}

fn has_other_word(name: &str) -> bool {
    name.split(['-', '_']).any(|word| OTHER_IMAGES.contains(&word))
}

/// Returns the last part of the image's name, without its tag or digest.
fn image_name(container: &Container) -> &str {
    let last_part = container.image.rsplit('/').next().unwrap_or_default();
    last_part.split([':', '@']).next().unwrap_or_default()
}
