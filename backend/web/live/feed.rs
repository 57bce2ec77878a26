//! Renders each distinct view once for everyone who watches it.
//!
//! A feed holds only its latest update. A viewer who is slow skips those in between and is then sent
//! the whole, so nothing queues up for them and nobody waits for them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::TaskTracker;

use super::edits::{Edit, edits};
use super::topic::{Key, Rendering, Topic};
use crate::signal::UnixMs;
use crate::web::LiveSocket;
use crate::web::admission::Purpose;

/// Scrapes are stored no more often than this, so a feed can keep up with them.
const MIN_GAP: Duration = Duration::from_millis(80);
/// After a slow render, a feed rests this many times as long, so that no view can take a whole core.
const REST_FACTOR: u32 = 3;
/// When many feeds are busy, each rests longer so that together they use about half a core. This is the
/// longest rest for that reason.
const MAX_SHARING_GAP: Duration = Duration::from_millis(700);

#[derive(Default)]
pub struct Feeds {
    by_key: Mutex<HashMap<Key, watch::Sender<Option<Arc<Update>>>>>,
    /// Tracks the feeds that are rendering or resting, and not those that wait for new data.
    busy: TaskTracker,
}

/// There may be 2,000 feeds, each with a page of its own, so their text is kept compressed.
struct Update {
    number: u64,
    /// A page's HTML, or a summary's whole message.
    text: Compressed,
    is_page: bool,
    newest: Option<UnixMs>,
    /// The message for a viewer who has the update before this one.
    difference: Option<Compressed>,
}

#[derive(PartialEq)]
struct Compressed(Box<[u8]>);

impl Feeds {
    /// Sends the view as it is, and then each change to it, until the socket or the endpoint is gone.
    pub async fn serve(self: Arc<Self>, topic: Topic, socket: LiveSocket) {
        let mut updates = self.subscribe(topic);
        updates.mark_changed();
        let mut sent = None;
        while updates.changed().await.is_ok() {
            let Some(update) = updates.borrow_and_update().clone() else { continue };
            let follows = sent.replace(update.number).is_some_and(|sent| sent + 1 == update.number);
            let difference = update.difference.as_ref().filter(|_| follows);
            let message = difference.map_or_else(|| update.whole_message(), Compressed::text);
            if !socket.send(message).await {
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
        tokio::spawn(FeedTask { feeds: self.clone(), key, feed }.run(topic));
        updates
    }
}

struct FeedTask {
    feeds: Arc<Feeds>,
    key: Key,
    feed: watch::Sender<Option<Arc<Update>>>,
}

impl FeedTask {
    async fn run(self, topic: Topic) {
        let site = topic.layout.viewer.site();
        let (mut new_data, mut new_settings) = (topic.changes(), site.service.watch_endpoint_specs());
        while self.is_watched() {
            site.service.wait_for_changes_to_end().await;
            new_settings.mark_unchanged();
            let (busy, own_topic) = (self.feeds.busy.token(), topic.clone());
            let rendering = async move { (Instant::now(), own_topic.render().await) };
            let admitted = tokio::select! {
                admitted = site.admission.run(Purpose::LiveUpdate, rendering) => admitted,
                // The last viewer has left, so the feed gives up its place in the queue.
                () = self.feed.closed() => continue,
            };
            let Ok((started, outcome)) = admitted else { return };
            match outcome {
                // An endpoint was changed meanwhile, so the rendering may show it in the middle of that.
                _ if new_settings.has_changed().unwrap_or(false) => {}
                Ok(Some(rendering)) => self.publish(rendering),
                Ok(None) => return topic.after_deletion().into_iter().for_each(|last| self.publish(last)),
                // The failure has been logged. The page shows its data ageing until the next success.
                Err(_) => {}
            }
            sleep_until(started + self.gap_after(started.elapsed())).await;
            drop(busy);
            let data_changed = async {
                match &mut new_data {
                    Some(changes) => changes.changed().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                Ok(()) = data_changed => {}
                _ = new_settings.changed() => {}
                () = sleep(topic.refresh_interval()) => {}
            }
        }
    }

    fn gap_after(&self, render: Duration) -> Duration {
        let feeds = self.feeds.busy.len() as f64;
        let sharing = render.mul_f64(2.0 * feeds).min(MAX_SHARING_GAP);
        MIN_GAP.max(render * REST_FACTOR).max(sharing)
    }

    /// Whether anyone is watching. If not, the feed is removed from the list while the list is locked, so that
    /// nobody can join a feed that is about to end.
    fn is_watched(&self) -> bool {
        let mut feeds = self.feeds.by_key.lock();
        self.feed.receiver_count() > 0 || feeds.remove(&self.key).is_none()
    }

    fn publish(&self, rendering: Rendering) {
        let (text, is_page, newest) = match rendering {
            Rendering::Page { html, newest } => (html, true, newest),
            Rendering::Summary(summary) => (summary.to_string(), false, None),
        };
        let (before, compressed) = (self.feed.borrow().clone(), Compressed::of(&text));
        if before.as_ref().is_some_and(|before| before.text == compressed && before.newest == newest) {
            return;
        }
        let difference = before
            .as_ref()
            .filter(|_| is_page)
            .map(|before| Compressed::of(&page_message(newest, &edits(&before.text.text(), &text))));
        let number = before.map_or(0, |before| before.number + 1);
        self.feed.send_replace(Some(Arc::new(Update {
            number,
            text: compressed,
            is_page,
            newest,
            difference,
        })));
    }
}

/// However the task ends, its viewers' sockets close, and they reconnect to a new feed.
impl Drop for FeedTask {
    fn drop(&mut self) {
        let mut feeds = self.feeds.by_key.lock();
        if feeds.get(&self.key).is_some_and(|listed| listed.same_channel(&self.feed)) {
            feeds.remove(&self.key);
        }
    }
}

impl Update {
    fn whole_message(&self) -> String {
        let text = self.text.text();
        if self.is_page { page_message(self.newest, &[Edit::Write(text)]) } else { text }
    }
}

fn page_message(newest: Option<UnixMs>, edits: &[Edit]) -> String {
    json!({ "newest_ms": newest, "edits": edits }).to_string()
}

// Snappy fails only on text of 4 GiB, or on bytes that it did not write itself.
impl Compressed {
    fn of(text: &str) -> Self {
        Self(snap::raw::Encoder::new().compress_vec(text.as_bytes()).unwrap_or_default().as_slice().into())
    }

    fn text(&self) -> String {
        let bytes = snap::raw::Decoder::new().decompress_vec(&self.0).unwrap_or_default();
        String::from_utf8(bytes).unwrap_or_default()
    }
}
