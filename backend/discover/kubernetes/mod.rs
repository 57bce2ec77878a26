//! Finds inference servers and their GPU exporters among the pods of a Kubernetes cluster.
//!
//! `watch` follows the API server, and `pod` decodes what it sends. `member` says what each pod is, with the
//! help of `platforms`, `containers` and `multi_node`. `workloads` groups the pods into the targets of endpoints.

mod client;
mod containers;
mod member;
mod multi_node;
mod platforms;
mod pod;
mod watch;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use serde::Deserialize;

use super::groups::UrlDefaults;
use super::{Found, FoundTarget};
use crate::dialect::{Problem, Selector};
use crate::input::one_or_many;
use crate::input::resolve_path;
use crate::signal::{PodStatus, ServingRole, UnixMs};

/// The flags of `serve`, and the config file's `[kubernetes]` table.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[command(next_help_heading = "Kubernetes")]
#[group(id = "kubernetes-settings")]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Watch the cluster's pods, and show each inference deployment as an endpoint
    #[arg(
        id = "kubernetes", long, env = "INFERSCOPE_KUBERNETES", value_name = "BOOL",
        value_parser = BoolishValueParser::new(), num_args = 0..=1, require_equals = true,
        default_missing_value = "true", hide_possible_values = true
    )]
    enabled: Option<bool>,

    /// The cluster to watch [default: that of $KUBECONFIG or ~/.kube/config, or else the one that this runs in]
    #[arg(long, env = "INFERSCOPE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Watch only this namespace; may be repeated [default: all]
    #[arg(id = "namespace", long, env = "INFERSCOPE_NAMESPACE", value_name = "NAME", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    namespaces: Vec<String>,
}

impl Settings {
    /// Returns the cluster that these flags or the file's table ask for. Naming a kubeconfig or a
    /// namespace asks for it too, unless it is turned off.
    pub fn cluster(self, in_file: Self, config_folder: &Path) -> Result<Option<Cluster>> {
        let kubeconfig = self.kubeconfig.map(|path| resolve_path(Path::new(""), path));
        let kubeconfig = kubeconfig.or(in_file.kubeconfig.map(|path| resolve_path(config_folder, path)));
        let namespaces = if self.namespaces.is_empty() { in_file.namespaces } else { self.namespaces };
        let cluster = Cluster::new(kubeconfig, &namespaces, None)?;
        let is_named = cluster.kubeconfig.is_some() || !cluster.namespaces.is_empty();
        Ok(self.enabled.or(in_file.enabled).unwrap_or(is_named).then_some(cluster))
    }
}

/// Which pods to watch, and where.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    kubeconfig: Option<PathBuf>,
    /// It is empty for all namespaces.
    namespaces: BTreeSet<String>,
    selection: Option<Selection>,
}

/// The pods of a `discover` entry. They are scraped whether or not their platform is known.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Selection {
    pub labels: String,
    /// A port's number or name.
    pub port: Option<String>,
    pub defaults: UrlDefaults,
}

impl Cluster {
    pub(super) fn new(
        kubeconfig: Option<PathBuf>,
        namespaces: &[String],
        selection: Option<Selection>,
    ) -> Result<Self> {
        let typed = namespaces.iter().flat_map(|list| list.split(',')).map(|name| name.trim().to_lowercase());
        let namespaces: BTreeSet<String> = typed.filter(|name| !name.is_empty()).collect();
        for name in &namespaces {
            ensure!(
                name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-'),
                "{name:?} is not a namespace's name, which has only letters, digits and hyphens"
            );
        }
        Ok(Self { kubeconfig, namespaces, selection })
    }

    /// Refuses a kubeconfig that cannot be used. It does not contact the API server, which may be away.
    pub async fn check(&self) -> Result<()> {
        client::configuration(self.kubeconfig.as_deref()).await.map(drop)
    }

    pub fn watches(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.contains(namespace)
    }
}

/// The pods that make one endpoint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Workload {
    pub namespace: String,
    pub name: String,
}

/// What is known of a cluster at one moment.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub workloads: BTreeMap<Workload, Vec<FoundTarget>>,
    /// The namespaces that have been listed at least once. An empty name stands for all of them.
    listed: BTreeSet<String>,
    /// Why the API server cannot be followed just now.
    error: Option<String>,
}

impl Snapshot {
    pub fn targets_of(&self, workload: &Workload) -> Found {
        let is_listed = self.listed.contains("") || self.listed.contains(&workload.namespace);
        let targets = is_listed.then(|| self.workloads.get(workload).cloned().unwrap_or_default());
        Found { targets, error: self.error.clone() }
    }

    pub(super) fn all_targets(&self) -> Found {
        let targets = (!self.listed.is_empty()).then(|| self.workloads.values().flatten().cloned().collect());
        Found { targets, error: self.error.clone() }
    }
}

/// The pod behind a discovered target.
#[derive(Clone, Debug, PartialEq)]
pub struct FoundPod {
    pub name: String,
    pub target: PodTarget,
    pub role: Option<ServingRole>,
    /// For a GPU exporter, this takes the GPUs of the endpoint's pods.
    pub select: Option<Selector>,
    pub status: Arc<PodStatus>,
    /// When its namespace was first listed. A process that started later counts from zero.
    pub watched_since: UnixMs,
}

/// What a scrape job needs to know of a pod. A change in it restarts the job.
#[derive(Clone, Debug, PartialEq)]
pub struct PodTarget {
    pub uid: String,
    pub kind: PodKind,
    /// Why there is no address to scrape. The target's URL is then a placeholder that is never contacted.
    pub no_address: Option<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodKind {
    Engine,
    /// Its platform also runs other things, as a Ray node or a KServe predictor may.
    PossibleEngine,
    GpuExporter,
}
