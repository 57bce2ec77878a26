//! What the tap needs from a request's body: its model, whether it has tools, and whether usage has to be asked for.

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::json::{Scalar, Scanner};
use super::short_name;
use crate::signal::Label;

/// Reads a JSON body in pieces, and keeps none of its text.
#[derive(Default)]
pub struct RequestReader {
    scanner: Scanner,
    pub model: Option<Label>,
    pub has_tools: bool,
    is_stream: bool,
    asks_for_usage: bool,
}

impl RequestReader {
    pub fn read(&mut self, bytes: &[u8]) {
        self.scanner.scan(bytes, &mut |path: &[u8], value: Scalar<'_>| match path {
            b"model" => self.model = value.text().and_then(|model| short_name(&model)),
            b"stream" => self.is_stream = value.is("true"),
            b"stream_options.include_usage" => self.asks_for_usage = !value.is("false"),
            _ => self.has_tools |= path.starts_with(b"tools."),
        });
    }

    pub fn is_stream_without_usage(&self) -> bool {
        self.is_stream && !self.asks_for_usage
    }
}

/// The body with `stream_options.include_usage` set, and every other byte as it was. It is `None` if
/// the body is not valid, so that the server's own error describes what the client sent.
pub fn with_usage_requested(body: &[u8]) -> Option<Vec<u8>> {
    #[derive(Deserialize)]
    struct Body<'a> {
        #[serde(borrow, default, deserialize_with = "even_if_null")]
        stream_options: Option<&'a RawValue>,
    }

    fn even_if_null<'de, D: Deserializer<'de>>(input: D) -> Result<Option<&'de RawValue>, D::Error> {
        Deserialize::deserialize(input).map(Some)
    }

    // serde would also read a struct from an array.
    if !body.trim_ascii_start().starts_with(b"{") {
        return None;
    }
    let Some(given) = serde_json::from_slice::<Body>(body).ok()?.stream_options else {
        let start = body.trim_ascii_end().strip_suffix(b"}")?;
        return Some([start, br#","stream_options":{"include_usage":true}}"#].concat());
    };
    let mut options =
        serde_json::from_str::<Option<Map<String, Value>>>(given.get()).ok()?.unwrap_or_default();
    options.insert("include_usage".to_owned(), true.into());
    // The raw value borrows from the body, so its address gives its place there.
    let start = given.get().as_ptr().addr() - body.as_ptr().addr();
    Some([&body[..start], &serde_json::to_vec(&options).ok()?, &body[start + given.get().len()..]].concat())
}
