//! The part of the Replicas tab that shows the engines' versions and settings, and how they changed.

use askama::Template;

use crate::service::analyses::settings::{Reconfiguration, SharedSetting, reconfigurations, settings_before};
use crate::text::counted;
use crate::web::pages::Layout;
use crate::web::pages::scope::Scope;

const MAX_CHANGES: usize = 10;
/// With more replicas than this, a value is followed by their number and not by their names.
const MAX_NAMED_REPLICAS: usize = 3;

#[derive(Template)]
#[template(path = "replica_settings.html")]
pub struct ReplicaSettings<'a> {
    layout: &'a Layout,
    /// The address of the Activity view, which that of a comparison begins with.
    base: String,
    settings: Vec<SharedSetting>,
    changes: Vec<Reconfiguration>,
}

impl<'a> ReplicaSettings<'a> {
    /// Shows the settings at the end of the range in view, and the latest changes before then.
    pub fn new(scope: &'a Scope<'_>) -> Self {
        let (targets, end) = (&scope.snapshot.targets, scope.range().to);
        let changes = reconfigurations(targets).into_iter().filter(|change| change.time < end);
        Self {
            layout: scope.layout,
            base: scope.layout.link(&scope.endpoint.path()),
            settings: settings_before(targets, end),
            changes: changes.take(MAX_CHANGES).collect(),
        }
    }

    fn named(&self, replicas: &[String]) -> String {
        if replicas.len() > MAX_NAMED_REPLICAS {
            counted(replicas.len() as u64, "replica")
        } else {
            replicas.join(", ")
        }
    }
}
