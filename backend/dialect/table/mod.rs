//! The vocabulary in which a dialect is written: terms pick series, and rules make signals of them.

mod compiled;
mod expr;
mod term;

use std::collections::BTreeSet;

pub(super) use compiled::{LineKind, Table, TableRule, TableTerm};
pub(super) use expr::{
    Expr, MAX_OPERANDS, Rule, first, formula, highest, if_positive, mean_of, or_zero, rule, signal, sum,
    zero_with,
};
pub(super) use term::{
    Code, Combine, Scope, Term, TermKind, change, changes, counter, gauge, histogram, rate,
};

use super::Profile;
use crate::exposition::{Labels, Sample};
use crate::signal::{GatewayCounter, GpuFacts, Role, ServingRole, Signal};

/// One kind of target, and how to read its replies.
pub(super) struct Dialect {
    /// The name that `check` and the API print. It is stored, so it must never change.
    pub name: &'static str,
    pub title: &'static str,
    pub role: Role,
    pub format: Format,
    /// The prefixes that the names in `rules` leave out. One that ends in `:` is also read with `_`.
    pub prefixes: &'static [&'static str],
    /// Recognises the dialect by one sample, where the prefix is not enough.
    pub recognises: Option<fn(&Sample<'_>) -> bool>,
    pub rules: fn() -> Vec<Rule>,
    /// How to turn on a signal that is off by default.
    pub hints: &'static [(&'static [Signal], &'static str)],
    /// A warning for every target of this dialect. It says what to scrape instead of a router.
    pub notice: Option<&'static str>,
    /// What a row's labels say about the server that it comes from.
    pub origin: for<'a> fn(&'a Labels<'_>) -> RowOrigin<'a>,
    /// Returns the GPU that a row describes.
    pub gpu: fn(&Labels<'_>) -> Option<Gpu>,
    /// A series that is read only for what its labels say about a GPU.
    pub gpu_info: Option<&'static str>,
    /// Whether a value is the source's way of saying "not available".
    pub is_blank: fn(f64) -> bool,
    pub fault: Option<Fault>,
    /// The values are the totals of one minute each, and not running totals.
    pub per_minute: bool,
    /// Advice for a 404 from a target that is known to speak this dialect.
    pub if_not_found: Option<&'static str>,
    pub profile: Profile,
    /// Reads a gateway's counters by client, which feed the totals by client and never the history.
    pub gateway_counters: Option<GatewayReader>,
}

#[derive(Clone, Copy)]
pub(super) enum Format {
    /// Prometheus text, which the dialect's `rules` read.
    Text,
    /// JSON, which has a reader of its own. That reader says which signals it can give.
    Json { signals: fn() -> BTreeSet<Signal> },
}

#[derive(Default)]
pub(super) struct RowOrigin<'a> {
    /// The server's address, where a gateway has joined the replies of several. Otherwise it is empty.
    pub server: &'a str,
    pub role: Option<ServingRole>,
    pub can_switch_roles: bool,
    /// The server works behind a frontend that counts the same requests.
    pub is_worker: bool,
}

type GatewayReader = fn(body: &[u8]) -> Vec<GatewayCounter>;

/// A failure that a reply of 200 can hide.
#[derive(Clone, Copy)]
pub(super) struct Fault {
    /// This expression has a value while the failure lasts.
    pub sign: fn() -> Expr,
    pub message: &'static str,
}

impl Dialect {
    pub const ENGINE: Self = Self {
        name: "custom",
        title: "Custom",
        role: Role::Replica,
        format: Format::Text,
        prefixes: &[""],
        recognises: None,
        rules: Vec::new,
        hints: &[],
        notice: None,
        origin: |_| RowOrigin::default(),
        gpu: |_| None,
        gpu_info: None,
        is_blank: |_| false,
        fault: None,
        per_minute: false,
        if_not_found: None,
        gateway_counters: None,
        profile: Profile::GENERIC,
    };

    pub const EXPORTER: Self = Self { role: Role::Exporter, ..Self::ENGINE };

    pub fn claims(&self, sample: &Sample<'_>) -> bool {
        match self.recognises {
            Some(recognises) => recognises(sample),
            None => self.prefixes.iter().any(|prefix| has_prefix(&sample.name, prefix)),
        }
    }
}

/// Some client libraries and gateways print `vllm:` as `vllm_`.
pub(super) fn has_prefix(name: &str, prefix: &str) -> bool {
    match prefix.strip_suffix(':') {
        Some(stem) => name.strip_prefix(stem).is_some_and(|rest| rest.starts_with([':', '_'])),
        None => name.starts_with(prefix),
    }
}

/// A GPU, or a slice of one, as a row's labels describe it. What they do not say is empty.
#[derive(Clone, Debug, Default)]
pub(super) struct Gpu {
    pub board: String,
    pub slice: String,
    pub index: String,
    pub product: String,
    pub host: String,
    pub pod: String,
}

impl Gpu {
    /// Gives the UUID one spelling, so that a board that two exporters report is counted once.
    pub fn nvidia(uuid: &str) -> Option<Self> {
        let uuid = uuid.to_lowercase();
        let bare = uuid.strip_prefix("gpu-").unwrap_or(&uuid);
        (!bare.is_empty()).then(|| Self { board: format!("GPU-{bare}"), ..Self::default() })
    }

    pub fn part(&self) -> String {
        if self.slice.is_empty() { self.board.clone() } else { format!("{}/{}", self.board, self.slice) }
    }

    pub fn facts(&self) -> GpuFacts {
        let name = match self.index.as_str() {
            "" => self.board.chars().take("GPU-01234567".len()).collect(),
            index => format!("GPU {index}"),
        };
        let kind = if self.board.starts_with("GPU-") { "MIG" } else { "partition" };
        GpuFacts {
            label: if self.slice.is_empty() { name } else { format!("{name} · {kind} {}", self.slice) },
            product: self.product.clone(),
            host: self.host.clone(),
            board: self.board.clone(),
            pod: self.pod.clone(),
        }
    }
}
