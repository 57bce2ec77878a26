//! Receiving traces through the binary, and the routes that list their records.

use std::io::Write;

use axum::Router;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::trace::v1::span::Event;
use opentelemetry_proto::tonic::trace::v1::{Span, Status};
use prost::Message;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::engine::{Tapped, assert_has};
use super::replies::CHAT;
use super::spans::{attributes, export, real_exports, span};
use crate::support::{Server, client, free_port, recording_path, run_err, run_ok};

const REQUESTS: &str = "/api/v1/endpoints/chat/requests";

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn post(url: String, body: Vec<u8>) -> reqwest::RequestBuilder {
    client().post(url).header("content-type", "application/x-protobuf").body(body)
}

fn one_request(service: &str) -> Vec<u8> {
    export(service, vec![span(1, "llm_request", &json!({"gen_ai.usage.prompt_tokens": 90}))]).encode_to_vec()
}

/// Sends one gzipped message as gRPC's specification frames it, and gives the `grpc-status`.
async fn grpc(port: u16, message: &[u8], token: Option<&str>) -> String {
    let socket = TokioIo::new(tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap());
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), socket).await.unwrap();
    tokio::spawn(connection);
    let message = gzipped(message);
    let framed = [&[1][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let request = hyper::Request::post(format!(
        "http://127.0.0.1:{port}/opentelemetry.proto.collector.trace.v1.TraceService/Export"
    ));
    let request = request
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .header("grpc-encoding", "gzip");
    let request = token
        .iter()
        .fold(request, |request, token| request.header("authorization", format!("Bearer {token}")));
    let (parts, body) = sender
        .send_request(request.body(Full::new(Bytes::from(framed))).unwrap())
        .await
        .unwrap()
        .into_parts();
    let body = body.collect().await.unwrap();
    body.trailers().unwrap_or(&parts.headers)["grpc-status"].to_str().unwrap().to_owned()
}

/// A server with the real scrapes and traces of `vllm-slots`. Each export is sent over HTTP and again over gRPC.
pub async fn with_real_traces(data: &TempDir) -> Server {
    run_ok(data.path(), &["import", "chat", &recording_path("vllm-slots")]);
    let port = free_port();
    let server = Server::start(data.path(), &["serve", "--otlp-listen", &port.to_string()]);
    for body in real_exports() {
        let response =
            post(format!("{}/api/v1/endpoints/chat/traces", server.url), body.clone()).send().await.unwrap();
        assert_eq!(response.status(), 200, "{}", response.text().await.unwrap());
        assert_eq!(grpc(port, &body, None).await, "0");
    }
    server
}

#[tokio::test]
async fn real_traces_give_each_completed_request_once_as_its_client_saw_it() {
    let data = TempDir::new().unwrap();
    let server = with_real_traces(&data).await;
    let range = "from=2026-12-29T04:00:00Z&to=2026-12-29T06:00:00Z";
    let (mut listed, mut next) = (Vec::<Value>::new(), format!("{REQUESTS}?{range}&sort=-ttft_s"));
    loop {
        let page = server.json(&next).await;
        assert_has(&page, json!({"total": 317, "trace_coverage": 1.0}));
        listed.extend(page["requests"].as_array().unwrap().clone());
        let Some(address) = page["next"].as_str() else { break };
        next = address.to_owned();
    }
    assert_has(
        &listed[0],
        json!({"source": "trace", "outcome": "ok", "client": null, "cached_tokens": null}),
    );
    assert!(listed[0]["model"].is_string(), "the endpoint has one model");

    let mut client_side =
        csv::Reader::from_path(recording_path("vllm-slots").replace("scrapes.jsonl.gz", "requests.csv"))
            .unwrap();
    let completed: Vec<_> = client_side.records().flatten().filter(|row| &row[8] == "ok").collect();
    let seen = |column: usize| completed.iter().map(move |row| row[column].parse::<f64>().unwrap());
    let ours = |field: &'static str| listed.iter().map(move |record| record[field].as_f64().unwrap());
    assert_eq!(
        (listed.len(), ours("prompt_tokens").sum::<f64>(), ours("output_tokens").sum::<f64>()),
        (completed.len(), seen(5).sum(), seen(7).sum())
    );
    let mean_ttft = seen(3).zip(seen(2)).map(|(first, start)| (first - start) / 1000.0).sum::<f64>() / 317.0;
    assert!((ours("ttft_s").sum::<f64>() / 317.0 - mean_ttft).abs() < 0.05);
    assert!(ours("ttft_s").is_sorted_by(|one, next| one >= next));

    let csv = server.text(&format!("{REQUESTS}.csv?{range}&min_ttft_s=10")).await;
    assert!(
        csv.starts_with("time,source,client,model,replica,route,status,outcome,finish_reason,ttft_s,e2e_s,")
    );
    assert_eq!(csv.lines().count() - 1, ours("ttft_s").filter(|ttft| *ttft >= 10.0).count());
    let summary = server.json(&format!("/api/v1/endpoints/chat/summary?{range}")).await;
    assert_eq!(summary["requests_completed"], 317, "totals stay with the scrapes");
    for bad in ["limit=1001", "sort=prompt", "outcome=slow", "min_model=1", "min_ttft_s=x", "after=x"] {
        assert_eq!(server.get(&format!("{REQUESTS}?{bad}")).await.status(), 400, "{bad}");
    }
}

#[tokio::test]
async fn the_listener_routes_by_service_and_an_ingest_token_can_do_nothing_else() {
    let (data, port) = (TempDir::new().unwrap(), free_port());
    let token = |role| run_ok(data.path(), &["token", "add", role, "--role", role]).trim().to_owned();
    let [ingest, viewer] = ["ingest", "viewer"].map(token);
    let targets = ["chat", "other"].map(|name| format!("{name}=127.0.0.1:{}", free_port()));
    let server =
        Server::start(data.path(), &["serve", &targets[0], &targets[1], "--otlp-listen", &port.to_string()]);
    let listener = format!("http://127.0.0.1:{port}/v1/traces");
    let status = async |request: reqwest::RequestBuilder| request.send().await.unwrap().status().as_u16();

    assert_eq!(
        status(post(listener.clone(), gzipped(&one_request("chat"))).header("content-encoding", "gzip"))
            .await,
        200
    );
    assert_eq!(grpc(port, &one_request("unknown_service"), None).await, "5");
    let refusal = post(listener.clone(), one_request("unknown_service")).send().await.unwrap();
    assert_eq!(refusal.status(), 404);
    // The message is field 2 of `google.rpc.Status`, as it is of a span's status.
    let reason = Status::decode(refusal.bytes().await.unwrap()).unwrap().message;
    assert!(reason.contains("OTEL_SERVICE_NAME"), "{reason}");
    assert_eq!(server.process.log().matches(reason.as_str()).count(), 1, "each reason is logged once");
    assert_eq!(status(post(listener.clone(), b"not protobuf".into())).await, 400);
    assert_eq!(
        status(post(listener.clone(), gzipped(&vec![0; 17 << 20])).header("content-encoding", "gzip")).await,
        413
    );
    assert_eq!(status(post(listener.clone(), one_request("chat")).bearer_auth(&viewer)).await, 403);
    assert_eq!(grpc(port, &one_request("chat"), Some("guessed")).await, "16");
    assert_eq!(grpc(port, &one_request("chat"), Some(&ingest)).await, "0");
    let own_route = format!("{}/api/v1/endpoints/chat/traces", server.url);
    assert_eq!(status(post(own_route, one_request("other")).bearer_auth(&ingest)).await, 200);
    assert_eq!(server.json(REQUESTS).await["total"], 3, "with no range, the newest stored hour is listed");
    assert_eq!(server.json("/api/v1/endpoints/other/requests").await["total"], 0);

    for path in
        ["/", "/metrics", "/api/v1/endpoints", REQUESTS, "/api/v1/clients", "/endpoints/chat", "/account"]
    {
        assert_eq!(
            status(client().get(format!("{}{path}", server.url)).bearer_auth(&ingest)).await,
            403,
            "{path}"
        );
    }
    assert!(run_err(data.path(), &["user", "add", "engine", "--role", "ingest"]).contains("token"));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_prompt_answer_or_key_is_stored_logged_or_shown() {
    const MARK: &str = "Marked9Secret";
    let port = free_port();
    let mut tapped = Tapped::start(None, Router::new(), &["--otlp-listen", &port.to_string()]).await;
    let request = json!({"model": "m", "stream": true, "prompt": MARK, "messages": [{"content": MARK}], "user": MARK, "stop": [MARK]});
    let answer = json!({"response": MARK, "choices": [{"text": MARK, "finish_reason": MARK, "stop_reason": MARK}], "error": MARK});
    let routes = [
        "/v1/chat/completions",
        "/v1/completions",
        "/v1/embeddings",
        "/v1/responses",
        "/v1/messages",
        "/api/chat",
        "/api/generate",
        "/api/embed",
    ];
    for route in routes {
        for (status, content_type, body) in [
            (200, "text/event-stream", CHAT.replace("many tokens", MARK)),
            (400, "application/json", answer.to_string()),
        ] {
            tapped.reply(status, content_type, body);
            let sent = tapped
                .post(&format!("/{MARK}{route}?key={MARK}"), request.to_string())
                .bearer_auth(MARK)
                .header("x-api-key", MARK);
            assert!(sent.send().await.unwrap().text().await.unwrap().contains(MARK));
        }
    }
    let values = json!({
        "gen_ai.operation.name": "chat", "gen_ai.input.messages": MARK, "gen_ai.prompt.0.content": MARK, "gen_ai.request.id": MARK,
        "gen_ai.output.messages": [MARK], "input.value": MARK, "error.type": MARK, "gen_ai.response.finish_reasons": MARK,
    });
    let now_ns = inferscope::signal::UnixMs::now().0 as u64 * 1_000_000;
    let marked = Span {
        events: vec![Event { name: MARK.to_owned(), attributes: attributes(&values), ..Event::default() }],
        status: Some(Status { code: 2, message: MARK.to_owned() }),
        start_time_unix_nano: now_ns,
        end_time_unix_nano: now_ns + 1,
        ..span(1, MARK, &values)
    };
    let body = export(MARK, vec![marked]).encode_to_vec();
    assert_eq!(grpc(port, &body, None).await, "0");
    let cut = post(format!("http://127.0.0.1:{port}/v1/traces"), body[..body.len() - 1].into());
    let mut shown = cut.send().await.unwrap().text().await.unwrap();

    tapped.records(2 * routes.len() + 1).await;
    tapped.summary_when("requests_4xx", routes.len() as u64).await;
    for path in [
        REQUESTS,
        &format!("{REQUESTS}.csv"),
        "/endpoints/chat",
        "/api/v1/endpoints/chat/export.csv",
        "/metrics",
    ] {
        shown += &tapped.server.text(path).await;
    }
    let files = || {
        std::fs::read_dir(tapped.data.path())
            .unwrap()
            .flat_map(|file| std::fs::read(file.unwrap().path()).unwrap())
    };
    shown += &String::from_utf8_lossy(&files().collect::<Vec<u8>>());
    tapped.server.process.terminate();
    shown += &String::from_utf8_lossy(&files().collect::<Vec<u8>>());
    shown += &tapped.server.process.log();
    assert!(!shown.contains(MARK));
}
