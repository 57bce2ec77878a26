//! Keeps the list of pods equal to the API server's.
//!
//! After any failure the pods are listed afresh, so no deletion is missed. Until that list is whole, the
//! one before it stays.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{join, join_all};
use kube::Api;
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::client::{self, WATCH_SECONDS};
use super::member::Member;
use super::pod::Pod;
use super::{Cluster, Snapshot, workloads};
use crate::health::{Check, Reason};
use crate::retry::Backoff;
use crate::signal::{Millis, UnixMs};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
/// Listing and watching need different permissions, so a failure has ended only once a watch has lasted
/// this long.
const HEALTHY_AFTER: Duration = Duration::from_secs(2);
/// Changes are gathered for at least this long, since a pod that starts goes through several.
const MIN_PAUSE: Duration = Duration::from_millis(250);
/// The pause is also this many times as long as grouping took, which bounds its share of a core.
const PAUSE_PER_WORK: u32 = 100;
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// The state of one watch, which covers one namespace or all.
#[derive(Default)]
struct Watched {
    /// The pods that matter, by UID. It is `None` until they have been listed.
    members: Option<HashMap<String, Member>>,
    error: Option<String>,
}

/// The watches' states by namespace, and the signal that one has changed.
#[derive(Default)]
struct Shared {
    namespaces: Mutex<BTreeMap<String, Watched>>,
    changed: Notify,
}

impl Cluster {
    /// Watches until it is dropped, and calls `publish` after each batch of changes.
    pub async fn watch(&self, publish: impl Fn(Snapshot)) {
        let (shared, check) = (Shared::default(), Check::default());
        let all = self.namespaces.is_empty().then_some("");
        let namespaces = self.namespaces.iter().map(String::as_str).chain(all);
        let watches: Vec<_> =
            namespaces.map(|namespace| NamespaceWatch::new(self, namespace, &shared).run()).collect();
        let publishing = async {
            loop {
                shared.changed.notified().await;
                let started = Instant::now();
                let snapshot = shared.snapshot();
                check.set(snapshot.error.as_ref().map(|error| Reason {
                    code: "kubernetes",
                    summary: "The pods of the Kubernetes cluster cannot be followed.".to_owned(),
                    detail: format!("Pods that come or go are not noticed just now: {error}."),
                }));
                publish(snapshot);
                sleep((started.elapsed() * PAUSE_PER_WORK).clamp(MIN_PAUSE, MAX_PAUSE)).await;
            }
        };
        join(join_all(watches), publishing).await;
    }
}

impl Shared {
    fn snapshot(&self) -> Snapshot {
        let namespaces = self.namespaces.lock();
        let listed =
            || namespaces.iter().filter_map(|(name, watched)| Some((name, watched.members.as_ref()?)));
        Snapshot {
            workloads: workloads::group(listed().flat_map(|(_, members)| members.values())),
            listed: listed().map(|(name, _)| name.clone()).collect(),
            error: namespaces.values().find_map(|watched| watched.error.clone()),
        }
    }
}

struct NamespaceWatch<'a> {
    cluster: &'a Cluster,
    /// It is empty for all namespaces.
    namespace: &'a str,
    shared: &'a Shared,
    /// When the first whole list was asked for.
    watched_since: Option<UnixMs>,
    is_healthy: bool,
    backoff: Backoff,
}

impl<'a> NamespaceWatch<'a> {
    fn new(cluster: &'a Cluster, namespace: &'a str, shared: &'a Shared) -> Self {
        Self { cluster, namespace, shared, watched_since: None, is_healthy: false, backoff: BACKOFF }
    }

    async fn run(mut self) {
        loop {
            let error = self.list_and_watch().await;
            // Watches expire and API servers restart, so one that breaks is only reported if the next fails too.
            if !std::mem::take(&mut self.is_healthy) {
                self.update(|watched| watched.error.replace(error.clone()) != Some(error));
            }
            self.backoff.wait().await;
        }
    }

    /// Returns why it could not go on.
    async fn list_and_watch(&mut self) -> String {
        let pods: Api<Pod> = match client::connect(self.cluster.kubeconfig.as_deref()).await {
            Ok(client) if self.namespace.is_empty() => Api::all(client),
            Ok(client) => Api::namespaced(client, self.namespace),
            Err(error) => return format!("{error:#}"),
        };
        let selection = self.cluster.selection.as_ref();
        let config = watcher::Config {
            label_selector: selection.map(|selection| selection.labels.clone()),
            timeout: Some(WATCH_SECONDS),
            ..watcher::Config::default()
        };
        // Kubernetes dates pods in whole seconds.
        let since = self.watched_since.unwrap_or_else(|| UnixMs::now().floor(Millis::SECOND));
        let entry = |pod: Pod| (Member::of(&pod, selection, since), pod.metadata.uid.unwrap_or_default());
        let mut events = pin!(watcher::watcher(pods, config));
        let (mut listing, mut listed_at) = (HashMap::new(), None);
        loop {
            let event = match listed_at.filter(|_| !self.is_healthy) {
                Some(listed_at) => {
                    let remaining = HEALTHY_AFTER.saturating_sub(Instant::now() - listed_at);
                    let Ok(event) = timeout(remaining, events.next()).await else {
                        self.note_recovery();
                        continue;
                    };
                    event
                }
                None => events.next().await,
            };
            match event {
                Some(Ok(Event::Init)) => listing.clear(),
                Some(Ok(Event::InitApply(pod))) => {
                    let (member, uid) = entry(pod);
                    listing.extend(member.map(|member| (uid, member)));
                }
                Some(Ok(Event::InitDone)) => {
                    (self.watched_since, listed_at) = (Some(since), Some(Instant::now()));
                    let members = Some(std::mem::take(&mut listing));
                    self.update(|watched| {
                        std::mem::replace(&mut watched.members, members) != watched.members
                    });
                }
                Some(Ok(Event::Apply(pod))) => {
                    let (member, uid) = entry(pod);
                    self.set_member(uid, member);
                }
                Some(Ok(Event::Delete(pod))) => self.set_member(pod.metadata.uid.unwrap_or_default(), None),
                Some(Err(error)) => return self.describe(error),
                None => return "the watch on pods has ended".to_owned(),
            }
        }
    }

    fn note_recovery(&mut self) {
        self.is_healthy = true;
        self.backoff.reset();
        self.update(|watched| watched.error.take().is_some());
    }

    fn set_member(&self, uid: String, member: Option<Member>) {
        self.update(|watched| {
            let members = watched.members.get_or_insert_default();
            let has_changed = members.get(&uid) != member.as_ref();
            match member {
                Some(member) => members.insert(uid, member),
                None => members.remove(&uid),
            };
            has_changed
        });
    }

    /// `change` says whether it changed anything.
    fn update(&self, change: impl FnOnce(&mut Watched) -> bool) {
        if change(self.shared.namespaces.lock().entry(self.namespace.to_owned()).or_default()) {
            self.shared.changed.notify_one();
        }
    }

    fn describe(&self, error: watcher::Error) -> String {
        let (verb, error) = match error {
            watcher::Error::InitialListFailed(error) => ("list", error),
            watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error) => ("watch", error),
            watcher::Error::WatchError(status) => ("watch", kube::Error::Api(status)),
            other @ watcher::Error::NoResourceVersion => return other.to_string(),
        };
        client::describe_error(&error, verb, self.namespace)
    }
}
