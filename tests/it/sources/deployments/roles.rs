//! A request that passes through several replicas counts once, and look-alikes stay as they are.

use serde_json::Value;

use super::{Deployments, Served, assert_figures, histogram, rows};
use crate::support::{MockEngine, Server, eventually, run_err, run_ok, vllm_body};

/// A vLLM server that completes 3 requests between scrapes, each with a prompt of 1,000 tokens.
#[derive(Clone, Copy)]
struct Vllm {
    labels: &'static str,
    running: f64,
    output_each: f64,
    /// The tokens of each prompt that are found in the local cache, and that come from elsewhere.
    local_hits: f64,
    external_hits: f64,
}

const UNIFIED: Vllm = Vllm {
    labels: r#"model_name="m""#,
    running: 8.0,
    output_each: 200.0,
    local_hits: 0.0,
    external_hits: 0.0,
};
const ONE_TOKEN: Vllm = Vllm { running: 2.0, output_each: 1.0, ..UNIFIED };
const DECODE: Vllm = Vllm { external_hits: 1000.0, ..UNIFIED };

impl Vllm {
    fn reply(self) -> impl Fn(u64) -> String {
        move |scrape| {
            let requests = 3.0 * scrape as f64;
            let cached = self.local_hits + self.external_hits;
            let series = [
                ("num_requests_running", self.running),
                ("num_requests_waiting", 0.0),
                ("request_success_total", requests),
                ("generation_tokens_total", requests * self.output_each),
                ("prompt_tokens_total", requests * 1000.0),
                ("prompt_tokens_cached_total", requests * cached),
                ("prompt_tokens_by_source_total,source=\"local_compute\"", requests * (1000.0 - cached)),
                ("prompt_tokens_by_source_total,source=\"local_cache_hit\"", requests * self.local_hits),
                (
                    "prompt_tokens_by_source_total,source=\"external_kv_transfer\"",
                    requests * self.external_hits,
                ),
            ];
            rows("vllm:", self.labels, &series)
                + &histogram("vllm:time_to_first_token_seconds", self.labels, requests, 0.25)
        }
    }
}

fn frontend(scrape: u64) -> String {
    let (labels, requests) = (r#"model="m""#, 3.0 * scrape as f64);
    let series = [
        ("inflight_requests", 10.0),
        ("requests_total,status=\"success\"", requests),
        ("input_sequence_tokens_sum", requests * 1000.0),
        ("output_tokens_total", requests * 200.0),
    ];
    rows("dynamo_frontend_", labels, &series)
        + &histogram("dynamo_frontend_time_to_first_token_seconds", labels, requests, 0.6)
}

async fn by_role(served: &Served, name: &str) -> (Vec<String>, Vec<Value>) {
    let rows = served.summary(name, "by=role").await["rows"].as_array().unwrap().clone();
    (rows.iter().map(|row| row["role"].as_str().unwrap().to_owned()).collect(), rows)
}

#[tokio::test]
async fn prefill_and_decode_servers_are_inferred_and_count_each_request_once() {
    let deployments = Deployments::with_cases(&["vllm-prefill-decode"]);
    deployments.add(
        "reuse",
        &[
            &Vllm { local_hits: 400.0, ..ONE_TOKEN }.reply(),
            &Vllm { local_hits: 100.0, external_hits: 900.0, ..DECODE }.reply(),
        ],
    );
    let served = deployments.serve();
    let once = [
        ("requests_arrived", 360.0),
        ("requests_completed", 360.0),
        ("prompt_tokens", 360_000.0),
        ("prefill_tokens", 360_000.0),
        ("cached_tokens", 0.0),
        ("output_tokens", 72_000.0),
        ("tpot_mean_s", 0.04),
        ("ttft_mean_s", 0.94),
        ("e2e_mean_s", 8.9),
        ("running", 10.0),
    ];
    let whole = served.summary("vllm-prefill-decode", "").await;
    assert_figures(&whole, &once);
    assert!(whole["ttft_p95_s"].is_null() && whole["finished_length"].is_null(), "{whole}");
    assert_figures(&served.summary("vllm-prefill-decode", "by=model").await["rows"][0], &once);
    assert_figures(
        &served.summary("vllm-prefill-decode", "columns=cache_hit_ratio").await,
        &[("cache_hit_ratio", 0.0)],
    );
    assert_eq!(served.kinds("vllm-prefill-decode").await, [""; 0]);

    let (roles, rows) = by_role(&served, "vllm-prefill-decode").await;
    assert_eq!(roles, ["decode", "prefill"]);
    assert!(rows[0]["cache_hit_ratio"].is_null(), "a transfer is no cache hit: {}", rows[0]);
    assert_figures(&rows[0], &[("running", 8.0), ("ttft_mean_s", 0.04)]);
    assert_figures(&rows[1], &[("running", 2.0), ("ttft_mean_s", 0.9), ("requests_completed", 360.0)]);

    served.assert_figures("reuse", &[("cache_hit_ratio", 0.4), ("prefill_tokens", 216_000.0)]).await;
}

#[tokio::test]
async fn a_classifier_or_an_offloaded_cache_is_no_evidence_of_a_role() {
    let offloaded = Vllm { external_hits: 600.0, ..UNIFIED };
    let deployments = Deployments::new();
    deployments.add("classifier", &[&ONE_TOKEN.reply(), &UNIFIED.reply()]);
    deployments.add("offloaded", &[&DECODE.reply(), &offloaded.reply()]);
    deployments.add(
        "two-models",
        &[&Vllm { labels: r#"model_name="guard""#, ..ONE_TOKEN }.reply(), &DECODE.reply()],
    );
    deployments.add("unsure", &[&ONE_TOKEN.reply(), &offloaded.reply()]);
    let served = deployments.serve();
    for name in ["classifier", "offloaded", "two-models", "unsure"] {
        let whole = served.summary(name, "").await;
        assert_figures(&whole, &[("requests_completed", 720.0), ("ttft_mean_s", 0.25)]);
        assert_eq!(whole["warnings"].to_string().contains("`role = "), name == "unsure", "{name}: {whole}");
        assert_eq!(by_role(&served, name).await.0, ["unified"]);
    }
}

#[tokio::test]
async fn an_older_vllm_s_pair_is_inferred_from_its_external_hits_or_else_doubted() {
    // Releases before 0.16 count only lookups, and the earliest of them only those of the local cache.
    let older = |output_each: f64, external_hits: Option<f64>| {
        move |scrape: u64| {
            let requests = 3.0 * scrape as f64;
            let mut series = vec![
                ("request_success_total", requests),
                ("generation_tokens_total", requests * output_each),
                ("prompt_tokens_total", requests * 1000.0),
                ("prefix_cache_queries_total", requests * 1000.0),
                ("prefix_cache_hits_total", 0.0),
            ];
            series.extend(external_hits.map(|hits| ("external_prefix_cache_hits_total", requests * hits)));
            rows("vllm:", UNIFIED.labels, &series)
        }
    };
    let deployments = Deployments::new();
    deployments.add("pair", &[&older(1.0, Some(0.0)), &older(200.0, Some(1000.0))]);
    deployments.add("classifier", &[&older(1.0, Some(0.0)), &older(200.0, Some(0.0))]);
    deployments.add("unsure", &[&older(1.0, None), &older(200.0, None)]);
    let served = deployments.serve();
    for (name, requests) in [("pair", 360.0), ("classifier", 720.0), ("unsure", 720.0)] {
        let whole = served.summary(name, "").await;
        assert_figures(&whole, &[("requests_completed", requests), ("cached_tokens", 0.0)]);
        assert_eq!(whole["warnings"].to_string().contains("`role = "), name == "unsure", "{name}: {whole}");
    }
}

#[tokio::test]
async fn a_failure_on_either_of_sglang_s_servers_counts_once() {
    // Its transfers begin to fail after `delay` scrapes.
    let server = |role: &'static str, completed: u64, failed: u64, delay: u64| {
        move |scrape: u64| {
            let series = [
                ("num_running_reqs", 2.0),
                ("num_requests_total", (completed * scrape) as f64),
                ("prompt_tokens_total", (1000 * completed * scrape) as f64),
                ("num_bootstrap_failed_reqs_total", (failed * scrape.saturating_sub(delay)) as f64),
            ];
            rows("sglang:", &format!("model_name=\"m\",engine_type=\"{role}\""), &series)
        }
    };
    let deployments = Deployments::new();
    deployments.add("on-prefill", &[&server("prefill", 4, 2, 0), &server("decode", 4, 0, 0)]);
    deployments.add("on-both", &[&server("prefill", 4, 2, 0), &server("decode", 4, 2, 3)]);
    deployments.add("rare", &[&server("prefill", 4000, 2, 0)]);
    let served = deployments.serve();
    for (name, kinds) in [("on-prefill", &["errors"][..]), ("on-both", &["errors"][..]), ("rare", &[][..])] {
        served.assert_figures(name, &[("requests_5xx", 240.0), ("kv_transfers_failed", 240.0)]).await;
        assert_eq!(served.kinds(name).await, kinds, "{name}");
    }
}

#[tokio::test]
async fn dynamo_s_frontend_counts_the_requests_and_its_workers_give_the_load() {
    let prefill = Vllm { labels: r#"model_name="m",dynamo_component="prefill""#, ..ONE_TOKEN };
    let decode = Vllm { labels: r#"model_name="m",dynamo_component="backend""#, ..DECODE };
    let deployments = Deployments::new();
    deployments.add("dynamo", &[&frontend, &prefill.reply(), &decode.reply()]);
    deployments.add("workers-alone", &[&prefill.reply(), &decode.reply()]);
    deployments.add("unlabelled", &[&frontend, &UNIFIED.reply()]);
    let served = deployments.serve();
    let once = [
        ("requests_completed", 360.0),
        ("output_tokens", 72_000.0),
        ("cached_tokens", 0.0),
        ("running", 10.0),
        ("replicas", 2.0),
    ];
    for (name, ttft) in [("dynamo", 0.6), ("workers-alone", 0.5)] {
        served.assert_figures(name, &once).await;
        served.assert_figures(name, &[("ttft_mean_s", ttft), ("prompt_tokens", 360_000.0)]).await;
    }
    assert_eq!(by_role(&served, "dynamo").await.0, ["decode", "frontend", "prefill"]);
    assert!(served.summary("unlabelled", "").await["warnings"].to_string().contains("`role` key"));
}

#[tokio::test]
async fn sglang_s_roles_are_split_whether_or_not_a_gateway_joins_them() {
    let server = |role: &'static str, running: f64| {
        move |scrape: u64| {
            let labels = format!("model_name=\"m\",engine_type=\"{role}\",worker_addr=\"{role}\"");
            let requests = 3.0 * scrape as f64;
            let series = [
                ("num_running_reqs", running),
                ("num_requests_total", requests),
                ("prompt_tokens_total", requests * 1000.0),
            ];
            rows("sglang:", &labels, &series)
        }
    };
    let (prefill, decode) = (server("prefill", 2.0), server("decode", 8.0));
    let deployments = Deployments::new();
    deployments.add("direct", &[&prefill, &decode]);
    deployments.add("gateway", &[&|scrape| prefill(scrape) + &decode(scrape)]);
    let served = deployments.serve();
    for name in ["direct", "gateway"] {
        served.assert_figures(name, &[("requests_completed", 360.0), ("prompt_tokens", 360_000.0)]).await;
        let (roles, rows) = by_role(&served, name).await;
        assert_eq!(roles, ["decode", "prefill"], "{name}");
        assert_eq!(
            [&rows[0]["running"], &rows[1]["running"]].map(Value::as_f64),
            [Some(8.0), Some(2.0)],
            "{name}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_role_key_gives_a_replica_its_role() {
    let (prefill, decode) =
        (MockEngine::start(vllm_body(0, 1)).await, MockEngine::start(vllm_body(0, 1)).await);
    let folder = tempfile::TempDir::new().unwrap();
    let config = folder.path().join("inferscope.toml");
    let target = |engine: &MockEngine, role| {
        format!("[[endpoint.target]]\nurl = '{}'\ninterval = '1s'\nrole = '{role}'\n", engine.url())
    };
    let serve = ["serve", "--config", config.to_str().unwrap()];
    let write = |first_role| {
        std::fs::write(
            &config,
            format!(
                "[[endpoint]]\nname = 'chat'\n{}{}",
                target(&prefill, first_role),
                target(&decode, "decode")
            ),
        )
        .unwrap();
    };
    write("both");
    assert!(run_err(folder.path(), &serve).contains("write prefill, decode or unified"));

    write("Prefill");
    let server = Server::start(folder.path(), &serve);
    for engine in [&prefill, &decode] {
        engine.scraped().await;
        engine.set(200, vllm_body(7, 1));
    }
    let summary =
        async |parameters| server.json(&format!("/api/v1/endpoints/chat/summary?{parameters}")).await;
    eventually("both roles' requests", async || {
        let rows = summary("by=role").await["rows"].clone();
        (0..2).all(|role| rows[role]["requests_completed"].as_f64() == Some(7.0)).then_some(())
    })
    .await;
    assert_figures(&summary("").await, &[("requests_completed", 7.0), ("prompt_tokens", 700.0)]);
    assert!(server.text("/endpoints/chat?by=role").await.contains("By role"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_workers_of_sglang_s_gateway_are_found_on_its_api_port() {
    let workers = axum::routing::get(async || "sglang_num_running_reqs{worker_addr=\"a\"} 2\n");
    let gateway = MockEngine::start_with(0, "", axum::Router::new().route("/engine_metrics", workers)).await;
    gateway.set(404, "");
    let folder = tempfile::TempDir::new().unwrap();
    let report: Value =
        serde_json::from_str(&run_ok(folder.path(), &["check", &gateway.url(), "--json"])).unwrap();
    assert_eq!(report["dialect"], "sglang");
}
