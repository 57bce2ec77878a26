//! What `inferscope bench` prints while it runs, and when it ends.

use std::io::Write;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use tabwriter::{Alignment, TabWriter};

use crate::load_test::{FORMULAS, Run, TextTable};
use crate::text::{self, Unit};

const BAR_LENGTH: u64 = 1000;

/// Writes to standard error: a line for each finished step and, on a terminal, a bar for the current one.
pub struct ProgressLog {
    bar: ProgressBar,
    has_shown_workload: bool,
    steps_shown: usize,
}

impl ProgressLog {
    pub fn new() -> Result<Self> {
        let bar =
            ProgressBar::new(BAR_LENGTH).with_style(ProgressStyle::with_template("{bar:24} {wide_msg}")?);
        Ok(Self { bar, has_shown_workload: false, steps_shown: 0 })
    }

    pub fn show(&mut self, run: &Run) {
        if let (Some(model), Some(workload), false) = (&run.model, run.workload, self.has_shown_workload) {
            self.has_shown_workload = true;
            self.line(&format!("Asking {model:?} with {workload}."));
        }
        for (step, number) in run.steps.iter().zip(1..).skip(self.steps_shown) {
            self.line(&format!(
                "Step {number}: {}: {} done a second, TTFT p95 {}, {}",
                step.load(),
                text::number(step.completed_per_s),
                Unit::Seconds.format_or_dash(step.ttft_p95_s),
                run.verdict_of(step),
            ));
        }
        self.steps_shown = run.steps.len();
        match &run.progress {
            Some(progress) => {
                self.bar.set_position((progress.ratio * BAR_LENGTH as f64) as u64);
                self.bar.set_message(progress.to_string());
            }
            None => self.bar.finish_and_clear(),
        }
    }

    /// The test goes on even if nobody reads its log.
    fn line(&self, line: &str) {
        self.bar.suspend(|| writeln!(std::io::stderr(), "{line}").ok());
    }
}

/// The tables, what their columns mean, any warnings, and last the conclusion.
pub fn describe(run: &Run) -> Result<String> {
    let mut parts = vec![aligned(run, &TextTable::client_side(run), true)?];
    let engine = TextTable::engine_side(run);
    if !engine.titles.is_empty() {
        parts.push(aligned(run, &engine, false)?);
    }
    parts.push(FORMULAS.join("\n"));
    if !run.warnings.is_empty() {
        parts.push(
            run.warnings.iter().map(|warning| format!("Note: {warning}")).collect::<Vec<_>>().join("\n"),
        );
    }
    parts.push(run.summary.clone());
    Ok(format!("\n{}", parts.join("\n\n")))
}

fn aligned(run: &Run, table: &TextTable, with_results: bool) -> Result<String> {
    let mut writer = TabWriter::new(Vec::new()).alignment(Alignment::Right).padding(2);
    let result = |text: &str| if with_results { format!("{text}\t") } else { String::new() };
    writeln!(writer, "Step\tLoad\t{}\t{}", table.titles.join("\t"), result("Result"))?;
    for ((step, cells), number) in run.steps.iter().zip(&table.rows).zip(1..) {
        writeln!(
            writer,
            "{number}\t{}\t{}\t{}",
            step.load().brief(),
            cells.join("\t"),
            result(run.verdict_of(step))
        )?;
    }
    let text = String::from_utf8(writer.into_inner()?)?;
    Ok(text.lines().map(str::trim_end).collect::<Vec<_>>().join("\n"))
}
