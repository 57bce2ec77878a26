//! The stored form of a block of records: a version byte, then the block's names and its rows in postcard.

use anyhow::{Context, Result};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::requests::{Outcome, RequestId, RequestRecord, Source};
use crate::signal::{Label, UnixMs};

const VERSION: u8 = 1;

/// Names are positions in the block's list, and durations are microseconds. Every `u64` that can be
/// missing is stored as its value plus one, with zero for a missing value.
#[derive(Serialize, Deserialize)]
struct Row {
    id: [u8; 8],
    /// Milliseconds after the row before it, or after 1970 for the first row.
    time_delta_ms: i64,
    source: Source,
    outcome: Outcome,
    status: u64,
    names: [u64; 5],
    durations: [u64; 6],
    tokens: [u64; 3],
}

fn stored(value: Option<u64>) -> u64 {
    value.map_or(0, |value| value.saturating_add(1))
}

pub fn encode(records: &[RequestRecord]) -> Result<Vec<u8>> {
    let mut names: Vec<&str> = Vec::new();
    let mut positions: HashMap<&Label, u64> = HashMap::default();
    let mut previous = UnixMs(0);
    let mut rows = Vec::with_capacity(records.len());
    for record in records {
        let RequestRecord { client, model, replica, route, finish_reason, .. } = record;
        let row_names = [client, model, replica, route, finish_reason].map(|name| {
            stored(name.as_ref().map(|name| {
                *positions.entry(name).or_insert_with(|| {
                    names.push(name);
                    names.len() as u64 - 1
                })
            }))
        });
        let durations = [
            record.ttft_s,
            record.e2e_s,
            record.queue_time_s,
            record.load_time_s,
            record.prefill_time_s,
            record.decode_time_s,
        ];
        rows.push(Row {
            id: record.id.0.to_le_bytes(),
            time_delta_ms: record.time.0.wrapping_sub(std::mem::replace(&mut previous, record.time).0),
            source: record.source,
            outcome: record.outcome,
            status: stored(record.status.map(u64::from)),
            names: row_names,
            durations: durations.map(|seconds| stored(seconds.map(|seconds| (seconds * 1e6).round() as u64))),
            tokens: [record.prompt_tokens, record.cached_tokens, record.output_tokens].map(stored),
        });
    }
    Ok(postcard::to_extend(&(names, rows), vec![VERSION])?)
}

/// A block that has been read from its stored form.
pub struct RequestBlock {
    names: Vec<String>,
    rows: Vec<Row>,
}

impl RequestBlock {
    pub fn decode(data: &[u8]) -> Result<Self> {
        let body = data.strip_prefix(&[VERSION]).context("the block has an unknown version")?;
        let (names, rows) = postcard::from_bytes(body)?;
        Ok(Self { names, rows })
    }

    /// The last written comes first.
    pub fn records(&self) -> impl Iterator<Item = RequestRecord<&str>> {
        let name = |stored: u64| self.names.get(stored.checked_sub(1)? as usize).map(String::as_str);
        let seconds = |stored: u64| Some(stored.checked_sub(1)? as f64 / 1e6);
        let mut next_time = self.rows.iter().fold(0_i64, |time, row| time.wrapping_add(row.time_delta_ms));
        self.rows.iter().rev().map(move |row| {
            let time = UnixMs(next_time);
            next_time = next_time.wrapping_sub(row.time_delta_ms);
            RequestRecord {
                id: RequestId(u64::from_le_bytes(row.id)),
                time,
                source: row.source,
                outcome: row.outcome,
                status: row.status.checked_sub(1).map(|status| status as u16),
                client: name(row.names[0]),
                model: name(row.names[1]),
                replica: name(row.names[2]),
                route: name(row.names[3]),
                finish_reason: name(row.names[4]),
                ttft_s: seconds(row.durations[0]),
                e2e_s: seconds(row.durations[1]),
                queue_time_s: seconds(row.durations[2]),
                load_time_s: seconds(row.durations[3]),
                prefill_time_s: seconds(row.durations[4]),
                decode_time_s: seconds(row.durations[5]),
                prompt_tokens: row.tokens[0].checked_sub(1),
                cached_tokens: row.tokens[1].checked_sub(1),
                output_tokens: row.tokens[2].checked_sub(1),
            }
        })
    }
}
