//! Notes, which mark deploys and other events on an endpoint's charts.

use super::{EndpointReader, Service, ServiceError, ServiceResult};
use crate::signal::{TimeRange, UnixMs};
pub use crate::store::notes::Note;

pub const MAX_NOTE_CHARACTERS: usize = 1000;

impl EndpointReader {
    /// Returns the notes in the range, oldest first.
    pub async fn notes(&self, range: TimeRange) -> ServiceResult<Vec<Note>> {
        let notes = self.app().store.notes(self.id, self.clamp(range)).await?;
        Ok(notes.into_iter().map(|note| Note { text: self.mask.text(&note.text), ..note }).collect())
    }
}

impl Service {
    /// The same text at the same time is stored once.
    pub async fn add_note(&self, endpoint: &EndpointReader, time: UnixMs, text: &str) -> ServiceResult<Note> {
        let text = text.trim();
        match text.chars().count() {
            0 => Err(ServiceError::invalid(
                "a note's text cannot be empty; say what happened, such as \"Deployed v2\"",
            )),
            length if length > MAX_NOTE_CHARACTERS => Err(ServiceError::Invalid(format!(
                "a note has at most {MAX_NOTE_CHARACTERS} characters, and this one has {length}; shorten it"
            ))),
            _ => Ok(self.app.store.add_note(endpoint.id, time, text).await?),
        }
    }

    pub async fn remove_note(&self, endpoint: &EndpointReader, id: i64) -> ServiceResult<()> {
        if self.app.store.remove_note(endpoint.id, id).await? {
            return Ok(());
        }
        Err(ServiceError::NotFound(format!("this endpoint has no note {id}; list its notes for their ids")))
    }
}
