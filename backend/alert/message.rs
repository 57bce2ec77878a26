//! What an alert says, before it is put into a receiver's format.

use jiff::tz::TimeZone;
use serde_json::{Value, json};
use url::Url;

use crate::diagnose::{About, Alert, Incident, Status, Summary};
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text;

/// Alertmanager's labels, as names and values.
pub type Labels = Vec<(String, String)>;

const TEST_SUMMARY: &str = "This is a test from inferscope. Alerts will arrive here.";
const TEST_LASTS: Millis = Millis::minutes(2);

#[derive(Clone)]
pub struct Message {
    /// It is the same in every retry, so that a receiver can drop duplicates.
    pub id: String,
    pub status: Status,
    pub endpoint: Option<String>,
    pub title: String,
    pub summary: String,
    pub remedy: Option<String>,
    pub link: String,
    /// The webhook's `incident` field.
    pub incident: Value,
    /// Alertmanager gets one alert for each of these. See `About::earlier_labels`.
    pub label_sets: Vec<Labels>,
    pub start: UnixMs,
    pub end: Option<UnixMs>,
}

impl Message {
    /// `base_url` is the address of the pages.
    pub fn of(alert: &Alert, base_url: &Url) -> Self {
        if let Some(Summary { title, text, query }) = alert.summary.clone() {
            let mut link = page(base_url, &["usage"]);
            link.set_query(Some(&query));
            return Self { title, summary: text, link: link.into(), ..Self::test(alert, base_url) };
        }
        let Some(about) = &alert.about else { return Self::test(alert, base_url) };
        let About { endpoint, incident, labels, earlier_labels } = about;
        Self {
            id: alert.id.clone(),
            status: alert.status,
            endpoint: Some(endpoint.clone()),
            title: title(about),
            summary: incident.summary.clone(),
            remedy: Some(incident.remedy.clone()),
            link: link(about, alert.at, base_url),
            incident: json!(incident.to_json(&TimeZone::UTC)),
            label_sets: [labels].into_iter().chain(earlier_labels).cloned().collect(),
            start: last_spell(incident).from,
            end: incident.end,
        }
    }

    fn test(alert: &Alert, base_url: &Url) -> Self {
        Self {
            id: alert.id.clone(),
            status: alert.status,
            endpoint: None,
            title: "Test alert".to_owned(),
            summary: TEST_SUMMARY.to_owned(),
            remedy: None,
            link: base_url.to_string(),
            incident: Value::Null,
            label_sets: vec![labels([("alertname", "test"), ("severity", "info")])],
            start: alert.at,
            end: Some(alert.at + TEST_LASTS),
        }
    }
}

pub fn labels<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Labels {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// The address of a page below `base_url`.
pub fn page(base_url: &Url, segments: &[&str]) -> Url {
    let mut url = base_url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

/// Names the endpoint, and the replica or the number of replicas that are affected.
pub fn place(endpoint: &str, replicas: &[String]) -> String {
    match replicas {
        [only] if only != endpoint => format!("{endpoint} ({only})"),
        [_, _, ..] => format!("{endpoint} ({} replicas)", replicas.len()),
        _ => endpoint.to_owned(),
    }
}

/// Links to the Activity view around the incident. The view stays live while the incident is open.
fn link(About { endpoint, incident, .. }: &About, now: UnixMs, base_url: &Url) -> String {
    let (mut url, range) = (page(base_url, &["endpoints", endpoint]), incident.surroundings(now));
    let to = if incident.is_open() { "now".to_owned() } else { range.to.to_string() };
    url.query_pairs_mut().append_pair("from", &range.from.to_string()).append_pair("to", &to);
    url.into()
}

/// Each spell is announced by itself, so an alert is about the latest one.
fn last_spell(incident: &Incident) -> TimeRange {
    let until = incident.end.unwrap_or(incident.start);
    incident.spans(until).next_back().unwrap_or(incident.span(until))
}

fn title(About { endpoint, incident, .. }: &About) -> String {
    let state = match (incident.end, incident.resolution) {
        (None, _) => text::capitalised(incident.severity.name()),
        (Some(_), why) => {
            let why = why.map(|why| format!(" ({})", why.words())).unwrap_or_default();
            format!("Resolved after {}{why}", text::span(last_spell(incident).length()))
        }
    };
    format!("{state}: {} on {}", incident.title(), place(endpoint, &incident.replicas))
}
