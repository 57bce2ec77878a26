//! Turns a chart's lines into paths, in the order in which they are painted.

use super::axis::Axis;
use super::canvas::{Pen, Point, path};
use super::{Chart, Colour, Line, Shape, Stroke, heatmap};

/// A bar's share of its step's width.
const BAR_WIDTH: f64 = 0.72;
/// The least share of the plot's height that a bar takes, so that one error among thousands shows.
const MIN_BAR: f64 = 0.008;

pub(super) struct Layer {
    pub colour: Colour,
    pub paint: Paint,
    pub data: String,
}

#[derive(Clone, Copy)]
pub(super) enum Paint {
    Line,
    Dashed,
    Dots,
    /// A percentile from too few requests.
    Thin,
    ThinDots,
    /// The same series in the comparison period.
    Earlier,
    Fill(f32),
}

impl Paint {
    /// The attributes serve a file that stands alone; a page's stylesheet refines them by class.
    pub fn attributes(self) -> String {
        let stroked = match self {
            Self::Fill(opacity) => return format!(r#"fill="currentColor" opacity="{opacity}""#),
            Self::Line => r#"class="line""#,
            Self::Dashed => r#"class="line dashed" stroke-dasharray="7 7""#,
            Self::Dots => r#"class="dots" stroke-width="8""#,
            Self::Thin => r#"class="line thin" opacity=".38""#,
            Self::ThinDots => r#"class="dots thin" stroke-width="8" opacity=".38""#,
            Self::Earlier => r#"class="line earlier" stroke-dasharray="2 6" opacity=".6""#,
        };
        format!(r#"{stroked} stroke="currentColor""#)
    }
}

/// The lower and upper edge of a filled area at each step.
pub(super) type Band = Vec<Option<(f64, f64)>>;

/// Stacks the visible lines on top of each other.
pub(super) fn stacked_bands(chart: &Chart) -> Vec<(&Line, Band)> {
    let mut floor = vec![0.0; chart.xs.len()];
    let mut band = |line: &Line| -> Band {
        let raise = |(floor, value): (&mut f64, &Option<f64>)| {
            value.map(|value| (std::mem::replace(floor, *floor + value), *floor))
        };
        floor.iter_mut().zip(&line.values).map(raise).collect()
    };
    chart.lines.iter().filter(|line| !line.hidden).map(|line| (line, band(line))).collect()
}

pub(super) fn layers(chart: &Chart, x: &Axis, y: &Axis) -> Vec<Layer> {
    let xs: Vec<f64> = chart.xs.iter().map(|&value| x.share(value)).collect();
    let painter = |line| Painter { line, xs: &xs, y, layers: Vec::new() };
    // Painted from the last line to the first, which matters most and so goes on top.
    match &chart.shape {
        Shape::Heatmap(steps) => heatmap::layers(steps, y),
        Shape::Lines => chart
            .lines
            .iter()
            .rev()
            .filter(|line| !line.hidden)
            .flat_map(|line| painter(line).line())
            .collect(),
        Shape::Stacked => stacked_bands(chart)
            .into_iter()
            .rev()
            .flat_map(|(line, band)| painter(line).area(&band))
            .collect(),
        Shape::Bars => {
            let stacked_bands = stacked_bands(chart).into_iter().enumerate().rev();
            stacked_bands.flat_map(|(level, (line, band))| painter(line).bars(&band, level == 0)).collect()
        }
    }
}

struct Painter<'a> {
    line: &'a Line,
    xs: &'a [f64],
    y: &'a Axis,
    layers: Vec<Layer>,
}

impl Painter<'_> {
    fn line(mut self) -> Vec<Layer> {
        let line = self.line;
        if let Some(earlier) = &line.earlier {
            self.stroke(earlier, Paint::Earlier, Paint::ThinDots);
        }
        if let Some(spread) = &line.spread {
            self.fill(spread, 0.2);
        } else if line.stroke == Stroke::Filled {
            let down: Band = line.values.iter().map(|value| value.map(|value| (0.0, value))).collect();
            self.fill(&down, 0.08);
        }
        let reliable = |(step, value): (usize, &Option<f64>)| value.filter(|_| !line.is_thin(step));
        let reliable: Vec<Option<f64>> = line.values.iter().enumerate().map(reliable).collect();
        if reliable == line.values {
            self.stroke(
                &reliable,
                if line.stroke == Stroke::Dashed { Paint::Dashed } else { Paint::Line },
                Paint::Dots,
            );
        } else {
            self.stroke(&line.values, Paint::Thin, Paint::ThinDots);
            let stretches = self.points(&reliable).into_iter().filter(|run| run.len() > 1);
            self.add(Paint::Line, |pen| stretches.for_each(|run| pen.line(run)));
        }
        if line.stroke == Stroke::Dotted {
            let points = self.points(&reliable);
            self.add(Paint::Dots, |pen| points.concat().into_iter().for_each(|at| pen.dot(at)));
        }
        self.layers
    }

    fn area(mut self, band: &Band) -> Vec<Layer> {
        self.fill(band, 0.26);
        let top: Vec<Option<f64>> = band.iter().map(|edges| edges.map(|(_, high)| high)).collect();
        self.stroke(&top, Paint::Line, Paint::Dots);
        self.layers
    }

    fn bars(mut self, band: &Band, is_lowest: bool) -> Vec<Layer> {
        if is_lowest {
            // A measured zero is a line along the axis, so that it differs from a gap.
            let zero: Vec<Option<f64>> = band.iter().map(|edges| edges.map(|_| 0.0)).collect();
            self.stroke(&zero, Paint::Thin, Paint::ThinDots);
            self.layers.iter_mut().for_each(|layer| layer.colour = Colour::Grey);
        }
        let half = BAR_WIDTH / 2.0 / self.xs.len() as f64;
        let bar = |(&x, edges): (&f64, &Option<(f64, f64)>)| {
            let (low, high) = edges.filter(|(low, high)| high > low)?;
            let bottom = self.y.share(low);
            // A part of a step at either end gets a narrower bar, so that it does not cover its neighbour.
            let half = half.min(x).min(1.0 - x);
            Some(((x - half, bottom), (x + half, self.y.share(high).max(bottom + MIN_BAR))))
        };
        let bars: Vec<(Point, Point)> = self.xs.iter().zip(band).filter_map(bar).collect();
        self.add(Paint::Fill(0.9), |pen| bars.into_iter().for_each(|(from, to)| pen.rectangle(from, to)));
        self.layers
    }

    /// Draws one line for each unbroken run of values, and a dot for a value that stands alone.
    fn stroke(&mut self, values: &[Option<f64>], paint: Paint, lone: Paint) {
        let (dots, lines): (Vec<_>, Vec<_>) = self.points(values).into_iter().partition(|run| run.len() == 1);
        self.add(paint, |pen| lines.into_iter().for_each(|run| pen.line(run)));
        self.add(lone, |pen| dots.concat().into_iter().for_each(|at| pen.dot(at)));
    }

    fn fill(&mut self, band: &[Option<(f64, f64)>], opacity: f32) {
        let outline = |run: Vec<(f64, (f64, f64))>| -> Vec<Point> {
            let top = run.iter().map(|&(x, (_, high))| (x, self.y.share(high)));
            let mut bottom: Vec<Point> =
                run.iter().rev().map(|&(x, (low, _))| (x, self.y.share(low))).collect();
            if bottom.len() > 2 && bottom.iter().all(|point| point.1 == bottom[0].1) {
                bottom.drain(1..bottom.len() - 1);
            }
            top.chain(bottom).collect()
        };
        let outlines: Vec<Vec<Point>> = self.runs(band).into_iter().map(outline).collect();
        self.add(Paint::Fill(opacity), |pen| outlines.into_iter().for_each(|outline| pen.polygon(outline)));
    }

    fn points(&self, values: &[Option<f64>]) -> Vec<Vec<Point>> {
        let place =
            |run: Vec<(f64, f64)>| run.into_iter().map(|(x, value)| (x, self.y.share(value))).collect();
        self.runs(values).into_iter().map(place).collect()
    }

    /// Splits values at their gaps, and pairs each with its place.
    fn runs<T: Copy>(&self, values: &[Option<T>]) -> Vec<Vec<(f64, T)>> {
        let mut runs = vec![Vec::new()];
        for (step, (&x, value)) in self.xs.iter().zip(values).enumerate() {
            match (value, runs.last_mut()) {
                (Some(value), Some(run)) => run.push((x, *value)),
                _ if self.line.skipped.get(step) == Some(&true) => {}
                _ => runs.push(Vec::new()),
            }
        }
        runs.retain(|run| !run.is_empty());
        runs
    }

    fn add(&mut self, paint: Paint, draw: impl FnOnce(&Pen<'_>)) {
        let data = path(draw);
        if !data.is_empty() {
            self.layers.push(Layer { colour: self.line.colour, paint, data });
        }
    }
}
