//! Sends the queries of one read.
//!
//! A store's work follows the number of times that it opens each series. So a short read fetches the samples
//! themselves, which opens each series once. A long read fetches each counter's value at the edges of the
//! steps, which does too, and has the store combine the gauges, whose peaks need every sample.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::answer::Answer;
use super::inputs::Inputs;
use super::plan::{Plan, Step, StepRun, span_of};
use super::promql::{QueryBuilder, over};
use crate::remote::client::{Api, Point, Series};
use crate::remote::names;
use crate::signal::{Kind, Millis, Signal, TimeRange};

/// A small VictoriaMetrics runs four at a time and queues the rest.
const CONCURRENT_QUERIES: usize = 4;
pub const MAX_TARGETS_PER_QUERY: usize = 50;

/// A cell, and the lifetime of a reading, are shorter than this many scrape intervals.
const SCRAPES_BEFORE_STEP: i64 = 3;

enum Request {
    /// One of `QueryBuilder::combined`.
    Combined(StepRun, String),
    /// These signals' counters at the edges of the steps.
    Totals(StepRun, Vec<Signal>),
    /// These signals' samples in this time, for the plan's sampled steps.
    Samples(TimeRange, Vec<Signal>),
}

struct Fetch<'a> {
    api: &'a Api,
    builder: &'a QueryBuilder<'a>,
    plan: &'a Plan,
    answer: Mutex<Answer>,
}

pub async fn fetch(api: &Api, builder: &QueryBuilder<'_>, plan: &Plan) -> Result<Answer> {
    let fetch = Fetch { api, builder, plan, answer: Mutex::new(Answer::new(builder.read)) };
    let mut sends = Vec::new();
    for request in fetch.requests() {
        sends.push(fetch.send(request));
    }
    stream::iter(sends).buffer_unordered(CONCURRENT_QUERIES).try_collect::<()>().await?;
    Ok(fetch.answer.into_inner())
}

impl Fetch<'_> {
    fn requests(&self) -> Vec<Request> {
        let (builder, plan) = (self.builder, self.plan);
        let mut requests: Vec<Request> = Vec::new();
        for &run in &plan.runs {
            requests.extend(builder.combined(run).into_iter().map(|query| Request::Combined(run, query)));
            let max_steps = plan.points_per_series();
            for part in (0..run.steps).step_by(max_steps).map(|offset| run.part(offset, max_steps)) {
                let size = plan.signals_per_query(part.steps + 1);
                let batches = builder.batches(size, |signal| signal.kind() != Kind::Gauge);
                requests.extend(batches.into_iter().map(|signals| Request::Totals(part, signals)));
            }
        }
        if let Some(span) = span_of(&plan.sampled) {
            let lookback = names::LOOKBACK.max(builder.scrape_interval * SCRAPES_BEFORE_STEP);
            // Stores differ on whether a window holds its first moment, so it is a second longer.
            let range = TimeRange::new(span.from - lookback - Millis::SECOND, span.to);
            let scrapes = range.length().0 / builder.scrape_interval.0.max(1);
            let batches = builder.batches(plan.signals_per_query(scrapes as usize), |_| true);
            requests.extend(batches.into_iter().map(|signals| Request::Samples(range, signals)));
        }
        requests
    }

    async fn send(&self, request: Request) -> Result<()> {
        match request {
            Request::Combined(run, query) => {
                let all = self.at_step_ends(run, &query).await?;
                let mut answer = self.answer.lock();
                all.iter().for_each(|series| answer.add_combined(run, series));
            }
            Request::Totals(run, signals) => {
                let inputs = self.totals(run, &signals).await?;
                let steps: Vec<Step> = run.each_step().collect();
                inputs.add_to(&mut self.answer.lock(), &steps, self.builder);
            }
            Request::Samples(range, signals) => {
                let inputs = self.samples(range, &signals).await?;
                inputs.add_to(&mut self.answer.lock(), &self.plan.sampled, self.builder);
            }
        }
        Ok(())
    }

    async fn samples(&self, range: TimeRange, signals: &[Signal]) -> Result<Inputs> {
        let query = format!("{}[{}ms]", self.builder.selector(signals, &[]), range.length().0);
        let mut inputs = Inputs::new(self.builder.read.by);
        for series in self.api.query(&query, range.to).await? {
            inputs.add(&series, series.points());
        }
        Ok(inputs)
    }

    /// Each counter's value at an edge becomes a point in the last millisecond before that edge.
    async fn totals(&self, run: StepRun, signals: &[Signal]) -> Result<Inputs> {
        let query = over("last", &self.builder.selector(signals, &[]), run.width.max(names::LOOKBACK));
        let mut inputs = Inputs::new(self.builder.read.by);
        for series in self.api.query_range(&query, run.from, run.from + run.length(), run.width).await? {
            let points = series.points();
            inputs
                .add(&series, points.map(|point| Point { at: run.edge_near(point.at) - Millis(1), ..point }));
        }

        // A counter that begins in a step does so with its old value, which no edge shows.
        for (part, query) in self.old_value_queries(run, &inputs) {
            for series in self.at_step_ends(part, &query).await? {
                if let Some(first) = series.points().next() {
                    let end = part.edge_near(first.at);
                    inputs.add_old_value(&series, TimeRange::new(end - part.width, end), first.value);
                }
            }
        }
        Ok(inputs)
    }

    /// Asks only about the targets, signals and steps in which a series begins.
    fn old_value_queries(&self, run: StepRun, inputs: &Inputs) -> Vec<(StepRun, String)> {
        let mut by_target: BTreeMap<&str, Vec<(usize, Signal)>> = BTreeMap::new();
        for (target, signal, at) in inputs.beginnings() {
            if let Some(offset) = run.offset_ending(at + Millis(1)) {
                by_target.entry(target).or_default().push((offset, signal));
            }
        }
        let targets: Vec<&str> = by_target.keys().copied().collect();
        let mut queries = Vec::new();
        for targets in targets.chunks(MAX_TARGETS_PER_QUERY) {
            let (offsets, signals): (BTreeSet<usize>, BTreeSet<Signal>) =
                targets.iter().flat_map(|target| by_target[*target].iter().copied()).unzip();
            if let (Some(&first), Some(&last)) = (offsets.first(), offsets.last()) {
                let selector = self.builder.selector(&Vec::from_iter(signals), targets);
                queries.push((run.part(first, last - first + 1), over("min", &selector, run.width)));
            }
        }
        queries
    }

    async fn at_step_ends(&self, run: StepRun, query: &str) -> Result<Vec<Series>> {
        let (first_end, last_end) = (run.from + run.width, run.from + run.length());
        match run.steps {
            1 => self.api.query(query, last_end).await,
            _ => self.api.query_range(query, first_end, last_end, run.width).await,
        }
    }
}
