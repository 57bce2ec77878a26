//! Latency against throughput, for one run or several laid over each other.

use crate::chart::{Chart, Colour, Line, Mark, Scale, Stroke, Target, Tone};
use crate::load_test::{Objective, Run, Step};
use crate::text::Unit;

/// Past this ratio of the highest latency to the lowest, a linear axis would flatten every load that holds.
const LOG_SCALE_FROM: f64 = 30.0;

/// A latency that a chart shows.
pub struct Latency {
    pub of_step: fn(&Step) -> Option<f64>,
    pub limit: fn(&Objective) -> Option<f64>,
}

pub const FIRST_TOKEN: Latency =
    Latency { of_step: |step| step.ttft_at_target_s, limit: |objective| Some(objective.ttft_s) };
pub const FURTHER_TOKENS: Latency =
    Latency { of_step: |step| step.tpot_p95_s, limit: |objective| objective.tpot_s };

pub fn colour_of(index: usize) -> Colour {
    Colour::CYCLE[index % Colour::CYCLE.len()]
}

pub fn title_of(run: &Run) -> String {
    format!("Run {}", run.id.unwrap_or_default())
}

/// The objective that is drawn is the first run's. A search has two lines, because the same throughput
/// is slower with random arrivals than with a fixed number of clients.
pub fn chart(runs: &[&Run], latency: &Latency) -> Chart {
    let mut points: Vec<(usize, &Step)> = runs
        .iter()
        .enumerate()
        .flat_map(|(index, run)| run.steps.iter().map(move |step| (index, step)))
        .collect();
    points.retain(|(_, step)| (latency.of_step)(step).is_some());
    // A line follows the rising load. Past the limit its throughput may fall, so it can turn back.
    let load = |step: &Step| step.offered_per_s.unwrap_or(step.in_flight);
    points.sort_by(|(_, one), (_, other)| load(one).total_cmp(&load(other)));
    let throughputs = points.iter().map(|(_, step)| step.throughput_per_s()).collect();
    let mut chart = Chart::against(Unit::PerSecond, throughputs, Unit::Seconds);
    chart.large = true;

    for (index, run) in runs.iter().enumerate() {
        let has_rates = run.steps.iter().any(|step| step.offered_per_s.is_some());
        for at_a_rate in [true, false] {
            let is_ours =
                |(owner, step): &(usize, &Step)| *owner == index && step.offered_per_s.is_some() == at_a_rate;
            let values =
                points.iter().map(|point| (latency.of_step)(point.1).filter(|_| is_ours(point))).collect();
            let (label, stroke) = match has_rates && !at_a_rate {
                true => (format!("{}, fixed clients", title_of(run)), Stroke::Dashed),
                false => (title_of(run), Stroke::Dotted),
            };
            // The line passes over the positions that belong to other lines' points, so that it has no gaps.
            let line = Line {
                stroke,
                skipped: vec![true; points.len()],
                ..Line::new(&label, colour_of(index), values)
            };
            chart.lines.extend((!line.is_empty()).then_some(line));
        }
        let label = if runs.len() > 1 { format!("{} holds", title_of(run)) } else { "Holds".to_owned() };
        chart.marks.extend(run.holds_per_s.map(|rate| Mark { tone: Tone::Good, ..Mark::new(rate, &label) }));
    }

    let limit = runs.first().and_then(|run| (latency.limit)(run.objective.as_ref()?));
    chart.targets.extend(limit.map(|limit| Target::new(limit, "Objective")));
    let latencies = || points.iter().filter_map(|(_, step)| (latency.of_step)(step)).chain(limit);
    if latencies().fold(0.0, f64::max) > latencies().fold(f64::INFINITY, f64::min) * LOG_SCALE_FROM {
        chart.scale = Scale::Log;
    }
    chart
}
