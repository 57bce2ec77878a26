//! Prometheus remote write 1.0.

use std::collections::BTreeMap;

use anyhow::Result;
use bytes::Bytes;
use prost::Message;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE};

use crate::remote::client::{Api, read_body, refusal, unreachable};
use crate::signal::UnixMs;

/// Ends a series at once, where it would otherwise linger in a dashboard for five minutes.
pub const STALE: f64 = f64::from_bits(0x7ff0_0000_0000_0002);

/// Mimir refuses a longer label value, and the others are more generous.
const MAX_LABEL_BYTES: usize = 2048;

#[derive(Message)]
struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    timeseries: Vec<TimeSeries>,
}

#[derive(Message)]
struct TimeSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Clone, Copy, Message)]
struct Sample {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(int64, tag = "2")]
    timestamp: i64,
}

/// A series' labels, including `__name__`. The map keeps them in the order that the protocol asks for.
pub type LabelSet = BTreeMap<&'static str, String>;

#[derive(Default)]
pub struct Batch {
    series: Vec<TimeSeries>,
}

impl Batch {
    /// Samples of one series must be added in the order of their times.
    pub fn add(&mut self, labels: LabelSet, samples: impl IntoIterator<Item = (UnixMs, f64)>) {
        let label = |(name, mut value): (&str, String)| {
            value.truncate(value.floor_char_boundary(MAX_LABEL_BYTES));
            Label { name: name.to_owned(), value }
        };
        self.series.push(TimeSeries {
            labels: labels.into_iter().filter(|(_, value)| !value.is_empty()).map(label).collect(),
            samples: samples.into_iter().map(|(at, value)| Sample { value, timestamp: at.0 }).collect(),
        });
    }

    pub fn into_body(self) -> Result<Bytes> {
        let message = WriteRequest { timeseries: self.series }.encode_to_vec();
        Ok(snap::raw::Encoder::new().compress_vec(&message)?.into())
    }
}

pub enum WriteOutcome {
    Taken,
    /// It holds newer samples of these series, as when a request reaches it twice.
    AlreadyHeld,
    /// It takes nothing from so long ago, or so far ahead.
    OutOfTime(String),
    /// It will never take this request.
    Refused(String),
}

/// Sends one request. An error means that it should be tried again.
pub async fn send(api: &Api, body: Bytes) -> Result<WriteOutcome> {
    let request = api
        .post()
        .header(CONTENT_ENCODING, "snappy")
        .header(CONTENT_TYPE, "application/x-protobuf")
        .header("X-Prometheus-Remote-Write-Version", "0.1.0");
    let response = request.body(body).send().await.map_err(unreachable)?;
    let status = response.status();
    let is_page =
        response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    let body = read_body(response).await?;
    let said = String::from_utf8_lossy(&body).to_lowercase().replace('-', " ");
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
    match status.as_u16() {
        200..=299 if is_page => anyhow::bail!("the store answers with a web page; check its URL"),
        200..=299 => Ok(WriteOutcome::Taken),
        // VictoriaMetrics answers this way where others answer 404.
        400 if says(&["unsupported path", "missing route"]) => {
            anyhow::bail!("{}; check its URL", refusal(status, &body))
        }
        400 | 409 if says(&["out of bounds", "too old", "too far in"]) => {
            Ok(WriteOutcome::OutOfTime(refusal(status, &body)))
        }
        400 | 409 if says(&["out of order", "duplicate", "conflict"]) => Ok(WriteOutcome::AlreadyHeld),
        400 | 409 | 413 | 422 => Ok(WriteOutcome::Refused(refusal(status, &body))),
        // A wrong URL or password can be put right, and until then the spool loses nothing.
        _ => anyhow::bail!("{}", refusal(status, &body)),
    }
}
