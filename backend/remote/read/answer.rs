//! Turns the remote store's answers into a frame.

use std::collections::BTreeMap;

use super::promql::{group_label, stat};
use super::step_run::StepRun;
use crate::remote::client::Series;
use crate::remote::names::Field;
use crate::signal::{
    Bucket, CounterDelta, GaugeStats, Group, Histogram, Kind, Label, Millis, Part, Read, Signal, Value,
};

/// Everything that the store said of one series in one step.
#[derive(Clone, Default)]
struct Stats {
    rise: f64,
    rate: f64,
    covered_s: f64,
    readings: f64,
    mean: Option<f64>,
    lowest: Option<f64>,
    highest: Option<f64>,
    sum: f64,
    has_unsummed: bool,
    observations: Histogram,
}

pub struct Answer<'a> {
    read: &'a Read,
    /// By group, signal and name, and then by step.
    series: BTreeMap<(String, Signal, Label), BTreeMap<usize, Stats>>,
    alive_s: BTreeMap<usize, f64>,
}

impl<'a> Answer<'a> {
    pub fn new(read: &'a Read) -> Self {
        Self { read, series: BTreeMap::new(), alive_s: BTreeMap::new() }
    }

    pub fn add(&mut self, run: StepRun, series: &Series) {
        let points = series.points().filter_map(|point| Some((run.step_ending(point.at)?, point.value)));
        if series.label("stat") == stat::ALIVE {
            return self.alive_s.extend(points);
        }
        let Some(signal) = Signal::from_name(series.label("signal")) else { return };
        let group = self.read.by.map_or("", |split| series.label(group_label(split)));
        let name = if signal.part() == Part::Name { series.label("part") } else { "" };
        let steps = self.series.entry((group.to_owned(), signal, name.into())).or_default();
        let (stat, field) = (series.label("stat"), series.label("field"));
        let edges = series.label("above").parse().ok().zip(series.label("up_to").parse().ok());
        for (step, value) in points {
            steps.entry(step).or_default().set(stat, field, edges, value);
        }
    }

    /// `of_fleet` says whether the read adds up several targets that give a signal.
    pub fn into_groups(self, of_fleet: impl Fn(Signal) -> bool) -> Vec<Group> {
        let mut groups: BTreeMap<String, Group> = BTreeMap::new();
        if self.read.by.is_none() {
            groups.insert(String::new(), Group::default());
        }
        for ((key, signal, name), steps) in self.series {
            let mut values = vec![None; self.read.edges.len().saturating_sub(1)];
            let of_fleet = of_fleet(signal);
            for (step, stats) in steps {
                let alive_s = self.alive_s.get(&step).copied().filter(|_| of_fleet).unwrap_or_default();
                values[step] = match signal.kind() {
                    Kind::Counter => stats.count(alive_s),
                    Kind::Gauge => stats.level(),
                    Kind::Histogram => stats.distribution(),
                };
            }
            if values.iter().any(Option::is_some) {
                let group = groups.entry(key.clone()).or_insert_with(|| Group { key, ..Group::default() });
                group.series.insert((signal, name), values);
            }
        }
        groups.into_values().collect()
    }
}

impl Stats {
    fn set(&mut self, stat: &str, field: &str, edges: Option<(f64, f64)>, value: f64) {
        match (stat, edges) {
            (stat::RISE, Some((low, high))) => {
                self.observations.add_bucket(Bucket { low, high, count: value.round() as u64 });
            }
            (stat::RISE, None) if field == Field::Sum.label() => self.sum = value,
            (stat::RISE, None) if field == Field::Unsummed.label() => self.has_unsummed = true,
            (stat::RISE, None) if field == Field::Readings.label() => self.readings = value,
            (stat::RISE, None) => self.rise = value,
            (stat::RATE, _) => self.rate = value,
            (stat::COVERED, _) => self.covered_s = value,
            (stat::READINGS, _) => self.readings = value,
            (stat::MEAN, _) => self.mean = Some(value),
            (stat::LOWEST, _) => self.lowest = Some(value),
            (stat::HIGHEST, _) => self.highest = Some(value),
            _ => {}
        }
    }

    /// Its rate is the sum of the replicas' rates, unless they followed one another within the step.
    fn count(&self, alive_s: f64) -> Option<Value> {
        let side_by_side_s = if self.rate > 0.0 { self.rise / self.rate } else { self.covered_s };
        let covered = Millis::from_seconds_f64(side_by_side_s.max(alive_s));
        (self.covered_s > 0.0 || self.rise != 0.0)
            .then_some(Value::Counter(CounterDelta { increase: self.rise, covered }))
    }

    fn level(&self) -> Option<Value> {
        let mean = self.mean.filter(|_| self.readings >= 1.0)?;
        Some(Value::Gauge(GaugeStats::new(
            mean * self.readings,
            self.readings as u64,
            self.lowest?.min(mean),
            self.highest?.max(mean),
        )))
    }

    fn distribution(self) -> Option<Value> {
        let measured = self.readings > 0.0 || self.observations.count() > 0;
        let sum = (!self.has_unsummed).then_some(self.sum);
        measured.then_some(Value::Histogram(Histogram { sum, ..self.observations }))
    }
}
