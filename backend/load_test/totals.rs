//! Adds up the scrapes of a step, first over time and then over replicas and GPUs. No I/O.

use std::collections::BTreeMap;

use crate::signal::{
    Across, GaugeStats, Histogram, Interval, Part, SeriesKey, Signal, TargetId, UnixMs, Value,
};

/// One scrape of one target.
pub struct Scraped {
    pub at: UnixMs,
    target: TargetId,
    values: Vec<(SeriesKey, Value)>,
}

impl Scraped {
    pub fn of(target: TargetId, interval: Interval) -> Self {
        Self { at: interval.at, target, values: interval.values }
    }

    /// Whether requests were waiting for capacity, and not for an adapter or a remote cache.
    pub fn shows_queue(&self) -> bool {
        let sum = |signal: Signal| -> f64 {
            let of_signal = self.values.iter().filter(|(key, _)| key.signal == signal);
            of_signal.filter_map(|(_, value)| value.as_gauge()).map(GaugeStats::mean).sum()
        };
        sum(Signal::Queued) > sum(Signal::QueuedDeferred)
    }
}

/// Each series, merged over time. A GPU belongs to no target, since two exporters may report the same one.
pub struct Totals(BTreeMap<(SeriesKey, Option<TargetId>), Value>);

impl Totals {
    pub fn of<'a>(scrapes: impl IntoIterator<Item = &'a Scraped>) -> Self {
        let mut series: BTreeMap<_, Value> = BTreeMap::new();
        for scrape in scrapes {
            for (key, value) in &scrape.values {
                let owner = (key.signal.part() != Part::Gpu).then_some(scrape.target);
                series
                    .entry((key.clone(), owner))
                    .and_modify(|sum| sum.merge(value))
                    .or_insert_with(|| value.clone());
            }
        }
        Self(series)
    }

    fn values(&self, signal: Signal) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |((key, _), _)| key.signal == signal).map(|(_, value)| value)
    }

    fn combine(&self, signal: Signal, figure: impl Fn(&Value) -> Option<f64>) -> Option<f64> {
        let figures: Vec<f64> = self.values(signal).filter_map(figure).collect();
        let sum = figures.iter().copied().reduce(|sum, figure| sum + figure)?;
        match signal.across() {
            Across::Add => Some(sum),
            Across::Average => Some(sum / figures.len() as f64),
            Across::Highest => figures.into_iter().reduce(f64::max),
        }
    }

    pub fn mean(&self, gauge: Signal) -> Option<f64> {
        self.combine(gauge, |value| Some(value.as_gauge()?.mean()))
    }

    pub fn highest(&self, gauge: Signal) -> Option<f64> {
        self.combine(gauge, |value| Some(value.as_gauge()?.highest))
    }

    pub fn increase(&self, counter: Signal) -> Option<f64> {
        self.combine(counter, |value| Some(value.as_counter()?.increase))
    }

    pub fn per_second(&self, counter: Signal) -> Option<f64> {
        self.combine(counter, |value| value.as_counter()?.per_second())
    }

    /// The mean of a histogram's observations.
    pub fn observed_mean(&self, histogram: Signal) -> Option<f64> {
        let mut merged = Histogram::default();
        self.values(histogram).filter_map(Value::as_histogram).for_each(|histogram| merged.merge(histogram));
        merged.mean()
    }

    /// Engines time their tokens in one of three ways.
    pub fn time_per_token_s(&self) -> Option<f64> {
        [Signal::Itl, Signal::ItlPerToken, Signal::Tpot]
            .into_iter()
            .find_map(|signal| self.observed_mean(signal))
    }

    pub fn cache_hit_ratio(&self) -> Option<f64> {
        let share =
            |part, whole| Some(self.increase(part)? / self.increase(whole).filter(|whole| *whole > 0.0)?);
        share(Signal::CachedTokens, Signal::PromptTokens)
            .or_else(|| share(Signal::ReportedCacheHits, Signal::ReportedCacheQueries))
    }
}
