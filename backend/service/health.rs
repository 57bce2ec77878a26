//! The state of inferscope itself: its database, its scrapes and its config file.

use std::path::Path;

use super::{Service, ServiceResult};
pub use crate::collect::ScrapeTotals;
use crate::health::{self, METRICS, Metrics, Reason};
pub use crate::store::Status as DatabaseStatus;

impl Service {
    pub const METRICS_CONTENT_TYPE: &str = Metrics::CONTENT_TYPE;

    /// Returns why inferscope itself is degraded. The list is empty while all is well.
    pub fn degraded_reasons(&self) -> Vec<Reason> {
        health::reasons()
    }

    /// Returns inferscope's own metrics, in Prometheus's text format.
    pub fn metrics_text(&self) -> String {
        METRICS.encode()
    }

    /// Returns why nothing can be stored just now, or `None` if storing works.
    pub fn write_warning(&self) -> Option<String> {
        self.app.store.write_warning()
    }

    /// Returns why the config file could not be reloaded, while the old settings keep running.
    pub fn config_error(&self) -> Option<String> {
        self.app.config_error.lock().clone()
    }

    pub fn scrape_totals(&self) -> ScrapeTotals {
        self.app.collector.totals()
    }

    pub async fn database_status(&self) -> ServiceResult<DatabaseStatus> {
        Ok(self.app.store.status().await?)
    }

    /// Copies the database to a new file.
    pub async fn back_up(&self, file: &Path) -> ServiceResult<()> {
        Ok(self.app.store.back_up(file).await?)
    }
}
