//! Corrections that apply to the values of every text dialect, after its rules.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::signal::{Bucket, CounterDelta, GaugeStats, Histogram, Label, Millis, SeriesKey, Signal, Value};

/// What a GPU's sensor can read, with a wide margin for future hardware. `None` for other signals.
pub fn possible_range(signal: Signal) -> Option<RangeInclusive<f64>> {
    Some(match signal {
        Signal::GpuTemperature => 0.0..=150.0,
        Signal::GpuPower | Signal::GpuPowerLimit => 0.0..=5000.0,
        Signal::GpuClock => 0.0..=10_000.0,
        Signal::GpuUtilization
        | Signal::GpuMemoryUsage
        | Signal::GpuTensorActivity
        | Signal::GpuMemoryActivity
        | Signal::GpuThrottledThermal
        | Signal::GpuThrottledHardware
        | Signal::GpuThrottledPowerCap => 0.0..=1.1,
        Signal::GpuMemoryBytes => 0.0..=1e13,
        _ => return None,
    })
}

pub fn impossible_readings(count: u32, covered: Millis) -> Option<(SeriesKey, Value)> {
    let value = Value::Counter(CounterDelta { increase: count.into(), covered });
    (count > 0).then(|| (SeriesKey::whole(Signal::ImpossibleReadings), value))
}

/// Corrects the histograms of requests that generate no tokens, or only one.
///
/// An embedding's output length of 0 lies in a bucket that reaches 1 or more. Such a request also
/// records 0 as its time per token, although there is nothing to time.
pub fn for_empty_output(signal: Signal, histogram: Histogram) -> Histogram {
    match signal {
        _ if histogram.sum != Some(0.0) || histogram.buckets.is_empty() => histogram,
        Signal::Tpot => Histogram::default(),
        Signal::OutputLength => {
            Histogram { buckets: vec![Bucket { low: 0.0, high: 0.0, count: histogram.count() }], ..histogram }
        }
        _ => histogram,
    }
}

/// Adds the longest of the ranks' queues. A model with only one rank gets no series of ranks.
pub fn summarise_ranks(values: &mut Vec<(SeriesKey, Value)>) {
    let is_of_rank = |key: &SeriesKey| {
        matches!(key.signal, Signal::RankRunning | Signal::RankQueued | Signal::RankKvCacheUsage)
    };
    let mut readings: BTreeMap<(Signal, Label), Vec<f64>> = BTreeMap::new();
    for (key, value) in values.iter().filter(|(key, _)| is_of_rank(key)) {
        readings
            .entry((key.signal, key.model.clone()))
            .or_default()
            .extend(value.as_gauge().map(GaugeStats::mean));
    }
    readings.retain(|_, of_ranks| of_ranks.len() > 1);
    values.retain(|(key, _)| !is_of_rank(key) || readings.contains_key(&(key.signal, key.model.clone())));
    for ((of_rank, model), of_ranks) in readings {
        if of_rank == Signal::RankQueued {
            let highest = GaugeStats::of(of_ranks.into_iter().fold(0.0, f64::max));
            values.push((
                SeriesKey { model, ..SeriesKey::whole(Signal::FullestRankQueued) },
                Value::Gauge(highest),
            ));
        }
    }
}
