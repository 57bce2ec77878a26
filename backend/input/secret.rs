//! A secret in the config file: written out, or named by its variable or file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use secrecy::SecretString;
use serde::Deserialize;

use super::read_text_file;

/// `"text"`, `{ env = "NAME" }` or `{ file = "path" }`. Only the config file may use this type:
/// from a page or the API it would let an admin read any file of the server.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "text, { env = \"NAME\" } or { file = \"path\" }")]
pub enum SecretSource {
    Text(SecretString),
    Variable { env: String },
    File { file: PathBuf },
}

impl SecretSource {
    /// A relative file is looked for in `folder`, the config file's own.
    pub fn read(&self, folder: &Path) -> Result<SecretString> {
        match self {
            Self::Text(secret) => Ok(secret.clone()),
            Self::File { file } => read_secret_file(&folder.join(file)),
            Self::Variable { env } => {
                let value = std::env::var(env).ok().filter(|value| !value.trim().is_empty());
                let value =
                    value.with_context(|| format!("the variable {env} is not set; export it first"))?;
                Ok(value.trim().into())
            }
        }
    }
}

pub fn read_secret_file(path: &Path) -> Result<SecretString> {
    let text = read_text_file(path)?;
    ensure!(!text.trim().is_empty(), "{} is empty; it should hold the secret alone", path.display());
    Ok(text.trim().into())
}
