//! The name, status and tabs at the top of an endpoint's pages.

use askama::Template;
use axum::response::Html;

use super::layout::Link;
use crate::service::snapshot::EndpointSnapshot;
use crate::service::status::Status;
use crate::signal::UnixMs;
use crate::web::{Endpoint, Viewer, WebResult, render};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tab {
    Activity,
    Requests,
    Replicas,
    Incidents,
    Objectives,
    Capacity,
    Comparison,
    Settings,
}

impl Tab {
    pub fn label(self) -> &'static str {
        self.label_and_path().0
    }

    /// What follows the endpoint's own path.
    pub fn path(self) -> &'static str {
        self.label_and_path().1
    }

    fn label_and_path(self) -> (&'static str, &'static str) {
        match self {
            Self::Activity => ("Activity", ""),
            Self::Requests => ("Requests", "/requests"),
            Self::Replicas => ("Replicas", "/replicas"),
            Self::Incidents => ("Incidents", "/incidents"),
            Self::Objectives => ("Objectives", "/objectives"),
            Self::Capacity => ("Capacity", "/capacity"),
            Self::Comparison => ("Before and after", "/comparison"),
            Self::Settings => ("Settings", "/settings"),
        }
    }
}

pub struct EndpointHeader {
    pub name: String,
    pub description: String,
    pub status: Status,
    pub tab: Tab,
    pub tabs: Vec<Link>,
    /// Where the page's script fetches the name and status afresh.
    pub refresh_href: String,
}

#[derive(Template)]
#[template(path = "endpoint_name.html")]
struct NameAndStatus {
    header: EndpointHeader,
}

/// Serves only the name and status, which keeps them live on pages that do not otherwise update.
pub async fn name_and_status(viewer: Viewer, endpoint: Endpoint) -> WebResult<Html<String>> {
    render(&NameAndStatus { header: EndpointHeader::load(&viewer, &endpoint, Tab::Activity).await? })
}

impl EndpointHeader {
    pub async fn load(viewer: &Viewer, endpoint: &Endpoint, tab: Tab) -> WebResult<Self> {
        let snapshot = endpoint.snapshot(UnixMs::now()).await?;
        Ok(Self::new(viewer, endpoint, &snapshot, tab, ""))
    }

    /// The tabs that show a range keep `query`, so that the range survives a change of tab.
    pub(super) fn new(
        viewer: &Viewer,
        endpoint: &Endpoint,
        snapshot: &EndpointSnapshot,
        tab: Tab,
        query: &str,
    ) -> Self {
        let tabs = [
            (Tab::Activity, query),
            (Tab::Requests, query),
            (Tab::Replicas, query),
            (Tab::Incidents, ""),
            (Tab::Objectives, ""),
            (Tab::Capacity, ""),
            (Tab::Comparison, ""),
        ];
        let tabs = tabs.into_iter().chain(viewer.is_admin().then_some((Tab::Settings, "")));
        let link = |(to, query): (Tab, &str)| {
            Link::new(to.label(), viewer.link(&format!("{}{}{query}", endpoint.path(), to.path())), to == tab)
        };
        Self {
            name: endpoint.name.clone(),
            description: snapshot.description(),
            status: snapshot.status(),
            tab,
            refresh_href: viewer.link(&format!("{}/header", endpoint.path())),
            tabs: tabs.map(link).collect(),
        }
    }
}
