//! Describes a new text as edits of the text before it.
//!
//! A scrape changes little more than the last point of each line, so this shrinks an update from the
//! whole page to a few kilobytes. `live.js` puts the pieces together again.

use std::ops::Range;

use foldhash::HashMap;
use serde::Serialize;

#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Edit {
    /// Keep a part of the old text. Its ends are counted in UTF-16 units as JavaScript's strings are.
    Keep(usize, usize),
    Write(String),
}

/// Keeping fewer bytes than this costs more than writing them.
const MIN_KEPT: usize = 16;

/// Compares the texts line by line. Of a line that changed, the unchanged start and end are kept.
pub fn edits(old: &str, new: &str) -> Vec<Edit> {
    let lines = Line::all(old);
    let mut by_text: Option<HashMap<&str, usize>> = None;
    let mut edits = Edits(Vec::new());
    let mut next = 0;
    for text in new.split_inclusive('\n') {
        // When lines have come or gone, the old ones that follow are found again by their text.
        if !lines.get(next).is_some_and(|line| line.resembles(text)) {
            let by_text = by_text.get_or_insert_with(|| {
                lines.iter().zip(0..).map(|(line, index)| (line.text, index)).collect()
            });
            next = by_text.get(text).copied().unwrap_or(next);
        }
        match lines.get(next) {
            Some(line) => edits.change(line, text),
            None => edits.write(text),
        }
        next += 1;
    }
    edits.0
}

struct Line<'a> {
    text: &'a str,
    units: Range<usize>,
}

impl<'a> Line<'a> {
    fn all(text: &'a str) -> Vec<Self> {
        let mut end = 0;
        let line = |text| {
            let start = end;
            end += units(text);
            Self { text, units: start..end }
        };
        text.split_inclusive('\n').map(line).collect()
    }

    fn resembles(&self, text: &str) -> bool {
        self.text == text || common_start(self.text, text) >= MIN_KEPT
    }
}

struct Edits(Vec<Edit>);

impl Edits {
    fn change(&mut self, old: &Line<'_>, new: &str) {
        if old.text == new {
            return self.keep(old.units.clone());
        }
        let worth_keeping = |bytes: usize| if bytes < MIN_KEPT { 0 } else { bytes };
        let (start, rest) = new.split_at(common_start(old.text, new));
        let (middle, end) =
            rest.split_at(rest.len() - worth_keeping(common_end(&old.text[start.len()..], rest)));
        self.keep(old.units.start..old.units.start + units(start));
        self.write(middle);
        self.keep(old.units.end - units(end)..old.units.end);
    }

    fn keep(&mut self, units: Range<usize>) {
        match self.0.last_mut() {
            _ if units.is_empty() => {}
            Some(Edit::Keep(_, end)) if *end == units.start => *end = units.end,
            _ => self.0.push(Edit::Keep(units.start, units.end)),
        }
    }

    fn write(&mut self, text: &str) {
        match self.0.last_mut() {
            _ if text.is_empty() => {}
            Some(Edit::Write(written)) => written.push_str(text),
            _ => self.0.push(Edit::Write(text.to_owned())),
        }
    }
}

fn units(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.encode_utf16().count() }
}

/// Returns the length in bytes of the common start, which never splits a character.
fn common_start(one: &str, other: &str) -> usize {
    one.floor_char_boundary(one.bytes().zip(other.bytes()).take_while(|(one, other)| one == other).count())
}

fn common_end(one: &str, other: &str) -> usize {
    let same = one.bytes().rev().zip(other.bytes().rev()).take_while(|(one, other)| one == other).count();
    one.len() - one.ceil_char_boundary(one.len() - same)
}
