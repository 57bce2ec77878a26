//! The address of a service that is not a target, such as a metrics store, or a list of targets.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, ensure};
use serde::{Deserialize, Deserializer, de};
use url::Url;

/// Its `Display` holds no password and no query, so it is safe to show.
#[derive(Clone, PartialEq)]
pub struct ServiceUrl(Url);

impl ServiceUrl {
    /// Gives the whole URL with its user and password, which reqwest sends as basic credentials.
    pub fn expose(&self) -> &Url {
        &self.0
    }

    pub fn with_path(&self, path: &str) -> Self {
        let mut url = self.0.clone();
        url.set_path(path);
        Self(url)
    }
}

impl FromStr for ServiceUrl {
    type Err = Error;

    // No message repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self> {
        let text =
            text.trim_matches(|letter: char| letter.is_whitespace() || "\"'<>\u{feff}".contains(letter));
        let complete = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let url = Url::parse(&complete)
            .map_err(|cause| anyhow!("that is not a URL ({cause}); write one like http://localhost:9090"))?;
        ensure!(matches!(url.scheme(), "http" | "https"), "the URL must start with http:// or https://");
        Ok(Self(url))
    }
}

impl<'de> Deserialize<'de> for ServiceUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl fmt::Display for ServiceUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.0.origin().ascii_serialization(), self.0.path().trim_end_matches('/'))
    }
}

impl fmt::Debug for ServiceUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
