//! The HTTP client for the provider. It follows no redirect, and limits each reply's time and size.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use openidconnect::{AsyncHttpClient, HttpRequest, HttpResponse};
use reqwest::header::ACCEPT;
use reqwest::{Client, Request, Response};
use serde::de::DeserializeOwned;
use url::Url;

use crate::net::{self, BodyError};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1 << 20;

pub struct Http(Client);

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct HttpError(anyhow::Error);

impl Http {
    pub fn new(issuer: &Url) -> Result<Self> {
        let builder = net::client_builder(issuer)
            .timeout(TIMEOUT)
            .https_only(issuer.scheme() == "https")
            // Sign-ins are rare, and a code can be sent only once, so no stale connection may lose one.
            .pool_max_idle_per_host(0);
        Ok(Self(builder.build().context("cannot set up TLS for --oidc-issuer; check SSL_CERT_FILE")?))
    }

    pub async fn get_json<T: DeserializeOwned>(&self, url: &str) -> Result<T> {
        let response = self.0.get(url).header(ACCEPT, "application/json").send().await?;
        ensure!(response.status().is_success(), "{url} answered {}", response.status());
        let body = read_body(response).await?;
        serde_json::from_slice(&body).with_context(|| format!("{url} did not give the JSON that is expected"))
    }

    async fn send(&self, request: HttpRequest) -> Result<HttpResponse> {
        let response = self.0.execute(Request::try_from(request)?).await?;
        let (status, headers) = (response.status(), response.headers().clone());
        let mut reply = HttpResponse::new(read_body(response).await?.to_vec());
        *reply.status_mut() = status;
        *reply.headers_mut() = headers;
        Ok(reply)
    }
}

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = HttpError;
    type Future = BoxFuture<'c, Result<HttpResponse, HttpError>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move { self.send(request).await.map_err(HttpError) })
    }
}

async fn read_body(response: Response) -> Result<Bytes> {
    net::read_body(response, MAX_REPLY_BYTES).await.map_err(|error| match error {
        BodyError::TooLarge => anyhow!("the reply is larger than the limit of 1 MiB"),
        BodyError::Broken(cause) => anyhow::Error::new(cause),
    })
}
