//! Turns endpoints into scrape jobs. There is one job for each URL, however many endpoints read it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use url::Url;

use super::probe::ProbeSpec;
use crate::config::{Source, TargetOptions, TargetSpec};
use crate::dialect::ReadOptions;
use crate::signal::UnixMs;

/// One endpoint's use of a URL.
#[derive(Clone, Debug)]
pub struct Subscription {
    pub endpoint: String,
    pub key: String,
    pub name: String,
    /// The URL without any secret, as `TargetUrl::identity` gives it.
    pub address: String,
    pub read: ReadOptions,
    pub provenance: Provenance,
}

/// How a target came to be in its endpoint. It matters only when the target's job starts.
#[derive(Clone, Debug)]
pub enum Provenance {
    /// Someone wrote it down. `keys` are those of all the targets written down for the endpoint.
    Listed { keys: Arc<[String]> },
    Discovered {
        /// See `DiscoveredTarget::absent_at`.
        absent_at: Option<UnixMs>,
        /// An earlier pod at this address, whose scrapes have already counted the new pod's process.
        predecessor: Option<Predecessor>,
    },
}

#[derive(Clone, Debug)]
pub struct Predecessor {
    pub key: String,
    pub name: String,
}

/// A change of `provenance` alone is no reason to restart a job, so it is left out.
impl PartialEq for Subscription {
    fn eq(&self, other: &Self) -> bool {
        (&self.endpoint, &self.key, &self.name, &self.read)
            == (&other.endpoint, &other.key, &other.name, &other.read)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobSpec {
    pub target: TargetSpec,
    pub source: Source,
    pub subscriptions: Vec<Subscription>,
    pub probe: Option<ProbeSpec>,
}

/// The jobs that should run, by URL. A URL has several only where endpoints reach it with different
/// credentials.
#[derive(Default)]
pub struct JobPlan(pub BTreeMap<String, Vec<JobSpec>>);

impl JobPlan {
    pub fn add(
        &mut self,
        endpoint: &str,
        source: Source,
        target: TargetSpec,
        provenance: Provenance,
        probe: Option<ProbeSpec>,
    ) {
        let subscription = Subscription {
            endpoint: endpoint.to_owned(),
            key: target.key(),
            name: target.display_name(),
            address: target.url.identity(),
            read: target.options.read.clone(),
            provenance,
        };
        let jobs = self.0.entry(target.url.to_string()).or_default();
        let shared = jobs.iter_mut().find(|job| {
            job.source == source
                && job.target.url == target.url
                && same_access(&job.target.options, &target.options)
        });
        match shared {
            None => jobs.push(JobSpec { target, source, subscriptions: vec![subscription], probe }),
            Some(job) => {
                let (ours, theirs) = (&mut job.target.options, &target.options);
                ours.interval = ours.interval.into_iter().chain(theirs.interval).min();
                ours.timeout = ours.timeout.max(theirs.timeout);
                job.probe = job.probe.take().or(probe);
                job.subscriptions.push(subscription);
            }
        }
    }
}

fn same_access(ours: &TargetOptions, theirs: &TargetOptions) -> bool {
    ours.credential == theirs.credential
        && ours.headers == theirs.headers
        && ours.ca_pem == theirs.ca_pem
        && ours.proxy == theirs.proxy
}

/// Finds the targets of one endpoint that would read the same series, and so count everything twice.
#[derive(Default)]
pub struct Duplicates(HashMap<Url, Vec<TargetSpec>>);

impl Duplicates {
    /// Gives the name of an earlier target that reads the same series, or else remembers this one.
    ///
    /// One URL can hold different series for different targets: a selector takes a part of an
    /// exporter, and a header or a proxy can lead to another server.
    pub fn earlier_name(&mut self, target: &TargetSpec) -> Option<String> {
        let mut url = target.url.metrics().clone();
        if matches!(url.host_str(), Some("127.0.0.1" | "0.0.0.0" | "[::1]")) {
            url.set_host(Some("localhost")).ok();
        }
        let same_url = self.0.entry(url).or_default();
        let same = same_url.iter().find(|earlier| {
            let (ours, theirs) = (&target.options, &earlier.options);
            ours.read.select == theirs.read.select
                && ours.headers == theirs.headers
                && ours.proxy == theirs.proxy
                && target.url.workspace_id() == earlier.url.workspace_id()
        });
        let name = same.map(TargetSpec::display_name);
        same_url.extend(name.is_none().then(|| target.clone()));
        name
    }
}
