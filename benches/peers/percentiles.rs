//! The percentiles of one page: five latencies in 360 steps.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use inferscope::dialect::{ReadOptions, Tracker};
use inferscope::query::Spread;
use inferscope::signal::{Facts, Histogram, Millis, Signal, UnixMs};

use crate::history::response;
use crate::report::{Report, milliseconds_since, quantile};
use crate::traffic::{BusyReplica, recorded_bodies};

const LATENCIES: [Signal; 5] = [Signal::Ttft, Signal::Itl, Signal::Tpot, Signal::E2e, Signal::QueueTime];
const STEP: Millis = Millis::seconds(10);

pub fn run(report: &mut Report) -> Result<()> {
    let mut replica = BusyReplica::new(&recorded_bodies()?, 0)?;
    let mut tracker = Tracker::new(ReadOptions::default(), None, Facts::default());
    let (mut body, mut steps): (_, Vec<Histogram>) = Default::default();
    for at in (0..=360).map(|step| UnixMs(0) + STEP * step) {
        replica.advance(at, STEP)?;
        replica.write_body(&mut body)?;
        let values =
            tracker.observe(&response(at, &body)).intervals.into_iter().flat_map(|interval| interval.values);
        let latencies = values.filter(|(key, _)| LATENCIES.contains(&key.signal));
        steps.extend(latencies.filter_map(|(_, value)| value.as_histogram().cloned()));
    }
    let round = |_| {
        let start = Instant::now();
        for spread in steps.iter().map(Spread::of) {
            black_box([0.5, 0.95, 0.99].map(|fraction| spread.percentile(fraction)));
        }
        milliseconds_since(start)
    };
    let work = format!("p50, p95 and p99 of {} distributions", steps.len());
    report.note(&work, "ms", quantile((0..101).map(round).collect(), 0.5));
    Ok(())
}
