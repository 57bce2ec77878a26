//! A histogram as exported, and what was observed between two readings of it.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::cells::rescale;
use crate::signal::{Bucket, Histogram};

/// `count` observations were at most `bound`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Edge {
    /// A stored bound is only compared with the next scrape's, so 32 bits are enough.
    #[serde(serialize_with = "narrow", deserialize_with = "widen")]
    pub bound: f64,
    pub count: u64,
}

fn narrow<S: Serializer>(bound: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f32(*bound as f32)
}

fn widen<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    f32::deserialize(deserializer).map(f64::from)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Cumulative {
    /// The finite bounds, in ascending order.
    pub edges: Vec<Edge>,
    pub count: u64,
    /// This is `None` if there is no `_sum` line, and NaN if its value is unusable.
    pub sum: Option<f64>,
}

impl Cumulative {
    /// What was observed since `earlier`, or since zero.
    ///
    /// Only the bounds that both readings have are used, and a bucket that went backwards is held
    /// between its neighbours. So the count is exact whatever happened to the buckets.
    pub fn since(&self, earlier: Option<&Self>, scale: f64) -> Histogram {
        let total = self.count.saturating_sub(earlier.map_or(0, |earlier| earlier.count));
        if total == 0 {
            return Histogram::default();
        }
        let mut old_edges =
            earlier.filter(|earlier| earlier.count > 0).map(|earlier| earlier.edges.iter().peekable());
        let mut buckets = Vec::new();
        let (mut low, mut below) = (0.0, 0);
        for edge in &self.edges {
            let mut before = 0;
            if let Some(old_edges) = &mut old_edges {
                while old_edges.next_if(|old| (old.bound as f32) < edge.bound as f32).is_some() {}
                let Some(old) = old_edges.next_if(|old| old.bound as f32 == edge.bound as f32) else {
                    continue;
                };
                before = old.count;
            }
            let within = edge.count.saturating_sub(before).clamp(below, total);
            let high = rescale(edge.bound, scale);
            if within > below {
                buckets.push(Bucket { low, high, count: within - below });
            }
            (low, below) = (high, within);
        }
        if total > below {
            buckets.push(Bucket { low, high: f64::INFINITY, count: total - below });
        }
        let sum = self.sum.zip(earlier.map_or(Some(0.0), |earlier| earlier.sum));
        Histogram {
            buckets,
            sum: sum.map(|(now, before)| rescale(now - before, scale)).filter(|sum| *sum >= 0.0),
        }
    }
}
