//! The links between the pages of a long list. The view holds the page's first row, as `offset=100`.

use askama::Template;

use super::View;
use crate::text::thousands;

/// It renders nothing for a list that fits on one page.
#[derive(Template)]
#[template(path = "pager.html")]
pub struct Pager {
    /// Says which rows are shown, as in "101–200 of 2,000".
    label: String,
    previous: Option<String>,
    next: Option<String>,
}

impl Pager {
    /// Makes the links for the page that begins at the view's offset, in a list of `total` rows.
    pub fn new(total: usize, per_page: usize, view: &View, href: impl Fn(&View) -> String) -> Self {
        let first = view.offset.min(total);
        let end = total.min(first + per_page);
        let page_from = |offset| href(&View { offset, ..view.clone() });
        let [from, to, of] = [end.min(first + 1), end, total].map(|number| thousands(number as u64));
        Self {
            label: format!("{from}–{to} of {of}"),
            previous: (view.offset > 0).then(|| page_from(first.saturating_sub(per_page))),
            next: (end < total).then(|| page_from(end)),
        }
    }

    /// Keeps only the rows of the page that the view asks for, and makes that page's links.
    pub fn keep_page<T>(
        rows: &mut Vec<T>,
        per_page: usize,
        view: &View,
        href: impl Fn(&View) -> String,
    ) -> Self {
        let total = rows.len();
        // Rows may have gone since the link was made, so an offset past the end shows the last page.
        let last_page = total.saturating_sub(1) / per_page * per_page;
        let offset = if view.offset < total && total > per_page { view.offset } else { last_page };
        rows.truncate(offset + per_page);
        rows.drain(..offset);
        Self::new(total, per_page, &View { offset, ..view.clone() }, href)
    }
}
