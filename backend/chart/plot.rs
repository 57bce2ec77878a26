//! The SVG of a plot: grid, ticks, shading and lines.
//!
//! Only the paths are stretched. Text and rules are placed by percentage outside them, so they keep
//! their size and weight at any width.

use askama::Template;

use super::axis::Axis;
use super::layers::{Layer, layers, stacked_bands};
use super::model::{XAxis, shortened};
use super::scale::MIN_LOG_SECONDS;
use super::{Chart, Scale, Shape, Tone, canvas, heatmap};
use crate::signal::TimeRange;
use crate::text::Unit;

/// With more marks than this, each is a notch instead of a line across the plot.
const MAX_FULL_MARKS: usize = 10;
/// A target far above the data would flatten them, so the axis stretches only this far for one.
const TARGET_MAX_STRETCH: f64 = 5.0;
/// How many times a line's own height the scale grows to hold the period that it is compared with.
const EARLIER_MAX_STRETCH: f64 = 2.0;

#[derive(Template)]
#[template(path = "chart/plot.svg")]
pub(super) struct Plot {
    pub x: Axis,
    pub y: Axis,
    layers: Vec<Layer>,
    annotations: Vec<Annotation>,
    /// Each target's height as a percentage, with its label.
    targets: Vec<(f64, String)>,
    notches: bool,
    /// The place of a peak that is cut off, as a percentage of the width.
    cut_peak: Option<f64>,
}

/// A span or, with no width, a mark. Places are percentages of the plot's width.
struct Annotation {
    left: f64,
    width: Option<f64>,
    tone: Tone,
    label: String,
    /// The label as written above the plot, where there is room for it.
    caption: Option<String>,
    caption_runs_left: bool,
}

impl Plot {
    pub fn new(chart: &Chart) -> Self {
        let (x, y) = (x_axis(chart), y_axis(chart));
        let targets = chart.targets.iter().filter(|target| (y.low..=y.high).contains(&target.y));
        Self {
            layers: layers(chart, &x, &y),
            annotations: annotations(chart, &x),
            targets: targets.map(|target| (percent(1.0 - y.share(target.y)), target.label.clone())).collect(),
            notches: chart.marks.len() > MAX_FULL_MARKS,
            cut_peak: chart.cut_peak().map(|peak| percent(x.share(peak.x))),
            x,
            y,
        }
    }

    fn y_ticks(&self) -> impl Iterator<Item = (f64, &str)> {
        self.y.ticks.iter().map(|tick| (percent(1.0 - self.y.share(tick.value)), tick.label.as_str()))
    }

    /// Leaves out a tick at the very end, whose label would stick out of the card.
    fn x_ticks(&self) -> impl Iterator<Item = (f64, &str)> {
        let ticks = self.x.ticks.iter().map(|tick| (percent(self.x.share(tick.value)), tick.label.as_str()));
        ticks.filter(|(place, _)| *place < 97.0)
    }

    fn view_box(&self) -> String {
        format!("0 0 {} {}", canvas::WIDTH, canvas::HEIGHT)
    }
}

pub(super) fn percent(share: f64) -> f64 {
    (share * 10_000.0).round() / 100.0
}

fn x_axis(chart: &Chart) -> Axis {
    match &chart.x {
        XAxis::Time { edges, zone } => {
            let edge = |edge: Option<&_>| edge.copied().unwrap_or_default();
            let range = TimeRange::new(edge(edges.first()), edge(edges.last()));
            // Labels with seconds are wider, so fewer fit.
            let with_seconds = range.length().as_seconds() <= 180.0;
            let most_ticks = if chart.large { 12 } else { 6 } * 2 / if with_seconds { 3 } else { 2 };
            // A tick within a step, such as noon within a day's bar, would promise detail that is not there.
            Axis::time(range, zone, most_ticks.min(edges.len() as i64).max(2))
        }
        XAxis::Quantity(unit) => {
            let xs = chart.xs.iter().copied().chain(chart.marks.iter().map(|mark| mark.x));
            Axis::linear(0.0, xs.fold(0.0, f64::max) * 1.02, *unit, 5)
        }
    }
}

fn y_axis(chart: &Chart) -> Axis {
    let mut values = plotted_values(chart);
    values.retain(|value| value.is_finite());
    let reach = values.iter().copied().fold(0.0, f64::max) * TARGET_MAX_STRETCH;
    values.extend(chart.targets.iter().map(|target| target.y * 1.1).filter(|&y| y <= reach));

    let highest = values.iter().copied().fold(0.0, f64::max).min(chart.ceiling.unwrap_or(f64::MAX));
    let intervals = if chart.large { 8 } else { 4 };
    if (chart.scale == Scale::Log || matches!(chart.shape, Shape::Heatmap(_))) && highest > 0.0 {
        let lowest = values.into_iter().filter(|&value| value > 0.0).fold(highest, f64::min);
        let floor = if chart.unit == Unit::Seconds { MIN_LOG_SECONDS.min(highest / 10.0) } else { 0.0 };
        return Axis::log(lowest.max(floor), highest, chart.unit, intervals);
    }
    Axis::linear(values.into_iter().fold(0.0, f64::min), highest, chart.unit, intervals)
}

fn plotted_values(chart: &Chart) -> Vec<f64> {
    match &chart.shape {
        Shape::Heatmap(steps) => heatmap::extent(steps).collect(),
        Shape::Stacked | Shape::Bars => stacked_bands(chart)
            .into_iter()
            .flat_map(|(_, band)| band)
            .flatten()
            .map(|(_, top)| top)
            .collect(),
        Shape::Lines => {
            let shown = chart.lines.iter().filter(|line| !line.hidden);
            let values = shown.flat_map(|line| {
                let spread = line.spread.iter().flatten().flatten().flat_map(|&(low, high)| [low, high]);
                // An earlier spike may leave the plot, rather than flatten the present.
                let reach = line.values.iter().flatten().copied().reduce(f64::max).filter(|most| *most > 0.0);
                let earlier = line.earlier.iter().flatten().flatten();
                let earlier = earlier
                    .map(move |value| value.min(reach.map_or(*value, |most| most * EARLIER_MAX_STRETCH)));
                line.values.iter().flatten().copied().chain(earlier).chain(spread)
            });
            values.collect()
        }
    }
}

fn annotations(chart: &Chart, x: &Axis) -> Vec<Annotation> {
    let annotation = |from: f64, to: Option<f64>, tone: Tone, label: &str| Annotation {
        left: percent(x.share(from)),
        width: to.map(|to| percent(x.share(to) - x.share(from)).max(0.3)),
        tone,
        label: label.to_owned(),
        caption: None,
        caption_runs_left: false,
    };
    let marks = chart.marks.iter().filter(|mark| (x.low..=x.high).contains(&mark.x));
    let spans = chart.spans.iter().filter(|span| span.from < x.high && span.to > x.low);
    let mut all: Vec<Annotation> = spans
        .map(|span| annotation(span.from, Some(span.to), span.tone, &span.label))
        .chain(marks.map(|mark| annotation(mark.x, None, mark.tone, &mark.label)))
        .collect();
    // The most severe and most recent events get their captions first, and plain shading last.
    all.sort_by(|one, other| {
        let rank = |it: &Annotation| {
            (it.tone != Tone::Bad, it.tone == Tone::Plain, (it.tone == Tone::Plain) == it.width.is_some())
        };
        rank(one).cmp(&rank(other)).then(other.left.total_cmp(&one.left))
    });
    // Small charts against time stand under the timeline of events, which names them once for all.
    match chart.x {
        XAxis::Time { .. } if !chart.large => {}
        XAxis::Time { .. } => add_captions(&mut all, WIDE_CAPTIONS),
        XAxis::Quantity(_) => add_captions(&mut all, PHONE_CAPTIONS),
    }
    all
}

struct CaptionSize {
    most_letters: usize,
    /// The width of a letter, as a percentage of the narrowest plot on which the captions are shown.
    percent_a_letter: f64,
}

const WIDE_CAPTIONS: CaptionSize = CaptionSize { most_letters: 32, percent_a_letter: 0.9 };
const PHONE_CAPTIONS: CaptionSize = CaptionSize { most_letters: 16, percent_a_letter: 2.3 };

/// Gives a caption to each annotation whose words would touch no earlier caption.
fn add_captions(annotations: &mut [Annotation], CaptionSize { most_letters, percent_a_letter }: CaptionSize) {
    let mut taken: Vec<(f64, f64)> = Vec::new();
    for annotation in annotations {
        let caption = shortened(annotation.label.split(": ").next().unwrap_or_default(), most_letters);
        let width = (caption.chars().count() + 1) as f64 * percent_a_letter;
        // A caption runs leftwards where the plot's edge or another caption is in its way.
        let sides = [(false, annotation.left), (true, annotation.right() - width)];
        let free_side = sides.into_iter().find(|&(runs_left, from)| {
            let is_inside = if runs_left { from >= 0.0 } else { from + width <= 101.0 };
            is_inside && taken.iter().all(|&(left, right)| from >= right || from + width <= left)
        });
        if let Some((runs_left, from)) = free_side {
            taken.push((from, from + width));
            (annotation.caption, annotation.caption_runs_left) = (Some(caption), runs_left);
        }
    }
}

impl Annotation {
    fn right(&self) -> f64 {
        percent((self.left + self.width.unwrap_or(0.0)) / 100.0)
    }
}
