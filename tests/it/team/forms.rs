//! Forms that are sent twice or are refused, and pages that are open during a change.

use futures_util::StreamExt;
use reqwest::Method;
use serde_json::json;

use super::fixture::{As, PASSWORD, Socket, Team, between, header, session_of};
use crate::support::{MockEngine, eventually, free_port, inferscope, vllm_body};

const OWNER: &As = &As::Nobody;

/// Sends a form twice at once and once more afterwards. All three must get the same reply, which it returns.
async fn double_click_and_reload(team: &Team, who: &As, path: &str, form: &[(&str, &str)]) -> String {
    let send = async || {
        let response = team.post(who, path, form).await;
        let head = format!("{} {} ", response.status().as_u16(), header(&response, "location"));
        head + &response.text().await.unwrap()
    };
    let (first, second) = tokio::join!(send(), send());
    assert_eq!((&second, &send().await), (&first, &first), "{path}");
    first
}

#[tokio::test(flavor = "multi_thread")]
async fn a_form_that_is_sent_again_has_one_effect() {
    let (team, engine) = (Team::serve(&[]), MockEngine::start(vllm_body(1, 1)).await);
    let repeat =
        async |path: &str, form: &[(&str, &str)]| double_click_and_reload(&team, OWNER, path, form).await;
    let added = repeat("/settings/endpoints/new", &[("url", &engine.url()), ("endpoint_name", "old")]).await;
    assert!(added.starts_with("200") && added.contains("Added old"), "{added}");
    let renamed = repeat("/endpoints/old/settings/rename", &[("name", "chat")]).await;
    assert!(renamed.starts_with("303 /endpoints/chat/settings"), "{renamed}");
    repeat("/endpoints/chat/share", &[("label", "for the board")]).await;
    assert_eq!(team.text(OWNER, "/settings/access").await.matches("for the board").count(), 1);
    repeat("/endpoints/chat/alerts/mutes", &[("for", "1h"), ("reason", "a new driver")]).await;
    assert_eq!(team.text(OWNER, "/endpoints/chat/alerts").await.matches("a new driver").count(), 1);

    let form = [("name", "deploys"), ("role", "viewer")];
    let token = between(&repeat("/settings/access/tokens", &form).await, "id=\"new-token\">", "<").to_owned();
    assert_eq!(team.status(&As::Header("authorization", format!("Bearer {token}")), "/metrics").await, 200);
    // Once its effect has been undone, the same form is a new request.
    team.command(&["token", "remove", "deploys"]);
    assert!(!repeat("/settings/access/tokens", &form).await.contains(&token));

    let admin =
        repeat("/settings/access/users", &[("name", "oncall"), ("role", "admin"), ("password", PASSWORD)]);
    assert!(admin.await.starts_with("303 /settings/access"));
    assert_eq!(team.command(&["user", "list"]).lines().count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_form_keeps_what_was_typed_and_names_its_field() {
    let team = Team::serve(&[]);
    team.import("chat");
    team.import("taken");
    let url = format!("127.0.0.1:{}/metrics?model=llama", free_port());
    let new_endpoint = [("url", url.as_str()), ("endpoint_name", "my model"), ("interval", "soon")];
    for (path, form, message) in [
        ("/settings/endpoints/new", &new_endpoint[..], "Scrape every"),
        ("/endpoints/chat/settings/rename", &[("name", "taken")], "already an endpoint"),
        ("/endpoints/chat/share", &[("label", "for the board"), ("to", "teatime")], "Only until"),
        ("/endpoints/chat/alerts/mutes", &[("for", "a while"), ("reason", "a new driver")], "For:"),
    ] {
        let page = team.post(OWNER, path, form).await.text().await.unwrap();
        assert!(page.contains(message), "{path}: {page}");
        for (field, typed) in form {
            assert!(
                page.contains(&format!("name=\"{field}\" value=\"{typed}\"")),
                "{path} lost {field}: {page}"
            );
        }
    }
    let user = [("name", "oncall"), ("role", "admin"), ("password", "short")];
    let page = team.post(OWNER, "/settings/access/users", &user).await.text().await.unwrap();
    assert!(page.contains("value=\"oncall\"") && !page.contains("value=\"short\""), "{page}");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_url_under_two_names_is_refused_in_the_form_and_counts_once_in_the_api() {
    let (team, engine) = (Team::serve(&[]), MockEngine::start(vllm_body(0, 1)).await);
    let twice =
        json!({"targets": [{"url": engine.url()}, {"url": engine.address.to_string(), "name": "twin"}]});
    let (status, reply) = team.put(OWNER, "chat", twice).await;
    assert_eq!((status, reply["targets"].as_array().unwrap().len()), (201, 1), "{reply}");

    let form = [("url", &*format!("{}/v1", engine.url())), ("name", "twin")];
    let refused = team.post(OWNER, "/endpoints/chat/settings/target", &form).await;
    assert_eq!(refused.status(), 400);
    assert!(refused.text().await.unwrap().contains("already scrapes that address"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_api_takes_series_and_map_as_the_config_file_does() {
    let (team, engine) =
        (Team::serve(&[]), MockEngine::start("house_waiting 3\nhouse_temperature 41\n").await);
    let target = json!({
        "url": engine.url(),
        "map": [{"signal": "queued", "metric": "house_waiting"}],
        "series": [{"name": "house_temperature", "kind": "gauge"}],
    });
    assert_eq!(team.put(OWNER, "house", json!({"targets": [target]})).await.0, 201);
    eventually("both series", async || {
        let summary = team.json(OWNER, "/api/v1/endpoints/house/summary").await;
        (summary["queued"] == 3 && summary["custom_house_temperature"] == 41).then_some(())
    })
    .await;
    let proxied = json!({"targets": [{"url": engine.url(), "proxy": engine.url()}]});
    for body in [proxied, json!({"discover": [{"file": "targets.json"}]})] {
        assert_eq!(team.put(OWNER, "house", body.clone()).await.0, 400, "{body}");
    }
}

/// Reads a page's messages until the text that they write holds `words`.
async fn shows(socket: &mut Socket, words: &str) {
    let reading = async {
        while !socket.next().await.expect("the socket closed").unwrap().to_string().contains(words) {}
    };
    let outcome = tokio::time::timeout(std::time::Duration::from_secs(120), reading).await;
    assert!(outcome.is_ok(), "the page never showed {words:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_page_follows_a_pause_a_rename_and_a_deletion() {
    let (team, engine) = (Team::serve(&[]), MockEngine::start(vllm_body(1, 1)).await);
    team.put(OWNER, "first", json!({"targets": [{"url": engine.url()}]})).await;
    engine.scraped().await;
    let mut page = team.socket(OWNER, "/api/v1/endpoints/first/live?page=activity", None).await.unwrap();
    team.put(OWNER, "first", json!({"paused": true})).await;
    shows(&mut page, "Scraping is paused").await;
    assert!(
        team.text(OWNER, "/endpoints/first").await.contains("data-live"),
        "a paused page keeps its socket"
    );

    team.put(OWNER, "first", json!({"paused": false, "name": "zebra"})).await;
    shows(&mut page, "zebra").await;
    let moved = team.get(OWNER, "/endpoints/first/replicas?from=now-6h").await;
    assert_eq!(header(&moved, "location"), "/endpoints/zebra/replicas?from=now-6h");

    team.request(OWNER, Method::DELETE, "/api/v1/endpoints/zebra").send().await.unwrap();
    shows(&mut page, "was deleted").await;
}

#[tokio::test]
async fn two_servers_on_one_host_keep_their_own_sessions() {
    let (one, other) = (Team::serve(&[]), Team::serve(&[]));
    let mut cookies = Vec::new();
    for team in [&one, &other] {
        team.user("oncall", "admin").await;
        let As::Header(_, cookie) = session_of(&team.sign_in("oncall", PASSWORD).await) else {
            unreachable!()
        };
        cookies.push(cookie);
    }
    assert_ne!(
        cookies[0].split('=').next(),
        cookies[1].split('=').next(),
        "one cookie would replace the other"
    );
    let browser = As::Header("cookie", cookies.join("; "));
    assert_eq!((one.status(&browser, "/status").await, other.status(&browser, "/status").await), (200, 200));
    one.post(&browser, "/sign-out", &[]).await;
    assert_eq!((one.status(&browser, "/status").await, other.status(&browser, "/status").await), (303, 200));
}

#[tokio::test]
async fn a_test_alert_that_failed_stays_failed_after_a_later_success() {
    let team = Team::serve(&[]);
    let refuse_once = std::sync::Arc::new(std::sync::atomic::AtomicU16::new(404));
    let hook = axum::routing::post(async move || {
        axum::http::StatusCode::from_u16(refuse_once.swap(200, std::sync::atomic::Ordering::SeqCst)).unwrap()
    });
    let receiver = MockEngine::start_with(0, "", axum::Router::new().route("/hook", hook)).await;
    let url = format!("{}/hook", receiver.url());
    team.post(OWNER, "/settings/alerts", &[("name", "on-call"), ("kind", "webhook"), ("url", &url)]).await;
    let test = async || {
        header(&team.post(OWNER, "/settings/alerts/test", &[("id", "1")]).await, "location").to_owned()
    };
    let (failed, delivered) = (test().await, test().await);
    assert!(team.text(OWNER, &delivered).await.contains("The test reached"));
    assert!(team.text(OWNER, &failed).await.contains("Failed: the test did not reach"));
}

#[tokio::test]
async fn listening_on_every_address_warns_that_links_need_a_public_url() {
    let data = tempfile::tempdir().unwrap();
    let mut command = inferscope();
    command.args(["serve", "--listen", "0.0.0.0:0", "--data"]).arg(data.path());
    let server = crate::support::Process::spawn(command.stdout(std::process::Stdio::null()));
    let log =
        eventually("the warning", async || Some(server.log()).filter(|log| log.contains("--public-url")))
            .await;
    assert!(log.contains("will point to http://localhost:"), "{log}");
}
