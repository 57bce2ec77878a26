//! Figures as they stand in a sentence.

use crate::chart::thousands;
use crate::signal::Millis;

/// Two or three significant digits, more for a large count: `0.27`, `3.1`, `28`, `1,204`.
pub fn number(value: f64) -> String {
    let decimals = match value.abs() {
        _ if value >= 10.0 => return thousands(value.round() as u64),
        size if size >= 10.0 => 0,
        size if size >= 1.0 => 1,
        size if size >= 0.1 => 2,
        _ => 3,
    };
    trimmed(value, decimals)
}

fn trimmed(value: f64, decimals: usize) -> String {
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').to_owned() }
}

/// Keeps the digits that matter at either end: `0.4%`, `31%`, `99.95%`.
pub fn percent(share: f64) -> String {
    let from_an_end = share.abs().min((1.0 - share).abs());
    let decimals = match from_an_end {
        distance if distance < 0.0001 => 3,
        distance if distance < 0.01 => 2,
        distance if distance < 0.1 => 1,
        _ => 0,
    };
    format!("{}%", trimmed(share * 100.0, decimals))
}

pub fn seconds(value: f64) -> String {
    match value.abs() {
        0.0 => "0 s".to_owned(),
        size if size < 0.9995 => format!("{} ms", number(value * 1000.0)),
        size if size < 120.0 => format!("{} s", number(value)),
        size if size < 2.0 * 3600.0 => format!("{} min", number(value / 60.0)),
        size if size < 2.0 * 86400.0 => format!("{} h", number(value / 3600.0)),
        _ => format!("{} days", number(value / 86400.0)),
    }
}

pub fn span(length: Millis) -> String {
    seconds(length.as_seconds())
}

/// `1 request`, `3 requests`.
pub fn count(value: f64, noun: &str) -> String {
    let figure = number(value);
    format!("{figure} {noun}{}", if figure == "1" { "" } else { "s" })
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// Messages are written to follow a colon in a terminal. Here they stand alone.
pub fn sentence(text: &str) -> String {
    let text = text.trim().trim_end_matches('.');
    let first_word = text.split(' ').next().unwrap_or_default();
    // Names such as vLLM, llama.cpp and inferscope keep their spelling.
    let is_plain_word =
        first_word.bytes().all(|letter| letter.is_ascii_lowercase()) && first_word != "inferscope";
    match text.split_at_checked(1).filter(|_| is_plain_word) {
        Some((first, rest)) => format!("{}{rest}.", first.to_uppercase()),
        None => format!("{text}."),
    }
}
