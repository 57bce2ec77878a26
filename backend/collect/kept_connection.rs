//! The plain HTTP connection that a target's scrapes reuse.
//!
//! In reqwest's pool, each idle connection holds a read buffer as large as its last reply, and that cannot be
//! configured. This keeps only the socket between scrapes, which saves about 100 KiB for each replica.
//! Everything else is left to reqwest: names, TLS, proxies, redirects, compression, and the cause of a failure.

use std::io::ErrorKind;
use std::net::SocketAddr;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1;
use hyper::header::{CONTENT_ENCODING, HOST, HeaderValue, USER_AGENT};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower::BoxError;
use url::Position;

use crate::dialect::MAX_BODY_BYTES;
use crate::net;

const MAX_HEAD_BYTES: usize = 8 << 10;
const MAX_BUFFER_BYTES: usize = 256 << 10;

pub struct KeptConnection {
    /// Where reqwest last reached the target, so it has passed the checks on addresses.
    address: SocketAddr,
    idle: Option<TcpStream>,
    /// It is `None` until this has had a reply.
    last_body_bytes: Option<usize>,
}

/// Why a request must be made again with reqwest.
#[derive(PartialEq, Eq)]
pub enum RetryReason {
    Failed,
    RedirectedOrCompressed,
}

impl KeptConnection {
    pub fn to(address: SocketAddr) -> Self {
        Self { address, idle: None, last_body_bytes: None }
    }

    pub async fn get(&mut self, request: reqwest::Request) -> Result<reqwest::Response, RetryReason> {
        let response = self.exchange(request).await.map_err(|_| RetryReason::Failed)?;
        if response.status().is_redirection() || response.headers().contains_key(CONTENT_ENCODING) {
            return Err(RetryReason::RedirectedOrCompressed);
        }
        Ok(response.into())
    }

    async fn exchange(&mut self, mut request: reqwest::Request) -> Result<Response<Bytes>, BoxError> {
        let mut headers = std::mem::take(request.headers_mut());
        let url = request.url();
        headers
            .entry(HOST)
            .or_insert(HeaderValue::from_str(&url[Position::BeforeHost..Position::AfterPort])?);
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(net::USER_AGENT));
        let mut request =
            Request::get(&url[Position::BeforePath..Position::AfterQuery]).body(Empty::<Bytes>::new())?;
        *request.headers_mut() = headers;

        let stream = match self.idle.take().filter(is_still_open) {
            Some(stream) => stream,
            // The name may point to another server by now, so reqwest must look it up again.
            None if self.last_body_bytes.is_some() && url.domain().is_some() => {
                return Err("the connection has closed".into());
            }
            None => TcpStream::connect(self.address).await?,
        };
        // A buffer that holds the whole reply lets it be read at once, and parsed without a copy.
        let buffer_bytes = (self.last_body_bytes.unwrap_or(0) + MAX_HEAD_BYTES).min(MAX_BUFFER_BYTES);
        let (mut sender, connection) = http1::Builder::new()
            .read_buf_exact_size(Some(buffer_bytes))
            .handshake(TokioIo::new(stream))
            .await?;
        // The connection ends, and gives its socket back, once `sender` has been dropped.
        let reply = async move {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, MAX_BODY_BYTES).collect().await?.to_bytes();
            Ok::<_, BoxError>(Response::from_parts(head, body))
        };
        let (reply, ended) = tokio::join!(reply, connection.without_shutdown());
        let reply = reply?;
        self.last_body_bytes = Some(reply.body().len());
        self.idle = ended.ok().filter(|parts| parts.read_buf.is_empty()).map(|parts| parts.io.into_inner());
        Ok(reply)
    }
}

/// An idle connection has nothing to read until the server closes it.
fn is_still_open(stream: &TcpStream) -> bool {
    stream.try_read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}
