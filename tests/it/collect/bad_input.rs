//! Each way of failing gets its cause and its remedy.

use std::io::Write;

use axum::Router;
use axum::http::StatusCode;
use axum::response::{Html, Redirect};
use axum::routing::get;

use super::{comes_up, error_of, serve};
use crate::support::{MockEngine, free_port, run, run_err, run_ok, vllm_body};

const FOREIGN_TEXT: &str = "foreign-body-marker";

fn gzip_bomb() -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&vec![b'#'; 40 << 20]).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_gives_no_metrics_says_why() {
    let data = tempfile::tempdir().unwrap();
    let elsewhere = MockEngine::start(vllm_body(0, 1)).await;
    let (bomb, redirect) = (gzip_bomb(), Redirect::temporary(&format!("{}/metrics", elsewhere.url())));
    let routes = Router::new()
        .route("/locked/metrics", get(async || (StatusCode::UNAUTHORIZED, FOREIGN_TEXT)))
        .route("/html/metrics", get(async || Html(format!("<!doctype html><html>{FOREIGN_TEXT}</html>"))))
        .route("/other/metrics", get(async || "foreign_body_marker 1\n"))
        .route("/moved/metrics", get(async move || redirect))
        .route("/bomb/metrics", get(async move || ([("content-encoding", "gzip")], bomb)));
    let engine = MockEngine::start_with(0, "", routes).await;
    let cases = [
        ("locked", "token"),
        ("absent", "--enable-metrics"),
        ("html", "HTML"),
        ("other", "map"),
        ("moved", "redirect"),
    ];
    let arguments = cases.map(|(name, _)| format!("{name}={}/{name}/metrics?key=query-secret", engine.url()));
    let server = serve(data.path(), &arguments.each_ref().map(String::as_str));
    for (name, expected) in cases {
        let error = error_of(&server, name).await;
        assert!(error.contains(expected), "{name}: {error}");
        let seen = server.text(&format!("/endpoints/{name}")).await + &server.process.log();
        assert!(!seen.contains(FOREIGN_TEXT) && !seen.contains("query-secret"), "{name}");
        let checked = run_err(data.path(), &["check", &format!("{}/{name}/metrics", engine.url())]);
        assert!(checked.contains(expected), "{name}: {checked}");
    }
    assert_eq!(elsewhere.hits(), 0, "a redirect to another port is not followed");
    assert!(run_err(data.path(), &["check", &format!("{}/bomb/metrics", engine.url())]).contains("32 MiB"));
}

#[tokio::test(flavor = "multi_thread")]
async fn check_names_the_cause_when_nothing_answers() {
    let data = tempfile::tempdir().unwrap();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let plain = MockEngine::start("").await;
    for (target, expected) in [
        (format!("127.0.0.1:{}", free_port()), "connection refused"),
        (format!("https://{}", plain.address), "write http://"),
        ("./metrics.prom".to_owned(), "cannot read ./metrics.prom"),
        ("ftp://127.0.0.1".to_owned(), "http:// or https://"),
    ] {
        let message = run_err(data.path(), &["check", &target]);
        assert!(message.contains(expected), "{target}: {message}");
    }
    let message =
        run_err(data.path(), &["check", &silent.local_addr().unwrap().to_string(), "--timeout", "200ms"]);
    assert!(message.contains("timed out after 200ms"), "{message}");
}

#[tokio::test(flavor = "multi_thread")]
async fn ollama_is_told_plainly_and_trtllm_is_found_on_its_own_route() {
    let data = tempfile::tempdir().unwrap();
    let ollama =
        MockEngine::start_with(0, "", Router::new().route("/", get(async || "Ollama is running"))).await;
    ollama.set(404, "404 page not found");
    assert!(run_err(data.path(), &["check", &ollama.url()]).contains("Ollama, which exports no metrics"));

    let metrics = get(async || "trtllm_num_requests_running{model_name=\"m\",engine_type=\"pytorch\"} 2\n");
    let trtllm = MockEngine::start_with(0, "[]", Router::new().route("/prometheus/metrics", metrics)).await;
    let server = serve(data.path(), &[&format!("e={}", trtllm.url())]);
    assert_eq!(comes_up(&server, "e").await["dialect"], "trtllm");
    assert_eq!(trtllm.hits(), 1, "reading its /metrics drains the statistics that others may want");
}

#[test]
fn check_reads_a_saved_reply_or_a_recording() {
    let data = tempfile::tempdir().unwrap();
    let file = data.path().join("saved reply.txt");
    let check = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        let output = run(data.path(), &["check", file.to_str().unwrap(), "--json"]);
        (output.status.code(), serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap())
    };
    let body = vllm_body(3, 1);
    let (status, clean) = check(body.as_bytes());
    assert_eq!((status, &clean["dialect"]), (Some(0), &"vllm".into()));
    assert_eq!(clean["samples"], body.lines().count());
    let from_powershell = format!("\u{feff}{}", body.replace('\n', "\r\n"));
    assert_eq!(
        check(&from_powershell.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).1,
        clean
    );

    let (status, unknown) = check(b"some_other_series 1\n");
    assert_eq!((status, &unknown["dialect"]), (Some(1), &"unknown".into()));
    assert!(
        run_ok(data.path(), &["check", &crate::support::recording_path("llamacpp")]).contains("llamacpp")
    );
}

#[test]
fn a_port_in_use_is_named_with_the_flag_that_changes_it() {
    let data = tempfile::tempdir().unwrap();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for host in ["127.0.0.1", "0.0.0.0"] {
        let address = format!("{host}:{}", taken.local_addr().unwrap().port());
        let message = run_err(data.path(), &["serve", "--listen", &address]);
        assert!(
            message.contains(&format!("{address} is already in use")) && message.contains("--listen"),
            "{message}"
        );
    }
}
