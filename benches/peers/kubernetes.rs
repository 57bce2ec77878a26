//! The CPU that discovery takes in a cluster of 5,000 inference pods, of which 50 change each second.
//!
//! The API server is a mock that sends constructed pods of a real pod's size. Scraping is not discovery, so
//! the pods have no address yet: each has its scrape job, which makes no request and runs once an hour.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::Router;
use axum::body::Body;
use axum::extract::Query;
use futures_util::stream;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::program::Program;
use crate::report::Report;

const PODS: usize = 5000;
const WORKLOADS: usize = 100;
const PAGE: usize = 500;
const CHANGES_PER_S: u32 = 50;
const WARM_UP: Duration = Duration::from_secs(10);
const MEASURED: Duration = Duration::from_secs(30);

pub async fn run(report: &mut Report) -> Result<()> {
    let (folder, listener) = (TempDir::new()?, TcpListener::bind("127.0.0.1:0").await?);
    let kubeconfig = folder.path().join("kubeconfig");
    let config = json!({
        "clusters": [{"name": "mock", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
        "current-context": "mock",
    });
    std::fs::write(&kubeconfig, config.to_string())?;
    let _api = AbortOnDropHandle::new(tokio::spawn(
        axum::serve(listener, Router::new().fallback(answer)).into_future(),
    ));
    let arguments = [format!("--kubeconfig={}", kubeconfig.display()), "--interval=1h".to_owned()];
    let program = Program::inferscope(&folder.path().join("data"), &arguments).await?;

    tokio::time::sleep(WARM_UP).await;
    let cpu_before = program.cpu_seconds()?;
    tokio::time::sleep(MEASURED).await;
    let cores = (program.cpu_seconds()? - cpu_before) / MEASURED.as_secs_f64();
    let targets = program.metric("inferscope_targets").await?;
    ensure!((targets - PODS as f64).abs() <= 1.0, "{targets} pods were found, of {PODS}");
    report.limit("5,000 pods with 50 changes a second: CPU", "cores", cores, 0.1);
    report.note("5,000 pods with 50 changes a second: peak memory", "MiB", program.peak_mib()?);
    Ok(())
}

/// Each pod is replaced in five changes: it is deleted, and its successor is added and then changes three times.
async fn answer(Query(query): Query<HashMap<String, String>>) -> Body {
    if !query.contains_key("watch") {
        let first: usize = query.get("continue").and_then(|first| first.parse().ok()).unwrap_or(0);
        let next = Some(first + PAGE).filter(|next| *next < PODS).map(|next| next.to_string());
        let items: Vec<Value> = (first..first + PAGE).map(|number| pod(number, 0)).collect();
        return json!({"metadata": {"resourceVersion": "1", "continue": next}, "items": items})
            .to_string()
            .into();
    }
    let ticks = tokio::time::interval(Duration::from_secs(1) / CHANGES_PER_S);
    Body::from_stream(stream::unfold((ticks, 0), async |(mut ticks, change)| {
        ticks.tick().await;
        let event = match (change / 5, change % 5) {
            (number, 0) => json!({"type": "DELETED", "object": pod(number, 0)}),
            (number, step) => {
                json!({"type": if step == 1 { "ADDED" } else { "MODIFIED" }, "object": pod(PODS + number, step)})
            }
        };
        Some((Ok::<_, Infallible>(format!("{event}\n")), (ticks, change + 1)))
    }))
}

fn pod(number: usize, step: usize) -> Value {
    let (workload, now) = (format!("model-{}", number % WORKLOADS), jiff::Timestamp::now());
    let variables: Vec<Value> =
        (0..30).map(|index| json!({"name": format!("SETTING_{index}"), "value": "x".repeat(40)})).collect();
    let fields: serde_json::Map<_, _> =
        (0..100).map(|index| (format!("f:field{index}"), json!({".": {}, "f:name": {}}))).collect();
    json!({
        "metadata": {
            "name": format!("{workload}-{number}"),
            "namespace": "ml",
            "uid": format!("00000000-0000-0000-0000-{number:012}"),
            "resourceVersion": "2",
            "creationTimestamp": now,
            "labels": {"app": workload, "pod-template-hash": "6d4b9"},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{workload}-6d4b9"), "uid": "0"}],
            "managedFields": [{"manager": "kubelet", "fieldsType": "FieldsV1", "fieldsV1": fields}],
        },
        "spec": {
            "nodeName": format!("node-{}", number % (PODS / 8)),
            "containers": [{"name": "main", "image": "vllm/vllm-openai:v0.11.0", "env": variables, "ports": [{"containerPort": 8000}]}],
        },
        "status": {
            "phase": "Pending",
            "containerStatuses": [{"name": "main", "state": {"running": {"startedAt": now + Duration::from_secs(step as u64)}}}],
        },
    })
}
