//! The bytes of every blob. `docs/internals/storage-format.md` describes them, and they must stay
//! readable for ever.

mod array;
pub mod block;
pub mod journal;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, Serializer};

pub use array::Effort;

use super::row::{Key, Scope};
use crate::signal::{Label, SeriesKey, Signal};

const VERSION: u8 = 1;

/// A version, the content in postcard's encoding, and a CRC-32 of both.
fn seal(content: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(content, vec![VERSION])?;
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

fn unseal<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let (sealed, checksum) = bytes.split_last_chunk().context("it is cut short")?;
    ensure!(crc32fast::hash(sealed) == u32::from_le_bytes(*checksum), "its checksum is wrong");
    let content = sealed.strip_prefix(&[VERSION]).context("its format is unknown")?;
    Ok(postcard::from_bytes(content)?)
}

pub fn encode_checkpoint(checkpoint: &[u8]) -> Result<Vec<u8>> {
    seal(&Bytes(&snap::raw::Encoder::new().compress_vec(checkpoint)?))
}

pub fn decode_checkpoint(stored: &[u8]) -> Result<Vec<u8>> {
    Ok(snap::raw::Decoder::new().decompress_vec(unseal(stored)?)?)
}

/// Copied in one piece, where serde would write a slice byte by byte.
#[derive(Clone, Copy, Deserialize)]
struct Bytes<'a>(&'a [u8]);

impl Serialize for Bytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

/// The series of one blob, with each model and part spelt once.
#[derive(Default, Serialize, Deserialize)]
struct Names<'a> {
    #[serde(borrow)]
    labels: Vec<&'a str>,
    /// The signal's name, the positions of the model and the part in `labels`, and the scope.
    series: Vec<(&'a str, usize, usize, Scope)>,
}

impl<'a> Names<'a> {
    fn of(keys: impl IntoIterator<Item = &'a Key>) -> Self {
        let mut labels = Positions::default();
        let spell = |Key { series, scope }: &'a Key| {
            (series.signal.name(), labels.of(&*series.model), labels.of(&*series.part), *scope)
        };
        let series = keys.into_iter().map(spell).collect();
        Self { labels: labels.items, series }
    }

    /// `None` for a series that is not wanted, or whose signal this release does not know.
    fn keys(&self, wanted: &[Signal]) -> Vec<Option<Key>> {
        let labels: Vec<Label> = self.labels.iter().map(|label| (*label).into()).collect();
        let key = |&(name, model, part, scope): &(&str, usize, usize, Scope)| {
            let signal = Signal::from_name(name).filter(|signal| wanted.contains(signal))?;
            let (model, part) = (labels.get(model)?.clone(), labels.get(part)?.clone());
            Some(Key { series: SeriesKey { signal, model, part }, scope })
        };
        self.series.iter().map(key).collect()
    }
}

/// Numbers distinct items in the order that they are first seen.
struct Positions<T> {
    items: Vec<T>,
    index: foldhash::HashMap<T, usize>,
}

impl<T> Default for Positions<T> {
    fn default() -> Self {
        Self { items: Vec::new(), index: foldhash::HashMap::default() }
    }
}

impl<T: Copy + Eq + std::hash::Hash> Positions<T> {
    fn of(&mut self, item: T) -> usize {
        *self.index.entry(item).or_insert_with(|| {
            self.items.push(item);
            self.items.len() - 1
        })
    }
}
