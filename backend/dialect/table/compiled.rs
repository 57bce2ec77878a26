//! A dialect's rules and the user's, indexed by the names they read.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::{Dialect, Expr, Rule, Scope, Term, TermKind, counter, gauge, histogram, rule};
use crate::dialect::{CustomKind, ReadOptions};
use crate::signal::{Across, Kind, Part, Role, ServingRole, Signal};

/// Which line of a series a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineKind {
    Value,
    Bucket,
    Sum,
    Count,
}

/// The terms that read one name.
#[derive(Default)]
pub struct Family {
    pub readers: Vec<(usize, LineKind)>,
}

pub struct TableTerm {
    pub term: Term,
    pub scope: Scope,
    pub is_main: bool,
    pub may_be_negative: bool,
    /// The term that `Term::weight` became.
    pub weight: Option<usize>,
    /// The label that pairs rows with their weights. It is set on both a weighted term and its weight.
    pub paired_by: Option<&'static str>,
}

pub struct RuleSource {
    /// This identifies the source in a checkpoint, even after the rule's other sources have changed.
    pub fingerprint: u32,
    pub expr: Expr,
}

pub struct TableRule {
    pub signal: Signal,
    pub scope: Scope,
    /// The ways to get the signal, best first.
    pub sources: Vec<RuleSource>,
    /// The role whose servers the rule's first term leaves out.
    skipped_role: Option<ServingRole>,
}

pub struct Table {
    pub dialect: &'static Dialect,
    pub terms: Vec<TableTerm>,
    pub rules: Vec<TableRule>,
    pub start_time: Option<Expr>,
    pub fault: Option<(Expr, &'static str)>,
    /// This hash changes when other series are read, as after an upgrade or an edit of the config.
    pub fingerprint: u64,
    families: HashMap<Box<[u8]>, Family>,
}

impl Table {
    /// Targets with the same options share one table, for as long as any of them uses it.
    pub fn of(dialect: &'static Dialect, options: &ReadOptions) -> Arc<Self> {
        static BUILT: Mutex<Vec<(ReadOptions, Arc<Table>)>> = Mutex::new(Vec::new());
        let mut built = BUILT.lock();
        if let Some((_, table)) = built.iter().find(|(used, table)| table.is_of(dialect) && used == options) {
            return table.clone();
        }
        built.retain(|(used, table)| Arc::strong_count(table) > 1 || *used == ReadOptions::default());
        let table = Arc::new(Self::build(dialect, options));
        built.push((options.clone(), table.clone()));
        table
    }

    pub fn is_of(&self, dialect: &Dialect) -> bool {
        std::ptr::eq(self.dialect, dialect)
    }

    pub fn family(&self, name: &[u8]) -> Option<&Family> {
        self.families.get(name)
    }

    /// Whether servers of this role leave the signal to the other role to count.
    pub fn is_skipped_on(&self, signal: Signal, role: ServingRole) -> bool {
        self.rules.iter().any(|rule| rule.signal == signal && rule.skipped_role == Some(role))
    }

    fn build(dialect: &'static Dialect, options: &ReadOptions) -> Self {
        let mut table = Self {
            dialect,
            terms: Vec::new(),
            rules: Vec::new(),
            start_time: None,
            fault: None,
            fingerprint: 0,
            families: HashMap::default(),
        };
        // The user's rules come first, since the dialect's own may build on them.
        let overridden = |rule: &Rule| options.map.iter().any(|mapping| mapping.signal == rule.signal);
        let own = (dialect.rules)().into_iter().filter(|rule| !overridden(rule));
        for rule in user_rules(options).into_iter().chain(own) {
            table.add_rule(rule);
        }
        if dialect.role == Role::Replica {
            let start_time = gauge("process_start_time_seconds").bare().combined(super::Combine::Highest);
            table.start_time = Some(table.add_expr(start_time.into(), None).expr);
        }
        table.fault =
            dialect.fault.as_ref().map(|fault| (table.add_expr((fault.sign)(), None).expr, fault.message));
        if let Some(name) = dialect.gpu_info {
            table.add_term(&mut gauge(name).per(Scope::Gpu), None);
        }
        let mut description = serde_json::to_string(&options.select).unwrap_or_default();
        table.terms.iter().for_each(|read| read.term.describe(&mut description));
        table.fingerprint = xxh3_64(description.as_bytes());
        table
    }

    fn add_rule(&mut self, Rule { signal, sources }: Rule) {
        let first_term = self.terms.len();
        let sources = sources.into_iter().map(|source| self.add_expr(source, Some(signal))).collect();
        let scope = match (signal.part(), self.terms.get(first_term)) {
            (Part::Name, Some(read)) => read.scope.clone(),
            _ => default_scope(signal),
        };
        let skipped_role = self.terms.get(first_term).and_then(|read| read.term.skipped_role());
        self.rules.push(TableRule { signal, scope, sources, skipped_role });
    }

    fn add_expr(&mut self, mut expr: Expr, signal: Option<Signal>) -> RuleSource {
        let mut description = String::new();
        expr.visit_terms(&mut |term| {
            term.describe(&mut description);
            self.add_term(term, signal);
        });
        RuleSource { fingerprint: xxh3_64(description.as_bytes()) as u32, expr }
    }

    fn add_term(&mut self, term: &mut Term, signal: Option<Signal>) -> usize {
        let paired_by = term.weight.as_ref().map(|(_, label)| *label);
        let weight = term.weight.as_ref().map(|(weight, _)| {
            let index = self.add_term(&mut Term::clone(weight), signal);
            self.terms[index].paired_by = paired_by;
            index
        });
        term.index = self.terms.len();
        let pieces: &[_] = match term.kind {
            TermKind::Histogram => {
                &[("_bucket", LineKind::Bucket), ("_sum", LineKind::Sum), ("_count", LineKind::Count)]
            }
            _ => &[("", LineKind::Value)],
        };
        // Some exporters, such as Ray's, drop `_total`. If a reply has both names, they are one series.
        let short_name =
            term.name.strip_suffix("_total").filter(|_| term.prefixed && term.kind != TermKind::Histogram);
        let spellings: Vec<&str> = short_name.into_iter().chain([term.name.as_str()]).collect();
        for prefix in if term.prefixed { self.dialect.prefixes } else { &[""] } {
            for (spelling, (suffix, piece)) in
                spellings.iter().flat_map(|spelling| pieces.iter().map(move |piece| (spelling, piece)))
            {
                let name = format!("{prefix}{spelling}{suffix}");
                let rewritten = name.contains(':').then(|| name.replace(':', "_"));
                for name in rewritten.into_iter().chain([name]) {
                    self.families
                        .entry(name.into_bytes().into())
                        .or_default()
                        .readers
                        .push((term.index, *piece));
                }
            }
        }
        self.terms.push(TableTerm {
            scope: term.scope.clone().unwrap_or_else(|| signal.map_or(Scope::Target, default_scope)),
            is_main: term.kind == TermKind::Counter && signal.is_some_and(Signal::is_main_counter),
            // A sensor's negative reading is kept until it has been counted as impossible.
            may_be_negative: matches!(
                signal,
                Some(Signal::CustomGauge | Signal::GpuTemperature | Signal::GpuPower)
            ),
            weight,
            paired_by,
            term: term.clone(),
        });
        term.index
    }
}

fn default_scope(signal: Signal) -> Scope {
    use Signal::{CpuCores, CpuUsage, MemoryBytes, MemoryUsage, ProcessCpuSeconds, ProcessMemoryBytes};
    match signal {
        _ if signal.part() == Part::Gpu => Scope::Gpu,
        ProcessCpuSeconds | ProcessMemoryBytes | CpuUsage | CpuCores | MemoryUsage | MemoryBytes => {
            Scope::Target
        }
        _ => Scope::Model,
    }
}

fn user_rules(options: &ReadOptions) -> Vec<Rule> {
    let narrow = |term: Term, labels: &BTreeMap<String, String>, scale: f64| {
        labels.iter().fold(term.bare().scaled(scale), |term, (label, value)| term.only(label, &[value]))
    };
    // Several mappings of one signal are its fallbacks, in order.
    let mut rules: Vec<Rule> = Vec::new();
    for mapping in &options.map {
        let term = match (mapping.signal.kind(), mapping.signal.across()) {
            (Kind::Counter, _) => counter(&mapping.metric),
            (Kind::Histogram, _) => {
                histogram(mapping.metric.strip_suffix("_bucket").unwrap_or(&mapping.metric))
            }
            (Kind::Gauge, Across::Add) => gauge(&mapping.metric),
            (Kind::Gauge, Across::Average) => gauge(&mapping.metric).averaged(),
            (Kind::Gauge, Across::Highest) => gauge(&mapping.metric).combined(super::Combine::Highest),
        };
        let term = narrow(term, &mapping.labels, mapping.scale);
        match rules.iter_mut().find(|rule| rule.signal == mapping.signal) {
            Some(rule) => rule.sources.push(term.into()),
            None => rules.push(rule(mapping.signal, term)),
        }
    }
    rules.extend(options.series.iter().map(|series| {
        let metric = series.metric.as_ref().unwrap_or(&series.name);
        let (signal, term) = match series.kind {
            CustomKind::Counter => (Signal::CustomCounter, counter(metric).appearing_on_use()),
            CustomKind::Gauge => (Signal::CustomGauge, gauge(metric)),
        };
        rule(
            signal,
            narrow(term, &series.labels, series.scale).per(Scope::Named(series.name.as_str().into())),
        )
    }));
    rules
}
