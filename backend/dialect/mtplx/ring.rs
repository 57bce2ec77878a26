//! Finds the requests in a message that have not been seen before.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::wire::{Message, Row};

/// This is more than the ring and the 256 events that the server queues for a slow reader.
const MAX_KEYS: usize = 320;

#[derive(Default, Serialize, Deserialize)]
pub struct SeenRequests {
    /// The keys of the rows that have an identity, oldest first.
    keys: VecDeque<u64>,
    /// The keys of the last ring's rows that have no identity, oldest first.
    anonymous: Vec<u64>,
}

impl SeenRequests {
    pub fn lacks_any(&self, rows: &[Row]) -> bool {
        rows.iter().any(|row| row.is_identified && !self.knows(row))
    }

    pub fn knows_any(&self, rows: &[Row]) -> bool {
        rows.iter().any(|row| self.knows(row))
    }

    /// Returns the new rows, oldest first, and remembers them.
    pub fn admit<'a>(&mut self, message: &'a Message) -> Vec<&'a Row> {
        let anonymous: Vec<_> =
            message.rows.iter().filter(|row| !row.is_identified).map(|row| row.key).collect();
        // The new ring begins with as much as is left of the old one.
        let mut overlap = (0..=anonymous.len())
            .rev()
            .find(|length| self.anonymous.ends_with(&anonymous[..*length]))
            .unwrap_or_default();
        if message.has_ring {
            self.anonymous = anonymous;
        }
        let is_new = |row: &&Row| match overlap {
            _ if row.is_identified => {
                let is_new = !self.knows(row);
                self.keys.extend(is_new.then_some(row.key));
                is_new
            }
            0 => true,
            _ => {
                overlap -= 1;
                false
            }
        };
        let new_rows = message.rows.iter().filter(is_new).collect();
        self.keys.drain(..self.keys.len().saturating_sub(MAX_KEYS.max(message.rows.len())));
        new_rows
    }

    fn knows(&self, row: &Row) -> bool {
        self.keys.iter().rev().any(|key| *key == row.key)
    }
}
