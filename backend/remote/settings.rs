//! Where the remote store is and how to sign in: flags, variables and the file's `[store]` table.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use secrecy::SecretString;
use serde::Deserialize;

use super::client::{Access, Api};
use crate::input::{SecretSource, ServiceUrl};

const DEFAULT_SPOOL_MIB: u64 = 1024;

#[derive(Clone, Debug, Default, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Remote store")]
#[group(id = "remote_store")]
pub struct Settings {
    /// Keep the measurements in this Prometheus-compatible store, such as http://victoria:8428
    #[arg(id = "store", long, env = "INFERSCOPE_STORE", value_name = "URL", hide_env_values = true)]
    url: Option<String>,

    /// The whole remote-write URL, where it is not the store's /api/v1/write
    #[arg(
        id = "store-write-url",
        long,
        env = "INFERSCOPE_STORE_WRITE_URL",
        value_name = "URL",
        hide_env_values = true
    )]
    write_url: Option<String>,

    /// What comes before /api/v1/query, where it is not the store's URL
    #[arg(
        id = "store-read-url",
        long,
        env = "INFERSCOPE_STORE_READ_URL",
        value_name = "URL",
        hide_env_values = true
    )]
    read_url: Option<String>,

    /// A bearer token for the store
    #[arg(id = "store-token", long, env = "INFERSCOPE_STORE_TOKEN", value_name = "TOKEN", hide_env_values = true, value_parser = secret)]
    token: Option<SecretSource>,

    /// A user name for the store, for basic authentication
    #[arg(id = "store-user", long, env = "INFERSCOPE_STORE_USER", value_name = "NAME")]
    user: Option<String>,

    /// That user's password
    #[arg(id = "store-password", long, env = "INFERSCOPE_STORE_PASSWORD", value_name = "PASSWORD", hide_env_values = true, value_parser = secret)]
    password: Option<SecretSource>,

    /// The tenant, in a store that has several
    #[arg(id = "store-tenant", long, env = "INFERSCOPE_STORE_TENANT", value_name = "NAME")]
    tenant: Option<String>,

    /// The header that names the tenant [default: X-Scope-OrgID]
    #[arg(id = "store-tenant-header", long, env = "INFERSCOPE_STORE_TENANT_HEADER", value_name = "NAME")]
    tenant_header: Option<String>,

    /// A PEM file of certificates to trust for the store, besides the system's
    #[arg(id = "store-ca-file", long, env = "INFERSCOPE_STORE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Disk for what the store has not yet taken; past it, the oldest is kept more coarsely [default: 1024]
    #[arg(long, env = "INFERSCOPE_SPOOL_MIB", value_name = "MIB")]
    spool_mib: Option<u64>,

    /// Where a secret's file is looked for.
    #[arg(skip)]
    #[serde(skip)]
    folder: PathBuf,
}

fn secret(text: &str) -> Result<SecretSource, std::convert::Infallible> {
    Ok(SecretSource::Text(SecretString::from(text.trim())))
}

impl Settings {
    /// These settings, with what they leave open taken from `file`, whose paths start in `folder`.
    pub fn or(self, file: Self, folder: &Path) -> Self {
        Self {
            url: self.url.or(file.url),
            write_url: self.write_url.or(file.write_url),
            read_url: self.read_url.or(file.read_url),
            token: self.token.or(file.token),
            user: self.user.or(file.user),
            password: self.password.or(file.password),
            tenant: self.tenant.or(file.tenant),
            tenant_header: self.tenant_header.or(file.tenant_header),
            ca_file: self.ca_file.or(file.ca_file.map(|path| crate::input::resolve_path(folder, path))),
            spool_mib: self.spool_mib.or(file.spool_mib),
            folder: folder.to_owned(),
        }
    }

    pub fn is_given(&self) -> bool {
        [&self.url, &self.write_url, &self.read_url].into_iter().any(|url| given(url).is_some())
    }

    pub(super) fn spool_bytes(&self) -> u64 {
        self.spool_mib.unwrap_or(DEFAULT_SPOOL_MIB).max(1).saturating_mul(1 << 20)
    }

    pub(super) fn writer(&self) -> Result<Api> {
        let url = match (given(&self.write_url), given(&self.url).or(given(&self.read_url))) {
            (Some(whole), _) => whole.parse()?,
            (None, Some(url)) => super::client::write_url(&url.parse::<ServiceUrl>()?),
            (None, None) => bail!("name the store with --store, such as --store http://localhost:8428"),
        };
        Api::new(url, &self.access()?)
    }

    pub(super) fn reader(&self) -> Result<Api> {
        let Some(url) = given(&self.read_url).or(given(&self.url)) else {
            bail!("name the store to read from with --store or --store-read-url");
        };
        Api::new(super::client::base_url(&url.parse()?), &self.access()?)
    }

    fn access(&self) -> Result<Access> {
        let read = |secret: &Option<SecretSource>| {
            secret.as_ref().map(|source| source.read(&self.folder)).transpose()
        };
        Ok(Access {
            token: read(&self.token)?,
            user: self.user.clone(),
            password: read(&self.password)?,
            tenant: self.tenant.clone(),
            tenant_header: self.tenant_header.clone(),
            ca_file: self.ca_file.clone(),
        })
    }
}

/// Compose passes a variable that is not set as an empty one.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.trim().is_empty())
}
