//! Each of a replica's conditions on constructed data: what opens it, and what must not.

use inferscope::diagnose::Severity;
use inferscope::diagnose::limit::{Limit, SpanFigures};
use inferscope::signal::Signal::*;
use inferscope::signal::{Failure, Millis};

use super::script::{Scrape, Script, assert_span, found, found_in, kinds, none, only};

/// Changes the scrapes between two seconds.
pub fn during(from: i64, to: i64, change: impl Fn(&mut Scrape)) -> impl Fn(&mut Scrape) {
    move |scrape| {
        if scrape.during(from, to) {
            change(scrape);
        }
    }
}

pub fn setting(from: i64, to: i64, values: &[(inferscope::signal::Signal, f64)]) -> impl Fn(&mut Scrape) {
    during(from, to, move |scrape| values.iter().for_each(|(signal, value)| _ = scrape.set(*signal, *value)))
}

pub fn failing(from: i64, to: i64, failure: Failure) -> impl Fn(&mut Scrape) {
    during(from, to, move |scrape| scrape.fail(failure))
}

fn frozen(from: i64, to: i64) -> impl Fn(&mut Scrape) {
    during(from, to, |scrape| _ = scrape.freeze())
}

pub fn restarts(seconds: &[i64]) -> impl Fn(&mut Scrape) {
    move |scrape| _ = scrape.once(Restarts, "", f64::from(seconds.contains(&scrape.second)))
}

pub fn both(first: impl Fn(&mut Scrape), second: impl Fn(&mut Scrape)) -> impl Fn(&mut Scrape) {
    move |scrape| {
        first(scrape);
        second(scrape);
    }
}

#[tokio::test]
async fn down() {
    for failure in [Failure::Connection, Failure::Dns, Failure::Tls, Failure::ServerError] {
        let incidents = found(4, failing(60, 100, failure)).await;
        assert_span(only(&incidents, "down"), 60, Some(100), 0);
        assert_eq!(incidents[0].evidence.to_json()["failure"], failure.name());
    }
    assert_span(only(&found(5, failing(60, 200, Failure::Timeout)).await, "down"), 60, Some(200), 0);

    none(&found(4, failing(60, 90, Failure::Connection)).await, "failures that span 20 s");
    none(&found(4, failing(60, 70, Failure::Timeout)).await, "one timeout");
    none(&found(4, failing(60, 170, Failure::Timeout)).await, "a slow metrics route");
    none(&found(6, failing(60, 110, Failure::Setup)).await, "a passing 401 or 404");
    none(&found(20, during(60, 900, Scrape::skip)).await, "a pause");
    let asleep = both(setting(30, 60, &[(Asleep, 1.0)]), failing(60, 200, Failure::Connection));
    none(&found(4, asleep).await, "a sleeping engine");
    let around_gap = both(failing(50, 920, Failure::Connection), during(70, 900, Scrape::skip));
    none(&found(17, around_gap).await, "two failures on each side of our own downtime");
}

#[tokio::test]
async fn a_lasting_401_or_404_is_a_warning() {
    let incidents = found(8, failing(0, 360, Failure::Setup)).await;
    assert_span(only(&incidents, "down"), 0, Some(360), 0);
    assert_eq!((incidents[0].severity, incidents[0].title()), (Severity::Warning, "Metrics cannot be read"));
}

#[tokio::test]
async fn a_first_answer_may_take_15_minutes() {
    none(&found(20, failing(0, 880, Failure::Connection)).await, "a model that takes long to load");
    let incidents = found(20, failing(0, 1000, Failure::Connection)).await;
    assert_span(only(&incidents, "down"), 0, Some(1000), 0);
    assert!(incidents[0].summary.starts_with("No first answer"), "{}", incidents[0].summary);
}

#[tokio::test]
async fn a_duration_needs_three_scrapes() {
    for (until, expected) in [(240, vec![]), (300, vec!["down"])] {
        let script = Script { spacing: Millis::MINUTE, ..Script::new().await };
        script.replica("node:8000", 10, failing(120, until, Failure::Connection)).await;
        assert_eq!(kinds(&script.incidents().await), expected);
    }
}

#[tokio::test]
async fn a_restart_is_an_event_and_three_are_a_crash_loop() {
    let incidents = found(5, restarts(&[60])).await;
    assert_span(only(&incidents, "restart"), 60, Some(60), 10);
    assert_eq!(incidents[0].severity, Severity::Info);

    let incidents = found(30, restarts(&[60, 300, 600])).await;
    assert_span(only(&incidents, "restart"), 60, Some(600), 10);
    assert_eq!(incidents[0].severity, Severity::Critical);
    assert!(
        only(&found(20, restarts(&[60, 300, 600])).await, "restart").is_open(),
        "it needs 15 stable minutes"
    );

    let apart = found(45, restarts(&[60, 1200, 2400])).await;
    assert_eq!(apart.iter().map(|restart| restart.severity).collect::<Vec<_>>(), [Severity::Info; 3]);
}

#[tokio::test]
async fn mixed_replicas_take_back_the_restart_that_they_looked_like() {
    let incidents = found(40, both(restarts(&[60]), setting(70, 300, &[(MixedReplicas, 1.0)]))).await;
    assert_span(only(&incidents, "mixed_replicas"), 70, Some(300), 0);
}

#[tokio::test]
async fn stall() {
    let incidents = found(5, frozen(120, 180)).await;
    assert_span(only(&incidents, "stall"), 110, Some(180), 0);
    assert!(incidents[0].remedy.contains("VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"));

    none(&found(5, frozen(120, 140)).await, "20 s without a token");
    none(&found(9, both(frozen(120, 500), setting(120, 500, &[(Running, 0.0)]))).await, "idling");
    none(&found(9, both(frozen(120, 500), setting(120, 500, &[(Asleep, 1.0)]))).await, "sleep");
    none(&found(5, both(frozen(120, 180), failing(130, 170, Failure::Setup))).await, "failed scrapes");
    let filling = during(120, 300, |scrape| _ = scrape.set(KvCacheUsage, scrape.second as f64 / 400.0));
    none(&found(6, both(frozen(120, 300), filling)).await, "a prefill that fills the cache");
}

#[tokio::test]
async fn a_stall_must_outlast_honest_work() {
    // Prompts of up to 100,000 tokens at 4,000 a second take 25 s, so the wait is 75 s.
    let long_prompts = || during(0, 60, |scrape| _ = scrape.serve(0.1, 60_000.0));
    none(&found(5, both(long_prompts(), frozen(120, 180))).await, "a long prefill");
    only(&found(5, both(long_prompts(), frozen(120, 210))).await, "stall");

    let unmeasured =
        |until| both(frozen(60, until), |scrape: &mut Scrape| _ = scrape.without(&[PrefillTime]));
    none(&found(6, unmeasured(220)).await, "160 s at an unknown prefill speed");
    only(&found(6, unmeasured(260)).await, "stall");

    assert_eq!(
        kinds(&found(5, both(restarts(&[60]), frozen(80, 130))).await),
        ["restart"],
        "50 s while cold"
    );
    assert_eq!(kinds(&found(5, both(restarts(&[60]), frozen(80, 150))).await), ["restart", "stall"]);

    for dialect in ["sglang", "llamacpp"] {
        let stepping = both(frozen(60, 900), setting(0, 1200, &[(Progress, 40.0)]));
        none(&found_in(dialect, 16, stepping).await, "a long answer, counted only at its end");
    }
    none(&found_in("tgi", 8, frozen(60, 400)).await, "a long answer where steps do not show");
}

#[tokio::test]
async fn saturation_names_its_limit_in_the_engines_own_flags() {
    let cases = [
        ("vllm", 0.31, "slots", "--max-num-seqs"),
        ("sglang", 0.31, "slots", "--max-running-requests"),
        ("llamacpp", 0.31, "slots", "--parallel"),
        ("vllm", 0.92, "memory", "--gpu-memory-utilization"),
        // Each of the four running requests holds a fifth of the cache, so a fifth request does not fit.
        ("vllm", 0.85, "memory", "--gpu-memory-utilization"),
    ];
    for (dialect, usage, limit, flag) in cases {
        let overloaded =
            [(Queued, 12.0), (RequestsArrived, 3.1), (RequestsCompleted, 2.2), (KvCacheUsage, usage)];
        let incidents = found_in(dialect, 10, setting(60, 300, &overloaded)).await;
        let incident = only(&incidents, "saturation");
        assert_span(incident, 60, Some(300), 0);
        assert_eq!(incident.evidence.to_json()["limit"], limit);
        assert!(
            incident.summary.contains("3.1 requests/s arrived and 2.2 completed"),
            "{}",
            incident.summary
        );
        assert!(incident.remedy.contains(flag), "{}", incident.remedy);
    }
}

#[tokio::test]
async fn a_limit_is_named_only_on_evidence_for_it() {
    let limit = async |change: &dyn Fn(&mut Scrape)| {
        let incidents = found(8, both(setting(120, 420, &[(Queued, 80.0)]), during(120, 420, change))).await;
        let incident = only(&incidents, "saturation");
        let limit = incident.evidence.to_json()["limit"].as_str().unwrap().to_owned();
        assert_eq!(incident.remedy.contains("Raise `--max-num-seqs`"), limit == "slots", "{incident:#?}");
        limit
    };
    let running = |readings: &'static [f64]| {
        move |scrape: &mut Scrape| {
            _ = scrape.set(Running, readings[scrape.second as usize / 10 % readings.len()])
        }
    };
    assert_eq!(limit(&running(&[3.0, 3.0, 2.0, 3.0, 1.0])).await, "slots");
    assert_eq!(limit(&running(&[256.0, 251.0, 255.0, 248.0])).await, "slots");
    assert_eq!(limit(&running(&[12.0, 31.0, 7.0, 22.0, 40.0, 16.0])).await, "unknown");
    assert_eq!(limit(&running(&[80.0, 76.0, 86.0, 78.0, 82.0, 77.0])).await, "unknown");

    // Before the queue, four requests run and a token takes 20 ms.
    let batch =
        |token_s| move |scrape: &mut Scrape| _ = scrape.set(Running, 64.0).observe(Tpot, &[(2.0, token_s)]);
    assert_eq!(limit(&batch(0.03)).await, "slots");
    assert_eq!(limit(&batch(0.09)).await, "compute");
    let long_prompts = |scrape: &mut Scrape| _ = scrape.serve(2.0, 20_000.0).observe(Tpot, &[(2.0, 0.1)]);
    assert_eq!(limit(&long_prompts).await, "compute");
    // Steps hold 620 and 780 tokens, and take only half as long again as under light load.
    let longer_prompts = |scrape: &mut Scrape| batch(0.03)(scrape.set(PrefillTokens, 20_500.0));
    assert_eq!(limit(&longer_prompts).await, "slots");
    let many_slots = |scrape: &mut Scrape| {
        _ = scrape.set(Running, 768.0).set(OutputTokens, 25_200.0).observe(Tpot, &[(2.0, 0.03)])
    };
    assert_eq!(limit(&many_slots).await, "slots");
    // Requests take 1.5 s at two a second, so three are in service, although the gauge never shows one.
    let one_token = |scrape: &mut Scrape| {
        scrape.set(Running, 0.0).observe(PrefillTime, &[(2.0, 1.5)]).observe(DecodeTime, &[(2.0, 0.0)]);
    };
    assert_eq!(limit(&one_token).await, "slots");
}

#[tokio::test]
async fn only_this_process_under_light_load_shows_how_fast_it_can_be() {
    let full = |scrape: &mut Scrape| {
        scrape.set(Running, 16.0).set(Queued, 80.0).observe(Tpot, &[(2.0, 0.09)]);
    };
    let odd_step = during(20, 30, |scrape| _ = scrape.observe(Tpot, &[(1.0, 0.005), (1.0, 0.175)]));
    let never_light = found(5, both(full, odd_step)).await;
    let slower_model = found(8, both(during(120, 480, full), restarts(&[120]))).await;
    for incidents in [never_light, slower_model] {
        let queue = incidents.iter().find(|incident| incident.kind.name() == "saturation").unwrap();
        assert_eq!(queue.evidence.to_json()["limit"], "slots", "{queue:#?}");
    }
}

#[test]
fn slots_are_not_blamed_while_most_of_the_configured_ones_are_free() {
    let figures = SpanFigures { running_mean: Some(41.0), running_max: Some(42.0), ..SpanFigures::default() };
    let limits = [None, Some(42), Some(4096)].map(|slots| Limit::with_configured_slots(&figures, slots));
    assert_eq!(limits, [Limit::Slots, Limit::Slots, Limit::Unknown]);
}

#[tokio::test]
async fn long_waits_open_an_incident_after_45_seconds() {
    // Two requests complete each second, so 30 in the queue wait for 15 s.
    assert_span(only(&found(6, setting(60, 120, &[(Queued, 30.0)])).await, "saturation"), 60, Some(120), 0);
    let full_cache = found(8, setting(60, 120, &[(Queued, 30.0), (KvCacheUsage, 0.99)])).await;
    assert_span(only(&full_cache, "kv_pressure"), 60, Some(120), 0);
    let measured = during(60, 120, |scrape| _ = scrape.set(Queued, 3.0).observe(QueueTime, &[(2.0, 38.0)]));
    assert!(only(&found(6, measured).await, "saturation").summary.contains("about 38 s each"));
    none(&found(6, setting(60, 160, &[(Queued, 16.0)])).await, "waits of 8 s for 100 s");
}

#[tokio::test]
async fn long_waits_open_an_incident_beside_a_replica_without_a_queue() {
    // The queue stands for 60 s, of which 20 are in the minute in which it has lasted long enough.
    for (running_on_other, kind) in [(60.0, "saturation"), (4.0, "imbalance")] {
        let script = Script::new().await;
        script.replica("a:1", 6, setting(80, 140, &[(Running, 64.0), (Queued, 30.0)])).await;
        script.replica("b:1", 6, setting(0, 360, &[(Running, running_on_other)])).await;
        only(&script.incidents().await, kind);
    }
}

#[tokio::test]
async fn a_wait_that_the_queue_contradicts_is_not_quoted() {
    let lagging = during(60, 180, |scrape| _ = scrape.set(Queued, 80.0).observe(QueueTime, &[(2.0, 0.001)]));
    let incidents = found(7, lagging).await;
    assert!(!only(&incidents, "saturation").summary.contains("waited"), "{incidents:#?}");
    assert_eq!(incidents[0].evidence.to_json()["wait_s"], 40.0);
}

#[tokio::test]
async fn what_is_not_saturation() {
    none(&found(6, setting(60, 110, &[(Queued, 30.0)])).await, "a burst that drains");
    none(&found(6, setting(0, 360, &[(Queued, 1.0)])).await, "a wait of half a second");
    none(&found(6, setting(0, 360, &[(Queued, 9.0), (QueuedDeferred, 9.0)])).await, "deferred requests");
    let on_and_off = |scrape: &mut Scrape| _ = scrape.set(Queued, (scrape.second % 40) as f64);
    none(&found(10, on_and_off).await, "a queue in three scrapes of four");
    only(&found(8, both(frozen(60, 300), setting(60, 340, &[(Queued, 20.0)]))).await, "stall");
}

#[tokio::test]
async fn kv_pressure() {
    assert_span(
        only(&found(10, setting(60, 150, &[(Preemptions, 0.1)])).await, "kv_pressure"),
        60,
        Some(150),
        25,
    );
    let incidents = found(12, setting(60, 360, &[(KvCacheUsage, 0.99), (Queued, 15.0)])).await;
    assert_span(only(&incidents, "kv_pressure"), 60, Some(360), 0);
    assert_eq!(incidents[0].symptoms[0].kind.name(), "saturation");

    for usage in [[0.99, 0.97, 0.92, 0.9], [0.99, 0.93, 0.93, 0.93]] {
        let flickering = during(80, 360, |scrape| {
            scrape.set(KvCacheUsage, usage[scrape.second as usize / 10 % 4]).set(Queued, 15.0);
        });
        assert_span(only(&found(12, flickering).await, "kv_pressure"), 80, Some(360), 0);
    }

    none(&found(8, setting(0, 480, &[(KvCacheUsage, 0.99)])).await, "high usage alone");
    none(&found(8, setting(60, 80, &[(Preemptions, 0.1)])).await, "two preemptions");
    let rare = both(setting(0, 480, &[(RequestsCompleted, 50.0)]), setting(200, 300, &[(Preemptions, 0.1)]));
    none(&found(8, rare).await, "preemptions in under 1% of requests");
}

#[tokio::test]
async fn cache_collapse() {
    // Of 1,600 prompt tokens a second, 800 are usually cached.
    let incidents = found(50, setting(900, 2100, &[(CachedTokens, 80.0)])).await;
    assert_span(only(&incidents, "cache_collapse"), 900, Some(2100), 60);
    let figure = |name: &str| incidents[0].evidence.to_json()[name].as_f64().unwrap();
    assert!(
        (figure("cache_hit_ratio") - 0.05).abs() < 0.02
            && (figure("usual_cache_hit_ratio") - 0.5).abs() < 0.02
    );

    none(&found(30, setting(900, 1380, &[(CachedTokens, 0.0)])).await, "a dip of 8 minutes");
    none(&found(30, setting(900, 1800, &[(CachedTokens, 500.0)])).await, "a fall by less than half");
    let rarely_hit =
        both(setting(0, 900, &[(CachedTokens, 200.0)]), setting(900, 1800, &[(CachedTokens, 0.0)]));
    none(&found(30, rarely_hit).await, "traffic that hardly had hits");
    none(&found(30, setting(900, 1800, &[(ReportedCacheHitRatio, 0.0)])).await, "the engine's own gauge");
    let trickle = during(900, 1800, |scrape| _ = scrape.serve(0.02, 800.0).set(CachedTokens, 0.0));
    none(&found(30, trickle).await, "18 requests");
    let cold = found(30, both(restarts(&[900]), setting(900, 1560, &[(CachedTokens, 0.0)]))).await;
    only(&cold, "restart");
}

#[tokio::test]
async fn speculation_is_advice() {
    let drafting = |accepted| [(SpecDrafts, 10.0), (SpecAcceptedTokens, accepted)];
    let incidents = found(12, setting(0, 720, &drafting(2.0))).await;
    assert_eq!(only(&incidents, "speculation").severity, Severity::Info);
    let (good, halved) = (drafting(20.0), drafting(10.0));
    let incidents = found(40, both(setting(0, 2400, &good), setting(720, 1500, &halved))).await;
    assert_span(only(&incidents, "speculation"), 720, Some(1500), 60);
    let gauge = [(SpecDrafts, 10.0), (ReportedSpecAcceptedPerStep, 0.1)];
    only(&found_in("sglang", 12, setting(0, 720, &gauge)).await, "speculation");

    none(
        &found(12, setting(0, 720, &[(SpecDrafts, 0.0), (SpecAcceptedTokens, 0.0)])).await,
        "zeros while off",
    );
    none(&found(12, setting(0, 720, &[(SpecDrafts, 1.0), (SpecAcceptedTokens, 0.0)])).await, "720 steps");
}

#[tokio::test]
async fn errors() {
    assert_span(
        only(&found(12, setting(120, 240, &[(Requests5xx, 0.5)])).await, "errors"),
        120,
        Some(240),
        20,
    );
    let counted_twice = |per_second| {
        during(0, 300, move |scrape| {
            _ = scrape.set(Requests5xx, per_second).set_part(FinishReasons, "error", per_second)
        })
    };
    only(&found(5, counted_twice(0.2)).await, "errors");

    none(&found(5, counted_twice(0.06)).await, "3% of requests, counted in two ways");
    none(&found(5, setting(0, 40, &[(Requests5xx, 0.1), (RequestsCompleted, 0.1)])).await, "four errors");
    none(&found(5, setting(0, 300, &[(Requests4xx, 2.0), (RequestsCancelled, 2.0)])).await, "4xx and aborts");
    none(
        &found(5, |scrape| _ = scrape.set_part(FinishReasons, "length", 2.0)).await,
        "answers cut at their length",
    );
    let overnight = both(during(60, 1800, Scrape::skip), setting(1800, 1810, &[(Requests5xx, 5.0)]));
    none(&found(33, overnight).await, "errors summed over our own downtime");
}

#[tokio::test]
async fn imbalance() {
    let fleet = async |hot: &[_], other: &[_]| {
        let script = Script::new().await;
        script.replica("a:8000", 16, setting(60, 540, hot)).await;
        script.replica("b:8000", 16, setting(0, 960, other)).await;
        script.incidents().await
    };
    let hot = [(Running, 8.0), (Queued, 10.0), (RequestsArrived, 5.0)];
    let incidents = fleet(&hot, &[]).await;
    assert_span(only(&incidents, "imbalance"), 60, Some(540), 0);
    assert_eq!(incidents[0].replicas, ["a:8000"]);
    assert!(incidents[0].summary.contains("sent more"), "{}", incidents[0].summary);
    assert!(fleet(&hot[..2], &[]).await[0].summary.contains("slower"));

    none(&fleet(&[(Running, 20.0)], &[]).await, "affinity with no queue");
    none(&fleet(&[(Running, 2.0), (Queued, 1.0)], &[(Running, 0.5)]).await, "light load");
    let unlike: [(&[_], &str); 4] = [
        (&[(RequestsArrived, 0.0), (Running, 1.0)], "a draining replica"),
        (&[(KvCacheCapacityTokens, 500_000.0)], "other hardware"),
        (&[(OutputTokens, 2.0)], "a prefill server"),
        (&[(Queued, 1.0)], "a queue on both"),
    ];
    for (other, case) in unlike {
        assert_eq!(kinds(&fleet(&hot, other).await), ["saturation"], "{case}");
    }
}

#[tokio::test]
async fn a_replica_that_is_sent_nothing_is_an_imbalance() {
    for restarted in [&[][..], &[10]] {
        let script = Script::new().await;
        for name in ["a:1", "b:1", "c:1"] {
            script.replica(name, 12, setting(180, 360, &[(Queued, 40.0)])).await;
        }
        let starved = during(0, 720, |scrape| _ = scrape.freeze().set(Running, 0.0));
        script.replica("starved:1", 12, both(starved, restarts(restarted))).await;
        let mut incidents = script.incidents().await;
        incidents.retain(|incident| incident.severity > Severity::Info);
        assert_span(only(&incidents, "imbalance"), 180, Some(360), 0);
        assert!(incidents[0].remedy.contains("routing"), "{}", incidents[0].remedy);
    }
}

#[tokio::test]
async fn sparse_scrapes_give_no_imbalance_or_regression() {
    let script = Script { spacing: Millis::minutes(10), ..Script::new().await };
    let unlucky = setting(3000, 4800, &[(Running, 9.0), (Queued, 1.0)]);
    let slow = || during(18_000, 30_000, |scrape| _ = scrape.observe(Ttft, &[(2.0, 0.45)]));
    script.replica("a:1", 500, both(unlucky, slow())).await;
    script.replica("b:1", 500, slow()).await;
    none(&script.incidents().await, "three readings, and means over ten minutes");
}

#[tokio::test]
async fn regression() {
    let after = async |change: &dyn Fn(&mut Scrape)| {
        let script = Script { spacing: Millis::seconds(30), ..Script::new().await };
        script.replica("node:8000", 90, during(2400, 3900, change)).await;
        script.incidents().await
    };
    let slow = |scrape: &mut Scrape, requests| _ = scrape.observe(Ttft, &[(requests, 0.45)]);
    let incidents = after(&|scrape| slow(scrape, 2.0)).await;
    assert_span(only(&incidents, "regression"), 2400, Some(3900), 180);
    assert!(incidents[0].summary.contains("450 ms, against 300 ms"), "{}", incidents[0].summary);
    only(&after(&|scrape| _ = scrape.observe(Tpot, &[(2.0, 0.03)])).await, "regression");

    none(&after(&|scrape| slow(scrape.serve(4.0, 800.0), 4.0)).await, "more load");
    none(&after(&|scrape| slow(scrape.serve(2.0, 1600.0), 2.0)).await, "longer prompts");
    none(&after(&|scrape| slow(scrape.set(CachedTokens, 450.0), 2.0)).await, "fewer cache hits");
    none(
        &after(&|scrape| _ = scrape.observe(Ttft, &[(1.8, 0.3), (0.2, 0.49)])).await,
        "p95 moving within its bucket",
    );
    none(
        &after(&during(2400, 2580, |scrape| _ = scrape.observe(Ttft, &[(2.0, 9.0)]))).await,
        "three bad minutes",
    );
}
