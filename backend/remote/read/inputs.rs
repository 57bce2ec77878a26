//! Works out a read's values from the points of single series. No I/O.
//!
//! PromQL needs three passes over a counter to find its exact increase, and more for a fleet's rate. Listing
//! the counter's points takes one pass, so the subtraction and the adding up are done here.

use std::collections::{BTreeMap, BTreeSet};

use super::answer::{Answer, Level, Output};
use super::cells;
use super::plan::Step;
use super::promql::QueryBuilder;
use crate::remote::client::{Labels, Point, Series};
use crate::remote::names::{self, Field};
use crate::signal::{
    Across, Bucket, CounterDelta, GaugeStats, Histogram, Kind, Millis, Part, Signal, Split, TimeRange,
    UnixMs, Value,
};

/// The labels in which the series of one input differ.
const FIELD_LABELS: [&str; 4] = ["__name__", "field", "above", "up_to"];

/// The order puts the inputs of an output together, and among them those that report one GPU.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct InputId {
    output: Output,
    part: String,
    labels: Labels,
}

/// One signal of one model and part, in one run of one target. It holds the points of each field in the
/// order of their times, and those of a gauge under `None`.
#[derive(Default)]
struct Input(BTreeMap<Option<Field>, Vec<Point>>);

pub struct Inputs {
    by: Option<Split>,
    inputs: BTreeMap<InputId, Input>,
}

impl Inputs {
    pub fn new(by: Option<Split>) -> Self {
        Self { by, inputs: BTreeMap::new() }
    }

    /// The points must be in the order of their times.
    pub fn add(&mut self, series: &Series, points: impl Iterator<Item = Point>) {
        let Some((id, field)) = self.identify(series) else { return };
        let mut points: Vec<Point> = points.collect();
        // VictoriaMetrics keeps both copies of a sample that was sent twice.
        points.dedup_by_key(|point| point.at);
        self.inputs.entry(id).or_default().0.insert(field, points);
    }

    /// Gives each series' target and signal, and the time of its first point.
    pub fn beginnings(&self) -> Vec<(&str, Signal, UnixMs)> {
        let mut all = Vec::new();
        for (id, input) in &self.inputs {
            let target = id.labels.get("target").map_or("", String::as_str);
            for first in input.0.values().filter_map(|points| points.first()) {
                all.push((target, id.output.signal, first.at));
            }
        }
        all
    }

    /// If the series' first point lies in `step`, gives it the value from which it rose in that step.
    pub fn add_old_value(&mut self, series: &Series, step: TimeRange, value: f64) {
        let Some((id, field)) = self.identify(series) else { return };
        if let Some(points) = self.inputs.get_mut(&id).and_then(|input| input.0.get_mut(&field))
            && points.first().is_some_and(|first| step.contains(first.at))
        {
            points.insert(0, Point { at: step.from - Millis(1), value });
        }
    }

    pub fn add_to(&self, answer: &mut Answer, steps: &[Step], builder: &QueryBuilder<'_>) {
        let all: Vec<(&InputId, &Input)> = self.inputs.iter().collect();
        for inputs in all.chunk_by(|one, next| one.0.output == next.0.output) {
            let output = inputs[0].0.output.clone();
            let combination = Combination {
                signal: output.signal,
                inputs,
                fields: inputs.iter().flat_map(|(_, input)| input.0.keys().flatten().copied()).collect(),
                of_fleet: builder.is_of_fleet(output.signal),
                scrape_interval: builder.scrape_interval,
            };
            let values = steps.iter().filter_map(|step| Some((step.index, combination.value(step.range)?)));
            answer.add_values(output, values);
        }
    }

    fn identify(&self, series: &Series) -> Option<(InputId, Option<Field>)> {
        let field = match series.label("field") {
            names::LEVEL => None,
            label => Some(Field::from_labels(label, series.label("above"), series.label("up_to"))?),
        };
        let mut labels = series.metric.clone();
        labels.retain(|name, _| !FIELD_LABELS.contains(&name.as_str()));
        let (output, part) = (Output::of(series, self.by)?, series.label("part").to_owned());
        Some((InputId { output, part, labels }, field))
    }
}

impl Input {
    /// Gives a field's points before the range, and those within it.
    fn split(&self, field: Option<Field>, range: TimeRange) -> (&[Point], &[Point]) {
        let points: &[Point] = self.0.get(&field).map(Vec::as_slice).unwrap_or_default();
        let (before, rest) = points.split_at(points.partition_point(|point| point.at < range.from));
        (before, &rest[..rest.partition_point(|point| point.at < range.to)])
    }

    /// A counter's last value in the step, less its last one before it. A counter with none before begins in
    /// the step with its old value: see `names::LOOKBACK`.
    fn rise(&self, field: Field, step: TimeRange) -> Option<f64> {
        let (before, within) = self.split(Some(field), step);
        Some(within.last()?.value - before.last().or(within.first())?.value)
    }

    fn readings(&self, range: TimeRange) -> Option<GaugeStats> {
        stats_of(self.split(None, range).1.iter().map(|point| point.value))
    }
}

/// One figure of some readings, such as their mean.
type Figure = fn(&GaugeStats) -> f64;

/// The inputs of one output.
struct Combination<'a> {
    signal: Signal,
    inputs: &'a [(&'a InputId, &'a Input)],
    /// Every field that any of them has.
    fields: BTreeSet<Field>,
    /// They are of several targets, which need not be scraped together nor live equally long.
    of_fleet: bool,
    scrape_interval: Millis,
}

impl Combination<'_> {
    fn value(&self, step: TimeRange) -> Option<Value> {
        match self.signal.kind() {
            Kind::Counter => self.count(step),
            Kind::Gauge => self.level(step).value(),
            Kind::Histogram => self.distribution(step),
        }
    }

    /// Its rate is the sum of the replicas' rates, unless they followed one another within the step.
    fn count(&self, step: TimeRange) -> Option<Value> {
        let increase = self.rise(Field::Total, step);
        let longest_s =
            self.combine(Across::Highest, |input| input.rise(Field::Covered, step)).unwrap_or(0.0);
        let rate = self.combine(Across::Add, |input| {
            let covered_s = input.rise(Field::Covered, step).filter(|seconds| *seconds > 0.0)?;
            Some(input.rise(Field::Total, step)? / covered_s)
        });
        let side_by_side_s = rate.filter(|rate| *rate > 0.0).map_or(longest_s, |rate| increase / rate);
        let covered = Millis::from_seconds_f64(side_by_side_s).max(self.alive(step));
        (longest_s > 0.0 || increase != 0.0).then_some(Value::Counter(CounterDelta { increase, covered }))
    }

    /// The time in the step in which some replica was certainly scraped. Where there is only one point for
    /// each step this is zero, and the store gives it as `stat::ALIVE`.
    fn alive(&self, step: TimeRange) -> Millis {
        let Some(cell) = self.cell(step) else { return Millis::ZERO };
        let range = TimeRange::new(step.from.floor(cell), step.to.floor(cell));
        let points = self.inputs.iter().flat_map(|(_, input)| input.split(Some(Field::Covered), range).1);
        let scraped: BTreeSet<UnixMs> = points.map(|point| point.at.floor(cell)).collect();
        cell * (scraped.len() as i64 - cells::END_CELLS).max(0)
    }

    fn distribution(&self, step: TimeRange) -> Option<Value> {
        let sum = (self.rise(Field::Unsummed, step) == 0.0).then(|| self.rise(Field::Sum, step));
        let mut histogram = Histogram { buckets: Vec::new(), sum };
        for &field in &self.fields {
            if let Field::Between(low, high) = field {
                let count = self.rise(field, step).round() as u64;
                histogram.add_bucket(Bucket { low: f64::from_bits(low), high: f64::from_bits(high), count });
            }
        }
        let measured = self.rise(Field::Readings, step) > 0.0 || histogram.count() > 0;
        measured.then_some(Value::Histogram(histogram))
    }

    /// It must agree with `promql::Terms::levels`, which has the store do the same for a long read.
    fn level(&self, step: TimeRange) -> Level {
        let highest: Figure = |stats| stats.highest;
        let peak = if self.signal.has_peak() { self.over_cells(highest, step) } else { None };
        Level {
            readings: self.combine(Across::Highest, |input| Some(input.readings(step)?.readings as f64)),
            mean: self.over_cells(GaugeStats::mean, step).or_else(|| self.over(GaugeStats::mean, step)),
            lowest: self.over(|stats| stats.lowest, step),
            highest: peak.or_else(|| self.over(highest, step)),
        }
    }

    /// Combines the figure of each input's readings in the window.
    fn over(&self, figure: Figure, window: TimeRange) -> Option<f64> {
        let lifetime = cells::reading_lifetime(self.scrape_interval);
        self.combine(self.signal.across(), |input| match input.readings(window) {
            Some(readings) => Some(figure(&readings)),
            None if self.of_fleet => {
                let (_, recent) = input.split(None, TimeRange::new(window.to - lifetime, window.to));
                recent.last().map(|point| point.value)
            }
            None => None,
        })
    }

    /// Gives the figure of the combined values of the cells that end in the step.
    fn over_cells(&self, figure: Figure, step: TimeRange) -> Option<f64> {
        let cell = self.cell(step)?;
        let starts = std::iter::successors(Some(step.from.floor(cell)), |start| Some(*start + cell));
        let windows = starts.map(|start| TimeRange::new(start, start + cell));
        let values =
            windows.take_while(|window| window.to <= step.to).filter_map(|window| self.over(figure, window));
        Some(figure(&stats_of(values)?))
    }

    fn cell(&self, step: TimeRange) -> Option<Millis> {
        cells::width(self.scrape_interval, Millis::ZERO, step.length()).filter(|_| self.of_fleet)
    }

    fn rise(&self, field: Field, step: TimeRange) -> f64 {
        self.combine(Across::Add, |input| input.rise(field, step)).unwrap_or(0.0)
    }

    /// Gives `None` if no input has a number.
    fn combine(&self, across: Across, number: impl Fn(&Input) -> Option<f64>) -> Option<f64> {
        // Two targets that report one GPU report one thing.
        let of_gpus = self.signal.part() == Part::Gpu;
        let things = self.inputs.chunk_by(|one, next| of_gpus && one.0.part == next.0.part);
        let numbers = things
            .filter_map(|reports| reports.iter().filter_map(|report| number(report.1)).reduce(f64::max));
        let all = stats_of(numbers)?;
        Some(match across {
            Across::Add => all.sum,
            Across::Average => all.mean(),
            Across::Highest => all.highest,
        })
    }
}

fn stats_of(numbers: impl Iterator<Item = f64>) -> Option<GaugeStats> {
    numbers.map(GaugeStats::of).reduce(|mut all, next| {
        all.merge(&next);
        all
    })
}
