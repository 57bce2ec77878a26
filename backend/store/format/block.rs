//! A fragment or a chunk: a block's columns, each distinct array packed once.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::array::{self, Effort, Packing};
use super::{Bytes, Names, Positions, seal, unseal};
use crate::signal::{Kind, Millis, Signal, UnixMs};
use crate::store::block::Block;
use crate::store::column::{Array, BucketColumn, Column, Detail};
use crate::store::row::{Span, to_millionths};

/// This is an hour of scrapes a millisecond apart. A blob that claims more is damaged.
const MAX_ROWS: usize = 3_600_000;

/// Each `usize` below `names` is a position in `arrays`, except a bucket's two in `bounds`.
#[derive(Serialize, Deserialize)]
struct Content<'a> {
    rows: usize,
    /// The first row's time, less its gap.
    origin: UnixMs,
    #[serde(borrow)]
    names: Names<'a>,
    /// From the previous row's first scrape to this row's.
    gaps: usize,
    /// From a row's first scrape to its last.
    lengths: usize,
    periods: usize,
    replaces: usize,
    /// One for each series of `names`: its readings, its sum, and the rest.
    columns: Vec<(usize, usize, StoredDetail)>,
    bounds: Vec<f64>,
    arrays: Vec<(Packing, Bytes<'a>)>,
}

#[derive(Serialize, Deserialize)]
enum StoredDetail {
    Counter {
        covered: usize,
    },
    Gauge {
        lowest: usize,
        highest: usize,
    },
    /// Each bucket's low bound, high bound and counts.
    Histogram(Vec<(usize, usize, usize)>),
}

/// Compares arrays bit by bit, so that NaN equals itself.
#[derive(Clone, Copy)]
struct Bits<'a>(&'a [f64]);

impl PartialEq for Bits<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().map(|number| number.to_bits()).eq(other.0.iter().map(|number| number.to_bits()))
    }
}

impl Eq for Bits<'_> {}

impl Hash for Bits<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.iter().for_each(|number| hasher.write_u64(number.to_bits()));
    }
}

pub fn encode(block: &Block, effort: Effort) -> Result<Vec<u8>> {
    let measured = block.columns.iter().filter(|(_, column)| !is_zero(&column.readings));
    let (keys, columns): (Vec<_>, Vec<_>) = measured.unzip();
    let origin = origin_of(block);
    let times = time_arrays(block, origin);
    let sums: Vec<Array> =
        keys.iter().zip(&columns).map(|(key, column)| tidy_sum(key.series.signal, column)).collect();
    let (mut arrays, mut bounds) = (Positions::default(), Positions::default());
    let [gaps, lengths, periods, replaces] = times.each_ref().map(|array| arrays.of(Bits(array)));
    let mut stored = Vec::with_capacity(columns.len());
    for (column, sum) in columns.into_iter().zip(&sums) {
        let detail = store_detail(&column.detail, &mut arrays, &mut bounds);
        stored.push((arrays.of(Bits(&column.readings)), arrays.of(Bits(sum)), detail));
    }
    let packed =
        arrays.items.iter().map(|Bits(array)| array::pack(array, effort)).collect::<Result<Vec<_>>>()?;
    seal(&Content {
        rows: block.spans.len(),
        origin,
        names: Names::of(keys),
        gaps,
        lengths,
        periods,
        replaces,
        columns: stored,
        bounds: bounds.items.into_iter().map(f64::from_bits).collect(),
        arrays: packed.iter().map(|(packing, bytes)| (*packing, Bytes(bytes))).collect(),
    })
}

/// Unpacks only the `wanted` signals.
pub fn decode(bytes: &[u8], wanted: &[Signal]) -> Result<Block> {
    let content: Content<'_> = unseal(bytes)?;
    ensure!(content.rows <= MAX_ROWS, "it has too many rows");
    let mut arrays = Arrays { content: &content, unpacked: vec![None; content.arrays.len()] };
    let (gaps, lengths, periods) =
        (arrays.get(content.gaps)?, arrays.get(content.lengths)?, arrays.get(content.periods)?);
    let mut first = content.origin;
    let span = |row: usize| {
        first = first + Millis(gaps[row] as i64);
        Span { first, last: first + Millis(lengths[row] as i64), period: Millis(periods[row] as i64) }
    };
    let mut block = Block {
        spans: (0..content.rows).map(span).collect(),
        replaces: arrays.get(content.replaces)?.iter().map(|replaces| *replaces > 0.0).collect(),
        ..Block::default()
    };
    for (key, (readings, sum, detail)) in content.names.keys(wanted).into_iter().zip(&content.columns) {
        let Some(key) = key else { continue };
        let detail = arrays.detail(key.series.signal.kind(), detail)?;
        block
            .columns
            .insert(key, Column { readings: arrays.get(*readings)?, sum: arrays.get(*sum)?, detail });
    }
    Ok(block)
}

fn is_zero(array: &[f64]) -> bool {
    array.iter().all(|number| *number == 0.0)
}

/// A counter mostly covers the gap since the last scrape. Starting the gaps where the first counter
/// starts makes the two arrays identical, so that only one is stored.
fn origin_of(block: &Block) -> UnixMs {
    let covered = block.columns.values().filter_map(|column| match &column.detail {
        Detail::Counter { covered } => covered.first().map(|covered| Millis(*covered as i64)),
        _ => None,
    });
    let first = block.spans.first().map(|span| span.first).unwrap_or_default();
    first - covered.max().unwrap_or_default().clamp(Millis::ZERO, Millis::DAY)
}

fn time_arrays(block: &Block, origin: UnixMs) -> [Vec<f64>; 4] {
    let earlier = std::iter::once(origin).chain(block.spans.iter().map(|span| span.first));
    [
        block.spans.iter().zip(earlier).map(|(span, earlier)| (span.first - earlier).0 as f64).collect(),
        block.spans.iter().map(|span| (span.last - span.first).0 as f64).collect(),
        block.spans.iter().map(|span| span.period.0 as f64).collect(),
        block.replaces.iter().map(|replaces| f64::from(*replaces)).collect(),
    ]
}

/// Adding millionths as floats leaves noise in the last bits, which would not pack.
fn tidy_sum(signal: Signal, column: &Column) -> Array {
    if signal.kind() == Kind::Histogram || signal == Signal::ProcessCpuSeconds {
        Arc::new(column.sum.iter().copied().map(to_millionths).collect())
    } else {
        column.sum.clone()
    }
}

fn store_detail<'a>(
    detail: &'a Detail,
    arrays: &mut Positions<Bits<'a>>,
    bounds: &mut Positions<u64>,
) -> StoredDetail {
    match detail {
        Detail::Counter { covered } => StoredDetail::Counter { covered: arrays.of(Bits(covered)) },
        Detail::Gauge { lowest, highest } => {
            StoredDetail::Gauge { lowest: arrays.of(Bits(lowest)), highest: arrays.of(Bits(highest)) }
        }
        Detail::Histogram { buckets } => {
            let store = |BucketColumn { low, high, counts }: &'a BucketColumn| {
                (bounds.of(low.to_bits()), bounds.of(high.to_bits()), arrays.of(Bits(counts)))
            };
            StoredDetail::Histogram(
                buckets.iter().filter(|bucket| !is_zero(&bucket.counts)).map(store).collect(),
            )
        }
    }
}

/// Unpacks each array when it is first asked for.
struct Arrays<'a> {
    content: &'a Content<'a>,
    unpacked: Vec<Option<Array>>,
}

impl Arrays<'_> {
    fn get(&mut self, position: usize) -> Result<Array> {
        let (packing, Bytes(bytes)) = *self.content.arrays.get(position).context("it names no array")?;
        if let Some(array) = &self.unpacked[position] {
            return Ok(array.clone());
        }
        let array = Arc::new(array::unpack(packing, bytes, self.content.rows)?);
        Ok(self.unpacked[position].insert(array).clone())
    }

    fn detail(&mut self, kind: Kind, stored: &StoredDetail) -> Result<Detail> {
        let bounds = &self.content.bounds;
        let bound = |position: usize| bounds.get(position).copied().context("it names no bound");
        Ok(match (kind, stored) {
            (Kind::Counter, StoredDetail::Counter { covered }) => {
                Detail::Counter { covered: self.get(*covered)? }
            }
            (Kind::Gauge, StoredDetail::Gauge { lowest, highest }) => {
                Detail::Gauge { lowest: self.get(*lowest)?, highest: self.get(*highest)? }
            }
            (Kind::Histogram, StoredDetail::Histogram(buckets)) => {
                let bucket = |&(low, high, counts): &(usize, usize, usize)| {
                    Ok(BucketColumn { low: bound(low)?, high: bound(high)?, counts: self.get(counts)? })
                };
                Detail::Histogram { buckets: buckets.iter().map(bucket).collect::<Result<_>>()? }
            }
            _ => bail!("a series is of the wrong kind"),
        })
    }
}
