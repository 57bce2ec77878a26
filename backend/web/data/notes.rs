//! The routes that mark deploys and other events on the charts.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::input::non_blank;
use crate::query::{Params, format_time, parse_time};
use crate::service::Service;
use crate::service::notes::Note;
use crate::service::tables::zone_of;
use crate::signal::UnixMs;
use crate::web::{Endpoint, ErrorBody, JsonBody, WebResult};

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

impl NoteBody {
    fn new(note: Note, zone: &TimeZone) -> Self {
        Self { id: note.id, time: format_time(note.time, zone), text: note.text }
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
pub async fn list_notes(endpoint: Endpoint, params: Params) -> WebResult<Json<NoteList>> {
    let (zone, notes) = (zone_of(&params)?, endpoint.notes(endpoint.listed_range(&params)?).await?);
    Ok(Json(NoteList { notes: notes.into_iter().map(|note| NoteBody::new(note, &zone)).collect() }))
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
    State(service): State<Service>,
    endpoint: Endpoint,
    params: Params,
    JsonBody(new): JsonBody<NewNote>,
) -> WebResult<(StatusCode, Json<NoteBody>)> {
    let (zone, now) = (zone_of(&params)?, UnixMs::now());
    let typed = new.time.map(|time| match time {
        TypedTime::Text(text) => text,
        TypedTime::Seconds(seconds) => seconds.to_string(),
    });
    let time = typed.as_deref().and_then(non_blank).map_or(Ok(now), |typed| parse_time(typed, &zone, now))?;
    let note = service.add_note(&endpoint, time, &new.text).await?;
    Ok((StatusCode::CREATED, Json(NoteBody::new(note, &zone))))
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
    State(service): State<Service>,
    endpoint: Endpoint,
    Path((_, id)): Path<(String, i64)>,
) -> WebResult<StatusCode> {
    service.remove_note(&endpoint, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
