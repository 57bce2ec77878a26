//! A table's order and its pages. The view holds both, as `sort=name` or `sort=-name`, and `offset=100`.

use std::cmp::Ordering;

use super::view::View;
use crate::text::thousands;

#[derive(Clone, Copy)]
pub struct Sorting<'a> {
    pub key: &'a str,
    descending: bool,
}

pub struct Heading {
    pub label: &'static str,
    pub href: String,
    /// The value of `aria-sort`, if the table is sorted by this column.
    pub sorted: Option<&'static str>,
    pub is_numeric: bool,
}

impl<'a> Sorting<'a> {
    /// Reads the order from the view. The default is by status, which puts trouble first.
    pub fn of(view: &'a View) -> Self {
        let sort = view.sort.as_deref().unwrap_or("status");
        Self { key: sort.trim_start_matches('-'), descending: sort.starts_with('-') }
    }

    /// Makes a column's heading. The first click sorts numbers from the largest down, and the second reverses that.
    pub fn heading(
        self,
        label: &'static str,
        key: &str,
        is_numeric: bool,
        href: impl Fn(&str) -> String,
    ) -> Heading {
        let is_current = self.key == key;
        let next_descends = if is_current { !self.descending } else { is_numeric };
        Heading {
            label,
            href: href(&format!("{}{key}", if next_descends { "-" } else { "" })),
            sorted: is_current.then_some(if self.descending { "descending" } else { "ascending" }),
            is_numeric,
        }
    }

    pub fn is_descending(self) -> bool {
        self.descending
    }

    pub fn directed(self, ascending: Ordering) -> Ordering {
        if self.descending { ascending.reverse() } else { ascending }
    }

    /// Compares two figures. One that was not measured goes last in both directions.
    pub fn numbers(self, one: Option<f64>, other: Option<f64>) -> Ordering {
        match (one, other) {
            (Some(one), Some(other)) => self.directed(one.total_cmp(&other)),
            _ => other.is_some().cmp(&one.is_some()),
        }
    }
}

/// The links between the pages of a table that does not fit on one.
pub struct Pager {
    /// Says which rows are shown, as in "101–200 of 2,000".
    pub label: String,
    pub previous: Option<String>,
    pub next: Option<String>,
}

impl Pager {
    /// Keeps only the rows of the page that the view asks for. Returns `None` if they all fit on one page.
    pub fn keep_page<T>(
        rows: &mut Vec<T>,
        per_page: usize,
        view: &View,
        href: impl Fn(&View) -> String,
    ) -> Option<Self> {
        let total = rows.len();
        if total <= per_page {
            return None;
        }
        // Rows may have gone since the link was made, so an offset past the end shows the last page.
        let first = if view.offset < total { view.offset } else { (total - 1) / per_page * per_page };
        let end = total.min(first + per_page);
        rows.truncate(end);
        rows.drain(..first);
        let page_from = |offset| href(&View { offset, ..view.clone() });
        let [from, to, of] = [first + 1, end, total].map(|number| thousands(number as u64));
        Some(Self {
            label: format!("{from}–{to} of {of}"),
            previous: (first > 0).then(|| page_from(first.saturating_sub(per_page))),
            next: (end < total).then(|| page_from(end)),
        })
    }
}

/// Returns a key by which `gpu-2` sorts before `gpu-10`.
pub fn natural_order(name: &str) -> Vec<(usize, String)> {
    let letters: Vec<char> = name.to_lowercase().chars().collect();
    let runs = letters.chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.iter().collect()))
        .collect()
}
