//! Writes a simulation's state in the formats of the real engines and exporters.

mod engines;
mod exporters;
mod mtplx;
mod text;

use super::simulation::{Engine, Simulation};
use crate::signal::{Failure, UnixMs};

pub const METRICS_PATH: &str = "/metrics";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Replica(usize),
    Dcgm,
    Node,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub path: &'static str,
    pub content_type: &'static str,
    pub body: String,
}

impl Reply {
    fn text(body: String) -> Self {
        Self { path: METRICS_PATH, content_type: "text/plain; version=0.0.4; charset=utf-8", body }
    }

    fn json(path: &'static str, body: String) -> Self {
        Self { path, content_type: "application/json", body }
    }
}

impl Simulation {
    /// Returns its targets with their names, such as `vllm-0`, `dcgm`, `node`.
    pub fn targets(&self) -> Vec<(String, Target)> {
        let scenario = &self.scenario;
        let engine = format!("{:?}", scenario.engine).to_lowercase();
        let replicas =
            (0..scenario.replicas).map(|index| (format!("{engine}-{index}"), Target::Replica(index)));
        let has_dcgm =
            scenario.gpus_per_replica > 0 && matches!(scenario.engine, Engine::Vllm | Engine::Sglang);
        let dcgm = has_dcgm.then(|| ("dcgm".to_owned(), Target::Dcgm));
        let node = scenario.node_exporter.then(|| ("node".to_owned(), Target::Node));
        replicas.chain(dcgm).chain(node).collect()
    }

    /// Advances to `at`, and gives a reply for each of the target's routes, in the order they are read.
    pub fn scrape(&mut self, target: Target, at: UnixMs) -> Result<Vec<Reply>, Failure> {
        self.advance(at);
        match target {
            Target::Replica(index) => self.scrape_replica(index),
            Target::Dcgm => Ok(vec![Reply::text(exporters::dcgm(self))]),
            Target::Node => Ok(vec![Reply::text(exporters::node(self))]),
        }
    }

    fn scrape_replica(&mut self, mut index: usize) -> Result<Vec<Reply>, Failure> {
        if self.replicas[index].conditions.mixed {
            self.mixed_scrapes += 1;
            index = (index + self.mixed_scrapes) % self.replicas.len();
        }
        let (replica, machine, model) = (&self.replicas[index], &self.machines[index], self.scenario.model);
        if let Some(failure) = replica.conditions.scrape_failure {
            return Err(failure);
        }
        Ok(match self.scenario.engine {
            Engine::Vllm => vec![Reply::text(engines::vllm(model, replica, machine))],
            Engine::Sglang => vec![
                Reply::text(engines::sglang(model, replica)),
                Reply::json("/server_info", engines::sglang_server_info(model, replica)),
            ],
            Engine::Mtplx => vec![
                Reply::json(mtplx::SNAPSHOT_PATH, mtplx::snapshot(model, replica)),
                Reply::json(METRICS_PATH, mtplx::metrics(replica)),
            ],
            Engine::Databricks => {
                let minute = self.last_minute.as_ref().ok_or(Failure::ServerError)?;
                vec![Reply::text(engines::databricks(model, minute, replica, machine))]
            }
        })
    }
}
