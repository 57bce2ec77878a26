//! Why a target gives no data, in the words that its user reads.

use super::response::{Body, Response};
use super::{MAX_BODY_BYTES, known};
use crate::exposition;
use crate::signal::Failure;

const OLLAMA: &str = "Ollama exports no metrics, and this is only its greeting; \
    give its address with no path, such as localhost:11434";

/// One sentence with the cause and the remedy. It never quotes a body.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub failure: Failure,
    pub message: String,
}

impl Problem {
    pub fn too_large() -> Self {
        Self::larger_than(MAX_BODY_BYTES)
    }

    pub(super) fn larger_than(limit_bytes: usize) -> Self {
        Self::setup(format!(
            "the reply is larger than the limit of {} MiB; check that the URL is a metrics route, \
             or have the exporter send less",
            limit_bytes >> 20
        ))
    }

    pub(super) fn setup(message: impl Into<String>) -> Self {
        Self { failure: Failure::Setup, message: message.into() }
    }

    pub(super) fn too_many(things: &str, limit: usize) -> Self {
        Self::setup(format!(
            "the reply has too many {things}, more than the limit of {limit}; \
             scrape each server at its own address, or have it export less"
        ))
    }

    pub(super) fn cut_short() -> Self {
        let message = "the reply was cut short; if that goes on, check any proxy in front of the target";
        Self { failure: Failure::Connection, message: message.to_owned() }
    }

    pub(super) fn nothing_mapped() -> Self {
        Self::setup(
            "the reply is in no known dialect and has none of the metrics named under `map` or `series`; \
             check their spelling in the config file",
        )
    }

    pub(super) fn unknown_text(body: &[u8]) -> Self {
        let mut samples = exposition::samples(body).flatten().peekable();
        let runtimes = ["process_", "python_", "http_"];
        Self::setup(if exposition::sample_lines(body).next().is_none() {
            "the reply holds no metrics; check that they are turned on, and send the engine a request, \
             as some export nothing before their first"
        } else if samples.peek().is_none() {
            "the reply is in an unknown format, neither Prometheus text nor MTPLX's JSON; \
             give the URL of the engine's metrics route"
        } else if samples.all(|sample| runtimes.iter().any(|prefix| sample.name.starts_with(prefix))) {
            "the reply has a process's metrics but none of a known engine; \
             if this is vLLM, start it without --disable-log-stats"
        } else {
            "the reply is Prometheus text in an unknown dialect; check the URL, \
             or name its series under `map` or `series` in the config file"
        })
    }

    /// Explains a reply of 200 that is neither Prometheus text nor MTPLX's JSON.
    pub(super) fn not_metrics(body: Body) -> Self {
        Self::setup(match body {
            Body::Ollama => OLLAMA,
            Body::Html => {
                "the reply is an HTML page and not metrics; give the URL of the engine's metrics route, \
                 and a token if a sign-in page stands in front of it"
            }
            Body::JsonList => {
                "the reply is JSON in an unknown format; if this is trtllm-serve, \
                 set return_perf_metrics: true and end the URL in /prometheus/metrics"
            }
            _ => {
                "the reply is JSON in an unknown format, or is cut short; give the URL of the engine's metrics route"
            }
        })
    }

    /// Explains any status but success. Status 0 stands for a connection that failed.
    pub(super) fn of_status(response: &Response<'_>, dialect: Option<&str>) -> Self {
        let status = response.status;
        let dialect = if Body::of(response) == Body::DatabricksError { Some("databricks") } else { dialect };
        if let (404, Some(advice)) = (status, dialect.and_then(|name| known::named(name)?.if_not_found)) {
            return Self::setup(format!("the target answered 404 (not found); {advice}"));
        }
        let advice = match status {
            0 => {
                let message = "the connection failed; check that the target is running".to_owned();
                return Self { failure: Failure::Connection, message };
            }
            300..=399 => {
                "(a redirect, which is not followed); give the final URL, and a token if it needs signing in"
            }
            401 => "(unauthorized); give it a valid API key or token as this target's bearer token",
            403 => "(forbidden); give it a token that is allowed to read its metrics",
            404 if Body::of(response) == Body::GoNotFound => {
                "(not found); check the URL, or start SGLang with --enable-metrics; \
                 if this is Ollama, give its address with no path"
            }
            404 => {
                "(not found); check the URL, or turn metrics on: SGLang needs --enable-metrics, llama.cpp --metrics; a server that has none, such as LM Studio, needs inferscope's --tap"
            }
            400 => "(bad request); check the URL, and for llama.cpp's router add ?model=NAME&autoload=false",
            429 => "(too many requests); scrape it less often",
            501 => "(not implemented); turn metrics on: llama.cpp needs --metrics",
            503 => "(unavailable); it may still be loading its model, and otherwise its log says why",
            500.. => "(server error); its log says why",
            _ => "and no metrics; check that the URL is its metrics route",
        };
        let failure = if status >= 500 && status != 501 { Failure::ServerError } else { Failure::Setup };
        Self { failure, message: format!("the target answered {status} {advice}") }
    }
}
