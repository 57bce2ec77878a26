//! One bucket's observations as a continuous density, and the quantiles of a mix of such densities.

use super::root;

/// A density that changes by less than this share across its bucket is taken as even.
const EVEN: f64 = 1e-9;

/// `weight` observations from `low` to `high`, with a density proportional to `exp(rate * x)`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    pub low: f64,
    pub high: f64,
    pub weight: f64,
    pub rate: f64,
}

impl Piece {
    pub fn point(value: f64, weight: f64) -> Self {
        Self { low: value, high: value, weight, rate: 0.0 }
    }

    fn is_point(&self) -> bool {
        self.low == self.high
    }

    /// The share of an uncut exponential that falls inside the bucket, or `None` if the density is even.
    fn kept_share(&self) -> Option<f64> {
        let fall = self.rate.abs() * (self.high - self.low);
        (fall > EVEN).then(|| -(-fall).exp_m1())
    }

    /// The share of its observations up to `value`, and their density there.
    fn share_up_to(&self, value: f64) -> (f64, f64) {
        if value >= self.high {
            return (1.0, 0.0);
        }
        if value <= self.low {
            return (0.0, 0.0);
        }
        let Some(kept) = self.kept_share() else {
            let width = self.high - self.low;
            return ((value - self.low) / width, 1.0 / width);
        };
        // Measured from the dense edge, no exponential can overflow.
        let (steepness, rises) = (self.rate.abs(), self.rate > 0.0);
        let distance = if rises { self.high - value } else { value - self.low };
        let passed = -(-steepness * distance).exp_m1();
        let share = if rises { 1.0 - passed / kept } else { passed / kept };
        (share, steepness * (1.0 - passed) / kept)
    }

    fn quantile(&self, share: f64) -> f64 {
        let value = match self.kept_share() {
            None => self.low + share * (self.high - self.low),
            Some(kept) if self.rate > 0.0 => self.high + ((share - 1.0) * kept).ln_1p() / self.rate,
            Some(kept) => self.low + (-share * kept).ln_1p() / self.rate,
        };
        value.max(self.low).min(self.high)
    }
}

pub(super) fn weight(pieces: &[Piece]) -> f64 {
    pieces.iter().map(|piece| piece.weight).sum()
}

/// How many observations lie at or below `value`, and their density there.
pub(super) fn weight_up_to(pieces: &[Piece], value: f64) -> (f64, f64) {
    pieces.iter().fold((0.0, 0.0), |(weight, density), piece| {
        let (share, slope) = piece.share_up_to(value);
        (weight + piece.weight * share, density + piece.weight * slope)
    })
}

/// The value that `fraction` of the observations do not exceed, known to lie from `low` to `high`.
pub(super) fn quantile(pieces: &[Piece], fraction: f64, low: f64, high: f64) -> f64 {
    let is_below = |piece: &Piece| piece.low < low && piece.high <= low;
    let is_above = |piece: &Piece| piece.high > high && piece.low >= high;
    let below: f64 = pieces.iter().filter(|piece| is_below(piece)).map(|piece| piece.weight).sum();
    let wanted = fraction * weight(pieces) - below;
    let mut near = pieces.iter().filter(|piece| !is_below(piece) && !is_above(piece)).peekable();
    let value = match (near.next(), near.peek()) {
        (None, _) => low,
        (Some(only), None) => only.quantile((wanted / only.weight).clamp(0.0, 1.0)),
        (Some(first), Some(_)) => {
            reaching(&[first].into_iter().chain(near).copied().collect::<Vec<_>>(), wanted)
        }
    };
    value.max(low).min(high)
}

/// The value at which overlapping pieces reach `wanted` observations.
fn reaching(pieces: &[Piece], wanted: f64) -> f64 {
    // A mix's quantile lies between the least and the greatest of its parts' own.
    let share = (wanted / weight(pieces)).clamp(0.0, 1.0);
    let own = pieces.iter().map(|piece| piece.quantile(share));
    let (mut low, mut high) =
        own.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| (low.min(value), high.max(value)));

    // The weight jumps at each point, so those are searched first, and then the smooth stretch left.
    let mut points: Vec<f64> =
        pieces.iter().filter(|piece| piece.is_point()).map(|piece| piece.low).collect();
    points.sort_by(f64::total_cmp);
    let tolerance = wanted * 1e-9;
    let short = points.partition_point(|point| weight_up_to(pieces, *point).0 < wanted - tolerance);
    let (before, after) = points.split_at(short);
    if let Some(point) = after.first() {
        if weight_up_to(pieces, point.next_down()).0 < wanted - tolerance {
            return *point;
        }
        high = high.min(*point);
    }
    low = before.last().map_or(low, |point| low.max(*point));
    if low >= high || high.is_infinite() {
        return high;
    }
    root::find((low, high), low.midpoint(high), tolerance, |value| {
        let (weight, density) = weight_up_to(pieces, value);
        (weight - wanted, density)
    })
}
