//! Hides the addresses of targets from the holder of a share link.
//!
//! A target's name becomes an alias such as `replica-2`. In free text, the mask replaces the hosts of the
//! endpoint's targets, and also anything that has the form of an address, since a note may name a machine
//! that inferscope has never scraped.

use std::collections::{HashMap, HashSet};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use crate::collect::EndpointHealth;
use crate::dialect;
use crate::input::TargetUrl;
use crate::signal::{Origin, Role};
use crate::store::TargetInfo;

const UNKNOWN_TARGET: &str = "target";
const HIDDEN_HOST: &str = "host";

/// A host whose name is a shorter word than this, such as `a`, cannot be told from ordinary text.
const MIN_HOST_WORD_LETTERS: usize = 3;

/// The default mask hides nothing.
#[derive(Clone, Debug, Default)]
pub struct Mask {
    is_hiding: bool,
    /// The alias of each target, by its stored name.
    aliases: HashMap<String, String>,
    /// The aliases that also replace a name in free text, by the name in lower case.
    aliases_in_text: HashMap<String, String>,
    /// The hosts of the targets and of their GPUs, in lower case.
    hosts: HashSet<String>,
    models: HashSet<String>,
    /// The models that were served only outside the link's range.
    hidden_models: HashSet<String>,
}

impl Mask {
    /// `urls` are the addresses of the targets. A target that was given a name does not store its own.
    pub fn hiding(targets: &[TargetInfo], urls: impl IntoIterator<Item = String>) -> Self {
        let mut mask = Self { is_hiding: true, ..Self::default() };
        let mut counts: HashMap<&str, usize> = HashMap::new();
        let mut oldest_first: Vec<&TargetInfo> = targets.iter().collect();
        oldest_first.sort_by_key(|target| target.id);
        for target in oldest_first {
            let kind = match target.facts.role {
                Role::Replica => "replica",
                Role::Exporter => "exporter",
                Role::ThisHost => "host",
            };
            let alias = mask.aliases.entry(target.name.clone()).or_insert_with(|| {
                let number = counts.entry(kind).or_default();
                *number += 1;
                format!("{kind}-{number}")
            });
            // A name such as `main` is an ordinary word, but one such as `gpu-1` is probably a host's.
            if !is_word(&target.name) && target.name.parse::<f64>().is_err() {
                mask.aliases_in_text.insert(target.name.to_lowercase(), alias.clone());
            }
            if target.name.contains(':') || (target.origin == Origin::Scraped && target.name.contains('/')) {
                mask.add_host_of(&target.name);
            }
            target.facts.gpus.values().for_each(|gpu| mask.add_host(&gpu.host));
            mask.models.extend(target.facts.models.iter().cloned());
        }
        urls.into_iter().for_each(|url| mask.add_host_of(&url));
        mask
    }

    pub fn has_several_models(&self) -> bool {
        self.models.len() > 1
    }

    /// Hides every model but these, which are given by the names that the caller sees.
    pub fn hide_models_except(&mut self, shown: &HashSet<&str>) {
        let all = self.models.iter().map(|model| self.text(model));
        self.hidden_models = all.filter(|model| !shown.contains(model.as_str())).collect();
    }

    /// Whether the model that the caller would know by this name is hidden.
    pub fn hides_model(&self, shown: &str) -> bool {
        self.hidden_models.contains(shown)
    }

    /// Returns what the caller calls the target that has this stored name.
    pub fn target<'a>(&'a self, name: &'a str) -> &'a str {
        if self.is_hiding { self.aliases.get(name).map_or(UNKNOWN_TARGET, String::as_str) } else { name }
    }

    /// Returns the stored name behind an alias, or an empty name, which no target has. A share link cannot
    /// ask by address, because it could then test its guesses.
    pub fn stored_target<'a>(&'a self, shown: &'a str) -> &'a str {
        if !self.is_hiding {
            return shown;
        }
        self.aliases.iter().find(|(_, alias)| *alias == shown).map_or("", |(name, _)| name)
    }

    /// Returns the stored name of a model, which differs from the shown one if it holds an address.
    pub fn stored_model<'a>(&'a self, shown: &'a str) -> &'a str {
        self.models.iter().find(|model| self.text(model) == shown).map_or(shown, String::as_str)
    }

    /// Whether an endpoint's name holds an address. A plain word does not, even if a host has that name.
    pub fn is_address(&self, name: &str) -> bool {
        let is_host = |word: &str| !is_word(word) || word.eq_ignore_ascii_case("localhost");
        let mut words = name.split(|letter| !is_address_character(letter));
        words.any(|word| is_host(word) && self.without_addresses(word) != word)
    }

    /// Returns the text with every address replaced.
    pub fn text(&self, text: &str) -> String {
        if !self.is_hiding {
            return text.to_owned();
        }
        let mut masked = String::with_capacity(text.len());
        for piece in text.split_inclusive(|letter| !is_address_character(letter)) {
            let end = piece.trim_end_matches(|letter| !is_address_character(letter)).len();
            // Punctuation after a word ends the sentence or the clause, and is not part of an address.
            let (word, rest) = piece.split_at(piece[..end].trim_end_matches(['.', ':', '-']).len());
            match self.aliases_in_text.get(&word.to_lowercase()) {
                Some(alias) => masked.push_str(alias),
                None => masked.push_str(&self.without_addresses(word)),
            }
            masked.push_str(rest);
        }
        masked
    }

    pub fn hide_in_target(&self, target: &mut TargetInfo) {
        if !self.is_hiding {
            return;
        }
        target.name = self.target(&target.name).to_owned();
        let facts = Arc::make_mut(&mut target.facts);
        facts.models = facts
            .models
            .iter()
            .map(|model| self.text(model))
            .filter(|model| !self.hides_model(model))
            .collect();
        // An engine's settings can hold paths and addresses.
        facts.settings = Default::default();
        facts.gpus.values_mut().for_each(|gpu| (gpu.host, gpu.pod) = Default::default());
    }

    pub fn hide_in_health(&self, health: &mut EndpointHealth) {
        if !self.is_hiding {
            return;
        }
        if let Some(error) = &mut health.discovery_error {
            *error = "the look-up of replicas failed".to_owned();
        }
        for target in &mut health.targets {
            target.name = self.target(&target.name).to_owned();
            target.url.clear();
            target.pod = None;
            if let Some(problem) = &mut target.problem {
                problem.message = self.text(&problem.message);
            }
        }
    }

    /// Replaces the addresses in one word, which holds only the characters of an address.
    fn without_addresses(&self, word: &str) -> String {
        let lower = word.to_lowercase();
        let has_port = lower.rsplit_once(':').is_some_and(|(host, port)| {
            let is_name = host.starts_with(|first: char| first.is_alphabetic()) && !host.contains('_');
            port.parse::<u16>().is_ok_and(|port| {
                self.is_host(host) || (is_name && (port >= 1024 || matches!(port, 80 | 443)))
            })
        });
        if has_port || self.is_host(&lower) {
            return HIDDEN_HOST.to_owned();
        }
        // A word such as `drained:gpu-1` or `gpu-1.internal` has an address as one of its parts.
        let Some(separator) = [':', '.'].into_iter().find(|separator| word.contains(*separator)) else {
            return word.to_owned();
        };
        let parts: Vec<String> = word.split(separator).map(|part| self.without_addresses(part)).collect();
        let is_qualified_host =
            separator == '.' && parts[0] == HIDDEN_HOST && !lower.starts_with(HIDDEN_HOST);
        if is_qualified_host { HIDDEN_HOST.to_owned() } else { parts.join(&separator.to_string()) }
    }

    fn is_host(&self, word: &str) -> bool {
        let is_ip_address = word.parse::<Ipv4Addr>().is_ok() || word.parse::<Ipv6Addr>().is_ok();
        word == "localhost" || is_ip_address || self.hosts.contains(word)
    }

    fn add_host_of(&mut self, url: &str) {
        if let Ok(url) = url.parse::<TargetUrl>() {
            self.add_host(url.metrics().host_str().unwrap_or_default());
        }
    }

    fn add_host(&mut self, host: &str) {
        let host = host.trim_end_matches('.').to_lowercase();
        // People call `gpu-1.example.com` just `gpu-1`.
        let first_label =
            host.split('.').next().filter(|label| !is_word(label) && label.parse::<u8>().is_err());
        self.hosts.extend(first_label.map(str::to_owned));
        // A Compose service is often named after its engine, and that name is no secret.
        let is_engine = dialect::all().iter().any(|(name, _)| *name == host);
        if !is_word(&host) || (host.len() >= MIN_HOST_WORD_LETTERS && !is_engine) {
            self.hosts.insert(host);
        }
    }
}

fn is_word(text: &str) -> bool {
    text.chars().all(char::is_alphabetic)
}

fn is_address_character(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '.' | ':' | '-' | '_')
}
