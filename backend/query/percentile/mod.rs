//! Percentiles that use the sum.
//!
//! An engine's buckets are wide, but its sum is exact. So the observations are taken as spread over
//! their buckets with a density proportional to `exp(rate * x)`, at the one rate that reproduces the
//! sum. A rate of zero is Prometheus's plain interpolation.

mod piece;
mod root;
mod tilt;

use piece::Piece;
use tilt::Tilt;

use crate::signal::{Bucket, Histogram};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percentile {
    pub estimate: f64,
    /// The buckets make it certain that the true value is no lower.
    pub low: f64,
    /// And no higher. `None` past the last bucket.
    pub high: Option<f64>,
    /// How many observations it rests on.
    pub count: u64,
}

/// Where observations probably lie within their buckets: one distribution solved, or a mix of several.
#[derive(Clone, Debug, Default)]
pub struct Spread {
    /// Ordered by `(low, high)`.
    buckets: Vec<Bucket>,
    pieces: Vec<Piece>,
}

impl Spread {
    pub fn of(distribution: &Histogram) -> Self {
        let tilt = Tilt::solve(distribution);
        let placed = distribution.buckets.iter().filter(|bucket| !is_mean_only(bucket));
        Self {
            buckets: distribution.buckets.clone(),
            pieces: placed.map(|bucket| tilt.piece(bucket)).collect(),
        }
    }

    /// Each part keeps its own solution, which comes closer than solving their merger once.
    pub fn mix<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let (mut merged, mut pieces) = (Histogram::default(), Vec::new());
        for part in parts {
            part.buckets.iter().for_each(|bucket| merged.add_bucket(*bucket));
            pieces.extend_from_slice(&part.pieces);
        }
        Self { buckets: merged.buckets, pieces }
    }

    /// `fraction` is 0.95 for p95. `None` without observations, and for a source that gives only a mean.
    ///
    /// As in Prometheus, a fraction below 0 gives minus infinity, one above 1 infinity, and NaN NaN.
    pub fn percentile(&self, fraction: f64) -> Option<Percentile> {
        if self.pieces.is_empty() {
            return None;
        }
        let count = self.count();
        // The nearest rank, forgiving the rounding in a product such as 0.07 * 100.
        let rank = ((fraction * count as f64 * (1.0 - f64::EPSILON)).ceil() as u64).clamp(1, count.max(1));
        let (low, high) = self.bounds(rank)?;
        let estimate = if (0.0..=1.0).contains(&fraction) {
            piece::quantile(&self.pieces, fraction, low, high)
        } else {
            fraction * f64::INFINITY
        };
        Some(Percentile { estimate, low, high: high.is_finite().then_some(high), count })
    }

    fn count(&self) -> u64 {
        self.buckets.iter().fold(0, |total, bucket| total.saturating_add(bucket.count))
    }

    /// The observation of this rank is lowest if all lie at their buckets' low edges, and highest if
    /// all lie at the high ones. That holds where buckets of different layouts overlap, too.
    fn bounds(&self, rank: u64) -> Option<(f64, f64)> {
        let by_low = holding_rank(&self.buckets, rank)?;
        if self.buckets.is_sorted_by_key(|bucket| bucket.high) {
            return Some((by_low.low, by_low.high));
        }
        let mut by_high = self.buckets.clone();
        by_high.sort_by(|one, other| one.high.total_cmp(&other.high));
        Some((by_low.low, holding_rank(&by_high, rank)?.high))
    }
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
