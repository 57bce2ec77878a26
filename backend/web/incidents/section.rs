//! The pages about incidents and their analysis, the tab of each, and what they share.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use crate::signal::TimeRange;
use crate::web::pages::{EndpointHeader, Layout, Link, Tab};
use crate::web::{Endpoint, Viewer, WebResult, render};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Incidents,
    Objectives,
    LoadTests,
    Headroom,
    Comparison,
    Alerts,
}

impl Section {
    const ALL: [Self; 6] =
        [Self::Incidents, Self::Objectives, Self::LoadTests, Self::Headroom, Self::Comparison, Self::Alerts];

    const fn label_and_path(self) -> (&'static str, &'static str) {
        match self {
            Self::Incidents => ("Incidents", "/incidents"),
            Self::Objectives => ("Objectives", "/objectives"),
            Self::LoadTests => ("Load tests", "/capacity"),
            Self::Headroom => ("Headroom", "/headroom"),
            Self::Comparison => ("Before and after", "/comparison"),
            Self::Alerts => ("Alert rules", "/alerts"),
        }
    }

    const fn tab(self) -> Tab {
        match self {
            Self::Incidents | Self::Alerts => Tab::Incidents,
            Self::Objectives => Tab::Objectives,
            Self::LoadTests | Self::Headroom => Tab::Capacity,
            Self::Comparison => Tab::Comparison,
        }
    }

    pub fn redirect(self, viewer: &Viewer, endpoint: &Endpoint) -> Redirect {
        viewer.redirect(&format!("{}{}", endpoint.path(), self.label_and_path().1))
    }
}

/// The links between the sections of one tab, which `incidents/section.html` shows.
pub struct SectionLinks {
    /// The Activity view's address, which every other one here begins with.
    pub base: String,
    pub sections: Vec<Link>,
}

impl SectionLinks {
    pub async fn load(
        layout: &Layout,
        endpoint: &Endpoint,
        current: Section,
    ) -> WebResult<(EndpointHeader, Self)> {
        let base = layout.link(&endpoint.path());
        let shown = Section::ALL
            .into_iter()
            .filter(|section| section.tab() == current.tab())
            .filter(|section| *section != Section::Alerts || !layout.viewer.is_shared());
        let link = |section: Section| {
            let (label, path) = section.label_and_path();
            Link::new(label, format!("{base}{path}"), section == current)
        };
        let header = EndpointHeader::load(&layout.viewer, endpoint, current.tab()).await?;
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

/// Shows a form's page again, with what was typed and what is wrong with it.
pub fn refused(page: &impl Template) -> WebResult<Response> {
    Ok((StatusCode::BAD_REQUEST, render(page)?).into_response())
}
