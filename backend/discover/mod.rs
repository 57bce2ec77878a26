//! Finds an endpoint's replicas: DNS, `file_sd` and `http_sd`.

mod dns;
mod file;
mod groups;
mod http;
mod keys;
mod resolver;

use anyhow::{Result, ensure};
use tokio::sync::watch;

pub use keys::Keys;
pub use resolver::Resolver;

use crate::health::supervise;
use crate::input::TargetUrl;
use crate::signal::Millis;

/// The most targets that one source may name.
pub const MAX_TARGETS: usize = 100_000;

/// Says where to look for replicas, and how often.
#[derive(Clone, Debug, PartialEq)]
pub struct Discovery {
    source: Source,
    refresh: Millis,
}

#[derive(Clone, Debug, PartialEq)]
enum Source {
    Dns(dns::DnsSource),
    Files(file::FileSource),
    Http(http::HttpSource),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    /// The last good list. It is `None` until a look-up has succeeded.
    pub targets: Option<Vec<TargetUrl>>,
    /// Why the latest look-up failed.
    pub error: Option<String>,
}

impl Discovery {
    /// Looks up again and again, until the receiver is dropped.
    pub fn watch(&self) -> watch::Receiver<Found> {
        let (sender, receiver) = watch::channel(Found::default());
        let discovery = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = sender.closed() => {}
                () = supervise("discovery", || discovery.clone().look_up_forever(&sender)) => {}
            }
        });
        receiver
    }

    async fn look_up_forever(mut self, sender: &watch::Sender<Found>) {
        loop {
            publish(sender, self.source.look_up().await);
            tokio::time::sleep(self.refresh.to_duration()).await;
        }
    }
}

impl Source {
    /// A source of several files may give both: the targets of most, and an error for one.
    async fn look_up(&mut self) -> Result<Found> {
        let whole = |targets| Found { targets: Some(targets), error: None };
        let mut found = match self {
            Self::Dns(dns) => whole(dns.look_up().await?),
            Self::Http(http) => whole(http.look_up().await?),
            Self::Files(files) => files.read().await?,
        };
        if let Some(targets) = &mut found.targets {
            targets.sort_by_cached_key(TargetUrl::identity);
            targets.dedup_by(|later, kept| {
                let is_repeat = later.identity() == kept.identity();
                if is_repeat && later.metrics() != kept.metrics() {
                    found.error = Some(format!(
                        "{kept} is listed with different queries, and only the first is scraped"
                    ));
                }
                is_repeat
            });
            check_count(targets.len())?;
        }
        Ok(found)
    }
}

fn check_count(targets: usize) -> Result<()> {
    ensure!(
        targets <= MAX_TARGETS,
        "discovery found {targets} targets, more than the limit of {MAX_TARGETS}; split them over several endpoints"
    );
    Ok(())
}

fn publish(sender: &watch::Sender<Found>, outcome: Result<Found>) {
    let mut latest =
        outcome.unwrap_or_else(|error| Found { targets: None, error: Some(format!("{error:#}")) });
    sender.send_if_modified(|known| {
        if latest.targets.is_none() {
            latest.targets.clone_from(&known.targets);
        }
        let changed = *known != latest;
        *known = latest;
        changed
    });
}
