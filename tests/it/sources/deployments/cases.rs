//! Each recording in `tests/cases` gives its right reading, through the binary.

use super::{Deployments, assert_figures};

#[tokio::test]
async fn requests_and_their_failures_are_counted() {
    let served = Deployments::with_cases(&[
        "ray-counters-without-total",
        "vllm-refusals",
        "vllm-token-route",
        "sglang-failed-streams",
        "dynamo-overload",
        "lmdeploy-failures",
        "triton-ensemble",
    ])
    .serve();
    let ray = served.summary("ray-counters-without-total", "").await;
    assert_figures(&ray, &[("requests_completed", 900.0), ("output_tokens", 180_000.0)]);
    assert!(ray["requests_5xx"].is_null(), "Ray serves HTTP, so vLLM cannot show errors: {ray}");
    assert_eq!(served.kinds("ray-counters-without-total").await, [""; 0]);

    served
        .assert_figures(
            "vllm-refusals",
            &[("qps", 20.0), ("requests_5xx", 6000.0), ("requests_refused", 6000.0)],
        )
        .await;
    served.assert_figures("vllm-token-route", &[("qps", 10.0)]).await;
    served
        .assert_figures("sglang-failed-streams", &[("requests_5xx", 2000.0), ("kv_transfers_failed", 2000.0)])
        .await;
    served.assert_figures("dynamo-overload", &[("requests_5xx", 5000.0), ("requests_4xx", 0.0)]).await;
    served.assert_figures("lmdeploy-failures", &[("requests_5xx", 5000.0)]).await;
    let in_ensemble = [
        ("queued", 200.0),
        ("queue_time_mean_s", 5.0),
        ("requests_5xx", 6000.0),
        ("requests_completed", 6000.0),
    ];
    served.assert_figures("triton-ensemble", &in_ensemble).await;
    for name in ["sglang-failed-streams", "dynamo-overload", "lmdeploy-failures"] {
        assert_eq!(served.kinds(name).await, ["errors"], "{name}");
    }
}

#[tokio::test]
async fn load_is_read_from_all_its_places_and_stale_gauges_open_nothing() {
    let served =
        Deployments::with_cases(&["sglang-decode-queues", "vllm-kv-per-pid", "trtllm-idle", "vllm-router"])
            .serve();
    served.assert_figures("sglang-decode-queues", &[("queued_max", 30.0)]).await;
    assert_eq!(served.kinds("sglang-decode-queues").await, ["stall"]);
    served.assert_figures("vllm-kv-per-pid", &[("kv_cache_usage", 0.97)]).await;
    assert!(served.kinds("vllm-kv-per-pid").await.contains(&"kv_pressure".to_owned()));
    assert_eq!(served.kinds("trtllm-idle").await, [""; 0]);

    let router = served.summary("vllm-router", "").await;
    assert!(router["requests_completed"].is_null() && router["running"].is_null(), "{router}");
    assert_eq!(served.kinds("vllm-router").await, [""; 0]);
}

#[tokio::test]
async fn impossible_values_are_not_kept() {
    let served = Deployments::with_cases(&[
        "vllm-retried-cache-hits",
        "vllm-embeddings",
        "past-the-last-bucket",
        "dcgm-impossible-reading",
        "amd-blank-labels",
    ])
    .serve();
    served
        .assert_figures("vllm-retried-cache-hits", &[("cached_tokens", 30_000.0), ("cache_hit_ratio", 0.25)])
        .await;

    let embeddings = served.summary("vllm-embeddings", "").await;
    assert_figures(
        &embeddings,
        &[("output_length_p50_tokens", 0.0), ("output_length_p99_tokens", 0.0), ("qps", 8.0)],
    );
    assert!(embeddings["tpot_p50_s"].is_null(), "{embeddings}");

    let slow = served.summary("past-the-last-bucket", "").await;
    assert_figures(&slow, &[("e2e_p99_low_s", 60.0)]);
    assert!(slow["e2e_p99_high_s"].is_null(), "{slow}");

    let sensor = [("gpu_temperature_c", 58.0), ("gpu_temperature_max_c", 58.0), ("impossible_readings", 1.0)];
    served.assert_figures("dcgm-impossible-reading", &sensor).await;
    served.assert_figures("amd-blank-labels", &[("gpu_utilization", 0.35), ("gpu_power_w", 210.0)]).await;
}
