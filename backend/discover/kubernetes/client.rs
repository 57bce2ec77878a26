//! Connects to the API server, and puts its errors into words that hold no credential.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A watch is renewed this often, so that a connection that has died silently is noticed.
pub const WATCH_SECONDS: u32 = 60;
const READ_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);

/// Reads the given kubeconfig, or else the usual one, or else the pod's service account.
pub async fn configuration(kubeconfig: Option<&Path>) -> Result<Config> {
    let is_in_cluster = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let file = match kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Err(KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath)
            if kubeconfig.is_none() && is_in_cluster =>
        {
            return Config::incluster().context("cannot read the pod's service account");
        }
        file => file.map_err(describe_kubeconfig_error)?,
    };
    Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
        .await
        .map_err(describe_kubeconfig_error)
}

/// The files are read again for each connection, so a rotated token or certificate is picked up.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<Client> {
    let mut config = configuration(kubeconfig).await?;
    (config.connect_timeout, config.read_timeout) = (Some(CONNECT_TIMEOUT), Some(READ_TIMEOUT));
    // The client would otherwise retry a 503 by itself, for minutes and without a word.
    config.default_retry = false;
    // Making the client runs the kubeconfig's credential plug-in, and waits for it.
    let client = tokio::task::spawn_blocking(|| Client::try_from(config)).await?;
    client.map_err(|error| anyhow!(describe_error(&error, "list", "")))
}

fn describe_kubeconfig_error(error: KubeconfigError) -> Error {
    match error {
        // The parser's own message quotes the file, which holds credentials.
        KubeconfigError::Parse(_) => {
            anyhow!("the kubeconfig is not valid; check it with `kubectl config view`")
        }
        KubeconfigError::ReadConfig(cause, path) => {
            anyhow!("cannot read the kubeconfig {} ({cause}); name one with --kubeconfig", path.display())
        }
        other => anyhow!("the kubeconfig cannot be used: {other}"),
    }
}

/// `verb` is the permission that the failed request needs. An empty `namespace` stands for all.
pub fn describe_error(error: &kube::Error, verb: &str, namespace: &str) -> String {
    match error {
        kube::Error::Api(status) if status.code == 403 && namespace.is_empty() => format!(
            "Kubernetes refuses to {verb} pods in all namespaces; grant `list` and `watch` on `pods` with a \
             ClusterRole, or name the namespaces that may be watched"
        ),
        kube::Error::Api(status) if status.code == 403 => format!(
            "Kubernetes refuses to {verb} pods in the namespace {namespace}; grant `list` and `watch` on \
             `pods` with a Role there"
        ),
        kube::Error::Api(status) if status.code == 401 => {
            "Kubernetes does not accept the credentials; they may have expired".to_owned()
        }
        kube::Error::Api(status) if status.code == 400 => {
            format!("Kubernetes refuses the request: {}", status.message)
        }
        kube::Error::Api(status) => format!("the Kubernetes API server answers with status {}", status.code),
        // A plug-in's output can hold a token, and a reply can hold a pod's environment, so neither is quoted.
        kube::Error::Auth(_) => {
            "the kubeconfig's token file or credential plug-in gives no credentials; check that `kubectl get pods` works"
                .to_owned()
        }
        kube::Error::SerdeError(_) => "the Kubernetes API server's reply cannot be read".to_owned(),
        other => {
            let first: &dyn std::error::Error = other;
            let root_cause = std::iter::successors(Some(first), |error| error.source()).last().unwrap_or(first);
            format!("cannot reach the Kubernetes API server: {root_cause}")
        }
    }
}
