//! Writes the Prometheus text format.

use std::fmt::{Display, Write};

use crate::demo::simulation::SimulatedHistogram;

/// A body whose samples share a prefix, labels and perhaps a timestamp.
#[derive(Default)]
pub struct Text {
    pub body: String,
    pub prefix: &'static str,
    /// The labels are written without braces: `a="1",b="2"`.
    pub labels: String,
    /// The timestamp includes its leading space.
    pub timestamp: String,
}

impl Text {
    pub fn sample(&mut self, name: &str, value: impl Display) {
        self.labelled(name, "", value);
    }

    pub fn labelled(&mut self, name: &str, more_labels: impl Display, value: impl Display) {
        let Self { body, prefix, labels, timestamp } = self;
        let more_labels = more_labels.to_string();
        let written = match (labels.is_empty(), more_labels.is_empty()) {
            (true, true) => writeln!(body, "{prefix}{name} {value}{timestamp}"),
            (false, false) => writeln!(body, "{prefix}{name}{{{labels},{more_labels}}} {value}{timestamp}"),
            _ => writeln!(body, "{prefix}{name}{{{labels}{more_labels}}} {value}{timestamp}"),
        };
        written.expect("a String takes any text");
    }

    pub fn histogram(&mut self, name: &str, histogram: &SimulatedHistogram) {
        self.scaled_histogram(name, histogram, 1.0);
    }

    /// Writes a histogram with its bounds and sum multiplied by `scale`.
    pub fn scaled_histogram(&mut self, name: &str, histogram: &SimulatedHistogram, scale: f64) {
        let bucket = format!("{name}_bucket");
        let mut below = 0;
        for (bound, count) in histogram.bounds.iter().zip(&histogram.counts) {
            below += count;
            self.labelled(&bucket, format_args!("le=\"{:?}\"", bound * scale), below);
        }
        let count: u64 = histogram.counts.iter().sum();
        self.labelled(&bucket, "le=\"+Inf\"", count);
        self.sample(&format!("{name}_count"), count);
        self.sample(&format!("{name}_sum"), histogram.sum * scale);
    }
}
