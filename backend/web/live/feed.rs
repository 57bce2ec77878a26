//! Renders each distinct view once for everyone who watches it.
//!
//! A feed holds only its latest update. A viewer who is slow skips those in between and is then sent
//! the whole, so nothing queues up for them and nobody waits for them.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::TaskTracker;

use super::edits::{Edit, edits};
use super::topic::{Key, Rendering, Topic};
use crate::web::LiveSocket;

/// A fleet's scrapes are stored ten times a second. A little less than that keeps a feed in step with them.
const MIN_GAP: Duration = Duration::from_millis(80);
/// After a slow render, a feed rests this many times as long, so that no view can take a whole core.
const REST_FACTOR: u32 = 3;
/// Many busy feeds rest longer, to share about half a core, for as long as updates still come this often.
const MAX_SHARING_GAP: Duration = Duration::from_millis(700);

#[derive(Default)]
pub struct Feeds {
    by_key: Mutex<HashMap<Key, watch::Sender<Option<Arc<Update>>>>>,
    /// Tracks the feeds that are rendering or resting, and not those that wait for news.
    busy: TaskTracker,
}

struct Update {
    number: u64,
    rendering: Rendering,
    /// For a viewer who has the update before this one.
    difference: Option<String>,
    whole: OnceLock<String>,
}

impl Feeds {
    /// Sends the view as it is, and then each change to it, until the socket or the endpoint is gone.
    pub async fn serve(self: Arc<Self>, topic: Topic, socket: LiveSocket) {
        let mut updates = self.subscribe(topic);
        updates.mark_changed();
        let mut sent = None;
        while updates.changed().await.is_ok() {
            let Some(update) = updates.borrow_and_update().clone() else { continue };
            let follows = sent.replace(update.number).is_some_and(|sent| sent + 1 == update.number);
            let message = update.difference.as_ref().filter(|_| follows).unwrap_or_else(|| update.whole());
            if !socket.send(message.clone()).await {
                return;
            }
        }
    }

    fn subscribe(self: Arc<Self>, topic: Topic) -> watch::Receiver<Option<Arc<Update>>> {
        let key = topic.key();
        let mut feeds = self.by_key.lock();
        if let Some(feed) = feeds.get(&key) {
            return feed.subscribe();
        }
        let (feed, updates) = watch::channel(None);
        feeds.insert(key.clone(), feed.clone());
        tokio::spawn(Running { feeds: self.clone(), key, feed }.run(topic));
        updates
    }
}

struct Running {
    feeds: Arc<Feeds>,
    key: Key,
    feed: watch::Sender<Option<Arc<Update>>>,
}

impl Running {
    async fn run(self, topic: Topic) {
        let mut changes = topic.changes();
        while self.is_watched() {
            let (started, busy) = (Instant::now(), self.feeds.busy.token());
            // A failure is logged where it arises. The page shows its data ageing until the next success.
            if let Ok(rendering) = topic.render().await {
                self.publish(rendering);
            }
            sleep_until(started + self.gap_after(started.elapsed())).await;
            drop(busy);
            let changed = async {
                match &mut changes {
                    Some(changes) => changes.changed().await,
                    None => std::future::pending().await,
                }
            };
            if let Ok(Err(_endpoint_is_gone)) = timeout(topic.refresh_interval(), changed).await {
                return;
            }
        }
    }

    fn gap_after(&self, render: Duration) -> Duration {
        let feeds = self.feeds.busy.len() as f64;
        let sharing = render.mul_f64(2.0 * feeds).min(MAX_SHARING_GAP);
        MIN_GAP.max(render * REST_FACTOR).max(sharing)
    }

    /// An unwatched feed is taken off the list under its lock, so that nobody joins it as it ends.
    fn is_watched(&self) -> bool {
        let mut feeds = self.feeds.by_key.lock();
        self.feed.receiver_count() > 0 || feeds.remove(&self.key).is_none()
    }

    fn publish(&self, rendering: Rendering) {
        let before = self.feed.borrow().clone();
        let difference = match (before.as_ref().map(|before| &before.rendering), &rendering) {
            (Some(old), new) if old == new => return,
            (Some(Rendering::Page { html: old, .. }), Rendering::Page { html, newest }) => {
                Some(json!({ "newest_ms": newest, "edits": edits(old, html) }).to_string())
            }
            _ => None,
        };
        let number = before.map_or(0, |before| before.number + 1);
        self.feed.send_replace(Some(Arc::new(Update {
            number,
            rendering,
            difference,
            whole: OnceLock::new(),
        })));
    }
}

/// However the task ends, its viewers' sockets close, and they reconnect to a new feed.
impl Drop for Running {
    fn drop(&mut self) {
        let mut feeds = self.feeds.by_key.lock();
        if feeds.get(&self.key).is_some_and(|listed| listed.same_channel(&self.feed)) {
            feeds.remove(&self.key);
        }
    }
}

impl Update {
    fn whole(&self) -> &String {
        self.whole.get_or_init(|| match &self.rendering {
            Rendering::Summary(summary) => summary.to_string(),
            Rendering::Page { html, newest } => {
                json!({ "newest_ms": newest, "edits": [Edit::Write(html.clone())] }).to_string()
            }
        })
    }
}
