//! From endpoints to jobs: one job for each URL, however many endpoints read it.

use std::collections::BTreeMap;

use crate::config::{Source, TargetOptions, TargetSpec};
use crate::dialect::ReadOptions;
use crate::signal::UnixMs;

/// One endpoint's use of a URL.
#[derive(Clone, Debug)]
pub struct Subscription {
    pub endpoint: String,
    pub key: String,
    pub name: String,
    pub read: ReadOptions,
    /// When discovery last looked and did not list it, for a replica that came while we watched.
    pub absent_at: Option<UnixMs>,
}

/// `absent_at` matters only when a job starts, so it is no reason to restart one.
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
}

/// By URL. A URL has several jobs only where endpoints reach it with different credentials.
#[derive(Default)]
pub struct Plan(pub BTreeMap<String, Vec<JobSpec>>);

impl Plan {
    pub fn add(&mut self, endpoint: &str, source: Source, target: TargetSpec, absent_at: Option<UnixMs>) {
        let subscription = Subscription {
            endpoint: endpoint.to_owned(),
            key: target.key(),
            name: target.display_name(),
            read: target.options.read.clone(),
            absent_at,
        };
        let jobs = self.0.entry(target.url.to_string()).or_default();
        let shared = jobs.iter_mut().find(|job| {
            job.source == source
                && job.target.url == target.url
                && same_access(&job.target.options, &target.options)
        });
        match shared {
            None => jobs.push(JobSpec { target, source, subscriptions: vec![subscription] }),
            Some(job) => {
                let (ours, theirs) = (&mut job.target.options, &target.options);
                ours.interval = ours.interval.into_iter().chain(theirs.interval).min();
                ours.timeout = ours.timeout.max(theirs.timeout);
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
