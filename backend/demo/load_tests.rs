//! The demo's two load tests, from before and after its slots were raised.
//!
//! Their requests go through a small model of continuous batching, with the speeds of the simulated
//! servers. The search, the figures and the sentences are those of a real test.

use std::collections::VecDeque;

use anyhow::{Context, Result};

use super::simulation::{Scenario, Server};
use crate::diagnose::limit::SpanFigures;
use crate::load_test::{
    EngineDescription, EngineFigures, Load, Measurement, Objective, Options, Plan, Preset, Run, Sample,
    State, Step, Workload, client_starts, next_load, poisson_arrivals, ramp_s,
};
use crate::signal::{EndpointId, Millis, UnixMs};
use crate::store::Store;

const STEP_LENGTH: Millis = Millis::MINUTE;
const OBJECTIVE: Objective = Objective { ttft_s: 1.0, tpot_s: None, target: 0.95 };
/// At the first run, each replica had this many slots.
const EARLIER_SLOTS: usize = 8;

/// Stores both runs. They are older than the demo's history, whose charts therefore need not show their load.
pub async fn store(store: &Store, endpoint: EndpointId, scenario: &Scenario, now: UnixMs) -> Result<()> {
    let lock =
        store.lock_load_tests(endpoint)?.context("a load test is running in the demo's data folder")?;
    for (slots, age) in [(EARLIER_SLOTS, Millis::days(9)), (scenario.server.slots, Millis::days(8))] {
        let start = (now - age).floor(Millis::MINUTE);
        let run = simulate(scenario, Server { slots, ..scenario.server }, start)?;
        let json = serde_json::to_string(&run)?;
        let id = store.begin_load_test(&lock, start, &json).await?;
        store.save_load_test(id, run.end.map_or(start, UnixMs::from), false, &json).await?;
    }
    Ok(())
}

fn simulate(scenario: &Scenario, server: Server, start: UnixMs) -> Result<Run> {
    let traffic = &scenario.traffic;
    // The scenario gives medians, and these lengths are log-normal.
    let mean = |median: f64| median * (traffic.length_spread.powi(2) / 2.0).exp();
    let workload =
        Workload::like(mean(traffic.prompt_tokens), mean(traffic.output_tokens), traffic.cached_share);
    let mut run = Run {
        model: Some(scenario.model.to_owned()),
        workload: Some(workload),
        objective: Some(OBJECTIVE),
        engine: EngineDescription {
            dialect: Some("vllm".to_owned()),
            replicas: scenario.replicas as u32,
            settings: [("max_num_seqs".to_owned(), server.slots.to_string())].into(),
        },
        ..Run::new(&Plan::new(Options { preset: Some(Preset::Recent), ..Options::default() })?, start)
    };
    while let Some(load) = next_load(&run.steps, None) {
        let mut fleet = Fleet { server, workload, replicas: vec![Replica::default(); scenario.replicas] };
        let measurement = fleet.serve(load);
        run.add_step(Step::new(&measurement, &OBJECTIVE, fleet.figures(run.engine.dialect.as_deref())));
    }
    run.finish(State::Finished, None, start + STEP_LENGTH * (run.steps.len() as i64 + 1));
    Ok(run)
}

#[derive(Clone)]
struct Running {
    planned_s: f64,
    first_token_s: Option<f64>,
    tokens: f64,
}

#[derive(Clone, Default)]
struct Replica {
    /// When its current engine step ends.
    now_s: f64,
    waiting: VecDeque<f64>,
    running: Vec<Running>,
    /// Each of these is a gauge multiplied by the seconds that it held, within the step.
    running_s: f64,
    waiting_s: f64,
    with_queue_s: f64,
}

struct Fleet {
    server: Server,
    workload: Workload,
    replicas: Vec<Replica>,
}

impl Fleet {
    fn serve(&mut self, load: Load) -> Measurement {
        let length_s = STEP_LENGTH.as_seconds();
        let ramp_s = ramp_s(
            f64::from(self.workload.output_tokens) / self.tokens_per_step() * self.server.step_s,
            length_s,
        );
        let mut due: VecDeque<f64> = match load {
            Load::Rate(rate) => poisson_arrivals(rate, length_s, 0).into(),
            Load::Concurrency(clients) => client_starts(clients, ramp_s).collect(),
        };
        let mut samples = Vec::new();
        loop {
            let busy = (0..self.replicas.len()).filter(|index| self.replicas[*index].in_flight() > 0);
            let next =
                busy.min_by(|one, other| self.replicas[*one].now_s.total_cmp(&self.replicas[*other].now_s));
            if let Some(arrival_s) =
                due.pop_front_if(|due| next.is_none_or(|next| *due <= self.replicas[next].now_s))
            {
                self.route(arrival_s);
                continue;
            }
            let Some(next) = next else { break };
            for sample in self.step(next) {
                if matches!(load, Load::Concurrency(_)) && sample.ended_s() < length_s {
                    due.insert(due.partition_point(|due| *due < sample.ended_s()), sample.ended_s());
                }
                samples.push(sample);
            }
        }
        Measurement { load, length_s, ramp_s, ended_early: false, samples }
    }

    fn route(&mut self, arrival_s: f64) {
        if let Some(replica) = self.replicas.iter_mut().min_by_key(|replica| replica.in_flight()) {
            replica.now_s = replica.now_s.max(arrival_s);
            replica.waiting.push_back(arrival_s);
        }
    }

    fn tokens_per_step(&self) -> f64 {
        1.0 + self.server.draft_tokens as f64 * self.server.acceptance
    }

    /// Runs one engine step of a replica, and returns the requests that it finished.
    fn step(&mut self, index: usize) -> Vec<Sample> {
        let (server, workload, tokens_per_step) = (self.server, self.workload, self.tokens_per_step());
        let replica = &mut self.replicas[index];
        let admitted = replica.waiting.pop_front_if(|_| replica.running.len() < server.slots);
        replica.running.extend(admitted.map(|planned_s| Running {
            planned_s,
            first_token_s: None,
            tokens: 0.0,
        }));
        let prefill_tokens = admitted.map_or(0, |_| workload.prompt_tokens - workload.shared_tokens);
        let step_s = server.step_s
            + server.step_s_per_request * replica.running.len() as f64
            + f64::from(prefill_tokens) / server.prefill_tokens_per_s;
        replica.now_s += step_s;
        if replica.now_s <= STEP_LENGTH.as_seconds() {
            replica.running_s += replica.running.len() as f64 * step_s;
            replica.waiting_s += replica.waiting.len() as f64 * step_s;
            replica.with_queue_s +=
                if replica.waiting.is_empty() || replica.running.len() < server.slots { 0.0 } else { step_s };
        }
        let now_s = replica.now_s;
        for request in &mut replica.running {
            request.first_token_s.get_or_insert(now_s);
            request.tokens += tokens_per_step;
        }
        let finished =
            replica.running.extract_if(.., |request| request.tokens >= f64::from(workload.output_tokens));
        let sample = |request: Running| Sample {
            planned_s: request.planned_s,
            ttft_s: request.first_token_s.map(|first| first - request.planned_s),
            e2e_s: now_s - request.planned_s,
            prompt_tokens: Some(workload.prompt_tokens.into()),
            cached_tokens: Some(workload.shared_tokens.into()),
            output_tokens: Some(workload.output_tokens.into()),
            ..Sample::default()
        };
        finished.map(sample).collect()
    }

    fn figures(&self, dialect: Option<&str>) -> EngineFigures {
        let mean = |seconds: fn(&Replica) -> f64| {
            self.replicas.iter().map(seconds).sum::<f64>() / STEP_LENGTH.as_seconds()
        };
        let replicas = self.replicas.len() as f64;
        let cache_usage =
            |running: f64| running * f64::from(self.workload.total_tokens()) / self.server.kv_tokens as f64;
        let mut figures = EngineFigures {
            running: Some(mean(|replica| replica.running_s)),
            queued: Some(mean(|replica| replica.waiting_s)),
            kv_cache_usage: Some(cache_usage(mean(|replica| replica.running_s) / replicas)),
            preemptions: Some(0.0),
            ..EngineFigures::default()
        };
        if mean(|replica| replica.with_queue_s) / replicas > 0.2 {
            let slots = self.server.slots as f64;
            let while_queued = SpanFigures {
                running_mean: Some(slots),
                running_max: Some(slots),
                kv_cache_usage: Some(cache_usage(slots)),
                preemptions: Some(0.0),
                ..SpanFigures::default()
            };
            figures.name_limit(&while_queued, dialect, None);
        }
        figures
    }
}

impl Replica {
    fn in_flight(&self) -> usize {
        self.waiting.len() + self.running.len()
    }
}
