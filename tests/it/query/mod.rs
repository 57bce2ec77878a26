//! Ranges, steps, columns and percentiles, and the routes and command that give them out.

mod columns;
mod percentile;
mod promql;
mod ranges;
mod recordings;
mod routes;

use std::collections::HashMap;

use inferscope::signal::{Bucket, Histogram};

type CsvRow = HashMap<String, String>;

fn csv_rows(text: &str) -> Vec<CsvRow> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

/// The cells of a column that are not empty.
fn numbers(rows: &[CsvRow], column: &str) -> Vec<f64> {
    rows.iter().filter(|row| !row[column].is_empty()).map(|row| row[column].parse().unwrap()).collect()
}

/// Sorts observations into buckets with these upper bounds, as an engine does.
fn observed(bounds: &[f64], observations: &[f64]) -> Histogram {
    let mut distribution = Histogram { buckets: Vec::new(), sum: Some(observations.iter().sum()) };
    for observation in observations {
        let low = bounds.iter().copied().rfind(|bound| bound < observation).unwrap_or(0.0);
        let high = bounds.iter().copied().find(|bound| bound >= observation).unwrap_or(f64::INFINITY);
        distribution.add_bucket(Bucket { low, high, count: 1 });
    }
    distribution
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance, "{found} is not within {tolerance} of {expected}");
}
