//! The tap, through the binary and real sockets. Ollama's replies are real, and the others are constructed.

use std::io::Write;
use std::process::Command;
use std::time::Duration;

use axum::Router;
use axum::extract::WebSocketUpgrade;
use axum::response::Response;
use axum::routing::{get, post};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::engine::{Tapped, assert_has, records, serve_with_tap, serve_with_tap_as};
use super::ollama;
use super::replies::{CHAT, MESSAGES, RESPONSES};
use crate::support::{MockEngine, Server, client, eventually, free_port, inferscope, run_err, vllm_body};

const CHAT_ROUTE: &str = "/v1/chat/completions";
const EVENTS: &str = "text/event-stream";
const STREAM: &str = r#"{"model":"asked","stream":true,"stream_options":{"include_usage":true}}"#;
const WHOLE: &str = r#"{"model":"m","choices":[{"index":0,"finish_reason":"stop"}],"usage":{"prompt_tokens":100,"completion_tokens":10}}"#;

async fn plain() -> Tapped {
    Tapped::start(None, Router::new(), &[]).await
}

fn events() -> Vec<&'static str> {
    CHAT.split_inclusive("\n\n").collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_api_passes_unchanged_and_is_recorded() {
    let tapped = plain().await;
    let embedding = format!(
        r#"{{"data":[{{"embedding":[{}0]}}],"usage":{{"prompt_tokens":8}}}}"#,
        "0.125,".repeat(300_000)
    );
    let cases: [(&str, u16, &str, Vec<u8>, Value); 7] = [
        (
            CHAT_ROUTE,
            200,
            EVENTS,
            CHAT.into(),
            json!({"model": "m", "prompt_tokens": 90, "cached_tokens": 64, "output_tokens": 7}),
        ),
        (
            "/v1/messages",
            200,
            EVENTS,
            MESSAGES.into(),
            json!({"prompt_tokens": 90, "finish_reason": "tool_use"}),
        ),
        ("/v1/responses", 200, EVENTS, RESPONSES.into(), json!({"output_tokens": 7, "outcome": "ok"})),
        (
            "/v1/embeddings",
            200,
            "application/json",
            embedding.into(),
            json!({"model": "asked", "prompt_tokens": 8, "output_tokens": null}),
        ),
        (
            "/api/chat",
            200,
            "application/x-ndjson",
            ollama("chat-stream.ndjson"),
            json!({"model": "smollm2", "output_tokens": 12}),
        ),
        (
            "/api/generate",
            200,
            "application/json",
            ollama("generate.json"),
            json!({"prompt_tokens": 16, "ttft_s": null}),
        ),
        (
            "/api/chat",
            404,
            "application/json",
            ollama("chat-404.json"),
            json!({"outcome": "rejected", "prompt_tokens": null}),
        ),
    ];
    tapped.reply(200, "text/plain", "pulled");
    assert_eq!(tapped.post("/api/pull?x=%2F", "{}").send().await.unwrap().text().await.unwrap(), "pulled");
    assert_eq!(tapped.received.lock()[0].0.uri, "/api/pull?x=%2F");
    for (count, (route, status, content_type, body, expected)) in (1..).zip(cases) {
        tapped.reply(status, content_type, body.clone());
        let response = tapped.post(route, STREAM).bearer_auth("sk-1").send().await.unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers()["content-type"].to_str().unwrap()),
            (status, content_type)
        );
        assert!(response.bytes().await.unwrap() == body, "{route}");
        let (parts, sent) = tapped.received.lock().pop().unwrap();
        assert_eq!(
            (&sent[..], parts.headers["authorization"].to_str().unwrap()),
            (STREAM.as_bytes(), "Bearer sk-1")
        );
        assert_eq!(parts.headers["host"], tapped.engine.address.to_string());
        let record = tapped.records(count).await.pop().unwrap();
        assert_has(
            &record,
            json!({"source": "tap", "route": route, "status": status, "replica": tapped.engine.address.to_string()}),
        );
        assert_has(&record, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_usage_that_the_tap_asked_for_is_counted_and_hidden() {
    let tapped = plain().await;
    let without_usage: String =
        events().into_iter().filter(|event| !event.contains("prompt_tokens")).collect();
    let asked = [
        (
            r#"{"stream": true, "seed": 1e400} "#,
            r#"{"stream": true, "seed": 1e400,"stream_options":{"include_usage":true}}"#,
        ),
        (
            r#"{"stream_options": null, "stream":true}"#,
            r#"{"stream_options": {"include_usage":true}, "stream":true}"#,
        ),
        (
            r#"{"stream":true,"stream_options":{"include_usage":false,"x":1}}"#,
            r#"{"stream":true,"stream_options":{"include_usage":true,"x":1}}"#,
        ),
    ];
    for (size, (request, passed_on)) in [7, 150, CHAT.len()].into_iter().zip(asked) {
        let script = tapped.stream();
        tokio::spawn(async move {
            for part in CHAT.as_bytes().chunks(size) {
                script.send(Ok(part.into())).await.unwrap();
            }
        });
        assert_eq!(
            tapped.post(CHAT_ROUTE, request).send().await.unwrap().text().await.unwrap(),
            without_usage
        );
        assert_eq!(tapped.received.lock().pop().unwrap().1, passed_on);
    }
    for record in tapped.records(3).await {
        assert_has(&record, json!({"outcome": "ok", "prompt_tokens": 90, "output_tokens": 7}));
    }
    tapped.reply(400, "application/json", "{}");
    tapped.post(CHAT_ROUTE, r#"{"stream":true,}"#).send().await.unwrap();
    assert_eq!(tapped.received.lock().pop().unwrap().1, r#"{"stream":true,}"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_refuses_the_usage_option_gets_the_clients_own_request() {
    let tapped = plain().await;
    let (request, answer) = (r#"{"stream":true}"#, events()[..3].concat());
    let sent = || tapped.received.lock().drain(..).map(|(_, body)| body).collect::<Vec<_>>();
    let ask = async || tapped.post(CHAT_ROUTE, request).send().await.unwrap().text().await.unwrap();

    let too_long = r#"{"error":"the prompt is too long"}"#;
    tapped.reply(400, "application/json", too_long);
    assert_eq!((ask().await.as_str(), sent().len()), (too_long, 1));

    // The mock gives the reply that was set last first.
    tapped.reply(200, EVENTS, answer.clone());
    tapped.reply(
        422,
        "application/json",
        r#"{"detail":[{"loc":["body","stream_options"],"msg":"Extra inputs"}]}"#,
    );
    assert_eq!(ask().await, answer);
    assert_eq!(sent()[1..], [request]);

    tapped.reply(200, EVENTS, answer.clone());
    assert_eq!(ask().await, answer);
    assert_eq!(sent(), [request]);
    let statuses: Vec<_> = tapped.records(3).await.iter().map(|record| record["status"].clone()).collect();
    assert_eq!(statuses, [400, 200, 200]);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_chunk_arrives_before_the_next_is_sent_and_a_hang_up_reaches_the_engine() {
    let tapped = plain().await;
    let script = tapped.stream();
    let mut response = tapped.post(CHAT_ROUTE, r#"{"stream":true}"#).send().await.unwrap();
    for event in &events()[..3] {
        tokio::time::sleep(Duration::from_millis(100)).await;
        script.send(Ok((*event).into())).await.unwrap();
        assert_eq!(response.chunk().await.unwrap().unwrap(), event);
    }
    drop(response);
    script.closed().await;
    let record = &tapped.records(1).await[0];
    assert_has(record, json!({"outcome": "cancelled", "status": 200, "output_tokens": null}));
    assert!(record["ttft_s"].as_f64() >= Some(0.3), "the role and the comment are no tokens: {record}");

    let waiting = tokio::spawn(tapped.post(CHAT_ROUTE, STREAM).send());
    eventually("the request", async || (tapped.received.lock().len() == 2).then_some(())).await;
    waiting.abort();
    assert_has(
        &tapped.records(2).await[1],
        json!({"outcome": "cancelled", "status": null, "model": "asked", "ttft_s": null}),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_does_not_read_holds_back_the_engine() {
    let tapped = plain().await;
    let script = tapped.stream();
    let _unread = tapped.post(CHAT_ROUTE, r#"{"stream":true}"#).send().await.unwrap();
    let event = format!("data: {{\"choices\":[{{\"text\":\"{}\"}}]}}\n\n", "x".repeat(1 << 20));
    let mut megabytes = 0;
    while tokio::time::timeout(Duration::from_secs(1), script.send(Ok(event.clone().into()))).await.is_ok() {
        megabytes += 1;
        assert!(megabytes < 100, "the tap is buffering the reply");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_that_breaks_off_breaks_off_for_the_client_too() {
    let tapped = plain().await;
    let script = tapped.stream();
    let mut response = tapped.post(CHAT_ROUTE, STREAM).send().await.unwrap();
    script.send(Ok(events()[2].into())).await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), events()[2]);
    script.send(Err(std::io::Error::other("the engine died"))).await.unwrap();
    assert!(response.chunk().await.is_err());
    assert_has(&tapped.records(1).await[0], json!({"outcome": "error", "status": 200}));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_compressed_reply_stays_compressed_and_is_still_read() {
    let tapped = plain().await;
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(WHOLE.as_bytes()).unwrap();
    let packed = packer.finish().unwrap();
    tapped.reply_with(
        Response::builder().header("content-encoding", "gzip").body(packed.clone().into()).unwrap(),
    );
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).no_gzip().build().unwrap();
    let response = client.post(format!("{}{CHAT_ROUTE}", tapped.tap)).body("{}").send().await.unwrap();
    assert_eq!(response.bytes().await.unwrap(), packed);
    assert_has(&tapped.records(1).await[0], json!({"outcome": "ok", "output_tokens": 10}));
}

#[tokio::test]
async fn an_engine_that_is_down_gives_502_in_each_apis_form() {
    let data = TempDir::new().unwrap();
    let (server, tap) =
        serve_with_tap(data.path(), &[&format!("chat=127.0.0.1:{}", free_port()), "--tap", "chat=0"]);
    for (route, message) in
        [(CHAT_ROUTE, "/error/message"), ("/v1/messages", "/error/message"), ("/api/chat", "/error")]
    {
        let response = client().post(format!("{tap}{route}")).body(STREAM).send().await.unwrap();
        assert_eq!(response.status(), 502);
        let body: Value = response.json().await.unwrap();
        assert!(body.pointer(message).is_some_and(Value::is_string), "{body}");
        assert_eq!(body["type"] == "error", route == "/v1/messages");
    }
    for record in records(&server, 3).await {
        assert_has(&record, json!({"outcome": "error", "status": 502}));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_local_names_are_served_and_only_by_the_engine() {
    let tapped = plain().await;
    for (host, status) in [
        ("rebound.example", 403),
        ("localhost.example:80", 403),
        ("LocalHost:1", 200),
        ("[::1]:1", 200),
        ("app.local", 200),
    ] {
        if status == 200 {
            tapped.reply(200, "text/plain", "");
        }
        assert_eq!(
            tapped.post("/api/show", "").header("host", host).send().await.unwrap().status(),
            status,
            "{host}"
        );
    }
    tapped.reply(200, "text/plain", "from the engine");
    let mut socket = tokio::net::TcpStream::connect(tapped.tap.trim_start_matches("http://")).await.unwrap();
    let request = format!(
        "POST {}/healthz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n",
        tapped.server.url
    );
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).await.unwrap();
    assert!(reply.ends_with("from the engine"), "{reply}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_is_its_header_or_its_key_or_its_address() {
    let tapped = plain().await;
    let headers: [&[(&str, &str)]; 6] = [
        &[("x-client", "=search"), ("authorization", "Bearer sk-first-key")],
        &[("authorization", "Bearer sk-first-key")],
        &[("x-api-key", "sk-first-key")],
        &[("x-client", "sk-first-key"), ("authorization", "bearer sk-first-key")],
        &[("authorization", "Bearer sk-second-key")],
        &[],
    ];
    let mut clients = Vec::new();
    for (count, headers) in (1..).zip(headers) {
        tapped.reply(200, "application/json", WHOLE);
        let request = headers
            .iter()
            .fold(tapped.post(CHAT_ROUTE, "{}"), |request, (name, value)| request.header(*name, *value));
        request.send().await.unwrap().bytes().await.unwrap();
        clients.push(tapped.records(count).await[count - 1]["client"].as_str().unwrap().to_owned());
    }
    let key = clients[1].as_str();
    assert!(key.starts_with("key-") && clients[4].starts_with("key-") && clients[4] != key, "{clients:?}");
    assert_eq!([&clients[0], &clients[2], &clients[3], &clients[5]], ["=search", key, key, "127.0.0.1"]);

    let server = &tapped.server;
    let naming = server
        .client
        .put(format!("{}/api/v1/clients", server.url))
        .json(&json!({"client": key, "name": "Support"}));
    assert_eq!(naming.send().await.unwrap().status(), 204);
    let named = server.json("/api/v1/endpoints/chat/requests?client=Support").await;
    assert_eq!((&named["total"], &named["requests"][0]["client_name"]), (&json!(3), &json!("Support")));
    assert!(server.text("/api/v1/endpoints/chat/requests.csv").await.contains(",'=search,"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_tap_feeds_only_the_signals_that_the_engine_lacks_also_after_a_restart() {
    let mut tapped = Tapped::start(Some(&vllm_body(0, 1)), Router::new(), &[]).await;
    for round in 1..=2 {
        tapped.engine.scraped().await;
        tapped.reply(200, "application/json", WHOLE);
        tapped.engine.set(200, vllm_body(round, 1));
        tapped.post(CHAT_ROUTE, "{}").send().await.unwrap().bytes().await.unwrap();
        // This engine has no histogram of whole requests, so that is the tap's.
        tapped.summary_when("e2e_count", round).await;
        tapped.engine.scraped().await;
        let totals = json!({"requests_completed": round, "prompt_tokens": 100 * round, "output_tokens": 10 * round, "ttft_count": round, "e2e_count": round});
        assert_has(&tapped.summary_when("requests_completed", round).await, totals);
        tapped.server.process.terminate();
        let arguments = [&format!("chat={}", tapped.engine.address), "--tap", "0", "--interval", "200ms"];
        (tapped.server, tapped.tap) = serve_with_tap(tapped.data.path(), &arguments);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_lets_a_stream_finish_and_counts_it() {
    let mut tapped = plain().await;
    let script = tapped.stream();
    let response = tapped.post(CHAT_ROUTE, STREAM).send().await.unwrap();
    tapped.server.process.signal("TERM");
    let address = tapped.tap.trim_start_matches("http://");
    eventually("the port to close", async || tokio::net::TcpStream::connect(address).await.err()).await;
    script.send(Ok(CHAT.into())).await.unwrap();
    drop(script);
    assert_eq!(response.text().await.unwrap(), CHAT);
    assert!(tapped.server.process.child.wait().unwrap().success());
    tapped.server = Server::start(tapped.data.path(), &["serve"]);
    assert_has(&tapped.records(1).await[0], json!({"outcome": "ok", "output_tokens": 7}));
    assert_has(
        &tapped.summary_when("requests_completed", 1).await,
        json!({"requests_completed": 1, "output_tokens": 7}),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_admin_turns_a_tap_on_in_front_of_a_load_balancer_and_off_again() {
    let balancer = plain().await;
    let data = TempDir::new().unwrap();
    let server = Server::start(data.path(), &["serve", "--interval", "200ms"]);
    let put = async |body: Value| {
        let response = server
            .client
            .put(format!("{}/api/v1/endpoints/chat", server.url))
            .json(&body)
            .send()
            .await
            .unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    };
    let (port, replicas) = (free_port(), [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}")));
    let (status, refusal) = put(json!({"targets": replicas, "tap": port})).await;
    assert!(status == 400 && refusal.contains("inference_url"), "{refusal}");
    let url = format!("{}/v1/", balancer.engine.url());
    let (status, refusal) =
        put(json!({"targets": replicas, "inference_url": url, "tap": balancer.engine.address.port()})).await;
    assert!(status == 400 && refusal.contains("in use"), "{refusal}");
    let keys = json!({"targets": replicas, "inference_url": url, "tap": port, "client_header": "X-Team", "api_key": "sk-stored-key"});
    assert_eq!(put(keys).await.0, 201);

    balancer.reply(200, "application/json", WHOLE);
    let request =
        client().post(format!("http://127.0.0.1:{port}{CHAT_ROUTE}")).header("x-team", "search").body("{}");
    assert_eq!(request.send().await.unwrap().text().await.unwrap(), WHOLE);
    let (parts, _) = balancer.received.lock().pop().unwrap();
    assert_eq!((parts.uri.path(), parts.headers.get("authorization")), (CHAT_ROUTE, None));
    assert_has(&records(&server, 1).await[0], json!({"client": "search", "replica": null}));
    let summary = async || server.json("/api/v1/endpoints/chat/summary").await;
    eventually("the tap's signals", async || (summary().await["output_tokens"] == 10).then_some(())).await;
    let settings = server.text("/endpoints/chat/settings").await;
    assert!(
        settings.contains(&format!("The tap is at http://127.0.0.1:{port}"))
            && !settings.contains("sk-stored-key")
    );

    assert_eq!(put(json!({"tap": ""})).await.0, 200);
    assert!(tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_err());
}

#[test]
fn a_tap_that_cannot_work_is_refused_with_the_reason() {
    let (data, port) = (TempDir::new().unwrap(), free_port().to_string());
    let engine = format!("localhost:{port}");
    let cases: [(&[&str], &str); 5] = [
        (&["--tap", "0"], "needs an engine"),
        (&[&format!("a={engine}"), &format!("b={engine}"), "--tap", "0"], "several endpoints"),
        (&[&engine, "--tap", "other=0"], "\"other\""),
        (&[&engine, "--tap", "localhost"], "needs a port"),
        (&[&engine, "--tap", &port], "to itself"),
    ];
    for (arguments, reason) in cases {
        let message = run_err(data.path(), &[&["serve", "--listen", "127.0.0.1:0"], arguments].concat());
        assert!(message.contains(reason), "{message}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_websocket_passes_both_ways() {
    let echo = async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |mut socket| {
            let message = socket.recv().await.unwrap().unwrap();
            socket.send(message).await.unwrap();
        })
    };
    let tapped = Tapped::start(None, Router::new().route("/v1/realtime", get(echo)), &[]).await;
    let address = format!("{}/v1/realtime", tapped.tap.replace("http", "ws"));
    let (mut socket, _) = tokio_tungstenite::connect_async(address).await.unwrap();
    socket.send("hello".into()).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap().to_text().unwrap(), "hello");
}

/// A limit on the size of files refuses the server's writes, as a full disk does.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Linux's prlimit"]
async fn a_full_disk_fails_no_request_and_loses_no_record() {
    let routes =
        Router::new().route(CHAT_ROUTE, post(async || ([("content-type", "application/json")], WHOLE)));
    let (data, engine) = (TempDir::new().unwrap(), MockEngine::start_with(0, vllm_body(0, 1), routes).await);
    let mut shell = Command::new("sh");
    shell.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"]).arg(inferscope().get_program());
    let (server, tap) =
        serve_with_tap_as(&mut shell, data.path(), &[&format!("chat={}", engine.address), "--tap", "0"]);
    let limit_files = |bytes: &str| {
        let arguments = [format!("--pid={}", server.process.child.id()), format!("--fsize={bytes}:")];
        assert!(Command::new("prlimit").args(arguments).status().unwrap().success());
    };
    let ask = async || {
        let reply = client().post(format!("{tap}{CHAT_ROUTE}")).send().await.unwrap();
        assert_eq!(reply.text().await.unwrap(), WHOLE);
    };

    limit_files("4096");
    ask().await;
    eventually("the warning", async || {
        server.text("/healthz").await.contains("requests_not_stored").then_some(())
    })
    .await;
    ask().await;
    limit_files("unlimited");
    assert_has(&records(&server, 2).await[1], json!({"outcome": "ok", "output_tokens": 10}));
}
