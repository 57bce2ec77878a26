//! Appends that are waiting to be written. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::row::Row;
use crate::signal::{EndpointId, Facts, TargetId, UnixMs};

/// While nothing can be written, about this many rows wait (some 20 MB), or a few for each target.
const BACKLOG_ROWS: usize = 4000;
const FEWEST_ROWS_PER_TARGET: usize = 4;

/// One target's appends.
pub struct Pending {
    pub endpoint: EndpointId,
    pub rows: Vec<Row>,
    /// Whether these may be the first rows that the target has.
    pub is_first: bool,
    /// When a scrape that came late was due. The reading before it now holds for that much longer.
    pub late_since: Option<UnixMs>,
    pub checkpoint: Option<Vec<u8>>,
    pub facts: Option<Arc<Facts>>,
}

impl Pending {
    pub fn new(endpoint: EndpointId) -> Self {
        Self { endpoint, rows: Vec::new(), is_first: false, late_since: None, checkpoint: None, facts: None }
    }

    /// Merges the oldest rows in pairs until `most` remain. Totals survive; only detail in time is lost.
    fn shrink_to(&mut self, most: usize) {
        if self.rows.len() <= most {
            return;
        }
        let (mut revisions, mut rows) = (BTreeMap::new(), Vec::<Row>::new());
        for row in std::mem::take(&mut self.rows) {
            // A revision must keep its own time, for the next one to find it.
            if row.replaces {
                rows.retain(|earlier| earlier.at != row.at);
                revisions.insert(row.at, row);
            } else {
                rows.push(row);
            }
        }
        while rows.len() > most {
            // The closest pair, and the oldest of those, so that the detail thins evenly.
            let closest =
                (1..rows.len()).min_by_key(|&later| rows[later].at - rows[later.saturating_sub(2)].at);
            let Some(later) = closest.map(|later| later.max(2).min(rows.len() - 1)) else { break };
            let earlier = rows.remove(later - 1);
            rows[later - 1].absorb(earlier);
        }
        self.rows = revisions.into_values().chain(rows).collect();
    }
}

pub type Batch = BTreeMap<TargetId, Pending>;

pub fn bound(backlog: &mut Batch) {
    let most = (BACKLOG_ROWS / backlog.len().max(1)).max(FEWEST_ROWS_PER_TARGET);
    backlog.values_mut().for_each(|pending| pending.shrink_to(most));
}
