//! Every panel of the Activity view, in its order. A new panel is one entry here.

use std::sync::LazyLock;

use super::Colour::{Amber, Grey, Indigo, Pink, Red, Sky, Teal};
use super::panel::{Form, Panel, Trace, When};
use crate::query::Column;
use crate::signal::Signal;
use crate::text::Unit;

pub struct Section {
    /// The section's name in the page's anchors.
    pub id: &'static str,
    pub title: &'static str,
    pub panels: Vec<Panel>,
}

pub static SECTIONS: LazyLock<Vec<Section>> = LazyLock::new(|| {
    let section = |id, title, panels| Section { id, title, panels };
    vec![
        section("latency", "Latency", latency()),
        section("throughput", "Throughput", throughput()),
        section("load", "Request load", load()),
        section("cache", "Cache", cache()),
        section("kv_transfers", "KV transfers", kv_transfers()),
        section("speculation", "Speculation", speculation()),
        section("shape", "Request shape", shape()),
        section("models", "Models", models()),
        section("host", "Host", host()),
        section("gpus", "GPUs", gpus()),
    ]
});

/// The panels of the first screen, which show latency, throughput and the queue. Of each group, the
/// first one that the endpoint's sources can fill is shown.
pub const OVERVIEW: [&[&str]; 3] = [&["ttft", "e2e"], &["requests", "tokens"], &["load"]];

#[rustfmt::skip]
fn latency() -> Vec<Panel> {
    vec![
        Panel::new("ttft", "Time to first token",
            "Time to first token (TTFT) runs from a request's arrival to its first output token, so it is the wait in the queue plus the time to read the prompt.")
            .percentiles(),
        Panel::new("itl", "Inter-token latency",
            "Inter-token latency (ITL) is the time between one piece of output and the next, which decides how smooth streaming feels.")
            .percentiles(),
        Panel::new("e2e", "End-to-end latency",
            "From a request's arrival to its last token, so it also grows with the length of the answer.")
            .percentiles(),
        Panel::new("queue_time", "Queue time",
            "How long requests waited before the engine began work on them.")
            .percentiles(),
        Panel::new("tpot", "Time per output token",
            "Each request's decode time divided by its tokens after the first.")
            .percentiles(),
        Panel::new("time_split", "Where the time goes",
            "Mean end-to-end latency, split into waiting, reading the prompt and writing the answer.")
            .when(When::with("e2e_mean_s"))
            .draws(Form::StackedMeans, [
                Trace::new("Queue", Amber, "queue_time_mean_s"),
                Trace::new("Prefill", Pink, "prefill_time_mean_s"),
                Trace::new("Prefill", Pink, "ttft_mean_s").minus("queue_time_mean_s")
                    .when(When::without(&["prefill_time_mean_s"])),
                Trace::new("Queue and prefill", Pink, "ttft_mean_s")
                    .when(When::without(&["queue_time_mean_s", "prefill_time_mean_s"])),
                Trace::new("Decode", Indigo, "decode_time_mean_s"),
                Trace::new("Decode", Indigo, "e2e_mean_s").minus("ttft_mean_s")
                    .when(When::without(&["decode_time_mean_s"])),
                Trace::new("Serving", Indigo, "e2e_mean_s").minus("queue_time_mean_s")
                    .when(When::without(&["ttft_mean_s", "decode_time_mean_s"])),
            ]),
    ]
}

#[rustfmt::skip]
fn throughput() -> Vec<Panel> {
    vec![
        Panel::new("requests", "Requests per second",
            "While more requests arrive than complete, a queue is building.")
            .lines([Trace::new("Arriving", Indigo, "qps"), Trace::new("Completing", Teal, "completed_per_s")]),
        Panel::new("tokens", "Token throughput",
            "Decode is output; prefill is prompt that was computed; cache hit is prompt that did not have to be. Tokens of abandoned requests are included.")
            .lines([
                Trace::new("Decode", Indigo, "output_tokens_per_s"),
                Trace::new("Prefill", Pink, "prefill_tokens_per_s"),
                Trace::new("Prompt", Pink, "prompt_tokens_per_s").when(When::without(&["prefill_tokens"])),
                Trace::new("Cache hit", Teal, "cached_tokens_per_s"),
                Trace::new("Decode, engine-reported", Grey, "reported_output_tokens_per_s").dashed(),
            ]),
    ]
}

#[rustfmt::skip]
fn load() -> Vec<Panel> {
    vec![
        Panel::new("load", "Running and queued",
            "Requests being worked on, and requests waiting for a slot or for memory.")
            .summary("the longest queue was {}", "queued_max")
            .lines([
                Trace::new("Running", Indigo, "running"),
                Trace::new("Queued", Amber, "queued"),
                Trace::new("Queued on the fullest rank", Grey, "fullest_rank_queued").dashed().when(When::used()),
                Trace::new("Paused", Pink, "paused"),
            ]),
        Panel::new("concurrency", "Provisioned concurrency",
            "How many requests the platform has made room for at once.")
            .when(When::available())
            .line("Provisioned", "provisioned_concurrency"),
        Panel::new("errors", "Errors",
            "Replies that failed through the server's fault (5xx) or the client's (4xx).")
            .draws(Form::Bars, [
                Trace::new("5xx", Red, "requests_5xx"),
                Trace::new("4xx", Amber, "requests_4xx"),
                Trace::new("Cancelled", Grey, "requests_cancelled").when(When::used()),
            ]),
        Panel::new("idle", "Idle share",
            "The share of the time in which the engine had nothing to do.")
            .when(When::available())
            .line("Idle", "idle_ratio"),
        Panel::new("tool_parses", "Tool-call parsing",
            "What came of reading tool calls out of the model's output.")
            .when(When::available())
            .draws(Form::Bars, [
                Trace::new("Successful", Teal, "tool_parses_successful"),
                Trace::new("Malformed", Red, "tool_parses_malformed"),
                Trace::new("Unrecognized", Amber, "tool_parses_unrecognized"),
                Trace::new("Skipped", Grey, "tool_parses_skipped"),
            ]),
    ]
}

#[rustfmt::skip]
fn cache() -> Vec<Panel> {
    vec![
        Panel::new("kv_cache", "KV cache usage",
            "How full the memory for requests' context is; near 100%, requests queue or are preempted.")
            .summary("holds {}", "kv_cache_capacity_tokens")
            .summary("{}", "kv_cache_bytes")
            .lines([
                Trace::new("Mean", Indigo, "kv_cache_usage"),
                Trace::new("Peak", Grey, "kv_cache_usage_max").dashed(),
                Trace::new("Fullest rank", Amber, "fullest_rank_kv_cache_usage"),
            ]),
        Panel::new("kv_cache_bytes", "KV cache size",
            "The memory that holds requests' context.")
            .when(When::without(&["kv_cache_usage"]))
            .line("Size", "kv_cache_bytes"),
        Panel::new("preemptions", "Preemptions",
            "Requests put back in the queue for lack of KV cache, which SGLang calls retractions.")
            .draws(Form::Bars, [Trace::new("Preempted", Amber, "preemptions")]),
        Panel::new("retracted", "Retracted requests",
            "The engine's own gauge of the requests that it lately put back in the queue.")
            .when(When::used())
            .line("Engine-reported", "reported_retracted"),
        Panel::new("cache_hit", "Prefix cache hit rate",
            "The share of prompt tokens that were found in the cache instead of being computed.")
            .lines([
                Trace::new("Hit rate", Teal, "cache_hit_ratio").when(When::with("cached_tokens")),
                Trace::new("Engine-reported", Grey, "reported_cache_hit_ratio").dashed(),
            ]),
        Panel::new("cache_sources", "Cached tokens by source",
            "Where cached prompt tokens came from; the further from the GPU, the slower they load.")
            .when(When::used())
            .draws(Form::Stacked, [
                Trace::new("Device", Teal, "cached_tokens_device_per_s"),
                Trace::new("Host", Sky, "cached_tokens_host_per_s"),
                Trace::new("Storage", Amber, "cached_tokens_storage_per_s"),
            ]),
    ]
}

#[rustfmt::skip]
fn kv_transfers() -> Vec<Panel> {
    vec![
        Panel::new("kv_transfers", "KV transfers",
            "Transfers of KV cache from prefill to decode servers; an expired one was never fetched.")
            .when(When::available())
            .summary("{} moved", "kv_transfer_bytes")
            .draws(Form::Bars, [
                Trace::new("Completed", Teal, "kv_transfer_time_count"),
                Trace::new("Failed", Red, "kv_transfers_failed"),
                Trace::new("Expired", Amber, "kv_transfers_expired").when(When::used()),
            ]),
        Panel::new("kv_transfer_time", "KV transfer time",
            "How long one transfer took, which is part of the time to first token.")
            .when(When::available())
            .percentiles(),
    ]
}

#[rustfmt::skip]
fn speculation() -> Vec<Panel> {
    vec![
        Panel::new("speculation", "Draft tokens accepted per step",
            "Tokens gained at each step over plain decoding; under about 0.3, drafting seldom pays.")
            .when(When::used())
            .line("Accepted", "spec_accepted_per_step"),
        Panel::new("spec_acceptance", "Acceptance rate",
            "The share of drafted tokens that the model kept.")
            .when(When::used())
            .line("Accepted", "spec_acceptance_ratio"),
    ]
}

#[rustfmt::skip]
fn shape() -> Vec<Panel> {
    vec![
        Panel::new("prompt_length", "Prompt length",
            "Tokens in each prompt, cached ones included.")
            .when(When::available())
            .percentiles(),
        Panel::new("uncached_prompt_length", "Uncached prompt length",
            "The tokens of each prompt that had to be computed, which is what prefill time follows.")
            .when(When::available())
            .percentiles(),
        Panel::new("output_length", "Output length",
            "Tokens in each answer, which is what decode time follows.")
            .when(When::available())
            .percentiles(),
        Panel::new("finish_reasons", "Finish reasons",
            "Why requests ended, in the engine's words; \"length\" means that the answer was cut off.")
            .when(When::available())
            .draws(Form::BarsOfParts(Signal::FinishReasons, "finished_"), []),
    ]
}

#[rustfmt::skip]
fn models() -> Vec<Panel> {
    vec![
        Panel::new("loaded_models", "Loaded models",
            "Models that are in memory and can answer without being loaded first.")
            .when(When::available())
            .line("Loaded", "loaded_models"),
        Panel::new("model_memory", "Memory of loaded models",
            "What does not fit in GPU memory runs on the CPU, which is much slower.")
            .when(When::available())
            .lines([Trace::new("In all", Indigo, "model_memory_bytes"), Trace::new("On the GPU", Teal, "model_gpu_memory_bytes")]),
        Panel::new("model_loads", "Loads and evictions",
            "A request for a model that is not loaded waits for it. Frequent loads mean that models compete for memory, or expire too soon.")
            .when(When::available())
            .draws(Form::Bars, [Trace::new("Loads", Indigo, "model_loads"), Trace::new("Evictions", Amber, "model_evictions")]),
    ]
}

#[rustfmt::skip]
fn host() -> Vec<Panel> {
    vec![
        Panel::new("cpu", "CPU",
            "The share of the processors that is in use; a busy CPU can keep a GPU waiting.")
            .when(When::available())
            .summary("{} on average", "cpu_cores")
            .line("In use", "cpu_usage"),
        Panel::new("cpu_cores", "CPU",
            "Processor cores in use, by the engine's own process where no host or container is measured.")
            .when(When::without(&["cpu_usage"]).explained())
            .line("In use", "cpu_cores"),
        Panel::new("memory", "Memory",
            "The share of main memory that is in use.")
            .when(When::available())
            .summary("{} on average", "memory_bytes")
            .line("In use", "memory_usage"),
        Panel::new("memory_bytes", "Memory",
            "Main memory in use, by the engine's own process where no host or container is measured.")
            .when(When::without(&["memory_usage"]).explained())
            .line("In use", "memory_bytes"),
        Panel::new("replicas", "Replicas up",
            "Replicas that answered their scrapes; a fraction means that one came or went within the step.")
            .when(When::available())
            .line("Up", "replicas"),
    ]
}

#[rustfmt::skip]
fn gpus() -> Vec<Panel> {
    vec![
        Panel::new("gpu_utilization", "GPU utilisation",
            "The share of the time in which a kernel ran; 100% does not mean that there is no headroom.")
            .per_gpu("gpu_utilization"),
        Panel::new("gpu_memory", "GPU memory",
            "Most engines reserve this at start, so KV cache usage says more about how full they are.")
            .when(When::available())
            .summary("the GPUs use {} together", "gpu_memory_bytes")
            .per_gpu("gpu_memory_usage"),
        Panel::new("gpu_memory_bytes", "GPU memory",
            "Most engines reserve this at start, so KV cache usage says more about how full they are.")
            .when(When::without(&["gpu_memory_usage"]).explained())
            .per_gpu("gpu_memory_bytes"),
        Panel::new("gpu_temperature", "GPU temperature",
            "A GPU that gets too hot lowers its clock.")
            .summary("the highest was {}", "gpu_temperature_max_c")
            .per_gpu("gpu_temperature_c"),
        Panel::new("gpu_power", "GPU power",
            "What each board draws.")
            .summary("the GPUs draw {} together", "gpu_power_w")
            .per_gpu("gpu_power_w"),
        Panel::new("gpu_clock", "GPU clock",
            "A clock that drops under load means throttling, and one slow GPU holds back its whole replica.")
            .per_gpu("gpu_clock_mhz"),
        Panel::new("efficiency", "Output tokens per joule",
            "Output tokens for each joule that the GPUs draw; fuller batches raise it.")
            .when(When::available())
            .line("Output", "output_tokens_per_joule"),
        Panel::new("gpu_tensor_activity", "Tensor core activity",
            "The share of the cycles in which the tensor cores worked; it is high in prefill and low in decode.")
            .when(When::available())
            .per_gpu("gpu_tensor_activity"),
        Panel::new("gpu_memory_activity", "GPU memory activity",
            "The share of the cycles in which memory was read or written, which is what limits decode.")
            .when(When::available())
            .per_gpu("gpu_memory_activity"),
        Panel::new("estimated_flops", "Estimated FLOP a second, per GPU",
            "What the engine calculates from the model's shape while it works; compare it with the GPU's dense peak.")
            .when(When::available())
            .line("Estimate", "estimated_flops_per_gpu_per_s"),
        Panel::new("estimated_bandwidth", "Estimated memory traffic a second, per GPU",
            "What the engine calculates from the model's shape while it works; compare it with the GPU's bandwidth.")
            .when(When::available())
            .line("Estimate", "estimated_bytes_per_gpu_per_s"),
        Panel::new("gpu_throttling", "GPU throttling",
            "The share of the time for which the worst GPU was slowed; a power cap at full load is ordinary.")
            .when(When::available())
            .lines([
                Trace::new("Thermal", Red, "gpu_throttled_thermal"),
                Trace::new("Hardware", Amber, "gpu_throttled_hardware"),
                Trace::new("Power cap", Sky, "gpu_throttled_power_cap"),
            ]),
        Panel::new("gpu_faults", "GPU faults",
            "Driver errors (XID) and memory errors (ECC); an uncorrected one calls for draining the node.")
            .when(When::available())
            .summary("the last driver error was XID {}", "gpu_last_xid")
            .draws(Form::Bars, [
                Trace::new("XID", Red, "gpu_xid_events"),
                Trace::new("ECC uncorrected", Amber, "gpu_ecc_uncorrected"),
                Trace::new("ECC corrected", Grey, "gpu_ecc_corrected"),
            ]),
    ]
}

/// The panel of a series that the config file asks for, under the unit written there.
pub fn custom_panel(name: &str, typed_unit: &str) -> Option<Panel> {
    let id = format!("custom_{name}");
    let (unit, unit_name) = match typed_unit.trim().to_lowercase().as_str() {
        "s" | "second" | "seconds" => (Unit::Seconds, ""),
        "ratio" | "share" => (Unit::Ratio, ""),
        "b" | "byte" | "bytes" => (Unit::Bytes, ""),
        _ => (Unit::Number, typed_unit.trim()),
    };
    let gauge = Trace::of(if unit_name.is_empty() { "Mean" } else { unit_name }, Indigo, Column::find(&id)?);
    let rate =
        Trace::of(format!("{unit_name} per second").trim(), Indigo, Column::find(&format!("{id}_per_s"))?);
    let panel = Panel::new(&id, name, "A series that the target's settings ask for.");
    Some(Panel { unit, ..panel.draws(Form::Custom, [rate, gauge]) })
}
