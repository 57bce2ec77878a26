//! Estimates percentiles from both the buckets and the sum of a histogram.
//!
//! An engine's buckets are wide, but its sum is exact. So the observations are taken as spread over
//! their buckets with a density proportional to `exp(rate * x)`, at the one rate that reproduces the
//! sum. A rate of zero is Prometheus's plain interpolation.

mod piece;
mod root;
mod tilt;

use piece::Piece;
use tilt::{SUM_TOLERANCE, Tilt};

use crate::signal::{Bucket, Histogram};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percentile {
    pub estimate: f64,
    /// The buckets make it certain that the true value is no lower.
    pub low: f64,
    /// The true value is certainly no higher than this. It is `None` past the last bucket.
    pub high: Option<f64>,
    /// How many observations it rests on.
    pub count: u64,
}

/// The limits between which the buckets place a percentile. `high` is infinite past the last bucket.
#[derive(Clone, Copy)]
pub(super) struct CertainBounds {
    pub low: f64,
    pub high: f64,
}

/// Where observations probably lie within their buckets: one histogram solved, or a mix of several.
#[derive(Clone, Debug, Default)]
pub struct Spread {
    histogram: Histogram,
    pieces: Vec<Piece>,
    /// These two follow from the histogram, and are kept because every percentile needs them.
    count: u64,
    is_sorted_by_high: bool,
}

impl Spread {
    pub fn of(histogram: &Histogram) -> Self {
        let narrowed = narrowed_by_sum(histogram);
        let solved = narrowed.as_ref().unwrap_or(histogram);
        let tilt = Tilt::solve(solved);
        let placed = solved.buckets.iter().filter(|bucket| !is_mean_only(bucket));
        let mut pieces = Vec::with_capacity(solved.buckets.len());
        pieces.extend(placed.map(|bucket| tilt.piece(bucket)));
        Self::new(histogram.clone(), pieces)
    }

    fn new(histogram: Histogram, pieces: Vec<Piece>) -> Self {
        let is_sorted_by_high = histogram.buckets.is_sorted_by_key(|bucket| bucket.high);
        Self { count: histogram.count(), is_sorted_by_high, histogram, pieces }
    }

    /// Each part keeps its own solution, which is closer to the truth than one solution of them all.
    pub fn mix<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let (mut histogram, mut pieces) = (Histogram::default(), Vec::new());
        for part in parts {
            histogram.merge(&part.histogram);
            pieces.extend_from_slice(&part.pieces);
        }
        Self::new(histogram, pieces)
    }

    /// `fraction` is 0.95 for p95. `None` without observations, and for a source that gives only a mean.
    ///
    /// As in Prometheus, a fraction below 0 gives minus infinity, one above 1 infinity, and NaN NaN.
    pub fn percentile(&self, fraction: f64) -> Option<Percentile> {
        let CertainBounds { low, high } = self.bounds(fraction)?;
        let estimate = if (0.0..=1.0).contains(&fraction) {
            piece::quantile(&self.pieces, fraction, low, high)
        } else {
            fraction * f64::INFINITY
        };
        Some(Percentile { estimate, low, high: high.is_finite().then_some(high), count: self.count() })
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// The lowest and the highest of its buckets' low edges. Every percentile's low bound lies between them.
    pub(super) fn low_edges(&self) -> Option<(f64, f64)> {
        Some((self.histogram.buckets.first()?.low, self.histogram.buckets.last()?.low))
    }

    pub(super) fn mean(&self) -> Option<f64> {
        self.histogram.mean()
    }

    /// The percentile is lowest if all observations lie at their buckets' low edges, and highest if
    /// all lie at the high ones. That also holds where buckets of different layouts overlap.
    pub(super) fn bounds(&self, fraction: f64) -> Option<CertainBounds> {
        if self.pieces.is_empty() {
            return None;
        }
        let (buckets, count) = (&self.histogram.buckets, self.count());
        // This is the nearest rank. The epsilon allows for the rounding in a product such as 0.07 * 100.
        let rank = ((fraction * count as f64 * (1.0 - f64::EPSILON)).ceil() as u64).clamp(1, count.max(1));
        let by_low = holding_rank(buckets, rank)?;
        if self.is_sorted_by_high {
            return Some(CertainBounds { low: by_low.low, high: by_low.high });
        }
        let mut by_high = buckets.clone();
        by_high.sort_by(|one, other| one.high.total_cmp(&other.high));
        Some(CertainBounds { low: by_low.low, high: holding_rank(&by_high, rank)?.high })
    }
}

/// Among few observations, the sum limits each one: it cannot be so large that the others would have
/// to lie below their buckets, or so small that they would have to lie above. Returns `None` where
/// that narrows no bucket.
fn narrowed_by_sum(histogram: &Histogram) -> Option<Histogram> {
    let total = |edge: fn(&Bucket) -> f64| -> f64 {
        histogram.buckets.iter().map(|bucket| bucket.count as f64 * edge(bucket)).sum()
    };
    let sum = histogram.sum.filter(|_| histogram.count() > 1)?;
    let (above_lows, below_highs) = (sum - total(|bucket| bucket.low), total(|bucket| bucket.high) - sum);
    let slack = above_lows.min(below_highs);
    let is_narrowed = |bucket: &Bucket| bucket.high - bucket.low > slack;
    let narrow = |bucket: &Bucket| Bucket {
        low: bucket.low.max(bucket.high - below_highs),
        high: bucket.high.min(bucket.low + above_lows),
        count: bucket.count,
    };
    let is_usable = slack > SUM_TOLERANCE && below_highs.is_finite();
    (is_usable && histogram.buckets.iter().any(is_narrowed))
        .then(|| Histogram { buckets: histogram.buckets.iter().map(narrow).collect(), sum: histogram.sum })
}

fn holding_rank(buckets: &[Bucket], rank: u64) -> Option<&Bucket> {
    let mut seen = 0_u64;
    buckets.iter().find(|bucket| {
        seen = seen.saturating_add(bucket.count);
        seen >= rank
    })
}

/// Such a bucket says nothing about where its observations lie.
fn is_mean_only(bucket: &Bucket) -> bool {
    bucket.low == 0.0 && bucket.high.is_infinite()
}
