//! Adding, changing and removing endpoints while the server runs.

use std::sync::Arc;

use axum::Router;
use axum::http::HeaderMap;
use axum::response::Redirect;
use axum::routing::get;
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};

use super::fixture::{As, Team, error_of, header};
use crate::support::{MockEngine, eventually, free_port, vllm_body};

const OWNER: &As = &As::Nobody;

async fn listed(team: &Team) -> Vec<Value> {
    team.json(OWNER, "/api/v1/endpoints").await["endpoints"].as_array().unwrap().clone()
}

async fn wait_for_tokens(team: &Team, endpoint: &str, tokens: u64) {
    let path = format!("/api/v1/endpoints/{endpoint}/summary?from=now-1h&to=now");
    eventually("the count", async || {
        (team.json(OWNER, &path).await["output_tokens"] == tokens).then_some(())
    })
    .await;
}

async fn delete(team: &Team, endpoint_and_query: &str) -> reqwest::Response {
    team.request(OWNER, Method::DELETE, &format!("/api/v1/endpoints/{endpoint_and_query}"))
        .send()
        .await
        .unwrap()
}

/// An engine that notes the secrets it is sent.
struct Witness {
    url: String,
    seen: Arc<Mutex<Vec<String>>>,
    _engine: MockEngine,
}

impl Witness {
    async fn start() -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let noted = seen.clone();
        let note = get(async move |headers: HeaderMap| {
            let secrets = ["authorization", "x-key"].into_iter().filter_map(|name| headers.get(name));
            noted.lock().push(secrets.map(|value| value.to_str().unwrap()).collect::<Vec<_>>().join(", "));
            vllm_body(1, 1)
        });
        let engine = MockEngine::start_with(0, "", Router::new().route("/engine/metrics", note)).await;
        Self { url: format!("{}/engine/metrics", engine.url()), seen, _engine: engine }
    }

    /// The secrets of a scrape that begins after this call.
    async fn next(&self) -> String {
        let later = self.seen.lock().len() + 1;
        eventually("a scrape", async || self.seen.lock().get(later).cloned()).await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endpoint_keeps_its_counts_through_a_restart_a_pause_and_a_rename() {
    let engine = MockEngine::start(vllm_body(1, 1)).await;
    let team = Team::serve(&[]);
    let body =
        json!({"targets": [{"url": engine.address.to_string()}, {"url": format!(" {}/v1 ", engine.url())}]});
    let (status, reply) = team.put(OWNER, "first", body.clone()).await;
    assert_eq!((status, &reply["tried"][0]["dialect"]), (201, &json!("vllm")), "{reply}");
    assert_eq!(reply["targets"].as_array().unwrap().len(), 1);
    assert_eq!(team.put(OWNER, "first", body).await.0, 200);
    engine.scraped().await;
    engine.set(200, vllm_body(3, 1));
    wait_for_tokens(&team, "first", 20).await;

    let team = team.restart(&[]);
    assert_eq!(team.put(OWNER, "first", json!({"paused": true})).await.1["paused"], true);
    assert_eq!(team.put(OWNER, "first", json!({"name": "second"})).await.0, 200);
    engine.set(200, vllm_body(6, 1));
    assert!(team.text(OWNER, "/endpoints/second/settings").await.contains("Resume scraping"));
    wait_for_tokens(&team, "second", 20).await;
    team.post(OWNER, "/endpoints/second/settings/pause", &[("paused", "false")]).await;
    wait_for_tokens(&team, "second", 50).await;
    let renamed = team.post(OWNER, "/endpoints/second/settings/rename", &[("name", "third")]).await;
    assert_eq!(header(&renamed, "location"), "/endpoints/third/settings");
    engine.set(200, vllm_body(7, 1));
    wait_for_tokens(&team, "third", 60).await;
    assert_eq!(listed(&team).await.len(), 1);

    assert_eq!(delete(&team, "third?history=keep").await.status(), 204);
    let team = team.restart(&[]);
    assert!(team.text(OWNER, "/endpoints/third/settings").await.contains("Nothing is being scraped"));
    wait_for_tokens(&team, "third", 60).await;
    assert_eq!(delete(&team, "third").await.status(), 204);
    assert_eq!(listed(&team).await, Vec::<Value>::new());
    error_of(delete(&team, "third").await, 404).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_endpoint_does_not_come_back() {
    let (engine, clock) =
        (MockEngine::start(vllm_body(1, 1)).await, MockEngine::start(vllm_body(1, 1)).await);
    let team = Team::serve(&[&format!("clock={}", clock.url())]);
    for _ in 0..5 {
        assert_eq!(team.put(OWNER, "brief", json!({"targets": [{"url": engine.url()}]})).await.0, 201);
        assert_eq!(delete(&team, "brief").await.status(), 204);
    }
    clock.scraped().await;
    let hits = engine.hits();
    clock.scraped().await;
    assert_eq!((engine.hits(), listed(&team).await.len()), (hits, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_are_write_only_and_never_follow_a_url_to_another_server() {
    let (first, second) = (Witness::start().await, Witness::start().await);
    let team = Team::serve(&[]);
    let url = format!("{}?key=hush-query", first.url);
    let secrets =
        json!({"url": url, "name": "a", "token": "hush-token", "headers": {"X-Key": "hush-header"}});
    let mut shown = team.put(OWNER, "model", json!({"targets": [secrets]})).await.1.to_string();
    let both = "Bearer hush-token, hush-header";
    assert_eq!(first.next().await, both);
    team.put(OWNER, "model", json!({"targets": [{"url": url, "name": "a", "interval": "150ms"}]})).await;
    assert_eq!(first.next().await, both);

    let edit = "/endpoints/model/settings/target?target=a";
    let save = async |url: &str, credential| {
        let response =
            team.post(OWNER, edit, &[("url", url), ("name", "a"), ("credential", credential)]).await;
        (response.status().as_u16(), response.text().await.unwrap())
    };
    let (status, page) = save(&first.url, "keep").await;
    assert_eq!((status, first.next().await.as_str()), (200, both));
    shown += &page;
    for path in [
        edit,
        "/",
        "/status",
        "/endpoints/model",
        "/endpoints/model/settings",
        "/api/v1/endpoints",
        "/metrics",
    ] {
        shown += &team.text(OWNER, path).await;
    }
    assert_eq!(save(&second.url, "keep").await.0, 400);
    assert_eq!(save(&second.url, "none").await.0, 200);
    second.next().await;

    let with_login = first.url.replace("://", "://oncall:hush-password@");
    shown +=
        &team.put(OWNER, "model", json!({"targets": [{"url": with_login, "name": "a"}]})).await.1.to_string();
    assert_eq!(first.next().await, "Basic b25jYWxsOmh1c2gtcGFzc3dvcmQ=");
    team.put(OWNER, "model", json!({"targets": [{"url": second.url, "name": "a"}]})).await;
    second.next().await;
    assert!(second.seen.lock().iter().all(String::is_empty), "{:?}", second.seen.lock());

    let down = format!("oncall:hush-password@127.0.0.1:{}?key=hush-query", free_port());
    let form =
        [("url", down.as_str()), ("credential", "token"), ("token", "hush-token"), ("headers", "A: hush")];
    shown += &team.post(OWNER, "/settings/endpoints/new", &form).await.text().await.unwrap();
    assert!(!(shown + &team.server.process.log()).contains("hush"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trial_follows_no_redirect_and_echoes_no_body() {
    let elsewhere = MockEngine::start(vllm_body(1, 1)).await;
    let destination = format!("{}/metrics", elsewhere.url());
    let routes = Router::new()
        .route("/moved", get(async move || Redirect::temporary(&destination)))
        .route("/page", get(async || axum::response::Html("<html>private words</html>")));
    let foreign = MockEngine::start_with(0, "private_words 1\n", routes).await;
    let team = Team::serve(&[]);
    let targets = ["/moved", "/page", "/metrics"].map(|path| json!({"url": foreign.url() + path}));
    let (status, reply) = team.put(OWNER, "foreign", json!({"targets": targets})).await;
    assert_eq!(status, 201);
    assert!(
        reply["tried"]
            .as_array()
            .unwrap()
            .iter()
            .all(|trial| trial["up"] == false && trial["error"].is_string())
    );
    foreign.scraped().await;
    let shown = reply.to_string() + &team.text(OWNER, "/endpoints/foreign/settings").await;
    assert!(!shown.contains("private words") && !shown.contains("private_words"), "{reply}");
    assert_eq!(elsewhere.hits(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pages_try_a_target_first_and_manage_each_one() {
    let engine = MockEngine::start(vllm_body(1, 1)).await;
    let down = format!("127.0.0.1:{}", free_port());
    let team = Team::serve(&[]);
    let add = async |form: &[(&str, &str)]| team.post(OWNER, "/settings/endpoints/new", form).await;
    assert_eq!(add(&[("url", &down), ("endpoint_name", "model")]).await.status(), 422);
    assert_eq!(listed(&team).await.len(), 0);
    let added = add(&[("url", &engine.url()), ("endpoint_name", " model ")]).await.text().await.unwrap();
    assert!(added.contains("vLLM") && added.contains("output_tokens"), "{added}");
    assert_eq!(add(&[("url", &engine.url()), ("endpoint_name", "model")]).await.status(), 409);

    let settings = "/endpoints/model/settings";
    let post = async |route: &str, form: &[(&str, &str)]| {
        team.post(OWNER, &format!("{settings}/{route}"), form).await.status()
    };
    assert_eq!(post("target", &[("url", &down), ("even_if_down", "true")]).await, 200);
    assert_eq!(post("pause", &[("target", &down), ("paused", "true")]).await, 303);
    let page = team.text(OWNER, settings).await;
    assert!(page.contains(&down) && page.matches(">Resume<").count() == 1, "{page}");
    assert_eq!(post("target/remove", &[("target", &down)]).await, 303);
    assert!(!team.text(OWNER, settings).await.contains(&down));
    assert_eq!(post("target/remove", &[("target", &engine.address.to_string())]).await, 400);
    assert_eq!(post("remove", &[]).await, 422, "it must be told what becomes of the history");
    assert_eq!(post("remove", &[("history", "delete")]).await, 303);
    assert_eq!(listed(&team).await.len(), 0);
}

#[tokio::test]
async fn a_bad_change_says_why_and_changes_nothing() {
    let url = format!("127.0.0.1:{}", free_port());
    let team = Team::serve(&[&format!("configured={url}")]);
    assert_eq!(team.put(OWNER, "managed", json!({"targets": [{"url": url}]})).await.0, 201);
    let one = |extra: Value| {
        let mut target = json!({"url": url});
        target.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        json!({"targets": [target]})
    };
    for (endpoint, body, status, remedy) in [
        ("new", json!({}), 400, "at least one target"),
        ("managed", json!({"targets": []}), 400, "at least one target"),
        ("new", json!({"target": []}), 400, "`targets`"),
        ("new", one(json!({"url": "file:///etc/passwd"})), 400, "http://"),
        ("new", one(json!({"url": ""})), 400, "localhost:8000"),
        ("new", one(json!({"token": {"env": "HOME"}})), 400, "string"),
        ("new", one(json!({"token": {"file": "/etc/passwd"}})), 400, "string"),
        ("new", one(json!({"ca_file": "/etc/passwd"})), 400, "unknown field"),
        ("new", one(json!({"ca_pem": "text"})), 400, "PEM"),
        ("new", one(json!({"token": "a\r\nb: c"})), 400, "line break"),
        ("new", one(json!({"token": "a", "password": "b"})), 400, "one of"),
        ("new", one(json!({"interval": "1ms"})), 400, "out of range"),
        ("new", json!({"targets": [{"url": url}, {"url": url, "paused": true}]}), 400, "two targets"),
        (&"長".repeat(101), one(json!({})), 400, "100 characters"),
        ("new", json!({"name": "newer"}), 404, "to rename"),
        ("managed", json!({"name": "configured"}), 409, "already"),
        ("configured", one(json!({})), 409, "config file"),
    ] {
        let (found, reply) = team.put(OWNER, endpoint, body.clone()).await;
        assert!(
            found == status && reply["error"].as_str().unwrap().contains(remedy),
            "{body}: {found} {reply}"
        );
    }
    assert!(error_of(delete(&team, "configured").await, 409).await.contains("config file"));
    assert!(team.text(OWNER, "/endpoints/configured/settings").await.contains("Managed in the config file"));
    assert_eq!(listed(&team).await.len(), 2);
}
