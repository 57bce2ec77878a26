//! Each recording gives the totals in its `truth.json`.

use inferscope::signal::Signal::{self, *};
use inferscope::signal::UnixMs;
use serde_json::Value;

use super::watch::{Watch, assert_near, reply};
use crate::support::{scrapes, truth};

fn replay(name: &str, is_forgetful: bool) -> Watch {
    let mut watch = Watch { is_forgetful, ..Watch::new() };
    for scrape in scrapes(name) {
        watch.observe(&reply(UnixMs(scrape.t_ms), scrape.status, &scrape.body));
    }
    watch.finish()
}

fn assert_totals(watch: &Watch, truth: &Value, keys: &[(&str, Signal)]) {
    for (key, signal) in keys {
        assert_eq!(watch.total(*signal), truth.get(key).expect(key).as_f64(), "{key}");
    }
}

fn assert_health_and_peaks(watch: &Watch, truth: &Value) {
    let up = watch.levels(Up);
    assert_eq!(truth["scrapes"], up.len());
    assert_eq!(truth["failed_scrapes"], up.iter().filter(|up| **up == 0.0).count());
    assert_eq!(watch.total(Restarts), truth["restarts"].as_f64());
    for (key, signal) in [("max_running", Running), ("max_queued", Queued)] {
        assert_eq!(watch.levels(signal).into_iter().reduce(f64::max), truth[key].as_f64(), "{key}");
    }
}

fn assert_vllm(name: &str, is_forgetful: bool) -> Watch {
    let (watch, truth) = (replay(name, is_forgetful), truth(name));
    assert_health_and_peaks(&watch, &truth);
    let counts = [
        ("requests_completed", RequestsCompleted),
        ("prompt_tokens", PromptTokens),
        ("cached_tokens", CachedTokens),
        ("output_tokens", OutputTokens),
        ("preemptions", Preemptions),
        ("drafts", SpecDrafts),
        ("draft_tokens", SpecDraftTokens),
        ("accepted_tokens", SpecAcceptedTokens),
        ("ttft_count", Ttft),
        ("e2e_count", E2e),
        ("itl_count", Itl),
        ("http_4xx", Requests4xx),
        ("http_5xx", Requests5xx),
    ];
    assert_totals(&watch, &truth, &counts);
    for (key, signal) in [("ttft_sum_s", Ttft), ("e2e_sum_s", E2e), ("itl_sum_s", Itl)] {
        assert_near(watch.sum(signal), truth[key].as_f64().unwrap(), 1e-6);
    }
    let [prompt, cached, prefill] = watch.totals([PromptTokens, CachedTokens, PrefillTokens]);
    assert_eq!(prompt, cached + prefill);
    watch
}

#[test]
fn vllm_is_exact_across_its_restart_and_one_of_ours_at_every_scrape() {
    assert_eq!(assert_vllm("vllm-overload", true).total(RequestsArrived), Some(121.0));
}

#[test]
fn vllm_without_an_arrival_counter_still_totals_what_the_client_sent() {
    assert_eq!(assert_vllm("vllm-speculative", false).total(RequestsArrived), Some(88.0));
}

#[test]
fn vllm_is_exact_through_a_stall_and_cancels() {
    // The client sent 81, of which 3 were refused before they were rendered.
    assert_eq!(assert_vllm("vllm-stall", false).total(RequestsArrived), Some(78.0));
}

#[test]
fn sglang_counts_each_rank_once_and_finds_its_restart_without_a_start_time() {
    let (mut watch, truth) = (replay("sglang-constructed", false), truth("sglang-constructed"));
    assert_health_and_peaks(&watch, &truth);
    let in_both = [
        ("requests_completed", RequestsCompleted),
        ("prompt_tokens", PromptTokens),
        ("cached_tokens", CachedTokens),
        ("preemptions", Preemptions),
    ];
    assert_totals(&watch, &truth, &in_both);
    let overall = [
        ("realtime_decode", OutputTokens),
        ("ttft_count", Ttft),
        ("itl_count", ItlPerToken),
        ("requests_arrived", RequestsArrived),
        ("requests_4xx", Requests4xx),
    ];
    assert_totals(&watch, &truth, &overall);
    assert_eq!(watch.totals([Requests5xx, PrefillTokens]), [0.0, 301_324.0 - 184_511.0]);

    watch.intervals.retain(|interval| interval.at.0 < truth["restart_ms"].as_i64().unwrap());
    assert_totals(&watch, &truth["before_restart"], &in_both);
    assert_eq!(watch.total(Restarts), Some(0.0));
}

#[test]
fn llamacpp_counts_its_prompt_counter_as_prefill() {
    let (watch, truth) = (replay("llamacpp", true), truth("llamacpp"));
    assert_health_and_peaks(&watch, &truth);
    let counts = [
        ("prompt_tokens", PrefillTokens),
        ("output_tokens", OutputTokens),
        ("cached_tokens", CachedTokens),
        ("requests_completed", RequestsCompleted),
        ("ttft_count", Ttft),
    ];
    assert_totals(&watch, &truth, &counts);
    assert_eq!(watch.total(PromptTokens), None);
}
