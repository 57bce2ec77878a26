//! Each term's value for each key, once its series are combined.

use foldhash::HashMap;

use super::plan::{Feed, Plan};
use crate::dialect::table::Combine;
use crate::signal::{Histogram, Millis};

/// A gauge's value, or an increase with the running total that it led to.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub value: f64,
    pub total: f64,
    /// The longest time that any series in it had gone unread.
    pub covered: Millis,
}

impl Amount {
    pub fn of_gauge(value: f64) -> Self {
        Self { value, total: value, covered: Millis::ZERO }
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            value: self.value.max(other.value),
            total: self.total.max(other.total),
            covered: self.covered.max(other.covered),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            value: self.value + other.value,
            total: self.total + other.total,
            covered: self.covered.max(other.covered),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Cell {
    amount: Amount,
    series: u32,
    weighted_sum: f64,
    /// The sum of the weights. It is NaN once a series has come without one.
    weights: f64,
}

impl Cell {
    pub fn add(&mut self, combine: Combine, amount: Amount, weight: Option<f64>) {
        self.amount = match combine {
            _ if self.series == 0 => amount,
            Combine::Lowest => Amount::of_gauge(self.amount.value.min(amount.value)),
            Combine::Highest => Amount::of_gauge(self.amount.value.max(amount.value)),
            Combine::Sum | Combine::Mean | Combine::Count => self.amount.plus(amount),
        };
        self.series += 1;
        self.weighted_sum += amount.value * weight.unwrap_or_default();
        self.weights += weight.unwrap_or(f64::NAN);
    }

    pub fn amount(&self, combine: Combine, scale: f64) -> Option<Amount> {
        let amount = match combine {
            _ if self.series == 0 => return None,
            Combine::Count => Amount::of_gauge(self.series.into()),
            Combine::Mean if self.series > 1 && self.weights > 0.0 => {
                Amount::of_gauge(self.weighted_sum / self.weights)
            }
            Combine::Mean => Amount::of_gauge(self.amount.value / f64::from(self.series)),
            Combine::Sum | Combine::Lowest | Combine::Highest => self.amount,
        };
        Some(Amount { value: rescale(amount.value, scale), total: rescale(amount.total, scale), ..amount })
    }
}

/// Dividing by 100 turns 97 into 0.97, where multiplying by 0.01 can miss by a digit.
pub fn rescale(value: f64, scale: f64) -> f64 {
    if scale < 1.0 { value / scale.recip() } else { value * scale }
}

pub struct Cells {
    keys: usize,
    cells: Vec<Cell>,
    histograms: HashMap<(usize, usize), Histogram>,
}

impl Cells {
    pub fn for_plan(plan: &Plan) -> Self {
        let keys = plan.keys.len();
        Self {
            keys,
            cells: vec![Cell::default(); plan.table.terms.len() * keys],
            histograms: HashMap::default(),
        }
    }

    pub fn get(&self, term: usize, key: usize) -> &Cell {
        &self.cells[term * self.keys + key]
    }

    pub fn fed_by(&mut self, feed: &Feed) -> &mut Cell {
        &mut self.cells[feed.term * self.keys + feed.key]
    }

    pub fn add_histogram(&mut self, feed: &Feed, observed: Histogram) {
        if !observed.buckets.is_empty() {
            let held = self.histograms.entry((feed.term, feed.key));
            held.and_modify(|held| held.merge(&observed)).or_insert(observed);
        }
    }

    pub fn histogram(&self, term: usize, key: usize) -> Histogram {
        self.histograms.get(&(term, key)).cloned().unwrap_or_default()
    }
}
