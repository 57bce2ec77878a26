//! Finds the serving role of the servers in a reply, from their labels and from the work they do.

use std::collections::BTreeMap;

use super::cells::Amount;
use crate::dialect::table::{Dialect, Table};
use crate::exposition::{Labels, Sample};
use crate::signal::ServingRole::{self, Decode, Prefill};
use crate::signal::{RoleFacts, SeriesKey, Signal, Value, Workload};

/// Fewer completed requests than this say too little about an engine's workload.
const MIN_REQUESTS_TO_JUDGE: f64 = 20.0;
/// A decode server computes the last token of each prompt again, and any health checks in full.
const MAX_COMPUTED_SHARE_OF_DECODE: f64 = 0.02;

/// The roles that a reply's labels state. A gateway's reply holds the rows of several servers.
#[derive(Default, PartialEq)]
pub struct LabelledRoles {
    /// By the server's address, which is empty unless a gateway adds it. `None` if its rows disagree.
    by_server: BTreeMap<String, Option<ServingRole>>,
    roles: Vec<ServingRole>,
    /// The only server can switch roles, so the labels give no more than the role it started with.
    can_switch: bool,
    is_worker: bool,
}

impl LabelledRoles {
    pub fn find<'a>(dialect: &Dialect, samples: impl Iterator<Item = &'a Sample<'a>>) -> Self {
        let mut found = Self::default();
        for sample in samples {
            let origin = (dialect.origin)(&sample.labels);
            found.can_switch |= origin.can_switch_roles && origin.server.is_empty();
            found.is_worker |= origin.is_worker;
            let Some(role) = origin.role else { continue };
            let of_server = found.by_server.entry(origin.server.to_owned()).or_insert(Some(role));
            *of_server = of_server.filter(|earlier| *earlier == role);
            if !found.roles.contains(&role) {
                found.roles.push(role);
            }
        }
        found
    }

    /// The role of the server that a row comes from, even if the row itself has no label for it.
    pub fn of_row(&self, dialect: &Dialect, labels: &Labels<'_>) -> Option<ServingRole> {
        let origin = (dialect.origin)(labels);
        origin.role.or_else(|| *self.by_server.get(origin.server)?).filter(|_| !self.can_switch)
    }

    /// Brings `facts` up to date. For a server that can switch roles, it also removes from `values`
    /// what the other role counts, which the labels decide for any other server.
    pub fn apply(&self, table: &Table, values: &mut Vec<(SeriesKey, Value)>, facts: &mut RoleFacts) {
        let only_role = if let [only] = self.roles[..] { Some(only) } else { None };
        let previous = facts.reported.filter(|_| facts.has_several).or(only_role);
        facts.reported = if self.can_switch { role_at_work(values).or(previous) } else { only_role };
        facts.has_several = self.can_switch || self.roles.len() > 1;
        facts.is_worker = self.is_worker;

        let is_by_role = |key: &SeriesKey| {
            matches!(key.signal, Signal::RoleRunning | Signal::RoleQueued | Signal::RoleKvCacheUsage)
        };
        if let Some(role) = facts.reported.filter(|_| self.can_switch) {
            values
                .iter_mut()
                .filter(|(key, _)| is_by_role(key))
                .for_each(|(key, _)| key.part = role.name().into());
            // The interval in which a prefill server became a decode server holds work of both kinds.
            if previous != Some(Prefill) || role == Prefill {
                values.retain(|(key, _)| !table.is_skipped_on(key.signal, role));
            }
        }
        let has_role = |key: &SeriesKey| facts.has_several && ServingRole::of_worker(&key.part).is_some();
        values.retain(|(key, _)| !is_by_role(key) || has_role(key));
    }
}

/// The role whose work an interval shows, or `None` if the server did nothing in it.
fn role_at_work(values: &[(SeriesKey, Value)]) -> Option<ServingRole> {
    let increase = |signal: Signal| -> f64 {
        let of_signal = values.iter().filter(|(key, _)| key.signal == signal);
        of_signal.filter_map(|(_, value)| value.as_counter()).map(|counter| counter.increase).sum()
    };
    // A prefill server generates one token for each request.
    if increase(Signal::OutputTokens) > increase(Signal::RequestsCompleted) {
        Some(Decode)
    } else {
        (increase(Signal::PromptTokens) > 0.0).then_some(Prefill)
    }
}

/// Judges an engine's workload by each signal's total since it started. `None` if that says too little.
pub fn workload(amount_of: impl Fn(Signal) -> Option<Amount>) -> Option<Workload> {
    let total = |signal| amount_of(signal).map(|amount| amount.total);
    let requests = total(Signal::RequestsCompleted).filter(|requests| *requests >= MIN_REQUESTS_TO_JUDGE)?;
    let tokens_per_request = total(Signal::OutputTokens)? / requests;
    if tokens_per_request < 2.0 {
        return (0.9..=1.1).contains(&tokens_per_request).then_some(Workload::OneToken);
    }
    let has_transfers = total(Signal::KvTransferTime) > Some(0.0);
    // An engine that does not count external hits reports the prompts that it receives as computed.
    let external_hits = total(Signal::CachedTokensStorage);
    let prompt = total(Signal::PromptTokens)?;
    let computes_little = total(Signal::PrefillTokens)
        .map(|computed| computed <= requests + MAX_COMPUTED_SHARE_OF_DECODE * prompt);
    Some(match computes_little {
        _ if has_transfers => Workload::ReceivesPrompts,
        Some(true) if external_hits > Some(0.0) => Workload::ReceivesPrompts,
        Some(false) if external_hits == Some(0.0) => Workload::ComputesPrompts,
        _ => Workload::MayReceivePrompts,
    })
}
