//! The credentials and headers of a target, from whichever keys or flags gave them.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};

#[derive(Clone, Debug)]
pub enum Credential {
    Bearer(SecretString),
    /// The file is read again at each scrape, since such files rotate.
    BearerFile(PathBuf),
    Basic {
        user: String,
        password: SecretString,
    },
    /// Databricks' client-credentials grant.
    OAuth {
        client_id: String,
        client_secret: SecretString,
    },
}

impl PartialEq for Credential {
    fn eq(&self, other: &Self) -> bool {
        let same =
            |ours: &SecretString, theirs: &SecretString| ours.expose_secret() == theirs.expose_secret();
        match (self, other) {
            (Self::Bearer(ours), Self::Bearer(theirs)) => same(ours, theirs),
            (Self::BearerFile(ours), Self::BearerFile(theirs)) => ours == theirs,
            (
                Self::Basic { user: our_id, password: ours },
                Self::Basic { user: their_id, password: theirs },
            )
            | (
                Self::OAuth { client_id: our_id, client_secret: ours },
                Self::OAuth { client_id: their_id, client_secret: theirs },
            ) => our_id == their_id && same(ours, theirs),
            _ => false,
        }
    }
}

#[derive(Debug, Default)]
pub struct Credentials {
    pub token: Option<SecretString>,
    pub user: Option<String>,
    pub password: Option<SecretString>,
    pub client_id: Option<String>,
    pub client_secret: Option<SecretString>,
}

impl Credentials {
    pub fn into_credential(self) -> Result<Option<Credential>> {
        Ok(Some(match (self.token, self.user, self.password, self.client_id, self.client_secret) {
            (None, None, None, None, None) => return Ok(None),
            (Some(token), None, None, None, None) => Credential::Bearer(bare_token(&token)?),
            (None, Some(user), Some(password), None, None) => Credential::Basic { user, password },
            (None, None, None, Some(client_id), Some(client_secret)) => {
                Credential::OAuth { client_id, client_secret }
            }
            _ => bail!("give one of: a token, a user with a password, or a client id with a client secret"),
        }))
    }
}

/// Removes a leading `Bearer`, since people paste the whole header value as often as the token alone.
pub fn bare_token(pasted: &SecretString) -> Result<SecretString> {
    let pasted = pasted.expose_secret().trim();
    let token = match pasted.split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim(),
        _ => pasted,
    };
    ensure!(
        !token.is_empty() && HeaderValue::from_str(token).is_ok(),
        "the token is empty or holds a line break; give the token alone"
    );
    Ok(token.into())
}

/// No message repeats a value, or a name that is not one, since either may be the secret.
pub fn parse_headers(headers: impl IntoIterator<Item = (String, SecretString)>) -> Result<HeaderMap> {
    let parse = |(name, value): (String, SecretString)| {
        let name: HeaderName = name
            .trim()
            .parse()
            .map_err(|_| anyhow!("a header's name holds only letters, digits and dashes"))?;
        let mut value = HeaderValue::from_str(value.expose_secret().trim())
            .map_err(|_| anyhow!("the value of the header {name} holds a line break or control character"))?;
        value.set_sensitive(true);
        Ok((name, value))
    };
    headers.into_iter().map(parse).collect()
}
