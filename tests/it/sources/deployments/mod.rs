//! Deployments that are more than one engine on one address: split roles, ranks, routers and stale gauges.
//!
//! The recordings in `tests/cases` and the replies written here are constructed from the engines'
//! source. Each expected figure follows from the traffic that they were constructed with.

mod cases;
mod dialects;
mod incidents;
mod roles;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Scrape, Server, repository, run_ok, write_recording};

/// Ten minutes of scrapes, five seconds apart.
const SCRAPES: u64 = 121;
const RANGE: &str = "from=1790000000&to=1790001300";

/// A data folder with an endpoint for each deployment.
struct Deployments(TempDir);

impl Deployments {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with_cases(names: &[&str]) -> Self {
        let deployments = Self::new();
        for name in names {
            let files = std::fs::read_dir(repository().join("tests/cases").join(name)).unwrap();
            let mut paths: Vec<_> = files.map(|file| file.unwrap().path().display().to_string()).collect();
            paths.sort();
            deployments.import(name, &paths);
        }
        deployments
    }

    /// Each target gives its reply to the scrape with that number.
    fn add(&self, name: &str, targets: &[&dyn Fn(u64) -> String]) {
        let write = |(index, reply): (usize, &&dyn Fn(u64) -> String)| {
            let scrape = |number: u64| Scrape {
                t_ms: 1_790_000_000_000 + 5000 * number as i64,
                status: 200,
                content_type: None,
                body: format!("# target {index}\n{}", reply(number)),
            };
            let path = self.0.path().join(format!("{name}-{index}.jsonl"));
            write_recording(&path, &(0..SCRAPES).map(scrape).collect::<Vec<_>>());
            path.display().to_string()
        };
        self.import(name, &targets.iter().enumerate().map(write).collect::<Vec<_>>());
    }

    fn import(&self, name: &str, paths: &[String]) {
        let arguments: Vec<_> =
            ["import", name].into_iter().chain(paths.iter().map(String::as_str)).collect();
        run_ok(&self.0.path().join("data"), &arguments);
    }

    fn serve(self) -> Served {
        Served { server: Server::start(&self.0.path().join("data"), &["serve"]), _folder: self.0 }
    }
}

struct Served {
    server: Server,
    _folder: TempDir,
}

impl Served {
    async fn summary(&self, name: &str, parameters: &str) -> Value {
        self.server.json(&format!("/api/v1/endpoints/{name}/summary?{RANGE}&{parameters}")).await
    }

    async fn incidents(&self, name: &str) -> Vec<Value> {
        let reply = self.server.json(&format!("/api/v1/endpoints/{name}/incidents?{RANGE}")).await;
        reply["incidents"].as_array().unwrap().clone()
    }

    async fn kinds(&self, name: &str) -> Vec<String> {
        self.incidents(name)
            .await
            .iter()
            .map(|incident| incident["kind"].as_str().unwrap().to_owned())
            .collect()
    }

    async fn assert_figures(&self, name: &str, expected: &[(&str, f64)]) {
        assert_figures(&self.summary(name, "").await, expected);
    }
}

/// Each figure must be within half a percent.
#[track_caller]
fn assert_figures(row: &Value, expected: &[(&str, f64)]) {
    for (column, expected) in expected {
        let is_near = row[column].as_f64().is_some_and(|found| (found - expected).abs() <= 0.005 * expected);
        assert!(is_near, "{column} is {}, not {expected}, in {row}", row[column]);
    }
}

/// A line for each series, with the prefix and these labels. A name may end in `,label="value"`.
fn rows(prefix: &str, labels: &str, series: &[(&str, f64)]) -> String {
    let line = |(name, value): &(&str, f64)| {
        let (name, own_labels) = name.split_at(name.find(',').unwrap_or(name.len()));
        format!("{prefix}{name}{{{labels}{own_labels}}} {value}\n")
    };
    series.iter().map(line).collect()
}

/// A histogram whose observations all have this value, and lie in the bucket up to twice that.
fn histogram(name: &str, labels: &str, count: f64, each: f64) -> String {
    let bucket = format!("_bucket,le=\"{}\"", 2.0 * each);
    rows(
        name,
        labels,
        &[(&bucket, count), ("_bucket,le=\"+Inf\"", count), ("_count", count), ("_sum", count * each)],
    )
}
