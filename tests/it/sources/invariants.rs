//! What must hold for any replies at all. The fuzzer and the property tests both call this.

use inferscope::dialect::{self, ReadOptions, Response, Tracker};
use inferscope::exposition::{self, Sample};
use inferscope::signal::{Facts, Interval, Kind, Millis, Signal, UnixMs, Value};

/// A form feed divides the input into replies. An empty one is a failed connection.
const BETWEEN_REPLIES: u8 = 0x0c;

pub fn check(input: &[u8]) {
    let new = || Tracker::new(ReadOptions::default(), None, Facts::default());
    let (mut steady, mut restarted, mut redacted) = (new(), new(), new());
    let mut at = UnixMs(1_790_000_000_500);
    for body in input.split(|byte| *byte == BETWEEN_REPLIES).take(12) {
        at = at + Millis::seconds(5);
        let status = if body.is_empty() { 0 } else { 200 };
        let response = Response { at, status, content_type: "", body, path: None, process_start: None };
        check_lines(body);

        let intervals = steady.observe(&response).intervals;
        intervals.iter().for_each(check_interval);

        restarted =
            Tracker::new(ReadOptions::default(), Some(&restarted.checkpoint()), restarted.facts().clone());
        let continued = restarted.observe(&response).intervals;
        if restarted.facts().dialect != steady.facts().dialect {
            // Two dialects claim the body by labels that the running tracker had no reason to read again.
            return;
        }
        assert_eq!(continued, intervals, "a checkpoint holds everything");

        let safe = dialect::redact(&response);
        let from_safe = redacted.observe(&Response { body: safe.as_bytes(), ..response }).intervals;
        if steady.facts().dialect.as_deref() == Some("mtplx") && steady.facts() == redacted.facts() {
            assert_eq!(from_safe, intervals, "a redacted reply reads the same");
        }
    }
}

/// The shortcuts that a scrape takes agree with the full parser.
fn check_lines(body: &[u8]) {
    for line in exposition::sample_lines(body) {
        let Ok(sample) = Sample::parse(line) else { continue };
        let (_, rest) = exposition::split_series(line).expect("a good line has a series");
        if let Ok(measurement) = exposition::Measurement::parse(rest) {
            assert_eq!(measurement.value.to_bits(), sample.measurement.value.to_bits());
        }
        let name = exposition::name_of(line);
        assert!(name.is_empty() || name == sample.name.as_bytes());
    }
}

fn check_interval(interval: &Interval) {
    for (place, (key, value)) in interval.values.iter().enumerate() {
        assert!(interval.values[..place].iter().all(|(earlier, _)| earlier != key), "{key:?} comes twice");
        let is_amount = |number: f64| number.is_finite() && number >= 0.0;
        let is_sound = match (key.signal.kind(), value) {
            (Kind::Counter, Value::Counter(count)) => {
                is_amount(count.increase) && count.covered >= Millis::ZERO
            }
            (Kind::Gauge, Value::Gauge(level)) if key.signal.is_share() => (0.0..=1.0).contains(&level.sum),
            (Kind::Gauge, Value::Gauge(level)) => is_amount(level.sum) || key.signal == Signal::CustomGauge,
            (Kind::Histogram, Value::Histogram(distribution)) => {
                let buckets = &distribution.buckets;
                distribution.sum.is_none_or(is_amount)
                    && buckets
                        .iter()
                        .all(|bucket| bucket.count > 0 && is_amount(bucket.low) && bucket.low <= bucket.high)
                    && buckets.is_sorted_by(|one, next| (one.low, one.high) < (next.low, next.high))
            }
            _ => false,
        };
        assert!(is_sound, "{key:?}: {value:?}");
    }
}
