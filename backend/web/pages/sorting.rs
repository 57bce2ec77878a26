//! A table's order. The view holds it, as `sort=name` or `sort=-name`.

use std::cmp::Ordering;

use super::view::View;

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

/// Returns a key by which `gpu-2` sorts before `gpu-10`.
pub fn natural_order(name: &str) -> Vec<(usize, String)> {
    let letters: Vec<char> = name.to_lowercase().chars().collect();
    let runs = letters.chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.iter().collect()))
        .collect()
}
