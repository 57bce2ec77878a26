//! An alert in each receiver's format.

use jiff::tz::TimeZone;
use serde_json::{Map, Value, json};
use url::Url;

use crate::diagnose::{About, Alert, ReceiverKind, Status};
use crate::signal::Millis;
use crate::text;

const TEST_SUMMARY: &str = "This is a test from inferscope. Alerts will arrive here.";
const TEST_LASTS: Millis = Millis::minutes(2);
/// Slack refuses a section of over 3,000 characters, and escaping can make one letter five.
const MAX_SLACK_CHARACTERS: usize = 2900;

/// How many alerts one request carries. Slack takes about a message a second, and 50 blocks in one.
pub const fn batch_size(kind: ReceiverKind) -> u32 {
    match kind {
        ReceiverKind::Slack => 15,
        ReceiverKind::Webhook | ReceiverKind::Alertmanager => 1,
    }
}

/// `home` is the address of the pages.
pub fn body(kind: ReceiverKind, alerts: &[Alert], home: &Url) -> Value {
    match kind {
        ReceiverKind::Slack => slack(alerts, home),
        ReceiverKind::Webhook => alerts.first().map(|alert| webhook(alert, home)).unwrap_or_default(),
        ReceiverKind::Alertmanager => alerts.iter().map(|alert| alertmanager(alert, home)).collect(),
    }
}

/// The Activity view around the incident, still live while it is open.
fn link(alert: &Alert, home: &Url) -> String {
    let (mut url, Some(About { endpoint, incident, .. })) = (home.clone(), &alert.about) else {
        return home.to_string();
    };
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(["endpoints", endpoint]);
    }
    let range = incident.surroundings(alert.at);
    let to = if incident.is_open() { "now".to_owned() } else { range.to.to_string() };
    url.query_pairs_mut().append_pair("from", &range.from.to_string()).append_pair("to", &to);
    url.into()
}

fn headline(alert: &Alert) -> String {
    let Some(About { endpoint, incident, .. }) = &alert.about else { return "Test alert".to_owned() };
    let place = match incident.replicas.as_slice() {
        [only] if only != endpoint => format!("{endpoint} ({only})"),
        [_, _, ..] => format!("{endpoint} ({} replicas)", incident.replicas.len()),
        _ => endpoint.clone(),
    };
    let state = match incident.end {
        Some(end) => format!("Resolved after {}", text::span(end - incident.start)),
        None => text::capitalised(incident.severity.name()),
    };
    format!("{state}: {} on {place}", incident.kind.title())
}

fn summary(alert: &Alert) -> &str {
    alert.about.as_ref().map_or(TEST_SUMMARY, |about| &about.incident.summary)
}

fn webhook(alert: &Alert, home: &Url) -> Value {
    json!({
        "id": alert.id,
        "status": alert.status,
        "endpoint": alert.about.as_ref().map(|about| &about.endpoint),
        "title": headline(alert),
        "summary": summary(alert),
        "link": link(alert, home),
        "incident": alert.about.as_ref().map(|about| about.incident.to_json(&TimeZone::UTC)),
    })
}

fn alertmanager(alert: &Alert, home: &Url) -> Value {
    let mut labels = Map::from_iter([("source".to_owned(), json!("inferscope"))]);
    let mut annotations = json!({"summary": headline(alert), "description": summary(alert)});
    let (start, end) = match &alert.about {
        Some(About { incident, labels: own, .. }) => {
            labels.extend(own.iter().map(|(name, value)| (name.clone(), json!(value))));
            annotations["remedy"] = json!(incident.remedy);
            (incident.start, incident.end)
        }
        None => {
            labels.extend([("alertname".to_owned(), json!("test")), ("severity".to_owned(), json!("info"))]);
            (alert.at, Some(alert.at + TEST_LASTS))
        }
    };
    let mut body = json!({
        "labels": labels,
        "annotations": annotations,
        "startsAt": start.to_string(),
        "generatorURL": link(alert, home),
    });
    if let Some(end) = end {
        body["endsAt"] = json!(end.to_string());
    }
    body
}

fn slack(alerts: &[Alert], home: &Url) -> Value {
    // Names go only into plain text, where no markup and no mention takes effect.
    let section = |text: &str| json!({"type": "section", "text": {"type": "plain_text", "text": escaped(text), "emoji": false}});
    let blocks = alerts.iter().flat_map(|alert| {
        let mark = match alert.status {
            Status::Firing => "🔴",
            Status::Resolved => "🟢",
            Status::Test => "🔔",
        };
        let remedy = alert.about.as_ref().filter(|_| alert.status == Status::Firing);
        let remedy = remedy.map(|about| format!("{} ", escaped(&about.incident.remedy))).unwrap_or_default();
        let footer = format!("{remedy}<{}|Open in inferscope>", escaped(&link(alert, home)));
        [
            section(&format!("{mark} {}\n{}", headline(alert), summary(alert))),
            json!({"type": "context", "elements": [{"type": "mrkdwn", "text": footer, "verbatim": true}]}),
        ]
    });
    let headlines: Vec<String> = alerts.iter().map(headline).collect();
    json!({"text": escaped(&headlines.join("\n")), "mrkdwn": false, "blocks": blocks.collect::<Vec<_>>()})
}

/// Slack reads `<!channel>` as a call to everyone. Cuts the text short if it is too long.
fn escaped(text: &str) -> String {
    let mut safe = String::new();
    for letter in text.chars() {
        match letter {
            _ if safe.len() >= MAX_SLACK_CHARACTERS => return safe + "…",
            '&' => safe.push_str("&amp;"),
            '<' => safe.push_str("&lt;"),
            '>' => safe.push_str("&gt;"),
            other => safe.push(other),
        }
    }
    safe
}
