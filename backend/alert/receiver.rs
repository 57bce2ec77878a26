//! Where alerts go.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use crate::config::{ServiceUrl, Source};

const MOST_NAME_CHARACTERS: usize = 100;
const ALERTMANAGER_ROUTE: &str = "/api/v2/alerts";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum ReceiverKind {
    Slack,
    Webhook,
    Alertmanager,
}

impl ReceiverKind {
    pub const ALL: [Self; 3] = [Self::Slack, Self::Webhook, Self::Alertmanager];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Slack => "slack",
            Self::Webhook => "webhook",
            Self::Alertmanager => "alertmanager",
        }
    }

    pub const fn title(self) -> &'static str {
        match self {
            Self::Slack => "Slack",
            Self::Webhook => "JSON webhook",
            Self::Alertmanager => "Alertmanager",
        }
    }
}

impl FromStr for ReceiverKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let kind = Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text.trim()));
        kind.context("a receiver's kind must be slack, webhook or alertmanager")
    }
}

impl TryFrom<String> for ReceiverKind {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

#[derive(Clone, PartialEq)]
pub struct Receiver {
    pub name: String,
    pub kind: ReceiverKind,
    pub source: Source,
    /// All of it is a secret: Slack's token is its path.
    url: Url,
}

impl Receiver {
    pub fn new(name: &str, kind: ReceiverKind, url: &SecretString, source: Source) -> Result<Self> {
        let name = name.trim();
        ensure!(
            (1..=MOST_NAME_CHARACTERS).contains(&name.chars().count()),
            "a receiver needs a name of 1 to {MOST_NAME_CHARACTERS} characters"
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
