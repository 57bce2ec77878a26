//! One of the large figures at the top of a page.

use askama::Template;

#[derive(Template)]
#[template(path = "stat.html")]
pub struct Stat {
    label: String,
    value: String,
    unit: String,
    note: String,
}

impl Stat {
    pub fn new(label: impl Into<String>, value: impl Into<String>, note: impl Into<String>) -> Self {
        Self { label: label.into(), value: value.into(), unit: String::new(), note: note.into() }
    }

    /// The unit is written smaller, after the value.
    pub fn with_unit(self, unit: &str) -> Self {
        Self { unit: unit.to_owned(), ..self }
    }
}
