//! Collects the values of a read's steps into the groups of a frame.

use std::collections::BTreeMap;

use super::plan::StepRun;
use super::promql::{group_label, stat};
use crate::remote::client::Series;
use crate::signal::{GaugeStats, Group, Label, Millis, Part, Read, Signal, Split, Value};

/// One series of the frame.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Output {
    group: String,
    pub signal: Signal,
    name: Label,
}

impl Output {
    /// Gives the output that a series of the store belongs to, or `None` if it is of no known signal.
    pub fn of(series: &Series, by: Option<Split>) -> Option<Self> {
        let signal = Signal::from_name(series.label("signal"))?;
        let group = by.map_or("", |split| series.label(group_label(split)));
        let name = if signal.part() == Part::Name { series.label("part") } else { "" };
        Some(Self { group: group.to_owned(), signal, name: name.into() })
    }
}

/// The figures of one output's gauge in one step.
#[derive(Clone, Copy, Default)]
pub struct Level {
    pub readings: Option<f64>,
    pub mean: Option<f64>,
    pub lowest: Option<f64>,
    pub highest: Option<f64>,
}

impl Level {
    pub fn value(self) -> Option<Value> {
        let (readings, mean) = (self.readings.filter(|readings| *readings >= 1.0)?, self.mean?);
        let (lowest, highest) = (self.lowest?.min(mean), self.highest?.max(mean));
        Some(Value::Gauge(GaugeStats::new(mean * readings, readings as u64, lowest, highest)))
    }
}

pub struct Answer {
    by: Option<Split>,
    steps: usize,
    values: BTreeMap<Output, Vec<Option<Value>>>,
    /// The gauges that the store combined, by output and step. Their figures arrive one at a time.
    levels: BTreeMap<Output, BTreeMap<usize, Level>>,
    /// The time in each step in which some replica certainly answered.
    alive: BTreeMap<usize, Millis>,
}

impl Answer {
    pub fn new(read: &Read) -> Self {
        Self {
            by: read.by,
            steps: read.edges.len().saturating_sub(1),
            values: BTreeMap::new(),
            levels: BTreeMap::new(),
            alive: BTreeMap::new(),
        }
    }

    /// Takes values with the indexes of their steps.
    pub fn add_values(&mut self, output: Output, values: impl Iterator<Item = (usize, Value)>) {
        let mut values = values.peekable();
        if values.peek().is_some() {
            let steps = self.values.entry(output).or_insert_with(|| vec![None; self.steps]);
            values.for_each(|(step, value)| steps[step] = Some(value));
        }
    }

    /// Takes a series from the answer to one of `QueryBuilder::combined`.
    pub fn add_combined(&mut self, run: StepRun, series: &Series) {
        let points = series
            .points()
            .filter_map(|point| Some((run.first_step + run.offset_ending(point.at)?, point.value)));
        let stat = series.label("stat");
        if stat == stat::ALIVE {
            self.alive.extend(points.map(|(step, seconds)| (step, Millis::from_seconds_f64(seconds))));
            return;
        }
        let Some(output) = Output::of(series, self.by) else { return };
        let steps = self.levels.entry(output).or_default();
        for (step, value) in points {
            let level = steps.entry(step).or_default();
            match stat {
                stat::READINGS => level.readings = Some(value),
                stat::MEAN => level.mean = Some(value),
                stat::LOWEST => level.lowest = Some(value),
                stat::HIGHEST => level.highest = Some(value),
                _ => {}
            }
        }
    }

    /// `of_fleet` says whether the read adds up several targets that give a signal.
    pub fn into_groups(mut self, of_fleet: impl Fn(Signal) -> bool) -> Vec<Group> {
        for (output, steps) in std::mem::take(&mut self.levels) {
            let values = steps.into_iter().filter_map(|(step, level)| Some((step, level.value()?)));
            self.add_values(output, values);
        }
        let mut groups: BTreeMap<String, Group> = BTreeMap::new();
        if self.by.is_none() {
            groups.insert(String::new(), Group::default());
        }
        for (Output { group: key, signal, name }, mut values) in self.values {
            if of_fleet(signal) {
                for (step, alive) in &self.alive {
                    if let Some(Value::Counter(count)) = &mut values[*step] {
                        count.covered = count.covered.max(*alive);
                    }
                }
            }
            let group = groups.entry(key.clone()).or_insert_with(|| Group { key, ..Group::default() });
            group.series.insert((signal, name), values);
        }
        groups.into_values().collect()
    }
}
