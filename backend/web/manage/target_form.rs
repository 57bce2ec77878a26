//! The form in which a target is added or changed. No I/O.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::definition::Target;
use crate::input::{Credential, TypedDuration, parse_duration};

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CredentialKind {
    /// The one that is stored.
    Keep,
    #[default]
    None,
    Token,
    Basic,
    OAuth,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TargetForm {
    /// Only in the form that adds an endpoint.
    pub endpoint_name: String,
    pub url: String,
    pub name: String,
    pub interval: String,
    pub timeout: String,
    pub credential: CredentialKind,
    pub user: String,
    pub client_id: String,
    pub ca_pem: String,
    pub even_if_down: bool,
    remove_headers: bool,
    // These are private so that no template can put them back into a page.
    token: String,
    password: String,
    client_secret: String,
    headers: String,
}

impl TargetForm {
    /// All but the secrets.
    pub fn showing(target: &Target) -> Result<Self> {
        let spec = target.spec()?;
        let typed =
            |duration: Option<TypedDuration>| duration.map(|typed| typed.0.to_string()).unwrap_or_default();
        Ok(Self {
            url: spec.url.to_string(),
            name: spec.name.unwrap_or_default(),
            interval: typed(target.interval),
            timeout: typed(target.timeout),
            credential: spec.options.credential.map_or(CredentialKind::None, |_| CredentialKind::Keep),
            ca_pem: spec.options.ca_pem.unwrap_or_default(),
            ..Self::default()
        })
    }

    /// The target as filled in, with what the form does not show taken from the one being changed.
    pub fn target(&self, earlier: Option<&Target>) -> Result<Target> {
        let text = |typed: &str| Some(typed.trim().to_owned()).filter(|text| !text.is_empty());
        let duration =
            |typed: &str| text(typed).map(|text| parse_duration(&text).map(TypedDuration)).transpose();
        let mut target = Target {
            url: self.url.clone(),
            name: text(&self.name),
            interval: duration(&self.interval)?,
            timeout: duration(&self.timeout)?,
            headers: self.headers()?,
            ca_pem: text(&self.ca_pem),
            ..self.credential()?
        };
        let Some(earlier) = earlier else { return target.tidied() };
        // The form shows a URL without its query, which may hold a secret.
        if earlier.parsed_url()?.to_string() == self.url.trim() {
            target.url.clone_from(&earlier.url);
        }
        let mut target =
            Target { paused: earlier.paused, select: earlier.select.clone(), ..target.tidied()? };
        ensure!(
            self.credential != CredentialKind::Keep || target.has_origin_of(earlier),
            "the stored credential is never sent to another host or port; enter it again, or choose None"
        );
        target.keep_secrets_of(earlier);
        Ok(target)
    }

    /// Readies the form to be shown again, and says whether that lost a secret.
    pub fn forget_secrets(&mut self) -> bool {
        let url = Target { url: self.url.clone(), ..Target::default() }.parsed_url();
        let in_url = self.url.contains(['@', '?']);
        if in_url {
            self.url = url.map(|url| url.to_string()).unwrap_or_default();
        }
        in_url
            || [&self.token, &self.password, &self.client_secret, &self.headers]
                .iter()
                .any(|text| !text.is_empty())
    }

    fn credential(&self) -> Result<Target> {
        let required = |typed: &String, what: &str| {
            Some(typed.clone())
                .filter(|text| !text.is_empty())
                .map(Some)
                .with_context(|| format!("enter the {what}"))
        };
        let blank = Target::default();
        Ok(match self.credential {
            CredentialKind::Keep => blank,
            CredentialKind::None => Target { token: Some(String::new()), ..blank },
            CredentialKind::Token => Target { token: required(&self.token, "token")?, ..blank },
            CredentialKind::Basic => Target {
                user: Some(self.user.clone()),
                password: required(&self.password, "password")?,
                ..blank
            },
            CredentialKind::OAuth => Target {
                client_id: required(&self.client_id, "client ID")?,
                client_secret: required(&self.client_secret, "client secret")?,
                ..blank
            },
        })
    }

    fn headers(&self) -> Result<Option<BTreeMap<String, String>>> {
        let mut headers = BTreeMap::new();
        for line in self.headers.lines().filter(|line| !line.trim().is_empty()) {
            let (name, value) =
                line.split_once(':').context("write each header on its own line, as Name: value")?;
            headers.insert(name.to_owned(), value.to_owned());
        }
        Ok((self.remove_headers || !headers.is_empty()).then_some(headers))
    }
}

/// What a page may say about a target's secrets.
#[derive(Default)]
pub struct StoredSecrets {
    pub credential: Option<&'static str>,
    pub header_count: usize,
    pub has_query: bool,
}

impl StoredSecrets {
    pub fn of(target: &Target) -> Result<Self> {
        let spec = target.spec()?;
        let credential = spec.options.credential.map(|credential| match credential {
            Credential::Bearer(_) | Credential::BearerFile(_) => "token",
            Credential::Basic { .. } => "password",
            Credential::OAuth { .. } => "OAuth client",
        });
        let has_query = spec.url.metrics().query().is_some();
        Ok(Self { credential, header_count: spec.options.headers.len(), has_query })
    }
}
