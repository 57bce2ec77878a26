//! Each engine's own traps, on constructed bodies.

use inferscope::signal::Signal::*;
use inferscope::signal::{Bucket, UnixMs};

use super::watch::{Watch, assert_near, capture, reply};

fn lifetime(name: &str) -> Watch {
    Watch::since_birth(&capture(&format!("{name}.constructed.prom")))
}

#[test]
fn vllm_adds_its_engines_and_counts_each_cache_hit_once() {
    let vllm = lifetime("vllm-0.31-dp2-lora");
    assert_eq!([Running, Queued, KvCacheUsage].map(|signal| vllm.level(signal)), [16.0, 3.0, 0.5].map(Some));
    assert_eq!(vllm.totals([PromptTokens, CachedTokens, PrefillTokens]), [58_000.0, 37_120.0, 20_880.0]);
    assert_eq!(
        vllm.totals([RequestsCompleted, Requests4xx, Requests5xx, Preemptions]),
        [100.0, 3.0, 1.0, 3.0]
    );
}

#[test]
fn vllm_weighs_cache_usage_by_capacity() {
    let engine = |id, blocks, usage| {
        format!(
            "vllm:kv_cache_usage_perc{{engine=\"{id}\",model_name=\"m\"}} {usage}\n\
             vllm:cache_config_info{{engine=\"{id}\",block_size=\"10\",num_gpu_blocks=\"{blocks}\"}} 1\n"
        )
    };
    let watch = Watch::of([engine(0, 300, 1.0) + &engine(1, 100, 0.0)]);
    assert_eq!((watch.level(KvCacheUsage), watch.level(KvCacheCapacityTokens)), (Some(0.75), Some(4000.0)));
}

#[test]
fn vllm_hits_are_blocks_where_the_help_line_says_so() {
    for (unit, expected) in [("blocks", 160.0), ("tokens", 10.0)] {
        let body = format!(
            "# HELP vllm:gpu_prefix_cache_hits_total Hits, in terms of number of cached {unit}.\n\
             vllm:gpu_prefix_cache_hits_total{{model_name=\"m\"}} 10\nvllm:cache_config_info{{block_size=\"16\"}} 1\n"
        );
        assert_eq!(Watch::since_birth(&body).total(CachedTokens), Some(expected));
    }
}

#[test]
fn a_rewritten_prefix_or_label_order_is_the_same_series() {
    let watch = Watch::of([
        "vllm:generation_tokens_total{engine=\"0\",model_name=\"m\"} 1000\n",
        "vllm_generation_tokens_total{model_name=\"m\", engine=\"0\"} 1010\n# EOF\n",
    ]);
    assert_eq!(watch.totals([OutputTokens, Restarts]), [10.0, 0.0]);
}

#[test]
fn a_dialect_is_detected_again_when_names_appear_that_it_does_not_read() {
    let gpu = "DCGM_FI_DEV_GPU_TEMP{UUID=\"GPU-a\"} 50\n";
    let watch = Watch::of([gpu.to_owned(), format!("{gpu}vllm:num_requests_running 3\n")]);
    assert_eq!(watch.level(Running), Some(3.0));
}

#[test]
fn sglang_takes_the_highest_rank_before_the_difference() {
    let ranks = |first, second| {
        format!(
            "sglang:realtime_tokens_total{{mode=\"decode\",dp_rank=\"0\",tp_rank=\"0\"}} {first}\n\
             sglang:realtime_tokens_total{{mode=\"decode\",dp_rank=\"0\",tp_rank=\"1\"}} {second}\n"
        )
    };
    assert_eq!(Watch::of([ranks(0, 0), ranks(10, 12), ranks(14, 14)]).total(OutputTokens), Some(14.0));
    let all = lifetime("sglang-0.5.22-dp2-tp2");
    assert_eq!(all.level(KvCacheCapacityTokens), Some(2.0 * 16_384.0));
    assert_eq!(all.level(KvCacheBytes), Some(4.0 * 0.875 * f64::from(1 << 30)));
    assert_eq!(all.totals([Preemptions, Ttft, QueueTime]), [17.0, 313.0, 156.0 + 159.0]);
}

#[test]
fn sglang_priorities_add_up_in_the_tokenizer_and_repeat_in_the_scheduler() {
    let watch = Watch::since_birth(
        "sglang:num_running_reqs{priority=\"\",tp_rank=\"0\"} 5\nsglang:num_running_reqs{priority=\"1\",tp_rank=\"0\"} 3\n\
         sglang:num_requests_total{priority=\"\"} 2\nsglang:num_requests_total{priority=\"1\"} 7\n\
         sglang:cached_tokens_total{cache_source=\"total\"} 10\nsglang:cached_tokens_total{cache_source=\"host\"} 4\n",
    );
    assert_eq!(watch.level(Running), Some(5.0));
    assert_eq!(watch.totals([RequestsCompleted, CachedTokens, CachedTokensHost]), [9.0, 14.0, 4.0]);
}

#[test]
fn sglang_counts_a_disaggregated_request_once() {
    let server = |role: &str| {
        let names = [
            "num_running_reqs",
            "num_queue_reqs",
            "num_requests_total",
            "prompt_tokens_total",
            "generation_tokens_total",
        ];
        let rows = names.map(|name| format!("sglang:{name}{{engine_type=\"{role}\",model_name=\"m\"}} 4\n"));
        Watch::since_birth(
            &(rows.concat() + "sglang:http_requests_total{endpoint=\"/generate\",method=\"POST\"} 4\n"),
        )
    };
    let (prefill, decode) = (server("prefill"), server("decode"));
    for signal in [RequestsArrived, RequestsCompleted, OutputTokens] {
        assert_eq!((prefill.total(signal), decode.total(signal)), (None, Some(4.0)), "{signal:?}");
    }
    assert_eq!((prefill.total(PromptTokens), decode.total(PromptTokens)), (Some(4.0), None));
}

#[test]
fn llamacpp_adds_cached_tokens_back_and_gives_only_a_mean() {
    let llamacpp = lifetime("llamacpp-2026");
    assert_eq!(
        llamacpp.totals([PromptTokens, PrefillTokens, SpecAcceptedTokens]),
        [10_000_000.0, 1_234_570.0, 150_000.0]
    );
    let tpot = llamacpp.distribution(Tpot);
    assert_eq!(
        (tpot.mean(), tpot.buckets),
        (Some(5000.5 / 250_000.0), vec![Bucket { low: 0.0, high: f64::INFINITY, count: 250_000 }])
    );
}

#[test]
fn llamacpp_restarts_when_its_header_changes() {
    let mut watch = Watch::new();
    for (second, tokens, header) in [(0, 10, "111"), (5, 15, "111"), (10, 40, "222"), (15, 41, "222")] {
        let body = format!("llamacpp:tokens_predicted_total {tokens}\n");
        let response = reply(UnixMs(second * 1000), 200, &body);
        watch.observe(&inferscope::dialect::Response { process_start: Some(header), ..response });
    }
    assert_eq!(watch.totals([OutputTokens, Restarts]), [46.0, 1.0]);
}

#[test]
fn trtllm_dynamo_and_lmdeploy() {
    let trtllm = lifetime("trtllm-2026");
    assert_eq!(
        trtllm.totals([RequestsCompleted, Tpot, Requests4xx, Requests5xx, PrefillTokens]),
        [50.0, 50.0, 2.0, 1.0, 15_400.0]
    );
    assert_eq!((trtllm.total(Itl), trtllm.level(KvCacheCapacityTokens)), (None, Some(25_600.0)));
    assert_near(trtllm.level(ReportedSpecAcceptedPerStep), 1.475, 1e-12);

    let dynamo = lifetime("dynamo-frontend");
    assert_eq!(
        dynamo.totals([RequestsArrived, RequestsCompleted, Requests4xx, Requests5xx]),
        [60.0, 50.0, 2.0, 1.0]
    );
    assert_eq!(
        dynamo.totals([PromptTokens, CachedTokens, OutputTokens, ItlPerToken]),
        [27_500.0, 9600.0, 5250.0, 5195.0]
    );
    assert_eq!((dynamo.level(Running), dynamo.level(Queued)), (Some(5.0), Some(2.0)));

    let lmdeploy = lifetime("lmdeploy-0.16");
    assert_eq!(lmdeploy.totals([RequestsCompleted, Itl, PrefillTokens]), [50.0, 5146.0, 17_400.0]);
    assert_eq!((lmdeploy.level(Queued), lmdeploy.total(Tpot)), (Some(3.0), None));
    let reasons: Vec<_> = lmdeploy.values(FinishReasons).map(|(_, reason, _)| reason).collect();
    assert_eq!(reasons, ["success", "finish", "cancel", "error"]);
}

#[test]
fn triton_counts_an_ensemble_but_not_its_steps() {
    let model = |name: &str, requests: u32| {
        format!(
            "nv_inference_request_success{{model=\"{name}\",version=\"1\"}} {requests}\n\
             nv_inference_request_duration_us{{model=\"{name}\",version=\"1\"}} {}\n",
            requests * 250_000
        )
    };
    let piped = Watch::since_birth(
        &["ensemble", "preprocessing", "tensorrt_llm"].map(|name| model(name, 8)).concat(),
    );
    assert_eq!((piped.total(RequestsCompleted), piped.distribution(E2e).mean()), (Some(8.0), Some(0.25)));
    let direct = Watch::since_birth(&(model("ensemble", 0) + &model("one", 3) + &model("other", 4)));
    assert_eq!(direct.total(RequestsCompleted), Some(7.0));
}

#[test]
fn vllm_arrivals_take_in_the_responses_api_and_leave_out_token_counting() {
    // As vLLM 0.35.0 counted: a response, a chat, a response, a count of tokens, a chat.
    let body = |[completed, rendered, responses, counts]: [u64; 4]| {
        let http =
            |route| format!("http_requests_total{{handler=\"{route}\",method=\"POST\",status=\"2xx\"}}");
        let on_use = [
            ("vllm:request_render_duration_seconds_count{model_name=\"m\"}".to_owned(), rendered),
            (http("/v1/responses"), responses),
            (http("/v1/messages/count_tokens"), counts),
        ];
        let used = on_use
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(series, count)| format!("{series} {count}\n"));
        let idle =
            "vllm:num_requests_running{model_name=\"m\"} 0\nvllm:num_requests_waiting{model_name=\"m\"} 0";
        format!(
            "{idle}\nvllm:request_success_total{{model_name=\"m\"}} {completed}\n{}",
            used.collect::<String>()
        )
    };
    let scrapes = [[0, 0, 0, 0], [1, 0, 1, 0], [2, 1, 1, 0], [3, 1, 2, 0], [3, 2, 2, 1], [4, 3, 2, 1]];
    for (seen, arrived) in [(2, 1.0), (3, 2.0), (4, 3.0), (5, 3.0), (6, 4.0)] {
        assert_eq!(Watch::of(scrapes.map(body).iter().take(seen)).total(RequestsArrived), Some(arrived));
    }
}

fn databricks(part: u32) -> String {
    capture(&format!("databricks-{part}.constructed.prom"))
}

#[test]
fn a_databricks_minute_counts_once_at_its_own_time() {
    let mut watch = Watch { is_forgetful: true, ..Watch::new() };
    watch.scrape(&databricks(1));
    assert_eq!(watch.totals([RequestsCompleted, Requests4xx, Requests5xx]), [118.0, 3.0, 1.0]);
    for part in [1, 2, 2, 3, 3] {
        watch.scrape(&databricks(part));
    }
    assert_eq!(watch.totals([RequestsCompleted, Requests4xx, Requests5xx, Restarts]), [210.0, 3.0, 3.0, 0.0]);
    assert_near(watch.sum(E2e), 191.079, 1e-9);
    assert_near(watch.sum(QueueTime), 1.548, 1e-9);
    let minutes: Vec<_> = watch.values(RequestsCompleted).map(|(at, ..)| at.0).collect();
    assert_eq!(minutes, [1_790_000_040_000, 1_790_000_100_000]);
    assert_eq!(
        (watch.fastest(RequestsCompleted), watch.levels(ProvisionedConcurrency)),
        (2.0, vec![8.0, 4.0])
    );
    assert_eq!(
        [GpuUtilization, GpuMemoryUsage].map(|signal| watch.gpu_level("GPU 3", signal)),
        [Some(0.0), Some(0.66)]
    );
    assert_eq!(watch.levels(Up), [1.0; 6]);
}

#[test]
fn a_databricks_minute_keeps_series_that_came_earlier_and_the_health_of_a_scrape_on_the_minute() {
    let mut watch = Watch::new();
    let minute = UnixMs(1_790_000_040_000);
    let first = "request_count_total{model=\"a\"} 5 1790000040000\nrequest_count_total{model=\"b\"} 2 1790000040000\n";
    let second = "request_count_total{model=\"a\"} 1 1790000100\nmem_usage_percentage 50 1790000040\n";
    watch.observe(&reply(minute, 200, first));
    watch.observe(&reply(UnixMs(1_790_000_110_000), 200, second));
    assert_eq!((watch.total(RequestsCompleted), watch.levels(MemoryUsage)), (Some(8.0), vec![0.5]));
    assert_eq!(watch.levels(Up), [1.0; 2]);
}
