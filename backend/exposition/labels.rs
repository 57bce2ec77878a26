//! Parses the labels between a series' braces.

use std::borrow::Cow;

use memchr::memchr2;

use super::parse_number;

/// The labels are ordered by name, and no name occurs twice.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl Labels<'_> {
    /// An absent label and an empty one are the same thing.
    pub fn get(&self, name: &str) -> &str {
        self.iter().find(|(held, _)| *held == name).map_or("", |(_, value)| value)
    }

    /// The first of these labels that has a value.
    pub fn first_of(&self, names: &[&str]) -> &str {
        names.iter().map(|name| self.get(name)).find(|value| !value.is_empty()).unwrap_or_default()
    }

    pub fn has(&self, name: &str) -> bool {
        !self.get(name).is_empty()
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        parse_number(self.get(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }
}

/// Parses from just after `{`. Returns a quoted metric name if there is one, the labels, and the text after
/// `}`.
pub(super) fn parse_braces(mut text: &str) -> Option<(Option<Cow<'_, str>>, Labels<'_>, &str)> {
    let mut metric = None;
    let mut pairs = Vec::new();
    let rest = loop {
        text = text.trim_ascii_start();
        if let Some(rest) = text.strip_prefix('}') {
            break rest;
        }
        let is_quoted = text.starts_with('"');
        let (name, after_name) = if is_quoted { quoted(text)? } else { bare_name(text)? };
        text = after_name.trim_ascii_start();
        if let Some(value_text) = text.strip_prefix('=') {
            let (value, after_value) = quoted(value_text.trim_ascii_start())?;
            pairs.push((name, value));
            text = after_value.trim_ascii_start();
        } else if !is_quoted || metric.replace(name).is_some() {
            return None;
        }
        if !text.starts_with('}') {
            text = text.strip_prefix(',')?;
        }
    };
    pairs.sort_unstable();
    pairs.windows(2).all(|pair| pair[0].0 != pair[1].0).then_some((metric, Labels(pairs), rest))
}

fn bare_name(text: &str) -> Option<(Cow<'_, str>, &str)> {
    let length = text.bytes().position(|byte| !byte.is_ascii_alphanumeric() && byte != b'_')?;
    let (name, rest) = text.split_at(length);
    name.starts_with(|first: char| !first.is_ascii_digit()).then_some((name.into(), rest))
}

/// A string in double quotes, and the text after it. An unknown escape keeps its backslash.
fn quoted(text: &str) -> Option<(Cow<'_, str>, &str)> {
    let mut rest = text.strip_prefix('"')?;
    let mut unescaped = String::new();
    loop {
        let (plain, marked) = rest.split_at(memchr2(b'"', b'\\', rest.as_bytes())?);
        if let Some(after) = marked.strip_prefix('"') {
            return Some((
                if unescaped.is_empty() { plain.into() } else { (unescaped + plain).into() },
                after,
            ));
        }
        let (letter, length) = match marked.as_bytes().get(1)? {
            b'n' => ('\n', 2),
            b'"' => ('"', 2),
            b'\\' => ('\\', 2),
            _ => ('\\', 1),
        };
        unescaped.push_str(plain);
        unescaped.push(letter);
        rest = &marked[length..];
    }
}
