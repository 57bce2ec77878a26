//! A secret, which is either written out or named by its environment variable or file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer, ser};

use super::{read_text_file, resolve_path};

/// `"text"`, `{ env = "NAME" }` or `{ file = "path" }`. Only the config file may use the last two,
/// because from a page or the API they would let an admin read any file of the server.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "text, { env = \"NAME\" } or { file = \"path\" }")]
pub enum SecretSource {
    Text(SecretString),
    Variable { env: String },
    File { file: PathBuf },
}

impl SecretSource {
    /// Returns the secret if it is written out, and `None` if it is in a variable or a file.
    pub fn literal(&self) -> Option<&str> {
        match self {
            Self::Text(secret) => Some(secret.expose_secret()),
            Self::Variable { .. } | Self::File { .. } => None,
        }
    }

    /// A relative file is looked for in `folder`, the config file's own.
    pub fn read(&self, folder: &Path) -> Result<SecretString> {
        match self {
            Self::Text(secret) => Ok(secret.clone()),
            Self::File { file } => read_secret_file(&resolve_path(folder, file)),
            Self::Variable { env } => {
                let value = std::env::var(env).ok().filter(|value| !value.trim().is_empty());
                let value =
                    value.with_context(|| format!("the variable {env} is not set; export it first"))?;
                Ok(value.trim().into())
            }
        }
    }
}

impl From<&str> for SecretSource {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl PartialEq for SecretSource {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Variable { env: ours }, Self::Variable { env: theirs }) => ours == theirs,
            (Self::File { file: ours }, Self::File { file: theirs }) => ours == theirs,
            _ => self.literal().is_some() && self.literal() == other.literal(),
        }
    }
}

/// Writes the secret in plain text. This is only for storing a managed endpoint's definition.
impl Serialize for SecretSource {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let refusal = || {
            ser::Error::custom(
                "a secret must be a string here; only the config file may name a variable or a file",
            )
        };
        serializer.serialize_str(self.literal().ok_or_else(refusal)?)
    }
}

pub fn read_secret_file(path: &Path) -> Result<SecretString> {
    let text = read_text_file(path)?;
    ensure!(!text.trim().is_empty(), "{} is empty; it should hold the secret alone", path.display());
    Ok(text.trim().into())
}
