//! A model runs wholly or partly on the CPU of a machine that has a GPU.

use serde::{Deserialize, Serialize};

use super::{Finding, RuleInput, Verdict};
use crate::diagnose::rolling::Streak;
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Severity};
use crate::signal::Millis;
use crate::text;

/// The sizes of a model that is still loading can be estimates.
const FIRES_AFTER: Millis = Millis::seconds(10);
const CLEARS_AFTER: Millis = Millis::seconds(10);
const MIN_CPU_SHARE: f64 = 0.01;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CpuOffload {
    offloaded: Streak,
    on_gpu: Streak,
    /// A model has been in GPU memory, which shows a GPU even if no exporter reports it.
    has_used_gpu: bool,
}

impl CpuOffload {
    /// `has_gpu` says whether an exporter or this host reports a GPU on the replica's machine.
    pub fn observe(&mut self, input: &RuleInput<'_>, has_gpu: bool) -> Verdict {
        let Some(gpu_bytes) = input.reading.model_gpu_bytes else { return Verdict::Quiet };
        self.has_used_gpu |= gpu_bytes > 0.0;
        let worst = input
            .reading
            .most_offloaded
            .filter(|(_, share)| *share >= MIN_CPU_SHARE && (has_gpu || self.has_used_gpu));
        self.offloaded.track(&input.tick, worst.is_some());
        self.on_gpu.track(&input.tick, worst.is_none());
        let Some((since, (model, share))) = self.offloaded.lasted(FIRES_AFTER).zip(worst) else {
            return Verdict::clears_if(self.on_gpu.lasted(CLEARS_AFTER));
        };
        let is_partial = share < 1.0;
        let summary = Summary::new(|tense| {
            let runs = tense.pick("runs", "ran");
            if is_partial {
                format!(
                    "{} of {model} {runs} on the CPU and not on the GPU, which makes its tokens much slower.",
                    text::percent(share)
                )
            } else {
                format!("{model} {runs} wholly on the CPU, although this machine has a GPU.")
            }
        });
        let remedy = if is_partial {
            "Make it fit in GPU memory with a shorter context (`num_ctx`) or a smaller quantisation. Lowering \
             `OLLAMA_NUM_PARALLEL` or `OLLAMA_MAX_LOADED_MODELS` also frees memory."
        } else {
            "Restart Ollama, and check in its log that it finds the GPU. A driver update, a suspend or a \
             container without GPU access can hide it, and so can `num_gpu 0`."
        };
        Verdict::Fires(Finding {
            since,
            severity: Severity::Warning,
            weight: share,
            summary,
            evidence: Evidence::default().text("model", model).number("on_cpu_ratio", share),
            remedy: remedy.to_owned(),
        })
    }

    pub fn interrupt(&mut self) {
        *self = Self { has_used_gpu: self.has_used_gpu, ..Self::default() };
    }
}
