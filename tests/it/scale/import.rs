//! `import --prometheus`, from real servers that scraped loopback engines.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use inferscope::signal::UnixMs;
use tempfile::TempDir;

use super::servers::Service;
use super::wait_for_completed;
use crate::support::{MockEngine, Server, eventually, run_err, run_ok, scrapes, vllm_body};

/// Target labels as Kubernetes adds them, one of which clashes with an engine's own.
fn scrape_config(address: impl std::fmt::Display, path: &str) -> String {
    format!(
        "scrape_configs:\n- job_name: vllm\n  scrape_interval: 200ms\n  scrape_timeout: 200ms\n  metrics_path: {path}\n  \
         static_configs:\n  - targets: ['{address}']\n    labels: {{pod: vllm-0, handler: web}}\n"
    )
}

fn import(data: &Path, server: &Service, more: &[&str]) -> String {
    run_ok(data, &[&["import", "chat", "--prometheus", &server.url, "--match", "{job=vllm}"], more].concat())
}

fn exported(data: &Path, column: &str) -> f64 {
    let csv = run_ok(data, &["export", "chat", "--from", "now-1h", "--step", "1s", "--columns", column]);
    csv.lines().filter_map(|row| row.rsplit(',').next()?.parse::<f64>().ok()).sum()
}

/// The increases in the samples that the server holds, a fall being a restart from zero.
async fn held(server: &Service, selector: &str, until: UnixMs) -> f64 {
    let number = |value: &serde_json::Value| value.as_str().unwrap().parse::<f64>().unwrap();
    let up = server.query("up[1h]").await.remove(0);
    let baseline_s =
        up["values"].as_array().unwrap().iter().find(|point| number(&point[1]) == 1.0).unwrap()[0].clone();
    let mut total = 0.0;
    for series in server.query(&format!("{selector}[1h]")).await {
        let mut previous = 0.0;
        for point in series["values"].as_array().unwrap().iter().filter(|point| number(&point[1]).is_finite())
        {
            let value = number(&point[1]);
            if point[0] != baseline_s && (point[0].as_f64().unwrap() * 1000.0).round() < until.0 as f64 {
                total += if value < previous { value } else { value - previous };
            }
            previous = value;
        }
    }
    total
}

/// Every sixth scrape of a real vLLM that was overloaded, killed and started again.
async fn imports_what_it_holds(start: impl AsyncFn(&str) -> Service) {
    let recording: Vec<_> = scrapes("vllm-overload").into_iter().step_by(6).collect();
    let (length, served) = (recording.len(), Arc::new(AtomicUsize::new(0)));
    let turn = served.clone();
    let replay = get(async move || {
        let scrape = &recording[turn.fetch_add(1, Ordering::SeqCst).min(length - 1)];
        (StatusCode::from_u16(scrape.status).unwrap_or(StatusCode::BAD_GATEWAY), scrape.body.clone())
    });
    let engine = MockEngine::start_with(0, "", Router::new().route("/replay", replay)).await;
    let server = start(&scrape_config(engine.address, "/replay")).await;
    let reached = async |turns| {
        eventually("the replay", async || (served.load(Ordering::SeqCst) > turns).then(UnixMs::now)).await
    };
    let (early, late, end) =
        (reached(length / 4).await, reached(length / 2).await, reached(length + 1).await);
    let settled = format!("timestamp(up) > {}", end.0 / 1000 + 3);
    eventually("the last samples", async || server.number(&settled).await).await;

    // The middle first, then the rest on both sides of it, and then all of it again.
    let (data, [early, late, to]) =
        (TempDir::new().unwrap(), [early, late, end].map(|moment| moment.to_string()));
    import(data.path(), &server, &["--from", &early, "--to", &late]);
    import(data.path(), &server, &["--from", "2020-01-01", "--to", &to]);
    assert!(import(data.path(), &server, &["--from", "now-1h", "--to", &to]).starts_with("0 new scrapes"));
    let columns = [
        ("output_tokens", "vllm:generation_tokens_total"),
        ("prompt_tokens", "vllm:prompt_tokens_total"),
        ("ttft_count", "vllm:time_to_first_token_seconds_count"),
        ("requests_completed", "vllm:e2e_request_latency_seconds_count"),
    ];
    for (column, selector) in columns {
        let wanted = held(&server, selector, end).await;
        assert!(wanted > 0.0, "{selector}");
        assert_eq!(exported(data.path(), column), wanted, "{column}");
    }
    assert_eq!(exported(data.path(), "restarts"), 1.0);

    let nothing = ["import", "chat", "--prometheus", &server.url, "--match", "job=other", "--from", "now-1h"];
    assert!(run_err(data.path(), &nothing).contains("matches no engine"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs prometheus"]
async fn gives_the_totals_that_prometheus_holds() {
    imports_what_it_holds(Service::prometheus).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs victoria-metrics"]
async fn gives_the_totals_that_victoria_metrics_holds() {
    imports_what_it_holds(Service::victoria_metrics).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs prometheus"]
async fn counts_nothing_twice_that_we_scraped_under_another_name() {
    let (engine, data) = (MockEngine::start(vllm_body(0, 1)).await, TempDir::new().unwrap());
    let prometheus = Service::prometheus(&scrape_config(engine.address, "/metrics")).await;
    let serve = async |requests: u64| {
        let refused = r#"http_requests_total{handler="/v1/completions",method="POST",status="4xx"}"#;
        engine.set(200, format!("{}{refused} {requests}\n", vllm_body(requests, 1)));
        let seen = format!("vllm:request_success_total == {requests}");
        eventually("Prometheus's scrape", async || prometheus.number(&seen).await).await;
    };
    serve(0).await;
    serve(5).await;
    let target = format!("chat=localhost:{}", engine.address.port());
    let server = Server::start(data.path(), &["serve", &target, "--interval", "1s"]);
    super::wait_for_targets_up(&server, "chat", 1).await;
    serve(12).await;
    wait_for_completed(&server, "chat", 7).await;

    assert!(import(data.path(), &prometheus, &["--from", "now-1h"]).contains("left out"));
    assert_eq!(exported(data.path(), "requests_completed"), 12.0);
    assert_eq!(exported(data.path(), "requests_4xx"), 12.0, "its `handler` was displaced by the target's");
}
