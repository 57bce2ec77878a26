//! A series selector, as people type it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, ensure};

use crate::remote::client::quote;

/// Its matchers, without the braces.
#[derive(Clone, Debug)]
pub struct Selector(String);

impl Selector {
    pub fn and(&self, label: &str, value: &str) -> Self {
        Self(format!("{},{label}={}", self.0, quote(value)))
    }
}

impl FromStr for Selector {
    type Err = Error;

    /// Takes `{job="vllm"}`, and what is left of it after a shell: `job="vllm"`, `{job=vllm}`, `job=vllm`.
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().replace(['“', '”'], "\"");
        let (name, matchers) = match text.split_once('{') {
            Some((name, rest)) => (name.trim(), rest.strip_suffix('}')),
            None if text.contains(['=', '~']) => ("", Some(text.as_str())),
            None => (text.as_str(), Some("")),
        };
        let is_name = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_:".contains(letter));
        let matchers = matchers.filter(|_| is_name).map(|matchers| matchers.trim().trim_end_matches(','));
        let mut all: Vec<String> = match matchers {
            None | Some("") => Vec::new(),
            Some(quoted) if quoted.contains(['"', '\'', '`']) => vec![quoted.to_owned()],
            Some(bare) => bare.split(',').map(quote_value).collect(),
        };
        if matchers.is_some() && !name.is_empty() {
            all.push(format!("__name__={}", quote(name)));
        }
        ensure!(!all.is_empty(), "{text:?} is not a series selector; write one like '{{job=\"vllm\"}}'");
        Ok(Self(all.join(",")))
    }
}

fn quote_value(matcher: &str) -> String {
    let operator =
        ["=~", "!~", "!=", "="].into_iter().find(|operator| matcher.contains(operator)).unwrap_or("=");
    let (label, value) = matcher.split_once(operator).unwrap_or((matcher, ""));
    format!("{}{operator}{}", label.trim(), quote(value.trim()))
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{{{}}}", self.0)
    }
}
