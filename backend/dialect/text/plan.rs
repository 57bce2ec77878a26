//! Works out what each wanted line of a body is. This is done once for each set of series.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock, Weak};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::histogram::{Cumulative, Edge};
use super::keys::{Key, Keys};
use super::readings::Reading;
use super::roles::LabelledRoles;
use super::scan::{Row, Scan};
use crate::dialect::table::{Code, LineKind, Scope, Table, TableTerm, TermKind};
use crate::dialect::{Problem, Selector};
use crate::exposition::{self, Measurement, Sample};
use crate::signal::{GpuFacts, ServingRole};

/// Beyond this a counter cannot be real, and sums of such values would overflow.
const MAX_VALUE: f64 = 9.3e18;
/// A histogram with more finite bounds than this has its neighbouring buckets merged.
const MAX_BOUNDS: usize = 256;

/// One number or histogram. Several rows may repeat it, and several terms may read it.
#[derive(PartialEq)]
pub struct Series {
    /// This does not depend on the order of the labels or on the spelling of the prefix.
    pub id: u64,
    pub kind: TermKind,
    pub is_main: bool,
    pub appears_on_use: bool,
    may_be_negative: bool,
    /// The value of an `_info` series, which is taken from its labels.
    constant: Option<f64>,
    /// The rows are ordered by their bucket bounds.
    rows: Vec<RowUse>,
}

impl Series {
    /// Leaves out bounds at even distances until few enough remain, and says whether it had to. Buckets
    /// are cumulative, so a bound that is left out merges two of them, and the count and sum stay exact.
    fn merge_surplus_buckets(&mut self) -> bool {
        let is_finite_bucket = |used: &RowUse| used.piece == LineKind::Bucket && used.bound.is_finite();
        let mut bounds: Vec<f64> =
            self.rows.iter().filter(|used| is_finite_bucket(used)).map(|used| used.bound).collect();
        bounds.dedup();
        if bounds.len() <= MAX_BOUNDS {
            return false;
        }
        let kept: Vec<f64> =
            bounds.iter().rev().step_by(bounds.len().div_ceil(MAX_BOUNDS)).copied().collect();
        self.rows.retain(|used| !is_finite_bucket(used) || kept.contains(&used.bound));
        self.rows.shrink_to_fit();
        true
    }
}

#[derive(Clone, Copy, PartialEq)]
struct RowUse {
    row: u32,
    piece: LineKind,
    bound: f64,
}

/// Says that a series goes into a term's value for one key.
#[derive(PartialEq)]
pub struct Feed {
    pub series: usize,
    pub term: usize,
    pub key: usize,
    /// The series that weighs it in a mean.
    pub weight: Option<usize>,
    /// The number in the label that `Code::InLabel` names.
    pub code: Option<f64>,
}

pub struct Plan {
    pub table: Arc<Table>,
    pub models: BTreeSet<String>,
    pub gpus: BTreeMap<String, GpuFacts>,
    pub selector_took_nothing: bool,
    /// Some histogram has more than `MAX_BOUNDS` bounds.
    pub merges_buckets: bool,
    pub(super) roles: LabelledRoles,
    pub(super) signature: u64,
    pub(super) keys: Vec<Key>,
    pub(super) series: Vec<Series>,
    pub(super) feeds: Vec<Feed>,
}

impl Plan {
    pub(super) fn compile(
        table: Arc<Table>,
        scan: &Scan<'_>,
        body: &[u8],
        selector: &Selector,
    ) -> Result<Self, Problem> {
        // A row with a bad value keeps its place, since its next value may be good.
        let samples: Vec<_> = scan.rows.iter().map(|row| Sample::parse_unmeasured(row.series).ok()).collect();
        let readers = |sample: &Sample<'_>| {
            table.family(sample.name.as_bytes()).map_or(&[][..], |family| &family.readers)
        };
        let is_of_gpu =
            |(term, _): &(usize, LineKind)| matches!(table.terms[*term].scope, Scope::Gpu | Scope::Board);
        let surveyed = samples.iter().flatten().map(|sample| (sample, readers(sample).iter().any(is_of_gpu)));
        let roles = LabelledRoles::find(table.dialect, samples.iter().flatten());
        let mut builder = Builder::new(&table, body, Keys::survey(table.dialect, selector, surveyed)?);
        for (row, sample) in (0..).zip(&samples) {
            let Some(sample) = sample else { continue };
            let role = roles.of_row(table.dialect, &sample.labels);
            for (term, piece) in readers(sample) {
                builder.add(row, sample, role, *term, *piece)?;
            }
        }
        builder.finish();
        let Builder { keys, mut series, feeds, .. } = builder;
        let merges_buckets =
            series.iter_mut().map(Series::merge_surplus_buckets).filter(|merged| *merged).count() > 0;
        Ok(Self {
            gpus: keys.gpu_facts(),
            models: keys.models,
            selector_took_nothing: keys.selector_took_nothing,
            merges_buckets,
            roles,
            signature: scan.signature,
            keys: keys.all,
            series,
            feeds,
            table,
        })
    }

    /// Returns an equal plan that another target already uses, if there is one. A fleet's replicas are alike, so
    /// this saves memory, and their one plan stays in the CPU's cache.
    pub(super) fn shared(self) -> Arc<Self> {
        static IN_USE: LazyLock<Mutex<HashMap<u64, Weak<Plan>>>> = LazyLock::new(Mutex::default);
        let mut in_use = IN_USE.lock();
        if let Some(equal) =
            in_use.get(&self.signature).and_then(Weak::upgrade).filter(|other| other.equals(&self))
        {
            return equal;
        }
        if in_use.len() == in_use.capacity() {
            in_use.retain(|_, plan| plan.strong_count() > 0);
        }
        let plan = Arc::new(self);
        in_use.insert(plan.signature, Arc::downgrade(&plan));
        plan
    }

    fn equals(&self, other: &Self) -> bool {
        let Self {
            table,
            models,
            gpus,
            selector_took_nothing,
            merges_buckets,
            roles,
            signature,
            keys,
            series,
            feeds,
        } = other;
        Arc::ptr_eq(&self.table, table)
            && (&self.models, &self.gpus, &self.roles, &self.keys) == (models, gpus, roles, keys)
            && (&self.selector_took_nothing, &self.merges_buckets) == (selector_took_nothing, merges_buckets)
            && (&self.signature, &self.series, &self.feeds) == (signature, series, feeds)
    }

    /// Says whether any planned row has a number. If none has, the body may no longer be of this dialect.
    pub(super) fn reads_a_number_in(&self, scan: &Scan<'_>) -> bool {
        let mut used = self.series.iter().flat_map(|series| &series.rows);
        used.any(|used| scan.rows.get(used.row as usize).is_some_and(|row| row.measurement.is_some()))
    }

    /// Returns a reading for each series, from the rows that `takes` accepts.
    pub(super) fn readings(&self, scan: &Scan<'_>, takes: impl Fn(&Measurement) -> bool) -> Vec<Reading> {
        let is_blank = self.table.dialect.is_blank;
        let read = |series: &Series| {
            let rows = series.rows.iter().filter_map(|used| {
                let Row { measurement, .. } = scan.rows.get(used.row as usize)?;
                let mut measurement = measurement.unwrap_or(Measurement::UNKNOWN);
                let value = series.constant.unwrap_or(measurement.value);
                let lowest = if series.may_be_negative { -MAX_VALUE } else { 0.0 };
                let is_usable = (lowest..MAX_VALUE).contains(&value) && !is_blank(value);
                measurement.value = if is_usable { value } else { f64::NAN };
                takes(&measurement).then_some((*used, measurement))
            });
            if series.kind == TermKind::Histogram {
                read_histogram(rows, series.rows.len())
            } else {
                read_number(rows)
            }
        };
        self.series.iter().map(read).collect()
    }
}

fn read_number(rows: impl Iterator<Item = (RowUse, Measurement)>) -> Reading {
    let usable = rows.map(|(_, measurement)| measurement).filter(|measurement| !measurement.value.is_nan());
    match usable.max_by(|one, other| one.value.total_cmp(&other.value)) {
        Some(highest) => Reading::Number { value: highest.value, sampled_ms: highest.unix_ms() },
        None => Reading::Unusable,
    }
}

fn read_histogram(rows: impl Iterator<Item = (RowUse, Measurement)>, most_edges: usize) -> Reading {
    let mut edges: Vec<Edge> = Vec::with_capacity(most_edges);
    let (mut at_infinity, mut count, mut sum) = (None, None, None);
    let raise = |held: &mut Option<f64>, value: f64| *held = Some(held.map_or(value, |held| held.max(value)));
    for (RowUse { piece, bound, .. }, Measurement { value, .. }) in rows {
        match (piece, edges.last_mut()) {
            (LineKind::Sum, _) => raise(&mut sum, value),
            _ if value.is_nan() => {}
            (LineKind::Count | LineKind::Value, _) => raise(&mut count, value),
            (LineKind::Bucket, _) if bound == f64::INFINITY => raise(&mut at_infinity, value),
            (LineKind::Bucket, Some(last)) if last.bound == bound => {
                last.count = last.count.max(value as u64)
            }
            (LineKind::Bucket, _) => edges.push(Edge { bound, count: value as u64 }),
        }
    }
    match at_infinity.into_iter().chain(count).reduce(f64::max) {
        Some(count) => Reading::Histogram(Cumulative { edges, count: count as u64, sum }),
        None => Reading::Unusable,
    }
}

struct Builder<'a> {
    table: &'a Table,
    body: &'a [u8],
    keys: Keys<'a>,
    series: Vec<Series>,
    feeds: Vec<Feed>,
    places: HashMap<u64, usize>,
    fed: HashSet<(usize, usize)>,
    help_by_term: HashMap<usize, &'a str>,
    /// The hash of the label that pairs a feed with its weight, by feed.
    pairings: Vec<u64>,
    text: String,
}

impl<'a> Builder<'a> {
    fn new(table: &'a Table, body: &'a [u8], keys: Keys<'a>) -> Self {
        let (series, feeds, places, fed, help_by_term, pairings, text) = Default::default();
        Self { table, body, keys, series, feeds, places, fed, help_by_term, pairings, text }
    }

    fn add(
        &mut self,
        row: u32,
        sample: &Sample<'_>,
        role: Option<ServingRole>,
        term_index: usize,
        piece: LineKind,
    ) -> Result<(), Problem> {
        let read @ TableTerm { term, scope, .. } = &self.table.terms[term_index];
        let labels = &sample.labels;
        let help = || {
            *self.help_by_term.entry(term_index).or_insert_with(|| {
                let line = exposition::help(self.body, sample.name.trim_end_matches("_total"));
                line.and_then(|line| str::from_utf8(line).ok()).unwrap_or_default()
            })
        };
        if !term.takes(labels, role, help) {
            return Ok(());
        }
        let constant = term.from_labels.map(|value_in| value_in(labels));
        let bound = if piece == LineKind::Bucket {
            labels.number("le").filter(|bound| *bound >= 0.0)
        } else {
            Some(0.0)
        };
        let (Some(bound), None | Some(Some(_))) = (bound, constant) else { return Ok(()) };
        let Some(key) = self.keys.of(scope, term.shared, labels)? else { return Ok(()) };

        let id = self.identify(read, sample, key);
        let place = *self.places.entry(id).or_insert(self.series.len());
        if place == self.series.len() {
            self.series.push(Series {
                id,
                kind: term.kind,
                is_main: false,
                appears_on_use: term.appears_on_use,
                may_be_negative: read.may_be_negative,
                constant: constant.flatten(),
                rows: Vec::new(),
            });
        }
        let series = &mut self.series[place];
        series.is_main |= read.is_main;
        if series.rows.last().is_none_or(|last| last.row != row) {
            series.rows.push(RowUse { row, piece, bound });
        }
        if self.fed.insert((place, term_index)) {
            let code = if let Some(Code::InLabel(label)) = term.code { labels.number(label) } else { None };
            self.feeds.push(Feed { series: place, term: term_index, key, weight: None, code });
            self.pairings.push(read.paired_by.map_or(0, |label| xxh3_64(labels.get(label).as_bytes())));
        }
        Ok(())
    }

    fn identify(&mut self, TableTerm { term, .. }: &TableTerm, sample: &Sample<'_>, key: usize) -> u64 {
        self.text.clear();
        let origin = if term.prefixed { "" } else { "bare" };
        self.text.extend([term.kind.name(), origin, "\0", &term.name, "\0"]);
        if term.from_labels.is_some() {
            self.text.push_str(&term.index.to_string());
        }
        if let Key { kind: super::keys::KeyKind::Gpu, part, .. } = &self.keys.all[key] {
            self.text.push_str(part);
        }
        // Each process of a multi-process server repeats the engine's gauges under its own `pid`.
        let repeats_by_pid = term.prefixed && matches!(term.kind, TermKind::Gauge | TermKind::Change);
        for (name, value) in sample.labels.iter().filter(|(name, _)| !(repeats_by_pid && *name == "pid")) {
            let is_bound = name == "le" && term.kind == TermKind::Histogram;
            if !is_bound && !value.is_empty() && !(term.repeats_over)(name) {
                self.text.extend(["\0", name, "\0", value]);
            }
        }
        xxh3_64(self.text.as_bytes())
    }

    fn finish(&mut self) {
        let paired = self.feeds.iter().zip(&self.pairings);
        let by_pairing: HashMap<_, _> =
            paired.map(|(feed, pairing)| ((feed.term, feed.key, *pairing), feed.series)).collect();
        for (feed, pairing) in self.feeds.iter_mut().zip(&self.pairings) {
            let weight = self.table.terms[feed.term].weight;
            feed.weight = weight.and_then(|weight| by_pairing.get(&(weight, feed.key, *pairing)).copied());
        }
        for series in &mut self.series {
            series.rows.sort_by(|one, other| one.bound.total_cmp(&other.bound));
            series.rows.shrink_to_fit();
        }
        self.series.shrink_to_fit();
        self.feeds.shrink_to_fit();
    }
}
