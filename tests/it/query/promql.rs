//! Prometheus's own `histogram_quantile` cases. Without a sum, our estimate must be Prometheus's.

use std::collections::BTreeMap;

use inferscope::query::Spread;
use inferscope::signal::{Bucket, Histogram};

use crate::support;

type Labels = BTreeMap<String, String>;

struct Series {
    name: String,
    labels: Labels,
    /// A sample every five minutes, from zero.
    samples: Vec<f64>,
}

#[test]
#[ignore = "needs ../shared"]
fn third_party_classic_bucket_cases_agree() {
    let suite = std::fs::read_to_string(support::shared("suites/promql/histograms.test")).unwrap();
    let lines: Vec<&str> = suite.lines().filter(|line| !line.trim().starts_with('#')).collect();
    let (mut loaded, mut queries, mut answers) = (Vec::new(), 0, 0);
    for block in lines.chunk_by(|_, next| next.starts_with(char::is_whitespace)) {
        let (command, body) = (block[0], block[1..].iter().map(|line| line.trim()));
        if command.starts_with("load") {
            loaded.extend(body.filter(|line| line.contains("_bucket{")).map(series));
        } else if let Some((minute, arguments)) = quantile_query(command) {
            let found = evaluate(&loaded, minute, arguments);
            queries += 1;
            for (labels, expected) in body.filter(|line| line.starts_with('{')).map(labels_and_rest) {
                let (found, expected) = (found[&labels], expected.parse::<f64>().unwrap());
                let is_same = found == expected || (found.is_nan() && expected.is_nan());
                assert!(is_same || (found / expected - 1.0).abs() < 1e-6, "{command} {labels:?}: {found}");
                answers += 1;
            }
        }
    }
    println!("{answers} answers to {queries} queries agree");
    assert_eq!(queries, 42);
}

/// The one query that selects by a pattern tests PromQL's refusal of it, not a quantile.
fn quantile_query(command: &str) -> Option<(usize, &str)> {
    let (minute, query) = command.strip_prefix("eval instant at ")?.split_once("m ")?;
    let arguments = query.strip_prefix("histogram_quantile(")?;
    (arguments.contains("_bucket") && !arguments.contains("=~")).then(|| (minute.parse().unwrap(), arguments))
}

fn labels_and_rest(line: &str) -> (Labels, &str) {
    let (inside, rest) = line.split_once('{').unwrap().1.split_once('}').unwrap();
    let pairs = inside.split(',').filter_map(|pair| pair.split_once('='));
    (pairs.map(|(name, value)| (name.trim().into(), value.trim_matches('"').into())).collect(), rest.trim())
}

fn series(line: &str) -> Series {
    let (labels, values) = labels_and_rest(line);
    let samples = values.split_whitespace().flat_map(|term| {
        let (term, repeats) = term.split_once('x').unwrap_or((term, "0"));
        let (start, step) = term.split_once('+').unwrap_or((term, "0"));
        let [start, step] = [start, step].map(|number| number.parse().unwrap_or(f64::NAN));
        (0..=repeats.parse().unwrap()).map(move |index: u32| start + step * f64::from(index))
    });
    Series { name: line.split_once('{').unwrap().0.into(), labels, samples: samples.collect() }
}

/// A quantile does not depend on scale, so a rate is an increase here, and an average a sum.
fn evaluate(loaded: &[Series], minute: usize, arguments: &str) -> BTreeMap<Labels, f64> {
    let (fraction, selection) = arguments.split_once(',').unwrap();
    let (above, below) = fraction.split_once('/').unwrap_or((fraction, "1"));
    let fraction = above.parse::<f64>().unwrap() / below.parse::<f64>().unwrap();
    let words: Vec<&str> =
        selection.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();

    let mut cumulative: BTreeMap<Labels, Vec<(f64, f64)>> = BTreeMap::new();
    for series in loaded.iter().filter(|series| words.contains(&series.name.as_str())) {
        let latest = minute / 5;
        let earlier = if words.contains(&"rate") { series.samples[latest - 1] } else { 0.0 };
        let mut labels = series.labels.clone();
        let bound = labels.remove("le").unwrap().parse().unwrap();
        labels.retain(|name, _| !words.contains(&"by") || words.contains(&name.as_str()));
        cumulative.entry(labels).or_default().push((bound, series.samples[latest] - earlier));
    }
    let quantile = |counts| {
        Spread::of(&distribution(counts)).percentile(fraction).map_or(f64::NAN, |found| found.estimate)
    };
    cumulative.into_iter().map(|(labels, counts)| (labels, quantile(counts))).collect()
}

fn distribution(mut cumulative: Vec<(f64, f64)>) -> Histogram {
    cumulative.sort_by(|one, other| one.0.total_cmp(&other.0));
    let mut distribution = Histogram { buckets: Vec::new(), sum: None };
    let (mut low, mut seen) = (cumulative[0].0.min(0.0), 0);
    for same_bound in cumulative.chunk_by(|one, other| one.0 == other.0) {
        let total = seen.max(same_bound.iter().map(|(_, count)| *count as u64).sum());
        distribution.add_bucket(Bucket { low, high: same_bound[0].0, count: total - seen });
        (low, seen) = (same_bound[0].0, total);
    }
    distribution
}
