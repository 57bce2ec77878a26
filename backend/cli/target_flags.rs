//! Flags for reaching the URLs that are given as arguments.

use std::path::{Path, PathBuf};

use anyhow::Result;
use secrecy::SecretString;

use crate::config::{TargetDefinition, TargetOptions, TargetSpec, WrittenIn, parse_header_lines};
use crate::input::{SecretSource, TypedDuration, parse_duration};
use crate::signal::Millis;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Reaching the URLs")]
pub struct TargetFlags {
    /// The targets' API key. Other users can see flags, so prefer the variable or the file
    // Not `INFERSCOPE_TOKEN`: scripts keep inferscope's own token there, which no target may see.
    #[arg(long, env = "INFERSCOPE_BEARER_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    bearer_token: Option<SecretString>,

    /// A file that holds that key, read again at each scrape
    #[arg(long, env = "INFERSCOPE_BEARER_TOKEN_FILE", value_name = "FILE")]
    bearer_token_file: Option<PathBuf>,

    /// A Databricks service principal's OAuth client id
    #[arg(long, env = "INFERSCOPE_CLIENT_ID", value_name = "ID")]
    client_id: Option<String>,

    /// That client's secret
    #[arg(long, env = "INFERSCOPE_CLIENT_SECRET", value_name = "SECRET", hide_env_values = true)]
    client_secret: Option<SecretString>,

    /// A further request header; may be repeated
    #[arg(long = "header", env = "INFERSCOPE_HEADER", value_name = "NAME: VALUE", hide_env_values = true)]
    headers: Vec<String>,

    /// PEM certificates to trust besides the system's
    #[arg(long, env = "INFERSCOPE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// How long one scrape may take [default: 10s]
    #[arg(long, env = "INFERSCOPE_TIMEOUT", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Millis>,
}

impl TargetFlags {
    pub fn options(&self) -> Result<TargetOptions> {
        let token_file = self.bearer_token_file.clone().map(|file| SecretSource::File { file });
        let definition = TargetDefinition {
            token: token_file.or(self.bearer_token.clone().map(SecretSource::Text)),
            client_id: self.client_id.as_deref().map(SecretSource::from),
            client_secret: self.client_secret.clone().map(SecretSource::Text),
            headers: Some(parse_header_lines(self.headers.iter().map(String::as_str))?),
            ca_file: self.ca_file.clone(),
            timeout: self.timeout.map(TypedDuration),
            ..TargetDefinition::default()
        };
        definition.options(WrittenIn::Config { folder: Path::new("") })
    }

    pub fn target(&self, url: &str) -> Result<TargetSpec> {
        Ok(TargetSpec { options: self.options()?, ..TargetSpec::new(url.parse()?) })
    }
}
