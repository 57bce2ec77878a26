//! The links that change a view: its range, its zone, and what it compares, splits and filters.

use std::collections::BTreeSet;

use super::scope::Scope;
use super::view::View;
use super::{Link, Tab};
use crate::signal::{Millis, Role, TimeRange};
use crate::text::span;
use crate::web::{WebError, WebResult};

const PRESETS: [(&str, Millis); 6] = [
    ("15m", Millis::minutes(15)),
    ("1h", Millis::HOUR),
    ("6h", Millis::hours(6)),
    ("24h", Millis::DAY),
    ("7d", Millis::days(7)),
    ("30d", Millis::days(30)),
];
const MAX_MODELS: usize = 30;

/// The period that a view is compared with.
#[derive(Clone, Copy)]
pub struct Comparison {
    key: &'static str,
    pub label: &'static str,
    /// `None` for the length of the range.
    ago: Option<Millis>,
}

const COMPARISONS: [Comparison; 3] = [
    Comparison { key: "previous", label: "Previous period", ago: None },
    Comparison { key: "yesterday", label: "Yesterday", ago: Some(Millis::DAY) },
    Comparison { key: "week", label: "Last week", ago: Some(Millis::days(7)) },
];

impl Comparison {
    /// A link to one range compares with nothing, since the other period lies outside it.
    pub fn of(scope: &Scope<'_>) -> WebResult<Option<Self>> {
        let Some(key) = scope.view.get("compare").filter(|_| scope.context.limit.is_none()) else {
            return Ok(None);
        };
        let found =
            COMPARISONS.into_iter().find(|comparison| comparison.key.eq_ignore_ascii_case(key.trim()));
        found.map(Some).ok_or_else(|| {
            WebError::bad_request(format_args!(
                "there is no period {key:?}; set compare to previous, yesterday or week"
            ))
        })
    }

    /// In whole steps, so that the two periods' steps line up.
    pub fn ago(self, scope: &Scope<'_>) -> Millis {
        let (ago, step) = (self.ago.unwrap_or(scope.range().length()), scope.query.step);
        step * ((ago + step - Millis(1)).0 / step.0)
    }
}

pub struct Menu {
    pub title: &'static str,
    pub choices: Vec<Link>,
}

impl Menu {
    /// What is chosen, unless that is the first choice, which always means "none".
    pub fn chosen(&self) -> Option<&str> {
        self.choices.iter().skip(1).find(|choice| choice.current).map(|choice| choice.label.as_str())
    }
}

pub struct Controls {
    pub presets: Vec<Link>,
    pub is_custom: bool,
    pub form_action: String,
    /// The rest of the view, which the form for a custom range must carry along.
    pub carried: View,
    /// The range as `datetime-local` inputs want it.
    pub typed_range: [String; 2],
    pub range_label: String,
    pub earlier: Option<String>,
    pub later: Option<String>,
    pub wider: Option<String>,
    /// Back to live data, from a fixed range.
    pub resume: Option<String>,
    pub menus: Vec<Menu>,
    pub zones: Vec<Link>,
    pub zone_label: String,
    pub frozen: String,
    pub csv: String,
    pub export: String,
    pub share: Option<String>,
}

impl Controls {
    pub fn new(scope: &Scope<'_>) -> Self {
        let (shell, view, range) = (scope.shell, scope.view, scope.range());
        let length = range.length();
        let presets = presets(scope);
        let exported = scope.frozen().only(&["from", "to", "replica", "model"]).with("tz", shell.zone_name());
        let page = |rest: &str, view: &View| shell.link(&format!("{}{rest}{view}", scope.endpoint.path()));
        Self {
            is_custom: view.get("from").is_some() && !presets.iter().any(|preset| preset.current),
            presets,
            form_action: scope.href(&View::default()),
            carried: view.without(&["from", "to", "step"]).with("tz", shell.zone_name()),
            typed_range: [range.from, range.to].map(|moment| shell.format(moment, "%Y-%m-%dT%H:%M:%S")),
            range_label: if scope.follows && view.get("from").is_none_or(|from| from.starts_with("now")) {
                if length == Millis::HOUR { "Last hour".to_owned() } else { format!("Last {}", span(length)) }
            } else {
                shell.range(range)
            },
            earlier: moved(scope, TimeRange::new(range.from - length, range.from)),
            later: moved(scope, TimeRange::new(range.to, range.to + length)).filter(|_| !scope.follows),
            wider: moved(
                scope,
                TimeRange::new(range.from - Millis(length.0 / 2), range.to + Millis(length.0 / 2)),
            ),
            resume: (scope.subject.is_scraped() && !scope.follows)
                .then(|| scope.href(&view.without(&["from", "to", "step"]))),
            menus: menus(scope),
            zones: zones(scope),
            zone_label: shell.format(range.from, "%Z"),
            frozen: scope.href(&scope.frozen()),
            csv: scope.api_href("/export.csv", &exported),
            export: page("/export", &exported.with("by", view.get("by").unwrap_or_default())),
            share: shell.viewer.is_admin().then(|| page("/share", &exported.only(&["from", "to"]))),
        }
    }
}

/// Counted back from now or, where no new data come, from the newest.
fn presets(scope: &Scope<'_>) -> Vec<Link> {
    let (view, range) = (scope.view, scope.range());
    if let Some(limit) = scope.context.limit {
        return vec![Link::new(
            "Whole range",
            scope.href(&view.without(&["from", "to", "step"])),
            range == limit,
        )];
    }
    let end = scope
        .newest()
        .filter(|_| !scope.subject.is_scraped())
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

/// The view on another range, as far as there is anything to see there. Reaching now, it is live again.
fn moved(scope: &Scope<'_>, range: TimeRange) -> Option<String> {
    let now = scope.context.now;
    let view = match scope.context.limit {
        Some(limit) => {
            let within = TimeRange::new(range.from.max(limit.from), range.to.min(limit.to));
            (within.from < within.to && within != scope.range()).then(|| scope.view.during(within))?
        }
        None if range.to >= now && scope.subject.is_scraped() => {
            scope.view.since(&format!("now-{}", range.length()))
        }
        None => (range.from < now && range.from.0 >= 0).then(|| scope.view.during(range))?,
    };
    Some(scope.href(&view))
}

fn menus(scope: &Scope<'_>) -> Vec<Menu> {
    let menu = |title, key: &'static str, choices: &[(&str, &str)]| {
        let link = |&(label, value): &(&str, &str)| {
            Link::new(
                label,
                scope.href(&scope.view.with(key, value)),
                scope.view.get(key).unwrap_or_default() == value,
            )
        };
        (choices.len() > 1).then(|| Menu { title, choices: choices.iter().map(link).collect() })
    };
    let targets = scope.targets();
    let replicas = || targets.iter().filter(|target| target.facts.role == Role::Replica);
    let models: BTreeSet<&str> =
        replicas().flat_map(|target| &target.facts.models).map(String::as_str).collect();
    let is_activity = scope.tab == Tab::Activity;
    let is_split = |by| scope.view.get("by") == Some(by);

    let mut comparisons = vec![("Nothing", "")];
    if is_activity && scope.context.limit.is_none() {
        comparisons.extend(COMPARISONS.map(|comparison| (comparison.label, comparison.key)));
    }
    let mut splits = vec![("No split", "")];
    splits.extend(
        (is_activity && (replicas().count() > 1 || is_split("replica"))).then_some(("By replica", "replica")),
    );
    splits.extend((is_activity && (models.len() > 1 || is_split("model"))).then_some(("By model", "model")));
    let mut filters = vec![("All models", "")];
    if models.len() > 1 {
        filters.extend(models.iter().take(MAX_MODELS).map(|&model| (model, model)));
    }
    filters.extend(
        scope
            .view
            .get("model")
            .filter(|model| !filters.contains(&(model, model)))
            .map(|model| (model, model)),
    );
    let replica: Vec<_> = [("All replicas", "")]
        .into_iter()
        .chain(scope.view.get("replica").map(|name| (name, name)))
        .collect();

    let all = [
        menu("Replica", "replica", &replica),
        menu("Model", "model", &filters),
        menu("Split", "by", &splits),
        menu("Compare", "compare", &comparisons),
    ];
    all.into_iter().flatten().collect()
}

fn zones(scope: &Scope<'_>) -> Vec<Link> {
    let (shown, own) = (scope.shell.zone_name(), scope.shell.own_zone_name());
    // A time typed without an offset would mean another moment in another zone.
    let view = if scope.view.get("to").is_some() { &scope.frozen() } else { scope.view };
    let pinned = view.get("tz").is_some();
    let mut zones = vec![
        Link::new(
            format!("Your time zone ({own})"),
            scope.href(&view.without(&["tz"])),
            shown == own && !(pinned && own == "UTC"),
        ),
        Link::new("UTC", scope.href(&view.with("tz", "UTC")), pinned && shown == "UTC"),
    ];
    zones.extend((shown != own && shown != "UTC").then(|| Link::new(shown, scope.href(view), true)));
    zones
}
