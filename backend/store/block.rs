//! Rows of one target in columns: what a fragment or a chunk holds. No I/O.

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
    /// `rows` are in order of arrival.
    pub fn from_rows(rows: &[Row]) -> Self {
        let revised = Revisions::among(rows);
        let standing = rows.iter().enumerate().filter(|(age, row)| revised.spare(*age, row.at));
        let standing: Vec<&Row> = standing.map(|(_, row)| row).collect();
        let (mut block, places) =
            Self::laid_out(standing.iter().map(|row| (row.span(), row.replaces)), Millis::ZERO);
        let mut series: HashMap<&Key, Vec<(usize, &Value)>> = HashMap::default();
        for (row, place) in standing.into_iter().zip(places) {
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
            blocks.iter().enumerate().flat_map(|(age, block)| block.revised().map(move |at| (age, at))),
        );
        Self::gather(blocks, Millis::ZERO, |age, span| revised.spare(age, span.first))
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

    /// `None` if it has no rows.
    pub fn span(&self) -> Option<Span> {
        self.spans.iter().copied().reduce(Span::merged)
    }

    /// The moments whose earlier rows this block replaces.
    pub fn revised(&self) -> impl Iterator<Item = UnixMs> {
        self.spans.iter().zip(&self.replaces).filter(|(_, replaces)| **replaces).map(|(span, _)| span.first)
    }

    /// A block with the rows but no columns yet, and the row that each of the given ones goes into.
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

/// Which rows have been replaced. Rows are numbered by age: a higher number arrived later.
#[derive(Default)]
pub struct Revisions(HashMap<UnixMs, usize>);

impl Revisions {
    /// From the replacing rows, oldest first.
    pub fn of(rows: impl IntoIterator<Item = (usize, UnixMs)>) -> Self {
        Self(rows.into_iter().map(|(age, at)| (at, age)).collect())
    }

    /// Each row's age is its position.
    pub fn among(rows: &[Row]) -> Self {
        Self::of(rows.iter().enumerate().filter(|(_, row)| row.replaces).map(|(age, row)| (age, row.at)))
    }

    /// Whether a row of that age and time still stands.
    pub fn spare(&self, age: usize, at: UnixMs) -> bool {
        self.0.is_empty() || self.0.get(&at).is_none_or(|latest| age >= *latest)
    }

    pub fn moments(&self) -> impl Iterator<Item = UnixMs> {
        self.0.keys().copied()
    }
}
