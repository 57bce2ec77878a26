//! The choice of a range on the pages that show all endpoints.

use askama::Template;

use super::{Layout, Link, View};
use crate::signal::TimeRange;

/// Each is a label, and the value of `from` that it stands for. An empty one is the page's default.
pub type Presets = [(&'static str, &'static str)];

#[derive(Template)]
#[template(path = "fleet/range.html")]
pub struct RangeChoice {
    presets: Vec<Link>,
    is_custom: bool,
    form_action: String,
    /// The rest of the view, which the form for a custom range must carry along.
    carried: View,
    /// The range's ends, as a `datetime-local` field takes them and as exact moments.
    ends: [RangeEnd; 2],
    zone: String,
}

struct RangeEnd {
    label: &'static str,
    name: &'static str,
    typed: String,
    moment: String,
}

impl RangeChoice {
    pub fn new(layout: &Layout, path: &str, view: &View, presets: &Presets, range: TimeRange) -> Self {
        let carried = View { offset: 0, ..view.with_default_range() };
        let preset = |(label, from): &(&str, &str)| {
            let chosen = if from.is_empty() { carried.clone() } else { carried.since(from) };
            Link::new(
                *label,
                layout.link(&format!("{path}{chosen}")),
                view.to.is_none() && view.from == chosen.from,
            )
        };
        let presets: Vec<Link> = presets.iter().map(preset).collect();
        let end = |label, name, moment| RangeEnd {
            label,
            name,
            typed: layout.format(moment, "%Y-%m-%dT%H:%M:%S"),
            moment: moment.to_string(),
        };
        Self {
            is_custom: !presets.iter().any(|preset| preset.current),
            presets,
            form_action: layout.link(path),
            carried: carried.in_zone(layout.zone_name()),
            ends: [end("From", "from", range.from), end("To", "to", range.to)],
            zone: layout.zone_name().to_owned(),
        }
    }
}
