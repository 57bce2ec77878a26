//! The results, as a Markdown table.

use std::fmt;
use std::time::Instant;

use anyhow::Result;

pub const MIB: f64 = 1024.0 * 1024.0;

#[derive(Default)]
pub struct Report {
    rows: Vec<String>,
}

impl Report {
    /// A cost that should be `times` lower than the best peer's.
    pub fn ratio(&mut self, work: &str, unit: &str, ours: f64, peers: &[(&str, f64)], times: f64) {
        let ratio = peers.iter().map(|(_, cost)| *cost).fold(f64::INFINITY, f64::min) / ours;
        let peers: Vec<String> =
            peers.iter().map(|(peer, cost)| format!("{peer} {}", figure(*cost, unit))).collect();
        let result = format!("{ratio:.1}× less; target {times}×");
        self.row([work, &figure(ours, unit), &peers.join(", "), &result], Some(ratio >= times));
    }

    /// A cost that should be at most `limit`.
    pub fn limit(&mut self, work: &str, unit: &str, ours: f64, limit: f64) {
        let result = format!("limit {}", figure(limit, unit));
        self.row([work, &figure(ours, unit), "", &result], Some(ours <= limit));
    }

    /// A cost that should be at most `times` another of our own.
    pub fn growth(&mut self, work: &str, unit: &str, ours: f64, (base, cost): (&str, f64), times: f64) {
        let (beside, result) =
            (format!("{base} {}", figure(cost, unit)), format!("{:.1}×; limit {times}×", ours / cost));
        self.row([work, &figure(ours, unit), &beside, &result], Some(ours <= cost * times));
    }

    pub fn note(&mut self, work: &str, unit: &str, ours: f64) {
        self.row([work, &figure(ours, unit), "", ""], None);
    }

    fn row(&mut self, cells: [&str; 4], is_met: Option<bool>) {
        let verdict = is_met.map_or("", |is_met| if is_met { "met" } else { "**missed**" });
        let row = format!("| {} | {verdict} |", cells.join(" | "));
        eprintln!("{row}");
        self.rows.push(row);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "| Work | inferscope | Beside | Result | |\n|---|---|---|---|---|")?;
        self.rows.iter().try_for_each(|row| writeln!(out, "{row}"))
    }
}

/// To three significant digits.
fn figure(value: f64, unit: &str) -> String {
    let decimals = match value {
        _ if value >= 100.0 || value.fract() == 0.0 => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$} {unit}").trim_end().to_owned()
}

pub fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

/// The median time of 21 rounds, in milliseconds. Each round is given its number.
pub async fn median_ms(mut work: impl AsyncFnMut(i64) -> Result<()>) -> Result<f64> {
    let mut times = Vec::new();
    for round in 0..21 {
        let start = Instant::now();
        work(round).await?;
        times.push(milliseconds_since(start));
    }
    Ok(quantile(times, 0.5))
}

pub fn quantile(mut values: Vec<f64>, fraction: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * fraction) as usize).copied().unwrap_or(f64::NAN)
}
