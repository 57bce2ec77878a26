//! A target that no dialect claims, read only through the user's `map` and `series`.

use super::common::uncached_prompt_tokens;
use crate::dialect::ReadOptions;
use crate::dialect::table::{Dialect, Gpu, rule};
use crate::exposition::Labels;
use crate::signal::{Part, Signal};

pub static ENGINE: Dialect =
    Dialect { rules: || vec![rule(Signal::PrefillTokens, uncached_prompt_tokens())], gpu, ..Dialect::ENGINE };

static EXPORTER: Dialect = Dialect { gpu, ..Dialect::EXPORTER };

pub fn for_options(options: &ReadOptions) -> Option<&'static Dialect> {
    if options.map.iter().any(|mapping| mapping.signal.part() != Part::Gpu) {
        Some(&ENGINE)
    } else {
        (!options.map.is_empty() || !options.series.is_empty()).then_some(&EXPORTER)
    }
}

fn gpu(labels: &Labels<'_>) -> Option<Gpu> {
    let index = labels.first_of(&["gpu", "gpu_id", "index", "device"]).to_owned();
    let by_uuid = Gpu::nvidia(labels.first_of(&["UUID", "uuid", "gpu_uuid"]));
    Some(Gpu {
        index: index.clone(),
        ..by_uuid.unwrap_or(Gpu { board: format!("gpu{index}"), ..Gpu::default() })
    })
}
