//! Reads Prometheus text through a dialect's table.
//!
//! `scan` finds the wanted lines, `plan` says what each is, `readings` takes their differences and
//! `evaluate` applies the rules. Labels are parsed only when the set of series has changed.

mod cells;
mod corrections;
mod evaluate;
mod histogram;
mod keys;
mod minutes;
mod movement;
mod plan;
mod readings;
mod roles;
mod scan;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::evaluate::{Evaluation, Outputs};
use self::minutes::Minutes;
use self::movement::{CounterChanges, TotalsBeforeFall};
pub(super) use self::plan::Plan;
use self::readings::{NewSeries, Reading, Readings};
use self::scan::Scan;
use super::continuity::{
    Continuity, CounterTransition, Outcome, ProcessIdentity, ProcessStart, ScrapeComparison,
};
use super::table::{Dialect, Table};
use super::{Problem, ReadOptions, Response, known};
use crate::exposition::Ending;
use crate::signal::{Kind, Millis, Role, RoleFacts, UnixMs};

/// After this many truncated bodies in a row, the target is assumed to write them that way.
const MAX_CUT_BODIES: u8 = 3;

/// The text reader's last readings. They are stored in the checkpoint, so that counts stay exact when the
/// service restarts.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct TextReader {
    totals: Totals,
    before_fall: Option<TotalsBeforeFall>,
    minutes: Minutes,
    table_fingerprint: u64,
    last_body: BodyShape,
    cut_bodies: u8,
}

/// The running totals of one engine process.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Totals {
    readings: Readings,
    outputs: Outputs,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct BodyShape {
    ending: Ending,
    rows: usize,
    was_baseline: bool,
}

/// The wanted lines of a body, and the plan that explains them.
pub(super) struct Planned<'a> {
    pub plan: &'a Plan,
    pub plan_is_new: bool,
    scan: Scan<'a>,
}

/// Reuses the kept plan if the body has the same series as before, and otherwise replaces it.
pub(super) fn prepare<'a>(
    kept: &'a mut Option<Arc<Plan>>,
    body: &'a [u8],
    options: &ReadOptions,
) -> Result<Planned<'a>, Problem> {
    let mut scanned = None;
    if let Some(plan) = kept.take() {
        let scan = Scan::of(body, &plan.table)?;
        if scan.signature == plan.signature && plan.reads_a_number_in(&scan) {
            return Ok(Planned { plan: kept.insert(plan), plan_is_new: false, scan });
        }
        scanned = Some((plan.table.clone(), scan));
    }
    // A router is read as an in-house engine if the user has mapped its series.
    let detected = known::detect(body).filter(|dialect| options.map.is_empty() || !known::is_router(dialect));
    let dialect = detected.or_else(|| known::for_options(options));
    let dialect = dialect.ok_or_else(|| Problem::unknown_text(body))?;
    let (table, scan) = match scanned {
        Some((table, scan)) if table.is_of(dialect) => (table, scan),
        _ => {
            let table = Table::of(dialect, options);
            let scan = Scan::of(body, &table)?;
            (table, scan)
        }
    };
    if scan.rows.is_empty() && dialect.name == Dialect::ENGINE.name {
        return Err(Problem::nothing_mapped());
    }
    let plan = Plan::compile(table, &scan, body, &options.select)?.shared();
    Ok(Planned { plan: kept.insert(plan), plan_is_new: true, scan })
}

impl TextReader {
    pub fn read(
        &mut self,
        Planned { plan, scan, .. }: &Planned<'_>,
        response: &Response<'_>,
        continuity: &Continuity,
        roles: &mut RoleFacts,
    ) -> Result<Outcome, Problem> {
        let shape =
            BodyShape { ending: Ending::of(response.body), rows: scan.rows.len(), was_baseline: false };
        self.refuse_if_cut(shape)?;
        if plan.table.dialect.per_minute {
            self.last_body = shape;
            return Ok(Outcome { minutes: self.minutes.read(plan, scan, response.at), ..Outcome::default() });
        }

        let current = plan.readings(scan, |_| true);
        if let Some((fault, message)) = &plan.table.fault
            && evaluate::gauge_of_target(plan, &current, fault).is_some()
        {
            return Err(Problem::setup(*message));
        }
        let start = start_of(plan, &current, response);
        let comparison = continuity.compare(response.at, start);
        let movement = CounterChanges::between(&self.totals.readings, plan, &current);
        if comparison.is_late && (comparison.is_another_process() || movement.any_fell()) {
            return Ok(Outcome { transition: CounterTransition::Replayed, ..Outcome::default() });
        }

        let (transition, is_baseline) = self.find_transition(plan, &current, &comparison, movement, shape);
        let new_series = self.new_series_rule(plan, &comparison, transition, is_baseline);
        let cells = self.totals.readings.advance(plan, current, response.at, comparison.gap, new_series);
        let Evaluation { mut values, workload } =
            self.totals.outputs.apply_rules(plan, &cells, comparison.gap);
        roles.workload = workload.or(roles.workload);
        plan.roles.apply(&plan.table, &mut values, roles);
        let signals = values.iter().map(|(key, _)| key.signal).collect();
        if is_baseline {
            values.retain(|(key, _)| key.signal.kind() == Kind::Gauge);
        }
        self.table_fingerprint = plan.table.fingerprint;
        self.last_body = BodyShape { was_baseline: is_baseline, ..shape };
        Ok(Outcome {
            values,
            signals,
            transition,
            start,
            is_provisional: self.before_fall.is_some(),
            minutes: Vec::new(),
        })
    }

    /// A body that ends less cleanly than the last one, and has fewer series, was truncated in transit.
    fn refuse_if_cut(&mut self, shape: BodyShape) -> Result<(), Problem> {
        let is_cut = shape.ending < self.last_body.ending && shape.rows < self.last_body.rows;
        if is_cut && self.cut_bodies < MAX_CUT_BODIES {
            self.cut_bodies += 1;
            return Err(Problem::cut_short());
        }
        self.cut_bodies = 0;
        Ok(())
    }

    /// Decides which totals this scrape continues. Returns what the counters did, and whether the scrape is
    /// a baseline.
    fn find_transition(
        &mut self,
        plan: &Plan,
        current: &[Reading],
        comparison: &ScrapeComparison,
        movement: CounterChanges,
        shape: BodyShape,
    ) -> (CounterTransition, bool) {
        let last = self.last_body;
        let baseline_was_cut = last.was_baseline && last.ending < shape.ending && last.rows < shape.rows;
        match comparison.identity {
            ProcessIdentity::JustStarted => (CounterTransition::Steady, false),
            ProcessIdentity::First => self.start_over(CounterTransition::Steady, true),
            ProcessIdentity::Returned => self.start_over(CounterTransition::Returned, true),
            ProcessIdentity::Changed { .. } => self.start_over(
                comparison.restart(),
                comparison.was_running_before_first_scrape(movement.largest_main),
            ),
            _ if baseline_was_cut => self.start_over(CounterTransition::Steady, true),
            _ if plan.table.dialect.role != Role::Replica => (CounterTransition::Steady, false),
            ProcessIdentity::Same | ProcessIdentity::Unknown | ProcessIdentity::Unstated => {
                self.find_transition_by_counters(plan, current, comparison, movement)
            }
        }
    }

    /// Decides the same from the counters alone, where no start time shows it.
    fn find_transition_by_counters(
        &mut self,
        plan: &Plan,
        current: &[Reading],
        comparison: &ScrapeComparison,
        movement: CounterChanges,
    ) -> (CounterTransition, bool) {
        // A body that has lost its start time along with its counters is only incomplete.
        let may_be_another = match comparison.identity {
            ProcessIdentity::Unstated => movement.any_fell(),
            identity => identity == ProcessIdentity::Unknown,
        };
        if let Some(mut before_fall) =
            self.before_fall.take().and_then(|before_fall| before_fall.aged(comparison.gap))
        {
            if let Some(had_other_values) = before_fall.is_resumed_by(plan, current, &self.totals.readings) {
                self.totals = before_fall.into_totals(comparison.gap);
                return (
                    CounterTransition::Resumed { after_other_values: had_other_values && may_be_another },
                    false,
                );
            }
            self.before_fall = Some(before_fall);
        }
        if may_be_another && movement.is_restart(comparison.interrupted) {
            let is_baseline = comparison.was_running_before_first_scrape(movement.largest_main);
            if comparison.interrupted && movement.any_fell() {
                return self.start_over(comparison.restart(), is_baseline);
            }
            let totals = std::mem::take(&mut self.totals);
            self.before_fall
                .get_or_insert_with(|| TotalsBeforeFall::new(totals, movement.into_lost(), comparison.gap));
            return (CounterTransition::Restarted { is_unconfirmed: true }, is_baseline);
        }
        if movement.any_reset() {
            self.before_fall.get_or_insert_with(|| {
                TotalsBeforeFall::new(self.totals.clone(), movement.into_reset(), comparison.gap)
            });
            return (CounterTransition::Reset, false);
        }
        (
            if may_be_another && movement.is_dip() {
                CounterTransition::Dipped
            } else {
                CounterTransition::Steady
            },
            false,
        )
    }

    fn start_over(&mut self, transition: CounterTransition, is_baseline: bool) -> (CounterTransition, bool) {
        self.totals = Totals::default();
        self.before_fall = None;
        (transition, is_baseline)
    }

    fn new_series_rule(
        &self,
        plan: &Plan,
        comparison: &ScrapeComparison,
        transition: CounterTransition,
        is_baseline: bool,
    ) -> NewSeries {
        let is_new_process = comparison.identity == ProcessIdentity::JustStarted
            || matches!(transition, CounterTransition::Restarted { .. });
        // A series that only the new table reads has been counting all along.
        let reads_other_series = self.table_fingerprint != plan.table.fingerprint;
        match plan.table.dialect.role {
            _ if is_baseline => NewSeries::Baseline,
            _ if is_new_process => NewSeries::NewProcess,
            _ if reads_other_series => NewSeries::Baseline,
            Role::Replica => NewSeries::FromZero,
            Role::Exporter | Role::ThisHost => NewSeries::FromZeroIfMadeOnUse,
        }
    }
}

fn start_of(plan: &Plan, current: &[Reading], response: &Response<'_>) -> Option<ProcessStart> {
    let exported = || evaluate::gauge_of_target(plan, current, plan.table.start_time.as_ref()?);
    match response.process_start {
        Some(header) => Some(ProcessStart::named(header)),
        None => exported().map(|seconds| ProcessStart::at(UnixMs(Millis::from_seconds_f64(seconds).0))),
    }
}
