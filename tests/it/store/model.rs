//! The store against a list of intervals, under random appends, restarts, packing and queries.

use std::collections::BTreeMap;

use inferscope::signal::{
    Bucket, Frame, Histogram, Interval, Millis, Read, Role, Signal, Split, TargetId, UnixMs, Value,
};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::fixture::{Fixture, START, Values, assert_near, count, key, level};

const MODELS: [&str; 2] = ["large", "small"];
const EDGES: [f64; 7] = [0.0, 0.01, 0.025, 0.1, 1.0, 7.5, f64::INFINITY];

/// By group, signal, name and step.
type Answer = BTreeMap<(String, Signal, String, usize), Value>;

struct Replica {
    id: TargetId,
    name: String,
    models: &'static [&'static str],
    period: Millis,
    clock: UnixMs,
    intervals: Vec<Interval>,
}

struct Trial {
    random: StdRng,
    fixture: Fixture,
    replicas: Vec<Replica>,
}

impl Trial {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    async fn add_replica(&mut self) {
        let name = format!("replica-{}", self.replicas.len());
        let models = &MODELS[..self.pick(&[1, 1, 2])];
        let id = self.fixture.target(&name, Role::Replica, models).await;
        let period = Millis(self.pick(&[300, 1000, 5000, 7000, 60_000, 540_000]));
        let clock = START - Millis(self.random.random_range(0..200_000));
        self.replicas.push(Replica { id, name, models, period, clock, intervals: Vec::new() });
    }

    fn values(&mut self, models: &[&str], covered: Millis) -> Values {
        let mut values = Vec::new();
        for model in models {
            let random = &mut self.random;
            let mut timings = Histogram { buckets: Vec::new(), sum: Some(0.0) };
            for _ in 0..random.random_range(0..3) {
                let low = random.random_range(0..EDGES.len() - 1);
                let high = random.random_range(low + 1..EDGES.len());
                timings.add_bucket(Bucket {
                    low: EDGES[low],
                    high: EDGES[high],
                    count: random.random_range(1..900),
                });
                timings.sum =
                    random.random_bool(0.995).then(|| f64::from(random.random_range(0..9_000_000)) / 1e6);
            }
            values.extend([
                (key(Signal::OutputTokens, model, ""), count(random.random_range(0..5000).into(), covered)),
                (key(Signal::CustomCounter, model, "cost"), count(random.random::<f64>(), covered)),
                (key(Signal::Running, model, ""), level(random.random_range(0..40).into())),
                (key(Signal::CustomGauge, model, "drift"), level(random.random::<f64>() - 0.5)),
                (key(Signal::Ttft, model, ""), Value::Histogram(timings)),
            ]);
        }
        values.retain(|_| self.random.random_bool(0.9));
        values
    }

    fn append(&mut self) {
        let index = self.random.random_range(0..self.replicas.len());
        let jump =
            self.pick(&[0, 0, 0, 0, -40_000, -7_200_000, 3_000_000, 45_000_000, 500_000_000, -400_000_000]);
        let Replica { id, models, period, mut clock, .. } = self.replicas[index];
        clock = clock + Millis(jump);
        let mut intervals = Vec::new();
        for _ in 0..self.pick(&[1, 3, 12, 90]) {
            let covered = if self.random.random_bool(0.03) {
                Millis::ZERO
            } else {
                period + Millis(self.pick(&[0, 0, -3, 8]))
            };
            clock = clock + covered;
            let revised = self.replicas[index].intervals.choose(&mut self.random).map(|earlier| earlier.at);
            let revised = revised.filter(|_| self.random.random_bool(0.04));
            let values = self.values(models, covered);
            let interval =
                Interval { at: revised.unwrap_or(clock), replaces: revised.is_some(), values, period: None };
            let kept = &mut self.replicas[index].intervals;
            kept.retain(|earlier| Some(earlier.at) != revised);
            kept.push(interval.clone());
            intervals.push(interval);
        }
        self.replicas[index].clock = clock;
        self.fixture.append(id, intervals);
    }

    fn some_moment(&mut self) -> UnixMs {
        let replica = self.replicas.choose(&mut self.random).unwrap();
        replica.intervals.choose(&mut self.random).map_or(START, |interval| interval.at)
    }

    fn question(&mut self) -> Read {
        let step = Millis(self.pick(&[
            1,
            2000,
            7000,
            10_000,
            60_000,
            900_000,
            3_600_000,
            86_400_000,
            4_000_000_000,
        ]));
        let zone_offset = Millis::minutes(self.pick(&[0, 0, 330, 345]));
        let count = self.pick(&[1, 2, 9, 40]);
        let from = self.some_moment().floor(step) - step * (count / 2) - Millis(zone_offset.0 % step.0);
        let mut edges: Vec<_> = (0..=count).map(|number| from + step * number).collect();
        if self.random.random_bool(0.5) {
            edges[0] = edges[0] + Millis(self.random.random_range(0..step.0));
            edges[count as usize] = edges[count as usize] + Millis(self.random.random_range(0..step.0));
        }
        let name = self.replicas.choose(&mut self.random).unwrap().name.clone();
        Read {
            by: self.pick(&[None, None, Some(Split::Replica), Some(Split::Model)]),
            replica: self.random.random_bool(0.25).then_some(name),
            model: self.pick(&[None, None, None, Some(MODELS[0]), Some(MODELS[1])]).map(String::from),
            ..self.fixture.question(edges)
        }
    }

    /// Adds up the models of each interval, and merges all else as if it followed in time. That is the
    /// whole answer for one replica. Over several, it is right for increases and distributions.
    fn expected(&self, read: &Read) -> Answer {
        let mut answer = Answer::new();
        for replica in self
            .replicas
            .iter()
            .filter(|replica| read.replica.as_ref().is_none_or(|name| *name == replica.name))
        {
            for interval in &replica.intervals {
                let Some(step) =
                    read.edges.windows(2).position(|step| (step[0]..step[1]).contains(&interval.at))
                else {
                    continue;
                };
                let mut totals = Answer::new();
                for (key, value) in interval
                    .values
                    .iter()
                    .filter(|(key, _)| read.model.as_deref().is_none_or(|model| model == &*key.model))
                {
                    let group = match read.by {
                        Some(Split::Replica) => replica.name.clone(),
                        Some(Split::Model) => key.model.to_string(),
                        _ => String::new(),
                    };
                    let place = totals.entry((group, key.signal, key.part.to_string(), step));
                    place.and_modify(|total| add_model(total, value)).or_insert_with(|| value.clone());
                }
                for (place, total) in totals {
                    answer.entry(place).and_modify(|merged| merged.merge(&total)).or_insert(total);
                }
            }
        }
        answer
    }

    async fn check(&mut self, seed: u64) {
        let read = self.question();
        let frame = self.fixture.read(&read).await;
        assert_eq!(frame.warnings, Vec::<String>::new(), "seed {seed}");
        let (found, expected) = (flattened(frame), self.expected(&read));
        assert_eq!(
            found.keys().collect::<Vec<_>>(),
            expected.keys().collect::<Vec<_>>(),
            "seed {seed}: {read:?}"
        );
        let one_replica =
            read.replica.is_some() || read.by == Some(Split::Replica) || self.replicas.len() == 1;
        for (found, expected) in found.values().zip(expected.values()) {
            assert_agree(found, expected, one_replica);
        }
    }
}

fn add_model(total: &mut Value, value: &Value) {
    match (total, value) {
        (Value::Counter(total), Value::Counter(count)) => total.increase += count.increase,
        (total @ Value::Gauge(_), Value::Gauge(reading)) => {
            *total = level(total.as_gauge().unwrap().sum + reading.sum)
        }
        (total, value) => total.merge(value),
    }
}

fn flattened(frame: Frame) -> Answer {
    let mut answer = Answer::new();
    for group in frame.groups {
        for ((signal, name), steps) in group.series {
            let place = |step| (group.key.clone(), signal, name.to_string(), step);
            answer.extend(
                steps.into_iter().enumerate().filter_map(|(step, value)| Some((place(step), value?))),
            );
        }
    }
    answer
}

fn assert_agree(found: &Value, expected: &Value, one_replica: bool) {
    match (found, expected) {
        (Value::Counter(found), Value::Counter(expected)) => {
            assert_near(found.increase, expected.increase, 1e-12);
            assert!(!one_replica || found.covered == expected.covered, "{found:?} is not {expected:?}");
        }
        (Value::Gauge(found), Value::Gauge(expected)) if one_replica => {
            assert_near(found.sum, expected.sum, 1e-12);
            assert_eq!(
                (found.readings, found.lowest, found.highest),
                (expected.readings, expected.lowest, expected.highest)
            );
        }
        (Value::Gauge(found), Value::Gauge(_)) => {
            assert!((found.lowest - 1e-9..=found.highest + 1e-9).contains(&found.mean()), "{found:?}");
        }
        (Value::Histogram(found), Value::Histogram(expected)) => {
            assert_eq!(found.buckets, expected.buckets);
            assert_near(found.sum.unwrap_or(-1.0), expected.sum.unwrap_or(-1.0), 1e-12);
        }
        _ => panic!("{found:?} is not of the kind of {expected:?}"),
    }
}

#[tokio::test]
async fn the_store_agrees_with_a_plain_model() {
    let seeds = std::env::var("INFERSCOPE_TEST_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut trial = Trial {
            random: StdRng::seed_from_u64(seed),
            fixture: Fixture::new().await,
            replicas: Vec::new(),
        };
        trial.add_replica().await;
        for _ in 0..120 {
            match trial.random.random_range(0..40) {
                0 if trial.replicas.len() < 6 => trial.add_replica().await,
                1 => trial.fixture.reopen().await,
                2 => trial.fixture.store.compact().await.unwrap(),
                3..8 => {
                    let now = trial.some_moment();
                    trial.fixture.store.compact_before(now).await.unwrap();
                }
                8..22 => trial.append(),
                _ => trial.check(seed).await,
            }
        }
        trial.fixture.store.close().await;
    }
}
