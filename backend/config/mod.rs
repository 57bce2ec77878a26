//! What to scrape, and the settings of each endpoint.
//!
//! A *definition* is an endpoint or a target as someone wrote it. The config file, the flags, the API
//! and the forms all produce the same definitions. Checking a definition gives a *spec*.

mod argument;
mod endpoint;
mod endpoint_definition;
mod file;
mod inference;
mod target_definition;

use std::path::Path;

use anyhow::{Result, ensure};
use secrecy::SecretString;

pub use argument::{add_arguments, add_endpoint};
pub use endpoint::{EndpointName, EndpointSpec, Source, TargetOptions, TargetSpec};
pub use endpoint_definition::EndpointDefinition;
pub use file::{read_toml, without_quoted_value};
pub use inference::{InferenceSpec, OptionalValue, inference_root, tap_address};
pub use target_definition::{TargetDefinition, parse_header_lines};

use crate::input::{SecretSource, non_blank};

/// Where a definition was written, which decides what it may contain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WrittenIn<'a> {
    /// The config file or the command line. Relative paths start at `folder`.
    Config { folder: &'a Path },
    /// The pages or the API. An admin may not name the server's files or variables, a proxy or a
    /// discovery source, because those reach further than an admin should.
    Managed,
}

impl WrittenIn<'_> {
    /// Reads a secret. In the pages and the API a blank one counts as absent, which is how it is removed.
    pub fn secret(self, key: &str, source: Option<&SecretSource>) -> Result<Option<SecretString>> {
        match self {
            Self::Config { folder } => source.map(|source| source.read(folder)).transpose(),
            Self::Managed => {
                ensure!(
                    source.is_none_or(|source| source.literal().is_some()),
                    "`{key}` must be a string; only the config file may name a variable or a file"
                );
                Ok(source.and_then(SecretSource::literal).and_then(non_blank).map(Into::into))
            }
        }
    }

    /// Refuses a key that only the config file may use, if it is given anywhere else.
    pub fn require_config(self, key: &str, is_given: bool) -> Result<()> {
        ensure!(!is_given || self != Self::Managed, "unknown field `{key}`; only the config file takes it");
        Ok(())
    }
}
