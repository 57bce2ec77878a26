//! A file per engine or exporter. `docs/internals/add-an-engine.md` says how to write one.

mod amd;
mod cadvisor;
mod common;
mod custom;
mod databricks;
mod dcgm;
mod dynamo;
mod litellm;
mod llamacpp;
mod lmdeploy;
mod mtplx;
mod nim;
mod node;
mod nvidia_smi;
mod ollama;
mod openai;
mod router;
mod sglang;
mod tgi;
mod triton;
mod trtllm;
mod trtllm_unprefixed;
mod vllm;

use super::table::Dialect;
use crate::exposition::{self, Sample};

pub(super) use custom::for_options;
pub(super) use mtplx::DIALECT as MTPLX;
pub(super) use ollama::route_of_saved_reply;
pub use openai::ANSWERED_WITHOUT_METRICS;
pub(super) use router::is_router;

/// Where several claim a body, the earliest wins.
pub(super) static ALL: &[&Dialect] = &[
    // These routers have vLLM's prefix, so they must come before vLLM.
    &router::PRODUCTION_STACK,
    &router::VLLM_ROUTER,
    &triton::DIALECT,
    &vllm::DIALECT,
    &sglang::DIALECT,
    &llamacpp::DIALECT,
    &tgi::DIALECT,
    &trtllm::DIALECT,
    &trtllm_unprefixed::DIALECT,
    &nim::DIALECT,
    &dynamo::DIALECT,
    &lmdeploy::DIALECT,
    &mtplx::DIALECT,
    &ollama::DIALECT,
    &openai::DIALECT,
    &databricks::DIALECT,
    &litellm::DIALECT,
    &dcgm::DIALECT,
    &nvidia_smi::DIALECT,
    &amd::DIALECT,
    &cadvisor::DIALECT,
    &node::DIALECT,
    &router::SGLANG_GATEWAY,
    &router::LLM_D,
    &router::ENVOY_AI_GATEWAY,
];

pub(super) fn detect(body: &[u8]) -> Option<&'static Dialect> {
    let mut best = ALL.len();
    let mut family: &[u8] = &[];
    for line in exposition::sample_lines(body) {
        let name = exposition::name_of(line);
        if name != family
            && let Ok(sample) = Sample::parse(line)
        {
            family = name;
            best = ALL[..best].iter().position(|dialect| dialect.claims(&sample)).unwrap_or(best);
        }
    }
    ALL.get(best).copied()
}

pub(super) fn named(name: &str) -> Option<&'static Dialect> {
    ALL.iter().copied().chain([&custom::ENGINE]).find(|dialect| dialect.name == name)
}
