//! How the server is reached and whom it trusts: flags, variables and the file's `[web]` table.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow, ensure};
use axum::http::HeaderName;
use clap::builder::BoolishValueParser;
use ipnet::IpNet;
use serde::Deserialize;
use url::Url;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Access")]
pub struct Settings {
    /// Serve everything under this path, for a reverse proxy [default: the public URL's path]
    #[arg(long, env = "INFERSCOPE_BASE_PATH", value_name = "/PATH")]
    base_path: Option<BasePath>,

    /// The address that people open, for links in alerts and share links. Makes sign-in required
    #[arg(long, env = "INFERSCOPE_PUBLIC_URL", value_name = "URL")]
    public_url: Option<PublicUrl>,

    /// Let anyone view and export without signing in; changes still need an admin
    #[arg(
        long, env = "INFERSCOPE_PUBLIC", value_name = "BOOL", value_parser = BoolishValueParser::new(),
        num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true
    )]
    public: Option<bool>,

    /// Addresses or ranges of reverse proxies whose headers are believed. Makes sign-in required
    #[arg(
        long = "trusted-proxy",
        env = "INFERSCOPE_TRUSTED_PROXY",
        value_name = "ADDR",
        value_delimiter = ','
    )]
    trusted_proxies: Vec<ProxyRange>,

    /// The header in which a trusted proxy names the person it signed in, such as X-Forwarded-User
    #[arg(long, env = "INFERSCOPE_USER_HEADER", value_name = "NAME")]
    user_header: Option<UserHeader>,

    /// The people named by that header who are admins; the others are viewers
    #[arg(long = "proxy-admin", env = "INFERSCOPE_PROXY_ADMIN", value_name = "NAME", value_delimiter = ',')]
    proxy_admins: Vec<String>,
}

impl Settings {
    /// Returns these settings, with each one that is not set taken from `file`.
    pub fn or(self, file: Self) -> Self {
        fn either<T>(first: Vec<T>, second: Vec<T>) -> Vec<T> {
            if first.is_empty() { second } else { first }
        }
        Self {
            base_path: self.base_path.or(file.base_path),
            public_url: self.public_url.or(file.public_url),
            public: self.public.or(file.public),
            trusted_proxies: either(self.trusted_proxies, file.trusted_proxies),
            user_header: self.user_header.or(file.user_header),
            proxy_admins: either(self.proxy_admins, file.proxy_admins),
        }
    }

    /// Refuses settings that contradict each other.
    pub fn check(&self) -> Result<()> {
        if let Some(url) = &self.public_url {
            let (public, base) = (url.path.0.as_str(), self.base_path());
            ensure!(
                public.is_empty() || public == base,
                "--public-url ends in {public} but --base-path is {base:?}; make them agree, or leave --base-path out"
            );
        }
        ensure!(
            self.user_header.is_none() || !self.trusted_proxies.is_empty(),
            "--user-header needs --trusted-proxy with the proxy's address, or anyone could send that header"
        );
        ensure!(
            self.proxy_admins.is_empty() || self.user_header.is_some(),
            "--proxy-admin needs --user-header, the header in which the proxy names the person"
        );
        Ok(())
    }

    /// Returns an empty string, or a path with a leading slash and no trailing one.
    pub fn base_path(&self) -> &str {
        let of_public_url = self.public_url.as_ref().map(|url| &url.path);
        self.base_path.as_ref().or(of_public_url).map_or("", |path| &path.0)
    }

    /// Returns the public URL with the base path and no trailing slash.
    pub fn external_url(&self) -> Option<String> {
        Some(format!("{}{}", self.public_origin()?, self.base_path()))
    }

    /// Returns where the links that the server prints or sends begin. Nobody can open an address such as
    /// `0.0.0.0`, so `localhost` takes its place.
    pub fn link_base(&self, listening_on: SocketAddr) -> String {
        self.external_url().unwrap_or_else(|| match listening_on.ip().is_unspecified() {
            true => format!("http://localhost:{}{}", listening_on.port(), self.base_path()),
            false => format!("http://{listening_on}{}", self.base_path()),
        })
    }

    pub(super) fn public_origin(&self) -> Option<&str> {
        self.public_url.as_ref().map(|url| url.origin.as_str())
    }

    pub(super) fn is_public(&self) -> bool {
        self.public == Some(true)
    }

    /// Whether others reach the server through a proxy, wherever it listens.
    pub(super) fn is_behind_proxy(&self) -> bool {
        self.public_url.is_some() || !self.trusted_proxies.is_empty()
    }

    pub(super) fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|range| range.0.contains(&address.to_canonical()))
    }

    pub(super) fn user_header(&self) -> Option<&HeaderName> {
        self.user_header.as_ref().map(|header| &header.0)
    }

    pub(super) fn has_proxy_admins(&self) -> bool {
        !self.proxy_admins.is_empty()
    }

    pub(super) fn is_proxy_admin(&self, name: &str) -> bool {
        self.proxy_admins.iter().any(|admin| admin.trim().eq_ignore_ascii_case(name))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct BasePath(String);

impl FromStr for BasePath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let segments: Vec<&str> = text.trim().split('/').filter(|segment| !segment.is_empty()).collect();
        let plain = |letter: char| letter.is_ascii_alphanumeric() || "-._~@".contains(letter);
        ensure!(
            segments.iter().all(|segment| segment.chars().all(plain) && !matches!(*segment, "." | "..")),
            "a base path holds letters, digits and - . _ ~ @ between its slashes, like /inferscope"
        );
        Ok(Self(segments.iter().flat_map(|segment| ["/", segment]).collect()))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct PublicUrl {
    origin: String,
    path: BasePath,
}

impl FromStr for PublicUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let url = Url::parse(text.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .context("a public URL starts with http:// or https://, like https://example.com/inferscope")?;
        Ok(Self { origin: url.origin().ascii_serialization(), path: url.path().parse()? })
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct ProxyRange(IpNet);

impl FromStr for ProxyRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        range.map(Self).map_err(|_| anyhow!("a trusted proxy is an address or a range, like 10.0.0.0/8"))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct UserHeader(HeaderName);

impl FromStr for UserHeader {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().trim_end_matches(':').parse();
        name.map(Self).map_err(|_| anyhow!("that is not a header's name; write one like X-Forwarded-User"))
    }
}

/// Lets the file's values be read exactly as the flags are.
macro_rules! read_as_text {
    ($($setting:ty),*) => {$(
        impl TryFrom<String> for $setting {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                text.parse()
            }
        }
    )*};
}

read_as_text!(BasePath, PublicUrl, ProxyRange, UserHeader);
