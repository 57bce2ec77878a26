//! Ties a stored checkpoint to the URL that its readings came from.
//!
//! A named target keeps its history when its URL is edited, but the new URL may be another engine,
//! whose counters say nothing about the old ones. So a hash of the URL follows the tracker's own bytes.

use xxhash_rust::xxh3::xxh3_64;

/// Ends every checkpoint that has a hash. Release 0.1.0 stored neither.
const MARKER: &[u8] = b"@url";
const HASH_BYTES: usize = 8;

/// Adds the hash of `address` to a tracker's checkpoint.
pub fn with_address(mut checkpoint: Vec<u8>, address: &str) -> Vec<u8> {
    checkpoint.extend(hash_of(address));
    checkpoint.extend(MARKER);
    checkpoint
}

/// Gives the tracker's part of a stored checkpoint, or `None` if its readings came from another
/// address. A checkpoint that names no address counts as unchanged.
pub fn if_from_address<'a>(stored: &'a [u8], address: &str) -> Option<&'a [u8]> {
    match split(stored) {
        Some((checkpoint, hash)) => (*hash == hash_of(address)).then_some(checkpoint),
        None => Some(stored),
    }
}

/// Gives the tracker's part of a stored checkpoint, wherever its readings came from.
pub fn without_address(stored: &[u8]) -> &[u8] {
    split(stored).map_or(stored, |(checkpoint, _)| checkpoint)
}

fn split(stored: &[u8]) -> Option<(&[u8], &[u8; HASH_BYTES])> {
    stored.strip_suffix(MARKER)?.split_last_chunk()
}

fn hash_of(address: &str) -> [u8; HASH_BYTES] {
    xxh3_64(address.as_bytes()).to_le_bytes()
}
