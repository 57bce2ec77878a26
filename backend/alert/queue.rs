//! Sends the alerts in one receiver's stored queue, in order.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};
use url::Url;

use super::message::Message;
use super::sender::{Attempt, REPEAT_EVERY, SEND_BACKOFF, Sender};
use super::{Receiver, format};
use crate::diagnose::{Alert, ReceiverKind};
use crate::signal::{Millis, UnixMs};
use crate::store::Store;

/// An endpoint that has not been judged for this long is no longer scraped, and its alerts may lapse.
const REPEAT_WHILE_JUDGED_WITHIN: Millis = Millis::minutes(30);

#[derive(Default)]
pub struct QueueNotifiers {
    /// Notified while the queue is not empty.
    pub work: Notify,
    /// Notified when somebody is waiting for a test alert, to cut the backoff short.
    pub retry: Notify,
}

#[derive(Clone)]
pub struct StoredQueue {
    pub store: Store,
    pub receiver_id: i64,
    pub receiver: Receiver,
    pub base_url: Url,
    pub notifiers: Arc<QueueNotifiers>,
}

/// The latest attempt, as the Alerts page shows it.
#[derive(Default)]
struct Progress {
    /// The id of the last queued alert that need not be sent again. It is kept here too, so that a
    /// database that cannot be written neither repeats that alert nor holds up the next.
    finished_through: i64,
    at: UnixMs,
    failure: Option<String>,
    is_unsaved: bool,
}

impl StoredQueue {
    pub async fn run(self) {
        let (mut sender, mut backoff) = (Sender::new(self.receiver.clone()), SEND_BACKOFF);
        let (mut progress, mut next_repeat) = (Progress::default(), Instant::now() + REPEAT_EVERY);
        loop {
            let (ids, alerts) = match self.next_batch(progress.finished_through, &mut next_repeat).await {
                Ok(batch) => batch,
                Err(error) => {
                    tracing::warn!("cannot read the queue of the {:?}: {error:#}", self.receiver);
                    backoff.wait().await;
                    continue;
                }
            };
            if alerts.is_empty() {
                self.save(&mut progress).await;
                timeout_at(next_repeat, self.notifiers.work.notified()).await.ok();
                continue;
            }
            let messages: Vec<_> = alerts.iter().map(|alert| Message::of(alert, &self.base_url)).collect();
            let Attempt { finished, failure, retry_after } = sender.send(&messages).await;
            let finished_through =
                ids.iter().take(finished).copied().fold(progress.finished_through, i64::max);
            progress = Progress { finished_through, at: UnixMs::now(), failure, is_unsaved: true };
            self.save(&mut progress).await;
            if finished == messages.len() {
                backoff.reset();
            } else {
                timeout(backoff.next_delay(retry_after), self.notifiers.retry.notified()).await.ok();
            }
        }
    }

    /// Gives the oldest queued alerts with their ids. If there are none and a repeat is due, it gives
    /// the firing alerts that Alertmanager must hear again, which have no ids.
    async fn next_batch(&self, after: i64, next_repeat: &mut Instant) -> Result<(Vec<i64>, Vec<Alert>)> {
        let kind = self.receiver.kind;
        let queued =
            self.store.queued_alerts_after(self.receiver_id, after, format::batch_size(kind)).await?;
        // The repeat has a deadline, so that a run of new alerts cannot keep putting it off.
        if queued.is_empty() && Instant::now() >= *next_repeat {
            *next_repeat = Instant::now() + REPEAT_EVERY;
            if kind == ReceiverKind::Alertmanager {
                let judged_since = UnixMs::now() - REPEAT_WHILE_JUDGED_WITHIN;
                // While nothing can be stored, nothing is judged, and the alerts must not lapse for that.
                let judged_since =
                    if self.store.write_warning().is_some() { UnixMs(0) } else { judged_since };
                return Ok((Vec::new(), self.store.firing_alerts(judged_since).await?));
            }
        }
        Ok(queued.into_iter().map(|queued| (queued.id, queued.alert)).unzip())
    }

    async fn save(&self, progress: &mut Progress) {
        if progress.is_unsaved {
            let (failure, finished) = (progress.failure.as_deref(), Some(progress.finished_through));
            let saved = self.store.record_attempt(self.receiver_id, progress.at, failure, finished).await;
            progress.is_unsaved = saved.is_err();
        }
    }
}
