//! Parses one line, which has a series, its value and perhaps a timestamp.

use std::borrow::Cow;

use memchr::{memchr, memrchr};

use super::Labels;
use super::labels::parse_braces;

/// Seconds reach this in the year 5138, and milliseconds passed it in 1973.
const MIN_MILLISECONDS: f64 = 1e11;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("the line is not UTF-8")]
    Encoding,
    #[error("the metric's name is missing or malformed")]
    Name,
    #[error("the labels are malformed")]
    Labels,
    #[error("the value is missing or is not a number")]
    Value,
    #[error("what follows the value is not a timestamp")]
    Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sample<'a> {
    pub name: Cow<'a, str>,
    pub labels: Labels<'a>,
    pub measurement: Measurement,
}

impl<'a> Sample<'a> {
    pub fn parse(line: &'a [u8]) -> Result<Self, SyntaxError> {
        let (name, labels, rest) = parse_series(line)?;
        Ok(Self { name, labels, measurement: Measurement::parse(rest.as_bytes())? })
    }

    /// Parses a name and labels with no value, as `split_series` gives them.
    pub fn parse_unmeasured(series: &'a [u8]) -> Result<Self, SyntaxError> {
        match parse_series(series)? {
            (name, labels, "") => Ok(Self { name, labels, measurement: Measurement::UNKNOWN }),
            _ => Err(SyntaxError::Labels),
        }
    }
}

/// What follows the series on a line. An exemplar is ignored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measurement {
    pub value: f64,
    /// The timestamp as it was written, in milliseconds in the older format and in seconds in OpenMetrics.
    pub timestamp: Option<f64>,
}

impl Measurement {
    pub const UNKNOWN: Self = Self { value: f64::NAN, timestamp: None };

    pub fn parse(text: &[u8]) -> Result<Self, SyntaxError> {
        let text = text.trim_ascii_start();
        let (value, length) = fast_float2::parse_partial(text).map_err(|_| SyntaxError::Value)?;
        let rest = &text[length..];
        match rest.first() {
            None => return Ok(Self { value, timestamp: None }),
            Some(next) if !next.is_ascii_whitespace() => return Err(SyntaxError::Value),
            Some(_) => {}
        }
        let timestamp = match rest[..memchr(b'#', rest).unwrap_or(rest.len())].trim_ascii() {
            [] => None,
            written => {
                Some(parse_number(written).filter(|time| time.is_finite()).ok_or(SyntaxError::Timestamp)?)
            }
        };
        Ok(Self { value, timestamp })
    }

    /// The unit is told by size, since servers and proxies do not always label their format rightly.
    pub fn unix_ms(&self) -> Option<i64> {
        let written = self.timestamp.filter(|time| *time > 0.0)?;
        Some(if written < MIN_MILLISECONDS { (written * 1000.0).round() } else { written } as i64)
    }
}

/// Reads `1`, `1.0`, `1e0`, `+Inf` and `NaN` alike.
pub fn parse_number(text: impl AsRef<[u8]>) -> Option<f64> {
    fast_float2::parse(text).ok()
}

/// The metric's name, found without reading the labels. Empty when the line has none.
pub fn name_of(line: &[u8]) -> &[u8] {
    match &line[..bare_name_length(line)] {
        [] => match parse_series(line) {
            Ok((Cow::Borrowed(quoted), ..)) => quoted.as_bytes(),
            _ => &[],
        },
        name => name,
    }
}

/// Divides a line into its series and the text of its `Measurement`, without checking the labels.
pub fn split_series(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = match memrchr(b'}', line) {
        None => line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len()),
        Some(brace) if memchr(b'#', &line[..brace]).is_none() => brace + 1,
        // The brace may close an exemplar, which only a full reading can tell.
        Some(_) => line.len() - parse_series(line).ok()?.2.len(),
    };
    Some(line.split_at(length))
}

fn bare_name_length(line: &[u8]) -> usize {
    let in_name = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b':');
    line.iter().position(|byte| !in_name(byte)).unwrap_or(line.len())
}

fn parse_series(line: &[u8]) -> Result<(Cow<'_, str>, Labels<'_>, &str), SyntaxError> {
    let line = str::from_utf8(line).map_err(|_| SyntaxError::Encoding)?;
    let (bare, rest) = line.split_at(bare_name_length(line.as_bytes()));
    let (quoted, labels, rest) = match rest.trim_ascii_start().strip_prefix('{') {
        Some(inside) => parse_braces(inside).ok_or(SyntaxError::Labels)?,
        None if rest.is_empty() || rest.starts_with([' ', '\t']) => (None, Labels::default(), rest),
        None => return Err(SyntaxError::Name),
    };
    match quoted {
        None if bare.starts_with(|first: char| !first.is_ascii_digit()) => Ok((bare.into(), labels, rest)),
        Some(name) if bare.is_empty() && !name.is_empty() => Ok((name, labels, rest)),
        _ => Err(SyntaxError::Name),
    }
}
