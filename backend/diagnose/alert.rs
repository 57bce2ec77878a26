//! An alert as it waits in the queue, and the kinds of receiver that it can go to.

use std::str::FromStr;

use anyhow::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::Incident;
use crate::signal::{TimeRange, UnixMs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Firing,
    Resolved,
    Test,
    /// The weekly summary, which is about no incident.
    Summary,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alert {
    /// The id is the same in every retry, so that a receiver can drop duplicates.
    pub id: String,
    pub status: Status,
    pub at: UnixMs,
    /// This is `None` in a test alert.
    pub about: Option<About>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub title: String,
    pub text: String,
    /// The query string of the Usage page that it links to.
    pub query: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct About {
    pub endpoint: String,
    pub incident: Incident,
    /// Alertmanager knows an alert by its labels, so a resolution repeats those that it fired with.
    pub labels: Vec<(String, String)>,
    /// The labels that it fired with before its severity rose. Alertmanager takes those for another
    /// alert, and would report that one as resolved if we stopped sending it.
    #[serde(default)]
    pub earlier_labels: Vec<Vec<(String, String)>>,
}

impl Alert {
    pub fn test(at: UnixMs) -> Self {
        Self { id: format!("test-{}", at.0), status: Status::Test, at, about: None, summary: None }
    }

    pub fn summary(week: TimeRange, summary: Summary, at: UnixMs) -> Self {
        Self {
            id: format!("summary-{}", week.from.0),
            status: Status::Summary,
            at,
            about: None,
            summary: Some(summary),
        }
    }

    pub fn firing(endpoint: &str, incident: &Incident, at: UnixMs) -> Self {
        let labels = [
            ("alertname", Some(incident.kind.name())),
            ("endpoint", Some(endpoint)),
            ("replica", incident.replica()),
            ("severity", Some(incident.severity.name())),
            ("incident", Some(&incident.id)),
        ];
        let labels =
            labels.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())));
        let incident = Incident { end: None, ..incident.clone() };
        Self {
            id: format!("{}-{}-{}", incident.id, incident.openings, incident.severity.name()),
            status: Status::Firing,
            summary: None,
            at,
            about: Some(About {
                endpoint: endpoint.to_owned(),
                labels: labels.collect(),
                earlier_labels: Vec::new(),
                incident,
            }),
        }
    }

    /// Makes this the successor of an alert that is still firing for the same incident.
    pub fn succeeding(mut self, earlier: Option<&Self>) -> Self {
        if let Some((ours, theirs)) = self.about.as_mut().zip(earlier.and_then(|alert| alert.about.as_ref()))
        {
            ours.earlier_labels = theirs.earlier_labels.iter().chain([&theirs.labels]).cloned().collect();
        }
        self
    }

    pub fn resolved(self, incident: &Incident, at: UnixMs) -> Self {
        Self {
            id: format!("{}-{}-resolved", incident.id, incident.openings),
            status: Status::Resolved,
            summary: None,
            at,
            about: self.about.map(|about| About { incident: incident.clone(), ..about }),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum ReceiverKind {
    Slack,
    Webhook,
    Alertmanager,
}

impl ReceiverKind {
    pub const ALL: [Self; 3] = [Self::Slack, Self::Webhook, Self::Alertmanager];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Slack => "slack",
            Self::Webhook => "webhook",
            Self::Alertmanager => "alertmanager",
        }
    }

    pub const fn title(self) -> &'static str {
        match self {
            Self::Slack => "Slack",
            Self::Webhook => "JSON webhook",
            Self::Alertmanager => "Alertmanager",
        }
    }
}

impl FromStr for ReceiverKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let kind = Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text.trim()));
        kind.context("a receiver's kind must be slack, webhook or alertmanager")
    }
}

impl TryFrom<String> for ReceiverKind {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
