//! Checks that the numbers in an incident's sentences are those that the API gives for the same span.

use inferscope::signal::Millis;
use inferscope::text;
use jiff::Timestamp;
use serde_json::Value;

use super::Server;

/// Returns each figure of the API's `summary` that the incident may quote, written as a sentence would,
/// or `None` for a kind of incident whose sentences hold no figure of a span.
fn expected_figures(incident: &Value, span: &Value) -> Option<Vec<String>> {
    let number = |column: &str| span[column].as_f64();
    let written = |column: &str, write: fn(f64) -> String| number(column).map(write);
    let figures = match incident["kind"].as_str().unwrap() {
        "saturation" => vec![
            written("queued", text::number),
            written("queue_time_mean_s", text::seconds),
            written("qps", text::number),
            written("completed_per_s", text::number),
            written("running", text::number),
            written("running_max", text::number),
            written("kv_cache_usage", text::percent),
            ["itl_mean_s", "tpot_mean_s"].iter().find_map(|column| written(column, text::seconds)),
        ],
        "kv_pressure" => {
            vec![written("kv_cache_usage_max", text::percent), written("preemptions", text::number)]
        }
        "cache_collapse" => vec![written("cache_hit_ratio", text::percent)],
        "errors" => {
            let failed = number("requests_5xx")?;
            let all = number("requests_completed")? + failed + number("requests_4xx").unwrap_or(0.0);
            // Databricks counts the requests that failed among those that it completed.
            let shares = [all, number("requests_completed")?].map(|all| Some(text::percent(failed / all)));
            [&[Some(text::number(failed))], &shares[..]].concat()
        }
        "imbalance" => vec![
            number("running").zip(number("queued")).map(|(a, b)| text::number(a + b)),
            written("qps", text::number),
        ],
        "stall" => vec![Some(text::number(number("running_max")? + number("queued_max").unwrap_or(0.0)))],
        "restart" => vec![written("restarts", text::number)],
        _ => return None,
    };
    Some(figures.into_iter().flatten().collect())
}

fn numbers_in(sentences: &str) -> impl Iterator<Item = f64> {
    sentences
        .split(' ')
        .filter_map(|word| word.trim_end_matches(['.', ',', '%', ':']).replace(',', "").parse().ok())
}

/// These phrases introduce a number that is about another time, or is the span's own length.
const NOT_OF_THE_SPAN: [&str; 8] = [
    "No token for ",
    " against ",
    " a usual ",
    " typically h",
    " queueing, with ",
    " times in ",
    " time in ",
    " restarted, with ",
];

/// The length that an outage or a stall states must be that of its spell, to within two scrapes.
fn assert_length_is_the_spells(incident: &Value, spell: &Value) {
    let figure = |names: [&str; 2]| names.iter().find_map(|name| incident["evidence"][*name].as_f64());
    let second = |key: &str| Some(spell[key].as_str()?.parse::<Timestamp>().unwrap().as_second() as f64);
    if let Some(stated_s) = figure(["unavailable_s", "time_without_progress_s"])
        && let Some(scrapes) = figure(["failed_scrapes", "scrapes_answered"])
        && let Some((start, end)) = second("start").zip(second("end"))
    {
        let stated = text::span(Millis::from_seconds_f64(stated_s));
        assert!(spell["summary"].as_str().unwrap().contains(&stated), "{incident:#}");
        assert!((end - start - stated_s).abs() <= 2.0 * (end - start) / scrapes + 2.0, "{incident:#}");
    }
}

/// Returns how many numbers it checked. A number may differ from the API's by its last digit.
pub async fn assert_figures_match_the_api(server: &Server, endpoint: &str) -> usize {
    let route = format!("/api/v1/endpoints/{endpoint}");
    let mut checked = 0;
    for incident in server.json(&format!("{route}/incidents")).await["incidents"].as_array().unwrap() {
        let spell = incident["spells"].as_array().unwrap().last().unwrap();
        assert_length_is_the_spells(incident, spell);
        // A spell that goes on has the figures up to the last scrape that showed its condition. For a mean
        // or a share, that is not the same as up to the end of the data.
        let is_mean = ["saturation", "errors", "imbalance"].contains(&incident["kind"].as_str().unwrap());
        let (from, Some(to)) =
            (spell["start"].as_str().unwrap(), spell["end"].as_str().or((!is_mean).then_some("now")))
        else {
            continue;
        };
        let part =
            incident["evidence"]["figures_from"].as_str().zip(incident["evidence"]["figures_to"].as_str());
        let (from, to) = part.unwrap_or((from, to));
        let mut spans = Vec::new();
        for replica in incident["replicas"].as_array().unwrap() {
            let query = serde_urlencoded::to_string([
                ("from", from),
                ("to", to),
                ("replica", replica.as_str().unwrap()),
            ]);
            spans.push(server.json(&format!("{route}/summary?{}", query.unwrap())).await);
        }
        let mut sentences = spell["summary"].as_str().unwrap().to_owned();
        for phrase in NOT_OF_THE_SPAN {
            while let Some(start) = sentences.find(phrase) {
                let number = start + sentences[start..].find(|c: char| c.is_ascii_digit()).unwrap();
                let end = sentences[number..].find(' ').map_or(sentences.len(), |length| number + length);
                sentences.replace_range(start..end, "");
            }
        }
        let expected: Vec<Vec<String>> =
            spans.iter().filter_map(|span| expected_figures(incident, span)).collect();
        let explains_all = |figures: &Vec<String>| {
            let given: Vec<f64> = figures.iter().flat_map(|figure| numbers_in(figure)).collect();
            numbers_in(&sentences).all(|said| given.iter().any(|given| (said - given).abs() <= 0.03 * given))
        };
        assert!(
            expected.is_empty() || expected.iter().any(explains_all),
            "{endpoint}: {incident:#}\nThe API gives {expected:?}"
        );
        checked += numbers_in(&sentences).count() * usize::from(!expected.is_empty());
    }
    checked
}
