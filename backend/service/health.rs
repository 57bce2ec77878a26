//! The state of inferscope itself: its database, its scrapes and its config file.

use std::path::Path;

use super::{Service, ServiceResult};
pub use crate::collect::ScrapeTotals;
pub use crate::store::Status as DatabaseStatus;

impl Service {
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
