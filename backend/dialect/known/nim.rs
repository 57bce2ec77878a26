//! NVIDIA NIM: vLLM's names with no prefix.

use crate::dialect::table::Dialect;

pub static DIALECT: Dialect = Dialect {
    prefixes: &[""],
    recognises: Some(|sample| {
        matches!(&*sample.name, "num_request_max" | "request_finish_total" | "gpu_cache_usage_perc")
    }),
    ..super::vllm::DIALECT
};
