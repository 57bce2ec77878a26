//! Chooses the lines of a split chart. A few replicas, models or GPUs get a line each. Many become one
//! band around their median, and only the outliers keep a line of their own.

use super::{Colour, Line, Stroke};

const MAX_LINES: usize = 12;
const MAX_OUTLIERS: usize = 4;
/// An outlier deviates from the median this many times as much as the typical line does.
const DEVIATION_FACTOR: f64 = 3.0;
/// It must also deviate by this share of the median, so that noise among equal lines is no outlier.
const MIN_DEVIATION: f64 = 0.05;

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

/// Gives the values of all the lines at each step.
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

/// Separates the lines that deviate most, worst first, from the others.
fn take_outliers(lines: Vec<Line>) -> (Vec<Line>, Vec<Line>) {
    let medians: Vec<Option<f64>> = across(&lines).map(|mut values| median(&mut values)).collect();
    let mut deviations: Vec<(f64, Line)> =
        lines.into_iter().map(|line| (deviation(&line, &medians), line)).collect();
    deviations.sort_by(|one, other| other.0.total_cmp(&one.0));

    let level = median(&mut medians.into_iter().flatten().collect::<Vec<f64>>()).unwrap_or(0.0);
    let typical = deviations.get(deviations.len() / 2).map_or(0.0, |(deviation, _)| *deviation);
    let limit = (typical * DEVIATION_FACTOR).max(level.abs() * MIN_DEVIATION);
    let count = deviations.iter().take(MAX_OUTLIERS).take_while(|(deviation, _)| *deviation > limit).count();
    let mut outliers: Vec<Line> = deviations.into_iter().map(|(_, line)| line).collect();
    let others = outliers.split_off(count);
    (outliers, others)
}

/// Takes the root mean square, so that a short, large departure counts as well as a lasting one.
fn deviation(line: &Line, medians: &[Option<f64>]) -> f64 {
    let square = |(value, median): (&Option<f64>, &Option<f64>)| Some(((*value)? - (*median)?).powi(2));
    let squares: Vec<f64> = line.values.iter().zip(medians).filter_map(square).collect();
    (squares.iter().sum::<f64>() / squares.len().max(1) as f64).sqrt()
}
