//! Which provider signs people in and who gets in: flags, variables and the file's `[oidc]` table.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use openidconnect::{ClientId, ClientSecret};
use secrecy::ExposeSecret;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::Url;

use super::attempts::Attempts;
use super::http::Http;
use super::provider::METADATA_PATH;
use super::{Provider, Rules};
use crate::input::{SecretSource, is_loopback, read_secret_file};

#[derive(Clone, Default, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "OpenID Connect")]
#[group(id = "oidc")]
pub struct Settings {
    /// Let people sign in through this provider, such as https://accounts.example.com. Makes sign-in required
    #[arg(id = "oidc-issuer", long, env = "INFERSCOPE_OIDC_ISSUER", value_name = "URL")]
    issuer: Option<String>,

    /// The id under which this server is registered there, with the redirect URI PUBLIC_URL/sign-in/oidc/callback
    #[arg(id = "oidc-client-id", long, env = "INFERSCOPE_OIDC_CLIENT_ID", value_name = "ID")]
    #[serde(deserialize_with = "crate::input::text_or_number")]
    client_id: Option<String>,

    /// That client's secret
    #[arg(
        id = "oidc-client-secret",
        long,
        env = "INFERSCOPE_OIDC_CLIENT_SECRET",
        value_name = "SECRET",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    client_secret: Option<SecretSource>,

    /// A file that holds that secret
    #[arg(
        id = "oidc-client-secret-file",
        long,
        env = "INFERSCOPE_OIDC_CLIENT_SECRET_FILE",
        value_name = "FILE"
    )]
    #[serde(skip)]
    client_secret_file: Option<PathBuf>,

    /// The groups whose members are admins
    #[arg(
        id = "oidc-admin-group",
        long,
        env = "INFERSCOPE_OIDC_ADMIN_GROUP",
        value_name = "GROUP",
        value_delimiter = ','
    )]
    #[serde(deserialize_with = "crate::input::one_or_many")]
    admin_groups: Vec<String>,

    /// The groups whose members are viewers
    #[arg(
        id = "oidc-viewer-group",
        long,
        env = "INFERSCOPE_OIDC_VIEWER_GROUP",
        value_name = "GROUP",
        value_delimiter = ','
    )]
    #[serde(deserialize_with = "crate::input::one_or_many")]
    viewer_groups: Vec<String>,

    /// Anyone with a verified e-mail address in exactly one of these domains is a viewer
    #[arg(
        id = "oidc-viewer-domain",
        long,
        env = "INFERSCOPE_OIDC_VIEWER_DOMAIN",
        value_name = "DOMAIN",
        value_delimiter = ','
    )]
    #[serde(deserialize_with = "crate::input::one_or_many")]
    viewer_domains: Vec<String>,

    /// The claim that lists a person's groups [default: groups]
    #[arg(id = "oidc-groups-claim", long, env = "INFERSCOPE_OIDC_GROUPS_CLAIM", value_name = "NAME")]
    groups_claim: Option<String>,

    /// The scopes to ask for besides openid [default: email, profile, and groups if the provider offers it]
    #[arg(
        id = "oidc-scope",
        long,
        env = "INFERSCOPE_OIDC_SCOPE",
        value_name = "SCOPE",
        value_delimiter = ','
    )]
    #[serde(deserialize_with = "crate::input::one_or_many")]
    scopes: Vec<String>,
}

impl Settings {
    /// Returns the provider that these settings name, if any, without contacting it. What they leave open is
    /// taken from `file`, whose paths start in `folder`.
    pub fn provider(self, file: Self, folder: &Path) -> Result<Option<Provider>> {
        let client_id = first_text(self.client_id, file.client_id);
        let from_secret_file = self.client_secret_file.as_deref().map(read_secret_file).transpose()?;
        let client_secret =
            [from_secret_file.map(SecretSource::Text), self.client_secret, file.client_secret]
                .into_iter()
                .flatten()
                .find(|source| source.literal().is_none_or(|text| !text.trim().is_empty()));
        let domains = first_list(self.viewer_domains, file.viewer_domains);
        let rules = Rules {
            admin_groups: first_list(self.admin_groups, file.admin_groups),
            viewer_groups: first_list(self.viewer_groups, file.viewer_groups),
            viewer_domains: domains.iter().map(|typed| parse_domain(typed)).collect::<Result<_>>()?,
            groups_claim: first_text(self.groups_claim, file.groups_claim)
                .unwrap_or_else(|| "groups".to_owned()),
        };
        let admits_anyone = rules.use_groups() || !rules.viewer_domains.is_empty();

        let Some(issuer) = first_text(self.issuer, file.issuer) else {
            ensure!(
                client_id.is_none() && client_secret.is_none() && !admits_anyone,
                "the other --oidc settings need --oidc-issuer, the provider's URL"
            );
            return Ok(None);
        };
        let url = parse_issuer(&issuer)?;
        let client_id = client_id.context("--oidc-issuer needs --oidc-client-id")?;
        let client_secret =
            client_secret.context("--oidc-issuer needs --oidc-client-secret")?.read(folder)?;
        ensure!(
            admits_anyone,
            "nobody could sign in through the provider; \
             say who may with --oidc-admin-group, --oidc-viewer-group or --oidc-viewer-domain"
        );
        let issuer = url.as_str().trim_end_matches('/').trim_end_matches(METADATA_PATH);
        let issuer = issuer.trim_end_matches('/').to_owned();
        let scopes = first_list(self.scopes, file.scopes);
        Ok(Some(Provider {
            settings_hash: Sha256::digest(serde_json::to_vec(&(&issuer, &client_id, &rules))?).to_vec(),
            issuer,
            rules,
            client_id: ClientId::new(client_id),
            client_secret: ClientSecret::new(client_secret.expose_secret().trim().to_owned()),
            scopes: scopes.iter().flat_map(|typed| typed.split_whitespace()).map(str::to_owned).collect(),
            http: Http::new(&url)?,
            attempts: Attempts::default(),
        }))
    }
}

/// Blank text counts as not given, because Compose and Helm pass a variable that is not set as an empty one.
fn trimmed(texts: impl IntoIterator<Item = String>) -> Vec<String> {
    texts.into_iter().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()).collect()
}

fn first_text(flag: Option<String>, file: Option<String>) -> Option<String> {
    trimmed(flag.into_iter().chain(file)).into_iter().next()
}

fn first_list(flag: Vec<String>, file: Vec<String>) -> Vec<String> {
    let flag = trimmed(flag);
    if flag.is_empty() { trimmed(file) } else { flag }
}

// No message repeats the text, which may hold a password.
fn parse_issuer(typed: &str) -> Result<Url> {
    let typed = typed.trim_matches(['"', '\'', '<', '>']);
    let complete = if typed.contains("://") { typed.to_owned() } else { format!("https://{typed}") };
    let Ok(url) = Url::parse(&complete) else {
        bail!("--oidc-issuer is not a URL; write one like https://accounts.example.com");
    };
    ensure!(
        url.scheme() == "https" || (url.scheme() == "http" && is_loopback(&url)),
        "--oidc-issuer must start with https://, unless the provider is on this machine"
    );
    ensure!(
        url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none(),
        "--oidc-issuer is a host and a path, with no login, query or fragment"
    );
    Ok(url)
}

fn parse_domain(typed: &str) -> Result<String> {
    let domain = typed.trim_start_matches('@');
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|letter| letter.is_alphanumeric() || letter == '-')
    };
    ensure!(
        domain.split('.').all(is_label),
        "--oidc-viewer-domain takes a whole domain such as example.com, and {typed:?} is not one"
    );
    Ok(domain.to_owned())
}
