//! The incidents that ranks, roles, stale gauges and GPU faults open, and those that they must not.

use serde_json::Value;

use super::{Deployments, Served, histogram, rows};

const MODEL: &str = r#"model_name="m""#;

/// The endpoint must have exactly one incident, of this kind and severity.
async fn only(served: &Served, name: &str, kind: &str, severity: &str) -> Value {
    let incidents = served.incidents(name).await;
    let is_expected =
        incidents.len() == 1 && incidents[0]["kind"] == kind && incidents[0]["severity"] == severity;
    assert!(is_expected, "{name}: {incidents:#?}");
    incidents[0].clone()
}

#[track_caller]
fn assert_says(text: &Value, words: &str) {
    assert!(text.as_str().unwrap().contains(words), "{text}");
}

/// A vLLM engine with a steady load that completes 5 requests between scrapes.
fn engine(labels: &str, scrape: u64, running: f64, queued: f64) -> String {
    let requests = 5.0 * scrape as f64;
    let series = [
        ("num_requests_running", running),
        ("num_requests_waiting", queued),
        ("request_success_total", requests),
        ("generation_tokens_total", 100.0 * requests),
    ];
    rows("vllm:", &format!("{MODEL},{labels}"), &series)
}

#[tokio::test]
async fn an_imbalance_is_found_between_ranks_and_within_a_role() {
    let deployments = Deployments::with_cases(&["one-busy-rank", "starved-replica"]);
    let ranks = |first: f64, second: f64| {
        move |scrape| {
            engine("engine=\"0\"", scrape, 4.0, first) + &engine("engine=\"1\"", scrape, 4.0, second)
        }
    };
    deployments.add("vllm-ranks", &[&ranks(0.0, 20.0)]);
    deployments.add("all-ranks-queue", &[&ranks(18.0, 20.0)]);
    let worker = |role: &'static str, running, queued| {
        move |scrape| engine(&format!("dynamo_component=\"{role}\""), scrape, running, queued)
    };
    deployments.add("unlike-roles", &[&worker("prefill", 1.0, 0.0), &worker("decode", 4.0, 20.0)]);
    let served = deployments.serve();

    for name in ["one-busy-rank", "vllm-ranks"] {
        let incident = only(&served, name, "imbalance", "warning").await;
        assert_says(&incident["summary"], "rank 1");
        assert!(
            !incident.to_string().contains("--max-running-requests")
                && !incident.to_string().contains("--max-num-seqs"),
            "{incident}"
        );
    }
    served
        .assert_figures(
            "one-busy-rank",
            &[("fullest_rank_kv_cache_usage", 0.96), ("fullest_rank_queued", 9.0)],
        )
        .await;
    assert_says(&only(&served, "starved-replica", "imbalance", "warning").await["remedy"], "routing");
    for name in ["all-ranks-queue", "unlike-roles"] {
        assert_eq!(served.kinds(name).await, ["saturation"], "{name}");
    }
}

#[tokio::test]
async fn a_rank_or_a_prefill_server_that_gets_nothing_is_an_imbalance() {
    let deployments = Deployments::new();
    // Two ranks take turns at having the longer queue.
    deployments.add(
        "idle-rank",
        &[&|scrape| {
            let turn = (scrape / 12 % 2) as f64;
            engine("engine=\"0\"", scrape, 4.0, 8.0 + turn)
                + &engine("engine=\"1\"", 0, 0.0, 0.0)
                + &engine("engine=\"2\"", scrape, 4.0, 9.0 - turn)
                + &engine("engine=\"3\"", scrape, 4.0, 8.0)
        }],
    );
    let prefill = |load: f64| {
        move |scrape: u64| {
            let requests = load * scrape as f64;
            let series = [
                ("num_running_reqs", load),
                ("num_queue_reqs", load),
                ("num_requests_total", requests),
                ("prompt_tokens_total", 1000.0 * requests),
            ];
            rows("sglang:", r#"model_name="m",engine_type="prefill""#, &series)
        }
    };
    deployments.add("idle-prefill", &[&prefill(20.0), &prefill(0.0)]);
    let served = deployments.serve();
    for (name, words) in [("idle-rank", "idle"), ("idle-prefill", "no requests")] {
        let incidents = served.incidents(name).await;
        let imbalance = incidents.iter().find(|incident| incident["kind"] == "imbalance").expect(name);
        assert_says(&imbalance["summary"], words);
    }
}

#[tokio::test]
async fn frozen_gauges_are_a_warning_if_their_calls_have_ended_and_critical_otherwise() {
    // The engine works for 20 scrapes. Then its gauges stay at 4 running requests.
    let frozen = |hang_ups: f64, arrivals_per_scrape: f64| {
        move |scrape: u64| {
            let (worked, frozen_for) = (scrape.min(20), scrape.saturating_sub(20) as f64);
            let ended = 5.0 * worked as f64 + if scrape > 20 { hang_ups } else { 0.0 };
            let rendered = 5.0 * worked as f64 + arrivals_per_scrape * frozen_for;
            engine("engine=\"0\"", worked, 4.0, 0.0)
                + &rows("vllm:", MODEL, &[("request_render_duration_seconds_count", rendered)])
                + &rows(
                    "",
                    r#"handler="/v1/completions",method="POST",status="2xx""#,
                    &[("http_requests_total", ended)],
                )
        }
    };
    let deployments = Deployments::new();
    deployments.add("hung-up", &[&frozen(4.0, 0.0)]);
    deployments.add("hang", &[&frozen(0.0, 0.0)]);
    deployments.add("hang-with-new-requests", &[&frozen(4.0, 1.0)]);
    deployments.add(
        "only-timings-move",
        &[&|scrape| {
            rows("vllm:", MODEL, &[("num_requests_running", 4.0), ("prompt_tokens_total", 900.0)])
                + &histogram("vllm:inter_token_latency_seconds", MODEL, 100.0 * scrape as f64, 0.02)
        }],
    );
    let served = deployments.serve();
    assert_says(&only(&served, "hung-up", "stall", "warning").await["summary"], "stale");
    only(&served, "hang", "stall", "critical").await;
    only(&served, "hang-with-new-requests", "stall", "critical").await;
    assert_eq!(served.kinds("only-timings-move").await, [""; 0]);
}

#[tokio::test]
async fn the_worst_gpu_fault_is_the_one_reported() {
    let gpu = r#"UUID="GPU-a",gpu="0""#;
    // Each code is the last one for one scrape, from the tenth on.
    let in_turn = |codes: &'static [f64]| {
        move |scrape: u64| {
            let code =
                scrape.checked_sub(10).map_or(0.0, |place| codes[(place as usize).min(codes.len() - 1)]);
            rows("DCGM_FI_DEV_", gpu, &[("XID_ERRORS", code), ("GPU_TEMP", 50.0)])
        }
    };
    let deployments = Deployments::with_cases(&["xid-79-by-label"]);
    deployments.add("79-then-154", &[&in_turn(&[79.0, 154.0])]);
    deployments.add("46", &[&in_turn(&[46.0])]);
    deployments.add("154", &[&in_turn(&[154.0])]);
    deployments.add(
        "within-a-second",
        &[&|scrape| {
            let events = f64::from(scrape >= 10);
            let series = [(",xid=\"48\"", events), (",xid=\"63\"", events), (",xid=\"154\"", events)];
            rows("nvidia_smi_xid_errors_total", "uuid=\"a\"", &series)
        }],
    );
    deployments.add(
        "cannot-read-gpus",
        &[&|scrape| {
            let series =
                if scrape < 10 { ("temperature_gpu", 50.0) } else { ("xid_errors_total,xid=\"79\"", 1.0) };
            rows("nvidia_smi_", "uuid=\"a\"", &[series])
                + &format!("nvidia_smi_last_collect_success {}\n", u8::from(scrape < 10))
        }],
    );
    deployments.add(
        "counts-alone",
        &[&|scrape| rows("DCGM_EXP_XID_ERRORS_COUNT", gpu, &[(",xid=\"79\"", f64::from(scrape >= 10))])],
    );
    deployments.add(
        "remap",
        &[&|scrape| rows("DCGM_FI_DEV_", gpu, &[("ROW_REMAP_FAILURE", f64::from(scrape >= 10))])],
    );
    deployments
        .add("amd", &[&|scrape| rows("amd_gpu_", "gpu_id=\"0\"", &[("health", f64::from(scrape < 10))])]);
    let served = deployments.serve();
    for (name, words) in [
        ("xid-79-by-label", "XID 79"),
        ("79-then-154", "XID 79"),
        ("46", "XID 46"),
        ("154", "XID 154"),
        ("within-a-second", "XID 48"),
        ("cannot-read-gpus", "XID 79"),
        ("counts-alone", "XID 79"),
        ("remap", "remap"),
        ("amd", "health check"),
    ] {
        assert_says(&only(&served, name, "gpu", "critical").await["summary"], words);
    }
}
