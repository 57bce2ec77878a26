//! Which pods match, and the endpoint, URL and role that each gets. Nothing is scraped here.
//!
//! The labels and ports are those of each platform's own manifests.

use std::path::Path;

use inferscope::discover::kubernetes::{PodKind, Settings, Snapshot};
use serde_json::json;

use super::mock_api::MockApi;
use super::pods::{Pod, SECRET, VLLM};

const OWN_IMAGE: &str = "registry.example.com/team/server:1";

async fn snapshot_of(pods: impl IntoIterator<Item = Pod>) -> Snapshot {
    let api = MockApi::start().await;
    for (index, pod) in (1..).zip(pods) {
        let has_status = pod.0["status"]["phase"] != "Pending";
        api.put(&if has_status { pod } else { pod.running(&format!("127.0.0.{index}")) });
    }
    let in_file: Settings = serde_json::from_value(json!({"kubeconfig": api.kubeconfig})).unwrap();
    let cluster = Settings::default().cluster(in_file, Path::new("")).unwrap().unwrap();
    let (sender, mut snapshots) = tokio::sync::mpsc::unbounded_channel::<Snapshot>();
    let snapshot = tokio::select! {
        () = cluster.watch(|snapshot| sender.send(snapshot).unwrap()) => unreachable!(),
        snapshot = snapshots.recv() => snapshot.unwrap(),
    };
    assert!(!format!("{snapshot:?}").contains(SECRET));
    snapshot
}

/// Gives a line like `endpoint pod URL role` for each target.
async fn discover(pods: impl IntoIterator<Item = Pod>) -> Vec<String> {
    let snapshot = snapshot_of(pods).await;
    let lines = snapshot.workloads.iter().flat_map(|(workload, targets)| {
        targets.iter().map(|target| {
            let pod = target.pod.as_ref().unwrap();
            let place = pod.target.no_address.as_ref().map_or(target.url.to_string(), ToString::to_string);
            let line =
                format!("{} {} {place} {}", workload.name, pod.name, pod.role.map_or("", |role| role.name()));
            line.trim_end().to_owned()
        })
    });
    lines.collect()
}

#[tokio::test]
async fn each_platforms_pods_get_their_endpoint_port_and_role() {
    let llm_d = "llm-d.ai/inference-serving=true llm-d.ai/model=a-llm-d";
    let sidecar_first = json!([
        {"name": "routing-proxy", "image": "ghcr.io/llm-d/llm-d-routing-sidecar:v0.4", "ports": [{"containerPort": 8000}]},
        {"name": "vllm", "image": "ghcr.io/llm-d/llm-d-cuda:v0.4", "ports": [{"containerPort": 5600}, {"name": "metrics", "containerPort": 8200}]},
    ]);
    let kserve = "app.kubernetes.io/part-of=llminferenceservice app.kubernetes.io/name=b-kserve";
    let dynamo = |kind: &str| {
        let labels = "nvidia.com/metrics-enabled=true nvidia.com/dynamo-graph-deployment-name=e-dynamo";
        Pod::new(kind, "nvcr.io/nvidia/ai-dynamo/vllm-runtime:0.6.0")
            .labelled(&format!("{labels} nvidia.com/dynamo-component-type={kind}"))
    };
    let group = |name: &str, index: u8| {
        Pod::new(name, VLLM).port("http", 8080).labelled(&format!(
            "leaderworkerset.sigs.k8s.io/name=i-group leaderworkerset.sigs.k8s.io/group-index=0 \
             leaderworkerset.sigs.k8s.io/worker-index={index} disaggregatedset.x-k8s.io/role=decode"
        ))
    };
    let pods = [
        Pod::new("prefill", OWN_IMAGE).port("vllm", 8000).labelled(llm_d).labelled("llm-d.ai/role=prefill"),
        Pod::new("decode", "")
            .with("spec/containers", sidecar_first)
            .labelled(llm_d)
            .labelled("llm-d.ai/role=decode"),
        Pod::new("engine", OWN_IMAGE)
            .port("api", 8001)
            .labelled(kserve)
            .labelled("kserve.io/component=workload llm-d.ai/role=both"),
        Pod::new("scheduler", OWN_IMAGE).port("metrics", 9090).labelled(kserve),
        Pod::new("predictor", OWN_IMAGE)
            .labelled("serving.kserve.io/inferenceservice=c-kserve component=predictor")
            .annotated("prometheus.kserve.io/port=8082 prometheus.kserve.io/path=/stats"),
        Pod::new("stack", OWN_IMAGE)
            .port("zmq-port", 55555)
            .port("container-port", 8000)
            .labelled("model=d-stack helm-release-name=vllm"),
        dynamo("frontend").port("http", 8000),
        dynamo("worker")
            .port("nixl", 19090)
            .port("system", 9090)
            .labelled("nvidia.com/dynamo-sub-component-type=prefill"),
        dynamo("planner").port("metrics", 9085),
        Pod::new("head", "rayproject/ray-llm:2.50")
            .port("serve", 8000)
            .port("metrics", 8080)
            .labelled("ray.io/cluster=f-ray-raycluster-x7k2p ray.io/node-type=head ray.io/serve=true"),
        Pod::new("aibrix", OWN_IMAGE).labelled(
            "model.aibrix.ai/name=g-aibrix model.aibrix.ai/port=8000 model.aibrix.ai/metric-port=8001",
        ),
        Pod::new("kubeai", OWN_IMAGE)
            .port("http", 8000)
            .labelled("app.kubernetes.io/name=vllm model=h-kubeai"),
        group("i-group-0", 0),
        group("i-group-0-1", 1),
        Pod::new("plain", "lmsysorg/sglang@sha256:0f").port("api", 30000).of_deployment("j-plain", "6d4b9"),
        Pod::new("triton", "nvcr.io/nvidia/tritonserver:25.01-py3")
            .port("http", 8000)
            .port("stats", 8002)
            .owned_by("StatefulSet", "k-triton"),
        Pod::new("six", VLLM).port("http", 8000).running("::1").labelled("app=l-six"),
    ];
    assert_eq!(
        discover(pods).await,
        [
            "a-llm-d decode http://127.0.0.2:8200/metrics decode",
            "a-llm-d prefill http://127.0.0.1:8000/metrics prefill",
            "b-kserve engine http://127.0.0.3:8001/metrics unified",
            "c-kserve predictor http://127.0.0.5:8082/stats",
            "d-stack stack http://127.0.0.6:8000/metrics",
            "e-dynamo frontend http://127.0.0.7:8000/metrics",
            "e-dynamo worker http://127.0.0.8:9090/metrics prefill",
            "f-ray head http://127.0.0.10:8080/metrics",
            "g-aibrix aibrix http://127.0.0.11:8001/metrics",
            "h-kubeai kubeai http://127.0.0.12:8000/metrics",
            "i-group i-group-0 http://127.0.0.13:8080/metrics decode",
            "j-plain plain http://127.0.0.15:30000/metrics",
            "k-triton triton http://127.0.0.16:8002/metrics",
            "l-six six http://[::1]:8000/metrics",
        ]
    );
}

#[tokio::test]
async fn annotations_decide_and_look_alikes_are_left_alone() {
    let engine = |name: &str| Pod::new(name, VLLM).port("http", 8000);
    let pods = [
        Pod::new("in", OWN_IMAGE).port("http", 80).port("stats", 9000).annotated(
            "inferscope/scrape=True inferscope/endpoint=chat inferscope/port=stats inferscope/role=Prefill",
        ),
        engine("istio").annotated("prometheus.io/port=15020 prometheus.io/path=/stats/prometheus"),
        engine("path").annotated("prometheus.io/path=@127.0.0.99/metrics"),
        Pod::new("portless", VLLM),
        engine("wrong-port").annotated("inferscope/port=99999"),
        engine("out").annotated("inferscope/scrape=false"),
        engine("benchmark").owned_by("Job", "benchmark"),
        engine("evicted").running("127.0.0.50").with("status/phase", "Failed"),
        Pod::new("database", "postgres:17").port("http", 8000).annotated("prometheus.io/scrape=true"),
        Pod::new("router", "lmcache/vllm-router:1").port("http", 8000),
        Pod::new("semantic", "ghcr.io/vllm-project/semantic/extproc:1").port("http", 8000),
        Pod::new("training", OWN_IMAGE)
            .port("torch", 29500)
            .labelled("leaderworkerset.sigs.k8s.io/name=training"),
    ];
    assert_eq!(
        discover(pods).await,
        [
            "chat in http://127.0.0.1:9000/metrics prefill",
            "istio istio http://127.0.0.2:15020/stats/prometheus",
            "path path http://127.0.0.3:8000/@127.0.0.99/metrics",
            "portless portless the pod declares no port; give its container a `containerPort`, or annotate it with `inferscope/port`",
            "wrong-port wrong-port the pod has no port 99999; give a port's number, or one of its ports' names",
        ]
    );
}

#[tokio::test]
async fn the_newest_pod_takes_an_address_that_two_are_listed_with() {
    let pod = |name: &str, created: &str| {
        Pod::new(name, VLLM)
            .port("http", 8000)
            .running("127.0.0.2")
            .with("metadata/creationTimestamp", created)
    };
    let pods = [pod("old", "2026-01-01T00:00:00Z"), pod("young", "2026-01-02T00:00:00Z")];
    assert_eq!(discover(pods).await, ["young young http://127.0.0.2:8000/metrics"]);
}

#[tokio::test]
async fn a_ray_service_keeps_its_name_through_an_upgrade_and_a_ray_job_is_left_alone() {
    let node = |name: &str, labels: &str| {
        Pod::new(name, VLLM).port("metrics", 8080).labelled("ray.io/node-type=head").labelled(labels)
    };
    let pods = [
        node("new", "ray.io/cluster=chat-9bq4z ray.io/serve=false"),
        node("old", "ray.io/cluster=chat-raycluster-x7k2p ray.io/serve=true"),
        node("by-hand", "ray.io/cluster=team-llama"),
        node("batch", "ray.io/cluster=nightly-w8f2d"),
    ];
    assert_eq!(
        discover(pods).await,
        [
            "chat new http://127.0.0.1:8080/metrics",
            "chat old http://127.0.0.2:8080/metrics",
            "team-llama by-hand http://127.0.0.3:8080/metrics",
        ]
    );
}

#[tokio::test]
async fn other_parts_that_have_an_engines_image_are_left_alone() {
    let engine = |name: &str| Pod::new(name, VLLM).port("http", 8000);
    let container = |name: &str, image: &str| {
        let containers = json!([{"name": name, "image": image, "ports": [{"containerPort": 8000}]}]);
        Pod::new(name, "").with("spec/containers", containers)
    };
    let pods = [
        engine("tokenizer")
            .labelled("app.kubernetes.io/part-of=llminferenceservice app.kubernetes.io/name=a"),
        engine("transformer").labelled("serving.kserve.io/inferenceservice=b component=transformer"),
        engine("download").labelled("model.aibrix.ai/name=c").owned_by("Job", "download"),
        container("vllm-render", "vllm/vllm-openai-cpu:v0.23.0"),
        container("lmcache-server", "lmcache/vllm-openai:latest"),
        container("sglang-router", "lmsysorg/sglang:v0.5.8"),
    ];
    assert_eq!(discover(pods).await, Vec::<String>::new());
}

#[tokio::test]
async fn sidecars_and_newer_labels_do_not_hide_an_engine() {
    let llm_d = |role: &str| {
        Pod::new(role, OWN_IMAGE).port("nixl", 5600).port("modelserver", 8200).labelled(&format!(
            "llm-d.ai/guide=pd-disaggregation llm-d.ai/model=a-llm-d llm-d.ai/role={role}"
        ))
    };
    let exporter_first = json!([
        {"name": "gpus", "image": "nvcr.io/nvidia/k8s/dcgm-exporter:4.4.1", "ports": [{"containerPort": 9400}]},
        {"name": "engine", "image": VLLM, "ports": [{"containerPort": 8000}]},
    ]);
    let pods = [
        llm_d("decode"),
        llm_d("prefill"),
        Pod::new("meshed", VLLM)
            .labelled("model.aibrix.ai/name=b-aibrix model.aibrix.ai/port=8000")
            .annotated("prometheus.io/port=15020 prometheus.io/path=/stats/prometheus"),
        Pod::new("c-with-exporter", "").with("spec/containers", exporter_first),
        Pod::new("revision", VLLM)
            .port("user-port", 8000)
            .of_deployment("d-knative-00002-deployment", "aaa")
            .labelled("serving.knative.dev/service=d-knative"),
    ];
    assert_eq!(
        discover(pods).await,
        [
            "a-llm-d decode http://127.0.0.1:8200/metrics decode",
            "a-llm-d prefill http://127.0.0.2:8200/metrics prefill",
            "b-aibrix meshed http://127.0.0.3:8000/metrics",
            "c-with-exporter c-with-exporter http://127.0.0.4:8000/metrics",
            "d-knative revision http://127.0.0.5:8000/metrics",
        ]
    );
}

#[tokio::test]
async fn a_groups_workers_are_not_scraped_but_their_gpus_are() {
    let dynamo = "nvidia.com/dynamo-graph-deployment-name=a-dynamo nvidia.com/dynamo-component-type=worker \
                  grove.io/podclique=a-dynamo-0-engine-0-engine-";
    let aibrix = "model.aibrix.ai/name=b-aibrix role-name=decode \
                  stormservice.orchestration.aibrix.ai/podset-name=b-decode-0 \
                  stormservice.orchestration.aibrix.ai/pod-group-index=";
    let stack =
        "model=c-stack helm-release-name=vllm ray.io/cluster=vllm-c-stack-raycluster ray.io/node-type=";
    let mut pods = Vec::new();
    for (labels, leader, worker) in [(dynamo, "ldr", "wkr"), (aibrix, "0", "1"), (stack, "head", "worker")] {
        for (ending, node) in [(leader, "first"), (worker, "second")] {
            let pod = Pod::new(&format!("pod-{ending}"), VLLM).port("http", 8000).on_node(node);
            pods.push(pod.labelled(&format!("{labels}{ending}")));
        }
    }
    pods.push(Pod::new("dcgm", "nvcr.io/nvidia/k8s/dcgm-exporter:4.4.1").on_node("second"));
    assert_eq!(
        discover(pods).await,
        [
            "a-dynamo pod-ldr http://127.0.0.1:8000/metrics",
            "a-dynamo dcgm http://127.0.0.7:9400/metrics",
            "b-aibrix pod-0 http://127.0.0.3:8000/metrics decode",
            "b-aibrix dcgm http://127.0.0.7:9400/metrics",
            "c-stack pod-head http://127.0.0.5:8000/metrics",
            "c-stack dcgm http://127.0.0.7:9400/metrics",
        ]
    );
}

#[tokio::test]
async fn a_worker_that_llm_d_routes_to_is_scraped_but_need_not_answer() {
    let pod = |index: u8| {
        Pod::new(&format!("wide-{index}"), VLLM).port("metrics", 8000).labelled(&format!(
            "llm-d.ai/model=wide llm-d.ai/role=decode leaderworkerset.sigs.k8s.io/name=wide \
             leaderworkerset.sigs.k8s.io/group-index=0 leaderworkerset.sigs.k8s.io/worker-index={index}"
        ))
    };
    let snapshot = snapshot_of([pod(0), pod(1)]).await;
    let targets = snapshot.workloads.values().flatten();
    let kinds: Vec<PodKind> = targets.map(|target| target.pod.as_ref().unwrap().target.kind).collect();
    assert_eq!(kinds, [PodKind::Engine, PodKind::PossibleEngine]);
}

/// A rollout is noticed by comparing the pods of one owner.
#[tokio::test]
async fn revisions_with_controllers_of_their_own_have_one_owner() {
    let platforms = [
        "nvidia.com/dynamo-graph-deployment-name=a nvidia.com/dynamo-component-type=worker nvidia.com/dynamo-component=one",
        "serving.kserve.io/inferenceservice=b serving.knative.dev/service=one",
        "ray.io/cluster=c-9bq4z ray.io/node-type=worker ray.io/serve=true ray.io/group=one",
    ];
    let pods = platforms.into_iter().enumerate().map(|(index, labels)| {
        Pod::new(&format!("pod-{index}"), VLLM).of_deployment("revision-7", "aaa").labelled(labels)
    });
    let snapshot = snapshot_of(pods).await;
    let targets = snapshot.workloads.values().flatten();
    let owners: Vec<&str> =
        targets.map(|target| target.pod.as_ref().unwrap().status.owner.as_str()).collect();
    assert_eq!(owners, ["one"; 3]);
}
