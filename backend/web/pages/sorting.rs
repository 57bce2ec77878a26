//! A table's order, which lives in the view as `sort=name` or, descending, `sort=-name`.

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
    /// Trouble first, unless the view says otherwise.
    pub fn of(view: &'a View) -> Self {
        let sort = view.sort.as_deref().unwrap_or("status");
        Self { key: sort.trim_start_matches('-'), descending: sort.starts_with('-') }
    }

    /// A first press puts the largest numbers on top, and a second one turns the order round.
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

    /// What was not measured goes last either way.
    pub fn numbers(self, one: Option<f64>, other: Option<f64>) -> Ordering {
        match (one, other) {
            (Some(one), Some(other)) => self.directed(one.total_cmp(&other)),
            _ => other.is_some().cmp(&one.is_some()),
        }
    }
}

/// A key by which `gpu-2` sorts before `gpu-10`.
pub fn natural_order(name: &str) -> Vec<(usize, String)> {
    let letters: Vec<char> = name.to_lowercase().chars().collect();
    let runs = letters.chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.iter().collect()))
        .collect()
}
