//! A constructed OpenID Connect provider. It writes and signs its tokens without the library under test.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use inferscope::signal::UnixMs;
use parking_lot::Mutex;
use rcgen::{KeyPair, PKCS_ED25519, SigningKey};
use reqwest::Response;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::fixture::{As, Team, header, session_of};

pub const CLIENT_ID: &str = "inferscope-client";
pub const CLIENT_SECRET: &str = "the-secret-of-the-client";
/// Every code begins with this, and every access token with the next.
pub const CODE_PREFIX: &str = "issued-code-";
pub const ACCESS_TOKEN_PREFIX: &str = "access-token-";

#[derive(Clone, Copy)]
pub enum Signature {
    Valid,
    OfAnotherKey,
    Missing,
}

/// What the provider will say of one sign-in.
pub struct Answer {
    /// These are added to a valid ID token's claims, or replace them. A null takes a claim away.
    pub claims: Value,
    /// The userinfo route fails if this is null.
    pub userinfo: Value,
    pub signature: Signature,
}

impl From<Value> for Answer {
    fn from(claims: Value) -> Self {
        Self { userinfo: json!({"sub": claims["sub"]}), claims, signature: Signature::Valid }
    }
}

struct Grant {
    challenge: String,
    redirect_uri: String,
    id_token: String,
    userinfo: Value,
}

pub struct ProviderState {
    pub metadata: Value,
    key: KeyPair,
    /// By code. A code can be used again here, so that only the server can refuse a replay.
    grants: HashMap<String, Grant>,
}

type Shared = Arc<Mutex<ProviderState>>;

pub struct MockProvider {
    /// `http://127.0.0.1:PORT/realm`
    pub issuer: String,
    pub state: Shared,
    _task: AbortOnDropHandle<()>,
}

/// A sign-in that the server has sent to the provider.
pub struct Begun {
    pub browser: As,
    pub query: HashMap<String, String>,
}

impl MockProvider {
    pub async fn start() -> Self {
        Self::start_on(0).await
    }

    pub async fn start_on(port: u16) -> Self {
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let issuer = format!("http://{}/realm", listener.local_addr().unwrap());
        let metadata = json!({
            "issuer": issuer,
            "authorization_endpoint": format!("{issuer}/authorize"),
            "token_endpoint": format!("{issuer}/token"),
            "userinfo_endpoint": format!("{issuer}/userinfo"),
            "jwks_uri": format!("{issuer}/keys"),
            "response_types_supported": ["code"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["EdDSA", "none"],
        });
        let state = Arc::new(Mutex::new(ProviderState { metadata, key: new_key(), grants: HashMap::new() }));
        let routes: Router = Router::new()
            .route("/realm/.well-known/openid-configuration", get(serve_metadata))
            .route("/realm/keys", get(serve_keys))
            .route("/realm/token", post(serve_token))
            .route("/realm/userinfo", get(serve_userinfo))
            .with_state(state.clone());
        let task = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { issuer, state, _task: AbortOnDropHandle::new(task) }
    }

    pub fn rotate_key(&self) {
        self.state.lock().key = new_key();
    }

    /// Does what the provider's sign-in page would, and returns the path to which it sends the browser.
    pub fn authorize(&self, begun: &Begun, answer: impl Into<Answer>) -> String {
        let (Answer { claims, userinfo, signature }, query) = (answer.into(), &begun.query);
        assert_eq!((query["response_type"].as_str(), query["client_id"].as_str()), ("code", CLIENT_ID));
        assert_eq!(query["code_challenge_method"], "S256");
        let mut state = self.state.lock();
        let now_s = UnixMs::now().0 / 1000;
        let mut payload = json!({
            "iss": state.metadata["issuer"],
            "aud": CLIENT_ID,
            "iat": now_s,
            "exp": now_s + 3600,
            "nonce": query["nonce"],
        });
        let fields = payload.as_object_mut().unwrap();
        fields.extend(claims.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());

        let code = format!("{CODE_PREFIX}{}", state.grants.len());
        let grant = Grant {
            challenge: query["code_challenge"].clone(),
            redirect_uri: query["redirect_uri"].clone(),
            id_token: signed(&payload, &state.key, signature),
            userinfo,
        };
        let path = Url::parse(&grant.redirect_uri).unwrap().path().to_owned();
        state.grants.insert(code.clone(), grant);
        format!("{path}?code={code}&state={}", query["state"])
    }

    /// Goes through the whole flow in a new browser, and returns the server's last reply.
    pub async fn sign_in(&self, team: &Team, answer: impl Into<Answer>) -> Response {
        let begun = begin(team, &As::Nobody, "/sign-in/oidc").await;
        let callback = self.authorize(&begun, answer);
        team.get(&begun.browser, &callback).await
    }
}

pub async fn begin(team: &Team, who: &As, path: &str) -> Begun {
    let response = team.get(who, path).await;
    let browser = session_of(&response);
    let location = Url::parse(header(&response, "location")).unwrap();
    assert_eq!(location.path(), "/realm/authorize");
    Begun { browser, query: location.query_pairs().into_owned().collect() }
}

/// The flags that name the provider and the client, followed by `more`.
pub fn flags<'a>(issuer: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    let mut flags =
        vec!["--oidc-issuer", issuer, "--oidc-client-id", CLIENT_ID, "--oidc-client-secret", CLIENT_SECRET];
    flags.extend_from_slice(more);
    flags
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ED25519).unwrap()
}

/// The public key, which also serves as the key's id.
fn public_part(key: &KeyPair) -> String {
    URL_SAFE_NO_PAD.encode(key.public_key_raw())
}

fn signed(payload: &Value, key: &KeyPair, signature: Signature) -> String {
    let algorithm = if matches!(signature, Signature::Missing) { "none" } else { "EdDSA" };
    let head = json!({"alg": algorithm, "kid": public_part(key)});
    let text = [&head, payload].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let bytes = match signature {
        Signature::Valid => key.sign(text.as_bytes()).unwrap(),
        Signature::OfAnotherKey => new_key().sign(text.as_bytes()).unwrap(),
        Signature::Missing => Vec::new(),
    };
    format!("{text}.{}", URL_SAFE_NO_PAD.encode(bytes))
}

async fn serve_metadata(State(state): State<Shared>) -> Json<Value> {
    Json(state.lock().metadata.clone())
}

async fn serve_keys(State(state): State<Shared>) -> Json<Value> {
    let key = public_part(&state.lock().key);
    Json(json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "use": "sig", "kid": key, "x": key}]}))
}

async fn serve_token(
    State(state): State<Shared>,
    headers: HeaderMap,
    Form(form): Form<HashMap<String, String>>,
) -> (StatusCode, Json<Value>) {
    let state = state.lock();
    let is_client =
        if state.metadata["token_endpoint_auth_methods_supported"] == json!(["client_secret_post"]) {
            form.get("client_secret").is_some_and(|secret| secret == CLIENT_SECRET)
        } else {
            let expected = format!("Basic {}", STANDARD.encode(format!("{CLIENT_ID}:{CLIENT_SECRET}")));
            authorization(&headers) == expected
        };
    let code = &form["code"];
    let refusal = |error: &str| {
        let description = format!("{code} was sent, and the secret is {CLIENT_SECRET}");
        (StatusCode::BAD_REQUEST, Json(json!({"error": error, "error_description": description})))
    };
    if !is_client {
        return refusal("invalid_client");
    }
    let challenge = URL_SAFE_NO_PAD.encode(Sha256::digest(form["code_verifier"].as_bytes()));
    match state.grants.get(code) {
        Some(grant) if grant.challenge == challenge && grant.redirect_uri == form["redirect_uri"] => {
            let access_token = code.replace(CODE_PREFIX, ACCESS_TOKEN_PREFIX);
            let tokens =
                json!({"token_type": "Bearer", "access_token": access_token, "id_token": grant.id_token});
            (StatusCode::OK, Json(tokens))
        }
        _ => refusal("invalid_grant"),
    }
}

async fn serve_userinfo(State(state): State<Shared>, headers: HeaderMap) -> Result<Json<Value>, StatusCode> {
    let code = authorization(&headers).replace(&format!("Bearer {ACCESS_TOKEN_PREFIX}"), CODE_PREFIX);
    let userinfo = state.lock().grants.get(&code).map(|grant| grant.userinfo.clone());
    userinfo.filter(|claims| !claims.is_null()).map(Json).ok_or(StatusCode::INTERNAL_SERVER_ERROR)
}

fn authorization(headers: &HeaderMap) -> &str {
    headers.get("authorization").map_or("", |value| value.to_str().unwrap())
}
