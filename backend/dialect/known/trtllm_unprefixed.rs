//! The first releases of trtllm-serve, whose bare names only a label tells from NIM's.

use crate::dialect::table::Dialect;

pub static DIALECT: Dialect = Dialect {
    prefixes: &[""],
    recognises: Some(|sample| {
        let families =
            ["e2e_request_latency_", "time_to_first_token_", "request_queue_time_", "request_success_"];
        sample.labels.has("engine_type") && families.iter().any(|family| sample.name.starts_with(family))
    }),
    ..super::trtllm::DIALECT
};
