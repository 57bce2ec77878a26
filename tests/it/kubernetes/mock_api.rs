//! An API server that only lists and watches pods. `real_api` checks the same against the real one.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use super::pods::Pod;

pub const TOKEN: &str = "marked-token-of-the-service-account";

#[derive(Default)]
struct Cluster {
    /// The key is the namespace and the name.
    pods: BTreeMap<(String, String), Value>,
    /// An event's resource version is its index plus one.
    events: Vec<Value>,
    watches: Vec<(Filter, UnboundedSender<Value>)>,
    /// A verb, or `*` for both, and the status that it is refused with.
    refusal: Option<(&'static str, u16)>,
}

struct Filter {
    namespace: Option<String>,
    label: Option<(String, String)>,
}

impl Filter {
    fn takes(&self, pod: &Value) -> bool {
        let metadata = &pod["metadata"];
        self.namespace.as_ref().is_none_or(|namespace| metadata["namespace"] == **namespace)
            && self.label.as_ref().is_none_or(|(key, value)| metadata["labels"][key] == **value)
    }
}

impl Cluster {
    fn record(&mut self, kind: &str, mut pod: Value) {
        pod["metadata"]["resourceVersion"] = (self.events.len() + 1).to_string().into();
        let event = json!({"type": kind, "object": pod});
        self.watches
            .retain(|(filter, watch)| !filter.takes(&event["object"]) || watch.send(event.clone()).is_ok());
        self.events.push(event);
    }
}

pub struct MockApi {
    pub kubeconfig: PathBuf,
    cluster: Arc<Mutex<Cluster>>,
    _folder: TempDir,
    _task: AbortOnDropHandle<()>,
}

impl MockApi {
    pub async fn start() -> Self {
        let (cluster, folder) = (Arc::<Mutex<Cluster>>::default(), TempDir::new().unwrap());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let kubeconfig = folder.path().join("kubeconfig");
        let server = format!("http://{}", listener.local_addr().unwrap());
        super::write_kubeconfig(&kubeconfig, json!({"server": server}), json!({"token": TOKEN}));
        let routes = Router::new().fallback(answer).with_state(cluster.clone());
        let task = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { kubeconfig, cluster, _folder: folder, _task: AbortOnDropHandle::new(task) }
    }

    /// Creates the pod, or changes the one of its name.
    pub fn put(&self, pod: &Pod) {
        let mut cluster = self.cluster.lock();
        let key = (pod.namespace().to_owned(), pod.name().to_owned());
        let new = json!({"uid": format!("uid-{}", cluster.events.len()), "creationTimestamp": jiff::Timestamp::now()});
        let identity = cluster.pods.get(&key).map_or(&new, |known| &known["metadata"]);
        let mut pod = pod.0.clone();
        for field in ["uid", "creationTimestamp"] {
            if pod["metadata"][field].is_null() {
                pod["metadata"][field] = identity[field].clone();
            }
        }
        let kind = if cluster.pods.insert(key, pod.clone()).is_some() { "MODIFIED" } else { "ADDED" };
        cluster.record(kind, pod);
    }

    pub fn delete(&self, pod: &Pod) {
        let mut cluster = self.cluster.lock();
        let pod = cluster.pods.remove(&(pod.namespace().to_owned(), pod.name().to_owned())).unwrap();
        cluster.record("DELETED", pod);
    }

    /// Deletes the pod with no event, and tells each watch that its version is too old.
    pub fn delete_and_expire_watches(&self, pod: &Pod) {
        let mut cluster = self.cluster.lock();
        cluster.pods.remove(&(pod.namespace().to_owned(), pod.name().to_owned())).unwrap();
        for (_, watch) in cluster.watches.drain(..) {
            watch.send(json!({"type": "ERROR", "object": failure(410)})).ok();
        }
    }

    /// Ends each watch, and from now on refuses that verb with that status, or refuses nothing.
    pub fn refuse(&self, refusal: Option<(&'static str, u16)>) {
        let mut cluster = self.cluster.lock();
        cluster.refusal = refusal;
        cluster.watches.clear();
    }
}

fn failure(code: u16) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": "no", "reason": "No", "code": code})
}

async fn answer(
    State(cluster): State<Arc<Mutex<Cluster>>>,
    uri: Uri,
    headers: HeaderMap,
    Query(query): Query<BTreeMap<String, String>>,
) -> Response {
    assert_eq!(headers["authorization"], format!("Bearer {TOKEN}"));
    let namespace =
        uri.path().strip_prefix("/api/v1/namespaces/").and_then(|rest| rest.strip_suffix("/pods"));
    let label = query.get("labelSelector").and_then(|selector| selector.split_once('='));
    let filter = Filter {
        namespace: namespace.map(str::to_owned),
        label: label.map(|(key, value)| (key.to_owned(), value.to_owned())),
    };
    let (mut cluster, verb) = (cluster.lock(), if query.contains_key("watch") { "watch" } else { "list" });
    if let Some((_, code)) = cluster.refusal.filter(|(refused, _)| [verb, "*"].contains(refused)) {
        return (StatusCode::from_u16(code).unwrap(), Json(failure(code))).into_response();
    }
    if verb == "list" {
        let items: Vec<_> = cluster.pods.values().filter(|pod| filter.takes(pod)).collect();
        return Json(
            json!({"metadata": {"resourceVersion": cluster.events.len().to_string()}, "items": items}),
        )
        .into_response();
    }
    let (watch, mut events) = unbounded_channel();
    let missed = cluster.events.iter().skip(query["resourceVersion"].parse().unwrap());
    missed
        .filter(|event| filter.takes(&event["object"]))
        .for_each(|event| watch.send(event.clone()).unwrap());
    cluster.watches.push((filter, watch));
    let lines = futures_util::stream::poll_fn(move |context| {
        events.poll_recv(context).map(|event| event.map(|event| Ok::<_, Infallible>(format!("{event}\n"))))
    });
    Body::from_stream(lines).into_response()
}
