//! A place that alerts are sent to.

use std::fmt;

use anyhow::{Result, ensure};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::config::Source;
use crate::diagnose::ReceiverKind;
use crate::input::ServiceUrl;

const MAX_NAME_CHARACTERS: usize = 100;
const ALERTMANAGER_ROUTE: &str = "/api/v2/alerts";

#[derive(Clone, PartialEq)]
pub struct Receiver {
    pub name: String,
    pub kind: ReceiverKind,
    pub source: Source,
    /// The whole URL is a secret, because Slack's token is its path.
    url: Url,
}

impl Receiver {
    pub fn new(name: &str, kind: ReceiverKind, url: &SecretString, source: Source) -> Result<Self> {
        let name = name.trim();
        ensure!(
            (1..=MAX_NAME_CHARACTERS).contains(&name.chars().count()),
            "a receiver needs a name of 1 to {MAX_NAME_CHARACTERS} characters"
        );
        let typed = url.expose_secret();
        let mut url = typed.parse::<ServiceUrl>()?.expose().clone();
        if kind == ReceiverKind::Slack && !typed.contains("://") {
            url.set_scheme("https").ok();
        }
        if kind == ReceiverKind::Alertmanager {
            // People paste its front page, or the route itself.
            let root = url.path().trim_end_matches('/').trim_end_matches(ALERTMANAGER_ROUTE);
            url.set_path(&format!("{root}{ALERTMANAGER_ROUTE}"));
        }
        Ok(Self { name: name.to_owned(), kind, source, url })
    }

    pub fn expose_url(&self) -> &Url {
        &self.url
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} receiver {:?}", self.kind.name(), self.name)
    }
}
