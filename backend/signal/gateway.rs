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
    /// A hash of the series' name and all of its labels.
    pub id: u64,
    /// Tells one life of the series from the next, where the gateway says when it was created.
    pub created: Option<u64>,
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

/// Names a gateway's client as `team / key`, or by whichever of the two is known.
pub fn gateway_client(team: &str, key: &str) -> Label {
    let parts = [team, key].map(|part| part.replace(TEAM_SEPARATOR, "/"));
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(TEAM_SEPARATOR).into()
}

/// The team in a name that `gateway_client` gave. A key with no team stands for itself.
pub fn gateway_team(client: &str) -> &str {
    client.split_once(TEAM_SEPARATOR).map_or(client, |(team, _)| team)
}
