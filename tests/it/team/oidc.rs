//! Sign-in through an OpenID Connect provider: who gets in, and which answers are refused.

use reqwest::Response;
use serde_json::{Value, json};

use super::fixture::{As, PASSWORD, Team, between, close_code, header, session_of};
use super::mock_provider::{
    ACCESS_TOKEN_PREFIX, Answer, CLIENT_ID, CLIENT_SECRET, CODE_PREFIX, MockProvider, Signature, begin, flags,
};
use crate::support::free_port;

const LIST: &str = "/api/v1/endpoints";
const ACCESS: &str = "/settings/access";
const BEGIN: &str = "/sign-in/oidc";
const RULES: [&str; 6] = [
    "--oidc-admin-group",
    "platform",
    "--oidc-viewer-group",
    "ml, support",
    "--oidc-viewer-domain",
    "example.com",
];

async fn start() -> (MockProvider, Team) {
    let provider = MockProvider::start().await;
    let team = Team::serve(&flags(&provider.issuer, &RULES));
    (provider, team)
}

fn member(subject: &str, group: &str) -> Value {
    json!({"sub": subject, "preferred_username": subject, "groups": [group]})
}

/// Returns the page of a reply that must have this status and start no session.
async fn refusal(response: Response, status: u16) -> String {
    assert_eq!(header(&response, "set-cookie"), "");
    let (found, page) = (response.status(), response.text().await.unwrap());
    assert_eq!(found, status, "{page}");
    assert_holds_no_secret(&page);
    page
}

fn assert_holds_no_secret(text: &str) {
    // Every ID token begins with the last of these, which is `{"alg"` in Base64.
    for secret in [CLIENT_SECRET, CODE_PREFIX, ACCESS_TOKEN_PREFIX, "eyJhbGci"] {
        assert!(!text.contains(secret), "{secret} is in {text}");
    }
}

async fn role_of(team: &Team, who: &As) -> &'static str {
    match (team.status(who, LIST).await, team.status(who, ACCESS).await) {
        (200, 200) => "admin",
        (200, 403) => "viewer",
        (401, 303) => "nobody",
        other => panic!("the statuses were {other:?}"),
    }
}

#[tokio::test]
async fn a_server_with_a_provider_and_no_users_is_closed() {
    let provider = MockProvider::start().await;
    let otlp = format!("127.0.0.1:{}", free_port());
    let team =
        Team::serve(&flags(&provider.issuer, &["--oidc-admin-group", "platform", "--otlp-listen", &otlp]));
    assert_eq!(role_of(&team, &As::Nobody).await, "nobody");
    let traces = team.server.client.post(format!("http://{otlp}/v1/traces")).send().await.unwrap();
    assert_eq!(traces.status(), 401);
    let page = team.text(&As::Nobody, "/sign-in").await;
    assert!(page.contains("single sign-on") && !page.contains("type=\"password\""), "{page}");
    assert!(!team.server.process.log().contains("/setup"));

    // If the provider can make nobody an admin, the first one is made as usual.
    let team = team.restart(&flags(&provider.issuer, &["--oidc-viewer-group", "ml"]));
    assert_eq!(role_of(&team, &As::Nobody).await, "nobody");
    assert!(team.server.process.log().contains("/setup?key="));
}

#[tokio::test]
async fn groups_and_verified_domains_decide_the_role() {
    let (provider, team) = start().await;
    let with_email =
        |email: &str, verified: Value| json!({"sub": "a", "email": email, "email_verified": verified});
    for (claims, role) in [
        (json!({"sub": "a", "groups": ["ml", "platform"]}), "admin"),
        (json!({"sub": "a", "groups": "platform"}), "admin"),
        (member("a", "support"), "viewer"),
        (with_email("a@Example.COM", json!(true)), "viewer"),
        (with_email("a@example.com", json!("true")), "viewer"),
    ] {
        let who = session_of(&provider.sign_in(&team, claims.clone()).await);
        assert_eq!(role_of(&team, &who).await, role, "{claims}");
    }
    for (claims, reason) in [
        (member("a", "sales"), "none of the groups"),
        (member("a", "Platform"), "none of the groups"),
        (json!({"sub": "a"}), "which groups you are in"),
        (with_email("a@example.com", json!(false)), "is verified"),
        (with_email("a@example.com", Value::Null), "is verified"),
        (with_email("a@sub.example.com", json!(true)), "ask an admin"),
        (with_email("a@notexample.com", json!(true)), "ask an admin"),
        (with_email("a@example.com@example.org", json!(true)), "ask an admin"),
    ] {
        let page = refusal(provider.sign_in(&team, claims.clone()).await, 403).await;
        assert!(page.contains(reason) && page.contains("Use another account"), "{claims}: {page}");
    }
}

#[tokio::test]
async fn the_userinfo_route_gives_only_what_the_id_token_lacks() {
    let (provider, team) = start().await;
    let sign_in = async |claims: Value, userinfo: Value| {
        provider.sign_in(&team, Answer { claims, userinfo, signature: Signature::Valid }).await
    };
    let who = session_of(&sign_in(json!({"sub": "a"}), member("a", "platform")).await);
    assert_eq!(role_of(&team, &who).await, "admin");
    let who = session_of(&sign_in(json!({"sub": "b", "groups": ["ml"]}), member("b", "platform")).await);
    assert_eq!(role_of(&team, &who).await, "viewer");

    let unverified = json!({"sub": "c", "email": "c@example.com"});
    let verified = |email: &str| json!({"sub": "c", "email": email, "email_verified": true});
    refusal(sign_in(unverified.clone(), verified("c@example.org")).await, 403).await;
    session_of(&sign_in(unverified, verified("c@example.com")).await);

    refusal(sign_in(json!({"sub": "d"}), member("someone else", "platform")).await, 503).await;
    refusal(sign_in(json!({"sub": "d"}), Value::Null).await, 503).await;
    // Only the name is missing here, and nobody needs one.
    session_of(&sign_in(json!({"sub": "d", "groups": ["ml"]}), Value::Null).await);
    assert_holds_no_secret(&team.server.process.log());
}

#[tokio::test]
async fn an_id_token_that_fails_a_check_is_refused() {
    let (provider, team) = start().await;
    let admin_with = |claim: &str, value: Value| {
        let mut claims = member("a", "platform");
        claims[claim] = value;
        Answer::from(claims)
    };
    let signed = |signature: Signature| Answer { signature, ..Answer::from(member("a", "platform")) };
    for (answer, reason) in [
        (admin_with("nonce", json!("another")), "Invalid nonce"),
        (admin_with("nonce", Value::Null), "Invalid nonce"),
        (admin_with("aud", json!("another-client")), "Invalid audiences"),
        (admin_with("aud", json!([CLIENT_ID, "another-client"])), "Invalid audiences"),
        (admin_with("azp", json!("another-client")), "issued to another client"),
        (admin_with("iss", json!(format!("{}/", provider.issuer))), "Invalid issuer"),
        (admin_with("exp", json!(1_700_000_000)), "Expired"),
        (admin_with("sub", json!("")), "no subject"),
        (signed(Signature::OfAnotherKey), "Signature verification failed"),
        (signed(Signature::Missing), "Signature verification failed"),
    ] {
        let page = refusal(provider.sign_in(&team, answer).await, 400).await;
        assert!(page.contains(reason), "{reason}: {page}");
    }
    session_of(&provider.sign_in(&team, admin_with("azp", json!(CLIENT_ID))).await);
    assert_holds_no_secret(&team.server.process.log());
}

#[tokio::test]
async fn an_answer_counts_once_and_only_in_the_browser_that_asked() {
    let (provider, team) = start().await;
    let (begun, other) = (begin(&team, &As::Nobody, BEGIN).await, begin(&team, &As::Nobody, BEGIN).await);
    let callback = provider.authorize(&begun, member("a", "ml"));
    let with_state = |state: &str| callback.replace(begun.query["state"].as_str(), state);
    for (who, path) in [
        (&As::Nobody, callback.clone()),
        (&other.browser, callback.clone()),
        (&begun.browser, with_state("wrong")),
        (&begun.browser, with_state("")),
    ] {
        assert!(refusal(team.get(who, &path).await, 400).await.contains("not begun in this browser"));
    }
    // The code is put into another browser's sign-in, whose PKCE verifier does not fit it.
    let page = refusal(team.get(&other.browser, &with_state(&other.query["state"])).await, 400).await;
    assert!(page.contains("invalid_grant"), "{page}");

    let who = session_of(&team.get(&begun.browser, &callback).await);
    refusal(team.get(&begun.browser, &callback).await, 400).await;
    // This is Back, after signing in.
    assert_eq!(header(&team.get(&who, &callback).await, "location"), "/");
    assert_holds_no_secret(&team.server.process.log());
}

#[tokio::test]
async fn the_providers_own_refusal_is_shown_as_text() {
    let (provider, team) = start().await;
    let begun = begin(&team, &As::Nobody, BEGIN).await;
    let query = format!("error=access_denied&error_description=%3Cb%3Eno&state={}", begun.query["state"]);
    let page = refusal(team.get(&begun.browser, &format!("{BEGIN}/callback?{query}")).await, 400).await;
    assert!(page.contains("access_denied") && !page.contains("<b>no"), "{page}");

    let begun = begin(&team, &As::Nobody, BEGIN).await;
    let callback = format!("{}&iss=https://other.example", provider.authorize(&begun, member("a", "ml")));
    assert!(refusal(team.get(&begun.browser, &callback).await, 400).await.contains("another issuer"));
}

#[tokio::test]
async fn each_tab_returns_to_its_own_page_under_the_base_path() {
    let provider = MockProvider::start().await;
    let more = ["--oidc-viewer-group", "ml", "--public-url", "https://example.com/scope"];
    let team = Team::serve(&flags(&provider.issuer, &more));
    let asked = "/scope/endpoints/a%2Fb?from=now-6h&by=replica";
    let sign_in = header(&team.get(&As::Nobody, asked).await, "location").to_owned();
    let page = team.text(&As::Nobody, &sign_in).await;
    let first = begin(&team, &As::Nobody, between(&page, "href=\"https://example.com", "\"")).await;
    assert_eq!(first.query["redirect_uri"], "https://example.com/scope/sign-in/oidc/callback");
    let second = begin(&team, &first.browser, "/scope/sign-in/oidc?next=//example.org").await;

    // The browser now holds the cookie that the second tab was given.
    for (begun, destination) in [(&first, asked), (&second, "/scope/")] {
        let response = team.get(&second.browser, &provider.authorize(begun, member("a", "ml"))).await;
        assert_eq!(header(&response, "location"), destination);
        for attribute in ["HttpOnly", "Secure", "SameSite=Lax", "Path=/scope", "Max-Age=43200"] {
            assert!(header(&response, "set-cookie").contains(attribute), "{response:?}");
        }
    }
}

#[tokio::test]
async fn the_role_is_decided_anew_at_each_sign_in() {
    let (provider, team) = start().await;
    team.import("model");
    let earlier = session_of(&provider.sign_in(&team, member("a", "platform")).await);
    let socket = team.socket(&earlier, "/api/v1/endpoints/model/live", None).await.unwrap();
    session_of(&provider.sign_in(&team, member("a", "ml")).await);
    assert_eq!(role_of(&team, &earlier).await, "viewer");
    assert_eq!(close_code(socket).await, 1008);
    refusal(provider.sign_in(&team, member("a", "sales")).await, 403).await;
    assert_eq!(role_of(&team, &earlier).await, "nobody");
}

#[tokio::test]
async fn a_session_survives_a_restart_but_not_new_rules_or_signing_out() {
    let (provider, team) = start().await;
    let who = session_of(&provider.sign_in(&team, member("a", "platform")).await);
    let team = team.restart(&flags(&provider.issuer, &RULES));
    assert_eq!(role_of(&team, &who).await, "admin");
    let team = team.restart(&flags(&provider.issuer, &["--oidc-admin-group", "oncall"]));
    assert_eq!(role_of(&team, &who).await, "nobody");

    let who = session_of(&provider.sign_in(&team, member("a", "oncall")).await);
    team.post(&who, "/sign-out", &[]).await;
    assert_eq!(role_of(&team, &who).await, "nobody");
}

#[tokio::test]
async fn people_are_apart_from_password_accounts_of_their_name_and_can_be_removed() {
    let (provider, team) = start().await;
    team.import("model");
    let admin = team.user("oncall", "admin").await;
    let claims = |subject: &str| json!({"sub": subject, "preferred_username": "oncall", "groups": ["ml"]});
    let first = session_of(&provider.sign_in(&team, claims("subject-1")).await);
    let second = session_of(&provider.sign_in(&team, claims("<i>subject-2")).await);
    assert_eq!(role_of(&team, &first).await, "viewer");
    assert!(!team.text(&first, "/account").await.contains("type=\"password\""));
    let change = [("current", PASSWORD), ("password", "a new password")];
    assert_eq!(team.post(&first, "/account", &change).await.status(), 400);
    assert_eq!(role_of(&team, &admin).await, "admin");

    let page = team.text(&admin, ACCESS).await;
    assert!(page.contains("subject-2") && !page.contains("<i>"), "{page}");
    assert_eq!(page.matches(">you<").count(), 1);
    let id = between(page.split_once("subject-1").unwrap().1, "name=\"id\" value=\"", "\"");
    let socket = team.socket(&first, "/api/v1/endpoints/model/live", None).await.unwrap();
    team.post(&admin, "/settings/access/oidc-users/remove", &[("id", id)]).await;
    assert_eq!(close_code(socket).await, 1008);
    assert_eq!((role_of(&team, &first).await, role_of(&team, &second).await), ("nobody", "viewer"));
    assert!(!team.text(&admin, ACCESS).await.contains("subject-1"));
}

#[tokio::test]
async fn passwords_work_while_the_provider_is_down_and_it_recovers() {
    let port = free_port();
    let issuer = format!("http://127.0.0.1:{port}/realm");
    let team = Team::serve(&flags(&issuer, &RULES));
    let oncall = team.user("oncall", "admin").await;
    assert_eq!(role_of(&team, &oncall).await, "admin");
    let page = refusal(team.get(&As::Nobody, "/sign-in/oidc?next=/status").await, 503).await;
    assert!(page.contains("type=\"password\"") && page.contains("name=\"next\" value=\"/status\""), "{page}");
    assert!(team.server.process.log().contains("openid-configuration"));

    let provider = MockProvider::start_on(port).await;
    let who = session_of(&provider.sign_in(&team, member("a", "ml")).await);
    provider.rotate_key();
    session_of(&provider.sign_in(&team, member("b", "ml")).await);

    let begun = begin(&team, &As::Nobody, BEGIN).await;
    let callback = provider.authorize(&begun, member("c", "ml"));
    drop(provider);
    refusal(team.get(&begun.browser, &callback).await, 503).await;
    assert_eq!(role_of(&team, &who).await, "viewer");
}
