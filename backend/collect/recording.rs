//! Recordings: a target's replies as JSON Lines, gzipped or not.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::dialect::{self, MAX_BODY_BYTES, Response};
use crate::input::decode_text;
use crate::signal::UnixMs;

/// This leaves room for the longest body with its quotes and line ends escaped.
const MAX_LINE_BYTES: usize = 2 * MAX_BODY_BYTES;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// One line: a reply, a server-sent event, or a connection that failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scrape {
    #[serde(deserialize_with = "moment")]
    pub t_ms: UnixMs,
    /// It is 0 when no reply came.
    #[serde(deserialize_with = "status")]
    pub status: u16,
    #[serde(default, deserialize_with = "text_or_null")]
    pub content_type: String,
    #[serde(default, deserialize_with = "text_or_null")]
    pub body: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process_start: Option<String>,
}

impl Scrape {
    /// Copies a reply, with any prompt text removed from its body.
    pub fn of(response: &Response<'_>) -> Self {
        Self {
            t_ms: response.at,
            status: response.status,
            content_type: response.content_type.to_owned(),
            body: dialect::redact(response),
            path: response.path.map(str::to_owned),
            process_start: response.process_start.map(str::to_owned),
        }
    }

    pub fn failed(at: UnixMs) -> Self {
        Self { t_ms: at, ..Self::default() }
    }

    /// A `Tracker` takes status 0 as a failed connection.
    pub fn response(&self) -> Response<'_> {
        Response {
            at: self.t_ms,
            status: self.status,
            content_type: &self.content_type,
            body: self.body.as_bytes(),
            path: self.path.as_deref(),
            process_start: self.process_start.as_deref(),
        }
    }
}

/// Scripts and data frames write whole numbers with a fraction, or in quotes.
fn whole_below<'de, D: Deserializer<'de>>(deserializer: D, limit: f64) -> Result<i64, D::Error> {
    let written = serde_json::Value::deserialize(deserializer)?;
    let number = written.as_f64().or_else(|| written.as_str()?.trim().parse().ok());
    let usable = number.filter(|number| (0.0..limit).contains(number));
    usable.map(|number| number as i64).ok_or_else(|| de::Error::custom("not a number in range"))
}

fn moment<'de, D: Deserializer<'de>>(deserializer: D) -> Result<UnixMs, D::Error> {
    whole_below(deserializer, UnixMs::CALENDAR.end.0 as f64).map(UnixMs)
}

fn status<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u16, D::Error> {
    whole_below(deserializer, 1000.0).map(|status| status as u16)
}

fn text_or_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// A line that gave no scrape. The reason never quotes the line, which may hold prompt text.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line} {reason}")]
pub struct BadLine {
    pub line: u64,
    pub reason: String,
}

/// Gives a recording's scrapes one at a time, and goes on after a bad line.
pub struct Reader {
    text: Box<dyn BufRead + Send>,
    buffer: Vec<u8>,
    line: u64,
    broken: bool,
}

impl Reader {
    /// Gzip is known by the content, so a renamed file reads the same.
    pub fn new(source: impl Read + Send + 'static) -> io::Result<Self> {
        let mut source = BufReader::new(source);
        let bytes: Box<dyn Read + Send> = if source.fill_buf()?.starts_with(&GZIP_MAGIC) {
            Box::new(MultiGzDecoder::new(source))
        } else {
            Box::new(source)
        };
        Ok(Self {
            text: Box::new(BufReader::new(decode_text(bytes))),
            buffer: Vec::new(),
            line: 0,
            broken: false,
        })
    }

    fn read_line(&mut self) -> Result<usize, String> {
        self.buffer.clear();
        self.line += 1;
        let read = self.text.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut self.buffer);
        match read {
            Ok(MAX_LINE_BYTES) => Err(format!("is longer than the limit of {} MiB", MAX_LINE_BYTES >> 20)),
            Ok(length) => Ok(length),
            Err(cause) => Err(format!("cannot be read, nor can the rest of the file ({cause})")),
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Scrape, BadLine>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.broken {
            let outcome = match self.read_line() {
                Ok(0) => return None,
                Ok(_) if self.buffer.trim_ascii().is_empty() => continue,
                Ok(_) => parse_line(&self.buffer),
                Err(reason) => {
                    self.broken = true;
                    Err(reason)
                }
            };
            return Some(outcome.map_err(|reason| BadLine { line: self.line, reason }));
        }
        None
    }
}

fn parse_line(line: &[u8]) -> Result<Scrape, String> {
    // Joined files carry a byte-order mark at each seam.
    let line = String::from_utf8_lossy(line);
    serde_json::from_str(line.trim_start_matches('\u{feff}').trim().trim_end_matches(',')).map_err(|cause| {
        let reason = match cause.classify() {
            serde_json::error::Category::Eof => "is cut short",
            serde_json::error::Category::Data => {
                "is not a scrape, which has t_ms (Unix milliseconds), status, content_type and body"
            }
            _ => "is not JSON",
        };
        reason.to_owned()
    })
}

/// Writes each line through to the file, so a recording that is cut off keeps all it had.
pub enum Writer {
    Plain(File),
    Gzip(GzEncoder<File>),
}

impl Writer {
    /// Creates the file, which is gzipped when the name ends in `.gz`.
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::create(path)?;
        Ok(match path.extension() {
            Some(extension) if extension.eq_ignore_ascii_case("gz") => {
                Self::Gzip(GzEncoder::new(file, Compression::default()))
            }
            _ => Self::Plain(file),
        })
    }

    pub fn write(&mut self, scrape: &Scrape) -> io::Result<()> {
        let mut line = serde_json::to_vec(scrape)?;
        line.push(b'\n');
        let out: &mut dyn Write = match self {
            Self::Plain(file) => file,
            Self::Gzip(encoder) => encoder,
        };
        out.write_all(&line)?;
        out.flush()
    }

    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::Plain(_) => Ok(()),
            Self::Gzip(encoder) => encoder.finish().map(drop),
        }
    }
}
