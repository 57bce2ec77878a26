//! Databricks' OAuth client-credentials grant.

use std::time::{Duration, Instant};

use reqwest::{Client, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use super::fetch::read_body;
use super::problem;
use crate::dialect::Problem;
use crate::signal::Failure;

/// A token is replaced this long before it expires, so that it cannot expire during a request.
const EXPIRY_MARGIN: Duration = Duration::from_secs(40);
const MAX_LIFETIME_S: f64 = 86_400.0;
/// A client's secret may be limited to certain scopes, and nothing says which until one is refused.
/// Either of these allows reading a serving endpoint's metrics.
const SCOPES: [&str; 2] = ["all-apis", "model-serving"];

pub struct AccessToken {
    pub secret: SecretString,
    renew_at: Instant,
}

#[derive(Deserialize)]
struct Grant {
    access_token: SecretString,
    expires_in: Option<serde_json::Value>,
}

impl AccessToken {
    pub fn is_fresh(&self) -> bool {
        Instant::now() < self.renew_at
    }

    pub async fn request(
        client: &Client,
        workspace: &Url,
        client_id: &str,
        client_secret: &SecretString,
    ) -> Result<Self, Problem> {
        let mut url = workspace.clone();
        url.set_path("/oidc/v1/token");
        url.set_query(None);
        let ask = |scope: &'static str| {
            let request = client.post(url.clone()).basic_auth(client_id, Some(client_secret.expose_secret()));
            request.form(&[("grant_type", "client_credentials"), ("scope", scope)]).send()
        };
        let [wide, narrow] = SCOPES;
        let mut response = ask(wide).await.map_err(problem::from_reqwest_error)?;
        if response.status().is_client_error() && response.status() != StatusCode::TOO_MANY_REQUESTS {
            response = ask(narrow).await.map_err(problem::from_reqwest_error)?;
        }
        if response.status() != StatusCode::OK {
            return Err(refusal(response.status()));
        }
        let grant: Grant = serde_json::from_slice(&read_body(response).await?).map_err(|_| {
            problem::setup(
                "the OAuth reply held no access token; check that the URL is a Databricks workspace's",
            )
        })?;
        let stated_s =
            grant.expires_in.and_then(|value| value.as_f64().or_else(|| value.as_str()?.parse().ok()));
        let lifetime = Duration::try_from_secs_f64(stated_s.unwrap_or(3600.0).min(MAX_LIFETIME_S));
        let lifetime = lifetime.unwrap_or_default();
        Ok(Self {
            secret: grant.access_token,
            renew_at: Instant::now() + lifetime - EXPIRY_MARGIN.min(lifetime / 2),
        })
    }
}

fn refusal(status: StatusCode) -> Problem {
    let code = status.as_u16();
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        let message = format!("the OAuth service answered {code}; it is asked again at the next scrape");
        return Problem { failure: Failure::Setup, message };
    }
    problem::setup(format!(
        "the OAuth service refused the client ({code}); check the client id and secret, and that the secret has the scope model-serving or all-apis"
    ))
}
