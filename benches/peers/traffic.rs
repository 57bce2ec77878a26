//! The input: a real vLLM's scrapes, and a busy replica resampled from them.

use std::collections::HashMap;
use std::f64::consts::TAU;
use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::{Context, Result};
use inferscope::signal::{Millis, UnixMs};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Poisson;

pub const INTERVAL: Millis = Millis::seconds(5);

/// How many recorded intervals, of about one request each, make up 5 s on average. The day's wave
/// runs from a quarter of this to 1.75 times it.
const DRAWS: f64 = 25.0;

/// For a long gap between scrapes, each draw counts several times.
const MAX_DRAWS: f64 = 300.0;

/// The bodies of the `vllm-overload` recording, up to its restart.
pub fn recorded_bodies() -> Result<Vec<String>> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings/vllm-overload/scrapes.jsonl.gz");
    let mut bodies = Vec::new();
    for line in BufReader::new(flate2::read::GzDecoder::new(File::open(path)?)).lines() {
        let scrape: serde_json::Value = serde_json::from_str(&line?)?;
        if scrape["status"] != 200 {
            break;
        }
        bodies.push(scrape["body"].as_str().context("a scrape has no body")?.to_owned());
    }
    Ok(bodies)
}

/// The recording played twice over, with its counters running on the second time.
pub fn replayed_bodies() -> Result<Vec<String>> {
    let bodies = recorded_bodies()?;
    let readings: Vec<HashMap<&str, f64>> = bodies.iter().map(|body| samples(body).collect()).collect();
    let last = bodies.last().context("the recording is empty")?;
    let again = readings.iter().map(|reading| {
        let line = |line: &str| match samples(line).next() {
            Some((text, at_end)) => {
                let value = match (rule_of(text), reading.get(text)) {
                    (Rule::Accumulate, Some(value)) => at_end + value,
                    (_, value) => *value.unwrap_or(&at_end),
                };
                format!("{text} {value:?}\n")
            }
            None => format!("{line}\n"),
        };
        last.lines().map(line).collect::<String>()
    });
    Ok(bodies.iter().cloned().chain(again).collect())
}

/// How a series follows from the recorded intervals drawn for a scrape.
#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// A counter rises by all their increases.
    Accumulate,
    /// Requests in flight add up.
    Add,
    Average,
    /// Any other gauge is one of their readings.
    Pick,
}

pub struct Series {
    /// The name and labels, as the engine wrote them.
    pub text: String,
    rule: Rule,
    pub value: f64,
}

/// A replica with a daily wave of traffic. Each scrape adds up recorded intervals, drawn at random.
pub struct BusyReplica {
    pub series: Vec<Series>,
    /// For each recorded interval, the series that it moved and by how much, or a gauge's reading.
    intervals: Vec<Vec<(usize, f64)>>,
    random: StdRng,
}

impl BusyReplica {
    pub fn new(bodies: &[String], seed: u64) -> Result<Self> {
        let last = bodies.last().context("the recording is empty")?;
        let series: Vec<Series> = samples(last)
            .map(|(text, value)| Series { text: text.to_owned(), rule: rule_of(text), value })
            .collect();
        let readings: Vec<HashMap<&str, f64>> = bodies.iter().map(|body| samples(body).collect()).collect();
        let interval = |[before, after]: &[HashMap<&str, f64>; 2]| {
            let changes = series.iter().enumerate().filter_map(|(index, series)| {
                let earlier = before.get(&*series.text).filter(|_| series.rule == Rule::Accumulate);
                Some((index, after.get(&*series.text)? - earlier.unwrap_or(&0.0)))
            });
            let is_constant =
                |index: usize, value| series[index].rule == Rule::Pick && series[index].value == value;
            changes.filter(|(index, value)| *value != 0.0 && !is_constant(*index, *value)).collect()
        };
        let intervals = readings.array_windows().map(interval).collect();
        Ok(Self { series, intervals, random: StdRng::seed_from_u64(seed) })
    }

    /// Moves on to a scrape at `at`, `spacing` after the one before.
    pub fn advance(&mut self, at: UnixMs, spacing: Millis) -> Result<()> {
        let wave = 1.0 + 0.75 * (TAU * at.0 as f64 / Millis::DAY.0 as f64).sin();
        let scrapes = spacing.as_seconds() / INTERVAL.as_seconds();
        let repeats = (DRAWS * wave * scrapes / MAX_DRAWS).ceil();
        let draws = self.random.sample(Poisson::new(DRAWS * wave * scrapes / repeats)?) as usize;
        for series in self.series.iter_mut().filter(|series| matches!(series.rule, Rule::Add | Rule::Average))
        {
            series.value = 0.0;
        }
        let at_once = ((draws as f64 * repeats / scrapes) as usize).min(draws);
        for draw in 0..draws {
            for (index, change) in &self.intervals[self.random.random_range(..self.intervals.len())] {
                let series = &mut self.series[*index];
                match series.rule {
                    Rule::Accumulate => series.value += change * repeats,
                    Rule::Add if draw < at_once => series.value += change,
                    Rule::Add => {}
                    Rule::Average => series.value += change / draws as f64,
                    Rule::Pick => series.value = *change,
                }
            }
        }
        Ok(())
    }

    pub fn write_body(&self, body: &mut Vec<u8>) -> Result<()> {
        body.clear();
        for series in &self.series {
            body.extend_from_slice(series.text.as_bytes());
            body.push(b' ');
            serde_json::to_writer(&mut *body, &series.value)?;
            body.push(b'\n');
        }
        Ok(())
    }
}

fn samples(body: &str) -> impl Iterator<Item = (&str, f64)> {
    let lines = body.lines().filter(|line| !line.starts_with('#'));
    lines
        .filter_map(|line| line.rsplit_once(' '))
        .filter_map(|(text, value)| Some((text, value.parse().ok()?)))
}

fn rule_of(text: &str) -> Rule {
    match text.split('{').next().unwrap_or(text) {
        name if ["_total", "_bucket", "_count", "_sum"].iter().any(|end| name.ends_with(end)) => {
            Rule::Accumulate
        }
        name if name.starts_with("vllm:num_requests_") => Rule::Add,
        name if name.ends_with("_perc") => Rule::Average,
        _ => Rule::Pick,
    }
}
