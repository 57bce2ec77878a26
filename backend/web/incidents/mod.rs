//! Incidents, objectives and alerts.

use super::Routes;

pub fn routes() -> Routes {
    Routes::new()
}
