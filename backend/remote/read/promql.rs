//! Writes a read as PromQL. The store merges over time and over replicas, so an answer's size follows the
//! steps asked for, not the samples or the fleet.
//!
//! Every expression is evaluated at a step's end and looks back from one millisecond before it,
//! which makes the step `from <= t < to`.

use std::collections::BTreeMap;

use super::step_run::StepRun;
use crate::remote::client::{quote, quote_any};
use crate::remote::names::{self, Field};
use crate::signal::{Across, Kind, Millis, Part, Read, Signal, Split};

/// VictoriaMetrics refuses a query over 16 KiB.
const MAX_QUERY_BYTES: usize = 12_000;

/// The most cells in which replicas are combined before the cells are merged over time.
/// VictoriaMetrics refuses more than 30,000, and only a peak needs that many.
const MAX_CELLS_FOR_PEAKS: i64 = 20_000;
const MAX_CELLS: i64 = 1000;
const CELL_WIDTHS_S: [i64; 13] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 21_600];

/// The values of the `stat` label, by which the expressions of one query are told apart.
pub mod stat {
    pub const RISE: &str = "rise";
    pub const RATE: &str = "rate";
    pub const COVERED: &str = "covered";
    pub const MEAN: &str = "mean";
    pub const LOWEST: &str = "lowest";
    pub const HIGHEST: &str = "highest";
    pub const READINGS: &str = "readings";
    /// Seconds of the step in which some replica certainly answered.
    pub const ALIVE: &str = "alive";
}

/// Signals that the same expressions serve.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Family {
    shape: Shape,
    of_gpus: bool,
    models: ModelFilter,
    /// Several targets give them, which need not be scraped together nor live equally long.
    of_fleet: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shape {
    Counter,
    Histogram,
    Gauge { across: &'static str, with_peak: bool },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ModelFilter {
    Ignored,
    /// The state of a target with several models is that of each.
    OrUnnamed,
    Exact,
}

pub struct QueryBuilder<'a> {
    endpoint: &'a str,
    read: &'a Read,
    scrape_interval: Millis,
    families: BTreeMap<Family, Vec<Signal>>,
}

impl<'a> QueryBuilder<'a> {
    /// `of_fleet` says whether the read adds up several targets that give a signal.
    pub fn new(
        endpoint: &'a str,
        read: &'a Read,
        scrape_interval: Millis,
        of_fleet: impl Fn(Signal) -> bool,
    ) -> Self {
        let mut families: BTreeMap<Family, Vec<Signal>> = BTreeMap::new();
        for &signal in &read.signals {
            let has_group = match read.by {
                Some(Split::Gpu) => signal.part() == Part::Gpu,
                Some(Split::Model) => !signal.describes_machine(),
                Some(Split::Replica | Split::Role) | None => true,
            };
            if has_group {
                families.entry(Family::of(signal, of_fleet(signal), read)).or_default().push(signal);
            }
        }
        Self { endpoint, read, scrape_interval, families }
    }

    pub fn queries(&self, run: StepRun) -> Vec<String> {
        let mut parts = Vec::new();
        for (family, signals) in &self.families {
            let terms = Terms { builder: self, family: *family, signals, run };
            match family.shape {
                Shape::Counter => parts.extend(terms.counts()),
                Shape::Histogram => parts.push(terms.distributions()),
                Shape::Gauge { across, with_peak } => parts.extend(terms.levels(across, with_peak)),
            }
        }
        if self.families.keys().any(|family| family.of_fleet && family.shape == Shape::Counter) {
            parts.extend(self.alive(run));
        }
        let mut queries: Vec<String> = Vec::new();
        for (stat, expression) in parts {
            let tagged = format!(r#"label_replace({expression},"stat","{stat}","","")"#);
            match queries.last_mut() {
                Some(query) if query.len() + tagged.len() < MAX_QUERY_BYTES => {
                    *query += &format!(" or {tagged}")
                }
                _ => queries.push(tagged),
            }
        }
        queries
    }

    /// Whether a fleet's peak is found in cells of several scrapes, and so is only an upper bound.
    pub fn peaks_are_bounds(&self, run: StepRun) -> bool {
        let has_peaks =
            |family: &Family| family.of_fleet && matches!(family.shape, Shape::Gauge { with_peak: true, .. });
        let cell = self.cell(run, MAX_CELLS_FOR_PEAKS).unwrap_or(run.width);
        self.families.keys().any(has_peaks) && cell > (self.scrape_interval * 3).max(Millis::seconds(2))
    }

    /// Chooses the width of the cells, or `None` where a step is too short to be cut.
    fn cell(&self, run: StepRun, most: i64) -> Option<Millis> {
        // The interval is measured, so 5 s may read as a little more.
        let finest = Millis(self.scrape_interval.0 / 20 * 19).max(Millis(run.length().0 / most));
        let cell = CELL_WIDTHS_S.map(Millis::seconds).into_iter().find(|width| *width >= finest)?;
        (run.width >= cell * 2).then_some(cell)
    }

    /// Replicas that follow one another each cover only part of a step. The cell at either end may
    /// be almost empty, so two are left out.
    fn alive(&self, run: StepRun) -> Option<(&'static str, String)> {
        let cell = self.cell(run, MAX_CELLS)?;
        let (endpoint, signal) = (quote(self.endpoint), quote(Signal::Replicas.name()));
        let selector = format!("{{endpoint={endpoint},signal={signal}}}");
        let answered = format!("max({})>0", over("max", &selector, cell, Millis::ZERO));
        Some((
            stat::ALIVE,
            format!("({}-2)*{}", over_cells("count", &answered, run.width, cell), cell.as_seconds()),
        ))
    }
}

impl Family {
    fn of(signal: Signal, of_fleet: bool, read: &Read) -> Self {
        let across = match signal.across() {
            Across::Add => "sum",
            Across::Average => "avg",
            Across::Highest => "max",
        };
        let shape = match signal.kind() {
            Kind::Counter => Shape::Counter,
            Kind::Histogram => Shape::Histogram,
            Kind::Gauge => Shape::Gauge { across, with_peak: signal.has_peak() },
        };
        let models = match signal {
            _ if read.model.is_none() || signal.describes_machine() => ModelFilter::Ignored,
            _ if signal.describes_state() => ModelFilter::OrUnnamed,
            _ => ModelFilter::Exact,
        };
        let of_fleet = of_fleet && shape != Shape::Histogram;
        Self { shape, of_gpus: signal.part() == Part::Gpu, models, of_fleet }
    }
}

/// The expressions of one family in one run.
struct Terms<'a> {
    builder: &'a QueryBuilder<'a>,
    family: Family,
    signals: &'a [Signal],
    run: StepRun,
}

impl Terms<'_> {
    fn counts(&self) -> Vec<(&'static str, String)> {
        let (total, covered) = (self.rise(&[Field::Total.label()]), self.rise(&[Field::Covered.label()]));
        let rate = format!("{total}/ignoring(field)({covered}>0)");
        vec![
            (stat::RISE, self.combine("sum", "", &total)),
            (stat::RATE, self.combine("sum", "", &rate)),
            (stat::COVERED, self.combine("max", "", &covered)),
        ]
    }

    fn distributions(&self) -> (&'static str, String) {
        let rise = self.rise(&[
            Field::BETWEEN,
            Field::Sum.label(),
            Field::Unsummed.label(),
            Field::Readings.label(),
        ]);
        (stat::RISE, format!("{}!=0", self.combine("sum", ",field,above,up_to", &rise)))
    }

    fn levels(&self, across: &str, with_peak: bool) -> Vec<(&'static str, String)> {
        let (selector, width) = (self.selector(&[names::LEVEL]), self.run.width);
        let combined = |function, window| {
            let mut each = over(function, &selector, window, Millis::ZERO);
            let held = Millis(self.builder.scrape_interval.0 / 2 * 3);
            if self.family.of_fleet && window < held {
                // A replica whose scrape falls just outside a short window is still there.
                each = format!("{each} or {}", over("last", &selector, held, Millis::ZERO));
            }
            self.combine(across, "", &each)
        };
        let in_cells = |function, most_cells| match self.builder.cell(self.run, most_cells) {
            Some(cell) if self.family.of_fleet => {
                // The second term serves a step whose only samples lie in a cell that is not yet whole.
                let merged = over_cells(function, &combined(function, cell), width, cell);
                format!("({merged} or {})", combined(function, width))
            }
            _ => combined(function, width),
        };
        vec![
            (stat::READINGS, self.combine("max", "", &over("count", &selector, width, Millis::ZERO))),
            (stat::MEAN, in_cells("avg", MAX_CELLS)),
            (stat::LOWEST, combined("min", width)),
            (
                stat::HIGHEST,
                if with_peak { in_cells("max", MAX_CELLS_FOR_PEAKS) } else { combined("max", width) },
            ),
        ]
    }

    /// Each counter's last value in the step, less its last one before it. A counter with none
    /// before begins in the step with its old value: see `names::LOOKBACK`.
    fn rise(&self, fields: &[&str]) -> String {
        let (selector, width) = (self.selector(fields), self.run.width);
        let (last, first) =
            (over("last", &selector, width, Millis::ZERO), over("min", &selector, width, Millis::ZERO));
        format!("({last}-({} or {first}))", over("last", &selector, names::LOOKBACK, width))
    }

    fn selector(&self, fields: &[&str]) -> String {
        let QueryBuilder { endpoint, read, .. } = self.builder;
        let signals = quote_any(self.signals.iter().map(|signal| signal.name()));
        let replica = read.replica.as_deref().map(|name| format!(",target={}", quote(name)));
        let model = read.model.as_deref().and_then(|model| match self.family.models {
            ModelFilter::Ignored => None,
            ModelFilter::OrUnnamed => Some(format!(",model=~{}", quote_any([model, ""]))),
            ModelFilter::Exact => Some(format!(",model={}", quote(model))),
        });
        let filters = replica.unwrap_or_default() + &model.unwrap_or_default();
        format!(
            "{{endpoint={},signal=~{signals},field=~{}{filters}}}",
            quote(endpoint),
            quote_any(fields.iter().copied())
        )
    }

    /// Aggregates over the targets, models and GPUs of each group, keeping these further labels.
    fn combine(&self, operator: &str, kept: &str, each: &str) -> String {
        let by = self.builder.read.by;
        let group = by.map(|split| format!(",{}", group_label(split))).unwrap_or_default();
        if !self.family.of_gpus {
            return format!("{operator} by(signal,part{group}{kept})({each})");
        }
        // Two targets that report one GPU report one thing.
        let once =
            format!("max by(signal,part{}{kept})({each})", if by == Some(Split::Gpu) { "" } else { &group });
        format!("{operator} by(signal{group}{kept})({once})")
    }
}

pub fn group_label(split: Split) -> &'static str {
    match split {
        Split::Replica | Split::Role => "target",
        Split::Model => "model",
        Split::Gpu => "part",
    }
}

/// Aggregates over the `window` that ends `earlier` than the step.
fn over(function: &str, selector: &str, window: Millis, earlier: Millis) -> String {
    format!("{function}_over_time({selector}[{}ms] offset {}ms)", window.0, earlier.0 + 1)
}

/// Aggregates over the expression's values at the end of each cell of the step.
fn over_cells(function: &str, expression: &str, width: Millis, cell: Millis) -> String {
    format!("{function}_over_time(({expression})[{}ms:{}ms])", width.0 - 1, cell.0)
}
