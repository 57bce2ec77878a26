//! Alerts that a receiver refuses, alerts whose severity rises, and the metrics that count them.

use inferscope::diagnose::{Alert, Incident, ReceiverKind, Severity};
use inferscope::signal::{TimeRange, UnixMs};
use inferscope::store::{Open, Store};
use serde_json::Value;
use tempfile::TempDir;

use super::{Hook, chat, completes, serve, url_key};
use crate::support::{MockEngine, eventually, recording_path, run_ok, vllm_body};

/// A store in `folder/data` with one receiver, and an incident from a real recording.
async fn store_with_incident(folder: &TempDir, kind: ReceiverKind) -> (Store, Incident) {
    let data = folder.path().join("data");
    run_ok(&data, &["import", "chat", &recording_path("vllm-stall")]);
    let store = Store::open(&data, Open::Writer).await.unwrap();
    store.configure_receivers(&[(kind.name(), kind)]).await.unwrap();
    let endpoint = store.ensure_endpoint("chat").await.unwrap().id;
    let mut incidents = store.incidents(endpoint, TimeRange::new(UnixMs(0), UnixMs::now())).await.unwrap();
    (store, incidents.remove(0))
}

#[tokio::test(flavor = "multi_thread")]
async fn one_alert_that_slack_refuses_does_not_take_the_others_with_it() {
    let (folder, slack) = (TempDir::new().unwrap(), Hook::refusing(|body| body.contains("odd-one")).await);
    let (store, incident) = store_with_incident(&folder, ReceiverKind::Slack).await;
    for endpoint in ["before", "odd-one", "after"] {
        store.queue_alert(1, &Alert::firing(endpoint, &incident, UnixMs::now())).await.unwrap();
    }
    store.close().await;

    let server = serve(folder.path(), &slack.as_receiver("slack"));
    for endpoint in ["on before", "on after"] {
        slack.gets(endpoint, |body| body["text"].as_str().unwrap().contains(endpoint)).await;
    }
    let reported =
        async || server.text("/settings/alerts").await.contains("that alert was dropped").then_some(());
    eventually("the page to report the refusal", reported).await;
    assert_eq!(slack.accepted.lock().len(), 2);
    assert!(server.process.log().contains("on odd-one"));
    // One failure for the three together, and one for the odd one alone.
    assert!(server.text("/metrics").await.contains("inferscope_alert_failures_total{kind=\"slack\"} 2\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_warning_that_turns_critical_keeps_firing_in_alertmanager_until_the_incident_ends() {
    let (folder, alertmanager) = (TempDir::new().unwrap(), Hook::start().await);
    let (store, recorded) = store_with_incident(&folder, ReceiverKind::Alertmanager).await;
    let (endpoint, now) = (store.ensure_endpoint("live").await.unwrap().id, UnixMs::now());
    for (severity, end) in
        [(Severity::Warning, None), (Severity::Critical, None), (Severity::Critical, Some(now))]
    {
        let incident = Incident { id: "rising".to_owned(), severity, end, ..recorded.clone() };
        let mut changes = inferscope::diagnose::Changes::default();
        changes.incidents.insert(incident.id.clone(), incident);
        store.save_diagnosis(endpoint, &changes, None, true).await.unwrap();
        inferscope::alert::queue_due_alerts(&store, now).await.unwrap();
    }
    store.close().await;

    let _server = serve(folder.path(), &alertmanager.as_receiver("alertmanager"));
    alertmanager.gets("the resolution", |body| body[0]["endsAt"].is_string()).await;
    let state = |alert: &Value| {
        let ended = if alert["endsAt"].is_string() { " ended" } else { "" };
        format!("{}{ended}", alert["labels"]["severity"].as_str().unwrap())
    };
    let posts: Vec<Vec<_>> = alertmanager
        .accepted
        .lock()
        .iter()
        .map(|body| body.as_array().unwrap().iter().map(state).collect())
        .collect();
    assert_eq!(
        posts,
        [vec!["warning"], vec!["critical", "warning"], vec!["critical ended", "warning ended"]]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_metrics_time_commits_and_queries() {
    let (folder, engine) = (TempDir::new().unwrap(), MockEngine::start(vllm_body(0, 1)).await);
    let server = serve(folder.path(), &chat(&[&url_key(&engine)]));
    completes(&server, 0.0).await;
    let text = server.text("/metrics").await;
    let value = |name: &str| {
        let line = text.lines().find_map(|line| line.strip_prefix(&format!("inferscope_{name} ")));
        line.unwrap_or_else(|| panic!("{name} is missing from:\n{text}")).parse::<f64>().unwrap()
    };
    assert!(value("store_commit_seconds_count") >= 1.0 && value("query_seconds_count") >= 1.0);
    assert!(value("store_queued_scrapes") >= 0.0);
    assert_eq!([value("targets"), value("store_write_failing"), value("degraded")], [1.0, 0.0, 0.0]);
}
