//! Constructed recordings whose every figure is easy to work out by hand.

use std::path::Path;

use serde_json::Value;

use crate::support::{Scrape, Server, run_ok, write_recording};

pub const MINUTE: i64 = 60_000;
pub const HOUR: i64 = 60 * MINUTE;

pub fn unix_ms(time: &str) -> i64 {
    time.parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

/// A scrape just before each multiple of `every`, so that the time it stands for lies within one hour.
pub fn moments(from: i64, to: i64, every: i64) -> impl Iterator<Item = i64> {
    (from..=to).step_by(every as usize).map(|moment| moment - 1)
}

pub fn answer(t_ms: i64, body: String) -> Scrape {
    Scrape { t_ms, status: 200, content_type: Some("text/plain".to_owned()), body }
}

/// A vLLM replica that has been busy in so many intervals. Each had 10 requests, with 1,000 prompt tokens,
/// 400 of them cached, and 250 output tokens. `replica` makes the replies of two replicas differ.
pub fn engine(model: &str, replica: u64, busy_intervals: u64) -> String {
    let labels = format!(r#"engine="0",model_name="{model}""#);
    format!(
        "process_start_time_seconds {replica}\n\
         vllm:num_requests_running{{{labels}}} 0\n\
         vllm:num_requests_waiting{{{labels}}} 0\n\
         vllm:prompt_tokens_total{{{labels}}} {}\n\
         vllm:prompt_tokens_cached_total{{{labels}}} {}\n\
         vllm:generation_tokens_total{{{labels}}} {}\n\
         vllm:request_success_total{{{labels},finished_reason=\"stop\"}} {}\n",
        busy_intervals * 1000,
        busy_intervals * 400,
        busy_intervals * 250,
        busy_intervals * 10,
    )
}

/// A replica that is scraped at these moments, and is busy in the intervals that `is_busy` picks by their end.
pub fn replica(
    model: &str,
    number: u64,
    moments: impl Iterator<Item = i64>,
    is_busy: impl Fn(i64) -> bool,
) -> Vec<Scrape> {
    let mut busy_intervals = 0;
    let scrape = |at| {
        busy_intervals += u64::from(is_busy(at));
        answer(at, engine(model, number, busy_intervals))
    };
    moments.map(scrape).collect()
}

/// A DCGM exporter whose GPUs each draw 500 W.
pub fn exporter(host: &str, uuids: &[&str], moments: impl Iterator<Item = i64>) -> Vec<Scrape> {
    let of_gpu = |name: &str, value: u32| -> String {
        let line = |(index, uuid)| {
            format!("{name}{{gpu=\"{index}\",UUID=\"GPU-{uuid}\",Hostname=\"{host}\"}} {value}\n")
        };
        uuids.iter().enumerate().map(line).collect()
    };
    let body = of_gpu("DCGM_FI_DEV_GPU_UTIL", 50) + &of_gpu("DCGM_FI_DEV_POWER_USAGE", 500);
    moments.map(|at| answer(at, body.clone())).collect()
}

pub fn import(data: &Path, endpoint: &str, recordings: &[Vec<Scrape>]) {
    let folder = tempfile::tempdir().unwrap();
    let write = |(number, scrapes): (usize, &Vec<Scrape>)| {
        let path = folder.path().join(format!("target-{number}.jsonl"));
        write_recording(&path, scrapes);
        path.to_str().unwrap().to_owned()
    };
    let files: Vec<String> = recordings.iter().enumerate().map(write).collect();
    run_ok(
        data,
        &["import", endpoint].into_iter().chain(files.iter().map(String::as_str)).collect::<Vec<_>>(),
    );
}

/// The status and the body of the reply.
pub async fn put(server: &Server, endpoint: &str, change: Value) -> (u16, Value) {
    let request = server.client.put(format!("{}/api/v1/endpoints/{endpoint}", server.url));
    let response = request.json(&change).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

pub async fn put_ok(server: &Server, endpoint: &str, change: Value) {
    let (status, body) = put(server, endpoint, change).await;
    assert_eq!(status, 200, "{body}");
}

pub async fn usage_rows(server: &Server, query: &str) -> Vec<Value> {
    server.json(&format!("/api/v1/usage?{query}")).await["rows"].as_array().unwrap().clone()
}

#[track_caller]
pub fn row<'a>(rows: &'a [Value], key: &str, name: &str) -> &'a Value {
    rows.iter()
        .find(|row| row[key] == name)
        .unwrap_or_else(|| panic!("there is no {key} {name} in {rows:#?}"))
}

pub fn sum(rows: &[Value], column: &str) -> f64 {
    rows.iter().filter_map(|row| row[column].as_f64()).sum()
}

/// Each figure must be right to half a cent.
#[track_caller]
pub fn assert_figures(row: &Value, expected: &[(&str, f64)]) {
    for (column, figure) in expected {
        let is_right = row[column].as_f64().is_some_and(|found| (found - figure).abs() < 0.005);
        assert!(is_right, "{column} is {}, and should be {figure}, in {row:#}", row[column]);
    }
}
