//! `requests`, `requests.csv` and `clients`.

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::form_urlencoded;

use crate::query::{Params, format_time};
use crate::service::Service;
use crate::service::requests::{RequestExport, RequestFilter, RequestList, RequestQuery, request_json};
use crate::service::tables::zone_of;
use crate::web::admission::Purpose;
use crate::web::{Endpoint, ErrorBody, JsonBody, Viewer, WebError, WebResult};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListParams {
    /// The start of the range, in any form that `series` takes. With neither `from` nor `to`, the range
    /// is the last hour or, if that has no requests, the newest stored hour.
    from: Option<String>,
    /// The end of the range, which it does not include. A request belongs to the range in which it arrived.
    to: Option<String>,
    /// An IANA time zone, which sets the offset of `time`. Default: UTC.
    tz: Option<String>,
    /// Only the model of this name.
    model: Option<String>,
    /// Only the replica of this name.
    replica: Option<String>,
    /// A field, with `-` in front for descending order. Missing values come last. Default: `-time`.
    sort: Option<String>,
    /// How many requests to list: 100 by default, and 1,000 at most. The CSV has all of them.
    limit: Option<String>,
    /// Where the page starts. `next` sets it.
    after: Option<String>,
    #[serde(skip)]
    #[param(ignore)]
    filter: RequestFilter,
    /// The query string as it came, for the address of the next page.
    #[serde(skip)]
    #[param(ignore)]
    pairs: Vec<(String, String)>,
}

impl<S: Sync> FromRequestParts<S> for ListParams {
    type Rejection = WebError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> WebResult<Self> {
        let mut params = Self::default();
        for (key, typed) in
            form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned()
        {
            let value = Some(typed.clone()).filter(|value| !value.trim().is_empty());
            match key.as_str() {
                "from" => params.from = value,
                "to" => params.to = value,
                "tz" => params.tz = value,
                "model" => params.model = value,
                "replica" => params.replica = value,
                "sort" => params.sort = value,
                "limit" => params.limit = value,
                "after" => params.after = value,
                _ => params.filter.set(&key, value),
            }
            params.pairs.push((key, typed));
        }
        Ok(params)
    }
}

impl ListParams {
    fn shared(&self) -> Params {
        let [from, to, tz, model, replica] =
            [&self.from, &self.to, &self.tz, &self.model, &self.replica].map(Option::clone);
        Params { from, to, tz, model, replica, ..Params::default() }
    }

    async fn query(&self, endpoint: &Endpoint) -> WebResult<RequestQuery> {
        let (shared, sort, after) = (self.shared(), self.sort.as_deref(), self.after.as_deref());
        let range = endpoint.request_range(&shared).await?;
        Ok(endpoint.request_query(range, &shared, &self.filter, sort, after).await?)
    }

    fn limit(&self) -> WebResult<usize> {
        let limit = self.limit.as_deref().map_or(Some(DEFAULT_LIMIT), |typed| typed.trim().parse().ok());
        limit.filter(|limit| (1..=MAX_LIMIT).contains(limit)).ok_or_else(|| {
            WebError::bad_request(
                "limit must be a number from 1 to 1,000; follow `next` or use requests.csv for more",
            )
        })
    }
}

/// Single requests, newest first. `min_FIELD` and `max_FIELD` bound any numeric field, as in `min_ttft_s=2`.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/requests",
    tag = "Requests",
    params(("name" = String, Path, description = "The endpoint's name"), ListParams, RequestFilter),
    responses(
        (status = OK, body = Object, description = "`requests`, `total` (all that match), `next` (the address of \
            the next page, or `null`), `from`, `to`, and `trace_coverage` (the share of the engine's completed \
            requests that have a trace, or `null`)"),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad parameter"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
pub async fn list_requests(viewer: Viewer, endpoint: Endpoint, params: ListParams) -> WebResult<Json<Value>> {
    let (limit, zone) = (params.limit()?, zone_of(&params.shared())?);
    let query = params.query(&endpoint).await?;
    let RequestList { page, trace_coverage } = endpoint.request_list(&query, limit).await?;
    let [from, to] = [query.range.from, query.range.to].map(|end| format_time(end, &zone));
    // The next page has a fixed range, so that `total` stays the same while new requests arrive.
    let next = page.next.map(|after| {
        let kept = params.pairs.iter().filter(|(key, _)| !matches!(key.as_str(), "from" | "to" | "after"));
        let mut next = form_urlencoded::Serializer::new(String::new());
        next.extend_pairs(kept).extend_pairs([("from", &from), ("to", &to), ("after", &after.to_string())]);
        viewer.link(&format!("{}/requests?{}", endpoint.api_path(), next.finish()))
    });
    let requests: Vec<_> =
        page.records.iter().map(|record| request_json(record, &query.client_names, &zone)).collect();
    Ok(Json(
        json!({"requests": requests, "total": page.total, "next": next, "from": from, "to": to, "trace_coverage": trace_coverage}),
    ))
}

/// All requests that match, as a CSV file, streamed.
#[utoipa::path(
    get,
    path = "/api/v1/endpoints/{name}/requests.csv",
    tag = "Requests",
    params(("name" = String, Path, description = "The endpoint's name"), ListParams, RequestFilter),
    responses(
        (status = OK, body = String, content_type = "text/csv", description = "A header line and a row for each request"),
        (status = BAD_REQUEST, body = ErrorBody, description = "A bad parameter"),
        (status = NOT_FOUND, body = ErrorBody, description = "No such endpoint"),
    ),
)]
pub async fn requests_csv(viewer: Viewer, endpoint: Endpoint, params: ListParams) -> WebResult<Response> {
    let (query, zone) = (params.query(&endpoint).await?, zone_of(&params.shared())?);
    let start = zone.to_datetime(query.range.from.timestamp());
    let disposition =
        start.strftime("attachment; filename=\"inferscope-requests-%Y-%m-%d-%H%M.csv\"").to_string();
    // A failure breaks the connection, so that a file never ends early without notice.
    let pieces = stream::try_unfold(
        (endpoint.export_requests(query, zone).await?, viewer),
        async |(export, viewer)| {
            let (export, piece) =
                next_piece(&viewer, export).await.map_err(|error| anyhow::anyhow!(error.message))?;
            anyhow::Ok(piece.map(|piece| (piece, (export, viewer))))
        },
    );
    let headers = [(CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()), (CONTENT_DISPOSITION, disposition)];
    Ok((headers, Body::from_stream(pieces)).into_response())
}

async fn next_piece(
    viewer: &Viewer,
    mut export: RequestExport,
) -> WebResult<(RequestExport, Option<Vec<u8>>)> {
    let reading = async move { export.next().await.map(|piece| (export, piece)) };
    Ok(viewer.site().admission.run(Purpose::Export, reading).await??)
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientName {
    /// The client's id, as a request's `client` has it.
    client: String,
    /// A blank name removes the client's name.
    name: String,
}

/// The clients that have been given a name.
#[utoipa::path(get, path = "/api/v1/clients", tag = "Requests", responses((status = OK, body = Vec<ClientName>)))]
pub async fn list_clients(State(service): State<Service>) -> WebResult<Json<Vec<ClientName>>> {
    Ok(Json(
        service.client_names().await?.into_iter().map(|(client, name)| ClientName { client, name }).collect(),
    ))
}

/// Gives a client a name, on every endpoint.
#[utoipa::path(
    put,
    path = "/api/v1/clients",
    tag = "Requests",
    request_body = ClientName,
    responses(
        (status = NO_CONTENT, description = "The name is stored"),
        (status = BAD_REQUEST, body = ErrorBody, description = "The id is blank, or the id or the name is too long"),
    ),
)]
pub async fn name_client(
    State(service): State<Service>,
    JsonBody(body): JsonBody<ClientName>,
) -> WebResult<StatusCode> {
    service.name_client(&body.client, &body.name).await?;
    Ok(StatusCode::NO_CONTENT)
}
