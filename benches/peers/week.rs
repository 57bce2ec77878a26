//! A busy week in inferscope and in VictoriaMetrics: its size, and the Activity view's data from it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use inferscope::signal::{Millis, TimeRange};
use inferscope::store::DATABASE_FILE;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::history::{ENDPOINT, Histories, History};
use crate::program::Program;
use crate::report::{MIB, Report, median_ms};
use crate::traffic::{BusyReplica, INTERVAL, recorded_bodies};

const DAYS: f64 = 7.0;

/// Each range, its default step, and how many times faster we aim to be.
const VIEWS: [(Millis, Millis, f64); 3] = [
    (Millis::HOUR, Millis::seconds(10), 8.0),
    (Millis::DAY, Millis::minutes(5), 15.0),
    (Millis::days(7), Millis::minutes(30), 30.0),
];

/// Each gives p50, p95 and p99.
const LATENCIES: [(&str, &str); 5] = [
    ("ttft", "time_to_first_token_seconds"),
    ("itl", "inter_token_latency_seconds"),
    ("tpot", "request_time_per_output_token_seconds"),
    ("e2e", "e2e_request_latency_seconds"),
    ("queue_time", "request_queue_time_seconds"),
];

/// Our columns and the query that gives the same. MetricsQL takes a missing window to be the step.
const LINES: [(&str, &str); 12] = [
    ("qps", "sum(rate(vllm:request_render_duration_seconds_count))"),
    ("completed_per_s", "sum(rate(vllm:request_success_total))"),
    ("prefill_tokens_per_s", "sum(rate(vllm:prompt_tokens_by_source_total{source='local_compute'}))"),
    ("cached_tokens_per_s", "sum(rate(vllm:prompt_tokens_cached_total))"),
    ("output_tokens_per_s", "sum(rate(vllm:generation_tokens_total))"),
    ("running", "sum(avg_over_time(vllm:num_requests_running))"),
    ("queued", "sum(avg_over_time(vllm:num_requests_waiting))"),
    ("requests_4xx,requests_5xx", "sum(increase(http_requests_total{method='POST'})) by (status)"),
    ("kv_cache_usage", "avg(avg_over_time(vllm:kv_cache_usage_perc))"),
    ("preemptions", "sum(increase(vllm:num_preemptions_total))"),
    ("cache_hit_ratio", "sum(rate(vllm:prompt_tokens_cached_total)) / sum(rate(vllm:prompt_tokens_total))"),
    ("cpu_cores", "sum(rate(process_cpu_seconds_total))"),
];

pub async fn run(report: &mut Report, histories: &Histories) -> Result<()> {
    let (our_data, their_data) = (histories.folder(History::Week).await?, TempDir::new()?);
    let our_size = std::fs::metadata(our_data.join(DATABASE_FILE))?.len() as f64 / MIB / DAYS;
    let ours = Program::inferscope(&our_data, &[]).await?;
    let theirs = Program::victoria_metrics(their_data.path(), None).await?;
    import(&theirs, histories).await?;
    report.note(
        "Requests a second of the busy replica, on average",
        "",
        check_totals(&ours, &theirs, histories).await?,
    );

    let their_size = theirs.metric("vm_data_size_bytes").await? / MIB / DAYS;
    let work = "Disk per busy replica-day at 5 s, all tiers";
    report.ratio(work, "MiB", our_size, &[("VictoriaMetrics", their_size)], 4.0);

    for (length, step, times) in VIEWS {
        // Each round moves by a step, so that no cache can answer it.
        let range = |round| {
            let to = histories.end.ceil(step) - step * round;
            TimeRange::new(to - length, to)
        };
        let our_ms = median_ms(async |round| our_view(&ours, range(round), step).await).await?;
        let their_ms = median_ms(async |round| their_view(&theirs, range(round), step).await).await?;
        let work = format!("The Activity view's data for {length}, uncached");
        report.ratio(&work, "ms", our_ms, &[("VictoriaMetrics", their_ms)], times);
    }
    Ok(())
}

/// The same samples that we were given, merged as tightly as VictoriaMetrics can.
async fn import(victoria: &Program, histories: &Histories) -> Result<()> {
    let mut replica = BusyReplica::new(&recorded_bodies()?, 0)?;
    let scrapes: Vec<_> = histories.scrapes(History::Week).collect();
    for scrapes in scrapes.chunks((Millis::hours(6).0 / INTERVAL.0) as usize) {
        let mut values = vec![Vec::new(); replica.series.len()];
        for (at, spacing) in scrapes {
            replica.advance(*at, *spacing)?;
            values.iter_mut().zip(&replica.series).for_each(|(values, series)| values.push(series.value));
        }
        let times = json!(scrapes.iter().map(|(at, _)| at.0).collect::<Vec<_>>()).to_string();
        let mut lines = String::new();
        for (series, values) in replica.series.iter().zip(&values) {
            let (metric, values) = (labels(&series.text), serde_json::to_string(values)?);
            lines += &format!("{{\"metric\":{metric},\"values\":{values},\"timestamps\":{times}}}\n");
        }
        victoria.post("/api/v1/import", lines.into_bytes()).await?;
    }
    for action in ["force_flush", "force_merge"] {
        victoria.get(&format!("/internal/{action}"), &[]).await?;
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
    while victoria.metric("vm_active_force_merges").await? + victoria.metric("vm_active_merges").await? > 0.0
    {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

/// VictoriaMetrics drops a series of over 30 labels, and `cache_config_info` may have more.
fn labels(series: &str) -> Value {
    let (name, labels) = series.split_once('{').unwrap_or((series, ""));
    let pairs = labels.trim_end_matches("\"}").split("\",").filter_map(|pair| pair.split_once("=\""));
    let all = [("__name__", name)].into_iter().chain(pairs.take(29));
    all.map(|(name, value)| (name.to_owned(), json!(value))).collect::<Map<_, _>>().into()
}

/// Both must hold the same week. Gives its mean requests a second.
async fn check_totals(ours: &Program, theirs: &Program, histories: &Histories) -> Result<f64> {
    let path = format!("/api/v1/endpoints/{ENDPOINT}/summary");
    let summary: Value = ours.get(&path, &[("from", "now-8d".to_owned())]).await?.json().await?;
    let counter = "vllm:generation_tokens_total[8d]";
    let query = format!("max_over_time({counter}) - min_over_time({counter})");
    let query = [("query", query), ("time", histories.end.to_string())];
    let reply: Value = theirs.get("/api/v1/query", &query).await?.json().await?;
    let our_tokens = summary["output_tokens"].to_string();
    ensure!(
        reply["data"]["result"][0]["value"][1] == our_tokens,
        "we hold {our_tokens} tokens, and they {reply}"
    );
    summary["completed_per_s"].as_f64().context("no requests were stored")
}

async fn our_view(program: &Program, range: TimeRange, step: Millis) -> Result<()> {
    let percentiles = LATENCIES.map(|(name, _)| format!("{name}_p50_s,{name}_p95_s,{name}_p99_s"));
    let columns = format!("{},{}", percentiles.join(","), LINES.map(|(columns, _)| columns).join(","));
    let (from, to) = (range.from.to_string(), range.to.to_string());
    let query = [("from", from), ("to", to), ("step", step.to_string()), ("columns", columns)];
    program.get(&format!("/api/v1/endpoints/{ENDPOINT}/series"), &query).await?.bytes().await?;
    Ok(())
}

async fn their_view(program: &Program, range: TimeRange, step: Millis) -> Result<()> {
    let percentiles = LATENCIES.map(|(_, name)| {
        format!("histogram_quantiles('p', 0.5, 0.95, 0.99, sum(increase(vllm:{name}_bucket)) by (le))")
    });
    for query in percentiles.into_iter().chain(LINES.map(|(_, query)| query.to_owned())) {
        let (start, end) = ((range.from + step).to_string(), range.to.to_string());
        let query = [
            ("query", query),
            ("start", start),
            ("end", end),
            ("step", step.to_string()),
            ("nocache", "1".to_owned()),
        ];
        let reply = program.get("/api/v1/query_range", &query).await?.bytes().await?;
        ensure!(reply.len() > 1000, "{query:?} gave {reply:?}");
    }
    Ok(())
}
