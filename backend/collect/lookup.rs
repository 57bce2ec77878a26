//! One of an endpoint's discovery settings, being watched.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::discover::{Discovery, Found};
use crate::input::TargetUrl;
use crate::signal::{Millis, UnixMs};

/// A replica is listed only once it is ready, and loading a large model takes this long.
const MAX_START_UP: Millis = Millis::minutes(30);

pub struct Lookup {
    pub discovery: Discovery,
    found: watch::Receiver<Found>,
    /// When the first good list came, and the URLs of the latest.
    listed: Option<(UnixMs, HashMap<String, Option<UnixMs>>)>,
    _relay: AbortOnDropHandle<()>,
}

impl Lookup {
    pub fn start(discovery: Discovery, changed: Arc<Notify>) -> Self {
        let found = discovery.watch();
        let mut changes = found.clone();
        let relay = tokio::spawn(async move {
            while changes.changed().await.is_ok() {
                changed.notify_one();
            }
        });
        Self { discovery, found, listed: None, _relay: AbortOnDropHandle::new(relay) }
    }

    pub fn error(&self) -> Option<String> {
        self.found.borrow().error.clone()
    }

    /// The latest good list, if there has been one. A replica that was not in the first comes with
    /// a moment at which it is known not to have been serving.
    pub fn targets(&mut self, now: UnixMs) -> Option<Vec<(TargetUrl, Option<UnixMs>)>> {
        let urls = self.found.borrow().targets.clone()?;
        let before = self.listed.take();
        let absent_at = |url: &TargetUrl| {
            let (watching_since, known) = before.as_ref()?;
            known.get(&url.to_string()).copied().unwrap_or(Some((*watching_since).max(now - MAX_START_UP)))
        };
        let targets: Vec<_> =
            urls.into_iter().map(|url| (absent_at(&url), url)).map(|(at, url)| (url, at)).collect();
        let known = targets.iter().map(|(url, absent_at)| (url.to_string(), *absent_at)).collect();
        self.listed = Some((before.map_or(now, |(watching_since, _)| watching_since), known));
        Some(targets)
    }
}
