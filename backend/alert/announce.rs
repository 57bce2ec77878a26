//! Decides which changes of an incident become alerts.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;

use crate::diagnose::{Alert, Mute, Severity};
use crate::signal::{Millis, UnixMs};
use crate::store::Store;
use crate::store::diagnosis::{Announcement, DueIncident};

/// An incident that ended this long before anyone was told sends no alert.
const MAX_DELAY: Millis = Millis::HOUR;

/// Returns `None` for a muted incident. It stays due, and is announced if it outlasts the mute.
fn decide(due: DueIncident, mutes: &[Mute], now: UnixMs) -> Option<Announcement> {
    let DueIncident { endpoint, incident, announced } = due;
    let known =
        announced.as_ref().and_then(|alert| alert.about.as_ref()).map(|about| about.incident.severity);
    let deserves_alert = incident.severity > known.unwrap_or(Severity::Info)
        && incident.end.is_none_or(|end| now - end < MAX_DELAY);
    let is_muted = |moment| mutes.iter().any(|mute| mute.during.contains(moment));
    if deserves_alert && incident.is_open() && is_muted(now) {
        return None;
    }
    let fires = deserves_alert && !is_muted(now) && !incident.end.is_some_and(is_muted);
    let fired = fires.then(|| Alert::firing(&endpoint.name, &incident, now).succeeding(announced.as_ref()));
    let mut alerts: Vec<Alert> = fired.iter().cloned().collect();
    let mut still_firing = fired.or(announced);
    // What was announced is resolved even during a mute, or it would seem to go on.
    if let Some(firing) = still_firing.take_if(|_| !incident.is_open()) {
        alerts.push(firing.resolved(&incident, now));
    }
    Some(Announcement { incident, alerts, still_firing })
}

/// Queues an alert for each incident that has opened, closed or got worse.
pub async fn queue_due_alerts(store: &Store, now: UnixMs) -> Result<()> {
    let (mut mutes, mut announcements) = (HashMap::new(), Vec::new());
    for due in store.due_incidents().await? {
        let mutes = match mutes.entry(due.endpoint.id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(store.active_policies::<Mute>(due.endpoint.id).await?),
        };
        announcements.extend(decide(due, mutes, now));
    }
    if announcements.is_empty() { Ok(()) } else { store.queue_announcements(&announcements).await }
}
