//! Finds the slowest stretch of the range, and says where its time went.
//!
//! A burst too brief to be an incident still makes someone say "it felt slow".

use std::ops::Range;

use crate::chart::{Tone, column, median};
use crate::query::{Group, Table};
use crate::signal::{Millis, Signal, TimeRange, Value};
use crate::text::Unit;
use crate::web::pages::banners::Banner;
use crate::web::pages::scope::Scope;

/// Slow is both this many times the usual time to the first token, and this much longer.
const SLOW_FACTOR: f64 = 5.0;
const SLOW_EXCESS_S: f64 = 0.5;
/// Fewer slow requests than this are an accident, such as one very long prompt.
const MIN_REQUESTS: f64 = 10.0;

pub fn explain(scope: &Scope<'_>, table: &Table) -> Option<Banner> {
    let whole = &table.groups[0];
    let means = whole.values(&column("ttft_mean_s"));
    let usual = median(&mut means.iter().flatten().copied().collect::<Vec<f64>>())?;
    let slow = slowest_stretch(whole, &means, (usual * SLOW_FACTOR).max(usual + SLOW_EXCESS_S))?;
    let during = whole.slice(slow.clone());
    let figure = |name| during.overall(&column(name));
    let mean = figure("ttft_mean_s").filter(|_| figure("ttft_count") >= Some(MIN_REQUESTS))?;

    // A first token is timed when it comes, so the wait began that much earlier.
    let waited = Millis::from_seconds_f64(means[slow.start].unwrap_or(0.0));
    let began = (table.edges[slow.start] - waited).floor(table.step).max(table.range().from);
    let range = TimeRange::new(began, table.edges[slow.end]);
    let first = table.edges.partition_point(|edge| *edge <= range.from).saturating_sub(1);
    let text = format!(
        "First tokens averaged {}, against a usual {}. {}",
        Unit::Seconds.format(mean),
        Unit::Seconds.format(usual),
        cause(&whole.slice(first..slow.end), mean).unwrap_or_default()
    );
    let margin = Millis(range.length().0 / 2).max(table.step * 2);
    let around =
        TimeRange::new((range.from - margin).floor(table.step), (range.to + margin).ceil(table.step));
    let is_closer = around.length() * 3 < table.range().length() * 2;
    let link = is_closer.then(|| ("Zoom in", scope.href(&scope.view.during(around))));
    Some(Banner {
        link,
        ..Banner::new(Tone::Info, format!("Slowest stretch: {}.", scope.shell.range(range)), text)
    })
}

/// The run of steps above `limit` in which requests waited longest in all. Empty steps break no run.
fn slowest_stretch(whole: &Group, means: &[Option<f64>], limit: f64) -> Option<Range<usize>> {
    let measured: Vec<(usize, bool)> =
        means.iter().enumerate().filter_map(|(step, mean)| Some((step, (*mean)? > limit))).collect();
    let runs = measured.chunk_by(|one, next| one.1 == next.1).filter(|run| run[0].1);
    let waiting = |run: &Range<usize>| -> f64 {
        let steps = whole.raw(Signal::Ttft).get(run.clone()).unwrap_or_default();
        steps.iter().flatten().filter_map(Value::as_histogram).filter_map(|step| step.sum).sum()
    };
    runs.map(|run| run[0].0..run[run.len() - 1].0 + 1)
        .max_by(|one, other| waiting(one).total_cmp(&waiting(other)))
}

/// Only what was measured is said.
fn cause(during: &Group, ttft_s: f64) -> Option<String> {
    let figure = |name| during.overall(&column(name));
    let queued = figure("queued_max")?;
    let waited = figure("queue_time_mean_s");
    if queued == 0.0 || waited.is_some_and(|waited| waited < ttft_s / 3.0) {
        let prompt =
            figure("uncached_prompt_length_mean_tokens").or_else(|| figure("prompt_length_mean_tokens"));
        let prompt = prompt.map(|tokens| format!(", of {} a request", Unit::Tokens.format(tokens.round())));
        return Some(format!(
            "Little of that was queueing, which points to prefill{}",
            prompt.unwrap_or_default()
        ));
    }
    let [queued, running] =
        [Some(queued), figure("running_max")].map(|count| Unit::Count.format_or_dash(count));
    let cache = figure("kv_cache_usage_max")
        .map(|usage| format!("; the KV cache peaked at {}", Unit::Ratio.format(usage)));
    Some(format!(
        "Requests queued: up to {queued} waited while at most {running} ran{}",
        cache.unwrap_or_default()
    ))
}
