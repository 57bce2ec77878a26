//! Requests queue, and for long enough to matter.

use serde::{Deserialize, Serialize};

use super::{Finding, Scene, Verdict, sentences};
use crate::diagnose::rolling::{Fraction, Streak, Window, ratio, sums};
use crate::diagnose::{Evidence, Severity};
use crate::signal::UnixMs;
use crate::text;

/// Below this much KV cache in use, a flat running count means that the slots are the limit.
const MEMORY_IS_FREE: f64 = 0.8;
const MEMORY_IS_FULL: f64 = 0.9;

sums! {
    /// Gauges are multiplied by the seconds they stand for.
    struct Load { seconds, seconds_without_queue, waiting, running, running_squared, kv_usage, arrived, finished, }
}

impl Load {
    fn of(scene: &Scene<'_>, waiting: f64) -> Self {
        let (reading, seconds) = (scene.reading, scene.moment.elapsed.as_seconds());
        let running = reading.running.map_or(0.0, |running| running.mean());
        let sometimes_empty = reading.queued.is_some_and(|queued| queued.lowest <= 0.0);
        let empty_share = if sometimes_empty { 0.5 } else { 0.0 };
        Self {
            seconds,
            seconds_without_queue: seconds * if waiting > 0.0 { empty_share } else { 1.0 },
            waiting: waiting * seconds,
            running: running * seconds,
            running_squared: running * running * seconds,
            kv_usage: reading.kv_usage.map_or(0.0, |usage| usage.mean() * seconds),
            arrived: reading.arrived.unwrap_or(0.0),
            finished: reading.finished(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Saturation {
    queueing: Streak,
    recent: Window<Load>,
    calm: Streak,
    calm_wait: Fraction,
}

impl Saturation {
    /// A queue that builds behind a stall or in a batch service is `excused`.
    pub fn observe(&mut self, scene: &Scene<'_>, excused: bool) -> Verdict {
        let (moment, limits) = (&scene.moment, &scene.thresholds.saturation);
        let Some(waiting) = scene.reading.waiting() else { return Verdict::Quiet };
        let load = Load::of(scene, waiting);

        // By Little's law, the mean wait is the time spent waiting over the requests that got through.
        self.calm_wait += Fraction { part: load.waiting, whole: load.finished };
        let is_calm = self.calm_wait.part <= self.calm_wait.whole * limits.wait.as_seconds() / 2.0;
        self.calm.track(moment, is_calm);
        if !is_calm || self.calm.lasted(limits.clear_after * 2).is_some() {
            self.calm_wait = Fraction::default();
        }

        if moment.after_gap || excused || self.queueing.since().is_none() && waiting <= 0.0 {
            self.forget();
            return Verdict::clears_if(self.calm.lasted(limits.clear_after));
        }
        self.queueing.track(moment, true);
        self.recent.add(moment, limits.after, load);
        let recent = self.recent.total();
        if recent.seconds_without_queue > (1.0 - limits.queued_ratio) * limits.after.as_seconds() {
            self.forget();
        }
        let waits_long = recent.waiting > recent.finished * limits.wait.as_seconds();
        match self.queueing.lasted(limits.after) {
            Some(since) if waits_long && waiting > 0.0 => {
                (self.calm, self.calm_wait) = Default::default();
                Verdict::Fires(finding(scene, since, &recent))
            }
            _ => Verdict::clears_if(self.calm.lasted(limits.clear_after)),
        }
    }

    fn forget(&mut self) {
        self.queueing = Streak::default();
        self.recent.clear();
    }
}

enum Limit {
    Slots,
    Memory,
    Compute,
}

fn finding(scene: &Scene<'_>, since: UnixMs, load: &Load) -> Finding {
    let reading = scene.reading;
    let mean = *load * (1.0 / load.seconds);
    let kv_usage = reading.kv_usage.map(|_| mean.kv_usage);
    let (arrived, completed) =
        (reading.arrived.map(|_| mean.arrived), reading.completed.map(|_| mean.finished));
    let wait = completed.and_then(|completed| ratio(mean.waiting, completed));
    let spread = (mean.running_squared - mean.running.powi(2)).max(0.0).sqrt();
    let is_flat = mean.running >= 0.5 && spread <= 0.1 * mean.running;
    let limit = match kv_usage.unwrap_or(0.0) {
        usage if usage >= MEMORY_IS_FULL => Limit::Memory,
        usage if usage < MEMORY_IS_FREE && is_flat => Limit::Slots,
        _ => Limit::Compute,
    };

    let queue = format!(
        "Requests queue, {} at a time{}.",
        text::number(mean.waiting),
        wait.map(|wait| format!(", for about {} each", text::seconds(wait))).unwrap_or_default()
    );
    let rates = arrived.zip(completed).map(|(arrived, completed)| {
        format!("{} requests/s arrive and {} complete.", text::number(arrived), text::number(completed))
    });
    let running = text::number(mean.running.round());
    let busy = match limit {
        Limit::Slots if running == "1" => "The only slot is busy".to_owned(),
        Limit::Slots => format!("All {running} slots are busy"),
        Limit::Memory | Limit::Compute => format!("About {running} run at once"),
    };
    let cache = kv_usage.map(|usage| format!(" and the KV cache is {} full", text::percent(usage)));
    let capacity = format!("{busy}{}.", cache.unwrap_or_default());
    let remedies = &scene.engine.remedies;
    let (limit_name, remedy) = match limit {
        Limit::Slots => ("slots", remedies.slots_full),
        Limit::Memory => ("memory", remedies.kv_cache_full),
        Limit::Compute => ("compute", "Add replicas: neither slots nor memory are the limit."),
    };
    Finding {
        since,
        severity: Severity::Warning,
        // The queue's worst growth tells more than its greatest length, when it has stopped growing.
        weight: mean.waiting * ratio(mean.arrived, mean.finished).unwrap_or(1.0).max(0.1).powi(2),
        summary: sentences([queue.as_str(), rates.as_deref().unwrap_or_default(), &capacity]),
        evidence: Evidence::default()
            .number("queued", mean.waiting)
            .number("wait_s", wait)
            .number("arrived_per_s", arrived)
            .number("completed_per_s", completed)
            .number("running", mean.running)
            .number("kv_cache_usage", kv_usage)
            .text("limit", limit_name),
        remedy: sentences([remedy, remedies.shed_load]),
    }
}
