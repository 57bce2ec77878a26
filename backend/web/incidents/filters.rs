//! The filters of the Incidents page, which are kept in its query string.

use serde::{Deserialize, Serialize};

use crate::diagnose::{Incident, IncidentKind, Severity};
use crate::text::capitalised;
use crate::web::pages::{Link, Menu};

const RANGES: [(&str, &str); 3] =
    [("Last 24 hours", "now-24h"), ("Last 7 days", "now-7d"), ("Last 30 days", "now-30d")];

/// The reader checks and applies `from`, `to` and `replica`. They are here so that links keep them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Filters {
    pub from: Option<String>,
    pub to: Option<String>,
    pub replica: Option<String>,
    pub tz: Option<String>,
    pub kind: Option<IncidentKind>,
    pub severity: Option<Severity>,
}

impl Filters {
    pub fn admits(&self, incident: &Incident) -> bool {
        self.kind.is_none_or(|kind| incident.kind == kind)
            && self.severity.is_none_or(|severity| incident.severity == severity)
    }

    pub fn leave_nothing_out(&self) -> bool {
        Self { tz: None, ..self.clone() } == Self::default()
    }

    /// Writes the query string with its question mark, or nothing.
    pub fn query(&self) -> String {
        match serde_urlencoded::to_string(self).unwrap_or_default() {
            query if query.is_empty() => query,
            query => format!("?{query}"),
        }
    }

    /// Makes the menus for the page at `path`. They offer only what occurs among `incidents`.
    pub fn menus(&self, path: &str, incidents: &[Incident], offers_ranges: bool) -> Vec<Menu> {
        let choice = |label: &str, changed: Self| {
            Link::new(label, format!("{path}{}", changed.query()), changed == *self)
        };

        let since = |from: Option<&str>| Self { from: from.map(str::to_owned), to: None, ..self.clone() };
        let mut ranges = vec![choice("Any time", since(None))];
        ranges.extend(
            RANGES.iter().filter(|_| offers_ranges).map(|&(label, from)| choice(label, since(Some(from)))),
        );

        let mut kinds = vec![choice("Any kind", Self { kind: None, ..self.clone() })];
        let present = distinct(incidents.iter().map(|incident| incident.kind).chain(self.kind));
        kinds.extend(present.map(|kind| choice(kind.title(), Self { kind: Some(kind), ..self.clone() })));

        let mut severities = vec![choice("Any severity", Self { severity: None, ..self.clone() })];
        let present = distinct(incidents.iter().map(|incident| incident.severity).chain(self.severity));
        severities.extend(present.rev().map(|severity| {
            choice(&capitalised(severity.name()), Self { severity: Some(severity), ..self.clone() })
        }));

        let mut replicas = vec![choice("Any replica", Self { replica: None, ..self.clone() })];
        let present = distinct(incidents.iter().filter_map(Incident::replica).chain(self.replica.as_deref()));
        let of_replica = |name: &str| choice(name, Self { replica: Some(name.to_owned()), ..self.clone() });
        replicas.extend(present.take(MAX_REPLICAS).map(of_replica));

        if self.replica.is_none() && replicas.len() == 2 {
            replicas.clear();
        }

        let menus = [("Range", ranges), ("Kind", kinds), ("Severity", severities), ("Replica", replicas)];
        menus
            .into_iter()
            .filter(|(_, choices)| choices.len() > 1)
            .map(|(title, choices)| Menu { title, choices })
            .collect()
    }
}

const MAX_REPLICAS: usize = 30;

fn distinct<T: Ord>(values: impl Iterator<Item = T>) -> impl DoubleEndedIterator<Item = T> {
    values.collect::<std::collections::BTreeSet<T>>().into_iter()
}
