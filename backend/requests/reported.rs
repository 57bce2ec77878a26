//! What is kept of the names and numbers that a client or a server reports.

use crate::signal::{Label, Millis};

/// The longest name of a client, model or replica that is kept.
const MAX_NAME_BYTES: usize = 128;

/// What is kept of a name that came from outside: its start, without control characters.
pub fn short_name(text: &str) -> Option<Label> {
    let text = text.trim();
    let start = text[..text.floor_char_boundary(MAX_NAME_BYTES)].replace(char::is_control, "");
    (!start.is_empty()).then(|| start.into())
}

/// A finish reason is kept only if it looks like a keyword, since a server could put any text there.
pub(super) fn finish_reason(text: &str) -> Option<Label> {
    const MAX_BYTES: usize = 32;
    let is_keyword =
        text.len() <= MAX_BYTES && text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
    (!text.is_empty()).then(|| if is_keyword { text } else { super::OTHER }.into())
}

/// A duration that a server reported, unless it is negative or longer than a request can be.
pub(super) fn seconds(reported: f64) -> Option<f64> {
    (0.0..=Millis::days(30).as_seconds()).contains(&reported).then_some(reported)
}

/// A count of tokens that a server reported, unless it is negative or too large to be true.
pub(super) fn tokens(reported: f64) -> Option<u64> {
    (0.0..=f64::from(u32::MAX)).contains(&reported).then_some(reported as u64)
}
