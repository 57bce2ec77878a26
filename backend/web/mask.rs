//! Keeps target addresses from the holder of a share link.

use std::collections::HashMap;

use crate::collect::EndpointHealth;
use crate::signal::Role;
use crate::store::TargetInfo;

const UNKNOWN_TARGET: &str = "target";
const HIDDEN_HOST: &str = "host";

/// Gives targets stand-in names such as `replica-2`. The default hides nothing.
#[derive(Clone, Debug, Default)]
pub struct Mask {
    is_hiding: bool,
    stand_ins: HashMap<String, String>,
    /// Hosts without their ports, as people write them in notes.
    hosts: Vec<String>,
}

impl Mask {
    pub fn hiding(targets: &[TargetInfo]) -> Self {
        let mut oldest_first: Vec<&TargetInfo> = targets.iter().collect();
        oldest_first.sort_by_key(|target| target.id);
        let mut mask = Self { is_hiding: true, ..Self::default() };
        let mut counts: HashMap<&str, usize> = HashMap::new();
        for target in oldest_first {
            let kind = match target.facts.role {
                Role::Replica => "replica",
                Role::Exporter => "exporter",
                Role::ThisHost => "host",
            };
            mask.stand_ins.entry(target.name.clone()).or_insert_with(|| {
                let number = counts.entry(kind).or_default();
                *number += 1;
                format!("{kind}-{number}")
            });
            // A bare word, such as a Compose service called `vllm`, is also an ordinary word.
            let host =
                target.name.rsplit_once(':').map(|(host, _)| host).filter(|host| host.contains(['.', ':']));
            let gpu_hosts = target.facts.gpus.values().map(|gpu| gpu.host.as_str());
            mask.hosts.extend(host.into_iter().chain(gpu_hosts).map(str::to_owned));
        }
        mask
    }

    /// What the viewer calls the target of this stored name.
    pub fn target<'a>(&'a self, name: &'a str) -> &'a str {
        if self.is_hiding { self.stand_ins.get(name).map_or(UNKNOWN_TARGET, String::as_str) } else { name }
    }

    /// The stored name behind one that the viewer gave. A share link cannot ask by address, or it
    /// could test its guesses.
    pub fn stored_target<'a>(&'a self, shown: &'a str) -> Option<&'a str> {
        if !self.is_hiding {
            return Some(shown);
        }
        self.stand_ins.iter().find(|(_, stand_in)| *stand_in == shown).map(|(name, _)| name.as_str())
    }

    /// A sentence with every target's name and host replaced.
    pub fn text(&self, text: &str) -> String {
        let names = self.stand_ins.iter().map(|(name, stand_in)| (name.as_str(), stand_in.as_str()));
        let hosts = self.hosts.iter().map(|host| (host.as_str(), HIDDEN_HOST));
        let mut hidden: Vec<(&str, &str)> =
            names.chain(hosts).filter(|(secret, _)| !secret.is_empty() && text.contains(secret)).collect();
        hidden.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));

        let mut masked = String::with_capacity(text.len());
        let mut rest = text;
        while let Some(letter) = rest.chars().next() {
            let starts_word = !masked.ends_with(|before: char| before.is_ascii_alphanumeric());
            let replacement = hidden.iter().filter(|_| starts_word).find_map(|(secret, stand_in)| {
                let after = rest.strip_prefix(secret)?;
                (!after.starts_with(|next: char| next.is_ascii_alphanumeric())).then_some((*stand_in, after))
            });
            let (shown, after) = replacement.unwrap_or_else(|| rest.split_at(letter.len_utf8()));
            masked.push_str(shown);
            rest = after;
        }
        masked
    }

    pub(super) fn hide_in_target(&self, target: &mut TargetInfo) {
        target.name = self.target(&target.name).to_owned();
        for gpu in std::sync::Arc::make_mut(&mut target.facts).gpus.values_mut() {
            gpu.host.clear();
        }
    }

    pub(super) fn hide_in_health(&self, health: &mut EndpointHealth) {
        if let Some(error) = &mut health.discovery_error {
            *error = "the look-up of replicas failed".to_owned();
        }
        for target in &mut health.targets {
            target.name = self.target(&target.name).to_owned();
            target.url.clear();
            if let Some(problem) = &mut target.problem {
                problem.message = self.text(&problem.message);
            }
        }
    }
}
