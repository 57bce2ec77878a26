//! Turns measured time into money.
//!
//! A range is cut into cells within which one price holds. Each cell's cost is its time multiplied by
//! that price, and a step's cost is the sum of its cells, so steps of any length add up.

use super::{PriceList, Rate};
use crate::signal::{self, CounterDelta, Label, Millis, Part, Signal, TimeRange, UnixMs, Value};

/// When a cost is divided by tokens, an output token counts as this many input tokens. APIs charge
/// three to five times as much for output, because decoding holds the GPU for longer.
pub const OUTPUT_WEIGHT: f64 = 4.0;

const MS_PER_HOUR: f64 = Millis::HOUR.0 as f64;

pub fn weighted_tokens(prompt: f64, output: f64) -> f64 {
    prompt + output * OUTPUT_WEIGHT
}

/// A stretch of time in which another endpoint also reported one of this endpoint's GPUs.
#[derive(Clone, Debug)]
pub struct SharedGpu {
    pub board: String,
    /// One entry for each of the other endpoint's targets that reported it.
    pub during: Vec<TimeRange>,
    pub their_prices: PriceList,
}

/// Everything besides measurements that an endpoint's cost depends on.
#[derive(Clone, Debug, Default)]
pub struct Tariff {
    pub prices: PriceList,
    pub shared_gpus: Vec<SharedGpu>,
}

/// Reads the counters of one group of a frame, step by step.
#[derive(Clone, Copy)]
pub struct Usage<'a>(pub &'a signal::Group);

impl<'a> Usage<'a> {
    pub fn counters(self, signal: Signal) -> impl Fn(usize) -> Option<CounterDelta> + 'a {
        let steps = self.0.series.get(&(signal, Label::default()));
        move |step| steps?.get(step)?.as_ref()?.as_counter().copied()
    }

    pub fn increases(self, signal: Signal) -> impl Fn(usize) -> Option<f64> + 'a {
        let counters = self.counters(signal);
        move |step| counters(step).map(|counter| counter.increase)
    }
}

/// The whole cost and the idle part of it, for each step. Each covers the time that was paid for.
#[derive(Clone, Debug)]
pub struct Costs {
    pub whole: Vec<Option<CounterDelta>>,
    pub idle: Vec<Option<CounterDelta>>,
}

impl Tariff {
    /// The steps' edges, and each moment between them at which the price of an hour may change.
    ///
    /// Under a price for GPUs, the idle cost is the GPUs' cost multiplied by the replicas' idle share.
    /// That product is taken for each hour of `stored`, so that it does not depend on the steps.
    pub fn cells(&self, edges: &[UnixMs], stored: TimeRange) -> Vec<UnixMs> {
        let (Some(&from), Some(&to)) = (edges.first(), edges.last()) else { return Vec::new() };
        let mut cuts: Vec<UnixMs> = self.prices.starts().collect();
        for shared in &self.shared_gpus {
            cuts.extend(shared.their_prices.starts());
            cuts.extend(shared.during.iter().flat_map(|during| [during.from, during.to]));
        }
        if self.prices.has_gpu_price() {
            let first = from.max(stored.from).floor(Millis::HOUR);
            let hours = std::iter::successors(Some(first), |hour| Some(*hour + Millis::HOUR));
            cuts.extend(hours.take_while(|hour| *hour < to.min(stored.to)));
        }
        cuts.retain(|cut| from < *cut && *cut < to);
        cuts.extend(edges);
        cuts.sort_unstable();
        cuts.dedup();
        cuts
    }

    /// `endpoint` has a value for each cell. So has each of `gpus`, which are needed only if some are shared.
    pub fn costs(&self, cells: &[UnixMs], endpoint: Usage<'_>, gpus: &[signal::Group]) -> Costs {
        let (replica_time, gpu_time) =
            (endpoint.counters(Signal::ReplicaMs), endpoint.counters(Signal::GpuMs));
        let idle_ms = endpoint.increases(Signal::IdleMs);
        let count = cells.len().saturating_sub(1);
        let mut costs = Costs { whole: vec![None; count], idle: vec![None; count] };
        for (cell, &start) in cells[..count].iter().enumerate() {
            let (time, per_hour) = match self.prices.rate_at(start) {
                None => continue,
                Some(Rate::PerReplicaHour(amount)) => (replica_time(cell), amount),
                Some(Rate::PerGpuHour(amount)) => {
                    let paid_by_others = self.gpu_ms_paid_by_others(gpus, cell, start);
                    let ours = |time: CounterDelta| CounterDelta {
                        increase: time.increase - paid_by_others,
                        ..time
                    };
                    (gpu_time(cell).map(ours), amount)
                }
            };
            costs.whole[cell] = time.map(|time| scaled(time, per_hour / MS_PER_HOUR));
            let idle_share = share(idle_ms(cell), replica_time(cell).map(|time| time.increase));
            costs.idle[cell] = costs.whole[cell].zip(idle_share).map(|(cost, idle)| scaled(cost, idle));
        }
        costs
    }

    /// A GPU is paid for in equal parts by the endpoints that report it and have a price for GPUs.
    fn gpu_ms_paid_by_others(&self, gpus: &[signal::Group], cell: usize, start: UnixMs) -> f64 {
        let of_gpu = |gpu: &signal::Group| {
            let pays = |shared: &&SharedGpu| {
                shared.board == Part::board_of(&gpu.key)
                    && shared.during.iter().any(|during| during.contains(start))
                    && matches!(shared.their_prices.rate_at(start), Some(Rate::PerGpuHour(_)))
            };
            let others = self.shared_gpus.iter().filter(pays).count() as f64;
            Some(Usage(gpu).increases(Signal::GpuMs)(cell)? * others / (others + 1.0))
        };
        gpus.iter().filter_map(of_gpu).sum()
    }
}

impl Costs {
    /// Adds up cells into the steps that hold them.
    pub fn in_steps(&self, cells: &[UnixMs], edges: &[UnixMs]) -> Self {
        let added = |costs: &[Option<CounterDelta>]| {
            let mut steps = vec![None::<CounterDelta>; edges.len().saturating_sub(1)];
            for (start, cost) in cells.iter().zip(costs) {
                if let Some(cost) = cost {
                    steps[edges.partition_point(|edge| edge <= start) - 1]
                        .get_or_insert_default()
                        .merge(cost);
                }
            }
            steps
        };
        Self { whole: added(&self.whole), idle: added(&self.idle) }
    }

    /// The part of the endpoint's costs that falls to one replica, model or GPU, by its share of the
    /// `time` signal. `correction` scales each step's share.
    pub fn part_of(
        &self,
        time: Signal,
        part: Usage<'_>,
        endpoint: Usage<'_>,
        correction: impl Fn(usize) -> f64,
    ) -> Self {
        let divided = |costs: &[Option<CounterDelta>], time: Signal| {
            let (ours, all) = (part.increases(time), endpoint.increases(time));
            let of_step = |(step, cost): (usize, &Option<CounterDelta>)| {
                Some(scaled((*cost)?, share(ours(step), all(step))? * correction(step)))
            };
            costs.iter().enumerate().map(of_step).collect()
        };
        let idle_time = if time == Signal::ReplicaMs { Signal::IdleMs } else { time };
        Self { whole: divided(&self.whole, time), idle: divided(&self.idle, idle_time) }
    }

    /// Each model is given the whole time of every replica that serves it, so the time of a replica
    /// with several models counts more than once. This factor corrects a model's share of that time in
    /// such a step to its share of the weighted tokens, or to an equal share if there were none.
    pub fn model_correction(model: &str, models: &[signal::Group], endpoint: Usage<'_>, step: usize) -> f64 {
        let value = |group: &signal::Group, signal| Usage(group).increases(signal)(step).unwrap_or(0.0);
        let time = |group: &signal::Group| value(group, Signal::ReplicaMs);
        let tokens = |group: &signal::Group| {
            weighted_tokens(value(group, Signal::PromptTokens), value(group, Signal::OutputTokens))
        };
        let served = || models.iter().filter(|group| time(group) > 0.0);
        let (real_time, counted_time) =
            (value(endpoint.0, Signal::ReplicaMs), served().map(time).sum::<f64>());
        let all_tokens: f64 = served().map(tokens).sum();
        match served().find(|group| group.key == model) {
            Some(_) if counted_time <= real_time => 1.0,
            Some(ours) if all_tokens > 0.0 => tokens(ours) / all_tokens * real_time / time(ours),
            Some(_) => real_time / counted_time,
            None => 1.0,
        }
    }

    /// Adds the costs that were asked for to a group, as the series of `Cost` and `IdleCost`.
    pub fn add_to(self, group: &mut signal::Group, wanted: &[Signal]) {
        for (signal, costs) in [(Signal::Cost, self.whole), (Signal::IdleCost, self.idle)] {
            if wanted.contains(&signal) && costs.iter().any(Option::is_some) {
                let steps = costs.into_iter().map(|cost| cost.map(Value::Counter)).collect();
                group.series.insert((signal, Label::default()), steps);
            }
        }
    }
}

fn scaled(counter: CounterDelta, factor: f64) -> CounterDelta {
    CounterDelta { increase: counter.increase * factor, ..counter }
}

/// Zero divided by zero counts as zero here, so that a replica's idle cost is zero when nothing was idle.
fn share(part: Option<f64>, whole: Option<f64>) -> Option<f64> {
    let (part, whole) = (part?, whole?);
    Some(if whole > 0.0 { (part / whole).min(1.0) } else { 0.0 })
}
