//! Sends one receiver's queue, in order.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use reqwest::{Client, StatusCode};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use url::Url;

use super::{Receiver, message};
use crate::config::Source;
use crate::diagnose::{Alert, ReceiverKind};
use crate::net::{self, GuardedResolver, client_builder, names_link_local_address};
use crate::retry::Backoff;
use crate::signal::{Millis, UnixMs};
use crate::store::Store;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const SEND_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
const SLACK_SPACING: Duration = Duration::from_secs(1);
/// Alertmanager forgets its alerts when it restarts, and drops any that are not repeated.
const REPEAT_EVERY: Duration = Duration::from_secs(30);
/// An endpoint that has not been judged for this long is no longer scraped, and its alerts may lapse.
const REPEAT_WHILE_JUDGED_WITHIN: Millis = Millis::minutes(30);

#[derive(Default)]
pub struct Wakers {
    /// The queue is not empty.
    pub work: Notify,
    /// Somebody is waiting for a test, so the backoff is cut short.
    pub retry: Notify,
}

#[derive(Clone)]
pub struct Lane {
    pub store: Store,
    pub id: i64,
    pub receiver: Receiver,
    pub home: Url,
    pub wakers: Arc<Wakers>,
}

/// Its message never holds the URL or the reply's body.
struct Failure {
    message: String,
    /// The same request would be refused again.
    is_final: bool,
    retry_after: Option<Duration>,
}

impl Failure {
    fn passing(message: &str) -> Self {
        Self { message: message.to_owned(), is_final: false, retry_after: None }
    }
}

impl Lane {
    pub async fn run(self) {
        let (mut client, mut backoff) = (None, SEND_BACKOFF);
        let mut next_repeat = Instant::now() + REPEAT_EVERY;
        loop {
            let wait = self.turn(&mut client, &mut next_repeat).await.unwrap_or_else(|error| {
                tracing::warn!("cannot use the queue of the {:?}: {error:#}", self.receiver);
                Some(Duration::ZERO)
            });
            match wait {
                Some(wait) => {
                    let delay = backoff.next_delay(Some(wait).filter(|wait| !wait.is_zero()));
                    timeout(delay, self.wakers.retry.notified()).await.ok();
                }
                None => backoff.reset(),
            }
        }
    }

    /// Sends the next batch or waits for one. Gives the least time to back off, after a failure.
    async fn turn(&self, client: &mut Option<Client>, next_repeat: &mut Instant) -> Result<Option<Duration>> {
        let kind = self.receiver.kind;
        let queued = self.store.queued_alerts(self.id, message::batch_size(kind)).await?;
        let last = queued.last().map(|queued| queued.id);
        let mut alerts: Vec<Alert> = queued.into_iter().map(|queued| queued.alert).collect();
        if alerts.is_empty() {
            // By a deadline, so that a run of new alerts cannot put off the repeat of older ones.
            if Instant::now() < *next_repeat {
                timeout_at(*next_repeat, self.wakers.work.notified()).await.ok();
                return Ok(None);
            }
            *next_repeat = Instant::now() + REPEAT_EVERY;
            if kind == ReceiverKind::Alertmanager {
                alerts = self.store.firing_alerts(UnixMs::now() - REPEAT_WHILE_JUDGED_WITHIN).await?;
            }
            if alerts.is_empty() {
                return Ok(None);
            }
        }

        let failure = self.send(client, &alerts).await.err();
        if let Some(failure) = &failure {
            tracing::warn!("the {:?} took no alert: {}", self.receiver, failure.message);
        }
        let is_done = failure.as_ref().is_none_or(|failure| failure.is_final);
        let message = failure.as_ref().map(|failure| failure.message.as_str());
        self.store.record_attempt(self.id, UnixMs::now(), message, last.filter(|_| is_done)).await?;
        if kind == ReceiverKind::Slack {
            sleep(SLACK_SPACING).await;
        }
        Ok(failure.filter(|_| !is_done).map(|failure| failure.retry_after.unwrap_or_default()))
    }

    async fn send(&self, client: &mut Option<Client>, alerts: &[Alert]) -> Result<(), Failure> {
        let client = match client {
            Some(client) => client,
            None => client.insert(self.client()?),
        };
        let body = message::body(self.receiver.kind, alerts, &self.home);
        let response = client.post(self.receiver.expose_url().clone()).json(&body).send().await.map_err(|error| {
            Failure::passing(match error.is_timeout() {
                true => "it did not answer in time; its alerts are kept and tried again",
                false => "it cannot be reached; check its address and certificate. Its alerts are kept and tried again",
            })
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let passes = [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status)
            || status.is_server_error();
        Err(Failure {
            message: match passes {
                true => format!("it answered {status}; its alerts are kept and tried again"),
                false => format!("it answered {status}, so that alert was dropped; check its URL"),
            },
            is_final: !passes,
            retry_after: net::retry_after(&response),
        })
    }

    fn client(&self) -> Result<Client, Failure> {
        let url = self.receiver.expose_url();
        let mut builder = client_builder(url).timeout(REQUEST_TIMEOUT);
        if self.receiver.source == Source::Managed {
            if names_link_local_address(url) {
                return Err(Failure::passing(
                    "its address is link-local, which only the config file may name",
                ));
            }
            builder = builder.dns_resolver(Arc::new(GuardedResolver));
        }
        builder
            .build()
            .map_err(|_| Failure::passing("TLS cannot be set up; install the system's CA certificates"))
    }
}
