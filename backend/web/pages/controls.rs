//! The links that change a view: its range, its zone, and what it compares, splits and filters.

use std::collections::BTreeSet;

use super::scope::Scope;
use super::view::{EarlierPeriod, View};
use super::{Link, Tab};
use crate::signal::{EndpointRoles, Millis, Role, ServingRole, Split, TimeRange, UnixMs};
use crate::text::span;

const PRESETS: [(&str, Millis); 6] = [
    ("15m", Millis::minutes(15)),
    ("1h", Millis::HOUR),
    ("6h", Millis::hours(6)),
    ("24h", Millis::DAY),
    ("7d", Millis::days(7)),
    ("30d", Millis::days(30)),
];
const MAX_MODELS: usize = 30;

pub struct Menu {
    pub title: &'static str,
    pub choices: Vec<Link>,
}

impl Menu {
    /// Returns the current choice, unless it is the first one, which always means "none".
    pub fn chosen(&self) -> Option<&str> {
        self.choices.iter().skip(1).find(|choice| choice.current).map(|choice| choice.label.as_str())
    }
}

/// One end of the range, in the form for a custom range.
pub struct RangeField {
    pub label: &'static str,
    pub name: &'static str,
    /// The time on the page's clock, as a `datetime-local` input takes it.
    pub typed: String,
    pub moment: UnixMs,
}

pub struct Controls {
    pub presets: Vec<Link>,
    pub is_custom: bool,
    pub form_action: String,
    /// The rest of the view, which the form for a custom range must carry along.
    pub carried: View,
    pub range_fields: [RangeField; 2],
    pub range_label: String,
    pub earlier: Option<String>,
    pub later: Option<String>,
    pub wider: Option<String>,
    /// The address that leads from a fixed range back to live data.
    pub resume: Option<String>,
    pub menus: Vec<Menu>,
    pub zones: Vec<Link>,
    /// The rest of the view, which the form for another time zone must carry along.
    pub carried_with_zone: View,
    pub zone_label: String,
    pub frozen: String,
    pub csv: String,
    pub export: String,
    pub share: Option<String>,
}

impl Controls {
    pub fn new(scope: &Scope<'_>) -> Self {
        let (layout, view, range) = (scope.layout, scope.view, scope.range());
        let length = range.length();
        let presets = presets(scope);
        let by = if scope.tab == Tab::Replicas { Some("replica".to_owned()) } else { view.by.clone() };
        let exported = View { by, ..scope.frozen().range_and_filters().in_zone(layout.zone_name()) };
        let page = |rest: &str, view: &View| layout.link(&format!("{}{rest}{view}", scope.endpoint.path()));
        Self {
            is_custom: view.from.is_some() && !presets.iter().any(|preset| preset.current),
            presets,
            form_action: scope.href(&View::default()),
            carried: view.with_default_range().in_zone(layout.zone_name()),
            range_fields: [("From", "from", range.from), ("To", "to", range.to)].map(
                |(label, name, moment)| RangeField {
                    label,
                    name,
                    typed: layout.format(moment, "%Y-%m-%dT%H:%M:%S"),
                    moment,
                },
            ),
            range_label: if scope.follows && view.from.as_deref().is_none_or(|from| from.starts_with("now")) {
                if length == Millis::HOUR { "Last hour".to_owned() } else { format!("Last {}", span(length)) }
            } else {
                layout.range_without_zone(range)
            },
            earlier: moved(scope, TimeRange::new(range.from - length, range.from)),
            later: moved(scope, TimeRange::new(range.to, range.to + length)).filter(|_| !scope.follows),
            wider: moved(
                scope,
                TimeRange::new(range.from - Millis(length.0 / 2), range.to + Millis(length.0 / 2)),
            ),
            resume: (scope.snapshot.is_scraped() && !scope.follows)
                .then(|| scope.href(&view.with_default_range())),
            menus: menus(scope),
            zones: zones(scope),
            carried_with_zone: View { tz: None, ..with_absolute_times(scope) },
            zone_label: layout.format(range.from, "%Z"),
            frozen: scope.href(&scope.frozen_in_past()),
            csv: scope.api_href("/export.csv", &exported),
            export: page("/export", &exported),
            share: layout.viewer.is_admin().then(|| page("/share", &View::default().during(range))),
        }
    }
}

/// The preset ranges end now or, for an endpoint that gets no new data, at its newest data.
fn presets(scope: &Scope<'_>) -> Vec<Link> {
    let (view, range) = (scope.view, scope.range());
    if let Some(limit) = scope.context.limit {
        return vec![Link::new(
            "Whole range",
            scope.href(&view.with_default_range()),
            view.from.is_none() && view.to.is_none() || range == limit,
        )];
    }
    let end = scope
        .newest()
        .filter(|_| !scope.snapshot.is_scraped())
        .map(|newest| (newest + Millis(1)).ceil(Millis::MINUTE));
    let preset = |(label, length): (&str, Millis)| match end {
        Some(end) => {
            let anchored = TimeRange::new(end - length, end);
            Link::new(label, scope.href(&view.during(anchored)), range == anchored)
        }
        None => {
            let is_current = scope.follows && (range.length() - length).0.abs() <= scope.query.step.0;
            Link::new(label, scope.href(&view.since(&format!("now-{label}"))), is_current)
        }
    };
    PRESETS.into_iter().map(preset).collect()
}

/// Returns the address of another range, if there can be data in it. A range that reaches now is live.
fn moved(scope: &Scope<'_>, range: TimeRange) -> Option<String> {
    let now = scope.context.now;
    let view = match scope.context.limit {
        Some(limit) => {
            let within = TimeRange::new(range.from.max(limit.from), range.to.min(limit.to));
            (within.from < within.to && within != scope.range()).then(|| scope.view.during(within))?
        }
        None if range.to >= now && scope.snapshot.is_scraped() => {
            scope.view.since(&format!("now-{}", range.length()))
        }
        None => (range.from < now && range.from.0 >= 0).then(|| scope.view.during(range))?,
    };
    Some(scope.href(&view))
}

fn menus(scope: &Scope<'_>) -> Vec<Menu> {
    let view = scope.view;
    let choice = |label: &str, changed: View| Link::new(label, scope.href(&changed), changed == *view);
    let targets = scope.targets();
    let replicas = || targets.iter().filter(|target| target.facts.role == Role::Replica);
    let models: BTreeSet<&str> =
        replicas().flat_map(|target| &target.facts.models).map(String::as_str).collect();
    let is_activity = scope.tab == Tab::Activity;

    let mut comparisons = vec![choice("Nothing", View { compare: None, ..view.clone() })];
    if is_activity && scope.context.limit.is_none() {
        let compared =
            |period: EarlierPeriod| choice(period.label(), View { compare: Some(period), ..view.clone() });
        comparisons.extend(EarlierPeriod::ALL.map(compared));
    }
    let split = |label, by: Option<&str>| choice(label, View { by: by.map(str::to_owned), ..view.clone() });
    let mut splits = vec![split("No split", None)];
    if is_activity && (replicas().count() > 1 || scope.query.by == Some(Split::Replica)) {
        splits.push(split("By replica", Some("replica")));
    }
    if is_activity && (models.len() > 1 || scope.query.by == Some(Split::Model)) {
        splits.push(split("By model", Some("model")));
    }
    let roles = EndpointRoles::new(replicas().map(|target| &*target.facts));
    let has_roles = replicas()
        .any(|target| target.facts.serving.has_several || roles.of(&target.facts) != ServingRole::Unified);
    if is_activity && (has_roles || scope.query.by == Some(Split::Role)) {
        splits.push(split("By role", Some("role")));
    }
    let mut offered: Vec<&str> =
        models.iter().copied().filter(|_| models.len() > 1).take(MAX_MODELS).collect();
    offered.extend(view.model.as_deref().filter(|model| !offered.contains(model)));
    let mut filters = vec![choice("All models", View { model: None, ..view.clone() })];
    filters.extend(
        offered.iter().map(|&model| choice(model, View { model: Some(model.to_owned()), ..view.clone() })),
    );
    let mut replica = vec![choice("All replicas", View { replica: None, ..view.clone() })];
    replica.extend(view.replica.as_deref().map(|name| choice(name, view.clone())));

    let all = [
        Menu { title: "Replica", choices: replica },
        Menu { title: "Model", choices: filters },
        Menu { title: "Split", choices: splits },
        Menu { title: "Compare", choices: comparisons },
    ];
    all.into_iter().filter(|menu| menu.choices.len() > 1).collect()
}

/// A time that was typed without an offset would mean another moment in another zone.
fn with_absolute_times(scope: &Scope<'_>) -> View {
    if scope.view.to.is_some() && !scope.follows { scope.frozen() } else { scope.view.clone() }
}

fn zones(scope: &Scope<'_>) -> Vec<Link> {
    let (shown, own) = (scope.layout.zone_name(), scope.layout.own_zone_name());
    let view = &with_absolute_times(scope);
    let pinned = view.tz.is_some();
    let mut zones = vec![
        Link::new(
            format!("Your time zone ({own})"),
            scope.href(&View { tz: None, ..view.clone() }),
            shown == own && !(pinned && own == "UTC"),
        ),
        Link::new("UTC", scope.href(&view.in_zone("UTC")), pinned && shown == "UTC"),
    ];
    zones.extend((shown != own && shown != "UTC").then(|| Link::new(shown, scope.href(view), true)));
    zones
}
