//! Finds an endpoint's replicas: DNS, `file_sd`, `http_sd` and Kubernetes.

mod dns;
mod file;
mod groups;
mod http;
mod keys;
pub mod kubernetes;
mod resolver;

use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio::sync::watch;

pub use keys::Keys;
pub use resolver::Resolver;

use self::kubernetes::{Cluster, FoundPod};
use crate::health::supervise;
use crate::input::TargetUrl;
use crate::signal::Millis;

/// The most targets that one source may name.
pub const MAX_TARGETS: usize = 100_000;

/// Says where to look for replicas.
#[derive(Clone, Debug, PartialEq)]
pub struct Discovery(Method);

#[derive(Clone, Debug, PartialEq)]
enum Method {
    Poll { source: Source, refresh: Millis },
    Pods(Cluster),
    Feed(Feed),
}

#[derive(Clone, Debug, PartialEq)]
enum Source {
    Dns(dns::DnsSource),
    Files(file::FileSource),
    Http(http::HttpSource),
}

/// A list that something else keeps, as one watch on a cluster does for all of its endpoints.
#[derive(Clone, Debug)]
struct Feed(watch::Receiver<Found>);

impl PartialEq for Feed {
    fn eq(&self, other: &Self) -> bool {
        self.0.same_channel(&other.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    /// The last good list. It is `None` until a look-up has succeeded.
    pub targets: Option<Vec<FoundTarget>>,
    /// Why the latest look-up failed.
    pub error: Option<String>,
}

/// Clones are cheap.
#[derive(Clone, Debug, PartialEq)]
pub struct FoundTarget {
    pub url: Arc<TargetUrl>,
    pub pod: Option<Arc<FoundPod>>,
}

impl From<TargetUrl> for FoundTarget {
    fn from(url: TargetUrl) -> Self {
        Self { url: Arc::new(url), pod: None }
    }
}

impl Discovery {
    pub fn fed_by(list: watch::Receiver<Found>) -> Self {
        Self(Method::Feed(Feed(list)))
    }

    /// Follows the source until the receiver is dropped.
    pub fn watch(&self) -> watch::Receiver<Found> {
        let (sender, receiver) = watch::channel(Found::default());
        let method = match &self.0 {
            Method::Feed(feed) => return feed.0.clone(),
            method => method.clone(),
        };
        tokio::spawn(async move {
            tokio::select! {
                () = sender.closed() => {}
                () = supervise("discovery", || method.clone().publish_forever(&sender)) => {}
            }
        });
        receiver
    }
}

impl Method {
    async fn publish_forever(self, sender: &watch::Sender<Found>) {
        match self {
            Self::Poll { mut source, refresh } => loop {
                let failed = |error| Found { targets: None, error: Some(format!("{error:#}")) };
                publish(sender, source.look_up().await.unwrap_or_else(failed));
                tokio::time::sleep(refresh.to_duration()).await;
            },
            Self::Pods(cluster) => cluster.watch(|snapshot| publish(sender, snapshot.all_targets())).await,
            Self::Feed(_) => std::future::pending().await,
        }
    }
}

impl Source {
    /// A source of several files may give both: the targets of most, and an error for one.
    async fn look_up(&mut self) -> Result<Found> {
        let whole = |urls: Vec<TargetUrl>| Found {
            targets: Some(urls.into_iter().map(FoundTarget::from).collect()),
            error: None,
        };
        let mut found = match self {
            Self::Dns(dns) => whole(dns.look_up().await?),
            Self::Http(http) => whole(http.look_up().await?),
            Self::Files(files) => files.read().await?,
        };
        if let Some(targets) = &mut found.targets {
            targets.sort_by_cached_key(|target| target.url.identity());
            targets.dedup_by(|FoundTarget { url: later, .. }, FoundTarget { url: kept, .. }| {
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

/// Tells the receivers, if anything has changed. A failed look-up keeps the last good list.
pub fn publish(sender: &watch::Sender<Found>, mut latest: Found) {
    sender.send_if_modified(|known| {
        if latest.targets.is_none() {
            latest.targets.clone_from(&known.targets);
        }
        let changed = *known != latest;
        *known = latest;
        changed
    });
}
