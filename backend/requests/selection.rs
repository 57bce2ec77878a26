//! Filtering, sorting and paging records as a scan passes over them.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};

use super::{Outcome, RequestRecord, Source};
use crate::signal::UnixMs;

/// A record's value in the field by which the list is sorted.
#[derive(Clone, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
enum SortValue<Text> {
    Number(f64),
    Text(Text),
}

/// A field by which records can be sorted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    Time,
    Source,
    Client,
    Model,
    Replica,
    Route,
    Status,
    Outcome,
    FinishReason,
    Ttft,
    E2e,
    QueueTime,
    PrefillTime,
    DecodeTime,
    PromptTokens,
    CachedTokens,
    OutputTokens,
    LoadTime,
    Tpot,
}

impl Field {
    /// In the order of the CSV's columns.
    pub const ALL: [(Self, &str); 19] = [
        (Self::Time, "time"),
        (Self::Source, "source"),
        (Self::Client, "client"),
        (Self::Model, "model"),
        (Self::Replica, "replica"),
        (Self::Route, "route"),
        (Self::Status, "status"),
        (Self::Outcome, "outcome"),
        (Self::FinishReason, "finish_reason"),
        (Self::Ttft, "ttft_s"),
        (Self::E2e, "e2e_s"),
        (Self::QueueTime, "queue_time_s"),
        (Self::PrefillTime, "prefill_time_s"),
        (Self::DecodeTime, "decode_time_s"),
        (Self::PromptTokens, "prompt_tokens"),
        (Self::CachedTokens, "cached_tokens"),
        (Self::OutputTokens, "output_tokens"),
        (Self::LoadTime, "load_time_s"),
        (Self::Tpot, "tpot_s"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// Letter case does not matter.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|(_, known)| known.eq_ignore_ascii_case(name)).map(|(field, _)| field)
    }

    pub fn is_numeric(self) -> bool {
        use Field::*;
        !matches!(self, Source | Client | Model | Replica | Route | Outcome | FinishReason)
    }

    /// The value of a numeric field. It is `None` for a field of text.
    pub fn number<Name>(self, record: &RequestRecord<Name>) -> Option<f64> {
        let count = |tokens: Option<u64>| tokens.map(|tokens| tokens as f64);
        match self {
            Self::Time => Some(record.time.0 as f64),
            Self::Status => record.status.map(f64::from),
            Self::Ttft => record.ttft_s,
            Self::E2e => record.e2e_s,
            Self::QueueTime => record.queue_time_s,
            Self::LoadTime => record.load_time_s,
            Self::PrefillTime => record.prefill_time_s,
            Self::DecodeTime => record.decode_time_s,
            Self::Tpot => record.tpot_s(),
            Self::PromptTokens => count(record.prompt_tokens),
            Self::CachedTokens => count(record.cached_tokens),
            Self::OutputTokens => count(record.output_tokens),
            _ => None,
        }
    }

    /// The value of a field of text. It is `None` for a numeric field.
    pub fn text<Name: AsRef<str>>(self, record: &RequestRecord<Name>) -> Option<&str> {
        match self {
            Self::Source => Some(record.source.name()),
            Self::Outcome => Some(record.outcome.name()),
            Self::Client => record.client.as_ref().map(Name::as_ref),
            Self::Model => record.model.as_ref().map(Name::as_ref),
            Self::Replica => record.replica.as_ref().map(Name::as_ref),
            Self::Route => record.route.as_ref().map(Name::as_ref),
            Self::FinishReason => record.finish_reason.as_ref().map(Name::as_ref),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sort {
    pub field: Field,
    pub descending: bool,
}

/// Newest first.
impl Default for Sort {
    fn default() -> Self {
        Self { field: Field::Time, descending: true }
    }
}

impl FromStr for Sort {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let name = text.trim_start_matches(['-', '+']);
        let field = Field::named(name).with_context(|| {
            let names = Field::ALL.map(|(_, name)| name).join(", ");
            format!("requests have no field {name:?} to sort by; choose one of {names}")
        })?;
        Ok(Self { field, descending: text.starts_with('-') })
    }
}

impl fmt::Display for Sort {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", if self.descending { "-" } else { "" }, self.field.name())
    }
}

/// Which records are wanted. The default takes all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    /// Any of these clients, or every client if there are none.
    pub clients: Vec<String>,
    pub model: Option<String>,
    pub replica: Option<String>,
    pub outcome: Option<Outcome>,
    pub source: Option<Source>,
    /// Each field must have a value within its bounds, which are included.
    pub bounds: Vec<(Field, std::ops::RangeInclusive<f64>)>,
}

impl Filter {
    pub fn matches(&self, record: &RequestRecord<&str>) -> bool {
        let is = |wanted: &Option<String>, name| wanted.is_none() || wanted.as_deref() == name;
        self.outcome.is_none_or(|outcome| outcome == record.outcome)
            && self.source.is_none_or(|source| source == record.source)
            && (is(&self.model, record.model)
                || is(&self.model, record.model.and_then(|model| model.strip_suffix(":latest"))))
            && is(&self.replica, record.replica)
            && (self.clients.is_empty()
                || self.clients.iter().any(|client| Some(client.as_str()) == record.client))
            && (self.bounds.iter())
                .all(|(field, bounds)| field.number(record).is_some_and(|value| bounds.contains(&value)))
    }
}

/// A record's place in a sorted list. No two records have the same.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Place<Text> {
    value: Option<SortValue<Text>>,
    time: UnixMs,
    id: u64,
}

impl<'a> Place<&'a str> {
    fn of<Name: AsRef<str>>(record: &'a RequestRecord<Name>, field: Field) -> Self {
        let value =
            field.number(record).map(SortValue::Number).or_else(|| field.text(record).map(SortValue::Text));
        Self { value, time: record.time, id: record.id.0 }
    }

    /// Missing values come last in either direction, and equal values come newest first.
    fn compare(&self, other: &Self, sort: Sort) -> Ordering {
        let by_value = match (&self.value, &other.value) {
            (Some(ours), Some(theirs)) if sort.descending => theirs.partial_cmp(ours),
            (Some(ours), Some(theirs)) => ours.partial_cmp(theirs),
            (ours, theirs) => Some(ours.is_none().cmp(&theirs.is_none())),
        };
        by_value.unwrap_or(Ordering::Equal).then_with(|| (other.time, other.id).cmp(&(self.time, self.id)))
    }
}

/// The place after which the next page starts. Records that arrive meanwhile do not shift it.
#[derive(Clone, Debug, PartialEq)]
pub struct Cursor(Place<String>);

impl Cursor {
    fn after(record: &RequestRecord, field: Field) -> Self {
        let Place { value, time, id } = Place::of(record, field);
        let value = value.map(|value| match value {
            SortValue::Number(number) => SortValue::Number(number),
            SortValue::Text(text) => SortValue::Text(text.to_owned()),
        });
        Self(Place { value, time, id })
    }

    fn place(&self) -> Place<&str> {
        let value = self.0.value.as_ref().map(|value| match value {
            SortValue::Number(number) => SortValue::Number(*number),
            SortValue::Text(text) => SortValue::Text(text.as_str()),
        });
        Place { value, time: self.0.time, id: self.0.id }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = postcard::to_stdvec(&self.0).map_err(|_| fmt::Error)?;
        out.write_str(&BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.trim()).ok();
        let place = bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok());
        place.map(Self).context("that is not the start of a page; pass on the `next` of the page before")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Page {
    pub records: Vec<RequestRecord>,
    /// How many records match, on this page and on all others.
    pub total: u64,
    /// It is `None` on the last page.
    pub next: Option<Cursor>,
}

/// Keeps the first records of a sorted list while the records are offered in any order.
pub struct PageBuilder {
    sort: Sort,
    after: Option<Cursor>,
    limit: usize,
    kept: Vec<RequestRecord>,
    /// Set once `limit` records are known to come no later than this one.
    last_needed: Option<Cursor>,
    total: u64,
    remaining: u64,
}

impl PageBuilder {
    pub fn new(sort: Sort, after: Option<Cursor>, limit: usize) -> Self {
        Self { sort, after, limit, kept: Vec::new(), last_needed: None, total: 0, remaining: 0 }
    }

    pub fn offer(&mut self, record: &RequestRecord<&str>) {
        let place = Place::of(record, self.sort.field);
        let is_after = |cursor: &Cursor| place.compare(&cursor.place(), self.sort).is_gt();
        self.total += 1;
        if !self.after.as_ref().is_none_or(is_after) {
            return;
        }
        self.remaining += 1;
        if self.limit > 0 && !self.last_needed.as_ref().is_some_and(is_after) {
            self.kept.push(record.owned());
            if self.kept.len() >= 2 * self.limit {
                self.trim();
            }
        }
    }

    pub fn finish(mut self) -> Page {
        self.trim();
        let next = self.last_needed.filter(|_| self.remaining > self.kept.len() as u64);
        Page { records: self.kept, total: self.total, next }
    }

    fn trim(&mut self) {
        let sort = self.sort;
        self.kept
            .sort_by(|one, other| Place::of(one, sort.field).compare(&Place::of(other, sort.field), sort));
        self.kept.truncate(self.limit);
        self.last_needed = self.kept.last().map(|last| Cursor::after(last, sort.field));
    }
}
