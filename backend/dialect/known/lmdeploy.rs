//! LMDeploy. Rows are summed over data-parallel engines.

use super::common::{finish_reasons, fullest_engine, per_rank, process, speculation, uncached_prompt_tokens};
use crate::dialect::table::{Dialect, Rule, counter, gauge, histogram, or_zero, rule, sum};
use crate::dialect::{Profile, Remedies};
use crate::signal::Signal::*;

pub static DIALECT: Dialect = Dialect {
    name: "lmdeploy",
    title: "LMDeploy",
    prefixes: &["lmdeploy:"],
    rules,
    profile: Profile { remedies: REMEDIES, counts_tokens_live: true, ..Profile::GENERIC },
    ..Dialect::ENGINE
};

const REMEDIES: Remedies = Remedies {
    false_errors: "LMDeploy also counts a client that hangs up as a failure, so check the clients' timeouts too.",
    ..Remedies::GENERIC
};

fn rules() -> Vec<Rule> {
    let cancelled = counter("request_success_total").only("finished_reason", &["ResponseType.CANCEL"]);
    // A request passes through both of these queues in turn.
    let queues = ["num_requests_waiting", "num_api_requests_waiting"];
    let own = [
        rule(Ttft, histogram("time_to_first_token_seconds")),
        // `time_per_output_token_seconds` is this gap divided by the step's tokens, and not `Tpot`.
        rule(Itl, histogram("iter_token_latency")),
        rule(E2e, histogram("e2e_request_latency_seconds")),
        rule(QueueTime, histogram("request_queue_time_seconds")),
        rule(PrefillTime, histogram("request_prefill_time_seconds")),
        rule(DecodeTime, histogram("request_decode_time_seconds")),
        rule(PromptLength, histogram("request_prompt_tokens")),
        rule(OutputLength, histogram("request_generation_tokens")),
        rule(RequestsCompleted, counter("request_success_total")),
        rule(FinishReasons, finish_reasons(counter("request_success_total"))),
        // This running total is typed as a gauge, and includes cancelled requests.
        rule(Requests5xx, counter("num_requests_failed") - or_zero(cancelled)),
        rule(PromptTokens, counter("prompt_tokens_total")),
        rule(CachedTokens, counter("cached_tokens_total")),
        rule(PrefillTokens, uncached_prompt_tokens()),
        rule(OutputTokens, counter("generation_tokens_total")),
        rule(ReportedCacheHitRatio, gauge("prefix_cache_hit_rate").averaged()),
        rule(Running, gauge("num_requests_running")),
        rule(Queued, sum(queues.map(gauge))),
        rule(KvCacheUsage, gauge("gpu_cache_usage_perc").averaged()),
        rule(RankRunning, per_rank(gauge("num_requests_running"))),
        rule(RankQueued, sum(queues.map(gauge).map(per_rank))),
        rule(RankKvCacheUsage, per_rank(gauge("gpu_cache_usage_perc").averaged())),
        rule(FullestRankKvCacheUsage, fullest_engine(gauge("gpu_cache_usage_perc"))),
    ];
    own.into_iter().chain(speculation()).chain(process()).collect()
}
