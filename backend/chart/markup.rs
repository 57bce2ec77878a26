//! A chart as part of a page, and as a file that stands alone.

use std::fmt::Write;

use askama::Template;

use super::model::{XAxis, printable, shortened};
use super::plot::Plot;
use super::{Chart, Line, Scale, Shape, Stroke};
use crate::text::significant;

#[derive(Template)]
#[template(path = "chart/figure.html")]
struct Figure<'a> {
    chart: &'a Chart,
    plot: Plot,
    description: &'a str,
}

#[derive(Template)]
#[template(path = "chart/file.svg")]
struct File<'a> {
    plot: Plot,
    title: String,
    subtitle: String,
    description: String,
    /// Shown over a plot with nothing in it.
    message: Option<String>,
    legend: Vec<LegendEntry<'a>>,
    height: usize,
}

struct LegendEntry<'a> {
    line: &'a Line,
    text: String,
    x: usize,
    y: usize,
}

impl Chart {
    /// The plot and its legend, with the values that the page's script shows on hover.
    pub fn to_html(&self, description: &str) -> askama::Result<String> {
        Figure { chart: self, plot: Plot::new(self), description }.render()
    }

    /// `message` says why the chart is empty, if it is.
    pub fn to_svg_file(&self, title: &str, subtitle: &str, message: Option<&str>) -> askama::Result<String> {
        let legend = self.file_legend();
        File {
            plot: Plot::new(self),
            title: printable(title),
            subtitle: shortened(&printable(subtitle), 140),
            description: self.describe(),
            message: message.map(printable),
            height: legend.last().map_or(FILE_LEGEND_TOP, |entry| entry.y + 26),
            legend,
        }
        .render()
    }

    /// Describes the chart in words, for screen readers.
    pub fn describe(&self) -> String {
        let describe = |line: &Line| {
            let measured =
                || line.values.iter().enumerate().filter_map(|(step, value)| Some((step, (*value)?)));
            let by_value = |one: &(usize, f64), other: &(usize, f64)| one.1.total_cmp(&other.1);
            let [lowest, highest, last] =
                [measured().min_by(by_value)?, measured().max_by(by_value)?, measured().next_back()?]
                    .map(|(step, _)| line.text_at(step, |value| self.unit.format(value)).unwrap_or_default());
            Some(format!("{} runs between {lowest} and {highest}, and ends at {last}.", line.label))
        };
        self.lines.iter().filter(|line| !line.hidden).filter_map(describe).collect::<Vec<_>>().join(" ")
    }

    /// Gives a line's latest value or, for bars, its total.
    fn legend_value(&self, line: &Line) -> String {
        if !self.has_legend_values {
            return String::new();
        }
        if self.shape == Shape::Bars {
            let total = line.values.iter().flatten().copied().reduce(|total, value| total + value);
            return total
                .map_or_else(|| "–".to_owned(), |total| format!("{} in total", self.unit.brief(total)));
        }
        if matches!(self.x, XAxis::Quantity(_)) {
            return String::new();
        }
        // A value from long before the chart's end would pass for a current one.
        let mut recent = (0..line.values.len()).rev().take(line.values.len() / 10 + 2);
        let latest = recent.find_map(|step| line.text_at(step, |value| self.unit.brief(value)));
        latest.unwrap_or_else(|| "–".to_owned())
    }

    /// Whether the legend's values are those at the end of the range.
    fn shows_latest(&self) -> bool {
        self.has_legend_values
            && matches!(self.x, XAxis::Time { .. })
            && matches!(self.shape, Shape::Lines | Shape::Stacked)
    }

    /// Flows the legend into rows. No font is at hand, so the widths are generous estimates.
    fn file_legend(&self) -> Vec<LegendEntry<'_>> {
        let (mut x, mut y) = (FILE_MARGIN, FILE_LEGEND_TOP);
        let shown = self.lines.iter().filter(|line| !line.hidden && !self.is_heatmap());
        let place = |line| {
            let line: &Line = line;
            let text = format!("{}  {}", shortened(&line.label, 48), self.legend_value(line));
            let width = 36 + text.chars().map(|letter| if letter.is_ascii() { 7 } else { 12 }).sum::<usize>();
            if x > FILE_MARGIN && x + width > FILE_WIDTH - FILE_MARGIN {
                (x, y) = (FILE_MARGIN, y + 22);
            }
            x += width;
            LegendEntry { line, text, x: x - width, y }
        };
        shown.map(place).collect()
    }

    /// Whether the comparison period is drawn.
    pub fn is_compared(&self) -> bool {
        self.shape == Shape::Lines
            && self.lines.iter().any(|line| line.earlier.iter().flatten().any(Option::is_some))
    }

    fn is_heatmap(&self) -> bool {
        matches!(self.shape, Shape::Heatmap(_))
    }
}

const FILE_WIDTH: usize = 980;
const FILE_MARGIN: usize = 24;
const FILE_LEGEND_TOP: usize = 478;

impl Figure<'_> {
    /// For a time axis, the steps' widths in milliseconds, as runs: `1*4200,119*30000`.
    fn step_widths(&self) -> Option<String> {
        let XAxis::Time { edges, .. } = &self.chart.x else { return None };
        let widths: Vec<i64> = edges.windows(2).map(|step| (step[1] - step[0]).0).collect();
        let runs = widths.chunk_by(PartialEq::eq).map(|run| format!("{}*{}", run.len(), run[0]));
        Some(runs.collect::<Vec<_>>().join(","))
    }

    fn x_unit(&self) -> String {
        match self.chart.x {
            XAxis::Quantity(unit) => unit.describe(),
            XAxis::Time { .. } => String::new(),
        }
    }

    fn is_log(&self) -> bool {
        self.plot.y.scale == Scale::Log
    }
}

impl Line {
    fn swatch(&self) -> &'static str {
        if self.stroke == Stroke::Dashed { " dashed" } else { "" }
    }
}

/// Numbers for an attribute, separated by commas. A gap is empty, and a repeat of the one before is `_`.
fn list(values: impl IntoIterator<Item = Option<f64>>) -> String {
    let mut text = String::new();
    let mut before = None;
    for (index, value) in values.into_iter().enumerate() {
        if index > 0 {
            text.push(',');
        }
        match value {
            Some(_) if value == before => write!(text, "_"),
            // Counts stay exact, and whole numbers print several times faster.
            Some(whole) if whole.fract() == 0.0 && whole.abs() < 1e9 => write!(text, "{}", whole as i64),
            Some(value) => write!(text, "{}", significant(value, if value.abs() < 1e3 { 3 } else { 4 })),
            None => Ok(()),
        }
        .ok();
        before = value;
    }
    text
}

fn values(values: &[Option<f64>]) -> String {
    list(values.iter().copied())
}

fn places(places: &[f64]) -> String {
    list(places.iter().copied().map(Some))
}

fn counts(counts: &[u64]) -> String {
    list(counts.iter().map(|&count| Some(count as f64)))
}

fn lower_edges(spread: &[Option<(f64, f64)>]) -> String {
    list(spread.iter().map(|edges| edges.map(|(low, _)| low)))
}

fn upper_edges(spread: &[Option<(f64, f64)>]) -> String {
    list(spread.iter().map(|edges| edges.map(|(_, high)| high)))
}
