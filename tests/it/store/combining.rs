//! The combining of replicas: a table of small cases, and random fleets against a brute-force oracle.

use inferscope::signal::{Frame, Interval, Millis, Read, Signal, Split, UnixMs};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::fixture::{Fixture, START, assert_near, count, key, level, levels, rates, steps, total};

const PERIOD: Millis = Millis::seconds(5);

#[derive(Clone, Copy)]
struct Scrape {
    at: UnixMs,
    period: Millis,
    /// The time since the replica's scrape before.
    covered: Millis,
    tokens: f64,
    running: f64,
}

/// Scrapes 5 s apart, each given as its tokens and its running requests.
fn from_ms(first_ms: i64, readings: &[(f64, f64)]) -> Vec<Scrape> {
    let scrape = |(number, &(tokens, running)): (i64, _)| Scrape {
        at: START + Millis(first_ms) + PERIOD * number,
        period: PERIOD,
        covered: PERIOD,
        tokens,
        running,
    };
    (0..).zip(readings).map(scrape).collect()
}

/// Gives the answers from the journal, and from the packed and combined rows.
async fn answers(replicas: &[Vec<Scrape>], edges: Vec<UnixMs>, by: Option<Split>) -> [Frame; 2] {
    let fixture = Fixture::new().await;
    for (number, scrapes) in replicas.iter().enumerate() {
        let interval = |scrape: &Scrape| {
            let values = vec![
                (key(Signal::OutputTokens, "m", ""), count(scrape.tokens, scrape.covered)),
                (key(Signal::Running, "m", ""), level(scrape.running)),
            ];
            Interval { period: Some(scrape.period), ..Interval::new(scrape.at, values) }
        };
        fixture.append(fixture.replica(&number.to_string()).await, scrapes.iter().map(interval).collect());
    }
    let read = Read { by, ..fixture.question(edges) };
    let unpacked = fixture.read(&read).await;
    fixture.store.compact().await.unwrap();
    [unpacked, fixture.read(&read).await]
}

#[tokio::test]
async fn small_cases_give_what_is_worked_out_by_hand() {
    struct Case {
        name: &'static str,
        replicas: Vec<Vec<Scrape>>,
        step_s: i64,
        rate: f64,
        peak: f64,
    }
    let cases = [
        Case {
            name: "the example in the module's header",
            replicas: vec![
                from_ms(200, &[(50.0, 4.0), (100.0, 0.0)]),
                from_ms(2300, &[(20.0, 1.0), (30.0, 6.0)]),
            ],
            step_s: 10,
            rate: 20.0,
            peak: 6.0,
        },
        Case {
            name: "peaks that overlap add up",
            replicas: vec![
                from_ms(200, &[(50.0, 4.0), (50.0, 0.0)]),
                from_ms(2300, &[(50.0, 6.0), (50.0, 0.0)]),
            ],
            step_s: 10,
            rate: 20.0,
            peak: 10.0,
        },
        Case {
            name: "replicas that take turns do not add up",
            replicas: vec![from_ms(0, &[(50.0, 3.0); 6]), from_ms(30_000, &[(50.0, 3.0); 6])],
            step_s: 60,
            rate: 10.0,
            peak: 3.0,
        },
        Case {
            name: "a replica that is there for half the step counts for half",
            replicas: vec![from_ms(0, &[(50.0, 1.0); 12]), from_ms(0, &[(100.0, 2.0); 6])],
            step_s: 60,
            rate: 20.0,
            peak: 3.0,
        },
        Case {
            name: "an idle fleet has a rate of zero",
            replicas: vec![from_ms(0, &[(0.0, 0.0); 12]), from_ms(1000, &[(0.0, 0.0); 12])],
            step_s: 60,
            rate: 0.0,
            peak: 0.0,
        },
    ];
    for Case { name, replicas, step_s, rate, peak } in cases {
        for frame in answers(&replicas, steps(START, Millis::seconds(step_s), 1), None).await {
            let found = (rates(&frame, Signal::OutputTokens)[0], levels(&frame, Signal::Running)[0].highest);
            assert_eq!(found, (rate, peak), "{name}");
        }
    }
}

/// Leaves out the scrapes in `missed`. The next one carries their tokens, as a counter does.
fn with_gap(mut scrapes: Vec<Scrape>, missed: std::ops::Range<usize>) -> Vec<Scrape> {
    for lost in scrapes.drain(missed.clone()).collect::<Vec<_>>() {
        scrapes[missed.start].tokens += lost.tokens;
        scrapes[missed.start].covered += lost.covered;
    }
    scrapes
}

#[tokio::test]
async fn a_step_that_holds_one_replicas_whole_gap_has_the_right_rate_in_a_fleet_of_any_size() {
    for size in [2, 4, 5, 12] {
        let mut replicas: Vec<_> =
            (0..size).map(|number| from_ms(number * 400, &[(50.0, 1.0); 72])).collect();
        replicas[1] = with_gap(replicas[1].clone(), 28..44);
        for frame in answers(&replicas, steps(START, Millis::minutes(2), 3), None).await {
            assert_eq!(rates(&frame, Signal::OutputTokens), [10.0 * size as f64; 3]);
        }
    }
}

/// The sum of the replicas' latest readings at a moment. A reading holds until its next scrape is due.
fn running_at(replicas: &[Vec<Scrape>], moment: UnixMs) -> f64 {
    let holds = |scrape: &&Scrape| scrape.at <= moment && moment < scrape.at + PERIOD;
    replicas.iter().flatten().filter(holds).map(|scrape| scrape.running).sum()
}

/// The tokens of a range, with each scrape's spread evenly over the time that it covers.
fn tokens_within(replicas: &[Vec<Scrape>], from: UnixMs, to: UnixMs) -> f64 {
    let share = |scrape: &Scrape| {
        let overlap = scrape.at.min(to) - (scrape.at - scrape.covered).max(from);
        scrape.tokens * overlap.0.max(0) as f64 / scrape.covered.0 as f64
    };
    replicas.iter().flatten().map(share).sum()
}

#[tokio::test]
async fn a_fleets_gauges_and_rates_agree_with_a_brute_force_oracle() {
    const STEP: Millis = Millis::minutes(10);
    for seed in 0..std::env::var("INFERSCOPE_TEST_SEEDS").map_or(6, |seeds| seeds.parse().unwrap()) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut replicas = Vec::new();
        for number in 0..[2, 3, 5, 9][seed as usize % 4] {
            let reading = |_| (random.random_range(200..400).into(), random.random_range(10..40).into());
            let readings: Vec<(f64, f64)> = (0..360).map(reading).collect();
            // Whole seconds, since the store finds peaks to the second.
            let mut scrapes = from_ms(random.random_range(0..5) * 1000, &readings);
            let from = random.random_range(130..170);
            match (number, random.random_range(0..3)) {
                (1, _) => scrapes = with_gap(scrapes, from..from + random.random_range(36..60)),
                (2.., 0) => scrapes.truncate(from),
                (2.., 1) => drop(scrapes.drain(..from)),
                _ => {}
            }
            replicas.push(scrapes);
        }
        // The step in the middle has the gap, and the replicas that come and go.
        let (from, to) = (START + STEP, START + STEP * 2);
        let each_second: Vec<f64> =
            (0..600).map(|second| running_at(&replicas, from + Millis::seconds(second))).collect();
        let scraped = replicas.iter().flatten().filter(|scrape| (from..to).contains(&scrape.at));
        let peak = scraped.clone().map(|scrape| running_at(&replicas, scrape.at)).fold(0.0, f64::max);
        for frame in answers(&replicas, vec![from, to], None).await {
            println!("seed {seed}");
            let running = levels(&frame, Signal::Running)[0];
            assert_eq!(
                total(&frame, Signal::OutputTokens),
                scraped.clone().map(|scrape| scrape.tokens).sum::<f64>()
            );
            assert_eq!(running.highest, peak);
            // A part of one scrape at either end of the step is in doubt.
            assert_near(running.mean(), each_second.iter().sum::<f64>() / 600.0, 0.02);
            assert_near(
                rates(&frame, Signal::OutputTokens)[0],
                tokens_within(&replicas, from, to) / 600.0,
                0.02,
            );
        }
    }
}

#[tokio::test]
async fn a_gauges_mean_is_over_time_when_the_scrape_period_changes() {
    // For an hour, 1 request runs and the replica is scraped each minute. Then 9 run, and it is scraped every 5 s.
    let slow = |minute| Scrape {
        at: START + Millis::minutes(minute),
        period: Millis::MINUTE,
        covered: Millis::MINUTE,
        tokens: 0.0,
        running: 1.0,
    };
    let replica: Vec<_> = (0..60).map(slow).chain(from_ms(3_600_000, &[(0.0, 9.0); 720])).collect();
    for (copies, by) in [(1, None), (3, None), (3, Some(Split::Replica))] {
        for count in [1, 2, 24] {
            let edges = steps(START, Millis(Millis::hours(2).0 / count), count);
            for frame in answers(&vec![replica.clone(); copies], edges, by).await {
                let mut all = levels(&frame, Signal::Running).into_iter();
                let mut whole = all.next().unwrap();
                all.for_each(|step| whole.merge(&step));
                println!("{copies} replicas by {by:?} in {count} steps");
                assert_near(whole.mean(), if by.is_none() { 5.0 * copies as f64 } else { 5.0 }, 0.02);
            }
        }
    }
}
