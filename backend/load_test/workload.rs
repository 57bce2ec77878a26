//! The lengths of a load test's prompts and answers.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text;

/// The share of a model's context that a request may fill. The rest allows for calibration error.
const USABLE_CONTEXT: f64 = 0.98;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Preset {
    /// 3,000 unique tokens in and 100 out
    Chat,
    /// 45,000 shared and 5,000 unique tokens in, and 200 out
    #[serde(alias = "long_context")]
    #[value(alias = "long_context")]
    LongContext,
    /// The mean lengths and the cached share of the endpoint's last day
    Recent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Workload {
    /// The whole prompt, with the chat template and the shared part.
    pub prompt_tokens: u32,
    /// The start of the prompt that is the same in every request of the run.
    pub shared_tokens: u32,
    pub output_tokens: u32,
}

impl Preset {
    /// `Recent` has no lengths of its own.
    pub fn workload(self) -> Option<Workload> {
        match self {
            Self::Chat => Some(Workload { prompt_tokens: 3000, shared_tokens: 0, output_tokens: 100 }),
            Self::LongContext => {
                Some(Workload { prompt_tokens: 50_000, shared_tokens: 45_000, output_tokens: 200 })
            }
            Self::Recent => None,
        }
    }
}

impl Workload {
    /// The workload that resembles traffic with these mean lengths and this share of cached tokens.
    pub fn like(prompt_tokens: f64, output_tokens: f64, cache_hit_ratio: f64) -> Self {
        Self {
            prompt_tokens: (prompt_tokens.round() as u32).max(1),
            shared_tokens: (prompt_tokens * cache_hit_ratio.clamp(0.0, 0.99)) as u32,
            output_tokens: (output_tokens.round() as u32).max(1),
        }
    }

    /// Changes the prompt's length, and keeps its shared part in proportion.
    pub fn with_prompt_tokens(self, prompt_tokens: u32) -> Self {
        let shared_tokens = (self.shared_ratio() * f64::from(prompt_tokens)) as u32;
        Self { prompt_tokens, shared_tokens, ..self }
    }

    pub fn shared_ratio(self) -> f64 {
        f64::from(self.shared_tokens) / f64::from(self.prompt_tokens)
    }

    /// Whether the prompts, their unique parts and the answers are each within this factor of the other's.
    pub fn is_like(self, other: Self, factor: f64) -> bool {
        let lengths = |of: Self| {
            [of.prompt_tokens, of.prompt_tokens.saturating_sub(of.shared_tokens), of.output_tokens]
        };
        let is_near =
            |(one, other): (u32, u32)| f64::from(one.max(other)) <= f64::from(one.min(other)) * factor;
        lengths(self).into_iter().zip(lengths(other)).all(is_near)
    }

    pub fn total_tokens(self) -> u32 {
        self.prompt_tokens.saturating_add(self.output_tokens)
    }

    /// Shortens the prompt until a request fits the context. The answer is shortened only when it
    /// would take more than half of the context and the prompt needs the room.
    pub fn fitted_to(self, context_tokens: u32) -> Self {
        let usable = ((f64::from(context_tokens) * USABLE_CONTEXT) as u32).max(2);
        if self.total_tokens() <= usable {
            return self;
        }
        let output_tokens =
            self.output_tokens.min((usable / 2).max(usable.saturating_sub(self.prompt_tokens)));
        Self { output_tokens, ..self.with_prompt_tokens(self.prompt_tokens.min(usable - output_tokens)) }
    }
}

impl std::fmt::Display for Workload {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [prompt, shared, output] = [self.prompt_tokens, self.shared_tokens, self.output_tokens]
            .map(|tokens| text::thousands(tokens.into()));
        match self.shared_tokens {
            0 => write!(out, "{prompt} tokens in and {output} out"),
            _ => write!(out, "{prompt} tokens in ({shared} of them shared) and {output} out"),
        }
    }
}
