//! Exact counts and fair scheduling, through the binary.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use inferscope::signal::{Millis, UnixMs};

use super::{comes_up, error_of, reaches, serve, serve_config, summary, targets};
use crate::support::{MockEngine, Process, Server, eventually, free_port, inferscope, vllm_body};

#[tokio::test(flavor = "multi_thread")]
async fn counts_survive_failed_scrapes_and_restarts_of_either_side() {
    let data = tempfile::tempdir().unwrap();
    let engine = MockEngine::start(vllm_body(1000, 1)).await;
    let target = format!("e={}", engine.url());
    let server = serve(data.path(), &[&target]);
    engine.scraped().await;

    engine.set(200, vllm_body(1007, 1));
    reaches(&server, "e", "requests_completed", 7.0).await;
    engine.set(503, "");
    engine.scraped().await;
    engine.set(200, vllm_body(1020, 1));
    reaches(&server, "e", "requests_completed", 20.0).await;
    engine.set(200, vllm_body(3, 2));
    reaches(&server, "e", "requests_completed", 23.0).await;

    drop(server);
    engine.set(200, vllm_body(50, 2));
    let server = serve(data.path(), &[&target]);
    let total = reaches(&server, "e", "requests_completed", 70.0).await;
    for (column, expected) in
        [("prompt_tokens", 7000.0), ("output_tokens", 700.0), ("ttft_count", 70.0), ("restarts", 1.0)]
    {
        assert_eq!(total[column].as_f64(), Some(expected), "{column}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_is_down_at_start_is_picked_up() {
    let (data, port) = (tempfile::tempdir().unwrap(), free_port());
    let server = serve(data.path(), &[&format!("e=127.0.0.1:{port}")]);
    assert!(error_of(&server, "e").await.contains("refused"));
    assert!(server.text("/endpoints/e").await.to_lowercase().contains("connection refused"));
    assert!(server.process.log().to_lowercase().contains("connection refused"));

    let engine = MockEngine::start_with(port, vllm_body(500, 1), Router::new()).await;
    assert_eq!(comes_up(&server, "e").await["dialect"], "vllm");
    engine.set(200, vllm_body(502, 1));
    reaches(&server, "e", "requests_completed", 2.0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hung_target_is_never_scraped_twice_at_once_and_delays_no_other() {
    let data = tempfile::tempdir().unwrap();
    let requests = Arc::new(AtomicUsize::new(0));
    let seen = requests.clone();
    let hang = get(async move || {
        seen.fetch_add(1, SeqCst);
        std::future::pending::<()>().await
    });
    let engine = MockEngine::start_with(0, vllm_body(0, 1), Router::new().route("/hung/metrics", hang)).await;
    let (hung, quick) = (format!("hung={}/hung/metrics", engine.url()), format!("quick={}", engine.url()));
    let _server = serve(data.path(), &["--timeout", "10m", &hung, &quick]);
    eventually("ten scrapes", async || (engine.hits() >= 10 && requests.load(SeqCst) > 0).then_some(()))
        .await;
    assert_eq!(requests.load(SeqCst), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn our_own_suspension_is_no_downtime() {
    let data = tempfile::tempdir().unwrap();
    let (release, held) = tokio::sync::watch::channel(true);
    let waiting = Arc::new(AtomicUsize::new(0));
    let seen = waiting.clone();
    let gated = get(async move || {
        let mut held = held.clone();
        let was_open = *held.borrow();
        seen.fetch_add(usize::from(!was_open), SeqCst);
        held.wait_for(|open| *open).await.unwrap();
        vllm_body(if seen.load(SeqCst) == 0 { 0 } else { 9 }, 1)
    });
    let engine = MockEngine::start_with(0, "", Router::new().route("/gated/metrics", gated)).await;
    let server = serve(data.path(), &["--timeout", "3s", &format!("e={}/gated/metrics", engine.url())]);
    comes_up(&server, "e").await;

    // Stopped in the middle of a scrape, for longer than its timeout.
    release.send_replace(false);
    eventually("a scrape in flight", async || (waiting.load(SeqCst) > 0).then_some(())).await;
    server.process.signal("STOP");
    tokio::time::sleep(Duration::from_secs(6)).await;
    release.send_replace(true);
    server.process.signal("CONT");
    assert_eq!(reaches(&server, "e", "requests_completed", 9.0).await["up"].as_f64(), Some(1.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_exporter_serves_two_endpoints_with_one_scrape() {
    let data = tempfile::tempdir().unwrap();
    let exporter = MockEngine::start(
        "DCGM_FI_DEV_POWER_USAGE{gpu=\"0\",UUID=\"GPU-aa\"} 100\nDCGM_FI_DEV_POWER_USAGE{gpu=\"1\",UUID=\"GPU-bb\"} 250\n",
    )
    .await;
    let endpoint = |name: &str, gpu: u32| {
        let url = exporter.url();
        format!(
            "[[endpoint]]\nname = '{name}'\n[[endpoint.target]]\nurl = '{url}'\nselect = {{ gpu = [{gpu}] }}\ninterval = '1h'\n"
        )
    };
    let server = serve_config(data.path(), &(endpoint("a", 0) + &endpoint("b", 1)));
    reaches(&server, "a", "gpu_power_w", 100.0).await;
    reaches(&server, "b", "gpu_power_w", 250.0).await;
    assert_eq!(exporter.hits(), 1);
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
#[tokio::test(flavor = "multi_thread")]
async fn an_engine_on_loopback_gets_this_hosts_memory() {
    let data = tempfile::tempdir().unwrap();
    let engine = MockEngine::start(vllm_body(0, 1)).await;
    let server = serve(data.path(), &[&format!("e={}", engine.url())]);
    let has_host = |summary: &serde_json::Value| summary["memory_usage"].is_number();
    let host = eventually("this host", async || Some(summary(&server, "e").await).filter(has_host)).await;

    let total_bytes = host["memory_bytes"].as_f64().unwrap() / host["memory_usage"].as_f64().unwrap();
    assert!((total_bytes / installed_memory_bytes() - 1.0).abs() < 0.01);
    assert!((0.0..=1.0).contains(&host["cpu_usage"].as_f64().unwrap()));
    assert_eq!(host["replicas"].as_f64(), Some(1.0));
    assert_eq!(targets(&server, "e").await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Linux's unshare"]
async fn a_host_that_cannot_be_read_has_no_figures_and_not_zeros() {
    let (data, engine) = (tempfile::tempdir().unwrap(), MockEngine::start(vllm_body(0, 1)).await);
    let mut command = std::process::Command::new("unshare");
    command.args(["-Urm", "sh", "-c", "mount -t tmpfs empty /proc && exec \"$@\"", "sh"]);
    command.arg(inferscope().get_program()).args([
        "serve",
        "--interval",
        "1s",
        &format!("e={}", engine.url()),
    ]);
    let server = Server::from_command(command.env("INFERSCOPE_DATA", data.path()));
    // This host is sampled every second, so by now it has been sampled several times.
    eventually("six scrapes", async || (engine.hits() >= 6).then_some(())).await;
    let host = summary(&server, "e").await;
    for column in ["cpu_usage", "cpu_cores", "memory_bytes", "memory_usage"] {
        assert_eq!(host.get(column), Some(&serde_json::Value::Null), "{column}");
    }
}

fn installed_memory_bytes() -> f64 {
    if cfg!(target_os = "macos") {
        let output =
            std::process::Command::new("/usr/sbin/sysctl").args(["-n", "hw.memsize"]).output().unwrap();
        return String::from_utf8(output.stdout).unwrap().trim().parse().unwrap();
    }
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    meminfo.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs prometheus-node-exporter"]
async fn a_real_node_exporter_replaces_this_host() {
    let (data, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
    let _exporter = Process::spawn(std::process::Command::new("prometheus-node-exporter").args([
        &format!("--web.listen-address={address}"),
        "--collector.disable-defaults",
        "--collector.cpu",
        "--collector.meminfo",
    ]));
    let engine = MockEngine::start(vllm_body(0, 1)).await;
    let server = serve(data.path(), &[&format!("e={address}"), &format!("e={}", engine.url())]);
    assert_eq!(comes_up(&server, "e").await["dialect"], "node");
    let from = UnixMs::now() + Millis::SECOND;
    let route = format!("/api/v1/endpoints/e/summary?from={from}&to=now%2B1h");
    let host = eventually("three seconds of the host", async || {
        let is_long_enough = (UnixMs::now() - from).as_seconds() > 3.0;
        Some(server.json(&route).await).filter(|host| is_long_enough && host["cpu_usage"].is_number())
    })
    .await;

    // Were this host's memory added to the exporter's, the total would be twice what is installed.
    let total_bytes = host["memory_bytes"].as_f64().unwrap() / host["memory_usage"].as_f64().unwrap();
    assert!((total_bytes / installed_memory_bytes() - 1.0).abs() < 0.01, "{host}");
    assert!((0.0..=1.0).contains(&host["cpu_usage"].as_f64().unwrap()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_balancer_that_pins_each_connection_is_noticed() {
    let data = tempfile::tempdir().unwrap();
    let replicas = [MockEngine::start(vllm_body(5000, 1)).await, MockEngine::start(vllm_body(9000, 2)).await];
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, behind) = (listener.local_addr().unwrap(), [replicas[0].address, replicas[1].address]);
    tokio::spawn(async move {
        for replica in behind.into_iter().cycle() {
            let (mut client, _) = listener.accept().await.unwrap();
            let mut replica = tokio::net::TcpStream::connect(replica).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut replica).await });
        }
    });
    let server = serve(data.path(), &[&format!("e={address}")]);
    assert!(error_of(&server, "e").await.contains("replica"));
    replicas[0].scraped().await;
    replicas[0].scraped().await;
    let total = summary(&server, "e").await;
    assert_eq!(total["requests_completed"].as_f64().unwrap_or(0.0), 0.0, "neither replica served a request");
}
