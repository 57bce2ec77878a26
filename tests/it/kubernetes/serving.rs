//! The binary, with a mock API server and mock engines.

use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::http::HeaderMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::mock_api::{MockApi, TOKEN};
use super::pods::{Pod, SECRET, VLLM};
use super::{LONG_AGO_S, endpoint_where, listed, now_s, summary, wait_for_completed, wait_for_targets};
use crate::support::{MockEngine, Server, eventually, free_port, inferscope, run_err, vllm_body};

fn serve(data: &Path, api: &MockApi, more: &[&str]) -> Server {
    let config = data.join("inferscope.toml");
    std::fs::write(&config, "interval = '200ms'\n[incidents.down]\nafter = '2s'\n").unwrap();
    let mut command = inferscope();
    command.args(["serve", "--kubernetes", "--kubeconfig"]).arg(&api.kubeconfig).arg("--config").arg(config);
    Server::from_command(
        command.args(more).env("INFERSCOPE_DATA", data).env("INFERSCOPE_LOG", "trace,sqlx=off"),
    )
}

fn llama(name: &str, engine: &MockEngine) -> Pod {
    Pod::new(name, VLLM).of_deployment("llama", "aaa").serving("http", engine.address)
}

/// A pod of that endpoint whose port is closed.
fn silent(name: &str, endpoint: &str) -> Pod {
    Pod::new(name, VLLM)
        .of_deployment(endpoint, "aaa")
        .port("http", free_port())
        .running("127.0.0.1")
        .ready(false)
}

async fn incident_of(server: &Server, endpoint: &str, kind: &str) -> Value {
    endpoint_where(server, endpoint, |_| true).await;
    eventually(&format!("a {kind} incident of {endpoint}"), async || {
        listed(server, endpoint, "incidents").await.into_iter().find(|incident| incident["kind"] == kind)
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn counts_stay_exact_through_a_scale_up_a_rollout_and_a_reused_address() {
    let (data, api) = (TempDir::new().unwrap(), MockApi::start().await);
    let old = MockEngine::start(vllm_body(1000, LONG_AGO_S)).await;
    api.put(&llama("llama-1", &old));
    let server = serve(data.path(), &api, &[]);
    wait_for_targets(&server, "llama", &["llama-1"]).await;
    old.set(200, vllm_body(1010, LONG_AGO_S));
    wait_for_completed(&server, "llama", 10).await;

    // This engine states no start time, so only its pod shows that it is new.
    let without_start = |requests| vllm_body(requests, 0).split_once('\n').unwrap().1.to_owned();
    let added = MockEngine::start(without_start(7)).await;
    api.put(&llama("llama-2", &added));
    wait_for_completed(&server, "llama", 17).await;

    // While the API server is away, a new pod takes the first one's address.
    api.refuse(Some(("*", 503)));
    eventually("the outage to show", async || (server.get("/readyz").await.status() == 503).then_some(()))
        .await;
    api.delete(&llama("llama-1", &old));
    let started = now_s();
    old.set(200, vllm_body(5, started));
    api.put(&llama("llama-3", &old));
    wait_for_completed(&server, "llama", 22).await;
    api.refuse(None);
    wait_for_targets(&server, "llama", &["llama-2", "llama-3"]).await;
    old.set(200, vllm_body(6, started));
    wait_for_completed(&server, "llama", 23).await;
    incident_of(&server, "llama", "restart").await;

    let mut updated = Vec::new();
    for (name, replaced) in [("llama-4", llama("llama-2", &added)), ("llama-5", llama("llama-3", &old))] {
        let engine = updated.push_mut(MockEngine::start(vllm_body(100, now_s())).await);
        api.put(
            &Pod::new(name, "vllm/vllm-openai:v0.12.0")
                .of_deployment("llama", "bbb")
                .serving("http", engine.address),
        );
        api.delete_and_expire_watches(&replaced);
    }
    wait_for_targets(&server, "llama", &["llama-4", "llama-5"]).await;
    wait_for_completed(&server, "llama", 223).await;
    let notes = eventually("a note", async || {
        Some(listed(&server, "llama", "notes").await).filter(|notes| !notes.is_empty())
    })
    .await;
    let texts: Vec<_> = notes.iter().map(|note| &note["text"]).collect();
    assert_eq!(texts, ["New image vllm/vllm-openai:v0.12.0, in place of vllm/vllm-openai:v0.11.0"]);
    assert_eq!(listed(&server, "llama", "incidents").await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn endpoints_keep_their_names_and_history_when_scaled_to_zero_and_after_a_restart() {
    let (data, api) = (TempDir::new().unwrap(), MockApi::start().await);
    let (first, second) = (
        MockEngine::start(vllm_body(0, LONG_AGO_S)).await,
        MockEngine::start(vllm_body(0, LONG_AGO_S)).await,
    );
    let (in_ml, in_dev) =
        (llama("llama-1", &first), llama("llama-1", &second).with("metadata/namespace", "dev"));
    api.put(&in_ml);
    let mut server = serve(data.path(), &api, &[]);
    wait_for_targets(&server, "llama", &["llama-1"]).await;
    api.put(&in_dev);
    wait_for_targets(&server, "llama.dev", &["llama-1"]).await;
    first.set(200, vllm_body(4, LONG_AGO_S));
    wait_for_completed(&server, "llama", 4).await;
    let remove = async |server: &Server| {
        let url = format!("{}/api/v1/endpoints/llama?history=delete", server.url);
        server.client.delete(url).send().await.unwrap().status()
    };
    assert_eq!(remove(&server).await, 409);
    api.delete(&in_ml);
    let is_scaled_to_zero = |entry: &Value| entry["reason"].as_str().unwrap().starts_with("Scaled to zero");
    endpoint_where(&server, "llama", is_scaled_to_zero).await;
    assert!(server.process.terminate().success());

    let server = serve(data.path(), &api, &["--namespace", " ML, dev"]);
    wait_for_targets(&server, "llama.dev", &["llama-1"]).await;
    endpoint_where(&server, "llama", is_scaled_to_zero).await;
    assert_eq!(summary(&server, "llama").await["requests_completed"], 4);
    assert!(server.text("/endpoints/llama/settings").await.contains("Remove this endpoint"));
    assert!(remove(&server).await.is_success());
    assert_eq!(server.json("/api/v1/endpoints").await["endpoints"].as_array().unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_starting_or_terminating_pod_is_no_outage_and_the_cluster_explains_a_real_one() {
    let (data, api) = (TempDir::new().unwrap(), MockApi::start().await);
    let (steady, leaving) = (
        MockEngine::start(vllm_body(0, LONG_AGO_S)).await,
        MockEngine::start(vllm_body(0, LONG_AGO_S)).await,
    );
    api.put(&llama("llama-1", &steady).on_node("gpu-node-7"));
    api.put(&llama("llama-2", &leaving));
    let server = serve(data.path(), &api, &[]);
    wait_for_targets(&server, "llama", &["llama-1", "llama-2"]).await;
    api.put(
        &llama("llama-2", &leaving).with("metadata/deletionTimestamp", jiff::Timestamp::now().to_string()),
    );
    api.put(&silent("llama-3", "llama"));
    api.put(&silent("new-1", "new"));
    assert_eq!(
        endpoint_where(&server, "new", |entry| entry["reason"] == "Its pods are starting").await["status"],
        "starting"
    );
    leaving.set(503, "");

    let killed = json!({"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": jiff::Timestamp::now(), "message": SECRET}});
    let looping =
        json!([{"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": killed}]);
    api.put(&silent("looping-1", "looping").on_node("gpu-node-9").with("status/containerStatuses", looping));
    let why = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu. preemption: not helpful.";
    let unscheduled =
        json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": why}]);
    api.put(
        &Pod::new("pending-1", VLLM).of_deployment("pending", "aaa").with("status/conditions", unscheduled),
    );

    let crash = incident_of(&server, "looping", "down").await;
    let text = crash["summary"].as_str().unwrap();
    assert!(
        ["CrashLoopBackOff", "OOMKilled", "gpu-node-9"].iter().all(|part| text.contains(part)),
        "{crash}"
    );
    assert!(
        crash["remedy"].as_str().unwrap().contains("memory limit") && crash["severity"] == "critical",
        "{crash}"
    );
    let pending = incident_of(&server, "pending", "down").await;
    let expected = "Kubernetes reports: the pod cannot be scheduled (0/3 nodes are available: 3 Insufficient nvidia.com/gpu).";
    assert_eq!((&pending["summary"], &pending["severity"]), (&json!(expected), &json!("warning")));

    // These had failed for longer than the two above when those opened incidents.
    assert_eq!(
        [listed(&server, "llama", "incidents").await, listed(&server, "new", "incidents").await],
        [Vec::<Value>::new(), Vec::new()]
    );
    assert_eq!(summary(&server, "llama").await["up"], 1);
    endpoint_where(&server, "llama", |entry| entry["status"] == "healthy").await;

    let restarted = json!([{"name": "main", "state": {"running": {}}, "lastState": killed}]);
    api.put(&llama("llama-1", &steady).on_node("gpu-node-7").with("status/containerStatuses", restarted));
    api.delete(&llama("llama-2", &leaving));
    endpoint_where(&server, "llama", |entry| entry["targets"].as_array().unwrap().len() == 2).await;
    steady.set(200, vllm_body(0, now_s()));
    let restart = incident_of(&server, "llama", "restart").await;
    assert_eq!(restart["evidence"]["exit_reason"], "OOMKilled", "{restart}");
    assert!(server.text("/endpoints/llama/replicas").await.contains("gpu-node-7"));

    let everything =
        std::fs::read_dir(data.path()).unwrap().filter_map(|file| std::fs::read(file.unwrap().path()).ok());
    for text in
        everything.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).chain([server.process.log()])
    {
        assert!(!text.contains(SECRET) && !text.contains(TOKEN));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_gpu_goes_to_the_endpoint_whose_pod_holds_it() {
    let (data, api) = (TempDir::new().unwrap(), MockApi::start().await);
    let report = |holders: &[(&str, &str, u32)]| -> String {
        let row = |(index, (namespace, pod, watts)): (usize, &(&str, &str, u32))| {
            format!(
                "DCGM_FI_DEV_POWER_USAGE{{gpu=\"{index}\",UUID=\"GPU-{watts}\",namespace=\"{namespace}\",pod=\"{pod}\"}} {watts}\n"
            )
        };
        holders.iter().enumerate().map(row).collect()
    };
    let exporters = [
        MockEngine::start(report(&[("ml", "big-0", 100), ("ml", "llama-1", 200), ("other", "llama-1", 400)]))
            .await,
        MockEngine::start(report(&[("ml", "big-0-1", 10), ("ml", "training", 20)])).await,
        MockEngine::start(report(&[("ml", "training-2", 1)])).await,
    ];
    for (exporter, node) in exporters.iter().zip(["a", "b", "c"]) {
        let pod = Pod::new(&format!("dcgm-{node}"), "nvcr.io/nvidia/k8s/dcgm-exporter:4.4.1");
        api.put(
            &pod.with("metadata/namespace", "gpu-operator")
                .on_node(node)
                .serving("metrics", exporter.address),
        );
    }
    let headers = Arc::new(Mutex::new(Vec::new()));
    let seen = headers.clone();
    let routes = Router::new().fallback(async move |headers: HeaderMap| seen.lock().push(headers));
    let small = MockEngine::start_with(0, vllm_body(0, LONG_AGO_S), routes).await;
    let (leader, worker) = (MockEngine::start(vllm_body(0, LONG_AGO_S)).await, MockEngine::start("").await);
    api.put(&llama("llama-1", &small).on_node("a"));
    for (index, name, node, engine) in [(0, "big-0", "a", &leader), (1, "big-0-1", "b", &worker)] {
        let prefix = "leaderworkerset.sigs.k8s.io";
        let labels = format!("{prefix}/name=big {prefix}/group-index=0 {prefix}/worker-index={index}");
        api.put(&Pod::new(name, VLLM).labelled(&labels).on_node(node).serving("http", engine.address));
    }

    let server = serve(data.path(), &api, &["--bearer-token", "meant-for-given-urls"]);
    wait_for_targets(&server, "big", &["big-0", "dcgm-a", "dcgm-b"]).await;
    wait_for_targets(&server, "llama", &["llama-1", "dcgm-a"]).await;
    for (endpoint, watts) in [("big", 110.0), ("llama", 200.0)] {
        eventually("the GPUs' power", async || {
            (summary(&server, endpoint).await["gpu_power_w"] == watts).then_some(())
        })
        .await;
    }
    // The first exporter serves two endpoints, and is asked no more often than the one that serves one.
    let before = exporters.each_ref().map(MockEngine::hits);
    eventually("ten scrapes", async || (exporters[1].hits() >= before[1] + 10).then_some(())).await;
    assert!(exporters[0].hits() - before[0] < (exporters[1].hits() - before[1]) * 3 / 2);
    assert_eq!((worker.hits(), exporters[2].hits()), (0, 0));
    let headers = headers.lock();
    assert!(!headers.is_empty() && headers.iter().all(|headers| !headers.contains_key("authorization")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_label_selector_fills_one_endpoint_and_a_refusal_names_the_permission() {
    let (data, api) = (TempDir::new().unwrap(), MockApi::start().await);
    let (chosen, other) = (MockEngine::start(vllm_body(0, LONG_AGO_S)).await, MockEngine::start("").await);
    let own = |name: &str, engine: &MockEngine| {
        Pod::new(name, "team/server:1").port("http", 1).serving("stats", engine.address)
    };
    api.put(&own("chosen", &chosen).labelled("app=chat"));
    api.put(&own("unlabelled", &other));
    api.put(&own("elsewhere", &other).labelled("app=chat").with("metadata/namespace", "dev"));
    api.refuse(Some(("watch", 403)));
    let config = data.path().join("inferscope.toml");
    let entry = format!(
        "kubernetes = 'app=chat'\nnamespace = 'ml'\nport = 'stats'\nkubeconfig = '{}'",
        api.kubeconfig.display()
    );
    std::fs::write(
        &config,
        format!("interval = '200ms'\n[[endpoint]]\nname = 'chat'\n[[endpoint.discover]]\n{entry}"),
    )
    .unwrap();
    let server = Server::start(data.path(), &["serve", "--config", config.to_str().unwrap()]);

    wait_for_targets(&server, "chat", &["chosen"]).await;
    let refusal = "refuses to watch pods in the namespace ml";
    eventually("the refusal", async || server.text("/endpoints/chat").await.contains(refusal).then_some(()))
        .await;
    assert!(server.process.log().contains(refusal));
    api.refuse(None);
    eventually("the recovery", async || (server.get("/readyz").await.status() == 200).then_some(())).await;
    assert_eq!(other.hits(), 0);
}

#[test]
fn a_kubeconfig_that_cannot_be_used_is_refused_without_quoting_it() {
    let data = TempDir::new().unwrap();
    let file = data.path().join("kubeconfig");
    let refusal = || run_err(data.path(), &["serve", "--kubeconfig", file.to_str().unwrap()]);
    assert!(refusal().contains("cannot read the kubeconfig"));
    std::fs::write(&file, format!("users:\n- user: {{token: {TOKEN}\n")).unwrap();
    assert!(refusal().contains("the kubeconfig is not valid") && !refusal().contains(TOKEN));
    assert!(run_err(data.path(), &["serve", "--namespace", "ml/x"]).contains("not a namespace's name"));
}
