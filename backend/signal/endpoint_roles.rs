//! Settles the role of each of an endpoint's replicas, from what all of them show.

use std::collections::BTreeSet;

use super::ServingRole::{self, Decode, Frontend, Prefill, Unified};
use super::{Facts, Workload};

const MAYBE_PREFILL: &str = "Some replicas return one token for each request, as prefill servers do. If they \
    are prefill servers, each request is counted twice here; set `role = \"prefill\"` on their targets. \
    Otherwise set `role = \"unified\"`.";
const MAYBE_WORKERS: &str = "Some replicas serve the same model as a Dynamo frontend in this endpoint. If they \
    are its workers, each request is counted twice here; set the `role` key on their targets. \
    Otherwise give them an endpoint of their own.";

/// The facts of an endpoint's replicas, indexed by model so that each one's role is quick to find.
#[derive(Default)]
pub struct EndpointRoles {
    /// The models of replicas that are known to decode what others have prefilled.
    decoded: BTreeSet<String>,
    /// The models of replicas that may do so.
    maybe_decoded: BTreeSet<String>,
    prefilled: BTreeSet<String>,
    behind_frontend: BTreeSet<String>,
}

impl EndpointRoles {
    pub fn new<'a>(replicas: impl Iterator<Item = &'a Facts> + Clone) -> Self {
        let mut roles = Self::default();
        for facts in replicas.clone() {
            let models = match (facts.serving.stated(), facts.serving.workload) {
                (Some(Frontend), _) => &mut roles.behind_frontend,
                (Some(Decode), _) | (None, Some(Workload::ReceivesPrompts)) => &mut roles.decoded,
                (None, Some(Workload::MayReceivePrompts)) => &mut roles.maybe_decoded,
                _ => continue,
            };
            models.extend(models_of(facts));
        }
        roles.prefilled = replicas.filter(|facts| roles.of(facts) == Prefill).flat_map(models_of).collect();
        roles
    }

    /// A role that nothing states is inferred only from both halves of a pair, since a classifier
    /// looks like a prefill server, and an offloaded KV cache like a decode server.
    pub fn of(&self, facts: &Facts) -> ServingRole {
        facts.serving.stated().unwrap_or_else(|| match facts.serving.workload {
            Some(Workload::OneToken) if serves_any(facts, &self.decoded) => Prefill,
            Some(Workload::OneToken | Workload::ComputesPrompts) if !facts.serving.is_worker => Unified,
            _ if serves_any(facts, &self.prefilled) => Decode,
            _ => Unified,
        })
    }

    /// Whether a frontend in the endpoint counts this replica's requests too.
    pub fn is_behind_frontend(&self, facts: &Facts) -> bool {
        let is_worker = facts.serving.is_worker || facts.serving.configured.is_some();
        is_worker && !self.behind_frontend.is_empty() && self.of(facts) != Frontend
    }

    /// A warning if the replica's requests are probably counted twice, but that is not certain.
    pub fn doubt_about(&self, facts: &Facts) -> Option<&'static str> {
        let role = self.of(facts);
        if role != Frontend && !self.is_behind_frontend(facts) && serves_any(facts, &self.behind_frontend) {
            return Some(MAYBE_WORKERS);
        }
        let may_prefill =
            facts.serving.workload == Some(Workload::OneToken) && facts.serving.stated().is_none();
        (may_prefill && role != Prefill && serves_any(facts, &self.maybe_decoded)).then_some(MAYBE_PREFILL)
    }
}

/// Dynamo's frontend spells a model in lower case. A replica that names no model has the empty name.
fn models_of(facts: &Facts) -> impl Iterator<Item = String> + '_ {
    facts.models.iter().map(|model| model.to_lowercase()).chain(facts.models.is_empty().then(String::new))
}

fn serves_any(facts: &Facts, models: &BTreeSet<String>) -> bool {
    models_of(facts).any(|model| models.contains(&model))
}
