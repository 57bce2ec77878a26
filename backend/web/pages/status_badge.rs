//! How a status looks on a page.

use askama::Template;

use crate::service::status::{State, Status};

#[derive(Template)]
#[template(path = "status_badge.html")]
pub struct StatusBadge<'a> {
    status: &'a Status,
}

pub fn status_badge(status: &Status) -> StatusBadge<'_> {
    StatusBadge { status }
}

impl State {
    /// Returns the CSS class that colours this state.
    pub(in crate::web) fn tone(self) -> &'static str {
        match self {
            Self::Down => "bad",
            Self::Degraded => "warn",
            Self::Starting => "info",
            Self::Healthy => "good",
            Self::Idle => "plain",
        }
    }
}
