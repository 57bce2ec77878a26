//! Databricks Model Serving. Whatever its name suggests, each value belongs to one minute.

use super::common::{MILLI, PERCENT};
use crate::dialect::Profile;
use crate::dialect::table::{Dialect, Gpu, Rule, counter, gauge, histogram, rule, signal, zero_with};
use crate::exposition::Labels;
use crate::signal::Millis;
use crate::signal::Signal::*;

pub static DIALECT: Dialect = Dialect {
    name: "databricks",
    title: "Databricks",
    recognises: Some(|sample| {
        matches!(
            &*sample.name,
            "provisioned_concurrent_requests_total"
                | "request_4xx_count_total"
                | "request_5xx_count_total"
                | "mem_usage_percentage"
                | "model_queue_time_ms_count"
        )
        // Any service might have this name, but a counter of that kind has no timestamp.
        || (sample.name == "request_count_total" && sample.measurement.timestamp.is_some())
    }),
    rules,
    hints: &[(&[GpuUtilization, GpuMemoryUsage], "Databricks reports GPUs only for a GPU workload type")],
    gpu,
    per_minute: true,
    if_not_found: Some(
        "check the serving endpoint's name, and note that Foundation Model endpoints have no metrics route",
    ),
    profile: Profile {
        publication_delay: Some(Millis::minutes(3)),
        has_own_timestamps: true,
        // Two scrapes a minute make sure that no minute is skipped.
        scrape_interval: Some(Millis::seconds(30)),
        ..Profile::GENERIC
    },
    ..Dialect::ENGINE
};

fn rules() -> Vec<Rule> {
    let share = |name| gauge(name).scaled(PERCENT).averaged();
    let none = || zero_with(gauge("request_count_total"));
    vec![
        rule(E2e, histogram("request_latency_ms").scaled(MILLI)),
        rule(QueueTime, histogram("model_queue_time_ms").scaled(MILLI)),
        // Databricks has one figure for both arrivals and completions.
        rule(RequestsArrived, counter("request_count_total")),
        rule(RequestsCompleted, counter("request_count_total")),
        rule(Requests4xx, counter("request_4xx_count_total")).or(none()),
        rule(Requests5xx, counter("request_5xx_count_total")).or(none()),
        rule(ErrorsAmongCompleted, signal(Requests4xx) + signal(Requests5xx)),
        rule(ProvisionedConcurrency, gauge("provisioned_concurrent_requests_total")),
        rule(CpuUsage, share("cpu_usage_percentage")),
        rule(MemoryUsage, share("mem_usage_percentage")),
        rule(GpuUtilization, share("gpu_usage_percentage")),
        rule(GpuMemoryUsage, share("gpu_memory_usage_percentage")).or(share("gpu_mem_usage_percentage")),
    ]
}

/// A GPU here is a slot and not one board, because its values are means over the replicas.
fn gpu(labels: &Labels<'_>) -> Option<Gpu> {
    let index = labels.get("gpu").trim_start_matches("gpu");
    Some(Gpu { board: format!("gpu{index}"), index: index.to_owned(), ..Gpu::default() })
}
