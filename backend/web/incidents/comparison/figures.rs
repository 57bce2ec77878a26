//! The table of plain figures on the Before and after page.

use crate::diagnose::comparison::{Comparison, Side};
use crate::text::{self, Unit};

pub struct FigureGroup {
    pub title: &'static str,
    pub rows: Vec<FigureRow>,
}

pub struct FigureRow {
    pub label: &'static str,
    pub before: String,
    pub after: String,
    /// Empty if the difference is small, or if it cannot be given as a ratio.
    pub change: String,
}

/// A figure that neither side measured has no row, and a group without rows is left out.
pub fn figure_groups(Comparison { before, after, .. }: &Comparison) -> Vec<FigureGroup> {
    let row = |label, unit: Unit, pick: &dyn Fn(&Side) -> Option<f64>| {
        let (old, new) = (pick(before), pick(after));
        let change = old.zip(new).map(|(old, new)| change_text(old, new)).unwrap_or_default();
        old.or(new).map(|_| FigureRow {
            label,
            before: unit.format_or_dash(old),
            after: unit.format_or_dash(new),
            change,
        })
    };
    let column = |label, unit, name: &str| row(label, unit, &|side| side.column(name));
    // The sides differ in length, so their totals are not compared.
    let total = |label, pick: &dyn Fn(&Side) -> Option<f64>| {
        row(label, Unit::Count, pick).map(|row| FigureRow { change: String::new(), ..row })
    };
    let latency = vec![
        column("Time to first token, mean", Unit::Seconds, "ttft_mean_s"),
        column("Time to first token, median", Unit::Seconds, "ttft_p50_s"),
        column("Time to first token, p95", Unit::Seconds, "ttft_p95_s"),
        column("Time in the queue, mean", Unit::Seconds, "queue_time_mean_s"),
        column("Time per output token, mean", Unit::Seconds, "tpot_mean_s")
            .or_else(|| column("Time per output token, mean", Unit::Seconds, "itl_mean_s")),
        column("End-to-end latency, mean", Unit::Seconds, "e2e_mean_s"),
        column("End-to-end latency, p95", Unit::Seconds, "e2e_p95_s"),
    ];
    let errors = vec![
        total("Server errors", &|side| side.errors),
        row("Share of requests that failed", Unit::Ratio, &|side| side.error_ratio),
    ];
    let traffic = vec![
        total("Requests completed", &|side| side.requests),
        row("Requests a second", Unit::Number, &|side| side.arrived_per_s),
        row("Requests a second, busiest minute", Unit::Number, &|side| side.peak_arrived_per_s),
        row("Tokens in a prompt, mean", Unit::Number, &|side| side.mean_prompt_tokens),
        row("Tokens in an answer, mean", Unit::Number, &|side| side.mean_output_tokens),
        column("Output tokens a second", Unit::Number, "output_tokens_per_s"),
        row("Prefix cache hits", Unit::Ratio, &|side| side.cache_hit_ratio),
    ];
    let load = vec![
        row("Replicas answering, mean", Unit::Number, &|side| side.replicas),
        column("Requests running, mean", Unit::Number, "running"),
        column("Requests queued, peak", Unit::Count, "queued_max"),
        column("KV cache in use, peak", Unit::Ratio, "kv_cache_usage_max"),
    ];
    let groups = [("Latency", latency), ("Errors", errors), ("Traffic", traffic), ("Load", load)];
    let groups =
        groups.map(|(title, rows)| FigureGroup { title, rows: rows.into_iter().flatten().collect() });
    groups.into_iter().filter(|group| !group.rows.is_empty()).collect()
}

fn change_text(before: f64, after: f64) -> String {
    const MIN_SHOWN_SHARE: f64 = 0.05;
    match after / before {
        factor if !factor.is_normal() || (factor - 1.0).abs() < MIN_SHOWN_SHARE => String::new(),
        factor if factor >= 2.0 => format!("{} times higher", text::number(factor)),
        factor if factor <= 0.5 => format!("{} times lower", text::number(1.0 / factor)),
        factor => {
            format!("{:.0}% {}", (factor - 1.0).abs() * 100.0, if factor > 1.0 { "higher" } else { "lower" })
        }
    }
}
