//! Reads the Prometheus text format and OpenMetrics. It knows no engine.
//!
//! One lenient grammar covers both formats. Everything borrows from the body, and a bad line costs
//! only itself.

mod labels;
mod sample;

use memchr::{memchr_iter, memmem};
use serde::{Deserialize, Serialize};

pub use labels::Labels;
pub use sample::{Measurement, Sample, SyntaxError, name_of, parse_number, split_series};

/// Removes a byte-order mark. A body is parsed in place, and is never decoded as a whole.
pub fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// Returns the trimmed lines that are neither blank nor comments.
pub fn sample_lines(body: &[u8]) -> impl Iterator<Item = &[u8]> {
    let body = without_bom(body);
    let mut start = 0;
    memchr_iter(b'\n', body).chain([body.len()]).filter_map(move |end| {
        let line = body[start..end].trim_ascii();
        start = end + 1;
        line.first().is_some_and(|first| *first != b'#').then_some(line)
    })
}

pub fn samples(body: &[u8]) -> impl Iterator<Item = Result<Sample<'_>, SyntaxError>> {
    sample_lines(body).map(Sample::parse)
}

/// Returns the rest of the first `# HELP` line whose family's name begins with `name`.
pub fn help<'a>(body: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let opening = format!("# HELP {name}");
    let rest = &body[memmem::find(body, opening.as_bytes())? + opening.len()..];
    rest.split(|byte| *byte == b'\n').next()
}

/// How a body ends. A later variant is better evidence that the body is complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ending {
    #[default]
    MidLine,
    LineEnd,
    /// OpenMetrics' `# EOF`.
    Marker,
}

impl Ending {
    pub fn of(body: &[u8]) -> Self {
        if body.trim_ascii_end().ends_with(b"# EOF") {
            Self::Marker
        } else if body.ends_with(b"\n") {
            Self::LineEnd
        } else {
            Self::MidLine
        }
    }
}
