//! From an incident to a receiver.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};

use inferscope::alert::queue_due_alerts;
use inferscope::diagnose::{Mute, ReceiverKind, Status};
use inferscope::signal::{Failure, Signal};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::lifecycle::Live;
use super::receiver::{MockReceiver, SECRET};
use super::script::{Scrape, at};
use crate::support::{
    MockEngine, Process, Server, client, eventually, free_port, recording_path, run_ok, vllm_body,
};

const HOSTILE_NAME: &str = "<!channel> & *chat*/é";

/// Serves one endpoint that is down after a few seconds of failures. `more` is more of the config.
fn serve(data: &Path, engine: &MockEngine, more: &str) -> Server {
    let file = data.join("inferscope.toml");
    std::fs::write(&file, format!("incidents.down = {{ after = '1s', first_answer_after = '1s' }}\n{more}"))
        .unwrap();
    let target = format!("{HOSTILE_NAME}={}", engine.url());
    Server::start(data, &["serve", &target, "--interval", "1s", "--config", file.to_str().unwrap()])
}

fn receiver(name: &str, kind: &str, url: &str) -> String {
    format!("[[alerts.receivers]]\nname = '{name}'\nkind = '{kind}'\nurl = '{url}'\n")
}

#[tokio::test(flavor = "multi_thread")]
async fn alerts_outlast_a_receivers_outage_and_our_own_crash() {
    let data = TempDir::new().unwrap();
    let engine = MockEngine::start("").await;
    engine.set(503, "");
    let (hung, ailing) = (MockReceiver::start(0).await, MockReceiver::start(503).await);
    let (slack, alertmanager) = (MockReceiver::start(200).await, MockReceiver::start(200).await);
    let config = [
        receiver("a hung one", "webhook", &hung.url),
        receiver("ailing", "webhook", &ailing.url),
        receiver("slack", "slack", &slack.url),
        receiver("am", "alertmanager", &alertmanager.url),
    ];
    run_ok(data.path(), &["import", "post-mortem", &recording_path("vllm-stall")]);
    let server = serve(data.path(), &engine, &config.concat());

    let message = slack.bodies(200, 1).await[0].to_string();
    assert!(
        message.contains("Critical: Down on &lt;!channel&gt; &amp; *chat*/é") && !message.contains("<!"),
        "{message}"
    );
    let refused = ailing.bodies(503, 2).await;
    assert_eq!(refused[0], refused[1], "a retry is the same alert");
    let page = server.text("/settings/alerts").await;
    assert!(
        page.contains("503") && !page.contains(SECRET) && !server.process.log().contains(SECRET),
        "{page}"
    );
    let link: url::Url = refused[0]["link"].as_str().unwrap().parse().unwrap();
    server.text(&link[url::Position::BeforePath..]).await;

    drop(server);
    engine.set(200, vllm_body(1, 1));
    ailing.answer(200);
    let _server = serve(data.path(), &engine, &config.concat());
    let taken = ailing.bodies(200, 2).await;
    let told =
        taken.iter().map(|alert| json!([alert["status"], alert["endpoint"], alert["incident"]["kind"]]));
    let expected = [json!(["firing", HOSTILE_NAME, "down"]), json!(["resolved", HOSTILE_NAME, "down"])];
    assert_eq!(told.collect::<Vec<_>>(), expected);
    assert_eq!(taken[0]["id"], refused[0]["id"]);
    assert_ne!(taken[1]["id"], taken[0]["id"]);

    let resolved =
        async || alertmanager.bodies(200, 1).await.into_iter().find(|body| body[0]["endsAt"].is_string());
    let resolved = eventually("the resolution", resolved).await;
    assert_eq!(resolved[0]["labels"], alertmanager.bodies(200, 1).await[0][0]["labels"]);
    let database = std::fs::read_dir(data.path()).unwrap().map(|entry| entry.unwrap().path());
    for file in database.filter(|file| file.is_file() && !file.ends_with("inferscope.toml")) {
        assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(SECRET), "{file:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pausing_or_removing_an_endpoint_resolves_its_alerts() {
    let data = TempDir::new().unwrap();
    let (engine, hook) = (MockEngine::start("").await, MockReceiver::start(200).await);
    engine.set(503, "");
    let file = data.path().join("inferscope.toml");
    std::fs::write(
        &file,
        format!(
            "incidents.down = {{ after = '1s', first_answer_after = '1s' }}\n{}",
            receiver("hook", "webhook", &hook.url)
        ),
    )
    .unwrap();
    let server =
        Server::start(data.path(), &["serve", "--interval", "1s", "--config", file.to_str().unwrap()]);
    let route = |rest: &str| format!("{}/api/v1/endpoints/{rest}", server.url);
    let send =
        async |request: reqwest::RequestBuilder| request.send().await.unwrap().error_for_status().unwrap();
    let targets = json!([{"url": engine.url()}]);
    for name in ["deleted", "kept", "paused"] {
        send(server.client.put(route(name)).json(&json!({"targets": targets}))).await;
    }
    hook.bodies(200, 3).await;

    send(server.client.delete(route("deleted"))).await;
    send(server.client.delete(route("kept?history=keep"))).await;
    send(server.client.put(route("paused")).json(&json!({"targets": targets, "paused": true}))).await;
    let alerts = hook.bodies(200, 6).await;
    let resolved = alerts.iter().filter(|alert| alert["status"] == "resolved");
    let why =
        |alert: &Value| format!("{} {}", alert["endpoint"], alert["incident"]["resolution"]).replace('"', "");
    let reasons: BTreeSet<_> = resolved.clone().map(why).collect();
    assert_eq!(reasons, ["deleted removed", "kept removed", "paused paused"].map(String::from).into());
    assert!(resolved.clone().any(|alert| alert["title"].as_str().unwrap().contains("(scraping was paused)")));
    assert!(server.json("/api/v1/endpoints/kept/incidents").await["incidents"][0]["end"].is_string());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_receiver_is_added_and_tested_in_the_pages() {
    let data = TempDir::new().unwrap();
    let (server, hook) = (Server::start(data.path(), &["serve"]), MockReceiver::start(404).await);
    let post = async |route: &str, form: &[(&str, &str)]| {
        let reply = server
            .client
            .post(format!("{}/settings/alerts{route}", server.url))
            .form(form)
            .send()
            .await
            .unwrap();
        match reply.headers().get("location") {
            Some(location) => server.text(location.to_str().unwrap()).await,
            None => reply.text().await.unwrap(),
        }
    };
    let form = [("name", "<b>on-call"), ("kind", "webhook"), ("url", &hook.url)];
    let page = post("", &form).await;
    assert!(page.contains("on-call") && !page.contains("<b>on-call") && !page.contains(SECRET));
    let page = post("", &form).await;
    assert!(page.contains("already a receiver") && !page.contains(SECRET));

    assert!(post("/test", &[("id", "1")]).await.contains("404 Not Found"));
    hook.answer(200);
    assert!(post("/test", &[("id", "1")]).await.contains("The test reached"));
    let taken = hook.bodies(200, 1).await;
    assert_eq!((taken.len(), &taken[0]["status"]), (1, &json!("test")), "a refused alert is not sent again");
    assert!(!post("/remove", &[("id", "1")]).await.contains("Send a test"));
}

/// The statuses that are queued, each with the minute at which it was.
async fn queued(trouble: impl Fn(&mut Scrape), mute_minutes: Option<(i64, i64)>) -> Vec<(i64, Status)> {
    let mut live = Live::new().await;
    live.script.replica("node:8000", 12, trouble).await;
    let (store, endpoint) = (live.script.store.clone(), live.script.endpoint().await);
    store.configure_receivers(&[("hook", ReceiverKind::Webhook)]).await.unwrap();
    if let Some((from, to)) = mute_minutes {
        store.add_policy(endpoint, &Mute::new(at(from * 60), at(to * 60), "").unwrap()).await.unwrap();
    }
    for minute in 1..12 {
        live.judge_until(at(minute * 60)).await;
        queue_due_alerts(&store, at(minute * 60)).await.unwrap();
    }
    let queue = store.queued_alerts(store.receivers().await.unwrap()[0].id, 100).await.unwrap();
    queue.into_iter().map(|queued| ((queued.alert.at - at(0)).0 / 60_000, queued.alert.status)).collect()
}

#[tokio::test]
async fn a_mute_holds_back_only_what_is_new() {
    use Status::{Firing, Resolved};
    let down = |scrape: &mut Scrape| {
        if scrape.during(120, 420) {
            scrape.fail(Failure::Connection)
        }
    };
    assert_eq!(queued(down, None).await, [(3, Firing), (8, Resolved)]);
    assert_eq!(queued(down, Some((1, 10))).await, []);
    assert_eq!(queued(down, Some((1, 5))).await, [(5, Firing), (8, Resolved)], "it outlasts the mute");
    assert_eq!(queued(down, Some((4, 10))).await, [(3, Firing), (8, Resolved)], "it was already announced");
}

#[tokio::test]
async fn an_event_sends_no_alert_and_a_reopening_sends_another() {
    use Status::{Firing, Resolved};
    let restarts = |seconds: &'static [i64]| {
        move |scrape: &mut Scrape| {
            _ = scrape.once(Signal::Restarts, "", f64::from(seconds.contains(&scrape.second)))
        }
    };
    assert_eq!(queued(restarts(&[60, 200]), None).await, []);
    assert_eq!(queued(restarts(&[60, 200, 310]), None).await, [(6, Firing)]);
    let twice = |scrape: &mut Scrape| {
        if scrape.during(60, 120) || scrape.during(300, 360) {
            scrape.fail(Failure::Connection)
        }
    };
    assert_eq!(queued(twice, None).await, [(2, Firing), (3, Resolved), (6, Firing), (7, Resolved)]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs prometheus-alertmanager"]
async fn a_real_alertmanager_gets_an_alert_and_its_resolution_across_its_own_restart() {
    let (data, folder, port) = (TempDir::new().unwrap(), TempDir::new().unwrap(), free_port());
    let (engine, pager) = (MockEngine::start("").await, MockReceiver::start(200).await);
    engine.set(503, "");
    let routing = json!({
        "route": {"receiver": "pager", "group_wait": "0s", "group_interval": "1s"},
        "receivers": [{"name": "pager", "webhook_configs": [{"url": pager.url, "send_resolved": true}]}],
    });
    std::fs::write(folder.path().join("alertmanager.yml"), routing.to_string()).unwrap();
    let start = || {
        let mut command = Command::new("prometheus-alertmanager");
        command.args(["--config.file=alertmanager.yml", "--storage.path=.", "--cluster.listen-address="]);
        Process::spawn(
            command
                .arg(format!("--web.listen-address=127.0.0.1:{port}"))
                .current_dir(&folder)
                .stdout(Stdio::null()),
        )
    };
    let active = async |count: usize| {
        let probe = async || {
            let reply = client().get(format!("http://127.0.0.1:{port}/api/v2/alerts")).send().await.ok()?;
            reply.json::<Vec<Value>>().await.ok().filter(|alerts| alerts.len() == count)
        };
        eventually(&format!("{count} alerts in Alertmanager"), probe).await
    };

    let mut alertmanager = start();
    let _server = serve(data.path(), &engine, &receiver("am", "alertmanager", &format!("127.0.0.1:{port}")));
    let first = active(1).await.remove(0);
    assert_eq!(
        (&first["labels"]["alertname"], &first["labels"]["endpoint"]),
        (&json!("down"), &json!(HOSTILE_NAME))
    );
    pager.bodies(200, 1).await;

    alertmanager.terminate();
    let _alertmanager = start();
    assert_eq!(active(1).await[0]["fingerprint"], first["fingerprint"]);

    engine.set(200, vllm_body(1, 1));
    active(0).await;
    let resolved = async || pager.bodies(200, 1).await.into_iter().find(|body| body["status"] == "resolved");
    assert_eq!(
        eventually("the resolution", resolved).await["alerts"][0]["fingerprint"],
        first["fingerprint"]
    );
}
