//! The traps of the recorded cases in the other dialects that can have them, and their look-alikes.

use inferscope::signal::Signal::{self, *};

use super::{histogram, rows};
use crate::sources::watch::{Watch, assert_near, report_on};

const MODEL: &str = r#"model_name="m""#;

fn vllm(series: &[(&str, f64)]) -> String {
    rows("vllm:", r#"engine="0",model_name="m""#, series)
}

fn replies(route: &str, status: &str, count: f64) -> String {
    format!("http_requests_total{{handler=\"{route}\",method=\"POST\",status=\"{status}\"}} {count}\n")
}

fn parts(watch: &Watch, signal: Signal) -> Vec<(&str, f64)> {
    watch.values(signal).map(|(_, part, value)| (part, value.as_gauge().unwrap().mean())).collect()
}

#[test]
fn a_counter_may_lack_its_suffix_and_counts_once_if_it_has_both_names() {
    let sglang =
        Watch::since_birth(&rows("sglang_", MODEL, &[("num_requests", 7.0), ("generation_tokens", 70.0)]));
    assert_eq!(sglang.totals([RequestsCompleted, OutputTokens]), [7.0, 70.0]);
    let ray = Watch::since_birth(&rows(
        "ray_vllm_",
        MODEL,
        &[("generation_tokens", 70.0), ("generation_tokens_total", 70.0)],
    ));
    assert_eq!(ray.total(OutputTokens), Some(70.0));
}

#[test]
fn a_busy_engine_without_its_counters_has_none_and_an_unused_one_has_zero() {
    let engines = [
        ("sglang:", r#"engine_type="unified""#, "num_running_reqs"),
        ("trtllm_", MODEL, "num_requests_running"),
        ("dynamo_frontend_", r#"model="m""#, "inflight_requests"),
    ];
    for (prefix, labels, running) in engines {
        let with_running = |count| Watch::since_birth(&rows(prefix, labels, &[(running, count)]));
        let busy = with_running(8.0);
        assert_eq!(
            [RequestsCompleted, OutputTokens, Progress].map(|signal| busy.total(signal)),
            [None; 3],
            "{prefix}"
        );
        assert_eq!(with_running(0.0).total(RequestsCompleted), Some(0.0), "{prefix}");
    }
    assert_eq!(Watch::since_birth(&vllm(&[("num_requests_running", 8.0)])).total(RequestsCompleted), None);
    assert_eq!(
        Watch::since_birth("tgi_queue_size 0\ntgi_batch_current_size 8\n").total(RequestsCompleted),
        None
    );
}

#[test]
fn a_router_is_recognised_and_says_what_to_scrape_instead() {
    let routers = [
        ("vllm:num_requests_running{server=\"http://192.0.2.1:8000\"} 4\n", "each vLLM pod"),
        ("smg_router_requests_total{model=\"m\"} 4\n", "/engine_metrics"),
        ("llm_d_epp_request_total{model_name=\"m\"} 4\n", "model server pod"),
        ("inference_objective_request_total{model_name=\"m\"} 4\n", "model server pod"),
        ("gen_ai_server_request_duration_seconds_count{gen_ai_request_model=\"m\"} 4\n", "Envoy"),
        ("vllm_router_requests_total{route=\"/v1/completions\"} 4\n", "each vLLM server"),
        ("inference_model_request_total{model_name=\"m\"} 4\n", "model server pod"),
    ];
    for (body, advice) in routers {
        let report = report_on(body);
        assert_eq!((&*report.dialect, report.signals.len()), ("router", 0), "{body}");
        assert!(report.advice.concat().contains(advice), "{report:?}");
    }
    // An engine stays an engine, whatever a relabelling or a tracing library has added.
    let engine = vllm(&[("num_requests_running,server=\"a\"", 1.0)]) + routers[4].0;
    assert_eq!(report_on(&engine).dialect, "vllm");

    let mut mapped =
        Watch::configured("map = [{ signal = 'running', metric = 'llm_d_epp_request_running' }]");
    mapped.scrape("llm_d_epp_request_running 3\n");
    assert_eq!(mapped.level(Running), Some(3.0));
}

#[test]
fn a_stream_that_fails_under_200_is_one_server_error() {
    let finished = |errors| {
        vllm(&[("request_success_total,finished_reason=\"error\"", errors), ("num_requests_running", 0.0)])
    };
    let chat = |status, count| replies("/v1/chat/completions", status, count);
    let errors = |body: String| Watch::since_birth(&body).total(Requests5xx);
    assert_eq!(errors(finished(5.0) + &chat("2xx", 5.0)), Some(5.0));
    assert_eq!(errors(finished(5.0) + &chat("5xx", 5.0)), Some(5.0), "unstreamed, so both count it");
    assert_eq!(
        errors(finished(5.0) + &vllm(&[("admission_rejections_total", 3.0)]) + &chat("5xx", 3.0)),
        Some(8.0)
    );
    for host in ["WorkerId=\"w\",engine=", "dynamo_component=\"backend\",engine="] {
        assert_eq!(errors(finished(0.0).replace("engine=", host)), None, "it cannot see HTTP errors");
        assert_eq!(errors(finished(5.0).replace("engine=", host)), Some(5.0));
    }
    assert_eq!(errors(finished(0.0) + &replies("/v1/chat/completions/batch", "5xx", 2.0)), Some(2.0));
}

#[test]
fn a_real_429_and_a_cancelled_request_are_no_server_errors() {
    let labels = r#"endpoint="/generate",method="POST""#;
    let series = [("http_requests_total", 9.0), ("http_responses_total,status_code=\"429\"", 4.0)];
    assert_eq!(
        Watch::since_birth(&rows("sglang:", labels, &series)).totals([Requests4xx, Requests5xx]),
        [4.0, 0.0]
    );
    let tgi = Watch::since_birth("tgi_request_count 9\ntgi_request_failure{err=\"overloaded\"} 4\n");
    assert_eq!(tgi.totals([Requests4xx, Requests5xx]), [4.0, 0.0]);
    let cancels = [
        ("num_requests_failed", 4.0),
        ("request_success_total,finished_reason=\"ResponseType.CANCEL\"", 4.0),
    ];
    assert_eq!(Watch::since_birth(&rows("lmdeploy:", MODEL, &cancels)).total(Requests5xx), Some(0.0));
}

#[test]
fn refused_requests_are_arrivals_without_a_counter_of_arrivals_too() {
    let series =
        [("request_success_total", 10.0), ("num_requests_running", 0.0), ("num_requests_waiting", 0.0)];
    let body = vllm(&series) + &replies("/v1/completions", "5xx", 6.0);
    assert_eq!(Watch::since_birth(&body).total(RequestsArrived), Some(16.0));
}

#[test]
fn a_request_that_vllm_refuses_inside_its_stream_arrives_once() {
    // Of 53 refusals, 5 came before rendering and 48 after it, in streams that had status 200.
    let series = [
        ("request_success_total", 46.0),
        ("admission_rejections_total", 53.0),
        ("request_render_duration_seconds_count", 94.0),
    ];
    let body = vllm(&series)
        + &replies("/v1/chat/completions", "2xx", 94.0)
        + &replies("/v1/chat/completions", "5xx", 5.0);
    assert_eq!(Watch::since_birth(&body).totals([RequestsArrived, Requests5xx]), [99.0, 53.0]);
}

#[test]
fn triton_counts_each_failure_once_with_or_without_an_ensemble() {
    let model = |name: &str, [rejected, cancelled, other]: [f64; 3]| {
        let series = [
            ("success", 8.0),
            ("failure,reason=\"REJECTED\"", rejected),
            ("failure,reason=\"CANCELED\"", cancelled),
            ("failure,reason=\"OTHER\"", other),
        ];
        rows("nv_inference_request_", &format!("model=\"{name}\""), &series)
    };
    let errors = |body: String| Watch::since_birth(&body).total(Requests5xx);
    assert_eq!(errors(model("llm", [3.0, 1.0, 2.0])), Some(5.0));
    for (in_ensemble, in_step, expected) in
        [(3.0, [3.0, 0.0, 0.0], 3.0), (6.0, [0.0, 3.0, 0.0], 0.0), (4.0, [0.0; 3], 4.0)]
    {
        assert_eq!(
            errors(model("ensemble", [0.0, 0.0, in_ensemble]) + &model("llm", in_step)),
            Some(expected)
        );
    }
}

#[test]
fn sglang_queues_add_up_once_across_tensor_parallel_ranks() {
    let series = [
        ("num_queue_reqs", 1.0),
        ("num_grammar_queue_reqs", 2.0),
        ("num_prefill_bootstrap_queue_reqs", 4.0),
        ("num_prefill_inflight_queue_reqs", 8.0),
    ];
    let ranks =
        [0, 1].map(|rank| rows("sglang:", &format!("engine_type=\"prefill\",tp_rank=\"{rank}\""), &series));
    let watch = Watch::of([ranks.concat()]);
    assert_eq!((watch.level(Queued), watch.level(QueuedDeferred)), (Some(15.0), Some(14.0)));
}

#[test]
fn rows_that_differ_in_pid_are_one_engine_and_ranks_are_several() {
    let engines = [
        ("vllm:", "engine", "kv_cache_usage_perc"),
        ("lmdeploy:", "engine", "gpu_cache_usage_perc"),
        ("trtllm_", "dp_rank", "kv_cache_utilization"),
    ];
    for (prefix, rank_label, usage) in engines {
        let row = |rank, pid, queued, used| {
            let labels = format!("{MODEL},{rank_label}=\"{rank}\",pid=\"{pid}\"");
            rows(prefix, &labels, &[("num_requests_waiting", queued), (usage, used)])
        };
        let one = Watch::of([row(0, 1, 7.0, 0.9) + &row(0, 2, 7.0, 0.0)]);
        assert_eq!(
            [Queued, KvCacheUsage, FullestRankQueued].map(|signal| one.level(signal)),
            [Some(7.0), Some(0.9), None]
        );
        let two = Watch::of([row(0, 1, 1.0, 0.25) + &row(1, 1, 7.0, 0.75)]);
        let levels = [Queued, KvCacheUsage, FullestRankQueued, FullestRankKvCacheUsage]
            .map(|signal| two.level(signal));
        assert_eq!(
            (levels, parts(&two, RankQueued)),
            ([8.0, 0.5, 7.0, 0.75].map(Some), vec![("0", 1.0), ("1", 7.0)])
        );
    }
}

#[test]
fn trtllm_s_stale_gauges_are_unknown_and_its_phases_are_read() {
    let body = |completed, running, queued| {
        let series = [
            ("request_success_total", completed),
            ("num_requests_running", running),
            ("num_requests_waiting", queued),
            ("cpu_memory_usage_bytes", 0.0),
        ];
        let phases = ["prefill", "decode"]
            .map(|phase| histogram(&format!("trtllm_request_{phase}_time_seconds"), MODEL, completed, 0.5));
        rows("trtllm_", MODEL, &series) + &phases.concat()
    };
    let watch = Watch::of([
        body(0.0, 0.0, 0.0),
        body(4.0, 1.0, 0.0),
        body(4.0, 1.0, 0.0),
        body(4.0, 1.0, 3.0),
        body(4.0, 6.0, 0.0),
    ]);
    assert_eq!((watch.levels(Running), watch.level(ProcessMemoryBytes)), (vec![0.0, 1.0, 1.0, 6.0], None));
    assert_eq!([PrefillTime, DecodeTime].map(|signal| watch.sum(signal)), [2.0; 2]);
}

#[test]
fn cache_hits_stay_exact_unless_they_are_impossible() {
    let lookups = |[hits, queries, prompt]: [f64; 3]| {
        vllm(&[
            ("prefix_cache_hits_total", hits),
            ("prefix_cache_queries_total", queries),
            ("prompt_tokens_total", prompt),
        ])
    };
    // A prompt of 900 tokens is looked up one scrape before its first token comes.
    let early = [[0.0, 5000.0, 5000.0], [600.0, 5900.0, 5000.0], [600.0, 5900.0, 5900.0]];
    assert_eq!(Watch::of(early.map(lookups)).total(CachedTokens), Some(600.0));

    let too_many =
        rows("lmdeploy:", MODEL, &[("prompt_tokens_total", 100.0), ("cached_tokens_total", 900.0)]);
    assert_eq!(Watch::since_birth(&too_many).totals([CachedTokens, PrefillTokens]), [100.0, 0.0]);
}

#[test]
fn an_impossible_reading_of_any_gpu_exporter_is_dropped_and_counted() {
    let sensors = [
        ("nvidia_smi_power_draw_watts{uuid=\"a\"}", GpuPower, 1200.0, 4_294_967.0),
        ("nvidia_smi_temperature_gpu{uuid=\"a\"}", GpuTemperature, 105.0, -273.0),
        ("amd_gpu_junction_temperature{gpu_id=\"0\"}", GpuTemperature, 110.0, 65_535.0),
        ("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{UUID=\"GPU-a\"}", GpuTensorActivity, 1.0, 91_000.0),
        (
            "amd_gpu_violation_hbm_thermal_residency_percentage{gpu_id=\"0\"}",
            GpuThrottledThermal,
            0.0,
            65_535.0,
        ),
        ("DCGM_FI_DEV_GPU_UTIL{UUID=\"GPU-a\"}", GpuUtilization, 0.0, 65_535.0),
    ];
    for (series, signal, extreme, impossible) in sensors {
        let watch = Watch::of([extreme, impossible, extreme].map(|reading| format!("{series} {reading}\n")));
        assert_eq!(
            (watch.levels(signal), watch.total(ImpossibleReadings)),
            (vec![extreme; 2], Some(1.0)),
            "{series}"
        );
    }
}

#[test]
fn every_xid_code_of_a_burst_is_kept() {
    let dcgm = |last: f64, counts: &[(&str, f64)]| {
        let gpu = r#"UUID="GPU-a""#;
        rows("DCGM_FI_DEV_", gpu, &[("XID_ERRORS", last)]) + &rows("DCGM_EXP_XID_ERRORS_COUNT", gpu, counts)
    };
    let before = dcgm(13.0, &[(",xid=\"13\"", 2.0)]);
    let after = dcgm(154.0, &[(",xid=\"13\"", 0.0), (",xid=\"79\"", 1.0), (",xid=\"154\"", 1.0)]);
    let codes = Watch::of([before, after]).distribution(GpuXidCodes).buckets;
    assert_eq!(codes.iter().map(|bucket| bucket.high).collect::<Vec<_>>(), [79.0, 154.0]);
}

#[test]
fn gpu_health_and_memory_throttling_are_read() {
    let series = [
        ("gfx_activity", 35.0),
        ("health", 0.0),
        ("violation_socket_thermal_residency_percentage", 0.0),
        ("violation_hbm_thermal_residency_percentage", 40.0),
    ];
    let amd = Watch::of([rows("gpu_", r#"gpu_id="0""#, &series)]);
    assert_eq!((amd.level(GpuUnhealthy), amd.level(GpuThrottledThermal)), (Some(1.0), Some(0.4)));
    for body in [
        "DCGM_FI_DEV_ROW_REMAP_FAILURE{UUID=\"GPU-a\"} 1\n",
        "nvidia_smi_remapped_rows_failure{uuid=\"a\"} 1\n",
    ] {
        assert_eq!(Watch::of([body]).level(GpuRowRemapFailed), Some(1.0), "{body}");
    }
    assert_eq!(report_on("gpu_temperature{gpu_id=\"0\"} 50\n").dialect, "unknown");
}

#[test]
fn kv_transfers_are_read_in_base_units() {
    let nixl = histogram("vllm:nixl_xfer_time_seconds", MODEL, 4.0, 0.25)
        + &vllm(&[("nixl_bytes_transferred_sum", 2_097_152.0), ("nixl_num_failed_transfers_total", 3.0)])
        + &vllm(&[("nixl_num_failed_notifications_total", 1.0)]);
    let sglang = histogram("sglang:kv_transfer_latency_ms", MODEL, 4.0, 250.0)
        + &rows(
            "sglang:",
            MODEL,
            &[("kv_transfer_total_mb_sum", 2.0), ("num_bootstrap_failed_reqs_total", 3.0)],
        );
    for body in [nixl, sglang] {
        let watch = Watch::since_birth(&body);
        assert_eq!(
            watch.totals([KvTransferTime, KvTransferBytes, KvTransfersFailed]),
            [4.0, 2_097_152.0, 3.0]
        );
        assert_near(watch.sum(KvTransferTime), 1.0, 1e-9);
    }
}

#[test]
fn a_gateway_s_prefill_worker_hides_no_errors_and_adds_no_arrivals() {
    let worker = |role: &str, running, errors| {
        let address = format!("worker_addr=\"http://{role}:8000\"");
        let http = [("http_requests_total", 10.0), ("http_responses_total,status_code=\"503\"", errors)];
        rows(
            "sglang_",
            &format!("{address},{MODEL},engine_type=\"{role}\""),
            &[("num_running_reqs", running)],
        ) + &rows("sglang_", &format!("{address},endpoint=\"/generate\",method=\"POST\""), &http)
    };
    for [on_prefill, on_decode] in [[0.0, 4.0], [4.0, 4.0], [4.0, 0.0]] {
        let gateway =
            Watch::since_birth(&(worker("prefill", 2.0, on_prefill) + &worker("decode", 8.0, on_decode)));
        assert_eq!(gateway.totals([RequestsArrived, Requests5xx]), [10.0, 4.0]);
        assert_eq!(parts(&gateway, RoleRunning), [("prefill", 2.0), ("decode", 8.0)]);
    }
}

#[test]
fn an_sglang_server_that_switches_roles_counts_for_the_role_that_it_is_in() {
    // The tokenizer's rows keep the role that the server started in.
    let body = |(requests, prompt, output): (f64, f64, f64)| {
        let scheduler = [
            ("num_running_reqs", 1.0),
            ("realtime_tokens_total,mode=\"prefill_compute\"", prompt),
            ("realtime_tokens_total,mode=\"decode\"", output),
        ];
        rows("sglang:", r#"engine_type="dynamic""#, &scheduler)
            + &rows("sglang:", r#"engine_type="prefill""#, &[("num_requests_total", requests)])
            + &rows("sglang:", r#"endpoint="/generate""#, &[("http_requests_total", requests)])
    };
    let scrapes = [(0.0, 0.0, 0.0), (5.0, 500.0, 0.0), (8.0, 500.0, 30.0), (12.0, 500.0, 70.0)];
    let watch = Watch::of(scrapes.map(body));
    assert_eq!(
        watch.totals([PromptTokens, RequestsArrived, RequestsCompleted, OutputTokens]),
        [500.0, 7.0, 7.0, 70.0]
    );
    let roles: Vec<_> = parts(&watch, RoleRunning).into_iter().map(|(role, _)| role).collect();
    assert_eq!(roles, ["prefill", "prefill", "decode", "decode"]);
}

#[test]
fn a_switching_sglang_server_that_has_never_decoded_is_a_prefill_server() {
    // A mode has no row until it has counted, and the tokenizer counts one token for each request.
    let body = |requests: f64| {
        let scheduler =
            [("num_running_reqs", 1.0), ("realtime_tokens_total,mode=\"prefill_compute\"", 100.0 * requests)];
        let tokenizer = [("num_requests_total", requests), ("generation_tokens_total", requests)];
        rows("sglang:", r#"engine_type="dynamic""#, &scheduler)
            + &rows("sglang:", r#"engine_type="prefill""#, &tokenizer)
    };
    let watch = Watch::of([1.0, 5.0, 9.0].map(body));
    assert_eq!(
        [PromptTokens, RequestsCompleted, OutputTokens].map(|signal| watch.total(signal)),
        [Some(800.0), None, None]
    );
}

#[test]
fn dynamo_s_arrivals_and_errors_depend_on_the_counters_that_it_has() {
    let frontend =
        |series: &[(&str, f64)]| Watch::since_birth(&rows("dynamo_frontend_", r#"model="m""#, series));
    let without_arrivals = frontend(&[
        ("inflight_requests", 2.0),
        ("requests_total,status=\"success\"", 10.0),
        ("requests_total,status=\"error\",error_type=\"overload\"", 6.0),
    ]);
    assert_eq!(without_arrivals.totals([RequestsArrived, Requests4xx, Requests5xx]), [18.0, 0.0, 6.0]);
    assert_eq!(
        frontend(&[("inflight_requests", 2.0), ("output_tokens_total", 900.0)]).total(Requests5xx),
        None
    );
}

#[test]
fn the_fullest_of_a_gateway_s_workers_or_of_ray_s_replicas_is_kept() {
    for (series, label) in
        [("sglang_token_usage", "worker_addr"), ("ray_vllm_kv_cache_usage_perc", "WorkerId")]
    {
        let row = |name: &str, used: f64| format!("{series}{{{MODEL},{label}=\"{name}\"}} {used}\n");
        let two = Watch::of([row("a", 0.25) + &row("b", 0.75)]);
        assert_eq!(
            [KvCacheUsage, FullestRankKvCacheUsage].map(|signal| two.level(signal)),
            [Some(0.5), Some(0.75)]
        );
        assert_eq!(Watch::of([row("a", 0.25)]).level(FullestRankKvCacheUsage), None);
    }
}

#[test]
fn the_last_request_of_triton_s_idle_tensorrt_llm_backend_is_not_running() {
    let body = |(steps, active): (f64, f64)| {
        let series = [
            ("general_metrics,general_type=\"iteration_counter\"", steps),
            ("request_metrics,request_type=\"active\"", active),
        ];
        rows("nv_trt_llm_", r#"model="tensorrt_llm",version="1""#, &series)
    };
    let watch = Watch::of([(10.0, 5.0), (60.0, 1.0), (60.0, 1.0), (60.0, 1.0), (60.0, 4.0)].map(body));
    assert_eq!(watch.levels(Running), [5.0, 1.0, 4.0]);
}

#[test]
fn tgi_s_tokens_are_also_counted_while_their_request_runs() {
    let body = |(steps, skipped, ended): (u32, u32, u32)| {
        format!(
            "tgi_request_skipped_tokens_count {steps}\ntgi_request_skipped_tokens_sum {skipped}\n\
             tgi_request_generated_tokens_sum {ended}\n"
        )
    };
    let watch = Watch::of([(0, 0, 0), (100, 45, 0), (200, 90, 290)].map(body));
    assert_eq!(watch.totals([OutputTokens, OutputTokensLate, OutputTokensLive]), [290.0; 3]);
    assert_eq!([OutputTokens, OutputTokensLive].map(|signal| watch.fastest(signal)), [58.0, 29.0]);
}

#[test]
fn an_amd_virtual_function_has_sensors_and_a_partition_has_its_own_health() {
    let labels = r#"card_model="",serial_number="",gpu_id="0",gpu_partition_id="4294967295""#;
    let virtual_function = Watch::of([rows("gpu_", labels, &[("average_package_power", 210.0)])]);
    assert_eq!(virtual_function.level(GpuPower), Some(210.0));
    let partition = Watch::of([rows("amd_gpu_", r#"gpu_id="1",gpu_partition_id="1""#, &[("health", 0.0)])]);
    assert_eq!(partition.level(GpuUnhealthy), Some(1.0));
}
