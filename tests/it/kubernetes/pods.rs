//! Builds pods as the API server sends them.

use std::net::SocketAddr;

use serde_json::{Value, json};

pub const VLLM: &str = "vllm/vllm-openai:v0.11.0";
pub const SECRET: &str = "hf_marked_secret_of_a_pod";

#[derive(Clone)]
pub struct Pod(pub Value);

impl Pod {
    /// A pod in the namespace `ml` that has no node and no address yet.
    pub fn new(name: &str, image: &str) -> Self {
        let environment = json!([{"name": "HF_TOKEN", "value": SECRET}]);
        Self(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": name,
                "namespace": "ml",
                "labels": {},
                "annotations": {"kubectl.kubernetes.io/last-applied-configuration": environment.to_string()},
            },
            "spec": {"containers": [{"name": "main", "image": image, "env": environment, "ports": []}]},
            "status": {"phase": "Pending"},
        }))
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap()
    }

    pub fn namespace(&self) -> &str {
        self.0["metadata"]["namespace"].as_str().unwrap()
    }

    /// `path` has slashes between its keys.
    pub fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('/').fold(&mut self.0, |parent, key| &mut parent[key]) = value.into();
        self
    }

    /// `labels` is like `a=1 b=2`.
    pub fn labelled(self, labels: &str) -> Self {
        self.with_pairs("labels", labels)
    }

    pub fn annotated(self, annotations: &str) -> Self {
        self.with_pairs("annotations", annotations)
    }

    fn with_pairs(mut self, field: &str, pairs: &str) -> Self {
        for (key, value) in pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
            self.0["metadata"][field][key] = value.into();
        }
        self
    }

    pub fn of_deployment(self, deployment: &str, hash: &str) -> Self {
        self.owned_by("ReplicaSet", &format!("{deployment}-{hash}"))
            .labelled(&format!("pod-template-hash={hash}"))
    }

    pub fn owned_by(self, kind: &str, name: &str) -> Self {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true});
        self.with("metadata/ownerReferences", json!([owner]))
    }

    pub fn port(mut self, name: &str, number: u16) -> Self {
        let ports = self.0["spec"]["containers"][0]["ports"].as_array_mut().unwrap();
        ports.push(json!({"name": name, "containerPort": number, "protocol": "TCP"}));
        self
    }

    pub fn on_node(self, node: &str) -> Self {
        self.with("spec/nodeName", node)
    }

    pub fn running(self, address: &str) -> Self {
        self.with("status", json!({"phase": "Running", "podIP": address})).ready(true)
    }

    /// It runs at that address, and declares the port under this name.
    pub fn serving(self, port_name: &str, address: SocketAddr) -> Self {
        self.port(port_name, address.port()).running(&address.ip().to_string())
    }

    pub fn ready(self, is_ready: bool) -> Self {
        self.with(
            "status/conditions",
            json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]),
        )
    }
}
