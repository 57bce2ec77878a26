//! One page of the list of requests.

use super::detail::key;
use super::filters::{changed, field_label, outcome_label};
use crate::chart::Tone;
use crate::requests::{Field, Outcome, Page, RequestRecord};
use crate::service::requests::{ClientNames, RequestQuery};
use crate::text::{Unit, counted, thousands};
use crate::web::pages::View;
use crate::web::pages::scope::Scope;
use crate::web::pages::sorting::{Heading, Sorting};

/// A column is shown if any request on the page has a value in it.
const COLUMNS: [Field; 9] = [
    Field::Client,
    Field::Model,
    Field::PromptTokens,
    Field::CachedTokens,
    Field::OutputTokens,
    Field::QueueTime,
    Field::Ttft,
    Field::Tpot,
    Field::E2e,
];

pub struct Table {
    pub headings: Vec<Heading>,
    pub rows: Vec<Row>,
    pub summary: String,
    pub first: Option<String>,
    pub next: Option<String>,
}

pub struct Row {
    pub key: String,
    pub time: String,
    pub href: String,
    pub is_open: bool,
    pub badge: Badge,
    pub cells: Vec<Cell>,
}

pub struct Cell {
    pub label: &'static str,
    pub text: String,
    pub is_numeric: bool,
}

pub struct Badge {
    pub tone: Tone,
    pub text: String,
}

impl Badge {
    pub fn of(record: &RequestRecord) -> Self {
        let tone = match record.outcome {
            Outcome::Ok => Tone::Good,
            Outcome::Error => Tone::Bad,
            Outcome::Rejected => Tone::Warn,
            Outcome::Cancelled => Tone::Plain,
        };
        let status = record.status.filter(|status| *status >= 300).map(|status| format!(" {status}"));
        Self { tone, text: format!("{}{}", outcome_label(record.outcome), status.unwrap_or_default()) }
    }
}

/// A field's value as people read it, or `None` if it was not measured.
pub fn text_of(field: Field, record: &RequestRecord, names: &ClientNames) -> Option<String> {
    match field {
        Field::Client => {
            record.client.as_deref().map(|id| names.get(id).map_or(id, String::as_str).to_owned())
        }
        Field::Status => record.status.map(|status| status.to_string()),
        Field::PromptTokens | Field::CachedTokens | Field::OutputTokens => {
            field.number(record).map(|count| thousands(count as u64))
        }
        _ if field.is_numeric() => field.number(record).map(|seconds| Unit::Seconds.format(seconds)),
        _ => field.text(record).map(str::to_owned),
    }
}

impl Table {
    pub fn new(scope: &Scope<'_>, query: &RequestQuery, page: &Page) -> Self {
        let (view, names) = (scope.view, &query.client_names);
        let is_shown = |field: &Field| {
            *field == query.sort.field
                || page.records.iter().any(|record| text_of(*field, record, names).is_some())
        };
        let columns: Vec<Field> = COLUMNS.into_iter().filter(is_shown).collect();
        let sorted = View { sort: Some(query.sort.to_string()), ..View::default() };
        let heading = |field: Field| {
            // A share link cannot sort by a name, so the heading then leads to the default order.
            let is_sortable = field.is_numeric() || field == Field::Outcome || !scope.endpoint.is_shared();
            let href = |sort: &str| {
                scope.href(&changed(view, "after", None).sorted_by(if is_sortable { sort } else { "-time" }))
            };
            let heading =
                Sorting::of(&sorted).heading(field_label(field), field.name(), field.is_numeric(), href);
            Heading { is_numeric: heading.is_numeric && field != Field::Time, ..heading }
        };
        let row = |record: &RequestRecord| {
            let key = key(record.time, record.id);
            let mut opened = view.clone();
            opened.requests.request = Some(key.clone());
            let cell = |field: &Field| Cell {
                label: field_label(*field),
                text: text_of(*field, record, names).unwrap_or_else(|| "–".to_owned()),
                is_numeric: field.is_numeric(),
            };
            Row {
                time: scope.layout.time(record.time),
                href: scope.href(&opened),
                is_open: opened == *view,
                badge: Badge::of(record),
                cells: columns.iter().map(cell).collect(),
                key,
            }
        };
        let page_href = |after: Option<&str>| scope.href(&changed(view, "after", after));
        Self {
            headings: [Field::Time, Field::Outcome].iter().chain(&columns).copied().map(heading).collect(),
            rows: page.records.iter().map(row).collect(),
            summary: format!("{} of {}", page.records.len(), counted(page.total, "request")),
            first: view.requests.after.as_ref().map(|_| page_href(None)),
            next: page.next.as_ref().map(|next| page_href(Some(&next.to_string()))),
        }
    }
}
