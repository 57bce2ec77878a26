//! Finds how the density must slope within a histogram's buckets to reproduce its sum.

use super::piece::Piece;
use super::{is_mean_only, root};
use crate::signal::{Bucket, Histogram};

/// How far, per observation, a sum may lie outside its buckets and still be believed. Sums are
/// stored to the microsecond, and are differences of large floats.
pub(super) const SUM_TOLERANCE: f64 = 1e-6;

#[derive(Clone, Copy)]
pub(super) enum Tilt {
    /// The one observation, which is the sum.
    Exactly(f64),
    /// A density proportional to `exp(rate * x)`.
    Rate(f64),
}

impl Tilt {
    pub fn solve(distribution: &Histogram) -> Self {
        let buckets = &distribution.buckets;
        let Some(sum) = distribution.sum.filter(|_| !buckets.iter().any(is_mean_only)) else {
            return Self::Rate(0.0);
        };
        let (mut count, mut least, mut most, mut open) = (0.0, 0.0, 0.0, 0.0);
        for bucket in buckets {
            let weight = bucket.count as f64;
            count += weight;
            least += weight * bucket.low;
            most += weight * bucket.high;
            open += if bucket.high.is_infinite() { weight } else { 0.0 };
        }
        let (above_least, below_most) = (sum - least, most - sum);
        let tolerance = SUM_TOLERANCE * count;
        if count == 0.0 || !(above_least >= -tolerance && below_most >= -tolerance && sum.is_finite()) {
            return Self::Rate(0.0);
        }
        if count == 1.0 {
            return Self::Exactly(sum.max(least).min(most));
        }
        // The problem is symmetric, so it is solved from whichever edges the sum lies nearer to.
        let slack = above_least.min(below_most).max(tolerance / 1000.0);
        let steepness = steepness(buckets, slack, count, open);
        Self::Rate(if above_least < below_most { -steepness } else { steepness })
    }

    pub fn piece(self, bucket: &Bucket) -> Piece {
        let weight = bucket.count as f64;
        match self {
            Self::Exactly(value) => Piece::point(value, weight),
            // Without a sum, all that is known past the last bound is "at least that".
            Self::Rate(rate) if bucket.high.is_infinite() && rate >= 0.0 => Piece::point(bucket.low, weight),
            Self::Rate(rate) => Piece { low: bucket.low, high: bucket.high, weight, rate },
        }
    }
}

/// How fast the density must fall away from the buckets' edges for the observations' distances from
/// those edges to add up to `slack`. `open` of the `count` observations lie past the last bound.
fn steepness(buckets: &[Bucket], slack: f64, count: f64, open: f64) -> f64 {
    // A distance is at most 1 / steepness, and exactly that in an open bucket.
    let bracket = (open / slack, count / slack);
    // For the same reason the reciprocal of the total is nearly linear, so three rounds are enough.
    root::find(bracket, bracket.0, 1e-3, |steepness| {
        let (mut total, mut total_variance) = (0.0, 0.0);
        for bucket in buckets {
            let (mean, variance) = distance_from_edge(bucket.high - bucket.low, steepness);
            total += bucket.count as f64 * mean;
            total_variance += bucket.count as f64 * variance;
        }
        (slack / total - 1.0, slack * total_variance / (total * total))
    })
}

/// The mean and variance of an exponential distribution that is cut off at `width`.
fn distance_from_edge(width: f64, steepness: f64) -> (f64, f64) {
    let fall = width * steepness;
    if fall < 0.5 {
        // The closed forms lose precision here, and their Taylor series are quicker too.
        let square = fall * fall;
        let mean = 0.5 - fall * (1.0 / 12.0 - square * (1.0 / 720.0 - square * (1.0 / 30_240.0)));
        return (width * mean, width * width * (1.0 / 12.0 - square * (1.0 / 240.0)));
    }
    let uncut = 1.0 / steepness;
    if fall > 20.0 {
        return (uncut, uncut * uncut);
    }
    let cut = width / (fall.exp() - 1.0);
    (uncut - cut, uncut * uncut - cut * (cut + width))
}
