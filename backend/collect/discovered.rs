//! Follows one of an endpoint's discovery settings, and remembers when each replica was first listed.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::discover::{Discovery, Found};
use crate::input::TargetUrl;
use crate::signal::{Millis, UnixMs};

/// A replica is listed only once it is ready, and loading a large model can take this long.
const MAX_START_UP: Millis = Millis::minutes(30);

pub struct DiscoveredTarget {
    pub url: TargetUrl,
    /// For a replica that was not in the first list: a moment at which it is known not to have been
    /// serving. A process that started after it is new, so its counters count from zero.
    pub absent_at: Option<UnixMs>,
}

pub struct DiscoveryFollower {
    pub discovery: Discovery,
    found: watch::Receiver<Found>,
    /// When the first good list came.
    first_listed: Option<UnixMs>,
    /// The `absent_at` of each URL in the latest list.
    listed: HashMap<String, Option<UnixMs>>,
    _relay: AbortOnDropHandle<()>,
}

impl DiscoveryFollower {
    /// `changed` is notified whenever the list or the error changes.
    pub fn start(discovery: Discovery, changed: Arc<Notify>) -> Self {
        let found = discovery.watch();
        let mut changes = found.clone();
        let relay = tokio::spawn(async move {
            while changes.changed().await.is_ok() {
                changed.notify_one();
            }
        });
        let _relay = AbortOnDropHandle::new(relay);
        Self { discovery, found, first_listed: None, listed: HashMap::new(), _relay }
    }

    pub fn error(&self) -> Option<String> {
        self.found.borrow().error.clone()
    }

    /// Gives the latest good list, or `None` if no look-up has succeeded yet.
    pub fn targets(&mut self, now: UnixMs) -> Option<Vec<DiscoveredTarget>> {
        let urls = self.found.borrow().targets.clone()?;
        let if_new = self.first_listed.map(|first_listed| first_listed.max(now - MAX_START_UP));
        let dated = |url: TargetUrl| {
            let absent_at = self.listed.get(&url.to_string()).copied().unwrap_or(if_new);
            DiscoveredTarget { url, absent_at }
        };
        let targets: Vec<_> = urls.into_iter().map(dated).collect();
        self.listed = targets.iter().map(|target| (target.url.to_string(), target.absent_at)).collect();
        self.first_listed.get_or_insert(now);
        Some(targets)
    }
}
