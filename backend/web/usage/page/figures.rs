//! The text of the Usage page's totals and of its tables' cells.

use super::UsagePage;
use crate::text::{self, Unit};
use crate::usage::{Figures, KeyTotal};
use crate::web::pages::Stat;

/// A change is given only if the period before was watched for at least this share of the time.
const MIN_COMPARABLE_SHARE: f64 = 0.8;

impl UsagePage {
    pub(super) fn stats(&self) -> Vec<Stat> {
        let stat = |label: &str, value: fn(&Figures) -> Option<f64>, write: &dyn Fn(f64) -> String| {
            let before = value(&self.total.previous).map(write);
            let note = match (self.change(&self.total, value), before) {
                (Some(change), Some(before)) => format!("{change} from {before}"),
                (None, Some(before)) => format!("{before} in the period before"),
                (_, None) => String::new(),
            };
            Stat::new(label, value(&self.total.current).map_or("–".to_owned(), write), note)
        };
        let (brief, money) =
            (|value: f64| Unit::Number.format(value), |amount: f64| self.report.currency.format(amount));
        vec![
            stat("Cost", |figures| figures.cost, &money),
            stat("Per 1M tokens", Figures::cost_per_million_tokens, &money),
            stat("Per 1M output tokens", Figures::cost_per_million_output_tokens, &money),
            stat("Idle cost", |figures| figures.idle_cost, &money),
            stat("Requests", |figures| figures.requests, &brief),
            stat("Tokens", Figures::tokens, &brief),
        ]
    }

    /// Returns `None` unless both periods were watched for about as long. Otherwise the change would only
    /// show the difference in watched time.
    fn change(&self, total: &KeyTotal, value: fn(&Figures) -> Option<f64>) -> Option<String> {
        let (watched, watched_before) =
            (self.total.current.watched_hours?, self.total.previous.watched_hours?);
        let before = value(&total.previous)
            .filter(|before| *before > 0.0 && watched_before >= watched * MIN_COMPARABLE_SHARE)?;
        let percent = ((value(&total.current)? / before - 1.0) * 100.0).round();
        Some(if percent == 0.0 {
            "No change".to_owned()
        } else {
            format!("{}{}%", if percent > 0.0 { "+" } else { "−" }, text::number(percent.abs()))
        })
    }

    /// The figures of a row, in the order of `headings`.
    pub(super) fn cells(&self, total: &KeyTotal) -> Vec<String> {
        let (figures, money) = (&total.current, |amount| self.report.currency.format_or_dash(amount));
        let whole =
            |count: Option<f64>| count.map_or("–".to_owned(), |count| text::thousands(count.round() as u64));
        let mut cells = vec![whole(figures.requests), whole(figures.errors)];
        cells.extend(
            [figures.prompt_tokens, figures.output_tokens].map(|tokens| Unit::Number.format_or_dash(tokens)),
        );
        if !self.report.query.by.is_of_clients() {
            cells.extend(
                [figures.replica_hours, figures.gpu_hours, figures.energy_kwh]
                    .map(|amount| amount.map_or("–".to_owned(), text::number)),
            );
            cells.push(money(figures.idle_cost));
        }
        cells.extend([figures.cost_per_million_tokens(), figures.cost].map(money));
        cells
    }

    pub(super) fn headings(&self) -> Vec<&'static str> {
        let of_machines: &[&str] = if self.report.query.by.is_of_clients() {
            &[]
        } else {
            &["Replica-hours", "GPU-hours", "kWh", "Idle cost"]
        };
        [
            &["Requests", "Errors", "Prompt tokens", "Output tokens"][..],
            of_machines,
            &["Per 1M tokens", "Cost"],
        ]
        .concat()
    }

    pub(super) fn row_change(&self, total: &KeyTotal) -> String {
        self.change(total, self.measure()).unwrap_or_else(|| "–".to_owned())
    }

    pub(super) fn share(&self, total: &KeyTotal) -> String {
        let whole = self.measure()(&self.total.current).filter(|whole| *whole > 0.0);
        self.measure()(&total.current)
            .zip(whole)
            .map_or("–".to_owned(), |(part, whole)| text::percent(part / whole))
    }
}
