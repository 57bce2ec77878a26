//! Follows one of an endpoint's discovery settings, and remembers when each replica was first listed.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::config::{TargetOptions, TargetSpec};
use crate::discover::{Discovery, Found, FoundTarget};
use crate::signal::{Millis, PodStatus, UnixMs};

/// A replica is listed only once it is ready, and loading a large model can take this long.
pub const MAX_START_UP: Millis = Millis::minutes(30);

pub struct DiscoveredTarget {
    pub spec: TargetSpec,
    pub pod: Option<Arc<PodStatus>>,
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

    /// Gives the latest good list with these options, or `None` if no look-up has succeeded yet.
    pub fn targets(&mut self, options: &TargetOptions, now: UnixMs) -> Option<Vec<DiscoveredTarget>> {
        let found = self.found.borrow().targets.clone()?;
        let if_new = self.first_listed.map(|first_listed| first_listed.max(now - MAX_START_UP));
        let listed_before = std::mem::take(&mut self.listed);
        let mut describe = |FoundTarget { url, pod }: FoundTarget| {
            let mut spec =
                TargetSpec { url: Arc::unwrap_or_clone(url), name: None, options: options.clone() };
            let Some(pod) = pod else {
                let url = spec.url.to_string();
                let absent_at = listed_before.get(&url).copied().unwrap_or(if_new);
                self.listed.insert(url, absent_at);
                return DiscoveredTarget { spec, pod: None, absent_at };
            };
            let read = &mut spec.options.read;
            read.role = read.role.or(pod.role);
            if let Some(select) = &pod.select {
                read.select = select.clone();
            }
            (spec.name, spec.options.pod) = (Some(pod.name.clone()), Some(pod.target.clone()));
            let absent_at = Some(pod.watched_since.max(now - MAX_START_UP));
            DiscoveredTarget { spec, pod: Some(pod.status.clone()), absent_at }
        };
        let targets = found.into_iter().map(&mut describe).collect();
        self.first_listed.get_or_insert(now);
        Some(targets)
    }
}
