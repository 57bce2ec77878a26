//! Adding, changing and removing endpoints.

use super::Routes;

pub fn routes() -> Routes {
    Routes::new()
}
