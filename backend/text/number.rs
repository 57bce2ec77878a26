//! Formats numbers and durations for use in a sentence.

use super::Unit;
use crate::signal::Millis;

/// Formats a number with two or three significant digits, or more for a large count: `0.27`, `3.1`, `28`, `1,204`.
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
    let text = if decimals == 0 { &text } else { text.trim_end_matches('0').trim_end_matches('.') };
    if text == "-0" { "0" } else { text }.to_owned()
}

/// Formats a share, with more digits near 0% and 100%: `0.4%`, `31%`, `99.95%`.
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
    if value == 0.0 { "0 s".to_owned() } else { Unit::Seconds.rounded(value) }
}

/// Formats a length of time. One minute and one hour read as `1 min` and `1 h`, as people write them.
pub fn span(length: Millis) -> String {
    match length {
        Millis::MINUTE => "1 min".to_owned(),
        Millis::HOUR => "1 h".to_owned(),
        _ => seconds(length.as_seconds()),
    }
}

/// Formats a quantity that may be fractional, with its noun: `1 request`, `2.5 requests`.
pub fn count(value: f64, noun: &str) -> String {
    let figure = number(value);
    format!("{figure} {noun}{}", if figure == "1" { "" } else { "s" })
}

/// Formats an exact count with its thousands marked: `286,134`.
pub fn thousands(count: u64) -> String {
    let digits = count.to_string();
    let mut text = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// Formats an exact count with its noun: `1 replica`, `1,200 replicas`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", thousands(count), if count == 1 { "" } else { "s" })
}
