//! How replicas, models and GPUs combine.

use inferscope::signal::{Frame, Millis, Read, Role, Signal, Sink, Split};

use super::fixture::{
    Fixture, START, Values, assert_near, count, key, level, levels, rates, series, steps, total,
};

const FIVE_SECONDS: Millis = Millis::seconds(5);

/// The answer from the journal, and the answer once everything is packed and combined.
async fn before_and_after_packing(fixture: &Fixture, reads: &[&Read]) -> Vec<Vec<Frame>> {
    let mut answers = Vec::new();
    for _ in 0..2 {
        let mut frames = Vec::new();
        for read in reads {
            frames.push(fixture.read(read).await);
        }
        answers.push(frames);
        fixture.store.compact().await.unwrap();
    }
    answers
}

fn steady(tokens_per_second: f64, running: f64, period: Millis) -> Values {
    vec![
        (key(Signal::OutputTokens, "m", ""), count(tokens_per_second * period.as_seconds(), period)),
        (key(Signal::Running, "m", ""), level(running)),
    ]
}

#[tokio::test]
async fn rates_and_means_add_whatever_the_scrape_intervals() {
    let fixture = Fixture::new().await;
    let periods = [1, 2, 15].map(Millis::seconds);
    for (number, period) in (0..).zip(periods) {
        let replica = fixture.replica(&format!("replica-{number}")).await;
        // Busy for one scrape in two: on average 50 tokens a second and 3 requests.
        let of = |scrape| if scrape % 2 == 0 { steady(100.0, 6.0, period) } else { steady(0.0, 0.0, period) };
        fixture.scrape(replica, START + Millis(number * 317), period, 600_000 / period.0, of);
    }
    let minutes = fixture.question(steps(START, Millis::MINUTE, 10));
    let summary = fixture.question(steps(START, Millis::HOUR, 1));
    for frame in before_and_after_packing(&fixture, &[&minutes, &summary]).await.iter().flatten() {
        assert_eq!(total(frame, Signal::OutputTokens), 3.0 * 50.0 * 600.0);
        rates(frame, Signal::OutputTokens).into_iter().for_each(|rate| assert_near(rate, 150.0, 1e-9));
        levels(frame, Signal::Running).iter().for_each(|running| assert_near(running.mean(), 9.0, 1e-9));
    }
}

#[tokio::test]
async fn scrapes_that_jitter_across_an_edge_make_no_dip() {
    let fixture = Fixture::new().await;
    for number in 0..6 {
        let replica = fixture.replica(&format!("replica-{number}")).await;
        for scrape in 0..60 {
            let jitter = Millis(if (scrape + number) % 3 == 0 { -20 } else { 20 });
            let at = START + FIVE_SECONDS * scrape + Millis::seconds(number % 2 * 2) + jitter;
            fixture.scrape(replica, at, FIVE_SECONDS, 1, |_| steady(10.0, 2.0, FIVE_SECONDS));
        }
    }
    let reads = [5, 7, 60]
        .map(|step| fixture.question(steps(START + Millis::seconds(10), Millis::seconds(step), 280 / step)));
    for frame in before_and_after_packing(&fixture, &reads.each_ref()).await.iter().flatten() {
        rates(frame, Signal::OutputTokens).into_iter().for_each(|rate| assert_near(rate, 60.0, 1e-3));
        for running in levels(frame, Signal::Running) {
            assert_eq!((running.lowest, running.mean(), running.highest), (12.0, 12.0, 12.0));
        }
    }
}

#[tokio::test]
async fn a_peak_is_that_of_the_sum_over_replicas_and_models() {
    let fixture = Fixture::new().await;
    let one = fixture.replica("one").await;
    let two = fixture.target("two", Role::Replica, &["m", "n"]).await;
    let running = |model, scrape: i64, (peak_at, peak), usual| {
        (key(Signal::Running, model, ""), level(if scrape / 10 == peak_at { peak } else { usual }))
    };
    fixture.scrape(one, START, FIVE_SECONDS, 100, |scrape| vec![running("m", scrape, (1, 10.0), 1.0)]);
    let both = |scrape| vec![running("m", scrape, (4, 7.0), 2.0), running("n", scrape, (7, 8.0), 3.0)];
    fixture.scrape(two, START + Millis(2300), FIVE_SECONDS, 100, both);

    let whole = fixture.question(steps(START, Millis::DAY, 1));
    let of_model = Read { model: Some("m".into()), ..whole.clone() };
    let of_replica = Read { replica: Some("two".into()), ..whole.clone() };
    for frames in before_and_after_packing(&fixture, &[&whole, &of_model, &of_replica]).await {
        let peaks: Vec<_> = frames.iter().map(|frame| levels(frame, Signal::Running)[0].highest).collect();
        assert_eq!(peaks, [10.0 + 2.0 + 3.0, 10.0 + 2.0, 7.0 + 3.0]);
        assert!(frames.iter().all(|frame| frame.warnings.is_empty()));
    }
}

#[tokio::test]
async fn replicas_that_come_and_go_do_not_inflate_a_long_step() {
    let fixture = Fixture::new().await;
    // Always two at a time, each living for half a minute.
    for number in 0..120 {
        let replica = fixture.replica(&format!("replica-{number}")).await;
        let born = START + Millis::seconds(number / 2 * 30);
        fixture.scrape(replica, born, FIVE_SECONDS, 6, |_| steady(10.0, 3.0, FIVE_SECONDS));
        fixture.store.retire(replica, born + Millis::seconds(30));
    }
    for frames in before_and_after_packing(&fixture, &[&fixture.question(steps(START, Millis::DAY, 1))]).await
    {
        assert_near(rates(&frames[0], Signal::OutputTokens)[0], 20.0, 1e-9);
        let running = levels(&frames[0], Signal::Running)[0];
        assert_eq!((running.mean(), running.highest), (6.0, 6.0));
    }
}

#[tokio::test]
async fn a_fleets_mean_is_over_time_however_many_scrapes_each_half_has() {
    // The first replica runs for both half hours, and the others for the first.
    let cases: [(&[(i64, f64)], f64); 2] =
        [(&[(5, 10.0), (5, 10.0), (5, 10.0), (5, 10.0)], 25.0), (&[(30, 10.0), (1, 100.0)], 60.0)];
    for (replicas, mean) in cases {
        let fixture = Fixture::new().await;
        for (number, &(period_s, running)) in (0..).zip(replicas) {
            let (replica, period) =
                (fixture.replica(&format!("replica-{number}")).await, Millis::seconds(period_s));
            let scrapes = if number == 0 { 3600 } else { 1800 } / period_s;
            fixture.scrape(replica, START + Millis(number * 1013 % period.0), period, scrapes, |_| {
                steady(1.0, running, period)
            });
        }
        let hour = fixture.question(steps(START, Millis::HOUR, 1));
        for frames in before_and_after_packing(&fixture, &[&hour]).await {
            assert_near(levels(&frames[0], Signal::Running)[0].mean(), mean, 0.5);
        }
    }
}

#[tokio::test]
async fn the_scrape_after_one_replicas_gap_makes_no_spike() {
    let fixture = Fixture::new().await;
    let (sound, flaky) = (fixture.replica("sound").await, fixture.replica("flaky").await);
    fixture.scrape(sound, START, FIVE_SECONDS, 200, |_| steady(10.0, 1.0, FIVE_SECONDS));
    fixture.scrape(flaky, START, FIVE_SECONDS, 20, |_| steady(10.0, 1.0, FIVE_SECONDS));
    let covered = |scrape| if scrape == 0 { FIVE_SECONDS * 121 } else { FIVE_SECONDS };
    fixture.scrape(flaky, START + FIVE_SECONDS * 140, FIVE_SECONDS, 60, |scrape| {
        steady(10.0, 1.0, covered(scrape))
    });

    let fine = fixture.question(steps(START, Millis::seconds(10), 100));
    for frames in
        before_and_after_packing(&fixture, &[&fine, &fixture.question(steps(START, Millis::HOUR, 1))]).await
    {
        assert!(rates(&frames[0], Signal::OutputTokens).iter().all(|rate| (10.0..=20.0).contains(rate)));
        assert_near(rates(&frames[1], Signal::OutputTokens)[0], 20.0, 1e-9);
    }
}

#[tokio::test]
async fn a_gpu_that_two_targets_report_counts_once() {
    for replicas in [1, 2] {
        let fixture = Fixture::new().await;
        for number in 0..replicas {
            let replica = fixture.replica(&format!("replica-{number}")).await;
            fixture.scrape(replica, START, FIVE_SECONDS, 60, |_| steady(1.0, 1.0, FIVE_SECONDS));
        }
        let gpu = |part, watts, share, degrees| {
            let readings = [
                (Signal::GpuPower, watts),
                (Signal::GpuUtilization, share),
                (Signal::GpuTemperature, degrees),
            ];
            readings.map(|(signal, reading)| (key(signal, "", part), level(reading)))
        };
        let exporter = fixture.target("exporter", Role::Exporter, &[]).await;
        let both = |_| [gpu("GPU-a", 300.0, 1.0, 80.0), gpu("GPU-b", 100.0, 0.5, 60.0)].concat();
        fixture.scrape(exporter, START, FIVE_SECONDS, 60, both);
        let host = fixture.target("host", Role::ThisHost, &[]).await;
        fixture.scrape(host, START + Millis(400), Millis::SECOND, 300, |_| {
            gpu("GPU-a", 300.0, 1.0, 80.0).into()
        });

        let whole = fixture.question(steps(START, Millis::MINUTE, 5));
        for frames in
            before_and_after_packing(&fixture, &[&whole, &Read { by: Some(Split::Gpu), ..whole.clone() }])
                .await
        {
            let means =
                |frame, signal| levels(frame, signal).iter().map(|level| level.mean()).collect::<Vec<_>>();
            assert_eq!(means(&frames[0], Signal::GpuPower), [400.0; 5]);
            assert_eq!(means(&frames[0], Signal::GpuUtilization), [0.75; 5]);
            assert_eq!(means(&frames[0], Signal::GpuTemperature), [80.0; 5]);
            assert_eq!(
                frames[1].groups.iter().map(|group| &group.key).collect::<Vec<_>>(),
                ["GPU-a", "GPU-b"]
            );
            assert_eq!(means(&frames[1], Signal::GpuPower), [300.0; 5]);
        }
    }
}

#[tokio::test]
async fn traffic_without_a_model_is_never_given_to_the_wrong_one() {
    let fixture = Fixture::new().await;
    let targets = [fixture.replica("one").await, fixture.target("two", Role::Replica, &["m", "n"]).await];
    for (target, errors) in targets.into_iter().zip([1.0, 10.0]) {
        let values = vec![
            (key(Signal::Requests5xx, "", ""), count(errors, FIVE_SECONDS)),
            (key(Signal::Replicas, "", ""), level(1.0)),
        ];
        fixture.scrape(target, START, FIVE_SECONDS, 10, |_| values.clone());
    }
    let of_model =
        |model: &str| Read { model: Some(model.into()), ..fixture.question(steps(START, Millis::HOUR, 1)) };
    for frames in before_and_after_packing(&fixture, &[&of_model("m"), &of_model("n")]).await {
        assert_eq!(total(&frames[0], Signal::Requests5xx), 10.0);
        assert!(series(&frames[1], Signal::Requests5xx).is_empty());
        assert_eq!(
            frames.iter().map(|frame| levels(frame, Signal::Replicas)[0].mean()).collect::<Vec<_>>(),
            [2.0, 1.0]
        );
    }
}
