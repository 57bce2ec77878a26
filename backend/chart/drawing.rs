//! Builds a panel's chart from its tables, together with the remarks that go under its title.

use std::borrow::Cow;

use jiff::tz::TimeZone;

use super::gaps::skipped_steps;
use super::panel::{AvailableSignals, Form, Panel, Summary, Trace};
use super::{Certainty, Chart, Line, Shape, Stroke, outliers};
use crate::query::{Group, Table};
use crate::signal::{Millis, Signal, Value};
use crate::text::span;

/// The timings that exist only for requests that generate tokens.
const DECODING: [Signal; 4] = [Signal::Itl, Signal::ItlPerToken, Signal::Tpot, Signal::DecodeTime];

/// What a panel is drawn from. The tables have the same steps.
#[derive(Clone, Copy)]
pub struct PanelData<'a> {
    pub available: &'a AvailableSignals,
    /// The endpoint as a whole, without a split.
    pub whole: &'a Table,
    /// The comparison period.
    pub earlier: Option<&'a Table>,
    /// A group for each replica, model or GPU. Each group's key is the label of its line.
    pub split: Option<&'a Table>,
    pub zone: &'a TimeZone,
}

#[derive(Clone, Copy, Default)]
pub struct Choices<'a> {
    /// The label of the series to show for each replica or model.
    pub series: Option<&'a str>,
    pub heatmap: bool,
}

pub struct Drawing {
    pub chart: Chart,
    /// For the line under the title: the window, the capacity, what is faint.
    pub remarks: Vec<String>,
    /// Why there is nothing to see.
    pub message: Option<&'static str>,
    /// Every series that the panel has here.
    pub series: Vec<String>,
    /// The series that a split chart shows.
    pub split_series: Option<String>,
}

impl Panel {
    pub fn draw(&self, data: &PanelData<'_>, choices: Choices<'_>) -> Drawing {
        let whole = &data.whole.groups[0];
        let signals = self.signals();
        let builder = ChartBuilder { panel: self, signals: &signals, step: data.whole.step, window: 1 };
        let traces = builder.traces(data.available, whole, data.split.map_or(&[], |split| &split.groups));
        let mut drawing = Drawing {
            chart: Chart::over_time(&data.whole.edges, data.zone.clone(), self.unit),
            remarks: Vec::new(),
            message: None,
            series: traces.iter().map(|trace| trace.label.clone()).collect(),
            split_series: None,
        };
        let main = traces.iter().find(|trace| Some(trace.label.as_str()) == choices.series);
        let main =
            main.or_else(|| traces.iter().find(|trace| trace.percentile == Some(0.95))).or(traces.first());
        let Some(main) = main else {
            return Drawing { message: Some("No data in this range"), ..drawing };
        };
        let split = data.split.filter(|split| split.groups.iter().any(|group| source(group, main).is_some()));
        match split {
            _ if choices.heatmap && self.form == Form::Percentiles => {
                builder.heatmap(&mut drawing, &traces, whole)
            }
            Some(split) => builder.split(&mut drawing, main, &split.groups),
            None => builder.whole(&mut drawing, &traces, whole, data.earlier.map(|table| &table.groups[0])),
        }
        if split.is_some() && drawing.split_series.is_none() {
            drawing.remarks.push("a heatmap cannot be split, so it shows all together".to_owned());
        }
        if data.earlier.is_some() && !drawing.chart.is_compared() {
            let can_compare = drawing.chart.shape == Shape::Lines && drawing.split_series.is_none();
            let reason = if can_compare {
                "no earlier data to compare with"
            } else {
                "this chart shows no comparison"
            };
            drawing.remarks.insert(0, reason.to_owned());
        }
        drawing.remarks.extend(self.remarks(&drawing.chart, whole));
        drawing.message = message(&drawing.chart, main, whole);
        drawing
    }

    fn remarks(&self, chart: &Chart, whole: &Group) -> Vec<String> {
        let summaries = self.summaries.iter().filter_map(|Summary { text, column }| {
            let value = whole.overall(column).filter(|&value| value > 0.0)?;
            Some(text.replace("{}", &column.unit().format(value)))
        });
        let is_thin = |line: &Line| (0..line.values.len()).any(|step| line.is_thin(step));
        let is_faint = chart.shape == Shape::Lines && chart.lines.iter().any(is_thin);
        summaries.chain(is_faint.then(|| "faint lines rest on few requests".to_owned())).collect()
    }
}

#[derive(Clone, Copy)]
struct ChartBuilder<'a> {
    panel: &'a Panel,
    signals: &'a [Signal],
    step: Millis,
    /// The length of the rolling window, in steps.
    window: usize,
}

impl ChartBuilder<'_> {
    /// A histogram shows its mean only where the source gives no buckets to take percentiles from.
    fn traces(&self, available: &AvailableSignals, whole: &Group, split: &[Group]) -> Vec<Trace> {
        let mut traces = self.panel.traces_for(available, whole);
        if self.panel.form == Form::StackedMeans {
            // An engine may have a timing that it never fills. The other timings then stand in for it.
            let is_filled = |signal: &&Signal| {
                whole.raw_overall(**signal).and_then(Value::as_histogram).is_some_and(|all| all.count() > 0)
            };
            let filled =
                self.panel.traces_for(&self.signals.iter().filter(is_filled).copied().collect(), whole);
            if !filled.is_empty() {
                return filled;
            }
        }
        if self.panel.form == Form::Percentiles {
            let steps = traces
                .first()
                .and_then(|trace| source(whole, trace))
                .map_or(&[][..], |signal| whole.raw(signal));
            // Each role has percentiles, even where the whole of prefill and decode has only a mean.
            let of_split: Vec<_> =
                split.iter().filter_map(|group| Some(group.raw(source(group, traces.first()?)?))).collect();
            let mut buckets = std::iter::once(steps)
                .chain(of_split)
                .flatten()
                .flatten()
                .filter_map(Value::as_histogram)
                .flat_map(|step| &step.buckets)
                .peekable();
            let only_means = buckets.peek().is_some()
                && buckets.all(|bucket| bucket.low <= 0.0 && bucket.high.is_infinite());
            traces.retain(|trace| trace.percentile.is_none() == only_means);
        }
        traces
    }

    fn whole(self, drawing: &mut Drawing, traces: &[Trace], whole: &Group, earlier: Option<&Group>) {
        let builder = self.with_window_for(whole, &traces[0], drawing);
        drawing.chart.shape = match self.panel.form {
            Form::Stacked | Form::StackedMeans => Shape::Stacked,
            Form::Bars | Form::BarsOfParts(..) => Shape::Bars,
            _ => Shape::Lines,
        };
        if drawing.chart.shape == Shape::Bars {
            drawing.remarks.push(format!("counted every {}", span(self.step)));
        }
        let (whole, earlier) = (builder.rolled(whole), earlier.map(|earlier| builder.rolled(earlier)));
        let line = |trace: &Trace| Line {
            earlier: earlier.as_ref().map(|earlier| trace.values(earlier)),
            ..builder.line(&trace.label, trace, &whole)
        };
        drawing.chart.lines = traces.iter().map(line).collect();
        let mut solid = drawing.chart.lines.iter_mut().filter(|line| line.stroke == Stroke::Solid);
        if let (Some(only), None) = (solid.next(), solid.next()) {
            only.stroke = Stroke::Filled;
        }
    }

    fn split(self, drawing: &mut Drawing, main: &Trace, groups: &[Group]) {
        if matches!(self.panel.form, Form::Bars | Form::BarsOfParts(..)) {
            drawing.remarks.push(format!("counted every {}", span(self.step)));
        }
        // All groups get the same window, so that their lines can be compared.
        let mut measured: Vec<&Group> = groups.iter().filter(|group| source(group, main).is_some()).collect();
        let middle = measured.len() / 2;
        let observations =
            |group: &&Group| observations(group, main).into_iter().fold(0, u64::saturating_add);
        measured.sort_by_cached_key(observations);
        let builder = self.with_window_for(measured[middle], main, drawing);
        let lines = groups.iter().map(|group| builder.line(&group.key, main, &builder.rolled(group)));
        drawing.chart.lines = outliers::arrange(lines.collect());
        if drawing.series.len() > 1 {
            drawing.remarks.push(main.label.clone());
        }
        drawing.split_series = Some(main.label.clone());
    }

    fn heatmap(self, drawing: &mut Drawing, traces: &[Trace], whole: &Group) {
        let steps = source(whole, &traces[0]).map_or(&[][..], |signal| whole.raw(signal));
        let histograms = steps.iter().map(|step| step.as_ref()?.as_histogram().cloned());
        drawing.chart.shape = Shape::Heatmap(histograms.collect());
        drawing.chart.lines = traces.iter().map(|trace| self.line(&trace.label, trace, whole)).collect();
        drawing.remarks.push(format!("darker cells hold more, counted every {}", span(self.step)));
    }

    fn with_window_for(self, group: &Group, trace: &Trace, drawing: &mut Drawing) -> Self {
        let rolls = matches!(self.panel.form, Form::Percentiles | Form::StackedMeans);
        let Some(signal) = source(group, trace).filter(|_| rolls) else { return self };
        let window = group.window_for(signal);
        let length = span(self.step * window as i64);
        drawing.remarks.push(format!("{length} window"));
        drawing.chart.window = (window > 1).then_some(length);
        Self { window, ..self }
    }

    fn rolled<'g>(&self, group: &'g Group) -> Cow<'g, Group> {
        if self.window == 1 {
            return Cow::Borrowed(group);
        }
        Cow::Owned(group.rolling(&[self.signals, &[Signal::Up]].concat(), self.window))
    }

    fn line(&self, label: &str, trace: &Trace, group: &Group) -> Line {
        let signal = source(group, trace);
        let mut line = match trace.percentile.zip(signal) {
            Some((fraction, signal)) => percentile_line(label, trace, group, signal, fraction),
            None => Line::new(label, trace.colour, trace.values(group)),
        };
        line.stroke = trace.stroke;
        line.skipped = signal.map(|signal| skipped_steps(group, signal, self.step)).unwrap_or_default();
        line
    }
}

fn percentile_line(label: &str, trace: &Trace, group: &Group, signal: Signal, fraction: f64) -> Line {
    let percentiles = group.percentiles(signal, fraction);
    let certainty = Certainty {
        counts: percentiles.iter().map(|step| step.map_or(0, |step| step.count)).collect(),
        lows: percentiles.iter().map(|step| step.map(|step| step.low)).collect(),
        highs: percentiles.iter().map(|step| step.and_then(|step| step.high)).collect(),
        needs: observations_needed(fraction),
        noun: observation_noun(signal),
    };
    let estimates = percentiles.iter().map(|step| step.map(|step| step.estimate)).collect();
    Line { certainty: Some(certainty), ..Line::new(label, trace.colour, estimates) }
}

/// Gives the fewest observations for which one lies above the percentile: 20 for p95, 100 for p99.
pub fn observations_needed(fraction: f64) -> u64 {
    (1.0 / (1.0 - fraction)).round() as u64
}

/// Names what one observation of the histogram is.
pub fn observation_noun(signal: Signal) -> &'static str {
    if matches!(signal, Signal::Itl | Signal::ItlPerToken) { "measurement" } else { "request" }
}

/// The signal that a trace's values come from here, if it was measured at all.
fn source(group: &Group, trace: &Trace) -> Option<Signal> {
    group.sources(&trace.column)?.first().copied()
}

fn observations(group: &Group, trace: &Trace) -> Vec<u64> {
    let steps = source(group, trace).map_or(&[][..], |signal| group.raw(signal));
    steps.iter().flatten().filter_map(Value::as_histogram).map(|step| step.count()).collect()
}

fn message(chart: &Chart, main: &Trace, whole: &Group) -> Option<&'static str> {
    let is_mixed = || {
        whole
            .raw_overall(Signal::MixedReplicas)
            .and_then(Value::as_gauge)
            .is_some_and(|mixed| mixed.highest > 0.0)
    };
    let total = |signal| Some(whole.raw_overall(signal)?.as_counter()?.increase);
    let has_served = total(Signal::RequestsCompleted) > Some(0.0);
    let is_about_decoding = main.column.signals().iter().any(|signal| DECODING.contains(signal));
    if !chart.is_empty() {
        let values = || chart.lines.iter().flat_map(|line| line.values.iter().flatten());
        (chart.shape == Shape::Bars && values().all(|&value| value == 0.0)).then_some("None in this range")
    } else if is_about_decoding && has_served && total(Signal::OutputTokens) == Some(0.0) {
        Some("This model generates no tokens")
    } else if source(whole, main).is_some() && has_served {
        Some("The engine measured this for none of the requests in this range")
    } else if source(whole, main).is_some() {
        Some("No requests in this range")
    } else if is_mixed() {
        Some("Not shown, because one URL answers from several replicas")
    } else {
        Some("Not measured in this range")
    }
}
