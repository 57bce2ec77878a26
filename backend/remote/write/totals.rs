//! Turns one target's changes into samples. The spool stores these running totals as the target's `ledger`.
//!
//! Counts are sent as running totals, so a sample that arrives twice, or is lost, changes no total.
//! The exception is an anchor, the value that a series increases from: `sender` guards against its loss.
//! Each ledger has its own `run` label, so its totals start at zero and never reset.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::entry::{Change, Increases};
use super::protocol::{Batch, LabelSet, STALE};
use crate::remote::names::{self, Field};
use crate::signal::{Facts, Kind, Millis, SeriesKey, UnixMs};
use crate::store::spool::SpoolTarget;

/// Facts are written when they change, and this often so that a short look back finds them.
const FACTS_EVERY: Millis = Millis::MINUTE;

#[derive(Default, Serialize, Deserialize)]
pub struct RunningTotals {
    /// The time of its first change.
    run: Option<UnixMs>,
    series: BTreeMap<SeriesKey, SeriesTotals>,
    last_outcome: Option<UnixMs>,
    last_gap: Option<Millis>,
    /// When the facts were last written, and their hash.
    facts: Option<(UnixMs, u64)>,
}

#[derive(Default, Serialize, Deserialize)]
struct SeriesTotals {
    last_sample: Option<UnixMs>,
    /// It is empty for a gauge.
    totals: Increases,
}

/// Adds samples under a target's own labels.
struct SampleWriter<'a> {
    batch: &'a mut Batch,
    labels: LabelSet,
}

impl SampleWriter<'_> {
    fn write<const N: usize>(
        &mut self,
        name: &str,
        labels: [(&'static str, &str); N],
        at: UnixMs,
        value: f64,
    ) {
        let mut all = self.labels.clone();
        all.extend(labels.map(|(label, text)| (label, text.to_owned())));
        all.insert("__name__", name.to_owned());
        self.batch.add(all, [(at, value)]);
    }

    /// A `field` of `None` is the gauge itself.
    fn write_series(
        &mut self,
        key: &SeriesKey,
        field: Option<Field>,
        samples: impl Iterator<Item = (UnixMs, f64)>,
    ) {
        let mut all = self.labels.clone();
        all.extend([
            ("__name__", names::stem(key.signal) + field.map_or("", Field::suffix)),
            ("signal", key.signal.name().to_owned()),
            ("field", field.map_or(names::LEVEL, Field::label).to_owned()),
            ("model", key.model.to_string()),
            ("part", key.part.to_string()),
        ]);
        all.extend(field.into_iter().flat_map(Field::bound_labels));
        self.batch.add(all, samples);
    }
}

impl RunningTotals {
    /// The same ledger and changes always give the same samples, so sending them again is harmless.
    pub fn write_samples(&mut self, target: &SpoolTarget, changes: &[Change], batch: &mut Batch) {
        let Some(first) = changes.iter().map(|change| change.at).min() else { return };
        let run = self.run.get_or_insert(first).0.to_string();
        let labels = [("endpoint", target.endpoint.clone()), ("target", target.name.clone()), ("run", run)];
        let mut writer = SampleWriter { batch, labels: labels.into() };
        for change in changes {
            for (key, level) in &change.gauges {
                let key = attributed(key, &target.facts);
                self.series.entry(key.clone()).or_default().write_gauge(&mut writer, &key, change.at, *level);
            }
            for (key, increases) in &change.increases {
                let key = attributed(key, &target.facts);
                self.series.entry(key.clone()).or_default().write_increases(
                    &mut writer,
                    &key,
                    change.at,
                    increases,
                );
            }
            if change.is_retirement() {
                for (key, series) in
                    self.series.iter_mut().filter(|(key, _)| key.signal.kind() == Kind::Gauge)
                {
                    series.write_gauge(&mut writer, key, change.at, STALE);
                }
            }
            self.write_outcome(&mut writer, change);
            self.write_facts(&mut writer, target, change.at);
        }
    }

    fn write_outcome(&mut self, writer: &mut SampleWriter, change: &Change) {
        let Some(outcome) = &change.outcome else { return };
        let at = stamp(change.at, self.last_outcome);
        writer.write(names::LAST_SCRAPE, [("outcome", outcome)], at, at.0 as f64);
        let gap = self.last_outcome.replace(at).filter(|_| !change.is_retirement()).map(|last| at - last);
        if let Some(gap) = gap {
            // One long gap is a pause, not a new interval.
            let interval = self.last_gap.replace(gap).map_or(gap, |before| before.min(gap));
            writer.write(names::SCRAPE_INTERVAL, [], at, interval.as_seconds());
        }
    }

    fn write_facts(&mut self, writer: &mut SampleWriter, target: &SpoolTarget, at: UnixMs) {
        let Facts { dialect, role, models, signals, gpus, custom_units, .. } = &target.facts;
        let hash = xxhash_rust::xxh3::xxh3_64(&postcard::to_stdvec(&target.facts).unwrap_or_default());
        if self.facts.is_some_and(|(written, same)| same == hash && at - written < FACTS_EVERY) {
            return;
        }
        let at = stamp(at, self.facts.map(|(written, _)| written));
        self.facts = Some((at, hash));

        let signals = signals.iter().map(|signal| signal.name()).collect::<Vec<_>>().join(",");
        let role = serde_json::to_value(role).unwrap_or_default();
        let (dialect, role) = (dialect.as_deref().unwrap_or_default(), role.as_str().unwrap_or_default());
        let labels =
            [("key", target.key.as_str()), ("dialect", dialect), ("role", role), ("signals", &signals)];
        writer.write(names::TARGET_INFO, labels, at, 1.0);
        for model in models {
            writer.write(names::MODEL_INFO, [("model", model)], at, 1.0);
        }
        for (part, gpu) in gpus {
            let labels = [
                ("part", part),
                ("gpu", &gpu.label),
                ("product", &gpu.product),
                ("host", &gpu.host),
                ("board", &gpu.board),
            ];
            writer.write(names::GPU_INFO, labels.map(|(label, text)| (label, text.as_str())), at, 1.0);
        }
        for (part, unit) in custom_units {
            writer.write(names::CUSTOM_INFO, [("part", part), ("unit", unit)], at, 1.0);
        }
    }
}

impl SeriesTotals {
    fn write_gauge(&mut self, writer: &mut SampleWriter, key: &SeriesKey, at: UnixMs, level: f64) {
        let at = *self.last_sample.insert(stamp(at, self.last_sample));
        writer.write_series(key, None, [(at, level)].into_iter());
    }

    fn write_increases(
        &mut self,
        writer: &mut SampleWriter,
        key: &SeriesKey,
        at: UnixMs,
        increases: &Increases,
    ) {
        let at = stamp(at, self.last_sample);
        let after_silence = self.last_sample.replace(at).is_none_or(|last| at - last >= names::LOOKBACK);
        let before = self.totals.clone();
        for (field, increase) in
            increases.iter().flat_map(|(field, increase)| with_derived(key, *field, *increase))
        {
            *self.totals.entry(field).or_default() += increase;
        }
        for (field, total) in &self.totals {
            let old = before.get(field).copied();
            let anchor = (after_silence || old.is_none()).then(|| (at - Millis(1), old.unwrap_or(0.0)));
            writer.write_series(key, Some(*field), anchor.into_iter().chain([(at, *total)]));
        }
    }
}

/// A series that names no model belongs to its target's only one, which a query could not tell.
fn attributed(key: &SeriesKey, facts: &Facts) -> SeriesKey {
    match facts.models.first() {
        Some(only) if facts.models.len() == 1 && key.model.is_empty() && !key.signal.describes_machine() => {
            SeriesKey { model: only.as_str().into(), ..key.clone() }
        }
        _ => key.clone(),
    }
}

/// Gives an increase, and what it adds to the series that make an ordinary Prometheus histogram.
fn with_derived(key: &SeriesKey, field: Field, increase: f64) -> Vec<(Field, f64)> {
    let (observations, highest) = match field {
        Field::Between(_, high) => (increase, f64::from_bits(high)),
        // Adding zero makes these series exist before the first request.
        Field::Readings => (0.0, 0.0),
        _ => return vec![(field, increase)],
    };
    let ladder = names::LADDER_S.iter().filter(|bound| names::is_latency(key.signal) && highest <= **bound);
    let buckets = ladder.map(|bound| (Field::Bucket(bound.to_bits()), observations));
    [(field, increase), (Field::Count, observations)].into_iter().chain(buckets).collect()
}

/// Chooses a time for the sample after `last`, with a free millisecond before it for an anchor.
///
/// It is never a second's last millisecond: Prometheus 2 counts a sample on a window's very edge
/// in both neighbouring windows, and that is where the edges of steps lie.
fn stamp(wanted: UnixMs, last: Option<UnixMs>) -> UnixMs {
    let at = last.map_or(wanted, |last| wanted.max(last + Millis(3)));
    if at.0 % 1000 == 999 { at - Millis(1) } else { at }
}
