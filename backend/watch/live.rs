//! Follows an endpoint's scraped data, across our own restarts.

use anyhow::Result;

use super::diagnosis::{Brief, Diagnosis};
use crate::diagnose::{Changes, Incident};
use crate::signal::{EndpointId, Millis, Origin, UnixMs};
use crate::store::Store;
use crate::store::diagnosis::Progress;

/// Changes whenever the rules' state changes shape, so that an old one is not misread.
const STATE_VERSION: u8 = 1;
/// What a restart has to read again, at most. Reading again finds the same.
const SAVE_EVERY: Millis = Millis::minutes(10);

pub struct Follower {
    diagnosis: Diagnosis,
    saved_until: UnixMs,
    /// Found, but not yet stored.
    unsaved: Changes,
}

impl Follower {
    /// Goes on from the stored progress, or starts at `from` if there is none that can be used.
    pub async fn resume(brief: &Brief<'_>, from: UnixMs, now: UnixMs) -> Result<Self> {
        let id = brief.endpoint.id;
        let progress = brief.store.diagnosis_progress(id).await?;
        let mut unsaved = Changes::default();
        let diagnosis = match progress
            .as_ref()
            .map(|progress| (progress.judged_until, restore(progress, now)))
        {
            Some((_, Some(diagnosis))) => diagnosis,
            None => Diagnosis::new(id, Origin::Scraped, from, brief.extent),
            Some((judged_until, None)) => {
                // The rules no longer know of these. Any that still hold are found again.
                let at = judged_until.min(now);
                let open = brief.store.open_incidents().await?.into_iter().filter(|(owner, _)| *owner == id);
                let closed = |incident: Incident| Incident { end: Some(at.max(incident.start)), ..incident };
                unsaved.incidents.extend(open.map(|(_, incident)| (incident.id.clone(), closed(incident))));
                unsaved.turned = true;
                Diagnosis::new(id, Origin::Scraped, at, brief.extent)
            }
        };
        Ok(Self { saved_until: diagnosis.judged_until, diagnosis, unsaved })
    }

    pub fn judged_until(&self) -> UnixMs {
        self.diagnosis.judged_until
    }

    /// The clock has been set back by more than is worth waiting out.
    pub fn is_ahead_of(&self, now: UnixMs) -> bool {
        is_far_ahead(self.judged_until(), now)
    }

    pub async fn advance(&mut self, brief: &Brief<'_>, until: UnixMs) -> Result<()> {
        self.diagnosis.advance(brief, until).await
    }

    pub fn dismiss_all(&mut self) {
        self.diagnosis.detector.dismiss_all(self.diagnosis.judged_until);
    }

    /// Stores what has been found. The rules' state is larger, and is stored only when an incident
    /// has turned, now and then, or if `with_state` says so.
    pub async fn save(
        &mut self,
        store: &Store,
        endpoint: EndpointId,
        announce: bool,
        with_state: bool,
    ) -> Result<()> {
        self.unsaved.absorb(self.diagnosis.detector.take_changes());
        let judged_until = self.judged_until();
        let behind = judged_until - self.saved_until;
        let progress =
            match self.unsaved.turned || behind >= SAVE_EVERY || with_state && behind > Millis::ZERO {
                true => {
                    let state = postcard::to_extend(&self.diagnosis.detector, vec![STATE_VERSION])?;
                    Some(Progress { judged_until, state })
                }
                false if self.unsaved.incidents.is_empty() => return Ok(()),
                false => None,
            };
        store.save_diagnosis(endpoint, &self.unsaved, progress.as_ref(), announce).await?;
        self.unsaved = Changes::default();
        self.saved_until = progress.map_or(self.saved_until, |progress| progress.judged_until);
        Ok(())
    }
}

fn is_far_ahead(judged_until: UnixMs, now: UnixMs) -> bool {
    judged_until - now > Millis::minutes(10)
}

fn restore(progress: &Progress, now: UnixMs) -> Option<Diagnosis> {
    let state = progress
        .state
        .strip_prefix(&[STATE_VERSION])
        .filter(|_| !is_far_ahead(progress.judged_until, now))?;
    Some(Diagnosis { detector: postcard::from_bytes(state).ok()?, judged_until: progress.judged_until })
}
