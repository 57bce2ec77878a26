//! How scrapes reuse their connections, as the engine sees it.

use std::collections::HashSet;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::http::header::{CONNECTION, CONTENT_ENCODING};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use parking_lot::Mutex;

use super::{reaches, serve};
use crate::support::vllm_body;

const SCRAPES: usize = 25;

/// A request's connection, and everything in it but the `Connection` header.
type Seen = (SocketAddr, String);

/// Scrapes an engine that completes a request for each scrape, and whose replies `change` edits from the
/// tenth on. Returns its first requests, once all have been counted without a failure.
async fn scrape(host: &str, change: fn(String) -> Response) -> Vec<Seen> {
    let seen = Arc::<Mutex<Vec<Seen>>>::default();
    let (log, moved_log) = (seen.clone(), seen.clone());
    let body = |scrapes: usize| vllm_body(scrapes.min(SCRAPES) as u64, 1);
    let metrics = async move |ConnectInfo(peer): ConnectInfo<SocketAddr>, mut request: Request| {
        request.headers_mut().remove(CONNECTION);
        let mut headers: Vec<_> = request.headers().iter().map(|header| format!("{header:?}")).collect();
        headers.sort();
        let mut log = log.lock();
        log.push((peer, format!("{} {headers:?}", request.uri())));
        if log.len() < 10 { body(log.len()).into_response() } else { change(body(log.len())) }
    };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/moved", get(async move || body(moved_log.lock().len())));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let target = format!("e=http://{host}:{}/metrics?team=a%20b", listener.local_addr().unwrap().port());
    tokio::spawn(
        axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).into_future(),
    );

    let data = tempfile::tempdir().unwrap();
    let server = serve(data.path(), &[&target, "--bearer-token", "secret", "--header", "X-Team: ml"]);
    let total = reaches(&server, "e", "requests_completed", SCRAPES as f64 - 1.0).await;
    assert_eq!(total["up"], 1);
    seen.lock()[..SCRAPES].to_vec()
}

fn connections(seen: &[Seen]) -> usize {
    seen.iter().map(|(peer, _)| peer).collect::<HashSet<_>>().len()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kept_connection_carries_the_same_request_as_a_new_one() {
    let seen = scrape("127.0.0.1", IntoResponse::into_response).await;
    assert_eq!(connections(&seen[10..]), 1);
    assert!(seen[0].1.contains("Bearer secret") && seen[0].1.contains("team=a%20b"), "{seen:?}");
    assert!(seen.iter().all(|(_, request)| *request == seen[0].1), "{seen:#?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_engine_may_begin_to_close_connections_to_redirect_or_to_compress() {
    let closing = scrape("127.0.0.1", |body| ([(CONNECTION, "close")], body).into_response());
    let redirecting = scrape("127.0.0.1", |_| Redirect::temporary("/moved").into_response());
    let compressing = scrape("127.0.0.1", |body| {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(body.as_bytes()).unwrap();
        ([(CONTENT_ENCODING, "gzip")], gzip.finish().unwrap()).into_response()
    });
    let (closing, ..) = tokio::join!(closing, redirecting, compressing);
    assert_eq!(connections(&closing[10..]), SCRAPES - 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_engine_with_a_host_name_is_counted_whether_or_not_it_closes_connections() {
    let keeping = scrape("localhost", IntoResponse::into_response);
    let closing = scrape("localhost", |body| ([(CONNECTION, "close")], body).into_response());
    let (keeping, closing) = tokio::join!(keeping, closing);
    assert_eq!((connections(&keeping[10..]), connections(&closing[10..])), (1, SCRAPES - 10));
}
