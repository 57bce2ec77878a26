//! The form in which a target is added or changed. No I/O.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::config::{TargetDefinition, WrittenIn, parse_header_lines};
use crate::input::{
    Credential, SecretSource, TargetUrl, TypedDuration, non_blank, parse_duration, parse_interval,
};
use crate::signal::Millis;

/// A refused form does not show the value of a query parameter whose name holds one of these.
const SECRET_PARAMETER_WORDS: [&str; 8] =
    ["key", "token", "secret", "pass", "pwd", "auth", "sig", "credential"];

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CredentialKind {
    /// Keep the credential that is stored.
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
    /// Only the form that adds an endpoint has this field.
    pub endpoint_name: String,
    pub url: String,
    pub name: String,
    pub role: String,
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
    /// Fills the form with everything about a stored target except its secrets.
    pub fn showing(target: &TargetDefinition) -> Result<Self> {
        let spec = target.spec(WrittenIn::Managed)?;
        let typed =
            |duration: Option<TypedDuration>| duration.map(|typed| typed.0.to_string()).unwrap_or_default();
        Ok(Self {
            url: spec.url.to_string(),
            name: spec.name.unwrap_or_default(),
            role: spec.options.read.role.map(|role| role.name().to_owned()).unwrap_or_default(),
            interval: typed(target.interval),
            timeout: typed(target.timeout),
            credential: spec.options.credential.map_or(CredentialKind::None, |_| CredentialKind::Keep),
            ca_pem: spec.options.ca_pem.unwrap_or_default(),
            ..Self::default()
        })
    }

    /// Returns the target as it was filled in. The keys that the form does not show are taken from
    /// `earlier`, the target being changed. An error names the field that is wrong.
    pub fn target(&self, earlier: Option<&TargetDefinition>) -> Result<TargetDefinition> {
        let text = |typed: &str| non_blank(typed).map(str::to_owned);
        let duration = |typed: &str, parse: fn(&str) -> Result<Millis>| {
            non_blank(typed).map(|text| parse(text).map(TypedDuration)).transpose()
        };
        let TargetDefinition { token, user, password, client_id, client_secret, .. } =
            self.credential().context("Credential")?;
        let headers = parse_header_lines(self.headers.lines()).context("Headers")?;
        // The form shows a stored URL without its query, which may hold a secret.
        let is_same_url = |earlier: &&TargetDefinition| {
            earlier.parsed_url().is_ok_and(|url| url.to_string() == self.url.trim())
        };
        self.url.parse::<TargetUrl>().context("URL")?;
        let mut target = TargetDefinition {
            url: earlier.filter(is_same_url).map_or(&self.url, |earlier| &earlier.url).clone(),
            name: text(&self.name),
            role: text(&self.role),
            interval: duration(&self.interval, parse_interval).context("Scrape every")?,
            timeout: duration(&self.timeout, parse_duration).context("Give up after")?,
            headers: (self.remove_headers || !headers.is_empty()).then_some(headers),
            ca_pem: text(&self.ca_pem),
            token,
            user,
            password,
            client_id,
            client_secret,
            ..earlier.cloned().unwrap_or_default()
        }
        .normalized()?;
        if let Some(earlier) = earlier {
            ensure!(
                self.credential != CredentialKind::Keep || target.has_origin_of(earlier),
                "the stored credential is never sent to another host or port; enter it again, or choose None"
            );
            target.keep_secrets_of(earlier);
        }
        Ok(target)
    }

    /// Takes the secrets out of the URL, so that the form can be shown again. Returns whether any field
    /// held a secret, which must then be typed again.
    pub fn forget_secrets(&mut self) -> bool {
        let shown = without_secrets(&self.url);
        let url_had_secret = shown != self.url;
        self.url = shown;
        let secrets = [&self.token, &self.password, &self.client_secret, &self.headers];
        url_had_secret || secrets.iter().any(|text| !text.is_empty())
    }

    fn credential(&self) -> Result<TargetDefinition> {
        let required = |typed: &str, what: &str| {
            ensure!(!typed.is_empty(), "enter the {what}");
            Ok(Some(SecretSource::from(typed)))
        };
        let blank = TargetDefinition::default();
        Ok(match self.credential {
            CredentialKind::Keep => blank,
            CredentialKind::None => TargetDefinition { token: Some("".into()), ..blank },
            CredentialKind::Token => TargetDefinition { token: required(&self.token, "token")?, ..blank },
            CredentialKind::Basic => TargetDefinition {
                user: Some(self.user.clone()),
                password: required(&self.password, "password")?,
                ..blank
            },
            CredentialKind::OAuth => TargetDefinition {
                client_id: required(&self.client_id, "client ID")?,
                client_secret: required(&self.client_secret, "client secret")?,
                ..blank
            },
        })
    }
}

/// Removes the login from a URL as it was typed, and blanks the query parameters that look like secrets.
/// It works on the text, because the URL may be the very thing that could not be parsed.
fn without_secrets(typed: &str) -> String {
    let (address, query) =
        typed.split_once('?').map_or((typed, None), |(address, query)| (address, Some(query)));
    let after_scheme = address.find("://").map_or(0, |start| start + 3);
    let after_login = address.rfind('@').map_or(0, |at| at + 1).max(after_scheme);
    let mut shown = format!("{}{}", &address[..after_scheme], &address[after_login..]);
    for (index, parameter) in query.into_iter().flat_map(|query| query.split('&')).enumerate() {
        let name = parameter.split_inclusive('=').next().unwrap_or_default();
        let is_secret = SECRET_PARAMETER_WORDS.iter().any(|word| name.to_lowercase().contains(word));
        shown.extend([if index == 0 { "?" } else { "&" }, if is_secret { name } else { parameter }]);
    }
    shown
}

/// What a page may say about a target's secrets.
#[derive(Default)]
pub struct StoredSecrets {
    pub credential: Option<&'static str>,
    pub header_count: usize,
    pub has_query: bool,
}

impl StoredSecrets {
    pub fn of(target: &TargetDefinition) -> Result<Self> {
        let spec = target.spec(WrittenIn::Managed)?;
        let credential = spec.options.credential.map(|credential| match credential {
            Credential::Bearer(_) | Credential::BearerFile(_) => "token",
            Credential::Basic { .. } => "password",
            Credential::OAuth { .. } => "OAuth client",
        });
        let has_query = spec.url.metrics().query().is_some();
        Ok(Self { credential, header_count: spec.options.headers.len(), has_query })
    }
}
