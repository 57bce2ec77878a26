//! SQLite: the only code that speaks SQL.

pub mod access;
pub mod diagnosis;
pub mod notes;

use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use serde::Deserialize;
use sqlx::{Sqlite, SqlitePool, Transaction};
use tokio::sync::watch;

use crate::signal::{
    Append, EndpointId, Extent, Facts, Frame, History, Origin, Read, Registration, Sink, TargetId, UnixMs,
};

/// The config's `[retention]` table.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {}

/// Who opens the folder.
#[derive(Clone, Debug)]
pub enum Open {
    /// The one server: takes the folder's lock, packs, and applies retention.
    Server(Retention),
    /// A command that writes beside a server, or without one.
    Writer,
    /// A command that only reads, and creates nothing.
    Reader,
}

#[derive(Clone, Debug)]
pub struct EndpointInfo {
    pub id: EndpointId,
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct TargetInfo {
    pub id: TargetId,
    pub name: String,
    pub origin: Origin,
    pub facts: Facts,
    pub first_seen: Option<UnixMs>,
    pub last_seen: Option<UnixMs>,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Store {}

impl Store {
    pub async fn open(_folder: &Path, _open: Open) -> Result<Self> {
        todo!()
    }

    pub async fn close(&self) {}

    pub async fn endpoints(&self) -> Result<Vec<EndpointInfo>> {
        todo!()
    }

    pub async fn endpoint(&self, _name: &str) -> Result<Option<EndpointInfo>> {
        todo!()
    }

    pub async fn ensure_endpoint(&self, _name: &str) -> Result<EndpointInfo> {
        todo!()
    }

    pub async fn rename_endpoint(&self, _id: EndpointId, _name: &str) -> Result<()> {
        todo!()
    }

    /// With its history. Other tables follow by `REFERENCES endpoints (id) ON DELETE CASCADE`.
    pub async fn delete_endpoint(&self, _id: EndpointId) -> Result<()> {
        todo!()
    }

    pub async fn targets(&self, _endpoint: EndpointId) -> Result<Vec<TargetInfo>> {
        todo!()
    }

    pub async fn checkpoint(&self, _target: TargetId) -> Result<Option<Vec<u8>>> {
        todo!()
    }

    /// Why nothing can be written just now, for a banner on every page.
    pub fn write_warning(&self) -> Option<String> {
        None
    }

    #[allow(dead_code)]
    fn readers(&self) -> &SqlitePool {
        todo!()
    }

    /// `BEGIN IMMEDIATE` on the one write connection.
    #[allow(dead_code)]
    async fn begin_write(&self) -> Result<Transaction<'static, Sqlite>> {
        todo!()
    }
}

#[async_trait]
impl Sink for Store {
    async fn register(
        &self,
        _endpoint: &str,
        _key: &str,
        _name: &str,
        _origin: Origin,
    ) -> Result<Registration> {
        todo!()
    }
    fn append(&self, _append: Append) {}
    fn retire(&self, _target: TargetId, _at: UnixMs) {}
    async fn flush(&self) -> Result<()> {
        todo!()
    }
}

#[async_trait]
impl History for Store {
    async fn read(&self, _read: &Read) -> Result<Frame> {
        todo!()
    }
    async fn extent(&self, _endpoint: EndpointId) -> Result<Option<Extent>> {
        todo!()
    }
    fn changes(&self, _endpoint: EndpointId) -> watch::Receiver<()> {
        todo!()
    }
}
