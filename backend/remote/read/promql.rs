//! Writes the PromQL of a read: the selectors of its series, and the expressions that combine its gauges.
//!
//! Every expression is evaluated at a step's end and looks back from one millisecond before it,
//! which makes the step `from <= t < to`.

use std::collections::{BTreeMap, BTreeSet};

use super::cells;
use super::plan::StepRun;
use crate::remote::client::{quote, quote_any};
use crate::remote::names::{self, Field};
use crate::signal::{Across, Kind, Millis, Part, Read, Signal, Split};

/// VictoriaMetrics refuses a query over 16 KiB.
const MAX_QUERY_BYTES: usize = 12_000;

/// The most cells in which replicas are combined before the cells are merged over time.
/// VictoriaMetrics refuses more than 30,000, and only a peak needs that many.
const MAX_CELLS_FOR_PEAKS: i64 = 20_000;
const MAX_CELLS: i64 = 1000;

/// The values of the `stat` label, by which the expressions of one query are told apart.
pub mod stat {
    pub const MEAN: &str = "mean";
    pub const LOWEST: &str = "lowest";
    pub const HIGHEST: &str = "highest";
    pub const READINGS: &str = "readings";
    /// Seconds of the step in which some replica certainly answered.
    pub const ALIVE: &str = "alive";
}

/// Gauges that the same expressions serve.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Family {
    across: &'static str,
    with_peak: bool,
    of_gpus: bool,
    models: ModelFilter,
    /// Several targets give them, which need not be scraped together nor live equally long.
    of_fleet: bool,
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
    pub read: &'a Read,
    pub scrape_interval: Millis,
    /// Those of the read's signals that its groups can have.
    signals: BTreeSet<Signal>,
    of_fleet: BTreeSet<Signal>,
}

impl<'a> QueryBuilder<'a> {
    /// `of_fleet` says whether the read adds up several targets that give a signal.
    pub fn new(
        endpoint: &'a str,
        read: &'a Read,
        scrape_interval: Millis,
        of_fleet: impl Fn(Signal) -> bool,
    ) -> Self {
        let has_group = |signal: &Signal| match read.by {
            Some(Split::Gpu) => signal.part() == Part::Gpu,
            Some(Split::Model) => !signal.describes_machine(),
            Some(Split::Replica | Split::Role) | None => true,
        };
        let signals: BTreeSet<Signal> = read.signals.iter().copied().filter(has_group).collect();
        let of_fleet = signals.iter().copied().filter(|signal| of_fleet(*signal)).collect();
        Self { endpoint, read, scrape_interval, signals, of_fleet }
    }

    pub fn is_of_fleet(&self, signal: Signal) -> bool {
        self.of_fleet.contains(&signal)
    }

    /// Divides the wanted signals into batches of at most `size`, each of which one selector can match.
    pub fn batches(&self, size: usize, is_wanted: impl Fn(Signal) -> bool) -> Vec<Vec<Signal>> {
        let mut alike: BTreeMap<ModelFilter, Vec<Signal>> = BTreeMap::new();
        for &signal in self.signals.iter().filter(|signal| is_wanted(**signal)) {
            alike.entry(self.model_filter(signal)).or_default().push(signal);
        }
        alike.values().flat_map(|signals| signals.chunks(size)).map(<[Signal]>::to_vec).collect()
    }

    /// Matches the series that a read needs of a batch of signals. Without `targets`, it matches all that the
    /// read covers.
    pub fn selector(&self, signals: &[Signal], targets: &[&str]) -> String {
        let fields = Field::READ.map(Field::label).into_iter().chain([Field::BETWEEN, names::LEVEL]);
        let mut matchers = vec![
            format!("endpoint={}", quote(self.endpoint)),
            format!("signal=~{}", quote_any(signals.iter().map(|signal| signal.name()))),
            format!("field=~{}", quote_any(fields)),
        ];
        if !targets.is_empty() {
            matchers.push(format!("target=~{}", quote_any(targets.iter().copied())));
        } else if let Some(name) = &self.read.replica {
            matchers.push(format!("target={}", quote(name)));
        } else if !self.read.only_replicas.is_empty() {
            matchers
                .push(format!("target=~{}", quote_any(self.read.only_replicas.iter().map(String::as_str))));
        }
        if let (Some(model), Some(signal)) = (self.read.model.as_deref(), signals.first()) {
            match self.model_filter(*signal) {
                ModelFilter::Ignored => {}
                ModelFilter::OrUnnamed => matchers.push(format!("model=~{}", quote_any([model, ""]))),
                ModelFilter::Exact => matchers.push(format!("model={}", quote(model))),
            }
        }
        format!("{{{}}}", matchers.join(","))
    }

    /// Gives the queries whose answers the store combines over replicas. Each series in them has a `stat`.
    pub fn combined(&self, run: StepRun) -> Vec<String> {
        let mut parts: Vec<(&str, String)> = Vec::new();
        for (family, signals) in self.families() {
            parts.extend(
                Terms { builder: self, family, selector: self.selector(&signals, &[]), run }.levels(),
            );
        }
        if self.of_fleet.iter().any(|signal| signal.kind() == Kind::Counter) {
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
        let cell = self.cell(run, MAX_CELLS_FOR_PEAKS).unwrap_or(run.width);
        self.of_fleet.iter().any(|signal| signal.has_peak())
            && cell > (self.scrape_interval * 3).max(Millis::seconds(2))
    }

    fn model_filter(&self, signal: Signal) -> ModelFilter {
        match signal {
            _ if self.read.model.is_none() || signal.describes_machine() => ModelFilter::Ignored,
            _ if signal.describes_state() => ModelFilter::OrUnnamed,
            _ => ModelFilter::Exact,
        }
    }

    fn families(&self) -> BTreeMap<Family, Vec<Signal>> {
        let mut families: BTreeMap<Family, Vec<Signal>> = BTreeMap::new();
        for &signal in self.signals.iter().filter(|signal| signal.kind() == Kind::Gauge) {
            let family = Family {
                across: match signal.across() {
                    Across::Add => "sum",
                    Across::Average => "avg",
                    Across::Highest => "max",
                },
                with_peak: signal.has_peak(),
                of_gpus: signal.part() == Part::Gpu,
                models: self.model_filter(signal),
                of_fleet: self.is_of_fleet(signal),
            };
            families.entry(family).or_default().push(signal);
        }
        families
    }

    /// Chooses the width of the cells, or `None` where a step is too short to be cut.
    fn cell(&self, run: StepRun, most: i64) -> Option<Millis> {
        cells::width(self.scrape_interval, Millis(run.length().0 / most), run.width)
    }

    fn alive(&self, run: StepRun) -> Option<(&'static str, String)> {
        let cell = self.cell(run, MAX_CELLS)?;
        let (endpoint, signal) = (quote(self.endpoint), quote(Signal::Replicas.name()));
        let selector = format!("{{endpoint={endpoint},signal={signal}}}");
        let answered = format!("max({})>0", over("max", &selector, cell));
        let scraped = over_cells("count", &answered, run.width, cell);
        Some((stat::ALIVE, format!("({scraped}-{})*{}", cells::END_CELLS, cell.as_seconds())))
    }
}

/// The expressions of one family in one run.
struct Terms<'a> {
    builder: &'a QueryBuilder<'a>,
    family: Family,
    selector: String,
    run: StepRun,
}

impl Terms<'_> {
    /// It must agree with `inputs::Combination::level`, which does the same with the samples of a short read.
    fn levels(&self) -> [(&'static str, String); 4] {
        let (selector, width) = (&self.selector, self.run.width);
        let combined = |function, window| {
            let mut each = over(function, selector, window);
            let lifetime = cells::reading_lifetime(self.builder.scrape_interval);
            if self.family.of_fleet && window < lifetime {
                each = format!("{each} or {}", over("last", selector, lifetime));
            }
            self.combine(self.family.across, &each)
        };
        let in_cells = |function, most_cells| match self.builder.cell(self.run, most_cells) {
            Some(cell) if self.family.of_fleet => {
                // The second term serves a step whose only samples lie in a cell that is not yet whole.
                let merged = over_cells(function, &combined(function, cell), width, cell);
                format!("({merged} or {})", combined(function, width))
            }
            _ => combined(function, width),
        };
        let highest =
            if self.family.with_peak { in_cells("max", MAX_CELLS_FOR_PEAKS) } else { combined("max", width) };
        [
            (stat::READINGS, self.combine("max", &over("count", selector, width))),
            (stat::MEAN, in_cells("avg", MAX_CELLS)),
            (stat::LOWEST, combined("min", width)),
            (stat::HIGHEST, highest),
        ]
    }

    /// Aggregates over the targets, models and GPUs of each group.
    fn combine(&self, operator: &str, each: &str) -> String {
        let by = self.builder.read.by;
        let group = by.map(|split| format!(",{}", group_label(split))).unwrap_or_default();
        if !self.family.of_gpus {
            return format!("{operator} by(signal,part{group})({each})");
        }
        // Two targets that report one GPU report one thing.
        let once = format!("max by(signal,part{})({each})", if by == Some(Split::Gpu) { "" } else { &group });
        format!("{operator} by(signal{group})({once})")
    }
}

pub fn group_label(split: Split) -> &'static str {
    match split {
        Split::Replica | Split::Role => "target",
        Split::Model => "model",
        Split::Gpu => "part",
    }
}

/// Aggregates each series over the `window` that ends with the step.
pub fn over(function: &str, selector: &str, window: Millis) -> String {
    format!("{function}_over_time({selector}[{}ms] offset 1ms)", window.0)
}

/// Aggregates over the expression's values at the end of each cell of the step.
fn over_cells(function: &str, expression: &str, width: Millis, cell: Millis) -> String {
    format!("{function}_over_time(({expression})[{}ms:{}ms])", width.0 - 1, cell.0)
}
