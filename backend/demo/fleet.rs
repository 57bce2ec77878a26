//! The demo's four endpoints, and what happened to them.

use super::clients::Client;
use super::simulation::{Daily, Engine, Fault, Scenario, Server, Traffic};
use crate::diagnose::{Measure, Objective};
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::usage::{ApiPrices, Rate};

const CHAT_OBJECTIVES: [Objective; 2] = [
    Objective { measure: Measure::Ttft, within: Some(Millis::SECOND), target: 0.95 },
    Objective { measure: Measure::Success, within: None, target: 0.999 },
];

const CHAT_CLIENTS: [Client; 5] = [
    Client { id: "assistant", name: None, share: 0.52 },
    Client { id: "key-3fa9c2d1e0", name: Some("Support copilot"), share: 0.27 },
    Client { id: "search-summaries", name: None, share: 0.17 },
    Client { id: "key-b07e41aa96", name: None, share: 0.04 },
    Client { id: "launch-campaign", name: None, share: 0.0 },
];

const CODER_CLIENTS: [Client; 3] = [
    Client { id: "key-5d1c88f203", name: Some("IDE agents"), share: 0.66 },
    Client { id: "code-review-bot", name: None, share: 0.25 },
    Client { id: "nightly-evals", name: None, share: 0.09 },
];

pub struct Story {
    pub endpoint: &'static str,
    pub scenario: Scenario,
    pub notes: Vec<(UnixMs, &'static str)>,
    pub objectives: &'static [Objective],
    /// An endpoint with none has no tap.
    pub clients: &'static [Client],
    pub has_load_tests: bool,
    /// Like the traffic, the prices are made up.
    pub rate: Rate,
    pub api_prices: Option<ApiPrices>,
}

/// Every day peaks near `now`, so that a newcomer finds the fleet at work whatever the hour.
pub fn stories(now: UnixMs) -> [Story; 4] {
    [chat(now), coder(now), laptop(now), classifier(now)]
}

/// Returns a range of `seconds` that began this many hours and minutes before `now`.
fn ago(now: UnixMs, hours: i64, minutes: i64, seconds: i64) -> TimeRange {
    let from = now.floor(Millis::MINUTE) - Millis::hours(hours) - Millis::minutes(minutes);
    TimeRange::new(from, from + Millis::seconds(seconds))
}

fn working_days(now: UnixMs, night: f64, usual: Traffic) -> Traffic {
    Traffic { daily: Some(Daily { peak: now - Millis::HOUR, night }), bursts: true, ..usual }
}

fn chat(now: UnixMs) -> Story {
    let usual = Scenario::new(Engine::Vllm, 1);
    let mut scenario = Scenario {
        model: "meta-llama/Llama-3.3-70B-Instruct",
        replicas: 3,
        gpus_per_replica: 2,
        node_exporter: true,
        server: Server {
            slots: 20,
            kv_tokens: 72_000,
            prefill_tokens_per_s: 9500.0,
            step_s: 0.026,
            step_s_per_request: 0.0007,
            draft_tokens: 3,
            acceptance: 0.42,
        },
        traffic: Traffic {
            per_second: 4.6,
            prompt_tokens: 1500.0,
            output_tokens: 290.0,
            length_spread: 0.55,
            cached_share: 0.58,
            invalid_share: 0.004,
            ..working_days(now, 0.2, usual.traffic)
        },
        ..usual
    };
    let campaign = ago(now, 2, 25, 720);
    // Twice the traffic is about what the fleet can serve, and the rate drifts by up to a quarter.
    scenario.inject(Fault::Traffic(2.8), campaign);
    scenario.inject(Fault::LongContexts(2.3), ago(now, 24, 50, 420));
    scenario.inject_on(1, Fault::GpuThrottle, ago(now, 4, 40, 660));
    scenario.inject_on(2, Fault::Stall, ago(now, 21, 10, 300));
    scenario.inject_on(2, Fault::Crash, ago(now, 21, 5, 25));
    for replica in 0..3 {
        scenario.inject_on(replica, Fault::Crash, ago(now, 30, 12 - 4 * replica as i64, 25));
    }
    let notes = vec![
        (ago(now, 30, 12, 0).from, "Rolling deploy of a new vLLM image"),
        (campaign.from - Millis::MINUTE, "Launch announcement sent"),
        (ago(now, 0, 41, 0).from, "System prompt v14 released"),
    ];
    Story {
        endpoint: "llama-3.3-70b",
        has_load_tests: true,
        objectives: &CHAT_OBJECTIVES,
        clients: &CHAT_CLIENTS,
        rate: Rate::PerGpuHour(2.49),
        api_prices: Some(ApiPrices { input: 0.88, cached: 0.44, output: 0.88 }),
        scenario,
        notes,
    }
}

fn coder(now: UnixMs) -> Story {
    let usual = Scenario::new(Engine::Sglang, 2);
    let mut scenario = Scenario {
        model: "Qwen/Qwen3-Coder-30B-A3B-Instruct",
        gpus_per_replica: 2,
        server: Server {
            slots: 48,
            kv_tokens: 420_000,
            prefill_tokens_per_s: 42_000.0,
            step_s: 0.011,
            step_s_per_request: 0.0004,
            ..usual.server
        },
        traffic: Traffic {
            per_second: 1.3,
            prompt_tokens: 12_000.0,
            output_tokens: 330.0,
            length_spread: 0.5,
            cached_share: 0.84,
            invalid_share: 0.006,
            ..working_days(now, 0.06, usual.traffic)
        },
        ..usual
    };
    let timestamped = ago(now, 3, 35, 1680);
    scenario.inject(Fault::CacheCollapse, timestamped);
    // This fault is still there when the demo opens. The traffic needs about six slots.
    let deploy = ago(now, 0, 24, 25);
    scenario.inject(Fault::Crash, deploy);
    scenario.inject(Fault::Slots(4), TimeRange::new(deploy.to, now + Millis::days(3650)));
    let notes = vec![
        (deploy.from, "Moved to the shared Helm chart"),
        (timestamped.from, "Agent 2.8: current time added to the system prompt"),
        (timestamped.to, "Agent rolled back to 2.7"),
    ];
    Story {
        endpoint: "qwen3-coder",
        has_load_tests: false,
        objectives: &[],
        clients: &CODER_CLIENTS,
        rate: Rate::PerGpuHour(2.49),
        api_prices: Some(ApiPrices { input: 0.45, cached: 0.09, output: 2.25 }),
        scenario,
        notes,
    }
}

fn laptop(now: UnixMs) -> Story {
    let usual = Scenario::new(Engine::Mtplx, 3);
    let scenario = Scenario {
        model: "qwen3.6-27b-mtp",
        server: Server {
            slots: 1,
            kv_tokens: 65_000,
            prefill_tokens_per_s: 1100.0,
            step_s: 0.048,
            step_s_per_request: 0.0,
            draft_tokens: 3,
            acceptance: 0.62,
        },
        traffic: Traffic {
            per_second: 0.11,
            prompt_tokens: 2600.0,
            output_tokens: 90.0,
            cached_share: 0.82,
            ..working_days(now, -0.7, usual.traffic)
        },
        ..usual
    };
    Story {
        endpoint: "mac-studio",
        has_load_tests: false,
        objectives: &[],
        clients: &[],
        rate: Rate::PerReplicaHour(0.25),
        api_prices: None,
        scenario,
        notes: Vec::new(),
    }
}

fn classifier(now: UnixMs) -> Story {
    let usual = Scenario::new(Engine::Databricks, 4);
    let mut scenario = Scenario {
        model: "ticket-triage",
        gpus_per_replica: 4,
        server: Server { slots: 4, prefill_tokens_per_s: 5000.0, step_s: 0.024, ..usual.server },
        traffic: Traffic {
            per_second: 1.4,
            output_tokens: 28.0,
            length_spread: 0.5,
            cached_share: 0.0,
            invalid_share: 0.012,
            ..working_days(now, 0.15, usual.traffic)
        },
        ..usual
    };
    let broken = ago(now, 1, 50, 540);
    scenario.inject(Fault::ServerErrors(0.22), broken);
    let notes = vec![(broken.from, "Model version 12 served"), (broken.to, "Back to version 11")];
    Story {
        endpoint: "ticket-triage",
        has_load_tests: false,
        objectives: &[],
        clients: &[],
        rate: Rate::PerReplicaHour(5.6),
        api_prices: None,
        scenario,
        notes,
    }
}
