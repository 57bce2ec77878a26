//! The one currency that all prices are in, and the text of amounts in it.

use anyhow::{Error, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::text::{significant, thousands};

const MAX_CHARACTERS: usize = 8;

/// A symbol such as `$`, or a code such as `CHF`. It only labels amounts: nothing is converted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Currency(String);

impl Default for Currency {
    fn default() -> Self {
        Self("$".to_owned())
    }
}

impl TryFrom<String> for Currency {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let text = text.trim();
        let is_label = !text.contains(|letter: char| letter.is_control() || letter.is_ascii_digit());
        ensure!(
            is_label && (1..=MAX_CHARACTERS).contains(&text.chars().count()),
            "{text:?} is not a currency; write a symbol or a code, such as $, € or CHF"
        );
        Ok(Self(text.to_owned()))
    }
}

impl Currency {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// To the cent, as `$1,204.50` or `CHF 3.20`. An amount below 0.1 keeps two significant digits, so
    /// that a cheap million tokens does not read as free.
    pub fn format(&self, amount: f64) -> String {
        let small = significant(amount.abs(), 2);
        if (1e-6..0.1).contains(&small) && ((small * 100.0).round() - small * 100.0).abs() > 1e-9 {
            return self.label(amount, &small.to_string());
        }
        let cents = (amount.abs() * 100.0).round() as u64;
        self.label(amount, &format!("{}.{:02}", thousands(cents / 100), cents % 100))
    }

    /// A price in full, since a fraction of a cent an hour adds up.
    pub fn exact(&self, amount: f64) -> String {
        let has_whole_cents = ((amount * 100.0).round() - amount * 100.0).abs() < 1e-6;
        if has_whole_cents { self.format(amount) } else { self.label(amount, &amount.to_string()) }
    }

    /// For a sentence, which leaves out the cents of 100 or more: `$412`.
    pub fn rounded(&self, amount: f64) -> String {
        match amount.abs() >= 100.0 {
            true => self.label(amount, &thousands(amount.abs().round() as u64)),
            false => self.format(amount),
        }
    }

    /// A dash stands for an amount that is not known.
    pub fn format_or_dash(&self, amount: Option<f64>) -> String {
        amount.map_or_else(|| "–".to_owned(), |amount| self.format(amount))
    }

    fn label(&self, amount: f64, digits: &str) -> String {
        let sign = if amount <= -1e-6 { "−" } else { "" };
        let space = if self.0.ends_with(char::is_alphabetic) { "\u{a0}" } else { "" };
        format!("{sign}{}{space}{digits}", self.0)
    }
}
