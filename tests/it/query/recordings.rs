//! Recordings, imported and read back through the binary, against what the engines and clients counted.

use serde_json::Value;
use tempfile::TempDir;

use super::{assert_near, csv_rows, numbers};
use crate::support::{Server, recording_path, run_ok, truth};

const VLLM: [&str; 4] = ["vllm-overload", "vllm-slots", "vllm-speculative", "vllm-stall"];
const SGLANG: &str = "sglang-constructed";

/// Each count in a `truth.json`, and its column.
const COUNTS: [(&str, &str); 17] = [
    ("restarts", "restarts"),
    ("requests_arrived", "requests_arrived"),
    ("requests_completed", "requests_completed"),
    ("requests_4xx", "requests_4xx"),
    ("http_4xx", "requests_4xx"),
    ("http_5xx", "requests_5xx"),
    ("prompt_tokens", "prompt_tokens"),
    ("cached_tokens", "cached_tokens"),
    ("output_tokens", "output_tokens"),
    ("preemptions", "preemptions"),
    ("drafts", "spec_drafts"),
    ("draft_tokens", "spec_draft_tokens"),
    ("accepted_tokens", "spec_accepted_tokens"),
    ("ttft_count", "ttft_count"),
    ("e2e_count", "e2e_count"),
    ("itl_count", "itl_count"),
    ("realtime_decode", "output_tokens"),
];

/// Each recording as an endpoint of its own name.
fn serve(names: &[&str]) -> (TempDir, Server) {
    let data = TempDir::new().unwrap();
    for name in names {
        run_ok(data.path(), &["import", name, &recording_path(name)]);
    }
    let server = Server::start(data.path(), &["serve"]);
    (data, server)
}

fn whole_range(truth: &Value) -> String {
    let seconds = |key: &str| truth[key].as_i64().unwrap() / 1000;
    format!("from={}&to={}", seconds("first_ms"), seconds("last_ms") + 1)
}

async fn assert_counts(server: &Server, name: &str, truth: &Value) {
    let route = |route: &str| format!("/api/v1/endpoints/{name}/{route}?{}", whole_range(truth));
    let summary = server.json(&route("summary")).await;
    let mut exports = Vec::new();
    for step in ["2s", "10s", "1m", "1h"] {
        exports.push(csv_rows(&server.text(&format!("{}&step={step}", route("export.csv"))).await));
    }
    let known = |key: &str| truth.get(key).map(Value::as_f64);
    let check = |key: &str, column: &str, merge: fn(f64, f64) -> f64| {
        let Some(expected) = known(key) else { return };
        assert_eq!(summary[column].as_f64(), expected, "{name}: {column} in the summary");
        for rows in &exports {
            let total = numbers(rows, column).into_iter().reduce(merge);
            assert_eq!(total, expected, "{name}: {column} over {} rows", rows.len());
        }
    };
    COUNTS.iter().for_each(|(key, column)| check(key, column, |one, other| one + other));
    check("max_running", "running_max", f64::max);
    check("max_queued", "queued_max", f64::max);

    for latency in ["ttft", "e2e", "itl"] {
        let Some(Some(sum)) = known(&format!("{latency}_sum_s")) else { continue };
        let (mean, count) = (format!("{latency}_mean_s"), format!("{latency}_count"));
        assert_near(summary[&mean].as_f64().unwrap() * summary[&count].as_f64().unwrap(), sum, 0.001);
        for rows in &exports {
            let product = |row: &super::CsvRow| {
                Some(row[&mean].parse::<f64>().ok()? * row[&count].parse::<f64>().ok()?)
            };
            assert_near(rows.iter().filter_map(product).sum(), sum, 0.001);
        }
    }
    let share_failed = known("failed_scrapes").flatten().unwrap() / known("scrapes").flatten().unwrap();
    assert_near(summary["up"].as_f64().unwrap(), 1.0 - share_failed, 1e-9);
}

#[tokio::test]
async fn vllm_counts_are_exact_and_percentiles_are_near_the_clients() {
    let (_data, server) = serve(&VLLM);
    let around = |truth: &Value, hours: i64| {
        let hour = truth["first_ms"].as_i64().unwrap() / 3_600_000;
        format!("from={}&to={}", (hour - hours) * 3600, (hour + 1 + hours) * 3600)
    };
    let mut errors = ["each recording's own range", "the default hour", "3 hours", "2 days"]
        .map(|range| (range, Vec::new()));
    for name in VLLM {
        let truth = truth(name);
        assert_counts(&server, name, &truth).await;
        let ranges = [whole_range(&truth), String::new(), around(&truth, 1), around(&truth, 24)];
        for (range, (_, errors)) in ranges.iter().zip(&mut errors) {
            let summary = server.json(&format!("/api/v1/endpoints/{name}/summary?{range}")).await;
            for percentile in ["ttft_p50", "ttft_p95", "ttft_p99", "e2e_p50", "e2e_p95", "e2e_p99"] {
                let ours = |suffix: &str| summary[format!("{percentile}{suffix}")].as_f64().unwrap();
                let client = truth["client"][format!("{percentile}_s")].as_f64().unwrap();
                let network = 0.02;
                assert!(
                    ours("_low_s") - network <= client && client <= ours("_high_s") + network,
                    "{name} {percentile}"
                );
                errors.push((ours("_s") / client - 1.0).abs());
            }
        }
    }
    for (range, errors) in errors {
        let mean = errors.iter().sum::<f64>() / errors.len() as f64;
        println!("mean error of {} percentiles over {range}: {:.1}%", errors.len(), mean * 100.0);
        assert!(mean <= 0.055, "{range}: {mean}");
    }
}

#[tokio::test]
async fn queue_time_ttft_and_end_to_end_latency_never_contradict_each_other() {
    let (_data, server) = serve(&VLLM);
    for name in VLLM {
        let route = |route: &str| format!("/api/v1/endpoints/{name}/{route}");
        let summary = server.json(&route("summary")).await;
        // One step for all of it has only one sum to go by, so its estimates are the roughest.
        let one_step = csv_rows(&server.text(&route("export.csv?step=360d")).await);
        for percentile in ["p50", "p95", "p99"] {
            let columns = ["queue_time", "ttft", "e2e"].map(|latency| format!("{latency}_{percentile}_s"));
            let refined = columns.each_ref().map(|column| summary[column].as_f64().unwrap());
            let rough = columns.each_ref().map(|column| numbers(&one_step, column)[0]);
            assert!(refined.is_sorted() && rough.is_sorted(), "{name} {percentile}: {refined:?} {rough:?}");
            for column in &columns {
                let alone = server.json(&route(&format!("summary?columns={column}"))).await;
                assert_eq!(alone[column], summary[column], "{name}: {column} when it is asked for alone");
            }
        }
    }
}

#[tokio::test]
async fn sglang_counts_are_exact_before_and_across_its_restart() {
    let (_data, server) = serve(&[SGLANG]);
    let mut truth = truth(SGLANG);
    // Output tokens follow the counter that moves at every step.
    truth.as_object_mut().unwrap().remove("output_tokens");
    assert_counts(&server, SGLANG, &truth).await;

    let before = server.json(&format!("/api/v1/endpoints/{SGLANG}/summary?to={}", truth["restart_ms"])).await;
    for column in ["requests_completed", "prompt_tokens", "cached_tokens", "preemptions"] {
        assert_eq!(before[column], truth["before_restart"][column], "{column}");
    }
    assert_eq!(before["prefill_tokens"], 286_134 - 182_079);
    assert_near(before["cache_hit_ratio"].as_f64().unwrap(), 0.64, 0.005);
}

#[tokio::test]
async fn llamacpp_counts_are_exact_and_what_it_lacks_is_null() {
    let (_data, server) = serve(&["llamacpp"]);
    let mut truth = truth("llamacpp");
    // Its prompt counter leaves out cached tokens, which it does not count.
    let prefill_tokens = truth["prompt_tokens"].take();
    assert_counts(&server, "llamacpp", &truth).await;

    let summary = server.json("/api/v1/endpoints/llamacpp/summary").await;
    assert_eq!(summary["prefill_tokens"], prefill_tokens);
    assert!(summary["tpot_mean_s"].is_f64() && summary["tpot_p95_s"].is_null());
}

#[tokio::test]
async fn llamacpp_tokens_are_drawn_when_they_were_generated() {
    let (_data, server) = serve(&["llamacpp"]);
    let file = std::path::Path::new(&recording_path("llamacpp")).with_file_name("requests.csv");
    let requests = csv_rows(&std::fs::read_to_string(file).unwrap());
    // The client's view: each request's tokens are spread evenly from its first token to its end.
    let generated = |from_ms: f64, to_ms: f64| -> f64 {
        let of_request = |request: &super::CsvRow| {
            let [first, end, tokens] =
                ["first_token_ms", "end_ms", "output_tokens"].map(|name| request[name].parse::<f64>().ok());
            Some(tokens? * (end?.min(to_ms) - first?.max(from_ms)).max(0.0) / (end? - first?).max(1.0))
        };
        requests.iter().filter_map(of_request).sum()
    };
    let route = format!("/api/v1/endpoints/llamacpp/export.csv?step=2s&{}", whole_range(&truth("llamacpp")));
    let rows = csv_rows(&server.text(&route).await);
    let scraped: Vec<f64> =
        crate::support::scrapes("llamacpp").iter().map(|scrape| scrape.t_ms as f64).collect();
    let (mut total, mut drawn_error, mut counted_error) = (0.0, 0.0, 0.0);
    for row in rows.iter().filter(|row| !row["output_tokens"].is_empty()) {
        let step_ms = row["time"].parse::<jiff::Timestamp>().unwrap().as_millisecond() as f64;
        let scrape = scraped.partition_point(|time| *time < step_ms);
        let (from_ms, to_ms) = (scraped[scrape - 1], scraped[scrape]);
        let (expected, cell) = (generated(from_ms, to_ms), |name: &str| row[name].parse::<f64>().unwrap());
        total += expected;
        drawn_error += (cell("output_tokens_per_s") * (to_ms - from_ms) / 1000.0 - expected).abs();
        counted_error += (cell("output_tokens") - expected).abs();
    }
    println!(
        "off by {:.0}% as drawn, and {:.0}% as counted",
        100.0 * drawn_error / total,
        100.0 * counted_error / total
    );
    assert!(drawn_error < 0.3 * total && drawn_error < counted_error / 2.5);
}
