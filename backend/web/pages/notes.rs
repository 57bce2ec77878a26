//! The routes that mark deploys and other events on the charts.

use axum::Json;
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::app::App;
use crate::query::{Params, format_time, parse_time, parse_zone};
use crate::signal::{TimeRange, UnixMs};
use crate::store::notes::Note;
use crate::web::{Endpoint, ErrorBody, JsonBody, Viewer, WebError, WebResult};

pub const MAX_CHARACTERS: usize = 1000;

#[derive(Deserialize, ToSchema)]
pub struct NewNote {
    /// Any time that `from` takes. Default: now.
    #[schema(value_type = Option<String>)]
    time: Option<TypedTime>,
    /// Up to 1,000 characters. Charts show what comes before the first colon.
    text: String,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a time such as \"2026-12-25T14:00:00Z\", or Unix seconds")]
enum TypedTime {
    Text(String),
    Seconds(f64),
}

#[derive(Serialize, ToSchema)]
pub struct NoteBody {
    id: i64,
    /// RFC 3339.
    time: String,
    text: String,
}

#[derive(Serialize, ToSchema)]
pub struct NoteList {
    /// Oldest first.
    notes: Vec<NoteBody>,
}

/// The parameters that say how times are read and written.
struct Clock {
    params: Params,
    zone: jiff::tz::TimeZone,
}

impl Clock {
    fn new(query: Option<String>) -> WebResult<Self> {
        let params = Params::from_query(&query.unwrap_or_default());
        let zone = parse_zone(params.tz.as_deref().filter(|name| !name.trim().is_empty()).unwrap_or("UTC"))?;
        Ok(Self { params, zone })
    }

    fn read(&self, text: Option<&str>, otherwise: UnixMs) -> WebResult<UnixMs> {
        let given = text.filter(|text| !text.trim().is_empty());
        Ok(given.map_or(Ok(otherwise), |text| parse_time(text, &self.zone, UnixMs::now()))?)
    }

    fn body(&self, note: Note) -> NoteBody {
        NoteBody { id: note.id, time: format_time(note.time, &self.zone), text: note.text }
    }
}

/// The endpoint's notes.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/notes",
    tag = "Notes",
    params(
        ("name" = String, Path, description = "The endpoint's name"),
        ("from" = Option<String>, Query, description = "Only notes from this time on"),
        ("to" = Option<String>, Query, description = "Only notes before this time"),
        ("tz" = Option<String>, Query, description = "An IANA time zone. Default: UTC."),
    ),
    responses(
        (status = OK, body = NoteList, description = "The newest 10,000 at most"),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad parameter"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
pub async fn list_notes(
    State(app): State<App>,
    viewer: Viewer,
    endpoint: Endpoint,
    RawQuery(query): RawQuery,
) -> WebResult<Json<NoteList>> {
    let clock = Clock::new(query)?;
    let from = clock.read(clock.params.from.as_deref(), UnixMs(i64::MIN))?;
    let to = clock.read(clock.params.to.as_deref(), UnixMs(i64::MAX))?;
    if from >= to {
        return Err(WebError::bad_request("the range is backwards or empty: from must be before to"));
    }
    let limit = viewer.range_limit().unwrap_or(TimeRange::new(from, to));
    let notes = app.store.notes(endpoint.id, TimeRange::new(from.max(limit.from), to.min(limit.to))).await?;
    let mask = endpoint.mask().await?;
    let notes = notes.into_iter().map(|note| clock.body(Note { text: mask.text(&note.text), ..note }));
    Ok(Json(NoteList { notes: notes.collect() }))
}

/// Marks a deploy or another event on the endpoint's charts.
#[utoipa::path(
    post,
    path = "/api/v1/endpoints/{name}/notes",
    tag = "Notes",
    params(
        ("name" = String, Path, description = "The endpoint's name"),
        ("tz" = Option<String>, Query, description = "The zone of a time without an offset. Default: UTC."),
    ),
    request_body = NewNote,
    responses(
        (status = CREATED, body = NoteBody, description = "The same text at the same time is stored once"),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad time, or text that is empty or too long"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
pub async fn add_note(
    State(app): State<App>,
    endpoint: Endpoint,
    RawQuery(query): RawQuery,
    JsonBody(new): JsonBody<NewNote>,
) -> WebResult<(StatusCode, Json<NoteBody>)> {
    let clock = Clock::new(query)?;
    let typed = new.time.map(|time| match time {
        TypedTime::Text(text) => text,
        TypedTime::Seconds(seconds) => seconds.to_string(),
    });
    let time = clock.read(typed.as_deref(), UnixMs::now())?;
    let text = new.text.trim();
    match text.chars().count() {
        0 => Err(WebError::bad_request(
            "a note's text cannot be empty; say what happened, such as \"Deployed v2\"",
        )),
        length if length > MAX_CHARACTERS => Err(WebError::bad_request(format_args!(
            "a note has at most {MAX_CHARACTERS} characters, and this one has {length}; shorten it"
        ))),
        _ => Ok((StatusCode::CREATED, Json(clock.body(app.store.add_note(endpoint.id, time, text).await?)))),
    }
}

/// Removes a note.
#[utoipa::path(
    delete,
    path = "/api/v1/endpoints/{name}/notes/{id}",
    tag = "Notes",
    params(
        ("name" = String, Path, description = "The endpoint's name"),
        ("id" = i64, Path, description = "The note's `id`"),
    ),
    responses(
        (status = NO_CONTENT, description = "It is removed"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint or note"),
    ),
)]
pub async fn remove_note(
    State(app): State<App>,
    endpoint: Endpoint,
    Path((_, id)): Path<(String, i64)>,
) -> WebResult<StatusCode> {
    if app.store.remove_note(endpoint.id, id).await? {
        return Ok(StatusCode::NO_CONTENT);
    }
    Err(WebError::not_found(format_args!("this endpoint has no note {id}; list its notes for their ids")))
}
