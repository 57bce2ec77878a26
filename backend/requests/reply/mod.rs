//! Reads an inference reply as it arrives, streamed or whole, for the tap, load tests and probes.
//!
//! It understands server-sent events, lines of JSON and single JSON documents, in OpenAI's,
//! Anthropic's and Ollama's forms. Its result does not depend on how the bytes are split, and its
//! memory does not depend on their number. What it cannot understand is left unknown.

mod fields;

use std::time::Duration;

use self::fields::{Event, Reported};
use super::json::{Scalar, Scanner};
use super::{Outcome, RequestRecord, Source};
use crate::signal::UnixMs;

/// Enough of a line of server-sent events to recognise `event: error` and `data: [DONE]`.
const LINE_START_BYTES: usize = 16;

/// How the body ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The server sent all of it.
    Complete,
    /// The connection to the server broke, or the server took too long.
    Broken,
    /// The client stopped reading.
    HungUp,
}

/// Some bytes of the body that belong to one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece {
    /// The event is a part of the answer.
    Answer(usize),
    /// Too little of the event has come to tell what it is. The next piece of another kind decides.
    Undecided(usize),
    /// The event has ended, and holds nothing but token counts.
    UsageOnly(usize),
}

impl Piece {
    pub fn length(self) -> usize {
        let (Self::Answer(length) | Self::Undecided(length) | Self::UsageOnly(length)) = self;
        length
    }
}

/// The result of reading a whole reply.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// The caller still has to set the client, replica and route.
    pub record: RequestRecord,
    /// When the last content, reasoning or tool call of a stream came.
    pub last_output: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    /// No byte has come yet that shows the format.
    Unknown,
    Events,
    Json,
}

/// Every `Duration` is the time since the request arrived, or since it was due to be sent.
pub struct ReplyReader {
    status: u16,
    framing: Framing,
    is_stream: bool,
    scanner: Scanner,
    line_start: Vec<u8>,
    after_carriage_return: bool,
    /// Whether the present server-sent event has a line that is not a comment.
    is_inside_event: bool,
    last_was_usage_only: bool,
    event: Event,
    reported: Reported,
    outputs: u64,
    first_output: Option<Duration>,
    last_output: Option<Duration>,
    awaits_last_event: bool,
    /// When the last event of a stream, or the end of a single document, came.
    completed: Option<Duration>,
}

impl ReplyReader {
    pub fn new(status: u16, content_type: &str) -> Self {
        let content_type = content_type.to_ascii_lowercase();
        let is_events = content_type.contains("event-stream");
        Self {
            status,
            // Some servers label a plain error as an event stream, so the first byte decides.
            framing: Framing::Unknown,
            is_stream: is_events || content_type.contains("ndjson"),
            scanner: Scanner::default(),
            line_start: Vec::new(),
            after_carriage_return: false,
            is_inside_event: false,
            last_was_usage_only: false,
            event: Event::default(),
            reported: Reported::default(),
            outputs: 0,
            first_output: None,
            last_output: None,
            awaits_last_event: false,
            completed: None,
        }
    }

    /// Reads the next bytes of the body, which came at `at`.
    pub fn read(&mut self, mut bytes: &[u8], at: Duration) {
        while !bytes.is_empty() {
            bytes = &bytes[self.read_piece(bytes, at).length()..];
        }
    }

    /// Reads the start of `bytes`, at least one of them and at most one event, and says what it was.
    pub fn read_piece(&mut self, bytes: &[u8], at: Duration) -> Piece {
        let Some(first) = bytes.first() else { return Piece::Undecided(0) };
        if self.framing == Framing::Unknown {
            self.framing = match first {
                b'{' | b'[' => Framing::Json,
                b':' | b'a'..=b'z' => Framing::Events,
                // White space, or a byte order mark.
                b' ' | b'\t' | b'\r' | b'\n' | 0xef | 0xbb | 0xbf => return Piece::Answer(1),
                _ => Framing::Json,
            };
        }
        if self.framing == Framing::Events {
            return self.read_line(bytes, at);
        }
        let end =
            self.scanner.scan(bytes, &mut |path, value| self.reported.read(&mut self.event, path, value));
        if end.is_some() {
            self.is_stream |= self.event.has_successor;
            self.event.is_last |= !self.is_stream;
            self.end_event(at);
        }
        Piece::Answer(end.unwrap_or(bytes.len()))
    }

    /// How many events of a stream have held content, reasoning or a tool call. These are not tokens.
    pub fn outputs(&self) -> u64 {
        self.outputs
    }

    /// Whether the server has sent the last event of its stream, or the whole of its document.
    pub fn is_complete(&self) -> bool {
        self.completed.is_some()
    }

    /// `time` is when the request arrived, and `at` is how long after that the body ended.
    pub fn finish(mut self, ending: Ending, at: Duration, time: UnixMs, source: Source) -> Reply {
        if self.is_inside_event && !self.scanner.is_inside_document() {
            self.end_line();
            self.end_event(at);
        }
        let reported = &self.reported;
        let outcome = self.outcome(ending);
        let measured_decode = self.last_output.zip(self.first_output).map(|(last, first)| last - first);
        // The time per token is known only for a complete stream that came in more than one chunk.
        let measured_decode = measured_decode.filter(|_| self.outputs > 1 && outcome == Outcome::Ok);
        let record = RequestRecord {
            model: reported.model.clone(),
            status: Some(self.status),
            finish_reason: reported.finish_reason.clone(),
            ttft_s: self.first_output.map(|first| first.as_secs_f64()).or(reported.ttft_s()),
            e2e_s: Some(self.completed.unwrap_or(at).as_secs_f64()),
            queue_time_s: reported.queue_s(),
            load_time_s: reported.load_s,
            prefill_time_s: reported.prefill_s(),
            decode_time_s: reported.decode_s.or(measured_decode.map(|decode| decode.as_secs_f64())),
            prompt_tokens: reported.prompt_tokens(),
            cached_tokens: reported.cached_tokens(),
            output_tokens: reported.output_tokens(),
            ..RequestRecord::new(time, source, outcome)
        };
        Reply { record, last_output: self.last_output }
    }

    fn has_finished(&self) -> bool {
        self.is_complete() || self.reported.finish_reason.is_some()
    }

    fn outcome(&self, ending: Ending) -> Outcome {
        match (Outcome::of_status(self.status), ending) {
            (Outcome::Ok, _) if self.reported.failed => Outcome::Error,
            (Outcome::Ok, _) if self.is_complete() => Outcome::Ok,
            // Many clients close a stream as soon as they have its finish reason.
            (Outcome::Ok, Ending::HungUp) if self.is_stream && self.has_finished() => Outcome::Ok,
            (Outcome::Ok, Ending::HungUp) => Outcome::Cancelled,
            (Outcome::Ok, Ending::Broken) => Outcome::Error,
            (Outcome::Ok, Ending::Complete) if self.awaits_last_event && !self.has_finished() => {
                Outcome::Error
            }
            (of_status, _) => of_status,
        }
    }

    /// Reads server-sent events up to the end of a line, which is CR, LF or both.
    fn read_line(&mut self, bytes: &[u8], at: Duration) -> Piece {
        if std::mem::take(&mut self.after_carriage_return) && bytes[0] == b'\n' {
            let ends_usage = self.last_was_usage_only && !self.is_inside_event;
            return if ends_usage { Piece::UsageOnly(1) } else { self.unfinished_piece(1) };
        }
        self.last_was_usage_only = false;
        let end = memchr::memchr2(b'\n', b'\r', bytes);
        self.read_within_line(&bytes[..end.unwrap_or(bytes.len())]);
        let Some(end) = end else { return self.unfinished_piece(bytes.len()) };
        self.after_carriage_return = bytes[end] == b'\r';
        if !self.line_start.is_empty() {
            self.end_line();
            return self.unfinished_piece(end + 1);
        }
        // Some servers put usage in every event, so one with a choice is a part of the answer until that has finished.
        let is_after_answer = !self.event.is_stream_part || self.has_finished();
        self.last_was_usage_only = self.event.has_usage && !self.is_answer() && is_after_answer;
        self.end_event(at);
        if self.last_was_usage_only { Piece::UsageOnly(end + 1) } else { Piece::Answer(end + 1) }
    }

    fn read_within_line(&mut self, bytes: &[u8]) {
        const DATA: &[u8] = b"data:";
        let seen = self.line_start.len();
        self.line_start.extend_from_slice(&bytes[..bytes.len().min(LINE_START_BYTES - seen)]);
        self.is_inside_event |= self.line_start.first().is_some_and(|first| *first != b':');
        if self.line_start.starts_with(DATA) {
            self.is_stream = true;
            let mut data = &bytes[DATA.len().saturating_sub(seen)..];
            let mut visit = |path: &[u8], value: Scalar<'_>| self.reported.read(&mut self.event, path, value);
            while let Some(end) = self.scanner.scan(data, &mut visit) {
                data = &data[end..];
            }
        }
    }

    fn end_line(&mut self) {
        match self.line_start.trim_ascii_end() {
            b"data: [DONE]" | b"data:[DONE]" => self.event.is_last = true,
            b"event: error" | b"event:error" => (self.reported.failed, self.event.has_state) = (true, true),
            // Older builds of llama.cpp send an error as a field of its own.
            line if self.is_stream && line.starts_with(b"error:") => self.reported.failed = true,
            _ => {}
        }
        self.line_start.clear();
    }

    fn is_answer(&self) -> bool {
        self.event.has_output || self.event.has_state || self.event.is_last
    }

    fn unfinished_piece(&self, length: usize) -> Piece {
        if self.is_inside_event && !self.is_answer() {
            Piece::Undecided(length)
        } else {
            Piece::Answer(length)
        }
    }

    fn end_event(&mut self, at: Duration) {
        let event = std::mem::take(&mut self.event);
        self.scanner.reset();
        self.is_inside_event = false;
        self.reported.output_tokens = event.output_tokens().or(self.reported.output_tokens);
        if self.is_stream && event.has_output {
            self.outputs += 1;
            self.first_output.get_or_insert(at);
            self.last_output = Some(at);
        }
        self.awaits_last_event |=
            self.is_stream && (event.is_stream_part || event.has_successor || event.has_output);
        if event.is_last {
            self.completed.get_or_insert(at);
        }
    }
}
