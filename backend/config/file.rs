//! Reading the TOML file.

use std::path::Path;

use anyhow::{Result, anyhow};

use crate::input::read_text_file;

/// Reads any TOML file into `T`. An error names the line but never shows it, as it may hold a secret.
pub fn read_toml<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read_text_file(path)?;
    toml::from_str(&text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        anyhow!("{}, line {line}: {}", path.display(), without_quoted_value(error.message().trim()))
    })
}

/// Removes the value from serde's `invalid type: string "…", expected a map`, since it may be a secret.
pub fn without_quoted_value(message: &str) -> String {
    match (message.starts_with("invalid type: string"), message.rsplit_once(", expected ")) {
        (true, Some((_, expected))) => format!("text was given where {expected} is expected"),
        _ => message.replace('\n', "; "),
    }
}
