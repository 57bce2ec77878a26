//! What the Activity, Requests and Replicas tabs share: the header, the controls, the banners and the live socket.

use askama::Template;

use super::banners::{Banner, banners};
use super::controls::Controls;
use super::live_page::Content;
use super::scope::Scope;
use super::{EndpointHeader, Link};
use crate::query::Table;
use crate::signal::Millis;
use crate::web::WebResult;

/// Data are stale once this many scrapes are overdue, and never sooner than `MIN_STALE_AGE`.
const OVERDUE_SCRAPES: i64 = 3;
const MIN_STALE_AGE: Millis = Millis::seconds(10);

#[derive(Template)]
#[template(path = "frame.html")]
struct Frame<'a> {
    zone: &'a str,
    header: EndpointHeader,
    controls: Controls,
    banners: Vec<Banner>,
    live: Option<Live>,
    follows: bool,
    can_note: bool,
    /// There is no range to choose until there are data.
    has_data: bool,
    /// Links to the sections of `body`.
    sections: &'a [Link],
    body: &'a str,
}

struct Live {
    socket: String,
    age_s: i64,
    stale_after_s: i64,
}

/// Puts the header, the controls and the banners around `body`, which was drawn from `table`.
pub fn framed(scope: &Scope<'_>, table: &Table, body: &str) -> WebResult<Content> {
    framed_with_sections(scope, table, body, &[])
}

pub fn framed_with_sections(
    scope: &Scope<'_>,
    table: &Table,
    body: &str,
    sections: &[Link],
) -> WebResult<Content> {
    framed_with_controls(scope, table, body, sections, Controls::new(scope))
}

pub fn framed_with_controls(
    scope: &Scope<'_>,
    table: &Table,
    body: &str,
    sections: &[Link],
    controls: Controls,
) -> WebResult<Content> {
    let frame = Frame {
        zone: scope.layout.zone_name(),
        header: scope.header(),
        controls,
        banners: banners(scope, table),
        // A paused endpoint keeps its socket, so that the page notices when scraping resumes.
        live: (scope.follows || scope.snapshot.health.is_some() && scope.view.to.is_none())
            .then(|| live(scope)),
        follows: scope.follows,
        can_note: scope.layout.viewer.is_admin(),
        has_data: scope.context.extent.is_some(),
        sections,
        body,
    };
    let mut html = String::with_capacity(body.len() + Frame::SIZE_HINT * 2);
    frame.render_into(&mut html)?;
    Ok(Content { html, newest: scope.newest() })
}

fn live(scope: &Scope<'_>) -> Live {
    let (view, now) = (scope.view, scope.context.now);
    let joint = if view.pairs().is_empty() { '?' } else { '&' };
    let intervals = scope.snapshot.live_replicas().into_iter().map(|replica| replica.interval);
    let stored = scope.context.extent.as_ref().map(|extent| extent.scrape_interval);
    let interval = intervals.min().or(stored).unwrap_or_default();
    Live {
        socket: format!("{}{joint}page={}", scope.api_href("/live", view), scope.tab.label().to_lowercase()),
        age_s: (now - scope.newest().unwrap_or(now)).0.max(0) / 1000,
        stale_after_s: (interval * OVERDUE_SCRAPES).max(MIN_STALE_AGE).0 / 1000,
    }
}
