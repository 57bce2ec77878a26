//! Alerts that need no write to the database: that the service is degraded, and that a replica is
//! down while nothing can be stored. They live in memory, so a restart forgets them.

mod outages;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use self::outages::Outages;
use super::Receiver;
use super::message::{Message, labels, page};
use super::sender::{REPEAT_EVERY, SEND_BACKOFF, Sender};
use crate::collect::Collector;
use crate::diagnose::{ReceiverKind, Status, Thresholds};
use crate::health;
use crate::signal::{Millis, UnixMs};
use crate::store::Store;
use crate::text;

const POLL_EVERY: Duration = Duration::from_secs(1);
/// A condition must hold this long to fire, and be gone this long to resolve, so a brief fault sends no alert.
const SETTLES_AFTER: Duration = Duration::from_secs(3);
/// A receiver that is dead for good misses the alerts past this many.
const MAX_WAITING: usize = 1000;

/// Something that is wrong at this moment.
struct Condition {
    /// Tells it from every other condition.
    key: String,
    kind: &'static str,
    endpoint: Option<String>,
    replicas: Vec<String>,
    /// The alert's title, without its severity.
    subject: String,
    summary: String,
    since: UnixMs,
}

struct Tracked {
    condition: Condition,
    first_seen: Instant,
    last_seen: Instant,
    has_fired: bool,
}

/// One receiver's waiting messages, and the task that sends them.
struct Outbox {
    receiver: Receiver,
    waiting: mpsc::Sender<Message>,
    task: AbortOnDropHandle<()>,
}

pub struct UnstoredAlerts {
    outages: Outages,
    base_url: Url,
    /// By the condition's key.
    tracked: BTreeMap<String, Tracked>,
    outboxes: Vec<Outbox>,
}

impl UnstoredAlerts {
    pub fn new(store: Store, collector: Collector, base_url: Url) -> Self {
        Self {
            outages: Outages::new(store, collector),
            base_url,
            tracked: BTreeMap::new(),
            outboxes: Vec::new(),
        }
    }

    pub async fn run(
        mut self,
        receivers: watch::Receiver<Vec<Receiver>>,
        thresholds: watch::Receiver<Arc<Thresholds>>,
    ) {
        let mut next_repeat = Instant::now() + REPEAT_EVERY;
        loop {
            tokio::time::sleep(POLL_EVERY).await;
            let thresholds = thresholds.borrow().clone();
            let mut conditions = self.outages.find(&thresholds).await;
            conditions.extend(health::reasons().into_iter().map(degraded));
            self.sync_receivers(&receivers.borrow());
            for message in self.track(conditions) {
                self.outboxes.iter().for_each(|outbox| outbox.push(&message));
            }
            if Instant::now() >= next_repeat {
                next_repeat = Instant::now() + REPEAT_EVERY;
                let forgetful = self.outboxes.iter().filter(|outbox| outbox.wants_repeats());
                forgetful.for_each(|outbox| self.firing().for_each(|message| outbox.push(&message)));
            }
        }
    }

    /// Gives a message for each condition that has just fired or resolved.
    fn track(&mut self, conditions: Vec<Condition>) -> Vec<Message> {
        let (now, mut news) = (Instant::now(), Vec::new());
        for condition in conditions {
            let new = Tracked { condition, first_seen: now, last_seen: now, has_fired: false };
            let tracked = self.tracked.entry(new.condition.key.clone()).or_insert(new);
            tracked.last_seen = now;
            if !tracked.has_fired && now - tracked.first_seen >= SETTLES_AFTER {
                tracked.has_fired = true;
                news.push(tracked.condition.message(None, &self.base_url));
            }
        }
        let is_over = |_: &String, tracked: &mut Tracked| {
            let gone_for = now - tracked.last_seen;
            gone_for >= SETTLES_AFTER || !tracked.has_fired && !gone_for.is_zero()
        };
        for (_, over) in self.tracked.extract_if(.., is_over).filter(|(_, over)| over.has_fired) {
            news.push(
                over.condition
                    .message(Some(UnixMs::now() - Millis::from(now - over.last_seen)), &self.base_url),
            );
        }
        news
    }

    fn firing(&self) -> impl Iterator<Item = Message> {
        let fired = self.tracked.values().filter(|tracked| tracked.has_fired);
        fired.map(|tracked| tracked.condition.message(None, &self.base_url))
    }

    /// A receiver that is new is told of what is already firing.
    fn sync_receivers(&mut self, receivers: &[Receiver]) {
        self.outboxes.retain(|outbox| receivers.contains(&outbox.receiver) && !outbox.task.is_finished());
        for receiver in receivers {
            if self.outboxes.iter().all(|outbox| outbox.receiver != *receiver) {
                let outbox = Outbox::start(receiver.clone());
                self.firing().for_each(|message| outbox.push(&message));
                self.outboxes.push(outbox);
            }
        }
    }
}

fn degraded(reason: health::Reason) -> Condition {
    Condition {
        key: reason.code.to_owned(),
        kind: "service_degraded",
        endpoint: None,
        replicas: Vec::new(),
        subject: "inferscope is degraded".to_owned(),
        summary: reason.detail,
        since: UnixMs::now(),
    }
}

impl Condition {
    /// The message that fires the alert or, given an `end`, resolves it.
    fn message(&self, end: Option<UnixMs>, base_url: &Url) -> Message {
        let Self { key, kind, endpoint, replicas, subject, summary, since } = self;
        let id = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(format!("{key} {}", since.0).as_bytes()));
        let (status, id_suffix, state) = match end {
            None => (Status::Firing, "critical", "Critical".to_owned()),
            Some(end) => {
                (Status::Resolved, "resolved", format!("Resolved after {}", text::span(end - *since)))
            }
        };
        let replica = replicas.first().filter(|_| replicas.len() == 1);
        let mut own_labels = labels([("alertname", *kind), ("severity", "critical"), ("incident", &id)]);
        own_labels.extend(endpoint.iter().map(|endpoint| ("endpoint".to_owned(), endpoint.clone())));
        own_labels.extend(replica.map(|replica| ("replica".to_owned(), replica.clone())));
        let link = endpoint
            .as_ref()
            .map_or_else(|| page(base_url, &["status"]), |name| page(base_url, &["endpoints", name]));
        Message {
            id: format!("{id}-1-{id_suffix}"),
            status,
            endpoint: endpoint.clone(),
            title: format!("{state}: {subject}"),
            summary: summary.clone(),
            remedy: None,
            link: link.into(),
            // It has the fields of a stored incident that a script is likely to read.
            incident: json!({
                "id": id, "kind": kind, "severity": "critical", "start": since.to_string(),
                "end": end.map(|end| end.to_string()), "replica": replica, "replicas": replicas,
                "summary": summary, "evidence": {}, "remedy": "", "symptoms": [], "acknowledged": null,
            }),
            label_sets: vec![own_labels],
            start: *since,
            end,
        }
    }
}

impl Outbox {
    fn start(receiver: Receiver) -> Self {
        let (waiting, mut messages) = mpsc::channel::<Message>(MAX_WAITING);
        let mut sender = Sender::new(receiver.clone());
        let task = tokio::spawn(async move {
            while let Some(message) = messages.recv().await {
                let (message, mut backoff) = ([message], SEND_BACKOFF);
                while let attempt = sender.send(&message).await
                    && attempt.finished == 0
                {
                    tokio::time::sleep(backoff.next_delay(attempt.retry_after)).await;
                }
            }
        });
        Self { receiver, waiting, task: AbortOnDropHandle::new(task) }
    }

    fn push(&self, message: &Message) {
        if self.waiting.try_send(message.clone()).is_err() {
            tracing::warn!("too many alerts wait for the {:?}, so one is dropped", self.receiver);
        }
    }

    /// Repeats are only for an Alertmanager, and only while it keeps up.
    fn wants_repeats(&self) -> bool {
        self.receiver.kind == ReceiverKind::Alertmanager && self.waiting.capacity() == MAX_WAITING
    }
}
