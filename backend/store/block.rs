//! The rows of one target, arranged in columns. A fragment or a chunk holds one block. No I/O.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::column::Column;
use super::row::{Key, Row, Span};
use crate::signal::{Millis, UnixMs, Value};

/// Its rows are in order of time, and no two have the same.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub spans: Vec<Span>,
    /// Whether each row replaces what older blocks hold for its moment.
    pub replaces: Vec<bool>,
    pub columns: BTreeMap<Key, Column>,
}

impl Block {
    /// The `rows` must be in order of arrival.
    pub fn from_rows(rows: &[Row]) -> Self {
        let revised = Revisions::among(rows);
        let current = rows.iter().enumerate().filter(|(sequence, row)| revised.is_current(*sequence, row.at));
        let current: Vec<&Row> = current.map(|(_, row)| row).collect();
        let (mut block, places) =
            Self::laid_out(current.iter().map(|row| (row.span(), row.replaces)), Millis::ZERO);
        let mut series: HashMap<&Key, Vec<(usize, &Value)>> = HashMap::default();
        for (row, place) in current.into_iter().zip(places) {
            for (key, value) in &row.values {
                series
                    .entry(key)
                    .or_insert_with(|| Vec::with_capacity(block.spans.len()))
                    .push((place, value));
            }
        }
        for (key, values) in series {
            block.columns.insert(
                key.clone(),
                Column::from_values(key.series.signal.kind(), block.spans.len(), &values),
            );
        }
        block
    }

    /// Joins blocks of single scrapes, given oldest first, and applies their revisions.
    pub fn join(blocks: &[&Self]) -> Self {
        let revised = Revisions::of(
            blocks
                .iter()
                .enumerate()
                .flat_map(|(sequence, block)| block.revised().map(move |at| (sequence, at))),
        );
        Self::gather(blocks, Millis::ZERO, |sequence, span| revised.is_current(sequence, span.first))
    }

    /// Merges those rows of the blocks that `keep` accepts into one row per `width` of time.
    pub fn gather(blocks: &[&Self], width: Millis, keep: impl Fn(usize, Span) -> bool) -> Self {
        let kept_rows = |(index, block): (usize, &&Self)| -> Vec<usize> {
            (0..block.spans.len()).filter(|row| keep(index, block.spans[*row])).collect()
        };
        let kept: Vec<_> = blocks.iter().enumerate().map(kept_rows).collect();
        let rows = blocks.iter().zip(&kept).flat_map(|(block, rows)| {
            rows.iter().map(|row| (block.spans[*row], block.replaces[*row] && width == Millis::ZERO))
        });
        let (mut gathered, places) = Self::laid_out(rows, width);
        let (length, mut places) = (gathered.spans.len(), places.into_iter());
        for (block, rows) in blocks.iter().zip(kept) {
            let moves: Vec<_> = rows.into_iter().zip(&mut places).collect();
            for (key, column) in &block.columns {
                let empty = || Column::empty(key.series.signal.kind(), length);
                gathered.columns.entry(key.clone()).or_insert_with(empty).absorb(column, &moves);
            }
        }
        gathered
    }

    pub fn coarsened(&self, width: Millis) -> Self {
        Self::gather(&[self], width, |_, _| true)
    }

    /// Says when its scrapes happened, or `None` if it has no rows.
    pub fn span(&self) -> Option<Span> {
        self.spans.iter().copied().reduce(Span::merged)
    }

    /// The moments whose earlier rows this block replaces.
    pub fn revised(&self) -> impl Iterator<Item = UnixMs> {
        self.spans.iter().zip(&self.replaces).filter(|(_, replaces)| **replaces).map(|(span, _)| span.first)
    }

    /// Makes a block that has these rows but no columns yet. Also gives the row that each of them went into.
    fn laid_out(rows: impl Iterator<Item = (Span, bool)>, width: Millis) -> (Self, Vec<usize>) {
        let mut rows: Vec<_> = rows.enumerate().collect();
        rows.sort_by_key(|(_, (span, _))| span.first);
        let (mut block, mut places) = (Self::default(), vec![0; rows.len()]);
        for (index, (span, replaces)) in rows {
            match block.spans.last_mut().zip(block.replaces.last_mut()) {
                Some((last, last_replaces)) if last.first.floor(width) == span.first.floor(width) => {
                    *last = last.merged(span);
                    *last_replaces |= replaces;
                }
                _ => {
                    block.spans.push(span);
                    block.replaces.push(replaces);
                }
            }
            places[index] = block.spans.len() - 1;
        }
        (block, places)
    }
}

/// Which rows have been replaced. Each row has a sequence number, which is higher the later it arrived.
#[derive(Default)]
pub struct Revisions(HashMap<UnixMs, usize>);

impl Revisions {
    /// Takes the sequence number and the time of each replacing row, oldest first.
    pub fn of(rows: impl IntoIterator<Item = (usize, UnixMs)>) -> Self {
        Self(rows.into_iter().map(|(sequence, at)| (at, sequence)).collect())
    }

    /// Takes each row's position as its sequence number.
    pub fn among(rows: &[Row]) -> Self {
        Self::of(
            rows.iter().enumerate().filter(|(_, row)| row.replaces).map(|(sequence, row)| (sequence, row.at)),
        )
    }

    /// Says whether no later row has replaced the row with that sequence number and time.
    pub fn is_current(&self, sequence: usize, at: UnixMs) -> bool {
        self.0.is_empty() || self.0.get(&at).is_none_or(|latest| sequence >= *latest)
    }

    pub fn moments(&self) -> impl Iterator<Item = UnixMs> {
        self.0.keys().copied()
    }
}
