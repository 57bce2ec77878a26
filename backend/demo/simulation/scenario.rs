//! What is simulated: the servers, their traffic, and what goes wrong when.

use super::Simulation;
use crate::signal::{Millis, TimeRange, UnixMs};

/// The engine whose metrics the simulated servers export.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Vllm,
    Sglang,
    Mtplx,
    Databricks,
}

/// One replica's limits and speed.
#[derive(Clone, Copy, Debug)]
pub struct Server {
    /// Requests that can run at once.
    pub slots: usize,
    pub kv_tokens: u64,
    pub prefill_tokens_per_s: f64,
    /// A decoding step takes this long, plus `step_s_per_request` for each request in the batch.
    pub step_s: f64,
    pub step_s_per_request: f64,
    /// The number of tokens drafted at each step, which is 0 without speculation.
    pub draft_tokens: u64,
    /// The share of drafted tokens that is accepted.
    pub acceptance: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    /// The arrivals at all replicas together. With a daily wave, this is the rate at its peak.
    pub per_second: f64,
    pub daily: Option<Daily>,
    /// Whether the rate and the lengths drift, with short bursts now and then.
    pub bursts: bool,
    /// Evenly spaced arrivals, in place of random ones.
    pub even: bool,
    /// The median length.
    pub prompt_tokens: f64,
    /// The median length.
    pub output_tokens: f64,
    /// The standard deviation of a length's logarithm.
    pub length_spread: f64,
    /// The mean share of a prompt that the prefix cache holds.
    pub cached_share: f64,
    /// The share of requests that is refused with a 4xx status.
    pub invalid_share: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Daily {
    /// Any day's busiest moment.
    pub peak: UnixMs,
    /// The quietest hour's share of the peak rate. Below 0, the nights are idle for hours.
    pub night: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Arrivals are multiplied by this.
    Traffic(f64),
    /// Prefill and decoding take this many times as long.
    Slowdown(f64),
    /// Prompts and answers are this many times as long, which fills the KV cache.
    LongContexts(f64),
    /// The engine is configured with only this many slots.
    Slots(usize),
    /// The process dies, and a new one starts when the fault ends.
    Crash,
    /// Scrapes are refused while the server goes on serving.
    Unreachable,
    /// Scrapes time out while the server goes on serving.
    SlowScrapes,
    /// The engine is put to sleep on purpose. It keeps its requests and takes no more.
    Asleep,
    /// Scrapes succeed, but the engine makes no progress.
    Stall,
    CacheCollapse,
    SpeculationCollapse,
    /// This share of requests fails with a 5xx status.
    ServerErrors(f64),
    /// This share of requests fails with a 4xx status.
    ClientErrors(f64),
    /// The router sends this share of all requests to the replica, however busy it is.
    StickyRouter(f64),
    /// The replica's first GPU overheats, and says so.
    GpuThrottle,
    /// The replica's first GPU runs slower than its peers and gives no reason.
    GpuStraggler,
    /// The replica's first GPU reports this XID code.
    Xid(u32),
    /// The replica's address answers from every replica in turn.
    MixedReplicas,
}

#[derive(Clone, Copy, Debug)]
pub struct Injection {
    pub fault: Fault,
    pub during: TimeRange,
    /// The replica that has the fault, or `None` if every replica has it.
    pub replica: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub engine: Engine,
    pub seed: u64,
    pub model: &'static str,
    pub replicas: usize,
    /// Above 0, vLLM and SGLang get a DCGM exporter beside them.
    pub gpus_per_replica: usize,
    pub node_exporter: bool,
    pub server: Server,
    pub traffic: Traffic,
    pub injections: Vec<Injection>,
}

impl Scenario {
    /// Makes one small, healthy replica that gets a steady request a second.
    pub fn new(engine: Engine, seed: u64) -> Self {
        Self {
            engine,
            seed,
            model: "simulated-model",
            replicas: 1,
            gpus_per_replica: 0,
            node_exporter: false,
            server: Server {
                slots: 8,
                kv_tokens: 24_000,
                prefill_tokens_per_s: 8000.0,
                step_s: 0.018,
                step_s_per_request: 0.0003,
                draft_tokens: 0,
                acceptance: 0.6,
            },
            traffic: Traffic {
                per_second: 1.0,
                daily: None,
                bursts: false,
                even: false,
                prompt_tokens: 800.0,
                output_tokens: 100.0,
                length_spread: 0.4,
                cached_share: 0.5,
                invalid_share: 0.0,
            },
            injections: Vec::new(),
        }
    }

    pub fn inject(&mut self, fault: Fault, during: TimeRange) {
        self.injections.push(Injection { fault, during, replica: None });
    }

    pub fn inject_on(&mut self, replica: usize, fault: Fault, during: TimeRange) {
        self.injections.push(Injection { fault, during, replica: Some(replica) });
    }

    /// Returns the requests a second that the healthy replicas complete when their queues never empty.
    pub fn capacity_per_second(&self) -> f64 {
        const FLOOD: Millis = Millis::minutes(20);
        let Server { slots, step_s, draft_tokens, .. } = self.server;
        let fastest_answer_s = self.traffic.output_tokens * step_s / (1 + draft_tokens) as f64;
        let per_second = 2.0 * (self.replicas * slots) as f64 / fastest_answer_s;
        let traffic = Traffic { per_second, daily: None, bursts: false, ..self.traffic };
        let mut flooded =
            Simulation::new(Self { traffic, injections: Vec::new(), ..self.clone() }, UnixMs(0));
        flooded.advance(UnixMs(0) + FLOOD);
        flooded.totals().completed as f64 / FLOOD.as_seconds()
    }
}
