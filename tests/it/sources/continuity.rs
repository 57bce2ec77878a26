//! What is stored for each way in which a counter and a start time can change between scrapes.

use inferscope::signal::Signal::{MixedReplicas, OutputTokens, Restarts};

use super::watch::Watch;

/// A process that started a day before the first scrape.
const OLD: Option<u64> = Some(1_789_900_000);
const OTHER_OLD: Option<u64> = Some(1_789_900_500);
/// A process that started between the second scrape and the third.
const NEW: Option<u64> = Some(1_790_000_012);
/// A scrape with this reading fails.
const DOWN: u64 = u64::MAX;

struct Case {
    what: &'static str,
    /// The start time that the first two scrapes state. They read 1000 and 1010, so 10 is stored for them.
    first_start: Option<u64>,
    /// The start time and the counter's reading at each further scrape.
    then: &'static [(Option<u64>, u64)],
    /// The increases that remain stored for the further scrapes.
    stored: &'static [f64],
    restarts: f64,
}

#[rustfmt::skip]
const CASES: &[Case] = &[
    Case { what: "a rise", first_start: None, then: &[(None, 1025)], stored: &[15.0], restarts: 0.0 },
    Case { what: "a fall that is confirmed", first_start: None, then: &[(None, 3), (None, 8)], stored: &[3.0, 5.0], restarts: 1.0 },
    Case { what: "a fall that is undone", first_start: None, then: &[(None, 3), (None, 1020)], stored: &[10.0], restarts: 0.0 },
    Case { what: "a fall that is undone late", first_start: None, then: &[(None, 3), (None, 8), (None, 1020)], stored: &[10.0], restarts: 0.0 },
    Case { what: "a stale reading", first_start: None, then: &[(None, 1005), (None, 1020)], stored: &[0.0, 10.0], restarts: 0.0 },
    Case { what: "an outage", first_start: None, then: &[(None, DOWN), (None, 1050)], stored: &[40.0], restarts: 0.0 },
    Case { what: "an outage and a fall", first_start: None, then: &[(None, DOWN), (None, 3)], stored: &[3.0], restarts: 1.0 },
    Case { what: "a new process that is already ahead", first_start: OLD, then: &[(NEW, 2000), (NEW, 2005)], stored: &[2000.0, 5.0], restarts: 1.0 },
    Case { what: "an old process that takes over", first_start: OLD, then: &[(OTHER_OLD, 5_000_000), (OTHER_OLD, 5_000_005)], stored: &[5.0], restarts: 1.0 },
    Case { what: "a reset within one process", first_start: OLD, then: &[(OLD, 3), (OLD, 8)], stored: &[3.0, 5.0], restarts: 0.0 },
    Case { what: "a load balancer", first_start: OLD, then: &[(OTHER_OLD, 500), (OLD, 1020), (OTHER_OLD, 510)], stored: &[], restarts: 0.0 },
];

fn body((start, reading): (Option<u64>, u64)) -> String {
    let start = start.map(|seconds| format!("process_start_time_seconds {seconds}\n")).unwrap_or_default();
    if reading == DOWN {
        "DOWN".to_owned()
    } else {
        format!("{start}vllm:generation_tokens_total {reading}\n")
    }
}

#[test]
fn each_transition_stores_what_the_engine_counted_whether_or_not_the_service_restarts() {
    for (case, is_forgetful) in CASES.iter().flat_map(|case| [(case, false), (case, true)]) {
        let mut watch = Watch { is_forgetful, ..Watch::new() };
        for scrape in [(case.first_start, 1000), (case.first_start, 1010)].iter().chain(case.then) {
            watch.scrape(&body(*scrape));
        }
        let mut watch = watch.finish();
        watch.intervals.sort_by_key(|interval| interval.at);
        let stored: Vec<_> =
            watch.values(OutputTokens).map(|(.., value)| value.as_counter().unwrap().increase).collect();
        assert_eq!(
            (stored[0], &stored[1..], watch.total(Restarts)),
            (10.0, case.stored, Some(case.restarts)),
            "{}",
            case.what
        );
        assert_eq!(watch.level(MixedReplicas) == Some(1.0), case.what == "a load balancer", "{}", case.what);
    }
}
