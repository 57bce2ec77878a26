//! Measures one request while its bytes pass, and records it however it ends.

use std::io::Write;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::{Bytes, BytesMut};
use flate2::write::GzDecoder;
use http_body::{Body as HttpBody, Frame};
use http_body_util::BodyExt;
use hyper::{Response, StatusCode, header};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::forward::Forwarder;
use super::meter::{InFlight, UsageOption};
use crate::requests::{Api, Ending, Outcome, Piece, ReplyReader, RequestReader, RequestRecord, Source};
use crate::signal::{Label, UnixMs};

/// An event that is longer than this is not the usage event, and is not held back any longer.
const MAX_HELD_BYTES: usize = 16 << 10;
/// A compressed reply that unpacks to more than this is passed on unread, since unpacking takes time from other streams.
const MAX_UNPACKED_BYTES: usize = 16 << 20;

/// Dropping it records the request. That is how a hang-up is seen, as the server then drops the
/// request's future or the reply's body.
pub struct Measurement {
    pub api: Api,
    /// The tap asked for usage, so the client must not get the event that holds it.
    pub hides_usage: bool,
    forwarder: Arc<Forwarder>,
    client: Label,
    cut_off: CancellationToken,
    time: UnixMs,
    arrived: Instant,
    in_flight: InFlight,
    request: Arc<Mutex<SeenRequest>>,
    reply: Option<ReplyReader>,
    ending: Ending,
    /// A redirect is no inference request. The client will send that to the new address.
    is_redirected: bool,
}

#[derive(Default)]
struct SeenRequest {
    reader: RequestReader,
    broke_off: bool,
}

impl Measurement {
    pub fn begin(forwarder: Arc<Forwarder>, api: Api, client: Label, cut_off: CancellationToken) -> Self {
        let time = UnixMs::now();
        Self {
            api,
            hides_usage: false,
            in_flight: forwarder.meter.begin(time),
            forwarder,
            client,
            cut_off,
            time,
            arrived: Instant::now(),
            request: Arc::default(),
            reply: None,
            ending: Ending::HungUp,
            is_redirected: false,
        }
    }

    pub fn watch_request(&self, body: Body) -> Body {
        let (on_data, on_error) = (self.request.clone(), self.request.clone());
        let body = body.map_frame(move |frame| {
            frame.data_ref().into_iter().for_each(|data| on_data.lock().reader.read(data));
            frame
        });
        Body::new(body.map_err(move |error| {
            on_error.lock().broke_off = true;
            error
        }))
    }

    pub fn is_stream_without_usage(&self) -> bool {
        self.request.lock().reader.is_stream_without_usage()
    }

    pub fn end_without_reply(mut self) {
        if !self.request.lock().broke_off {
            self.reply = Some(ReplyReader::new(StatusCode::BAD_GATEWAY.as_u16(), ""));
        }
    }

    pub fn watch_reply(mut self, response: Response<Body>) -> Response<Body> {
        let (mut parts, inner) = response.into_parts();
        let text = |name| parts.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let unpacker = match text(header::CONTENT_ENCODING) {
            "" | "identity" => Unpacker::None,
            "gzip" => Unpacker::Gzip { decoder: Box::new(GzDecoder::new(Vec::new())), unpacked: 0 },
            _ => Unpacker::Unreadable,
        };
        if text(header::SERVER) == "llama.cpp" {
            self.forwarder.meter.set_usage_option(UsageOption::Unwanted);
        }
        self.reply = Some(ReplyReader::new(parts.status.as_u16(), text(header::CONTENT_TYPE)));
        self.is_redirected = parts.status.is_redirection();
        self.in_flight.has_tools = self.request.lock().reader.has_tools;
        self.hides_usage &= matches!(unpacker, Unpacker::None)
            && parts.status.is_success()
            && !text(header::CONTENT_TYPE).contains("json");
        if self.hides_usage {
            parts.headers.remove(header::CONTENT_LENGTH);
        }
        if inner.is_end_stream() {
            self.ending = Ending::Complete;
        }
        let body = MeasuredBody { inner, measurement: self, unpacker, held: BytesMut::new(), end: None };
        Response::from_parts(parts, Body::new(body))
    }

    fn record(&mut self, at: Duration) -> RequestRecord {
        let ending = if self.cut_off.is_cancelled() { Ending::Broken } else { self.ending };
        let record = match self.reply.take() {
            Some(reply) => reply.finish(ending, at, self.time, Source::Tap).record,
            None => {
                let outcome = if ending == Ending::HungUp { Outcome::Cancelled } else { Outcome::Error };
                RequestRecord {
                    e2e_s: Some(at.as_secs_f64()),
                    ..RequestRecord::new(self.time, Source::Tap, outcome)
                }
            }
        };
        RequestRecord {
            client: Some(self.client.clone()),
            model: record.model.clone().or_else(|| self.request.lock().reader.model.take()),
            replica: self.forwarder.replica.clone(),
            route: Some(self.api.route().into()),
            ..record
        }
    }
}

impl Drop for Measurement {
    fn drop(&mut self) {
        let record = self.record(self.arrived.elapsed());
        let Forwarder { meter, store, endpoint, .. } = &*self.forwarder;
        meter.end(&mut self.in_flight, (!self.is_redirected).then(|| record.clone()));
        if !self.is_redirected {
            store.record_request(*endpoint, record);
        }
    }
}

enum Unpacker {
    None,
    Gzip { decoder: Box<GzDecoder<Vec<u8>>>, unpacked: usize },
    Unreadable,
}

struct MeasuredBody {
    inner: Body,
    measurement: Measurement,
    unpacker: Unpacker,
    /// The start of an event that may turn out to be the usage event.
    held: BytesMut,
    /// What the engine's body ended with, kept until everything before it has been passed on.
    end: Option<Option<axum::Error>>,
}

impl MeasuredBody {
    /// Reads the engine's next bytes, and returns those that the client gets now.
    fn read(&mut self, data: Bytes) -> Bytes {
        let Measurement { reply: Some(reader), arrived, in_flight, hides_usage, forwarder, .. } =
            &mut self.measurement
        else {
            return data;
        };
        let (at, outputs_before) = (arrived.elapsed(), reader.outputs());
        let shown = match &mut self.unpacker {
            Unpacker::None if *hides_usage => without_usage_event(reader, &mut self.held, data, at),
            Unpacker::None => {
                reader.read(&data, at);
                data
            }
            Unpacker::Gzip { decoder, unpacked } => {
                let is_valid = data.chunks(4096).all(|part| {
                    let is_valid = decoder.write_all(part).and_then(|()| decoder.flush()).is_ok();
                    let text = std::mem::take(decoder.get_mut());
                    reader.read(&text, at);
                    *unpacked += text.len();
                    is_valid && *unpacked <= MAX_UNPACKED_BYTES
                });
                if !is_valid {
                    self.unpacker = Unpacker::Unreadable;
                }
                data
            }
            Unpacker::Unreadable => data,
        };
        forwarder.meter.count_outputs(in_flight, reader.outputs() - outputs_before, at);
        shown
    }
}

/// A chunk that is all answer, as nearly every one is, is returned without a copy.
fn without_usage_event(reader: &mut ReplyReader, held: &mut BytesMut, data: Bytes, at: Duration) -> Bytes {
    let mut edited = BytesMut::new();
    // `data[start..decided]` is to be shown, and `data[decided..read]` is undecided.
    let (mut start, mut decided, mut read) = (0, 0, 0);
    while read < data.len() {
        let piece = reader.read_piece(&data[read..], at);
        read += piece.length();
        match piece {
            Piece::Undecided(_) if held.len() + read - decided <= MAX_HELD_BYTES => {}
            Piece::Undecided(_) | Piece::Answer(_) => {
                if !held.is_empty() {
                    edited = std::mem::take(held);
                }
                decided = read;
            }
            Piece::UsageOnly(_) => {
                held.clear();
                edited.extend_from_slice(&data[start..decided]);
                (start, decided) = (read, read);
            }
        }
    }
    held.extend_from_slice(&data[decided..]);
    if edited.is_empty() {
        return data.slice(start..decided);
    }
    edited.extend_from_slice(&data[start..decided]);
    edited.freeze()
}

impl HttpBody for MeasuredBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let body = self.get_mut();
        loop {
            if body.end.is_some() && !body.held.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(body.held.split().freeze()))));
            }
            if let Some(end) = &mut body.end {
                return Poll::Ready(end.take().map(Err));
            }
            match ready!(Pin::new(&mut body.inner).poll_frame(context))
                .map(|frame| frame.map(Frame::into_data))
            {
                Some(Ok(Ok(data))) => {
                    let shown = body.read(data);
                    // hyper does not poll the body again once it has sent the stated length, so the end is noted now.
                    if body.inner.is_end_stream() {
                        body.measurement.ending = Ending::Complete;
                    }
                    if !shown.is_empty() {
                        return Poll::Ready(Some(Ok(Frame::data(shown))));
                    }
                }
                Some(Ok(Err(trailers))) => {
                    body.measurement.ending = Ending::Complete;
                    return Poll::Ready(Some(Ok(trailers)));
                }
                None => (body.measurement.ending, body.end) = (Ending::Complete, Some(None)),
                Some(Err(error)) => {
                    (body.measurement.ending, body.end) = (Ending::Broken, Some(Some(error)));
                    // On an error the server closes the connection at once, so let it send what it has first.
                    context.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
        }
    }
}
