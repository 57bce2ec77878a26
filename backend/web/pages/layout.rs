//! What `layout.html` needs: who is looking, from which time zone, and what every page must tell them.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum_extra::extract::CookieJar;
use jiff::tz::TimeZone;

use super::assets;
use crate::query::{Params, parse_zone};
use crate::service::Service;
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::web::{Viewer, WebError, WebResult};

/// `zone.js` sets this cookie, because a browser does not send its time zone.
const ZONE_COOKIE: &str = "inferscope_zone";

#[derive(Clone)]
pub struct Layout {
    pub viewer: Viewer,
    /// The zone that the page shows. It is the one that `tz` names, or else `own_zone`.
    pub zone: TimeZone,
    /// The browser's zone, or UTC if it is not known.
    pub own_zone: TimeZone,
    pub simulated: bool,
    /// Sentences about trouble with inferscope itself.
    pub notices: Vec<String>,
    path: String,
}

/// A link in a menu or a row of tabs. `current` marks the one that is chosen.
pub struct Link {
    pub label: String,
    pub href: String,
    pub current: bool,
}

impl Link {
    pub fn new(label: impl Into<String>, href: String, current: bool) -> Self {
        Self { label: label.into(), href, current }
    }
}

impl Layout {
    pub fn new(viewer: &Viewer) -> Self {
        let service = &viewer.site().service;
        // These notices may name files and addresses, so they are not shown to everyone.
        let degraded = service.degraded_reasons().into_iter().filter(|_| viewer.may_view());
        let config_error = service.config_error().filter(|_| viewer.is_admin());
        let cannot_reload = config_error
            .map(|error| format!("The config file was not reloaded, so its old settings still run: {error}"));
        let notices = degraded.map(|reason| reason.detail).chain(cannot_reload).collect();
        Self {
            viewer: viewer.clone(),
            zone: TimeZone::UTC,
            own_zone: TimeZone::UTC,
            simulated: service.is_simulated(),
            notices,
            path: String::new(),
        }
    }

    pub fn link(&self, path: &str) -> String {
        self.viewer.link(path)
    }

    pub fn asset(&self, file: &str) -> String {
        self.link(&assets::path(file))
    }

    pub fn has_navigation(&self) -> bool {
        self.viewer.may_view()
    }

    pub fn sections(&self) -> Vec<Link> {
        let for_all =
            [("Endpoints", "/"), ("Incidents", "/incidents"), ("Usage", "/usage"), ("Status", "/status")];
        let for_admins = [("Alerts", "/settings/alerts"), ("Access", "/settings/access")];
        let sections = for_all.into_iter().chain(for_admins.into_iter().filter(|_| self.viewer.is_admin()));
        let is_current = |path: &str| match path {
            "/" => self.path == "/" || self.path.contains("/endpoints/"),
            _ => self.path.starts_with(path),
        };
        sections.map(|(label, path)| Link::new(label, self.link(path), is_current(path))).collect()
    }

    pub fn zone_name(&self) -> &str {
        zone_name(&self.zone)
    }

    pub fn own_zone_name(&self) -> &str {
        zone_name(&self.own_zone)
    }

    /// Writes a moment like `Dec 25, 14:02:10 UTC`.
    pub fn time(&self, moment: impl std::borrow::Borrow<UnixMs>) -> String {
        self.format(*moment.borrow(), "%b %-d, %H:%M:%S %Z")
    }

    /// Writes a range like `Dec 25, 13:00 – 14:00 UTC`.
    pub fn range(&self, range: TimeRange) -> String {
        match [range.from, range.to].map(|moment| self.format(moment, "%Z")) {
            [start, end] if start == end => format!("{} {end}", self.range_without_zone(range)),
            // The clocks changed within the range, so each end names its own zone.
            _ => format!("{} – {}", self.time(range.from), self.time(range.to)),
        }
    }

    /// Writes a range for a place where the zone is named beside it. The year and the seconds are
    /// written only where they matter.
    pub fn range_without_zone(&self, range: TimeRange) -> String {
        let same = |pattern, other| self.format(range.from, pattern) == self.format(other, pattern);
        let day = if same("%Y", range.to) && same("%Y", UnixMs::now()) { "%b %-d" } else { "%b %-d %Y" };
        let clock = if range.length() < Millis::minutes(15) { "%H:%M:%S" } else { "%H:%M" };
        let both = format!("{day}, {clock}");
        let end = if same("%F", range.to) { clock } else { &both };
        format!("{} – {}", self.format(range.from, &both), self.format(range.to, end))
    }

    /// Describes the time that a share link shows, either end of which may be open.
    pub fn shared_range(&self, range: impl std::borrow::Borrow<Option<TimeRange>>) -> String {
        let time = |moment| self.format(moment, "%b %-d %Y, %H:%M %Z");
        match *range.borrow() {
            None => "All history, live".to_owned(),
            Some(range) if range.to == UnixMs::CALENDAR.end => format!("From {} on, live", time(range.from)),
            Some(range) if range.from == UnixMs::CALENDAR.start => format!("Until {}", time(range.to)),
            Some(range) => self.range(range),
        }
    }

    /// Writes a moment by a `strftime` pattern, in the page's zone.
    pub fn format(&self, moment: UnixMs, pattern: &str) -> String {
        moment.timestamp().to_zoned_datetime(self.zone.clone()).strftime(pattern).to_string()
    }
}

fn zone_name(zone: &TimeZone) -> &str {
    zone.iana_name().unwrap_or("UTC")
}

impl FromRequestParts<Service> for Layout {
    type Rejection = WebError;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> WebResult<Self> {
        let viewer = Viewer::from_request_parts(parts, service).await?;
        let cookies = CookieJar::from_headers(&parts.headers);
        let own_zone = cookies.get(ZONE_COOKIE).and_then(|cookie| parse_zone(cookie.value()).ok());
        let own_zone = own_zone.unwrap_or(TimeZone::UTC);
        let asked = Params::from_query(parts.uri.query().unwrap_or_default()).tz;
        let zone = asked.filter(|name| !name.trim().is_empty()).map(|name| parse_zone(&name)).transpose()?;
        Ok(Self {
            zone: zone.unwrap_or_else(|| own_zone.clone()),
            own_zone,
            path: parts.uri.path().to_owned(),
            ..Self::new(&viewer)
        })
    }
}
