//! Blank text counts as absent, since forms and query strings send empty fields.

/// Trims the text, and returns `None` if nothing is left.
pub fn non_blank(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

/// Returns a parameter's trimmed text, or `None` if it is absent or blank.
pub fn given(parameter: &Option<String>) -> Option<&str> {
    parameter.as_deref().and_then(non_blank)
}
