//! The sections of the Incidents tab, and what their pages share.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use crate::app::App;
use crate::signal::TimeRange;
use crate::store::diagnosis::Policy;
use crate::web::pages::{EndpointHeader, Link, Shell, Tab};
use crate::web::{Endpoint, Viewer, WebError, WebResult, render};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Incidents,
    Objectives,
    Headroom,
    Comparison,
    Alerts,
}

impl Section {
    const ALL: [Self; 5] =
        [Self::Incidents, Self::Objectives, Self::Headroom, Self::Comparison, Self::Alerts];

    const fn label_and_path(self) -> (&'static str, &'static str) {
        match self {
            Self::Incidents => ("Incidents", "/incidents"),
            Self::Objectives => ("Objectives", "/objectives"),
            Self::Headroom => ("Headroom", "/headroom"),
            Self::Comparison => ("Before and after", "/comparison"),
            Self::Alerts => ("Alerts", "/alerts"),
        }
    }

    pub fn redirect(self, viewer: &Viewer, endpoint: &Endpoint) -> Redirect {
        viewer.redirect(&format!("{}{}", endpoint.path(), self.label_and_path().1))
    }
}

/// What `incidents/section.html` needs besides the shell and the header.
pub struct Place {
    /// The Activity view's address, which every other one here begins with.
    pub base: String,
    pub sections: Vec<Link>,
}

impl Place {
    pub async fn load(
        app: &App,
        shell: &Shell,
        endpoint: &Endpoint,
        current: Section,
    ) -> WebResult<(EndpointHeader, Self)> {
        let base = shell.link(&endpoint.path());
        let shown = Section::ALL
            .into_iter()
            .filter(|section| *section != Section::Alerts || !shell.viewer.is_shared());
        let link = |section: Section| {
            let (label, path) = section.label_and_path();
            Link::new(label, format!("{base}{path}"), section == current)
        };
        let header = EndpointHeader::load(app, &shell.viewer, endpoint, Tab::Incidents).await?;
        Ok((header, Self { sections: shown.map(link).collect(), base }))
    }

    pub fn charts(&self, range: TimeRange) -> String {
        format!("{}?from={}&to={}", self.base, range.from, range.to)
    }
}

/// A form that names one row.
#[derive(Deserialize)]
pub struct Chosen<T> {
    pub id: T,
}

/// A form's page again, with what was typed and what is wrong with it.
pub fn refused(page: &impl Template) -> WebResult<Response> {
    Ok((StatusCode::BAD_REQUEST, render(page)?).into_response())
}

/// An endpoint can have this many objectives, rules and mutes each, which bounds the work of a minute.
const MAX_POLICIES: usize = 100;

pub async fn add_policy<T: Policy>(app: &App, endpoint: &Endpoint, policy: &T) -> WebResult<i64> {
    if app.store.policies::<T>(endpoint.id).await?.len() >= MAX_POLICIES {
        return Err(WebError::bad_request(format_args!(
            "an endpoint has at most {MAX_POLICIES} {}s; remove one first",
            T::KIND
        )));
    }
    Ok(app.store.add_policy(endpoint.id, policy).await?)
}

pub async fn remove_policy<T: Policy>(app: &App, endpoint: &Endpoint, id: i64) -> WebResult<StatusCode> {
    match app.store.remove_policy::<T>(endpoint.id, id).await? {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(WebError::not_found(format_args!(
            "this endpoint has no {} {id} to remove; one from the config file is removed there",
            T::KIND
        ))),
    }
}
