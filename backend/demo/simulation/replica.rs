//! One engine: a queue, one prefill at a time, and a batch that decodes in step.
//!
//! Time jumps from event to event. Between two, the batch shares one clock that counts decoding
//! steps, so the cost follows the requests and not their tokens.

use std::collections::VecDeque;

use rand::RngExt;

use super::job::{Ended, Finished, Job};
use super::{Conditions, Counters, Engine, Request, SeededRng, Server, Totals};

/// Tokenising and scheduling take this long, before any prompt token is computed.
const PREFILL_OVERHEAD_S: f64 = 0.012;
/// A step that also carries a chunk of someone's prompt takes this many times as long.
const MIXED_STEP_SLOWDOWN: f64 = 1.7;
/// A client gives up after waiting this long in the queue.
const PATIENCE_S: f64 = 60.0;
/// Admission leaves this share of the KV pool for the batch to grow into.
const KV_WATERMARK: f64 = 0.01;
const RECENT_REQUESTS: usize = 32;

#[derive(Clone, Copy)]
enum Event {
    Prefilled,
    Finished,
    PoolFull,
}

pub struct Replica {
    engine: Engine,
    pub server: Server,
    pub conditions: Conditions,
    pub started_s: f64,
    pub now_s: f64,
    pub counters: Counters,
    /// The latest requests to finish, oldest first.
    pub recent: VecDeque<Finished>,
    /// The requests that have ended since this was last emptied. It is `None` if nobody wants them.
    pub ended: Option<Vec<Ended>>,
    /// The integral of running requests over time, which outlives a restart.
    pub running_s: f64,
    /// The time spent with any request running, which also outlives a restart.
    pub busy_s: f64,
    /// What earlier processes, or Databricks' earlier minutes, counted.
    earlier: Totals,
    queue: VecDeque<Job>,
    /// The job in prefill, and the seconds of work that it has left.
    prefilling: Option<(Job, f64)>,
    /// The jobs that are decoding. The next to finish is the last one.
    batch: Vec<Job>,
    step: f64,
    batch_tokens_per_step: f64,
    kv_used: f64,
    /// The part of a gap between outputs that is not yet in the histogram.
    gaps_owed: f64,
}

impl Replica {
    pub fn new(engine: Engine, server: Server, conditions: Conditions, now_s: f64) -> Self {
        Self {
            engine,
            server,
            conditions,
            started_s: now_s,
            now_s,
            counters: Counters::new(engine),
            recent: VecDeque::new(),
            ended: None,
            running_s: 0.0,
            busy_s: 0.0,
            earlier: Totals::default(),
            queue: VecDeque::new(),
            prefilling: None,
            batch: Vec::new(),
            step: 0.0,
            batch_tokens_per_step: 0.0,
            kv_used: 0.0,
            gaps_owed: 0.0,
        }
    }

    pub fn running(&self) -> usize {
        self.batch.len() + usize::from(self.prefilling.is_some())
    }

    /// Returns what vLLM's gauge shows. It is set after a step's finished requests have left, and keeps
    /// that value until the step that prefills their successors is over. So with 3 slots and a long
    /// queue it reads 3, 3, 2, 3, 1.
    pub fn running_after_last_step(&self) -> usize {
        if self.queue.is_empty() {
            return self.running();
        }
        let step_began_s = self.now_s - self.step_s();
        let just_finished =
            self.recent.iter().rev().take_while(|finished| finished.at_s > step_began_s).count();
        self.batch.len().min(self.slots().saturating_sub(just_finished))
    }

    pub fn slots(&self) -> usize {
        self.conditions.slots.unwrap_or(self.server.slots)
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    pub fn kv_usage(&self) -> f64 {
        (self.kv_used / self.server.kv_tokens as f64).clamp(0.0, 1.0)
    }

    pub fn output_tokens_per_s(&self) -> f64 {
        self.batch_tokens_per_step / self.step_s()
    }

    /// What this process has counted.
    pub fn totals(&self) -> Totals {
        let output_tokens = self.batch.iter().map(|job| job.decoded(self.step)).sum();
        self.counters.totals + Totals { output_tokens, ..Totals::default() }
    }

    pub fn lifetime_totals(&self) -> Totals {
        self.earlier + self.totals()
    }

    /// Starts counting afresh, and gives what was counted.
    pub fn take_counters(&mut self) -> Counters {
        self.earlier = self.earlier + self.counters.totals;
        std::mem::replace(&mut self.counters, Counters::new(self.engine))
    }

    pub fn set_conditions(&mut self, conditions: Conditions) {
        if conditions.crashed != self.conditions.crashed {
            let fresh = Self::new(self.engine, self.server, conditions, self.now_s);
            *self = Self {
                earlier: self.lifetime_totals(),
                ended: self.ended.take(),
                running_s: self.running_s,
                busy_s: self.busy_s,
                ..fresh
            };
        }
        self.conditions = conditions;
    }

    fn note_end(&mut self, ended: Ended) {
        if let Some(all) = &mut self.ended {
            all.push(ended);
        }
    }

    pub fn receive(&mut self, mut request: Request) {
        if let Some(status) = request.refusal {
            self.note_end(Ended::Refused { arrived_s: request.arrived_s, status });
        }
        let totals = &mut self.counters.totals;
        totals.arrived += 1;
        match request.refusal {
            Some(500..) => totals.server_errors += 1,
            Some(_) => totals.client_errors += 1,
            None => {
                // Lengths are capped like a context window, so that any one request fits the KV cache.
                let longest = self.server.kv_tokens * 2 / 5;
                request.prompt_tokens = request.prompt_tokens.min(longest);
                request.cached_tokens = request.cached_tokens.min(longest - 1);
                request.output_tokens = request.output_tokens.min(longest);
                self.enqueue(request);
            }
        }
    }

    fn enqueue(&mut self, request: Request) {
        while let Some(job) = self.queue.pop_front_if(|job| self.now_s - job.request.arrived_s > PATIENCE_S) {
            let arrived_s = job.request.arrived_s;
            self.note_end(Ended::Abandoned { arrived_s, at_s: arrived_s + PATIENCE_S });
        }
        let acceptance = (self.server.acceptance * request.predictability).min(1.0);
        self.queue.push_back(Job {
            request,
            queued_s: 0.0,
            ttft_s: 0.0,
            tokens_per_step: 1.0 + acceptance * self.server.draft_tokens as f64,
            generated: 0,
            joined_step: 0.0,
            last_step: 0.0,
        });
    }

    pub fn advance(&mut self, end_s: f64, rng: &mut SeededRng) {
        while self.conditions.makes_progress() {
            self.admit();
            // Most steps take about the usual time, and a few are much slower.
            let luck: f64 = rng.random();
            let step_s = self.step_s() * (0.88 + 0.12 * luck + 0.5 * luck.powi(8));
            let (wait_s, event) = self.next_event(step_s, end_s - self.now_s);
            self.work(wait_s, step_s);
            match event {
                Some(Event::Prefilled) => self.join_batch(),
                Some(Event::Finished) => self.finish(),
                Some(Event::PoolFull) => self.preempt(),
                None => break,
            }
        }
        self.now_s = end_s;
    }

    fn step_s(&self) -> f64 {
        let alone = self.server.step_s + self.server.step_s_per_request * self.batch.len() as f64;
        let mixed = if self.prefilling.is_some() { MIXED_STEP_SLOWDOWN } else { 1.0 };
        alone * mixed * self.conditions.slowdown
    }

    fn admit(&mut self) {
        if self.prefilling.is_some() || self.batch.len() >= self.slots() {
            return;
        }
        let free = self.server.kv_tokens as f64 * (1.0 - KV_WATERMARK) - self.kv_used;
        let Some(mut job) = self.queue.pop_front_if(|job| job.context_tokens() <= free) else { return };
        if job.generated == 0 {
            job.queued_s = (self.now_s - job.request.arrived_s).max(0.0) + 0.0005;
        }
        self.kv_used += job.context_tokens();
        let computed = job.context_tokens() - job.request.cached_tokens as f64;
        let work_s = PREFILL_OVERHEAD_S + computed / self.server.prefill_tokens_per_s;
        self.prefilling = Some((job, work_s * self.conditions.slowdown));
    }

    /// Returns the first thing to happen within `limit_s`, and how long until it does.
    fn next_event(&self, step_s: f64, limit_s: f64) -> (f64, Option<Event>) {
        let mut next = (limit_s, None);
        let mut consider = |wait_s: f64, event| {
            if wait_s < next.0 {
                next = (wait_s, Some(event));
            }
        };
        if let Some((_, work_s)) = self.prefilling {
            consider(work_s, Event::Prefilled);
        }
        if let Some(job) = self.batch.last() {
            consider((job.last_step - self.step) * step_s, Event::Finished);
            let free = self.server.kv_tokens as f64 - self.kv_used;
            consider(free / self.batch_tokens_per_step * step_s, Event::PoolFull);
        }
        (next.0.max(0.0), next.1)
    }

    fn work(&mut self, seconds: f64, step_s: f64) {
        self.now_s += seconds;
        if self.running() == 0 {
            self.counters.idle_s += seconds;
            return;
        }
        self.busy_s += seconds;
        self.running_s += seconds * self.running() as f64;
        if let Some((_, work_s)) = &mut self.prefilling {
            *work_s -= seconds;
        }
        if self.batch.is_empty() {
            return;
        }
        let steps = seconds / step_s;
        let (request_steps, tokens) = (steps * self.batch.len() as f64, steps * self.batch_tokens_per_step);
        self.step += steps;
        self.kv_used += tokens;
        self.counters.request_steps += request_steps;
        self.counters.accepted_tokens += (tokens - request_steps).max(0.0);

        // SGLang shares a step's time among its tokens; vLLM records the step.
        let (gaps, gap_s) = match self.engine {
            Engine::Sglang => (tokens, step_s * self.batch.len() as f64 / self.batch_tokens_per_step),
            _ => (request_steps, step_s),
        };
        self.gaps_owed += gaps;
        let whole = self.gaps_owed as u64;
        self.gaps_owed -= whole as f64;
        self.counters.itl.observe_times(gap_s, whole);
    }

    fn join_batch(&mut self) {
        let Some((mut job, _)) = self.prefilling.take() else { return };
        if job.generated == 0 {
            job.generated = 1;
            job.ttft_s = self.now_s - job.request.arrived_s;
            self.kv_used += 1.0;
            self.counters.ttft.observe(job.ttft_s);
            let totals = &mut self.counters.totals;
            totals.first_tokens += 1;
            totals.output_tokens += 1;
            totals.prompt_tokens += job.request.prompt_tokens;
            totals.cached_tokens += job.request.cached_tokens;
        }
        job.joined_step = self.step;
        job.last_step = self.step + (job.request.output_tokens - job.generated) as f64 / job.tokens_per_step;
        self.batch_tokens_per_step += job.tokens_per_step;
        self.batch.insert(self.batch.partition_point(|other| other.last_step > job.last_step), job);
    }

    /// Frees what a job held, and counts the `decoded` tokens that it made in the batch.
    fn leave_batch(&mut self, job: &mut Job, decoded: u64) {
        self.kv_used -= job.context_tokens() + (self.step - job.joined_step) * job.tokens_per_step;
        self.batch_tokens_per_step -= job.tokens_per_step;
        if self.batch.is_empty() {
            // Resetting the sums removes their rounding errors.
            self.batch_tokens_per_step = 0.0;
            self.kv_used = self.prefilling.map_or(0.0, |(job, _)| job.context_tokens());
        }
        job.generated += decoded;
        self.counters.totals.output_tokens += decoded;
    }

    fn preempt(&mut self) {
        let mut job = self.batch.remove(0);
        let decoded = job.decoded(self.step);
        self.leave_batch(&mut job, decoded);
        self.counters.totals.preemptions += 1;
        self.queue.push_front(job);
    }

    fn finish(&mut self) {
        let Some(mut job) = self.batch.pop() else { return };
        let (request, generated) = (job.request, job.generated);
        self.leave_batch(&mut job, request.output_tokens - generated);

        let counters = &mut self.counters;
        let e2e_s = self.now_s - request.arrived_s;
        counters.totals.completed += 1;
        counters.e2e.observe(e2e_s);
        counters.tpot.observe((e2e_s - job.ttft_s) / (request.output_tokens - 1) as f64);
        counters.queue_time.observe(job.queued_s);
        counters.prefill_time.observe(job.ttft_s - job.queued_s);
        counters.prompt_length.observe(request.prompt_tokens as f64);
        counters.uncached_length.observe((request.prompt_tokens - request.cached_tokens) as f64);
        counters.output_length.observe(request.output_tokens as f64);

        if self.recent.len() == RECENT_REQUESTS {
            self.recent.pop_front();
        }
        let finished = Finished { number: counters.totals.completed, at_s: self.now_s, job };
        self.recent.push_back(finished);
        self.note_end(Ended::Finished(finished));
    }
}
