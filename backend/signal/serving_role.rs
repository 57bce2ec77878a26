//! The part that a replica plays where one request passes through several servers.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServingRole {
    /// Computes prompts and hands their KV cache to a decode server.
    Prefill,
    /// Receives KV cache from a prefill server and generates the output.
    Decode,
    /// Does both.
    Unified,
    /// Receives every request and passes it on to workers, which report the same request again.
    Frontend,
}

impl ServingRole {
    /// The roles of servers that run a model, which are the ones that a target can be given.
    pub const OF_WORKERS: [Self; 3] = [Self::Prefill, Self::Decode, Self::Unified];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Prefill => "prefill",
            Self::Decode => "decode",
            Self::Unified => "unified",
            Self::Frontend => "frontend",
        }
    }

    pub fn of_worker(name: &str) -> Option<Self> {
        Self::OF_WORKERS.into_iter().find(|role| role.name() == name)
    }
}

/// What one target shows of its own role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RoleFacts {
    /// From the target's `role` key.
    pub configured: Option<ServingRole>,
    /// From the engine's labels. For a server that can switch roles, this is its present one.
    pub reported: Option<ServingRole>,
    /// The target holds several roles, at once or in turn. Its dialect already counts each request
    /// once, and gives the load of each role as `Signal::RoleRunning` and its kin.
    pub has_several: bool,
    /// Its labels say that it works behind a frontend.
    pub is_worker: bool,
    pub workload: Option<Workload>,
}

impl RoleFacts {
    /// The role that the configuration or the labels state. A frontend cannot be given another.
    pub fn stated(&self) -> Option<ServingRole> {
        self.reported.filter(|role| *role == ServingRole::Frontend).or(self.configured).or(self.reported)
    }

    /// Whether the replica could make its endpoint count a request twice.
    pub fn may_repeat_requests(&self) -> bool {
        match self.stated() {
            Some(role) => matches!(role, ServingRole::Prefill | ServingRole::Frontend),
            None => self.workload == Some(Workload::OneToken),
        }
    }
}

/// What an engine's totals since its start say about the work that it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Workload {
    /// Each request gets one token, as on a prefill server, but also on a classifier.
    OneToken,
    /// It generates, and the KV cache of its prompts is known to come from another server.
    ReceivesPrompts,
    /// It generates, and some KV cache may come from another server, or from an offloaded cache.
    MayReceivePrompts,
    /// It generates, and computes its prompts itself.
    ComputesPrompts,
}
