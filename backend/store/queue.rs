//! Appends that are waiting to be written. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::block::Revisions;
use super::row::Row;
use crate::signal::{EndpointId, Facts, TargetId, UnixMs};

/// While nothing can be written, about this many rows wait (some 20 MB), or a few for each target.
const MAX_BACKLOG_ROWS: usize = 4000;
const MIN_ROWS_PER_TARGET: usize = 4;

/// One target's appends.
pub struct Pending {
    pub endpoint: EndpointId,
    pub rows: Vec<Row>,
    /// Whether these may be the first rows that the target has.
    pub is_first: bool,
    /// When the first scrape that came late was due. The reading before it is carried forward until it
    /// came, so the fleet's combined rows are stale from this moment.
    pub late_since: Option<UnixMs>,
    pub checkpoint: Option<Vec<u8>>,
    pub facts: Option<Arc<Facts>>,
}

impl Pending {
    pub fn new(endpoint: EndpointId) -> Self {
        Self { endpoint, rows: Vec::new(), is_first: false, late_since: None, checkpoint: None, facts: None }
    }

    /// Merges the older half in pairs until at most `most` remain. Only detail in time is lost.
    fn shrink_to(&mut self, most: usize) {
        if self.rows.len() <= most {
            return;
        }
        let revised = Revisions::among(&self.rows);
        let current = std::mem::take(&mut self.rows)
            .into_iter()
            .enumerate()
            .filter(|(sequence, row)| revised.is_current(*sequence, row.at));
        // A replacing row is never merged, because a later one must find it under its own time.
        let (revisions, mut rows): (Vec<_>, Vec<_>) =
            current.map(|(_, row)| row).partition(|row| row.replaces);
        while rows.len() > most {
            let newer = rows.split_off(rows.len() / 4 * 2);
            let mut older = std::mem::take(&mut rows).into_iter();
            while let Some((earlier, mut later)) = older.next().zip(older.next()) {
                later.absorb(earlier);
                rows.push(later);
            }
            rows.extend(newer);
        }
        self.rows = revisions.into_iter().chain(rows).collect();
    }
}

pub type Batch = BTreeMap<TargetId, Pending>;

/// Keeps a backlog that cannot be written within its limit.
pub fn bound(backlog: &mut Batch) {
    let most = (MAX_BACKLOG_ROWS / backlog.len().max(1)).max(MIN_ROWS_PER_TARGET);
    backlog.values_mut().for_each(|pending| pending.shrink_to(most));
}
