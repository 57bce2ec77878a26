//! A line for each replica, model or GPU or, when there are too many to tell apart, a band with the
//! outliers named.

use super::{Colour, Line, Stroke};

const MAX_LINES: usize = 12;
const MAX_OUTLIERS: usize = 4;
/// An outlier strays this many times as far from the median as the typical line does.
const STRAY_FACTOR: f64 = 3.0;
/// And by at least this share of the median, or the least noise would stand out from identical lines.
const MIN_STRAY: f64 = 0.05;

/// `lines` are in the same order for every panel, so each keeps its colour.
pub(super) fn arrange(mut lines: Vec<Line>) -> Vec<Line> {
    let palette = Colour::CYCLE.len();
    for (index, line) in lines.iter_mut().enumerate() {
        line.colour = Colour::CYCLE[index % palette];
        line.stroke = if index < palette { Stroke::Solid } else { Stroke::Dashed };
    }
    lines.retain(|line| !line.is_empty());
    if lines.len() <= MAX_LINES {
        return lines;
    }
    let (mut outliers, others) = take_outliers(lines);
    let mut free: Vec<Colour> = Colour::CYCLE.into_iter().rev().collect();
    for line in &mut outliers {
        line.colour =
            free.remove(free.iter().position(|&colour| colour == line.colour).unwrap_or(free.len() - 1));
        line.stroke = Stroke::Solid;
    }
    let label = if outliers.is_empty() { "Median of all" } else { "Median of the other" };
    outliers.push(band(&format!("{label} {}", others.len()), &others));
    outliers
}

pub fn median(values: &mut [f64]) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    let below = values.get(values.len().checked_sub(1)? / 2)?;
    Some(below.midpoint(values[values.len() / 2]))
}

/// The values of all the lines, a step at a time.
fn across(lines: &[Line]) -> impl Iterator<Item = Vec<f64>> {
    let steps = lines.first().map_or(0, |line| line.values.len());
    (0..steps).map(|step| lines.iter().filter_map(|line| *line.values.get(step)?).collect())
}

fn band(label: &str, lines: &[Line]) -> Line {
    let summary =
        |mut values: Vec<f64>| (median(&mut values), values.first().copied().zip(values.last().copied()));
    let (medians, spread) = across(lines).map(summary).unzip();
    let skipped = lines.first().map(|line| line.skipped.clone()).unwrap_or_default();
    Line { spread: Some(spread), skipped, ..Line::new(label, Colour::Grey, medians) }
}

/// The lines that stray furthest, the worst first, and the rest.
fn take_outliers(lines: Vec<Line>) -> (Vec<Line>, Vec<Line>) {
    let medians: Vec<Option<f64>> = across(&lines).map(|mut values| median(&mut values)).collect();
    let mut strays: Vec<(f64, Line)> = lines.into_iter().map(|line| (stray(&line, &medians), line)).collect();
    strays.sort_by(|one, other| other.0.total_cmp(&one.0));

    let level = median(&mut medians.into_iter().flatten().collect::<Vec<f64>>()).unwrap_or(0.0);
    let typical = strays.get(strays.len() / 2).map_or(0.0, |(stray, _)| *stray);
    let limit = (typical * STRAY_FACTOR).max(level.abs() * MIN_STRAY);
    let count = strays.iter().take(MAX_OUTLIERS).take_while(|(stray, _)| *stray > limit).count();
    let mut outliers: Vec<Line> = strays.into_iter().map(|(_, line)| line).collect();
    let others = outliers.split_off(count);
    (outliers, others)
}

/// The root of the mean square, so that a short, large departure counts as well as a lasting one.
fn stray(line: &Line, medians: &[Option<f64>]) -> f64 {
    let square = |(value, median): (&Option<f64>, &Option<f64>)| Some(((*value)? - (*median)?).powi(2));
    let squares: Vec<f64> = line.values.iter().zip(medians).filter_map(square).collect();
    (squares.iter().sum::<f64>() / squares.len().max(1) as f64).sqrt()
}
