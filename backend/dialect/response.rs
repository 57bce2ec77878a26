//! A reply, what kind of body it has, and what of it may be written down.

use memchr::memmem;

use super::{extra, known, mtplx};
use crate::exposition::{self, Sample};
use crate::signal::UnixMs;

pub const OLLAMA_GREETING: &str = "Ollama is running";
/// What Ollama, like any server built on Go's library, says to an unknown route.
const GO_NOT_FOUND: &str = "404 page not found";
const DATABRICKS_ERROR: &str = r#"{"error_code""#;

/// One HTTP reply of any status, or one server-sent event (as its wire text, `text/event-stream`).
#[derive(Clone, Copy, Debug)]
pub struct Response<'a> {
    pub at: UnixMs,
    /// 0 for a connection that failed.
    pub status: u16,
    pub content_type: &'a str,
    pub body: &'a [u8],
    /// The route that was read, where a dialect reads several.
    pub path: Option<&'a str>,
    /// llama.cpp's `Process-Start-Time-Unix` header.
    pub process_start: Option<&'a str>,
}

impl<'a> Response<'a> {
    pub(super) fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub(super) fn trimmed_body(&self) -> &'a [u8] {
        exposition::without_bom(self.body).trim_ascii()
    }
}

/// The kind of a body is told by its content, because files have no content type and servers often give the
/// wrong one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Body {
    /// Any other body is read as Prometheus text.
    Text,
    JsonObject,
    JsonList,
    Events,
    Html,
    Ollama,
    GoNotFound,
    DatabricksError,
}

impl Body {
    pub fn of(response: &Response<'_>) -> Self {
        let body = response.trimmed_body();
        let begins = |text: &str| body.starts_with(text.as_bytes());
        let opens_with_sample = || exposition::samples(body).next().is_some_and(|first| first.is_ok());
        match body.first() {
            _ if response.content_type.starts_with("text/event-stream") => Self::Events,
            Some(b'<') => Self::Html,
            Some(b'[') => Self::JsonList,
            Some(b'{') if begins(DATABRICKS_ERROR) => Self::DatabricksError,
            Some(b'{') if !opens_with_sample() => Self::JsonObject,
            _ if ["event:", "data:", ":"].into_iter().any(begins) && !opens_with_sample() => Self::Events,
            _ if begins(OLLAMA_GREETING) => Self::Ollama,
            _ if begins(GO_NOT_FOUND) => Self::GoNotFound,
            _ => Self::Text,
        }
    }
}

/// A body that is safe to write to a file, and that reads the same as the one it stands for.
///
/// Only what is known to hold no prompt text is kept. Of anything else, a stand-in says what kind
/// of body it was.
pub fn redact(response: &Response<'_>) -> String {
    match Body::of(response) {
        _ if extra::is_extra(response) => extra::redact(response),
        Body::Ollama => OLLAMA_GREETING.to_owned(),
        Body::GoNotFound => GO_NOT_FOUND.to_owned(),
        Body::DatabricksError => format!("{DATABRICKS_ERROR}:null}}"),
        _ if !response.is_success() => String::new(),
        Body::Html => "<html></html>".to_owned(),
        Body::JsonList => "[]".to_owned(),
        Body::JsonObject => mtplx::redact_document(response.trimmed_body()),
        Body::Events => mtplx::redact_events(response.trimmed_body()),
        Body::Text => redact_text(response.body),
    }
}

fn redact_text(body: &[u8]) -> String {
    let is_known = known::detect(body).is_some();
    let keeps = |line: &&[u8]| {
        // nvidia_gpu_exporter lists the path of each process.
        let names_a_process = memmem::find(line, b"nvidia_smi_compute_app_").is_some();
        !names_a_process && (is_known || Sample::parse(line.trim_ascii()).is_ok())
    };
    let kept: Vec<_> = body.split_inclusive(|byte| *byte == b'\n').filter(keeps).collect();
    String::from_utf8_lossy(&kept.concat()).into_owned()
}
