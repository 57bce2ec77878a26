//! Applies a table's rules to the terms' values.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::cells::{Amount, Cell, Cells};
use super::corrections;
use super::keys::{KeyKind, WHOLE};
use super::plan::Plan;
use super::readings::Reading;
use super::roles;
use crate::dialect::table::{Expr, MAX_OPERANDS, Scope, TableRule, Term};
use crate::signal::{
    Bucket, CounterDelta, GaugeStats, Histogram, Kind, Millis, SeriesKey, Signal, Value, Workload,
};

/// How long a source that has vanished is waited for, before a fallback takes over.
const WAIT_FOR_SOURCE: Millis = Millis::minutes(10);

/// The source that each counter and histogram was last read from, by signal and key.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outputs(BTreeMap<u64, Output>);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Output {
    source: u32,
    total: f64,
    /// A difference of two counters that move at different moments can be negative. It is taken
    /// from the next increases, so that the total stays exact.
    debt: Option<f64>,
    missed: Millis,
}

/// A rule's result for one key.
enum Choice {
    Nothing,
    /// A sensor gave a reading that no hardware can.
    Impossible,
    /// Its source is missing from this scrape. What it counts meanwhile comes with the next.
    Waiting {
        rank: usize,
        total: f64,
    },
    Taken {
        rank: usize,
        amount: Amount,
    },
}

/// What the rules made of one reply.
pub struct Evaluation {
    pub values: Vec<(SeriesKey, Value)>,
    pub workload: Option<Workload>,
}

impl Outputs {
    pub fn apply_rules(&mut self, plan: &Plan, cells: &Cells, gap: Millis) -> Evaluation {
        self.0.retain(|_, output| {
            output.missed += gap;
            output.missed <= WAIT_FOR_SOURCE + gap
        });
        let mut values = Vec::with_capacity(plan.table.rules.len());
        let mut given = vec![None; plan.table.rules.len() * plan.keys.len()];
        let mut impossible = 0;
        for (index, rule) in plan.table.rules.iter().enumerate() {
            let mut sources = rule.sources.len();
            for (place, key) in
                plan.keys.iter().enumerate().filter(|(place, key)| covers(&rule.scope, *place, key.kind))
            {
                let view = View { plan, cells, given: &given, key: place };
                let (rank, amount, is_taken) = match self.choose(rule, sources, &view) {
                    Choice::Nothing => continue,
                    Choice::Impossible => {
                        impossible += 1;
                        continue;
                    }
                    Choice::Waiting { rank, total } => (rank, Amount { total, ..Amount::default() }, false),
                    Choice::Taken { rank, amount } => (rank, amount, true),
                };
                // A source that names no model covers them all, so no worse one may be added to it.
                if place == WHOLE {
                    sources = rank + 1;
                }
                let value = match rule.signal.kind() {
                    _ if !is_taken => None,
                    Kind::Gauge => Some(Value::Gauge(GaugeStats::of(amount.value))),
                    Kind::Counter => Some(Value::Counter(CounterDelta {
                        increase: amount.value,
                        covered: amount.covered.max(gap),
                    })),
                    Kind::Histogram if amount.value == 0.0 => Some(Value::Histogram(Histogram::default())),
                    Kind::Histogram => {
                        let histogram = view.histogram(&rule.sources[rank].expr);
                        Some(Value::Histogram(corrections::for_empty_output(rule.signal, histogram)))
                    }
                };
                given[index * plan.keys.len() + place] = Some(amount);
                let series =
                    || SeriesKey { signal: rule.signal, model: key.model.clone(), part: key.part.clone() };
                values.extend(value.map(|value| (series(), value)));
            }
        }
        values.extend(corrections::impossible_readings(impossible, gap));
        corrections::summarise_ranks(&mut values);
        let workload = (0..plan.keys.len()).find_map(|key| {
            let view = View { plan, cells, given: &given, key };
            roles::workload(|signal| view.result_of(signal))
        });
        Evaluation { values, workload }
    }

    fn choose(&mut self, rule: &TableRule, sources: usize, view: &View<'_>) -> Choice {
        let mut candidates = rule.sources[..sources].iter().enumerate();
        let found = candidates.find_map(|(rank, source)| Some((rank, view.amount(&source.expr)?)));
        if rule.signal.kind() == Kind::Gauge {
            let range = corrections::possible_range(rule.signal);
            if found.zip(range).is_some_and(|((_, amount), range)| !range.contains(&amount.value)) {
                return Choice::Impossible;
            }
            let bounded =
                found.and_then(|(rank, amount)| Some((rank, bounded_gauge(rule.signal, amount.value)?)));
            return bounded.map_or(Choice::Nothing, |(rank, level)| Choice::Taken {
                rank,
                amount: Amount::of_gauge(level),
            });
        }
        let id = xxh3_64(rule.signal.name().as_bytes()) ^ view.plan.keys[view.key].hash;
        let last = self.0.get(&id).and_then(|output| {
            Some((rule.sources.iter().position(|source| source.fingerprint == output.source)?, *output))
        });
        let (rank, mut amount) = match (found, last) {
            (None, None) => return Choice::Nothing,
            (None, Some((rank, output))) => return Choice::Waiting { rank, total: output.total },
            (Some((rank, _)), Some((last_rank, output))) if rank > last_rank => {
                return Choice::Waiting { rank: last_rank, total: output.total };
            }
            (Some(found), _) => found,
        };
        if let Some((last_rank, output)) = last {
            // A better source counts from zero, less what its fallback has counted already.
            if rank < last_rank && output.total > 0.0 {
                let is_divisible = rule.signal.kind() == Kind::Counter;
                amount.value =
                    if is_divisible { amount.value.min(amount.total - output.total).max(0.0) } else { 0.0 };
            } else if rank == last_rank {
                amount.value -= output.debt.unwrap_or_default();
            }
        }
        let debt = (amount.value < 0.0).then_some(-amount.value);
        amount.value = amount.value.max(0.0);
        // The two counters can move at different moments, so only their totals prove an overcount.
        if rule.signal == Signal::CachedTokens
            && let Some(prompt) =
                view.result_of(Signal::PromptTokens).filter(|prompt| amount.total > prompt.total)
        {
            amount.value = amount.value.min(prompt.value);
        }
        self.0.insert(
            id,
            Output {
                source: rule.sources[rank].fingerprint,
                total: amount.total,
                debt,
                missed: Millis::ZERO,
            },
        );
        Choice::Taken { rank, amount }
    }
}

fn covers(scope: &Scope, place: usize, kind: KeyKind) -> bool {
    match scope {
        Scope::Target => place == WHOLE,
        Scope::Model => kind == KeyKind::Model,
        Scope::Gpu | Scope::Board => kind == KeyKind::Gpu,
        Scope::Part(_) | Scope::Named(_) => kind == KeyKind::Part,
    }
}

fn bounded_gauge(signal: Signal, value: f64) -> Option<f64> {
    if signal.is_share() {
        Some(value.clamp(0.0, 1.0))
    } else {
        (value >= 0.0 || signal == Signal::CustomGauge).then_some(value)
    }
}

/// Evaluates an expression over the present readings, before any difference is taken.
pub fn gauge_of_target(plan: &Plan, current: &[Reading], expr: &Expr) -> Option<f64> {
    let of_term = |term: &Term| {
        let mut cell = Cell::default();
        let feeds = plan.feeds.iter().filter(|feed| feed.term == term.index);
        for value in feeds.filter_map(|feed| current[feed.series].size()) {
            cell.add(term.combine, Amount::of_gauge(value), None);
        }
        cell.amount(term.combine, term.scale)
    };
    Some(amount_of(expr, &of_term, &|_| None)?.value)
}

/// The terms and the earlier rules' results, for one key.
struct View<'a> {
    plan: &'a Plan,
    cells: &'a Cells,
    given: &'a [Option<Amount>],
    key: usize,
}

impl View<'_> {
    fn amount(&self, expr: &Expr) -> Option<Amount> {
        let of_term = |term: &Term| {
            let key = if matches!(self.plan.table.terms[term.index].scope, Scope::Target) {
                WHOLE
            } else {
                self.key
            };
            self.cells.get(term.index, key).amount(term.combine, term.scale)
        };
        amount_of(expr, &of_term, &|signal| self.result_of(signal))
    }

    /// What the rule for this signal gave, if it has been applied.
    fn result_of(&self, signal: Signal) -> Option<Amount> {
        let rule = self.plan.table.rules.iter().position(|rule| rule.signal == signal)?;
        self.given[rule * self.plan.keys.len() + self.key]
    }

    /// The observations behind the count that `amount` gives.
    fn histogram(&self, expr: &Expr) -> Histogram {
        match expr {
            Expr::Term(term) => self.cells.histogram(term.index, self.key),
            Expr::Unless { value, .. } => self.histogram(value),
            Expr::First(choices) => {
                let chosen = choices.iter().find(|choice| self.amount(choice).is_some());
                chosen.map(|choice| self.histogram(choice)).unwrap_or_default()
            }
            Expr::Sum(parts) => parts.iter().fold(Histogram::default(), |mut all, part| {
                all.merge(&self.histogram(part));
                all
            }),
            Expr::Mean { total, count } => {
                let mut histogram =
                    Histogram { buckets: Vec::new(), sum: self.amount(total).map(|total| total.value) };
                let count = self.amount(count).map_or(0, |count| count.value as u64);
                histogram.add_bucket(Bucket { low: 0.0, high: f64::INFINITY, count });
                histogram
            }
            Expr::Signal(_) | Expr::Highest(_) | Expr::Zero | Expr::Formula(..) | Expr::ZeroWith(_) => {
                Histogram::default()
            }
        }
    }
}

fn amount_of(
    expr: &Expr,
    of_term: &impl Fn(&Term) -> Option<Amount>,
    of_signal: &impl Fn(Signal) -> Option<Amount>,
) -> Option<Amount> {
    let inner = |expr: &Expr| amount_of(expr, of_term, of_signal);
    match expr {
        Expr::Term(term) => of_term(term).filter(|amount| amount.value.is_finite()),
        Expr::Signal(signal) => of_signal(*signal),
        Expr::First(choices) => choices.iter().find_map(inner),
        Expr::Sum(parts) => parts.iter().filter_map(inner).reduce(Amount::plus),
        Expr::Highest(parts) => parts.iter().filter_map(inner).reduce(Amount::max),
        Expr::Zero => Some(Amount::default()),
        Expr::ZeroWith(witness) => inner(witness).map(|_| Amount::default()),
        Expr::Unless { value, veto } => inner(value).filter(|_| inner(veto).is_none()),
        Expr::Mean { total, count } => inner(total).and(inner(count)),
        Expr::Formula(operands, function) => {
            let (mut values, mut totals, mut covered) =
                ([0.0; MAX_OPERANDS], [0.0; MAX_OPERANDS], Millis::ZERO);
            for (place, operand) in operands.iter().enumerate() {
                let amount = inner(operand)?;
                (values[place], totals[place]) = (amount.value, amount.total);
                covered = covered.max(amount.covered);
            }
            let apply =
                |numbers: &[f64]| function(&numbers[..operands.len()]).filter(|result| result.is_finite());
            Some(Amount { value: apply(&values)?, total: apply(&totals).unwrap_or_default(), covered })
        }
    }
}
