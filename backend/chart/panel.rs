//! What a panel is: some columns, and how and when to draw them. `panels.rs` lists them all.

use std::collections::BTreeSet;

use super::{Colour, Stroke, column};
use crate::query::{Column, Group, signals_of};
use crate::signal::Across;
use crate::signal::Signal;
use crate::text::Unit;

/// Every signal that an endpoint's targets report.
pub type AvailableSignals = BTreeSet<Signal>;

#[derive(Clone, Debug)]
pub struct Panel {
    /// The panel's name in addresses. It must never change.
    pub id: String,
    pub title: String,
    /// One sentence, shown on demand.
    pub help: &'static str,
    /// The unit of the panel's first column.
    pub unit: Unit,
    pub form: Form,
    pub traces: Vec<Trace>,
    pub summaries: Vec<Summary>,
    pub when: When,
}

/// A figure for the whole range, which stands under the panel's title.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The words, with `{}` in the place of the value.
    pub text: &'static str,
    pub column: Column,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Lines,
    /// The percentiles of a histogram, over a rolling window.
    Percentiles,
    /// Means over a rolling window, stacked.
    StackedMeans,
    Stacked,
    Bars,
    /// Bars, one for each part of this signal, under columns with this prefix.
    BarsOfParts(Signal, &'static str),
    /// A line for each GPU.
    PerGpu,
    /// The first trace that is measured: a counter's rate, or else a gauge's value.
    Custom,
}

#[derive(Clone, Debug)]
pub struct Trace {
    pub label: String,
    pub colour: Colour,
    pub stroke: Stroke,
    pub column: Column,
    /// A column whose value is subtracted from `column`'s.
    pub minus: Option<Column>,
    /// Which percentile `column` is, as a fraction.
    pub percentile: Option<f64>,
    pub when: When,
}

/// Conditions for being shown, besides having a source.
#[derive(Clone, Debug, Default)]
pub struct When {
    /// The page need not explain why the panel is missing.
    optional: bool,
    /// It is shown only if a value in the range is above zero.
    used: bool,
    /// It is shown only if the sources give all of these columns.
    with: Vec<Column>,
    /// It is shown only if the sources give none of these columns.
    without: Vec<Column>,
}

impl When {
    pub fn available() -> Self {
        Self { optional: true, ..Self::default() }
    }

    pub fn used() -> Self {
        Self { used: true, ..Self::available() }
    }

    pub fn with(name: &str) -> Self {
        Self { with: vec![column(name)], ..Self::available() }
    }

    pub fn without(names: &[&str]) -> Self {
        Self { without: names.iter().map(|name| column(name)).collect(), ..Self::available() }
    }

    /// Where it has no source, the page says why.
    pub fn explained(self) -> Self {
        Self { optional: false, ..self }
    }

    fn allows(&self, available: &AvailableSignals) -> bool {
        self.with.iter().all(|column| has_column(available, column))
            && !self.without.iter().any(|column| has_column(available, column))
    }
}

pub fn has_column(available: &AvailableSignals, column: &Column) -> bool {
    column.is_given_by(|signal| available.contains(&signal))
}

impl Trace {
    pub fn new(label: &str, colour: Colour, name: &str) -> Self {
        Self::of(label, colour, column(name))
    }

    pub fn of(label: &str, colour: Colour, column: Column) -> Self {
        let label = label.to_owned();
        Self {
            label,
            colour,
            stroke: Stroke::Solid,
            column,
            minus: None,
            percentile: None,
            when: When::default(),
        }
    }

    pub fn dashed(self) -> Self {
        Self { stroke: Stroke::Dashed, ..self }
    }

    pub fn minus(self, name: &str) -> Self {
        Self { minus: Some(column(name)), ..self }
    }

    pub fn when(self, when: When) -> Self {
        Self { when, ..self }
    }

    pub(super) fn values(&self, group: &Group) -> Vec<Option<f64>> {
        let values = group.values(&self.column);
        let Some(minus) = &self.minus else { return values };
        // The two are recorded at different moments of a request, so the difference can dip below zero.
        let difference = |(whole, part): (Option<f64>, Option<f64>)| Some((whole? - part?).max(0.0));
        values.into_iter().zip(group.values(minus)).map(difference).collect()
    }

    fn columns(&self) -> impl Iterator<Item = &Column> {
        std::iter::once(&self.column).chain(&self.minus)
    }

    fn is_available(&self, available: &AvailableSignals) -> bool {
        self.when.allows(available) && self.columns().all(|column| has_column(available, column))
    }

    fn is_used(&self, group: &Group) -> bool {
        group.overall(&self.column).is_some_and(|value| value > 0.0)
    }
}

impl Panel {
    pub fn new(id: &str, title: &str, help: &'static str) -> Self {
        let (id, title) = (id.to_owned(), title.to_owned());
        Self {
            id,
            title,
            help,
            unit: Unit::Count,
            form: Form::Lines,
            traces: Vec::new(),
            summaries: Vec::new(),
            when: When::default(),
        }
    }

    pub fn draws(self, form: Form, traces: impl IntoIterator<Item = Trace>) -> Self {
        let traces: Vec<Trace> = traces.into_iter().collect();
        let unit = traces.first().map_or(self.unit, |trace| trace.column.unit());
        Self { form, traces, unit, ..self }
    }

    pub fn lines(self, traces: impl IntoIterator<Item = Trace>) -> Self {
        self.draws(Form::Lines, traces)
    }

    pub fn line(self, label: &str, name: &str) -> Self {
        self.lines([Trace::new(label, Colour::Indigo, name)])
    }

    pub fn per_gpu(self, name: &str) -> Self {
        let is_highest = column(name).signals().iter().all(|signal| signal.across() == Across::Highest);
        self.draws(
            Form::PerGpu,
            [Trace::new(if is_highest { "Highest" } else { "Overall" }, Colour::Indigo, name)],
        )
    }

    /// Draws the percentiles of the histogram whose columns start with the panel's id.
    pub fn percentiles(self) -> Self {
        let suffix = if Column::find(&format!("{}_mean_s", self.id)).is_some() { "s" } else { "tokens" };
        let trace = |label: &str, colour, percentile| Trace {
            percentile,
            ..Trace::new(label, colour, &format!("{}_{label}_{suffix}", self.id))
        };
        let traces = [
            trace("p50", Colour::Teal, Some(0.5)),
            trace("p95", Colour::Indigo, Some(0.95)),
            trace("p99", Colour::Amber, Some(0.99)),
            Trace { label: "Mean".to_owned(), ..trace("mean", Colour::Indigo, None) },
        ];
        self.draws(Form::Percentiles, traces)
    }

    pub fn summary(mut self, text: &'static str, name: &str) -> Self {
        self.summaries.push(Summary { text, column: column(name) });
        self
    }

    pub fn when(self, when: When) -> Self {
        Self { when, ..self }
    }

    /// The signal that the panel is chiefly about.
    pub fn subject(&self) -> Option<Signal> {
        match self.form {
            Form::BarsOfParts(signal, _) => Some(signal),
            _ => self.traces.first()?.column.signals().first().copied(),
        }
    }

    /// Gives the signals that must be read to draw the panel.
    pub fn signals(&self) -> Vec<Signal> {
        let columns = self
            .traces
            .iter()
            .flat_map(Trace::columns)
            .chain(self.summaries.iter().map(|summary| &summary.column));
        signals_of(columns).into_iter().chain(self.subject()).collect()
    }

    /// Whether these sources can ever fill it.
    pub fn is_available(&self, available: &AvailableSignals) -> bool {
        let has_source = match self.form {
            Form::BarsOfParts(signal, _) => available.contains(&signal),
            _ => self.traces.iter().any(|trace| trace.is_available(available)),
        };
        has_source && self.when.allows(available)
    }

    /// Whether these sources leave out something that a reader would look for.
    pub fn is_missed(&self, available: &AvailableSignals) -> bool {
        !self.when.optional && self.when.allows(available) && !self.is_available(available)
    }

    /// Whether the panel is shown for this range.
    pub fn is_wanted(&self, group: &Group) -> bool {
        !self.when.used || self.traces.iter().any(|trace| trace.is_used(group))
    }

    pub(super) fn traces_for(&self, available: &AvailableSignals, group: &Group) -> Vec<Trace> {
        if let Form::BarsOfParts(signal, prefix) = self.form {
            let trace = |((part, _), colour): ((&crate::signal::Label, _), _)| {
                let colour = if &**part == "error" { Colour::Red } else { colour };
                Some(Trace::of(part, colour, Column::find(&format!("{prefix}{part}"))?))
            };
            let mut parts: Vec<_> = group.parts(signal).collect();
            // The usual reasons first, so that they keep their colours from one engine to the next.
            parts.sort_by_key(|(part, _)| (&***part != "stop", &***part != "length"));
            let traces = parts.into_iter().zip(Colour::CYCLE).filter_map(trace).enumerate();
            return traces
                .filter(|(index, trace)| *index == 0 || trace.is_used(group))
                .map(|(_, trace)| trace)
                .collect();
        }
        if self.form == Form::Custom {
            return self
                .traces
                .iter()
                .filter(|trace| group.sources(&trace.column).is_some())
                .take(1)
                .cloned()
                .collect();
        }
        let shown =
            |trace: &&Trace| trace.is_available(available) && (!trace.when.used || trace.is_used(group));
        self.traces.iter().filter(shown).cloned().collect()
    }
}
