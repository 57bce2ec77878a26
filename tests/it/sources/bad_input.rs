//! Replies that are not metrics, are too large, or are mangled.

use inferscope::dialect::{self, MAX_GPUS, MAX_MODELS, MAX_SERIES};
use inferscope::signal::Failure;
use inferscope::signal::Signal::*;
use proptest::prelude::*;
use proptest::sample::Index;

use super::invariants;
use super::watch::{START, Watch, capture, reply, report_on, seeded};
use crate::support::{repository, vllm_body};

#[test]
fn each_useless_reply_gets_its_cause_and_remedy_even_from_a_recording() {
    for (status, body, failure, words) in [
        (401, "{}", Failure::Setup, "token"),
        (403, "", Failure::Setup, "token"),
        (302, "", Failure::Setup, "redirect"),
        (404, r#"{"detail":"Not Found"}"#, Failure::Setup, "--enable-metrics"),
        (404, "404 page not found", Failure::Setup, "Ollama"),
        (404, r#"{"error_code":"RESOURCE_DOES_NOT_EXIST"}"#, Failure::Setup, "Foundation Model"),
        (429, "", Failure::Setup, "less often"),
        (501, "{}", Failure::Setup, "--metrics"),
        (503, "{}", Failure::ServerError, "loading"),
        (200, "Ollama is running", Failure::Setup, "Ollama exports no metrics"),
        (200, "\n<!DOCTYPE html>", Failure::Setup, "HTML"),
        (200, "[{}]", Failure::Setup, "/prometheus/metrics"),
        (200, r#"{"status": "ok"}"#, Failure::Setup, "JSON in an unknown format"),
        (200, "", Failure::Setup, "no metrics"),
        (200, "process_open_fds 3\n", Failure::Setup, "--disable-log-stats"),
        (200, "inhouse_requests_total 3\n", Failure::Setup, "unknown dialect"),
    ] {
        let safe = dialect::redact(&reply(START, status, body));
        for body in [body, &safe] {
            let mut watch = Watch::new();
            let problem = watch.observe(&reply(START, status, body)).problem.unwrap();
            assert!(
                problem.failure == failure && problem.message.contains(words),
                "{status} {body}: {problem:?}"
            );
            assert_eq!(watch.levels(Up), [0.0]);
        }
    }
    let report = report_on("hello\ninhouse 1\n");
    assert_eq!((&*report.dialect, report.samples, report.skipped_lines), ("unknown", 1, 1));
}

#[test]
fn a_body_past_a_limit_is_refused_and_costs_no_count() {
    let rows = |count: usize, row: &str| -> String {
        (0..=count).map(|id| row.replace('N', &id.to_string())).collect()
    };
    for (body, words) in [
        (rows(MAX_MODELS, "vllm:num_requests_running{model_name=\"N\"} 1\n"), "too many models"),
        (rows(MAX_GPUS, "DCGM_FI_DEV_GPU_TEMP{UUID=\"N\"} 1\n"), "too many GPUs"),
        ("vllm:num_requests_running 1\n".repeat(MAX_SERIES + 1), "too many series"),
        (format!("{{{}", " ".repeat(dialect::MAX_JSON_BYTES)) + "}", "limit of 8 MiB"),
    ] {
        let mut watch = Watch::of([vllm_body(10, 1)]);
        assert!(watch.scrape(&body).problem.unwrap().message.contains(words), "{words}");
        watch.scrape(&vllm_body(12, 1));
        assert_eq!(watch.totals([RequestsCompleted, Restarts]), [2.0, 0.0]);
    }
}

#[test]
fn unrelated_series_and_bad_lines_drop_nothing_of_ours() {
    let noise: String = (0..5000).map(|id| format!("other{{model_name=\"{id}\"}} 1\n")).collect();
    let watch = Watch::of(
        [10, 12]
            .map(|requests| format!("{noise}vllm:prompt_tokens_total{{a=}} 9\n{}", vllm_body(requests, 1))),
    );
    assert_eq!((watch.total(PromptTokens), watch.tracker.facts().models.len()), (Some(200.0), 1));
}

#[test]
fn mangled_replies_break_no_invariant() {
    let names = [
        "dcgm-4.9.constructed.prom",
        "databricks-1.constructed.prom",
        "llamacpp-2026.constructed.prom",
        "mtplx-stream.constructed.sse",
    ];
    let bodies = [names.map(capture).to_vec(), vec![vllm_body(1234, 1); 3]].concat();
    let scraps = prop::sample::select(vec![
        "", "-", "0", "9", "e9", "e99", ".", "NaN", "\n", "\"", "\\", "}", "#", "\u{c}",
    ]);
    let edits = prop::collection::vec((any::<Index>(), 0..4_usize, scraps), 1..30);
    let outcome = seeded(60).run(&(prop::sample::select(bodies), edits), |(body, edits)| {
        let mut input = [&*body; 3].join("\u{c}").into_bytes();
        for (place, removed, inserted) in edits {
            let from = place.index(input.len() - removed);
            input.splice(from..from + removed, inserted.bytes());
        }
        invariants::check(&input);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn what_the_fuzzer_found_stays_fixed() {
    let cases: Vec<_> = std::fs::read_dir(repository().join("fuzz/regressions")).unwrap().collect();
    assert!(!cases.is_empty());
    for case in cases {
        invariants::check(&std::fs::read(case.unwrap().path()).unwrap());
    }
}
