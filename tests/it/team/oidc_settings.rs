//! The settings of OpenID Connect as people type them, the ways in which providers differ, and the limits.

use std::path::Path;

use inferscope::oidc::{ATTEMPT_LIFETIME, Callback, Settings, SignInRequest};
use inferscope::signal::{Millis, UnixMs};
use inferscope::store::access::Secret;
use serde_json::json;

use super::fixture::{As, Team, session_of};
use super::mock_provider::{CLIENT_ID, CLIENT_SECRET, MockProvider, begin, flags};
use crate::support::{free_port, run_err};

const RULE: [&str; 2] = ["--oidc-viewer-group", "ml"];

async fn status_of_sign_in(provider: &MockProvider, team: &Team) -> u16 {
    provider.sign_in(team, json!({"sub": "a", "groups": ["ml"]})).await.status().as_u16()
}

#[tokio::test]
async fn an_issuer_works_however_it_is_typed() {
    let provider = MockProvider::start().await;
    for suffix in ["", "/ ", "/.well-known/openid-configuration"] {
        let team = Team::serve(&flags(&format!("{}{suffix}", provider.issuer), &RULE));
        for named in [provider.issuer.clone(), format!("{}/", provider.issuer)] {
            provider.state.lock().metadata["issuer"] = json!(named);
            assert_eq!(status_of_sign_in(&provider, &team).await, 303, "{suffix:?} for {named}");
        }
    }
}

#[tokio::test]
async fn metadata_of_another_issuer_or_past_the_limit_is_refused() {
    let provider = MockProvider::start().await;
    let team = Team::serve(&flags(&provider.issuer, &RULE));
    for (key, value, logged) in [
        ("issuer", format!("{}-2", provider.issuer), "names another issuer"),
        ("padding", "x".repeat(1 << 20), "limit of 1 MiB"),
    ] {
        provider.state.lock().metadata[key] = json!(value);
        assert_eq!(team.status(&As::Nobody, "/sign-in/oidc").await, 503);
        assert!(team.server.process.log().contains(logged), "{}", team.server.process.log());
    }
}

#[tokio::test]
async fn the_request_follows_what_the_provider_offers() {
    let provider = MockProvider::start().await;
    let team = Team::serve(&flags(&provider.issuer, &RULE));
    let query = begin(&team, &As::Nobody, "/sign-in/oidc").await.query;
    assert_eq!((query["scope"].as_str(), query.contains_key("prompt")), ("openid email profile", false));

    provider.state.lock().metadata["scopes_supported"] = json!(["openid", "groups"]);
    provider.state.lock().metadata["token_endpoint_auth_methods_supported"] = json!(["client_secret_post"]);
    let query = begin(&team, &As::Nobody, "/sign-in/oidc?other_account=true").await.query;
    assert_eq!((query["scope"].as_str(), query["prompt"].as_str()), ("openid email profile groups", "login"));
    assert_eq!(status_of_sign_in(&provider, &team).await, 303);
}

#[tokio::test]
async fn the_config_file_and_a_secrets_file_can_hold_the_settings() {
    let (provider, folder) = (MockProvider::start().await, tempfile::tempdir().unwrap());
    let (config, wrong) = (folder.path().join("inferscope.toml"), folder.path().join("wrong"));
    std::fs::write(folder.path().join("secret"), format!("{CLIENT_SECRET}\r\n")).unwrap();
    std::fs::write(&wrong, "an old secret\n").unwrap();
    let table = format!(
        r#"[oidc]
        issuer = "{}"
        client_id = "{CLIENT_ID}"
        client_secret = {{ file = "secret" }}
        admin_groups = ["cn=platform,dc=example"]
        viewer_domains = ["@example.com"]
        groups_claim = "roles"
        scopes = ["openid roles"]"#,
        provider.issuer
    );
    std::fs::write(&config, table).unwrap();
    let config = config.to_str().unwrap();

    let team = Team::serve(&["--config", config, "--oidc-issuer", "", "--oidc-client-secret", ""]);
    assert_eq!(begin(&team, &As::Nobody, "/sign-in/oidc").await.query["scope"], "openid roles");
    let admin = json!({"sub": "a", "roles": ["cn=platform,dc=example"]});
    let who = session_of(&provider.sign_in(&team, admin.clone()).await);
    assert_eq!(team.status(&who, "/settings/access").await, 200);
    let viewer = json!({"sub": "b", "email": "b@example.com", "email_verified": true});
    session_of(&provider.sign_in(&team, viewer).await);

    let team = team.restart(&["--config", config, "--oidc-client-secret-file", wrong.to_str().unwrap()]);
    let page = provider.sign_in(&team, admin).await.text().await.unwrap();
    assert!(page.contains("--oidc-client-secret") && !page.contains(CLIENT_SECRET), "{page}");
}

#[test]
fn settings_that_cannot_work_are_refused_at_the_start() {
    let data = tempfile::tempdir().unwrap();
    let issuer = format!("http://127.0.0.1:{}", free_port());
    let with_login = issuer.replace("://", "://name:hunter2@");
    for (mut arguments, remedy) in [
        (RULE.to_vec(), "need --oidc-issuer"),
        (vec!["--oidc-issuer", issuer.as_str()], "needs --oidc-client-id"),
        (vec!["--oidc-issuer", issuer.as_str(), "--oidc-client-id", CLIENT_ID], "needs --oidc-client-secret"),
        (flags(&issuer, &[]), "nobody could sign in"),
        (flags(&issuer, &["--oidc-viewer-domain", "*.example.com"]), "a whole domain"),
        (flags(&issuer, &["--oidc-viewer-group", "ml", "--public"]), "leave one of them out"),
        (flags("http://provider.invalid", &RULE), "must start with https://"),
        (flags(&with_login, &RULE), "no login"),
    ] {
        arguments.insert(0, "serve");
        arguments.extend(["--listen", "0"]);
        let message = run_err(data.path(), &arguments);
        assert!(message.contains(remedy), "{message}");
        assert!(!message.contains("hunter2") && !message.contains(CLIENT_SECRET), "{message}");
    }
}

#[tokio::test]
async fn a_sign_in_that_takes_too_long_is_forgotten() {
    let mock = MockProvider::start().await;
    let table =
        json!({"issuer": mock.issuer, "client_id": "c", "client_secret": "s", "viewer_groups": ["ml"]});
    let file: Settings = serde_json::from_value(table).unwrap();
    let provider = Settings::default().provider(file, Path::new("")).unwrap().unwrap();
    let (browser, start) = (Secret::generate(""), UnixMs(1_000));
    let request = SignInRequest {
        browser: &browser,
        redirect_uri: "https://example.com/sign-in/oidc/callback",
        destination: "/",
        other_account: false,
    };
    for (waited, is_kept) in [(ATTEMPT_LIFETIME - Millis(1), true), (ATTEMPT_LIFETIME, false)] {
        let Ok(url) = provider.begin(&request, start).await else { panic!("the sign-in did not begin") };
        // The provider sends back the state that is in this query.
        let callback: Callback = serde_urlencoded::from_str(url.query().unwrap()).unwrap();
        assert_eq!(provider.take_attempt(&callback, &browser, start + waited).is_some(), is_kept);
    }
}
