//! What one scrape of a gateway says about its clients.
//!
//! A gateway sees the same requests as the engines behind it, so its counts never enter the history.
//! They feed only the totals by client.

use super::{Label, UnixMs};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GatewayMeasure {
    /// Requests that ended with this HTTP status, which is 0 where the gateway does not say.
    Requests(u16),
    PromptTokens,
    CachedTokens,
    OutputTokens,
}

/// The running total of one of the gateway's series.
#[derive(Clone, Debug)]
pub struct GatewayCounter {
    /// A hash of the series' name, all of its labels, and `created`.
    pub id: u64,
    /// When the series was created, by the gateway's clock. A gateway with several workers does not say.
    pub created: Option<UnixMs>,
    pub client: Label,
    pub model: Label,
    pub measure: GatewayMeasure,
    pub total: u64,
}

#[derive(Clone, Debug)]
pub struct GatewayReading {
    pub at: UnixMs,
    pub counters: Vec<GatewayCounter>,
}

const TEAM_SEPARATOR: &str = " / ";
const MODEL_SEPARATOR: &str = " as ";

/// Names a gateway's client as `team / key`, or by whichever of the two is known.
pub fn gateway_client(team: &str, key: &str) -> Label {
    let [team, key] = [team, key].map(|part| part.replace(TEAM_SEPARATOR, "/"));
    joined(&team, TEAM_SEPARATOR, &key)
}

/// The team in a name that `gateway_client` gave. A key with no team stands for itself.
pub fn gateway_team(client: &str) -> &str {
    client.split_once(TEAM_SEPARATOR).map_or(client, |(team, _)| team)
}

/// Names a model as `served as requested`: the name that the gateway sends to the engine, and the name
/// that its clients ask for.
pub fn gateway_model(served: &str, requested: &str) -> Label {
    joined(served, MODEL_SEPARATOR, requested)
}

/// The names in what `gateway_model` gave, with the engine's first.
pub fn gateway_model_names(model: &str) -> impl Iterator<Item = &str> {
    model.splitn(2, MODEL_SEPARATOR)
}

/// Leaves out a name that is empty or that repeats the other.
fn joined(first: &str, separator: &str, second: &str) -> Label {
    if first.is_empty() || first == second {
        second.into()
    } else if second.is_empty() {
        first.into()
    } else {
        format!("{first}{separator}{second}").into()
    }
}
