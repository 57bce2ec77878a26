//! Refusals, headers, and clients that send too much or too slowly.

use futures_util::SinkExt;
use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::fixture::{As, Team, close_code, error_of, header};

async fn connect(team: &Team, sent: &str) -> TcpStream {
    let mut stream = TcpStream::connect(team.server.url.trim_start_matches("http://")).await.unwrap();
    stream.write_all(sent.as_bytes()).await.ok();
    stream
}

/// What the server sends until it hangs up.
async fn answer(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).await.ok();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[tokio::test]
async fn every_failure_is_json_for_scripts_and_a_page_for_people() {
    let team = Team::serve(&[]);
    team.import("model");
    let deep = "[".repeat(100_000);
    for (method, path, body, status, remedy) in [
        (Method::GET, "/api/v2", "", 404, "openapi.json"),
        (Method::GET, "/api/v1/endpoints/org/model/series", "", 404, "%2F"),
        (Method::GET, "/api/v1/endpoints/absent/series", "", 404, "\"absent\""),
        (Method::GET, "/api/v1/endpoints/%FF/series", "", 400, "UTF-8"),
        (Method::GET, "/api/v1/endpoints/model/live", "", 400, "WebSocket"),
        (Method::PATCH, "/api/v1/endpoints/model", "", 405, "Allow"),
        (Method::POST, "/healthz", "", 405, "Allow"),
        (Method::PUT, "/api/v1/endpoints/%FF", "{}", 400, "UTF-8"),
        (Method::PUT, "/api/v1/endpoints/new", "", 400, "JSON"),
        (Method::PUT, "/api/v1/endpoints/new", &format!("{{\"targets\":[{{\"select\":{deep}"), 400, "JSON"),
        (Method::DELETE, "/api/v1/endpoints/model?history=kept", "", 400, "keep"),
        (Method::DELETE, "/api/v1/endpoints/model?keep_history=true", "", 400, "history"),
    ] {
        let response = team.request(&As::Nobody, method, path).body(body.to_owned()).send().await.unwrap();
        assert_eq!(response.headers().contains_key("allow"), status == 405, "{path}");
        let message = error_of(response, status).await;
        assert!(message.contains(remedy), "{path}: {message}");
    }
    let page = team.get(&As::Nobody, "/endpoints/%3Cscript%3E").await;
    assert_eq!((page.status().as_u16(), header(&page, "content-type")), (404, "text/html; charset=utf-8"));
    assert!(!page.text().await.unwrap().contains("<script>"));
}

#[tokio::test]
async fn replies_carry_a_strict_policy_and_are_compressed() {
    let team = Team::serve(&[]);
    for path in ["/", "/nowhere", "/api/v1/endpoints"] {
        let response = team.get(&As::Nobody, path).await;
        let policy = header(&response, "content-security-policy");
        assert!(
            policy.starts_with("default-src 'none'") && !policy.contains("unsafe") && !policy.contains('*')
        );
        assert_eq!(header(&response, "x-content-type-options"), "nosniff");
        assert_eq!(header(&response, "referrer-policy"), "same-origin");
        assert_eq!(header(&response, "cache-control"), "no-store");
    }
    let request = "GET / HTTP/1.1\r\nHost: localhost\r\nAccept-Encoding: gzip\r\nConnection: close\r\n\r\n";
    assert!(answer(connect(&team, request).await).await.contains("content-encoding: gzip"));
}

#[tokio::test]
async fn too_much_is_refused_at_once() {
    let team = Team::serve(&[]);
    team.import("model");
    let start = "PUT /api/v1/endpoints/new HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n";
    let announced = format!("{start}Content-Length: 1048577\r\n\r\n");
    let chunked = format!("{start}Transfer-Encoding: chunked\r\n\r\n100001\r\n{}", " ".repeat(0x100001));
    for request in [announced, chunked] {
        let reply = answer(connect(&team, &request).await).await;
        assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("1 MiB"), "{reply}");
    }
    let long_header = format!("{start}X-Long: {}", "a".repeat(64 << 10));
    assert!(answer(connect(&team, &long_header[..64 << 10]).await).await.starts_with("HTTP/1.1 431"));

    let mut socket = team.socket(&As::Nobody, "/api/v1/endpoints/model/live", None).await.unwrap();
    socket.send("a".repeat((16 << 10) + 1).into()).await.unwrap();
    assert_eq!(close_code(socket).await, 1002);
}

#[tokio::test]
#[ignore = "needs 15 s, to wait out the deadlines"]
async fn a_slow_client_is_dropped() {
    let team = Team::serve(&[]);
    let silent = connect(&team, "").await;
    let slow_headers = connect(&team, "GET / HTTP/1.1\r\nHost: loc").await;
    let slow_body =
        connect(&team, "PUT /api/v1/endpoints/a HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
            .await;
    assert_eq!(team.status(&As::Nobody, "/").await, 200);
    assert_eq!((answer(silent).await, answer(slow_headers).await), (String::new(), String::new()));
    assert!(answer(slow_body).await.starts_with("HTTP/1.1 408"));
}

#[tokio::test]
#[ignore = "needs 4,500 open files"]
async fn sockets_and_connections_past_the_limit_are_refused_until_one_closes() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let team = Team::serve(&[]);
    team.import("model");
    let open = async || team.socket(&As::Nobody, "/api/v1/endpoints/model/live", None).await;
    let mut sockets = Vec::new();
    for _ in 0..2000 {
        sockets.push(open().await.unwrap());
    }
    assert_eq!(open().await.err(), Some(503));
    drop(sockets);
    crate::support::eventually("a free socket", async || open().await.ok()).await;

    // Idle connections time out, so only a machine that opens 4,000 in 15 s can reach this limit.
    if std::env::var_os("INFERSCOPE_TEST_CONNECTIONS").is_none() {
        return;
    }
    let mut connections = Vec::new();
    let refusal = crate::support::eventually("a refusal", async || {
        for _ in 0..250 {
            connections.push(connect(&team, "").await);
        }
        let request = "GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
        Some(answer(connect(&team, request).await).await).filter(|reply| reply.starts_with("HTTP/1.1 503"))
    });
    assert!(refusal.await.contains("4000 connections"));
    drop(connections);
    crate::support::eventually("a free connection", async || {
        (team.status(&As::Nobody, "/").await == 200).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_stuck_client_does_not_hold_up_a_shutdown() {
    let mut team = Team::serve(&[]);
    let stuck =
        connect(&team, "PUT /api/v1/endpoints/a HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
            .await;
    assert_eq!(team.status(&As::Nobody, "/").await, 200);
    assert!(team.server.process.terminate().success());
    // Had the server waited for the body's deadline, this would be a 408.
    assert_eq!(answer(stuck).await, "");
}
