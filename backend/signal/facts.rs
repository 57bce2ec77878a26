//! What is known of a target besides its numbers.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{EngineSettings, RoleFacts, Signal};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It serves requests. A target that has never answered is taken to be one.
    #[default]
    Replica,
    /// A GPU or host exporter.
    Exporter,
    /// The machine that inferscope itself runs on.
    ThisHost,
}

/// What a target is and what it reports. This changes rarely, and is stored as JSON whenever it does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// The dialect's name, such as `vllm`; `None` until the first good scrape.
    pub dialect: Option<String>,
    pub role: Role,
    /// What a replica shows of its role where prefill and decode run apart.
    pub serving: RoleFacts,
    pub models: BTreeSet<String>,
    /// Every signal that the target has given.
    pub signals: BTreeSet<Signal>,
    /// Those of `signals` that the tap measured because the target does not give them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub tap_signals: BTreeSet<Signal>,
    /// The target's GPUs, by the `part` of their series.
    pub gpus: BTreeMap<String, GpuFacts>,
    /// The unit of each custom series, by its name.
    pub custom_units: BTreeMap<String, String>,
    pub settings: EngineSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuFacts {
    /// A short name for a legend: `GPU 0`, `GPU 0 · MIG 3`.
    pub label: String,
    pub product: String,
    pub host: String,
    /// It identifies the board, so all slices of one board have the same value.
    pub board: String,
    /// The Kubernetes pod that holds it, if its exporter says.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pod: String,
}

/// Why a scrape gave nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Dns,
    /// The connection was refused or reset, or the host is unreachable.
    Connection,
    Tls,
    /// The connection was accepted, but no whole answer came in time.
    Timeout,
    /// The server answered with a 5xx status.
    ServerError,
    /// The server answers, but not with metrics we can use: 401, 404, 429, HTML, a limit passed.
    Setup,
}

impl Failure {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Dns => "dns",
            Self::Connection => "connection",
            Self::Tls => "tls",
            Self::Timeout => "timeout",
            Self::ServerError => "server_error",
            Self::Setup => "setup",
        }
    }
}
