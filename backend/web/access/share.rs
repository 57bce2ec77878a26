//! Making and revoking share links.

use anyhow::{Result, ensure};
use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::response::{Html, IntoResponse, Redirect, Response};
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::{SHARE_PREFIX, Viewer, people};
use crate::app::App;
use crate::input::parse_duration;
use crate::query::parse_time;
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::web::pages::Shell;
use crate::web::{Endpoint, WebError, WebResult, endpoint_path, render};

const LIFETIMES: [(&str, &str); 5] =
    [("1h", "1 hour"), ("1d", "1 day"), ("7d", "7 days"), ("30d", "30 days"), ("365d", "1 year")];
const MAX_LIFETIME: Millis = Millis::days(365);
const MAX_LABEL_CHARACTERS: usize = 100;

#[derive(Template)]
#[template(path = "team/share.html")]
struct SharePage {
    shell: Shell,
    endpoint: Endpoint,
    form: NewLink,
    /// Shown this once.
    created: Option<String>,
    problem: Option<String>,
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
    /// The range, fixed as of now, and when the link expires.
    fn limits(&self, zone: &TimeZone, now: UnixMs) -> Result<(Option<TimeRange>, UnixMs)> {
        ensure!(
            self.label.chars().count() <= MAX_LABEL_CHARACTERS,
            "a label has at most {MAX_LABEL_CHARACTERS} characters"
        );
        let lifetime = parse_duration(&self.lifetime)?;
        ensure!(lifetime <= MAX_LIFETIME, "a share link lasts a year at most");
        let range = match (self.from.trim(), self.to.trim()) {
            ("", "") => None,
            (from, to) => {
                ensure!(!from.is_empty(), "say where the range starts, or leave both ends empty");
                let to = if to.is_empty() { now } else { parse_time(to, zone, now)? };
                let from = parse_time(from, zone, now)?;
                ensure!(from < to, "the range must start before it ends");
                Some(TimeRange::new(from, to))
            }
        };
        Ok((range, now + lifetime))
    }
}

pub async fn show(shell: Shell, endpoint: Endpoint, Query(form): Query<NewLink>) -> WebResult<Html<String>> {
    render(&SharePage { shell, endpoint, form, created: None, problem: None })
}

pub async fn create(
    State(app): State<App>,
    shell: Shell,
    endpoint: Endpoint,
    Form(form): Form<NewLink>,
) -> WebResult<Response> {
    let limits = form.limits(&shell.zone, UnixMs::now()).map_err(WebError::bad_request);
    let mut page = SharePage { shell, endpoint, form, created: None, problem: None };
    match limits {
        Ok((range, expires)) => {
            let secret =
                app.store.add_share_link(page.endpoint.id, page.form.label.trim(), range, expires).await?;
            page.created =
                Some(page.shell.viewer.absolute_link(&format!("{SHARE_PREFIX}{}", secret.expose())));
            Ok(render(&page)?.into_response())
        }
        Err(error) => {
            page.problem = Some(error.message);
            Ok((error.status, render(&page)?).into_response())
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
    State(app): State<App>,
    viewer: Viewer,
    Form(form): Form<Revocation>,
) -> WebResult<Redirect> {
    let links = app.store.share_links(UnixMs::now()).await?;
    app.store.remove_share_link(form.id).await?;
    let revoked = links.iter().find(|link| link.id == form.id).filter(|_| form.on_endpoint_page);
    let settings = revoked.map(|link| format!("{}/settings", endpoint_path(&link.endpoint_name)));
    Ok(viewer.redirect(settings.as_deref().unwrap_or(people::PAGE)))
}
