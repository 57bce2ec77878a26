//! The numbers, as JSON and CSV, and the service's own health.

use super::Routes;

pub fn routes() -> Routes {
    Routes::new()
}
