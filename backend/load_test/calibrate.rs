//! Finds the model, its context, and how many words make a prompt of the wanted length.
//!
//! No tokenizer is needed. Two short prompts show, by the server's own `usage`, the tokens that a
//! word costs and those that the chat template adds. One request of full size then checks the result.

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::client::{ChatRequest, Client, Reply};
use super::driver::TokenBudget;
use super::prompt::{MIN_UNIQUE_WORDS, Prompts};
use super::sample::Failure;
use super::workload::Workload;
use crate::text;

const SHORT_WORDS: usize = 8;
const LONGER_WORDS: usize = 72;
/// What a chat template may add. It is set aside from the limit on tokens until it is measured.
const TEMPLATE_ALLOWANCE: u32 = 40;
/// A request that fails for a reason other than its content is tried this many times.
const ATTEMPTS: usize = 3;
/// A server that counts less than this share of the expected tokens has cut the prompt short.
const TRUNCATED_BELOW: f64 = 0.8;
/// A prompt that the server refuses is halved, but not below this.
const MIN_HALVED_TOKENS: u32 = 128;
const MAX_MODELS_SUGGESTED: usize = 5;

pub struct Calibration {
    pub request: ChatRequest,
    pub prompts: Prompts,
    /// The lengths that requests really have.
    pub workload: Workload,
    /// The times of one request of full size, sent alone.
    pub lone_ttft_s: f64,
    pub lone_e2e_s: f64,
    pub has_usage: bool,
    pub notes: Vec<String>,
}

/// The tokens of a prompt, as a function of its words.
#[derive(Clone, Copy)]
struct TokenCost {
    fixed: f64,
    per_word: f64,
}

impl TokenCost {
    const ASSUMED: Self = Self { fixed: 0.0, per_word: 1.0 };

    fn between(short_tokens: u64, longer_tokens: u64) -> Option<Self> {
        let per_word = (longer_tokens as f64 - short_tokens as f64) / (LONGER_WORDS - SHORT_WORDS) as f64;
        (per_word >= 0.25)
            .then_some(Self { per_word, fixed: short_tokens as f64 - per_word * SHORT_WORDS as f64 })
    }

    fn prompts(self, workload: Workload) -> Prompts {
        let words = |tokens: u32| ((f64::from(tokens) - self.fixed) / self.per_word).round() as usize;
        let (all, shared) = (words(workload.prompt_tokens), words(workload.shared_tokens));
        let shared =
            if workload.shared_tokens == 0 { 0 } else { shared.min(all.saturating_sub(MIN_UNIQUE_WORDS)) };
        Prompts::new(shared, all - shared)
    }
}

pub struct Calibrator<'a> {
    pub client: &'a Client,
    pub budget: &'a TokenBudget,
    pub cancel: &'a CancellationToken,
}

impl Calibrator<'_> {
    pub async fn calibrate(&self, model: Option<&str>, wanted: Workload) -> Result<Calibration> {
        let models = self.client.get_json("/v1/models").await;
        let listed =
            models.as_ref().ok().and_then(|models| models["data"].as_array()).map_or(&[][..], Vec::as_slice);
        let model = match (model, listed.first().and_then(|first| first["id"].as_str()), &models) {
            (Some(model), ..) | (None, Some(model), _) => model.to_owned(),
            (None, None, Err(failure @ (Failure::Connection(_) | Failure::Status(401 | 403)))) => {
                bail!("{}", explain(failure))
            }
            (None, None, _) => bail!("the server lists no model at /v1/models; name one with --model"),
        };
        let mut request = ChatRequest { model, ignore_eos: true };
        let cost = self.measure_cost(&mut request, listed).await?;

        // Ollama knows a model's context only once the model is loaded, which it now is.
        let context = self.context_tokens(&request.model, listed).await;
        let fitted = context.map_or(wanted, |context| wanted.fitted_to(context));
        let mut calibration = self.try_full_size(request, cost, fitted).await?;
        let actual = calibration.workload;
        if fitted != wanted
            || f64::from(actual.total_tokens()) < f64::from(wanted.total_tokens()) * TRUNCATED_BELOW
        {
            let size = context.filter(|_| fitted != wanted).map(|tokens| text::thousands(tokens.into()));
            let size = size.map(|size| format!(" of {size} tokens")).unwrap_or_default();
            calibration.notes.push(format!(
                "The requests were shrunk to fit the model's context{size}: {actual}, in place of {wanted}."
            ));
        } else if actual.prompt_tokens > wanted.prompt_tokens + wanted.prompt_tokens / 10 {
            calibration.notes.push(format!(
                "The prompts have {} tokens, since the chat template and a unique start need that many.",
                actual.prompt_tokens
            ));
        }
        Ok(calibration)
    }

    /// Returns `None` if the server does not count prompt tokens.
    async fn measure_cost(&self, request: &mut ChatRequest, listed: &[Value]) -> Result<Option<TokenCost>> {
        let mut short = self.send_words(request, SHORT_WORDS).await?;
        if is_refused_for_content(&short) {
            request.ignore_eos = false;
            short = self.send_words(request, SHORT_WORDS).await?;
        }
        let names: Vec<&str> = listed.iter().filter_map(|model| model["id"].as_str()).collect();
        if matches!(short.sample.failure, Some(Failure::Status(400 | 404)))
            && !names.is_empty()
            && !names.contains(&request.model.as_str())
        {
            let names = names[..names.len().min(MAX_MODELS_SUGGESTED)].join(", ");
            bail!("the server has no model named {:?}; it lists {names}", request.model);
        }
        // A reasoning model's first token may be a marker that the server does not pass on.
        if short.sample.failure != Some(Failure::NoTokens) {
            ensure_ok(&short)?;
        }
        let longer = self.send_words(request, LONGER_WORDS).await?;
        let counts = short.sample.prompt_tokens.zip(longer.sample.prompt_tokens);
        Ok(counts.and_then(|(short, longer)| TokenCost::between(short, longer)))
    }

    /// Each engine states the context in its own place.
    async fn context_tokens(&self, model: &str, listed: &[Value]) -> Option<u32> {
        let tokens = |value: &Value| u32::try_from(value.as_u64()?).ok().filter(|tokens| *tokens > 0);
        let entry = listed.iter().find(|entry| entry["id"] == model);
        let keys = ["max_model_len", "context_length", "max_context_length"];
        if let Some(stated) = entry.and_then(|entry| keys.iter().find_map(|key| tokens(&entry[key]))) {
            return Some(stated);
        }
        let llama_cpp = self.client.get_json("/props").await.unwrap_or_default();
        if let Some(of_one_slot) = tokens(&llama_cpp["default_generation_settings"]["n_ctx"]) {
            return Some(of_one_slot);
        }
        let ollama = self.client.get_json("/api/ps").await.ok()?;
        let is_ours =
            |loaded: &&Value| loaded["name"] == model || loaded["name"] == format!("{model}:latest");
        tokens(&ollama["models"].as_array()?.iter().find(is_ours)?["context_length"])
    }

    /// Shrinks the request until the server takes it whole. It also puts the shared part in the cache.
    async fn try_full_size(
        &self,
        request: ChatRequest,
        cost: Option<TokenCost>,
        mut workload: Workload,
    ) -> Result<Calibration> {
        loop {
            let mut prompts = cost.unwrap_or(TokenCost::ASSUMED).prompts(workload);
            let reply = self.send(&request, &prompts, workload).await?;
            let counted =
                cost.and(reply.sample.prompt_tokens).map(|tokens| tokens.min(u32::MAX.into()) as u32);
            let truncated = counted
                .filter(|tokens| f64::from(*tokens) < f64::from(workload.prompt_tokens) * TRUNCATED_BELOW);
            let smaller_context =
                is_refused_for_content(&reply).then_some(workload.total_tokens() / 2).or(truncated);
            if let Some(smaller) = smaller_context.filter(|tokens| *tokens >= MIN_HALVED_TOKENS) {
                workload = workload.fitted_to(smaller);
                continue;
            }
            ensure_ok(&reply)?;

            let mut notes = Vec::new();
            match cost.zip(counted) {
                Some((cost, counted)) => {
                    let missing_words = (f64::from(workload.prompt_tokens) - f64::from(counted)) / cost.per_word;
                    let before = prompts.unique_words() as f64;
                    prompts = prompts.with_unique_words((before + missing_words).round() as usize);
                    let added_tokens = (prompts.unique_words() as f64 - before) * cost.per_word;
                    workload.prompt_tokens = ((f64::from(counted) + added_tokens).round() as u32).max(1);
                }
                None => notes.push(
                    "The server does not count prompt tokens, so the prompts' length is an estimate: one token for \
                     each word."
                        .to_owned(),
                ),
            }
            let Reply { sample, .. } = reply;
            let (lone_ttft_s, lone_e2e_s) = (sample.ttft_s.unwrap_or(sample.e2e_s), sample.e2e_s);
            let has_usage = sample.output_tokens.is_some();
            return Ok(Calibration { request, prompts, workload, lone_ttft_s, lone_e2e_s, has_usage, notes });
        }
    }

    async fn send_words(&self, request: &ChatRequest, words: usize) -> Result<Reply> {
        let size =
            Workload { prompt_tokens: words as u32 + TEMPLATE_ALLOWANCE, shared_tokens: 0, output_tokens: 1 };
        self.send(request, &Prompts::new(0, words), size).await
    }

    async fn send(&self, request: &ChatRequest, prompts: &Prompts, size: Workload) -> Result<Reply> {
        let mut attempts = 0;
        loop {
            ensure!(
                self.budget.take(size.total_tokens()),
                "the limit on tokens does not allow even the first requests; raise --max-tokens-total, or shorten them"
            );
            let body = request.body(&prompts.draw(), size.output_tokens);
            let reply = self.client.chat(&request.model, body, Instant::now(), self.cancel).await;
            attempts += 1;
            let may_pass = matches!(
                reply.sample.failure,
                Some(Failure::Status(408 | 429 | 500..) | Failure::BrokenStream)
            ) || reply.sample.failure == Some(Failure::NoTokens) && size.output_tokens > 1;
            if !may_pass || attempts == ATTEMPTS {
                return Ok(reply);
            }
        }
    }
}

fn is_refused_for_content(reply: &Reply) -> bool {
    matches!(reply.sample.failure, Some(Failure::Status(400 | 413 | 422)))
}

fn ensure_ok(reply: &Reply) -> Result<()> {
    match (&reply.sample.failure, &reply.refusal) {
        (None, _) => Ok(()),
        (Some(failure), Some(message)) => bail!("{failure}: {message}"),
        (Some(failure), None) => bail!("{}", explain(failure)),
    }
}

fn explain(failure: &Failure) -> String {
    match failure {
        Failure::Status(401 | 403) => {
            format!("{failure}; give its key with --api-key, or as the endpoint's api_key")
        }
        Failure::Status(404 | 405) => {
            format!("{failure}; check the URL, since a test needs the route /v1/chat/completions")
        }
        _ => failure.to_string(),
    }
}
