//! This host's GPUs, through a constructed NVML library.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{MockEngine, Server, eventually, inferscope, repository, vllm_body};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Linux and cc"]
async fn each_gpu_is_read_alone_and_a_lost_one_is_an_incident() {
    let (data, library) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-o"]).arg(library.path().join("libnvidia-ml.so.1"));
    assert!(compile.arg(repository().join("tests/it/collect/nvml.c")).status().unwrap().success());
    let engine = MockEngine::start(vllm_body(0, 1)).await;
    let mut serve = inferscope();
    serve.args(["serve", "--interval", "1s", &format!("e={}", engine.url())]);
    let server = Server::from_command(
        serve.env("INFERSCOPE_DATA", data.path()).env("LD_LIBRARY_PATH", library.path()),
    );

    let both_raised_an_xid = async || {
        let summary = server.json("/api/v1/endpoints/e/summary?by=gpu").await;
        let rows = summary["rows"].as_array()?.clone();
        (rows.len() == 2 && rows.iter().all(|row| row["gpu_xid_events"] == 1)).then_some(rows)
    };
    let gpus = eventually("two XID events", both_raised_an_xid).await;
    let expected = json!({
        "gpu_utilization": 0.87, "gpu_memory_bytes": 20_u64 << 30, "gpu_memory_usage": 0.25,
        "gpu_temperature_c": 71, "gpu_power_w": 312.5, "gpu_clock_mhz": 1755,
    });
    for (column, value) in expected.as_object().unwrap() {
        assert_eq!([&gpus[0][column], &gpus[1][column]], [value; 2], "{column}");
    }
    let names_the_bus = |incident: &Value| incident["summary"].as_str().unwrap().contains("79");
    eventually("the lost GPU's incident", async || {
        let found = server.json("/api/v1/endpoints/e/incidents").await;
        found["incidents"].as_array()?.iter().any(names_the_bus).then_some(())
    })
    .await;
}
