//! Cuts a read's steps into runs that one query can answer.

use crate::signal::{Millis, TimeRange, UnixMs};

/// Prometheus refuses a query of more than 11,000 steps.
const MAX_STEPS: usize = 10_000;

/// In a range query of steps under a minute, VictoriaMetrics replaces the last 30 s by older
/// values. It leaves a query for one moment alone.
const UNSETTLED: Millis = Millis::seconds(40);

/// Neighbouring steps of one width.
#[derive(Clone, Copy, Debug)]
pub struct StepRun {
    pub first_step: usize,
    pub steps: usize,
    pub from: UnixMs,
    pub width: Millis,
}

impl StepRun {
    /// Steps are cut down to `stored`, outside which there is nothing to find.
    pub fn cover(edges: &[UnixMs], stored: TimeRange, now: UnixMs) -> Vec<Self> {
        let mut runs: Vec<Self> = Vec::new();
        for (index, [from, to]) in edges.array_windows().enumerate() {
            let step = TimeRange::new(stored.from.max(*from), stored.to.min(*to));
            let width = step.length();
            if width <= Millis::ZERO {
                continue;
            }
            let settled = width >= Millis::MINUTE || step.to < now - UNSETTLED;
            match runs.last_mut() {
                Some(last) if last.width == width && last.steps < MAX_STEPS && settled => last.steps += 1,
                _ => runs.push(Self { first_step: index, steps: 1, from: step.from, width }),
            }
        }
        runs
    }

    pub fn length(self) -> Millis {
        self.width * self.steps as i64
    }

    /// A step is evaluated at its end.
    pub fn step_ending(self, end: UnixMs) -> Option<usize> {
        if self.steps == 1 {
            return Some(self.first_step);
        }
        let whole_steps = (end - self.from + Millis(self.width.0 / 2)).0 / self.width.0;
        let offset =
            usize::try_from(whole_steps).ok()?.checked_sub(1).filter(|offset| *offset < self.steps)?;
        Some(self.first_step + offset)
    }
}
