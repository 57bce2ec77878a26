//! Routers and gateways that are only recognised, so that they are not mistaken for an engine.
//!
//! A router sees the same requests as the engines behind it, and shows too little to diagnose them.

use crate::dialect::table::{Dialect, has_prefix};
use crate::exposition::Sample;

const ROUTER: Dialect = Dialect { name: "router", title: "Router", ..Dialect::EXPORTER };

pub static PRODUCTION_STACK: Dialect = Dialect {
    recognises: Some(is_of_production_stack),
    notice: Some(
        "this is production-stack's router and not an engine, so nothing is read from it; \
         add each vLLM pod behind it as a target, usually on port 8000",
    ),
    ..ROUTER
};

pub static VLLM_ROUTER: Dialect = Dialect {
    prefixes: &["vllm_router_"],
    notice: Some(
        "this is vLLM's router and not an engine, so nothing is read from it; \
         add each vLLM server behind it as a target, usually on port 8000",
    ),
    ..ROUTER
};

pub static SGLANG_GATEWAY: Dialect = Dialect {
    prefixes: &["smg_", "sgl_router_"],
    notice: Some(
        "this is SGLang's gateway and not an engine, so nothing is read from it; \
         add each worker as a target, or /engine_metrics on the gateway's API port, usually 30000",
    ),
    ..ROUTER
};

pub static LLM_D: Dialect = Dialect {
    prefixes: &[
        "llm_d_epp_",
        "inference_objective_",
        "inference_model_request_",
        "inference_pool_",
        "inference_extension_",
    ],
    notice: Some(
        "this is llm-d's endpoint picker and not an engine, so nothing is read from it; \
         add each model server pod of its pool as a target, usually on port 8000",
    ),
    ..ROUTER
};

pub static ENVOY_AI_GATEWAY: Dialect = Dialect {
    prefixes: &["gen_ai_server_", "gen_ai_client_token_usage"],
    notice: Some(
        "this is Envoy AI Gateway, or another gateway with its metric names, so nothing is read from it; \
         add each engine behind it as a target",
    ),
    ..ROUTER
};

/// Its series have vLLM's prefix, and it even reuses `num_requests_running`, with a `server` label
/// where an engine has `model_name`.
fn is_of_production_stack(sample: &Sample<'_>) -> bool {
    has_prefix(&sample.name, "vllm:")
        && match &sample.name["vllm:".len()..] {
            "current_qps" | "healthy_pods_total" | "num_incoming_requests_total" => true,
            "num_requests_running" => sample.labels.has("server") && !sample.labels.has("model_name"),
            _ => false,
        }
}

pub fn is_router(dialect: &Dialect) -> bool {
    dialect.name == ROUTER.name
}
