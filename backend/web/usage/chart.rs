//! The Usage page's bars: one for each step, stacked by endpoint, model or client.

use std::collections::HashMap;

use crate::chart::{Chart, Colour, Line, Shape};
use crate::text::{Unit, capitalised};
use crate::usage::{Figures, RowKey, Slot, UsageReport};

/// Beyond this many, the smaller keys are drawn together.
const MAX_NAMED: usize = 6;

/// `keys` come in the order of the table, with the largest first.
pub fn bars(report: &UsageReport, keys: &[&RowKey], value: fn(&Figures) -> Option<f64>) -> Chart {
    let edges = &report.query.edges;
    let line = |label: &str, colour| Line::new(label, colour, vec![None; edges.len() - 1]);
    let (mut lines, mut places) = (Vec::new(), HashMap::new());
    let mut others = None;
    for key in keys {
        let place = match key {
            RowKey::Named(_) if lines.len() >= MAX_NAMED => *others.get_or_insert(lines.len()),
            _ => lines.len(),
        };
        if place == lines.len() {
            lines.push(match key {
                RowKey::Named(_) if others.is_some() => line("Others", Colour::CYCLE[MAX_NAMED]),
                RowKey::Named(_) => line(report.label(key), Colour::CYCLE[place]),
                RowKey::Unattributed => line(&capitalised(report.label(key)), Colour::Brown),
                RowKey::Idle => line(&capitalised(report.label(key)), Colour::Grey),
            });
        }
        places.insert(*key, place);
    }
    report.for_each_part(|key, slot, figures| {
        if let (Some(place), Slot::Step(step), Some(amount)) = (places.get(key), slot, value(figures)) {
            *lines[*place].values[step].get_or_insert(0.0) += amount;
        }
    });
    let mut chart = Chart::over_time(edges, report.query.calendar.0.clone(), Unit::Number);
    lines.retain(|line| !line.is_empty());
    (chart.shape, chart.large, chart.lines) = (Shape::Bars, true, lines);
    chart
}
