//! Prometheus's list of target groups, which `file_sd` and `http_sd` share.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::check_count;
use crate::input::TargetUrl;

const EXAMPLE: &str = r#"[{"targets": ["10.0.0.1:8000"]}]"#;

/// The YAML scanner takes time quadratic in the depth, and a real list is three deep.
const MAX_NESTING: usize = 32;

/// What a bare `host:port` is completed with.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UrlDefaults {
    scheme: Option<String>,
    path: String,
}

impl UrlDefaults {
    pub fn new(scheme: Option<&str>, path: Option<&str>) -> Result<Self> {
        Self::default().overridden(scheme, path)
    }

    pub fn overridden(&self, scheme: Option<&str>, path: Option<&str>) -> Result<Self> {
        let scheme = scheme.map(|scheme| scheme.trim().to_lowercase()).or_else(|| self.scheme.clone());
        if let Some(scheme) = &scheme {
            ensure!(
                matches!(scheme.as_str(), "http" | "https"),
                "the scheme must be http or https, not {scheme:?}"
            );
        }
        let path = path.map(|path| format!("/{}", path.trim().trim_start_matches('/')));
        Ok(Self { scheme, path: path.unwrap_or_else(|| self.path.clone()) })
    }

    /// An address that has its own scheme or path keeps it.
    pub fn complete(&self, address: &str) -> String {
        let address = address.trim().trim_end_matches('/');
        let (scheme, rest) = match address.split_once("://") {
            Some((scheme, rest)) => (Some(scheme), rest),
            None => (self.scheme.as_deref(), address),
        };
        let scheme = scheme.map(|scheme| format!("{scheme}://")).unwrap_or_default();
        format!("{scheme}{rest}{}", if rest.contains('/') { "" } else { &self.path })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a group with `targets`")]
struct Group {
    targets: Option<Vec<String>>,
    labels: Option<BTreeMap<String, Value>>,
}

impl Group {
    fn label(&self, name: &str) -> Option<&str> {
        self.labels.as_ref()?.get(name)?.as_str().filter(|value| !value.is_empty())
    }

    /// The `__param_NAME` labels, as a URL's query.
    fn query(&self) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        for (name, value) in self.labels.iter().flatten() {
            if let Some(name) = name.strip_prefix("__param_") {
                query.append_pair(name, &value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            }
        }
        query.finish()
    }
}

pub fn from_json(text: &str, defaults: &UrlDefaults) -> Result<Vec<TargetUrl>> {
    check_not_blank(text)?;
    targets(serde_json::from_str(text).with_context(not_a_list)?, defaults)
}

pub fn from_yaml(text: &str, defaults: &UrlDefaults) -> Result<Vec<TargetUrl>> {
    check_not_blank(text)?;
    let mut depth = 0_usize;
    for byte in text.bytes() {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        ensure!(depth <= MAX_NESTING, "it is nested deeper than the limit of {MAX_NESTING}");
    }
    targets(serde_norway::from_str(text).with_context(not_a_list)?, defaults)
}

fn not_a_list() -> String {
    format!("it is not a list like {EXAMPLE}")
}

/// A file is empty for a moment while it is written, which must not read as a fleet of none.
fn check_not_blank(text: &str) -> Result<()> {
    ensure!(!text.trim().is_empty(), "it is empty; write [] to say that there are no targets");
    Ok(())
}

fn targets(groups: Option<Vec<Group>>, defaults: &UrlDefaults) -> Result<Vec<TargetUrl>> {
    let groups = groups.unwrap_or_default();
    check_count(groups.iter().flat_map(|group| &group.targets).map(Vec::len).sum())?;
    let mut urls = Vec::new();
    for group in &groups {
        let defaults = defaults.overridden(group.label("__scheme__"), group.label("__metrics_path__"))?;
        let query = group.query();
        for address in group.targets.iter().flatten() {
            let mut url = defaults.complete(address);
            if !query.is_empty() {
                url = format!("{url}{}{query}", if url.contains('?') { '&' } else { '?' });
            }
            urls.push(url.parse().with_context(|| format!("target number {} is wrong", urls.len() + 1))?);
        }
    }
    Ok(urls)
}
