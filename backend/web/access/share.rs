//! Making and revoking share links.

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::response::{Html, IntoResponse, Redirect, Response};
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::{SHARE_PREFIX, Viewer, people};
use crate::input::{non_blank, parse_duration};
use crate::query::parse_time;
use crate::service::Service;
use crate::service::share_links::NewShareLink;
use crate::signal::{TimeRange, UnixMs};
use crate::web::pages::Layout;
use crate::web::{Endpoint, WebError, WebResult, endpoint_path, render};

const LIFETIMES: [(&str, &str); 5] =
    [("1h", "1 hour"), ("1d", "1 day"), ("7d", "7 days"), ("30d", "30 days"), ("365d", "1 year")];

#[derive(Template)]
#[template(path = "team/share.html")]
struct SharePage {
    layout: Layout,
    endpoint: Endpoint,
    form: NewLink,
    created: Option<CreatedLink>,
    problem: Option<String>,
}

/// A link that was just made. Its address is shown only this once.
struct CreatedLink {
    url: String,
    range: Option<TimeRange>,
}

#[derive(Deserialize)]
#[serde(default)]
pub struct NewLink {
    label: String,
    lifetime: String,
    from: String,
    to: String,
}

impl Default for NewLink {
    fn default() -> Self {
        Self { label: String::new(), lifetime: "7d".to_owned(), from: String::new(), to: String::new() }
    }
}

impl NewLink {
    /// Reads the form. A time such as `now-1h` is fixed as of `now`.
    fn parse(&self, zone: &TimeZone, now: UnixMs) -> WebResult<NewShareLink<'_>> {
        let time = |field: &str, typed: &str| {
            let time = non_blank(typed).map(|typed| parse_time(typed, zone, now)).transpose();
            time.map_err(WebError::in_field(field))
        };
        Ok(NewShareLink {
            label: &self.label,
            lifetime: parse_duration(&self.lifetime).map_err(WebError::in_field("Expires after"))?,
            from: time("Only from", &self.from)?,
            to: time("Only until", &self.to)?,
        })
    }
}

pub async fn show(
    layout: Layout,
    endpoint: Endpoint,
    Query(form): Query<NewLink>,
) -> WebResult<Html<String>> {
    render(&SharePage { layout, endpoint, form, created: None, problem: None })
}

pub async fn create(
    State(service): State<Service>,
    layout: Layout,
    endpoint: Endpoint,
    Form(form): Form<NewLink>,
) -> WebResult<Response> {
    let creating = async {
        let link = form.parse(&layout.zone, UnixMs::now())?;
        let secret = service.add_share_link(&endpoint, &link).await?;
        let url = layout.viewer.absolute_link(&format!("{SHARE_PREFIX}{}", secret.expose()));
        Ok::<_, WebError>(CreatedLink { url, range: link.range() })
    };
    let outcome = creating.await;
    let page = SharePage { layout, endpoint, form, created: None, problem: None };
    match outcome {
        Ok(created) => Ok(render(&SharePage { created: Some(created), ..page })?.into_response()),
        Err(error) => {
            Ok((error.status, render(&SharePage { problem: Some(error.message), ..page })?).into_response())
        }
    }
}

#[derive(Deserialize)]
pub struct Revocation {
    id: i64,
    /// Go back to the endpoint's settings, not to the Access page.
    #[serde(default)]
    on_endpoint_page: bool,
}

pub async fn revoke(
    State(service): State<Service>,
    viewer: Viewer,
    Form(form): Form<Revocation>,
) -> WebResult<Redirect> {
    let revoked = service.revoke_share_link(form.id).await?.filter(|_| form.on_endpoint_page);
    let settings = revoked.map(|link| format!("{}/settings", endpoint_path(&link.endpoint_name)));
    Ok(viewer.redirect(settings.as_deref().unwrap_or(people::PAGE)))
}
