//! The weekly summary.

use axum::Router;
use axum::routing::post;
use inferscope::service::Service;
use inferscope::signal::{Millis, UnixMs};
use inferscope::store::Open;
use serde_json::{Value, json};

use super::fixture::*;
use crate::support::{MockEngine, Server, eventually};

#[tokio::test(flavor = "multi_thread")]
async fn it_goes_once_to_the_receivers_that_chose_it() {
    let received = std::sync::Arc::new(parking_lot::Mutex::new(Vec::new()));
    let kept = received.clone();
    let keep = async move |uri: axum::http::Uri, axum::Json(body): axum::Json<Value>| {
        kept.lock().push((uri.path().to_owned(), body))
    };
    let hooks = MockEngine::start_with(0, "", Router::new().route("/{name}", post(keep))).await;

    // This week has two hours of one replica, of which the first half hour is busy.
    let (data, start) = (tempfile::tempdir().unwrap(), UnixMs::now().floor(Millis::DAY).0);
    let is_busy = |at| (start..start + 30 * MINUTE).contains(&at);
    import(data.path(), "chat", &[replica("llama", 1, moments(start, start + 2 * HOUR, MINUTE), is_busy)]);
    let config = data.path().join("inferscope.toml");
    let receiver = |name: &str, more: &str| {
        format!(
            "[[alerts.receivers]]\nname = '{name}'\nkind = 'webhook'\nurl = '{}/{name}'\n{more}\n",
            hooks.url()
        )
    };
    std::fs::write(&config, receiver("managers", "weekly_summary = true") + &receiver("oncall", "")).unwrap();
    let serve = || Server::start(data.path(), &["serve", "--config", config.to_str().unwrap()]);
    let queue_at = async |now: UnixMs| {
        let command = async |service: &Service| Ok(service.queue_weekly_summary(now).await?);
        Service::with_data_folder(data.path(), Open::Writer, command).await.unwrap();
    };

    let mut server = serve();
    put_ok(&server, "chat", json!({"prices": [{"per_replica_hour": 100}]})).await;
    let next_week = UnixMs(start) + Millis::days(7) + Millis::hours(2);
    queue_at(UnixMs::now()).await;
    queue_at(next_week).await;
    let is_sent = async |server: &Server| {
        let command = async |service: &Service| {
            Ok(service.receivers().await?.iter().all(|receiver| receiver.queued == 0))
        };
        server.get("/healthz").await;
        Service::with_data_folder(data.path(), Open::Reader, command).await.unwrap().then_some(())
    };
    eventually("the summary", async || is_sent(&server).await).await;
    server.process.terminate();

    let server = serve();
    queue_at(next_week).await;
    eventually("an empty queue", async || is_sent(&server).await).await;
    let received = received.lock();
    let [(path, summary)] = received.as_slice() else { panic!("{received:#?}") };
    assert_eq!((path.as_str(), &summary["status"]), ("/managers", &json!("summary")));
    let text = summary["summary"].as_str().unwrap();
    for line in [
        "Traffic: 300 requests and 37.5k tokens.",
        "Incidents: none.",
        "Cost: $200",
        "chat: Idle 75% of the time, which cost $150.",
    ] {
        assert!(text.contains(line), "{text}");
    }
    assert!(summary["link"].as_str().unwrap().contains("/usage?from="), "{summary}");
}
