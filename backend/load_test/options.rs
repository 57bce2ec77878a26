//! A load test's options as people give them: as flags, as JSON or in the form.

use anyhow::Result;
use serde::{Deserialize, Deserializer, de};
use utoipa::ToSchema;

use super::workload::Preset;
use crate::input::parse_duration;
use crate::signal::Millis;

/// The flags of `inferscope bench`, which are also the keys of the API's request and the form.
#[derive(Clone, Debug, Default, clap::Args, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = LoadTestOptions)]
pub struct Options {
    /// The lengths of prompts and answers [default: chat]
    #[arg(long, env = "INFERSCOPE_PRESET", ignore_case = true)]
    pub preset: Option<Preset>,
    /// The length of each prompt, in place of the preset's
    #[arg(long, env = "INFERSCOPE_PROMPT_TOKENS", value_name = "N", value_parser = parse_count::<u32>)]
    #[serde(deserialize_with = "number")]
    pub prompt_tokens: Option<u32>,
    /// The length of each answer, in place of the preset's
    #[arg(long, env = "INFERSCOPE_OUTPUT_TOKENS", value_name = "N", value_parser = parse_count::<u32>)]
    #[serde(deserialize_with = "number")]
    pub output_tokens: Option<u32>,
    /// The model to ask [default: the first that the server lists]
    #[arg(long, env = "INFERSCOPE_MODEL", value_name = "M")]
    pub model: Option<String>,
    /// A step at each of these rates, in requests a second [default: search for the limit]
    #[arg(long, env = "INFERSCOPE_RATE", value_name = "R,...", value_delimiter = ',', value_parser = parse_number::<f64>)]
    #[serde(deserialize_with = "numbers")]
    pub rate: Vec<f64>,
    /// A step with each of these numbers of requests at once
    #[arg(long, env = "INFERSCOPE_CONCURRENCY", value_name = "N,...", value_delimiter = ',', value_parser = parse_number::<u32>)]
    #[serde(deserialize_with = "numbers")]
    pub concurrency: Vec<u32>,
    /// The length of a step [default: 60s]
    #[arg(long = "for", env = "INFERSCOPE_FOR", value_name = "DURATION", value_parser = parse_duration_or_zero)]
    #[serde(rename = "for", deserialize_with = "duration")]
    #[schema(value_type = Option<String>)]
    pub step_length: Option<Millis>,
    /// How long to send unmeasured requests before the first step [default: 10s]
    #[arg(long, env = "INFERSCOPE_WARM_UP", value_name = "DURATION", value_parser = parse_duration_or_zero)]
    #[serde(deserialize_with = "duration")]
    #[schema(value_type = Option<String>)]
    pub warm_up: Option<Millis>,
    /// 95% of first tokens must come within this [default: the endpoint's objective, or 1s]
    #[arg(long, env = "INFERSCOPE_TTFT", value_name = "DURATION", value_parser = parse_duration)]
    #[serde(deserialize_with = "duration")]
    #[schema(value_type = Option<String>)]
    pub ttft: Option<Millis>,
    /// The same requests must also take at most this long for each further token
    #[arg(long, env = "INFERSCOPE_TPOT", value_name = "DURATION", value_parser = parse_duration)]
    #[serde(deserialize_with = "duration")]
    #[schema(value_type = Option<String>)]
    pub tpot: Option<Millis>,
    /// Exit with 1 unless this many requests a second hold
    #[arg(long, env = "INFERSCOPE_REQUIRE", value_name = "R", value_parser = parse_number::<f64>)]
    pub require: Option<f64>,
    /// Stop before the run's prompts and answers pass this many tokens [default: 200000000]
    #[arg(long, env = "INFERSCOPE_MAX_TOKENS_TOTAL", value_name = "N", value_parser = parse_count::<u64>)]
    #[serde(deserialize_with = "number")]
    pub max_tokens_total: Option<u64>,
    /// Runs with the same seed send at the same times. Their prompts always differ [default: 0]
    #[arg(long, env = "INFERSCOPE_SEED", value_name = "N")]
    pub seed: Option<u64>,
}

fn parse_number<T: std::str::FromStr>(text: &str) -> Result<T, String> {
    let digits = text.trim().replace('_', "");
    digits.parse().map_err(|_| format!("{text:?} is not a number of the right kind; write one like 8"))
}

/// A single count may have its thousands marked, as we print it.
fn parse_count<T: std::str::FromStr>(text: &str) -> Result<T, String> {
    parse_number(&text.replace(',', ""))
}

/// `parse_duration` refuses zero, but a warm-up may be left out.
fn parse_duration_or_zero(text: &str) -> Result<Millis> {
    let number = text.trim().trim_end_matches(|letter: char| letter.is_ascii_alphabetic() || letter == ' ');
    if number.parse::<f64>() == Ok(0.0) { Ok(Millis::ZERO) } else { parse_duration(text) }
}

/// The text of a JSON string or number. `null` has none.
fn scalar_text(value: &serde_json::Value) -> Option<String> {
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Millis>, D::Error> {
    let text = scalar_text(&serde_json::Value::deserialize(deserializer)?);
    text.map(|text| parse_duration_or_zero(&text).map_err(de::Error::custom)).transpose()
}

fn number<'de, D: Deserializer<'de>, T: std::str::FromStr>(deserializer: D) -> Result<Option<T>, D::Error> {
    let text = scalar_text(&serde_json::Value::deserialize(deserializer)?);
    text.map(|text| parse_count(&text).map_err(de::Error::custom)).transpose()
}

/// Reads `4`, `[4, 8]` or `"4, 8"`.
fn numbers<'de, D: Deserializer<'de>, T: std::str::FromStr>(deserializer: D) -> Result<Vec<T>, D::Error> {
    let value = serde_json::Value::deserialize(deserializer)?;
    let items = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
    let texts: Vec<String> = items.iter().filter_map(scalar_text).collect();
    let words = texts.iter().flat_map(|text| text.split([',', ' '])).filter(|word| !word.is_empty());
    words.map(|word| parse_number(word).map_err(de::Error::custom)).collect()
}
