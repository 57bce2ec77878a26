//! MTPLX: a request counts once, on whichever routes it is seen, and its prompt goes nowhere.

use inferscope::dialect::{self, Response};
use inferscope::signal::Signal::{self, *};
use serde_json::{Value, json};

use super::watch::{EVERY, START, Watch, assert_near, capture, reply};

const PRIVATE: &str = "PRIVATE-PROMPT-TEXT";
const COUNTS: [Signal; 10] = [
    RequestsCompleted,
    RequestsCancelled,
    Requests5xx,
    PromptTokens,
    CachedTokens,
    PrefillTokens,
    OutputTokens,
    SpecDrafts,
    SpecDraftTokens,
    SpecAcceptedTokens,
];
const AFTER_THE_FIRST: [f64; 10] =
    [37.0, 1.0, 1.0, 63_240.0, 15_104.0, 48_136.0, 3503.0, 1166.0, 3498.0, 2141.0];

fn snapshot(part: u32) -> String {
    capture(&format!("mtplx-snapshot-{part}.constructed.json"))
}

/// What `/metrics` says at the moment of a snapshot.
fn ring_of(snapshot: &str) -> String {
    let snapshot: Value = serde_json::from_str(snapshot).unwrap();
    json!({"latest": snapshot["latest"], "recent": snapshot["recent"], "tool_parse_counters": {}}).to_string()
}

#[test]
fn snapshots_give_the_totals_of_their_requests() {
    let mut watch = Watch { is_forgetful: true, ..Watch::new() };
    for part in [1, 2, 2, 3] {
        watch.scrape(&snapshot(part));
    }
    assert_eq!((watch.totals(COUNTS), watch.totals([UntimedRequests, Tpot])), (AFTER_THE_FIRST, [0.0, 36.0]));
    assert_near(watch.sum(Ttft), 49.7698, 1e-9);
    assert_near(watch.sum(E2e), 114.9282, 1e-9);
    assert_eq!(
        (watch.levels(Running), watch.levels(Queued)),
        (vec![1.0, 1.0, 1.0, 0.0], vec![0.0, 2.0, 2.0, 0.0])
    );
    // 39 requests ended, and one of them had arrived before the baseline.
    assert_eq!(watch.total(RequestsArrived), Some(38.0));
    // Records are taken after each reply and are in no checkpoint, so this tracker is not rebuilt.
    let records = Watch::of([1, 2, 2, 3].map(snapshot)).tracker.take_requests();
    let newest = |place: usize| &records[records.len() - 1 - place];
    assert_eq!((newest(9).status, newest(28).outcome.name()), (Some(507), "cancelled"));
}

#[test]
fn both_routes_together_or_the_ring_alone_give_the_same() {
    assert_eq!(Watch::of([1, 2, 3].map(|part| ring_of(&snapshot(part)))).totals(COUNTS), AFTER_THE_FIRST);
    for order in [[0, 1], [1, 0]] {
        let mut watch = Watch::new();
        for part in [1, 2, 3] {
            watch.now = watch.now + EVERY;
            let routes = [("/v1/mtplx/snapshot", snapshot(part)), ("/metrics", ring_of(&snapshot(part)))];
            for (path, body) in order.map(|route| &routes[route]) {
                watch.observe(&Response { path: Some(path), ..reply(watch.now, 200, body) });
            }
        }
        assert_eq!(
            (watch.totals(COUNTS), watch.totals([E2e, UntimedRequests])),
            (AFTER_THE_FIRST, [37.0, 0.0])
        );
        assert_eq!(watch.values(Up).count(), 3);
    }
}

#[test]
fn counts_stay_exact_when_the_ring_overflows() {
    let watch = Watch::of([1, 3].map(snapshot));
    assert_eq!(watch.totals(COUNTS)[3..7], AFTER_THE_FIRST[3..7]);
    assert_eq!(watch.totals([RequestsCompleted, E2e, UntimedRequests]), [37.0, 30.0, 7.0]);
    assert_eq!(Watch::of([1, 3].map(|part| ring_of(&snapshot(part)))).total(UntimedRequests), Some(1.0));
}

#[test]
fn a_restart_counts_from_zero_once_whichever_route_shows_it_first() {
    let again = snapshot(1).replace("\"started_at_s\":1790000000", "\"started_at_s\":1790000009");
    assert_ne!(again, snapshot(1));
    for after in [vec![again.clone(), ring_of(&again)], vec![ring_of(&again), again]] {
        let watch = Watch::of([vec![snapshot(3), ring_of(&snapshot(3))], after].concat());
        assert_eq!(watch.totals([RequestsCompleted, PromptTokens, E2e, Restarts]), [5.0, 7370.0, 5.0, 1.0]);
    }
}

#[test]
fn a_streamed_request_counts_at_once_and_not_again_in_the_ring() {
    let stream = capture("mtplx-stream.constructed.sse");
    let mut watch = Watch::new();
    watch.tracker.born_at(START);
    let completed: Vec<_> = stream
        .split_inclusive("\n\n")
        .map(|event| {
            watch.scrape(event);
            watch.total(RequestsCompleted).unwrap()
        })
        .collect();
    assert_eq!(completed, [1.0, 1.0, 2.0, 2.0, 2.0]);
    assert_eq!(watch.totals(COUNTS), [2.0, 0.0, 0.0, 1403.0, 0.0, 1403.0, 161.0, 56.0, 168.0, 103.0]);
    assert_near(watch.sum(Ttft), 1.8069, 1e-9);
    assert_eq!(watch.level(Up), None);
}

#[test]
fn tool_parses_in_both_shapes() {
    let outcomes = [ToolParsesSuccessful, ToolParsesMalformed, ToolParsesUnrecognized, ToolParsesSkipped];
    let real = Watch::since_birth(&capture("mtplx-metrics.constructed.json"));
    assert_eq!(outcomes.map(|outcome| real.total(outcome)), [Some(14.0), Some(3.0), Some(1.0), None]);
    assert_eq!(
        real.totals(COUNTS),
        [30.0, 1.0, 1.0, 50_064.0, 11_648.0, 38_416.0, 2776.0, 913.0, 2739.0, 1674.0]
    );

    let quoted = Watch::since_birth(&capture("mtplx-metrics-quoted.constructed.json"));
    assert_eq!(quoted.totals(outcomes), [12.0, 2.0, 1.0, 3.0]);
    assert_eq!(
        (quoted.totals([RequestsCompleted, PromptTokens, OutputTokens]), quoted.total(Ttft)),
        ([5.0, 3456.0, 458.0], None)
    );
    assert_near(quoted.sum(E2e), 9.49575, 1e-9);
}

fn quoted(latencies_ms: impl IntoIterator<Item = f64>) -> String {
    let rows: Vec<_> = latencies_ms.into_iter().map(|latency| json!({"latency_ms": latency})).collect();
    json!({"latest": rows.last(), "recent": rows, "tool_parse_counters": {}}).to_string()
}

#[test]
fn rows_without_ids_are_aligned_with_the_last_ring() {
    let latency = |request: u32| f64::from(100 + request / 2);
    let rings = [0..0, 0..3, 0..3, 0..32, 5..37, 20..52].map(|requests| quoted(requests.map(latency)));
    assert_eq!(Watch::of(rings).totals([RequestsCompleted, Restarts]), [52.0, 0.0]);
}

#[test]
fn each_timing_lies_in_a_bucket_at_most_one_percent_wide() {
    for latency_ms in [0.0137, 1.0, 99.95, 100.0, 100.01, 1000.0, 2040.8, 123_456.0, 1e9] {
        let bucket = Watch::since_birth(&quoted([latency_ms])).distribution(E2e).buckets[0];
        let seconds = latency_ms / 1000.0;
        assert!(
            bucket.low < seconds && seconds <= bucket.high && bucket.high <= bucket.low * 1.0101,
            "{seconds}: {bucket:?}"
        );
    }
}

#[test]
fn prompt_text_reaches_nothing_that_is_kept() {
    let stream = capture("mtplx-stream.constructed.sse");
    let named_by_client =
        snapshot(2).replace("chatcmpl-", PRIVATE).replace("\"mtp_depth\"", &format!("\"{PRIVATE}\""));
    let bodies =
        [snapshot(1), named_by_client, snapshot(3), capture("mtplx-metrics.constructed.json"), stream];
    let redacted = bodies.each_ref().map(|body| dialect::redact(&reply(START, 200, body)));
    let watch = Watch::of(&bodies);
    assert_eq!(Watch::of(&redacted).intervals, watch.intervals);

    let mut kept = format!("{redacted:?}{:?}{:?}", watch.intervals, watch.tracker.facts());
    kept += &String::from_utf8_lossy(&watch.tracker.checkpoint());
    let cut = &bodies[0][..2000];
    let others =
        [cut, &cut[200..], &format!("{{\"prompt\": \"{PRIVATE}\"}}"), &format!("<p>{PRIVATE}</p>"), PRIVATE];
    for (status, body) in others.map(|body| (200, body)).into_iter().chain([(500, &*bodies[0])]) {
        let response = reply(START, status, body);
        kept +=
            &format!("{}{:?}", dialect::redact(&response), Watch::new().observe(&response).problem.unwrap());
    }
    assert!(!kept.contains(PRIVATE) && !kept.contains("not enough memory") && !kept.contains("conv-"));
}
