//! The two small interfaces that SQLite and a Prometheus-compatible store both stand behind.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Extent, Facts, Frame, GatewayReading, Interval, Read, RequestRecord, UnixMs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EndpointId(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TargetId(pub i64);

/// Where a target's data come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Scraped,
    /// A recording or another store's past. It gets incidents but sends no alerts.
    Imported,
}

#[derive(Clone, Debug)]
pub struct Registration {
    pub endpoint: EndpointId,
    pub target: TargetId,
    /// The checkpoint stored with the target's last interval.
    pub checkpoint: Option<Vec<u8>>,
    pub facts: Facts,
}

/// An append is stored whole or not at all, which is why a restart of the service loses and repeats nothing.
#[derive(Clone, Debug)]
pub struct Append {
    pub target: TargetId,
    pub intervals: Vec<Interval>,
    /// The target's last readings. The store does not look inside them.
    pub checkpoint: Option<Vec<u8>>,
    /// The target's facts, only when they have changed.
    pub facts: Option<Arc<Facts>>,
}

#[async_trait]
pub trait Sink: Send + Sync {
    /// Finds or creates the endpoint and its target. `key` is the target's identity within the
    /// endpoint; `name` is what people see, and never holds a credential. Appends already queued
    /// for the target are reflected in the checkpoint returned.
    async fn register(&self, endpoint: &str, key: &str, name: &str, origin: Origin) -> Result<Registration>;

    /// Registers a scraped target that a person wrote down. If the endpoint has no target of that key,
    /// but had one at the same address whose key is no longer in use, then only its name has changed.
    /// It keeps that target's history where the store allows it.
    async fn register_listed(
        &self,
        endpoint: &str,
        key: &str,
        name: &str,
        _address: &str,
        _keys_in_use: &[String],
    ) -> Result<Registration> {
        self.register(endpoint, key, name, Origin::Scraped).await
    }

    /// Queues the append and returns at once. A store that cannot write keeps trying.
    fn append(&self, append: Append);

    /// Adds what a gateway has counted since its previous reading to the totals by client. A sink that keeps
    /// no such totals ignores it.
    async fn count_gateway(&self, _target: TargetId, _reading: &GatewayReading) -> Result<()> {
        Ok(())
    }

    /// Queues the records of requests that an engine listed. A store with no place for them drops them.
    fn record_requests(&self, _endpoint: EndpointId, _replica: &str, _records: Vec<RequestRecord>) {}

    /// Says that the target has gone, so that nothing is kept in memory for it. Its history stays.
    fn retire(&self, target: TargetId, at: UnixMs);

    /// Waits until everything queued so far is stored.
    async fn flush(&self) -> Result<()>;
}

/// A history cannot be read just now, for a reason that names no address and anyone may see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

#[async_trait]
pub trait History: Send + Sync {
    async fn read(&self, read: &Read) -> Result<Frame>;

    /// Says what is stored of an endpoint, or `None` if it has no data.
    async fn extent(&self, endpoint: EndpointId) -> Result<Option<Extent>>;

    /// Changes whenever new data of the endpoint can be read.
    fn changes(&self, endpoint: EndpointId) -> watch::Receiver<()>;
}
