//! Flags for reaching the URLs that are given as arguments.

use std::path::PathBuf;

use anyhow::{Context, Result};
use secrecy::SecretString;

use crate::config::{TargetOptions, TargetSpec};
use crate::input::{
    Credential, Credentials, parse_duration, parse_headers, read_secret_file, read_text_file,
};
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
        let credentials = Credentials {
            token: self
                .bearer_token_file
                .as_deref()
                .map(read_secret_file)
                .transpose()?
                .or(self.bearer_token.clone()),
            client_id: self.client_id.clone(),
            client_secret: self.client_secret.clone(),
            ..Credentials::default()
        };
        let credential = credentials.into_credential()?;
        let headers = self.headers.iter().map(|header| {
            let (name, value) = header.split_once(':').context("write a header as \"Name: value\"")?;
            Ok((name.to_owned(), value.into()))
        });
        Ok(TargetOptions {
            credential: self.bearer_token_file.clone().map(Credential::BearerFile).or(credential),
            headers: parse_headers(headers.collect::<Result<Vec<_>>>()?)?,
            ca_pem: self.ca_file.as_deref().map(read_text_file).transpose()?,
            timeout: self.timeout,
            ..TargetOptions::default()
        })
    }

    pub fn target(&self, url: &str) -> Result<TargetSpec> {
        Ok(TargetSpec { url: url.parse()?, name: None, options: self.options()? })
    }
}
