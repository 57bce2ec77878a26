//! Decides how each step of a read is asked for, and how much one query may ask.

use crate::signal::{Millis, TimeRange, UnixMs};

/// Prometheus refuses a query of more than 11,000 steps.
const MAX_STEPS: usize = 10_000;

/// A read of at most this many scrapes, and at most this long, is worked out from the samples themselves.
/// The second limit is for an endpoint that was once scraped more often than it is now.
const MAX_SAMPLED_SCRAPES: usize = 150;
const MAX_SAMPLED_TIME: Millis = Millis::minutes(15);

/// These bound an answer that lists single series. The first counts points, times targets, times signals.
/// The second is for a target with thousands of narrow buckets.
const MAX_POINTS: usize = 200_000;
const MAX_POINTS_PER_SERIES: usize = 400;

/// In a range query of steps under a minute, VictoriaMetrics replaces the last 30 s by older values.
const UNSETTLED: Millis = Millis::seconds(40);

#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// Its place among the read's steps.
    pub index: usize,
    pub range: TimeRange,
}

/// Neighbouring steps of one width, which one range query can answer.
#[derive(Clone, Copy, Debug)]
pub struct StepRun {
    pub first_step: usize,
    pub steps: usize,
    pub from: UnixMs,
    pub width: Millis,
}

pub struct Plan {
    /// The steps in which the store merges the samples.
    pub runs: Vec<StepRun>,
    /// The steps whose samples are fetched: all those of a short read, and the newest of a long one.
    pub sampled: Vec<Step>,
    targets: usize,
}

impl Plan {
    /// Steps are cut down to `stored`, outside which there is nothing to find. `targets` is how many the
    /// read may touch.
    pub fn new(
        edges: &[UnixMs],
        stored: TimeRange,
        now: UnixMs,
        scrape_interval: Millis,
        targets: usize,
    ) -> Self {
        let mut plan = Self { runs: Vec::new(), sampled: Vec::new(), targets: targets.max(1) };
        let mut steps = Vec::new();
        for (index, [from, to]) in edges.array_windows().enumerate() {
            let range = TimeRange::new(stored.from.max(*from), stored.to.min(*to));
            if range.length() > Millis::ZERO {
                steps.push(Step { index, range });
            }
        }
        let scrapes = MAX_SAMPLED_SCRAPES.min(plan.points_per_series());
        let longest = MAX_SAMPLED_TIME.min(scrape_interval * scrapes as i64);
        let is_short = span_of(&steps).is_none_or(|span| span.length() <= longest);
        let is_sampled = |step: &Step| {
            is_short || (step.range.length() < Millis::MINUTE && step.range.to >= now - UNSETTLED)
        };
        let first_sampled = steps.iter().position(is_sampled).unwrap_or(steps.len());
        plan.sampled = steps.split_off(first_sampled);
        for Step { index, range } in steps {
            let width = range.length();
            match plan.runs.last_mut() {
                Some(last) if last.width == width && last.steps < MAX_STEPS => last.steps += 1,
                _ => plan.runs.push(StepRun { first_step: index, steps: 1, from: range.from, width }),
            }
        }
        plan
    }

    /// The most steps for which one query may list single series.
    pub fn points_per_series(&self) -> usize {
        (MAX_POINTS / self.targets).clamp(1, MAX_POINTS_PER_SERIES)
    }

    /// How many signals one query may list, if each of their series has this many points.
    pub fn signals_per_query(&self, points: usize) -> usize {
        (MAX_POINTS / self.targets / points.max(1)).max(1)
    }
}

/// Gives the time from the start of the first step to the end of the last.
pub fn span_of(steps: &[Step]) -> Option<TimeRange> {
    Some(TimeRange::new(steps.first()?.range.from, steps.last()?.range.to))
}

impl StepRun {
    pub fn length(self) -> Millis {
        self.width * self.steps as i64
    }

    pub fn each_step(self) -> impl Iterator<Item = Step> {
        (0..self.steps).map(move |offset| {
            let from = self.from + self.width * offset as i64;
            Step { index: self.first_step + offset, range: TimeRange::new(from, from + self.width) }
        })
    }

    /// Gives so many of its steps, from the one at `offset`.
    pub fn part(self, offset: usize, steps: usize) -> Self {
        Self {
            first_step: self.first_step + offset,
            steps: steps.min(self.steps - offset),
            from: self.from + self.width * offset as i64,
            width: self.width,
        }
    }

    /// Gives the edge of a step that a point in an answer belongs to. A store may round the point's time.
    pub fn edge_near(self, at: UnixMs) -> UnixMs {
        self.from + self.width * (at - self.from + Millis(self.width.0 / 2)).0.div_euclid(self.width.0)
    }

    /// Gives the offset within the run of the step that ends at about this time.
    pub fn offset_ending(self, end: UnixMs) -> Option<usize> {
        let whole_steps = (self.edge_near(end) - self.from).0 / self.width.0;
        usize::try_from(whole_steps - 1).ok().filter(|offset| *offset < self.steps)
    }
}
