//! Posts messages to one receiver, and says what became of each.

use std::sync::Arc;
use std::time::Duration;

use reqwest::{Client, StatusCode};

use super::message::Message;
use super::{Receiver, format};
use crate::config::Source;
use crate::diagnose::ReceiverKind;
use crate::health::METRICS;
use crate::net::{self, GuardedResolver, client_builder, names_link_local_address};
use crate::retry::Backoff;
use crate::text;

pub const SEND_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
/// Alertmanager forgets its alerts when it restarts, and drops any that are not repeated.
pub const REPEAT_EVERY: Duration = Duration::from_secs(30);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const SLACK_SPACING: Duration = Duration::from_secs(1);

/// What became of some messages.
#[derive(Default)]
pub struct Attempt {
    /// How many of the first messages need not be sent again, because they were taken or refused.
    pub finished: usize,
    /// What went wrong. It never holds the URL or the body of a reply.
    pub failure: Option<String>,
    /// How long the receiver asked us to wait before we send the rest.
    pub retry_after: Option<Duration>,
}

enum SendError {
    /// The same request would be refused again.
    Refused(StatusCode),
    Temporary {
        cause: String,
        retry_after: Option<Duration>,
    },
}

impl SendError {
    fn temporary(cause: &str) -> Self {
        Self::Temporary { cause: cause.to_owned(), retry_after: None }
    }
}

pub struct Sender {
    receiver: Receiver,
    client: Option<Client>,
}

impl Sender {
    pub fn new(receiver: Receiver) -> Self {
        Self { receiver, client: None }
    }

    /// Sends the messages in one request. If that is refused they are sent one by one, so that only
    /// those that the receiver objects to are dropped.
    pub async fn send(&mut self, messages: &[Message]) -> Attempt {
        let (mut attempt, mut dropped, mut per_request) = (Attempt::default(), 0, messages.len());
        while attempt.finished < messages.len() {
            let batch = &messages[attempt.finished..][..per_request];
            let outcome = self.post(batch).await;
            if outcome.is_err() {
                METRICS.alert_failures.get_or_create(&[("kind", self.receiver.kind.name())]).inc();
            }
            match outcome {
                Ok(()) => attempt.finished += batch.len(),
                Err(SendError::Refused(_)) if batch.len() > 1 => per_request = 1,
                Err(SendError::Refused(status)) => {
                    (attempt.finished, dropped) = (attempt.finished + 1, dropped + 1);
                    let (receiver, title) = (&self.receiver, &batch[0].title);
                    tracing::warn!(
                        "the {receiver:?} answered {status}, so this alert was dropped: {title:?}"
                    );
                    let lost = match dropped {
                        1 => "that alert was".to_owned(),
                        _ => format!("{} were", text::counted(dropped, "alert")),
                    };
                    attempt.failure = Some(format!("it answered {status}, so {lost} dropped; check its URL"));
                }
                Err(SendError::Temporary { cause, retry_after }) => {
                    tracing::warn!("the {:?} took no alert: {cause}", self.receiver);
                    let failure = Some(format!("{cause}; its alerts are kept and tried again"));
                    return Attempt { failure, retry_after, ..attempt };
                }
            }
        }
        attempt
    }

    async fn post(&mut self, messages: &[Message]) -> Result<(), SendError> {
        let client = match &self.client {
            Some(client) => client.clone(),
            None => self.client.insert(build_client(&self.receiver)?).clone(),
        };
        let body = format::body(self.receiver.kind, messages);
        let sent = client.post(self.receiver.expose_url().clone()).json(&body).send().await;
        if self.receiver.kind == ReceiverKind::Slack {
            tokio::time::sleep(SLACK_SPACING).await;
        }
        let response = sent.map_err(|error| match error.is_timeout() {
            true => SendError::temporary("it did not answer in time"),
            false => SendError::temporary("it cannot be reached; check its address and certificate"),
        })?;
        let status = response.status();
        let is_temporary = [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status)
            || status.is_server_error();
        if status.is_success() {
            Ok(())
        } else if is_temporary {
            Err(SendError::Temporary {
                cause: format!("it answered {status}"),
                retry_after: net::retry_after(&response),
            })
        } else {
            Err(SendError::Refused(status))
        }
    }
}

fn build_client(receiver: &Receiver) -> Result<Client, SendError> {
    let url = receiver.expose_url();
    let mut builder = client_builder(url).timeout(REQUEST_TIMEOUT);
    if receiver.source == Source::Managed {
        if names_link_local_address(url) {
            return Err(SendError::temporary(
                "its address is link-local, which only the config file may name",
            ));
        }
        builder = builder.dns_resolver(Arc::new(GuardedResolver));
    }
    builder
        .build()
        .map_err(|_| SendError::temporary("TLS cannot be set up; install the system's CA certificates"))
}
