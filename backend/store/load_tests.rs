//! Stored load tests. The server and the `bench` command may both run one, so a lock file in the
//! data folder says whether one is running. The system releases it even when its process is killed.

use std::fs::{File, TryLockError};

use anyhow::{Context, Result};

use super::Store;
use super::open::private_file;
use crate::signal::{EndpointId, Millis, TimeRange, UnixMs};

/// A running test is saved twice a second. Its period reaches this far past its last save, so that
/// the newest scrapes are inside it even when a save is late.
const RUNNING_PERIOD_MARGIN: Millis = Millis::seconds(15);

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct StoredLoadTest {
    pub id: i64,
    started_ms: i64,
    saved_ms: i64,
    pub is_running: bool,
    /// JSON, which the store does not read.
    pub run: String,
}

impl StoredLoadTest {
    /// From its start to its end or, while it runs, to its last save.
    pub fn period(&self) -> TimeRange {
        TimeRange::new(UnixMs(self.started_ms), UnixMs(self.saved_ms))
    }
}

/// The right to run an endpoint's load test, which ends when this is dropped.
pub struct LoadTestLock {
    endpoint: EndpointId,
    _file: File,
}

impl Store {
    /// Returns `None` while another load test of the endpoint is running.
    pub fn lock_load_tests(&self, endpoint: EndpointId) -> Result<Option<LoadTestLock>> {
        let path = self.0.database.folder.join(format!("load-test-{}.lock", endpoint.0));
        let file = private_file().create(true).truncate(false).open(path);
        let file = file.context("cannot create a lock file in the data folder")?;
        match file.try_lock() {
            Ok(()) => Ok(Some(LoadTestLock { endpoint, _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Stores a new running test, and returns its id.
    pub async fn begin_load_test(&self, lock: &LoadTestLock, started: UnixMs, run: &str) -> Result<i64> {
        self.end_abandoned_load_tests(lock).await?;
        let insert = sqlx::query_scalar(
            "INSERT INTO load_tests (endpoint_id, started_ms, saved_ms, is_running, run)
             VALUES (?1, ?2, ?2, 1, ?3) RETURNING id",
        );
        let mut transaction = self.begin_write().await?;
        let id = insert.bind(lock.endpoint.0).bind(started.0).bind(run).fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(id)
    }

    /// Saves a test, and returns whether it should stop because it was cancelled or deleted.
    pub async fn save_load_test(&self, id: i64, now: UnixMs, is_running: bool, run: &str) -> Result<bool> {
        let update = sqlx::query_as(
            "UPDATE load_tests SET saved_ms = max(saved_ms, ?), is_running = ?, run = ? WHERE id = ?
             RETURNING endpoint_id, cancel_requested",
        );
        let mut transaction = self.begin_write().await?;
        let update = update.bind(now.0).bind(is_running).bind(run).bind(id);
        let saved: Option<(i64, bool)> = update.fetch_optional(&mut *transaction).await?;
        transaction.commit().await?;
        self.signal_changes(saved.map(|(endpoint, _)| EndpointId(endpoint)));
        Ok(saved.is_none_or(|(_, cancel_requested)| cancel_requested))
    }

    /// Asks whichever process runs the test to stop it.
    pub async fn request_load_test_cancel(&self, endpoint: EndpointId, id: i64) -> Result<()> {
        let update =
            sqlx::query("UPDATE load_tests SET cancel_requested = 1 WHERE endpoint_id = ? AND id = ?");
        update.bind(endpoint.0).bind(id).execute(self.writer()?).await?;
        Ok(())
    }

    /// The newest tests that lie wholly inside the range, newest first.
    pub async fn load_tests(
        &self,
        endpoint: EndpointId,
        range: TimeRange,
        limit: u32,
    ) -> Result<Vec<StoredLoadTest>> {
        self.notice_abandoned_load_tests(endpoint).await?;
        let select = sqlx::query_as(
            "SELECT id, started_ms, saved_ms, is_running, run FROM load_tests
             WHERE endpoint_id = ? AND started_ms >= ? AND saved_ms <= ?
             ORDER BY started_ms DESC, id DESC LIMIT ?",
        );
        let select = select.bind(endpoint.0).bind(range.from.0).bind(range.to.0).bind(limit);
        Ok(select.fetch_all(self.readers()).await?)
    }

    pub async fn load_test(&self, endpoint: EndpointId, id: i64) -> Result<Option<StoredLoadTest>> {
        self.notice_abandoned_load_tests(endpoint).await?;
        let select = sqlx::query_as(
            "SELECT id, started_ms, saved_ms, is_running, run FROM load_tests WHERE endpoint_id = ? AND id = ?",
        );
        Ok(select.bind(endpoint.0).bind(id).fetch_optional(self.readers()).await?)
    }

    /// The times in which load tests sent traffic, for those that overlap the range, oldest first.
    pub async fn load_test_periods(&self, endpoint: EndpointId, range: TimeRange) -> Result<Vec<TimeRange>> {
        let select = sqlx::query_as(
            "SELECT started_ms, saved_ms + is_running * ? AS until_ms FROM load_tests
             WHERE endpoint_id = ? AND started_ms < ? AND until_ms > ? ORDER BY started_ms",
        );
        let select =
            select.bind(RUNNING_PERIOD_MARGIN.0).bind(endpoint.0).bind(range.to.0).bind(range.from.0);
        let periods: Vec<(i64, i64)> = select.fetch_all(self.readers()).await?;
        Ok(periods.into_iter().map(|(from, to)| TimeRange::new(UnixMs(from), UnixMs(to))).collect())
    }

    pub async fn save_configured_endpoints(&self, json: &str) -> Result<()> {
        let upsert = sqlx::query(
            "INSERT INTO configured_endpoints VALUES (1, ?)
             ON CONFLICT DO UPDATE SET json = excluded.json WHERE json != excluded.json",
        );
        upsert.bind(json).execute(self.writer()?).await?;
        Ok(())
    }

    pub async fn configured_endpoints(&self) -> Result<Option<String>> {
        Ok(sqlx::query_scalar("SELECT json FROM configured_endpoints").fetch_optional(self.readers()).await?)
    }

    /// A test that is stored as running while nobody holds the lock has lost its process.
    async fn notice_abandoned_load_tests(&self, endpoint: EndpointId) -> Result<()> {
        let select = sqlx::query_scalar(
            "SELECT EXISTS (SELECT 1 FROM load_tests WHERE endpoint_id = ? AND is_running)",
        );
        let any_is_running: bool = select.bind(endpoint.0).fetch_one(self.readers()).await?;
        if any_is_running
            && self.writer().is_ok()
            && let Some(lock) = self.lock_load_tests(endpoint)?
        {
            self.end_abandoned_load_tests(&lock).await?;
        }
        Ok(())
    }

    async fn end_abandoned_load_tests(&self, lock: &LoadTestLock) -> Result<()> {
        let update = sqlx::query("UPDATE load_tests SET is_running = 0 WHERE endpoint_id = ? AND is_running");
        update.bind(lock.endpoint.0).execute(self.writer()?).await?;
        Ok(())
    }
}
