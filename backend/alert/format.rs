//! Puts messages into the JSON that each kind of receiver takes.

use serde_json::{Map, Value, json};

use super::message::{Labels, Message};
use crate::diagnose::{ReceiverKind, Status};

/// Slack refuses a section of over 3,000 characters, and escaping can turn one letter into five.
const MAX_SLACK_CHARACTERS: usize = 2900;

/// How many queued alerts one request carries. Slack takes about a message a second, and 50 blocks in one.
pub const fn batch_size(kind: ReceiverKind) -> u32 {
    match kind {
        ReceiverKind::Slack => 15,
        ReceiverKind::Webhook | ReceiverKind::Alertmanager => 1,
    }
}

pub fn body(kind: ReceiverKind, messages: &[Message]) -> Value {
    match kind {
        ReceiverKind::Slack => slack(messages),
        ReceiverKind::Webhook => messages.first().map(webhook).unwrap_or_default(),
        ReceiverKind::Alertmanager => messages
            .iter()
            .flat_map(|message| message.label_sets.iter().map(move |labels| alertmanager(message, labels)))
            .collect(),
    }
}

fn webhook(message: &Message) -> Value {
    json!({
        "id": message.id,
        "status": message.status,
        "endpoint": message.endpoint,
        "title": message.title,
        "summary": message.summary,
        "link": message.link,
        "incident": message.incident,
    })
}

fn alertmanager(message: &Message, own_labels: &Labels) -> Value {
    let mut labels = Map::from_iter([("source".to_owned(), json!("inferscope"))]);
    labels.extend(own_labels.iter().map(|(name, value)| (name.clone(), json!(value))));
    let mut body = json!({
        "labels": labels,
        "annotations": {"summary": message.title, "description": message.summary},
        "startsAt": message.start.to_string(),
        "generatorURL": message.link,
    });
    if let Some(remedy) = &message.remedy {
        body["annotations"]["remedy"] = json!(remedy);
    }
    if let Some(end) = message.end {
        body["endsAt"] = json!(end.to_string());
    }
    body
}

fn slack(messages: &[Message]) -> Value {
    // Names go only into plain text, where no markup and no mention takes effect.
    let section = |text: &str| json!({"type": "section", "text": {"type": "plain_text", "text": escaped(text), "emoji": false}});
    let blocks = messages.iter().flat_map(|message| {
        let mark = match message.status {
            Status::Firing => "🔴",
            Status::Resolved => "🟢",
            Status::Test => "🔔",
            Status::Summary => "📊",
        };
        let remedy = message.remedy.as_ref().filter(|_| message.status == Status::Firing);
        let remedy = remedy.map(|remedy| format!("{} ", escaped(remedy))).unwrap_or_default();
        let footer = format!("{remedy}<{}|Open in inferscope>", escaped(&message.link));
        [
            section(&format!("{mark} {}\n{}", message.title, message.summary)),
            json!({"type": "context", "elements": [{"type": "mrkdwn", "text": footer, "verbatim": true}]}),
        ]
    });
    let titles: Vec<&str> = messages.iter().map(|message| message.title.as_str()).collect();
    json!({"text": escaped(&titles.join("\n")), "mrkdwn": false, "blocks": blocks.collect::<Vec<_>>()})
}

/// Escapes what Slack would read as a mention, such as `<!channel>`, and cuts a long text short.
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
