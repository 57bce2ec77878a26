//! Every increase counts once, and nothing else does.

use inferscope::dialect::{ReadOptions, Tracker};
use inferscope::signal::Signal::*;
use inferscope::signal::{Facts, Millis};
use proptest::prelude::*;

use super::watch::{EVERY, START, Watch, reply, seeded};
use crate::support::{scrapes, vllm_body};

const LONG_AGO: u64 = 1_700_000_000;

/// As in multiprocess mode, with no start time.
fn anonymous(requests: u64) -> String {
    vllm_body(requests, 0).replace("process_start_time_seconds 0\n", "")
}

fn counted<T: AsRef<str>>(bodies: impl IntoIterator<Item = T> + Clone) -> [f64; 2] {
    let mut forgetful = Watch { is_forgetful: true, ..Watch::new() };
    for body in bodies.clone() {
        forgetful.scrape(body.as_ref());
    }
    let watch = Watch::of(bodies);
    assert_eq!(forgetful.finish().intervals, watch.intervals);
    let [requests, tokens, timed, restarts] = watch.totals([RequestsCompleted, OutputTokens, Ttft, Restarts]);
    assert_eq!((tokens, timed), (10.0 * requests, requests));
    [requests, restarts]
}

#[test]
fn the_first_good_scrape_is_the_baseline_and_a_gap_makes_no_spike() {
    let down = || "DOWN".to_owned();
    let bodies = [
        down(),
        vllm_body(500, LONG_AGO),
        vllm_body(505, LONG_AGO),
        down(),
        down(),
        vllm_body(520, LONG_AGO),
    ];
    assert_eq!(counted(&bodies), [20.0, 0.0]);
    let watch = Watch::of(bodies);
    assert_eq!((watch.fastest(RequestsCompleted), watch.total(FailedScrapes)), (1.0, Some(3.0)));
}

#[test]
fn a_restart_counts_from_zero_however_it_shows() {
    assert_eq!(counted([vllm_body(5, LONG_AGO), vllm_body(9, LONG_AGO + 60)]), [9.0, 1.0]);
    assert_eq!(counted([100, 110, 3].map(anonymous)), [13.0, 1.0]);
    assert_eq!(counted([anonymous(100), "DOWN".to_owned(), anonymous(95), anonymous(101)]), [101.0, 1.0]);
    let gauges_only = "vllm:num_requests_running 0\n".to_owned();
    assert_eq!(counted([anonymous(100), gauges_only.clone(), gauges_only, anonymous(4)]), [4.0, 1.0]);
    // The new life passes the old one's totals, a step at a time.
    assert_eq!(counted([20, 2, 6, 10, 14, 18, 22, 26].map(anonymous)), [26.0, 1.0]);
}

#[test]
fn a_body_cut_anywhere_changes_no_total() {
    for body_of in [anonymous, |requests| vllm_body(requests, LONG_AGO)] {
        let whole = body_of(1010);
        for length in (0..whole.len()).filter(|length| {
            length % 7 == 0
                || whole.as_bytes()[*length - 1..].get(..3).is_none_or(|near| near.contains(&b'\n'))
        }) {
            let watch = Watch::of([&*body_of(1000), &whole[..length], &body_of(1020), &body_of(1030)]);
            assert_eq!(
                watch.totals([RequestsCompleted, OutputTokens, Ttft, Restarts]),
                [30.0, 300.0, 30.0, 0.0],
                "{length}"
            );
            assert!(watch.fastest(OutputTokens) <= 20.0 && (watch.sum(Ttft) - 6.0).abs() < 1e-9, "{length}");
        }
    }
}

#[test]
fn a_baseline_that_was_cut_is_taken_again() {
    let first = anonymous(1000);
    let cut = &first[..first.find("vllm:generation").unwrap() - 3];
    assert_eq!(counted([cut, &anonymous(1010), &anonymous(1020)]), [10.0, 0.0]);
}

#[test]
fn counters_that_fall_or_vanish_and_come_back_are_no_restart() {
    let gauges_only = || "vllm:num_requests_running 0\n".to_owned();
    for glitch in [vec![anonymous(0)], vec![anonymous(400)], vec![anonymous(995)], vec![gauges_only(); 5]] {
        let bodies = [vec![anonymous(990), anonymous(1000)], glitch, vec![anonymous(1020)]].concat();
        assert_eq!(counted(bodies), [30.0, 0.0]);
    }
    assert_eq!(counted([vllm_body(10, LONG_AGO), gauges_only(), vllm_body(50, LONG_AGO)]), [40.0, 0.0]);
}

#[test]
fn one_series_may_come_late_fall_or_leave() {
    let workers = |tokens: &[u32]| -> String {
        let rows = tokens.iter().enumerate();
        rows.map(|(id, total)| format!("ray_vllm:generation_tokens_total{{WorkerId=\"{id}\"}} {total}\n"))
            .collect()
    };
    let watch = Watch::of([&[100][..], &[110, 500], &[120, 20], &[130, 25], &[140]].map(workers));
    assert_eq!(watch.totals([OutputTokens, Restarts]), [40.0 + 500.0 + 25.0, 0.0]);
}

#[test]
fn values_that_cannot_be_counts_are_gaps() {
    let body =
        |value: &str| format!("vllm:generation_tokens_total {value}\nvllm:num_requests_running {value}\n");
    for bad in ["NaN", "-5", "+Inf", "1e300", "oops"] {
        let watch = Watch::of([bad, "1000", bad, "1010"].map(body));
        assert_eq!(
            (watch.totals([OutputTokens, Restarts]), watch.levels(Running)),
            ([10.0, 0.0], vec![1000.0, 1010.0])
        );
    }
}

#[test]
fn a_preferred_series_counts_only_what_its_fallback_has_not() {
    let body = |finished: u32, live: Option<u32>| {
        let live = live.map(|tokens| format!("sglang:realtime_tokens_total{{mode=\"decode\"}} {tokens}\n"));
        format!("sglang:generation_tokens_total {finished}\n{}", live.unwrap_or_default())
    };
    let bodies =
        [body(100, None), body(120, None), body(130, Some(150)), body(170, None), body(180, Some(190))];
    assert_eq!(Watch::of(bodies).total(OutputTokens), Some(90.0));
}

#[test]
fn counters_that_move_at_different_moments_still_add_up() {
    let body = |(prompt, cached)| {
        format!("lmdeploy:prompt_tokens_total {prompt}\nlmdeploy:cached_tokens_total {cached}\n")
    };
    let watch = Watch::of([(0, 0), (100, 0), (100, 80), (300, 80)].map(body));
    assert_eq!(watch.totals([PromptTokens, CachedTokens, PrefillTokens]), [300.0, 80.0, 220.0]);
}

#[test]
fn buckets_that_change_or_go_backwards_keep_the_count() {
    let body = |buckets: &[(&str, u32)]| -> String {
        buckets
            .iter()
            .map(|(bound, count)| {
                format!("vllm:e2e_request_latency_seconds_bucket{{le=\"{bound}\"}} {count}\n")
            })
            .collect()
    };
    let first = body(&[("1", 500), ("2", 900), ("+Inf", 1000)]);
    let relaid = Watch::of([&first, &body(&[("0.5", 300), ("2.0", 907), ("4", 990), ("+Inf", 1010)])]);
    let edges: Vec<_> = relaid
        .distribution(E2e)
        .buckets
        .iter()
        .map(|bucket| (bucket.low, bucket.high, bucket.count))
        .collect();
    assert_eq!(edges, [(0.0, 2.0, 7), (2.0, f64::INFINITY, 3)]);
    let backwards =
        [body(&[("1", 3), ("2", 905), ("+Inf", 1005)]), body(&[("1", 502), ("2", 910), ("+Inf", 1010)])];
    assert_eq!(Watch::of([&first].into_iter().chain(&backwards)).total(E2e), Some(10.0));
}

#[test]
fn a_load_balancer_is_noticed_and_its_counts_are_taken_back() {
    let with_start = |requests: u64, replica: u64| vllm_body(requests, LONG_AGO + replica);
    for body_of in [with_start, |requests, _| anonymous(requests)] {
        for (totals, turns) in [
            ([9000, 1000], [0, 1, 0, 1]),
            ([1000, 9000], [0, 1, 0, 1]),
            ([9000, 1000], [0, 0, 1, 1]),
            ([1000, 960], [0, 1, 0, 1]),
        ] {
            let mut watch = Watch::new();
            let turns = turns.into_iter().cycle().take(16).zip(0..);
            let warnings: Vec<_> = turns
                .map(|(replica, tick)| watch.scrape(&body_of(totals[replica] + tick, replica as u64)).warning)
                .collect();
            assert!(
                warnings[15].as_ref().is_some_and(|warning| warning.contains("each replica's own address")),
                "{totals:?}"
            );
            assert_eq!((watch.level(MixedReplicas), watch.levels(Up).len()), (Some(1.0), 16));
            assert!(
                watch.total(RequestsCompleted) <= Some(16.0) && watch.total(Restarts) <= Some(0.0),
                "{totals:?}"
            );

            let before = watch.total(RequestsCompleted).unwrap_or_default();
            watch.scrape(&body_of(20_000, 0));
            watch.now = watch.now + Millis::minutes(20);
            watch.scrape(&body_of(20_001, 0));
            watch.now = watch.now + Millis::minutes(20);
            watch.scrape(&body_of(20_004, 0));
            assert_eq!(
                (watch.level(MixedReplicas), watch.total(RequestsCompleted)),
                (Some(0.0), Some(before + 3.0))
            );
        }
    }
}

#[test]
fn replicas_that_answer_in_strict_turn_never_show_a_spike() {
    let mut watch = Watch::new();
    for tick in 0..9 {
        let replica = tick % 3;
        watch.scrape(&vllm_body(5000 * (replica + 1) + tick, START.0 as u64 / 1000 - 60 + replica));
        assert_eq!((watch.total(RequestsCompleted), watch.total(Restarts)), (None, Some(0.0)));
    }
    assert_eq!(watch.level(MixedReplicas), Some(1.0));
}

#[test]
fn a_crash_loop_is_no_load_balancer() {
    let lives = (0..6).flat_map(|life| [vllm_body(1, LONG_AGO + life), vllm_body(5, LONG_AGO + life)]);
    assert_eq!(counted(lives), [29.0, 5.0]);
}

#[test]
fn a_process_that_was_busy_long_before_we_met_it_is_a_baseline() {
    let bodies =
        [vllm_body(10, LONG_AGO), vllm_body(900_000, LONG_AGO + 1), vllm_body(900_002, LONG_AGO + 1)];
    assert_eq!(counted(bodies), [2.0, 1.0]);
}

#[test]
fn a_discovered_replica_counts_from_zero_only_if_it_is_new() {
    for (started_s, expected) in [(START.0 as u64 / 1000 + 2, Some(7.0)), (LONG_AGO, None)] {
        let mut watch = Watch::new();
        watch.tracker.appeared(START, None);
        watch.scrape(&vllm_body(7, started_s));
        assert_eq!(watch.total(RequestsCompleted), expected);
    }
}

#[test]
fn a_clock_that_goes_backwards_counts_nothing_twice() {
    let mut watch = Watch::of([10, 20, 30].map(anonymous));
    watch.observe(&reply(START + EVERY, 200, &anonymous(10)));
    watch.now = START - Millis::HOUR;
    watch.scrape(&anonymous(40));
    watch.tracker.clock_stepped(Millis::DAY);
    watch.now = watch.now + Millis::DAY;
    watch.scrape(&anonymous(50));
    assert_eq!(watch.totals([RequestsCompleted, Restarts]), [40.0, 0.0]);
    assert!(watch.values(RequestsCompleted).all(|(.., value)| value.as_counter().unwrap().covered == EVERY));
}

#[test]
fn any_run_of_traffic_outages_and_restarts_is_counted_exactly() {
    let steps = prop::collection::vec((0..50_u64, 0..8_u8), 1..25);
    let outcome = seeded(40).run(&steps, |steps| {
        let (mut bodies, mut life, mut total) = (vec![vllm_body(100, LONG_AGO)], 0, 100);
        let (mut served, mut unseen) = (0, 0);
        for (requests, event) in steps.into_iter().chain([(0, 7)]) {
            if event == 0 {
                (life, total, unseen) = (life + 1, 0, 0);
            }
            (total, unseen) = (total + requests, unseen + requests);
            bodies.push(if event == 1 { "DOWN".to_owned() } else { vllm_body(total, LONG_AGO + life) });
            served += if event == 1 { 0 } else { std::mem::take(&mut unseen) };
        }
        assert_eq!(counted(bodies), [served as f64, life as f64]);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_checkpoint_is_small_and_stays_so_while_series_come_and_go() {
    let real = Watch::of([scrapes("vllm-stall").pop().unwrap().body]);
    assert!(real.tracker.checkpoint().len() < 4096, "{}", real.tracker.checkpoint().len());

    let mut watch = Watch::new();
    for worker in 0..1000 {
        watch.now = watch.now + Millis::MINUTE;
        watch.scrape(&format!(
            "process_start_time_seconds 1\nvllm:generation_tokens_total{{model_name=\"{worker}\"}} 1\n"
        ));
    }
    assert!(watch.tracker.checkpoint().len() < 8192 && watch.tracker.facts().models.len() <= 500);
}

#[test]
fn a_checkpoint_that_cannot_be_read_means_a_new_baseline() {
    let good = Watch::of([anonymous(10)]).tracker.checkpoint();
    for damaged in [&[][..], &good[..good.len() / 2], &[&[99], &good[1..]].concat()] {
        let mut watch = Watch {
            tracker: Tracker::new(ReadOptions::default(), Some(damaged), Facts::default()),
            ..Watch::new()
        };
        watch.scrape(&anonymous(500));
        watch.scrape(&anonymous(501));
        assert_eq!(watch.total(RequestsCompleted), Some(1.0));
    }
}
