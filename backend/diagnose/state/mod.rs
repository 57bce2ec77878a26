//! The stored form of a `Detector`: a version byte, then Snappy-compressed MessagePack with named fields.
//!
//! Every struct in the state has `#[serde(default)]`. So a field can be added or removed with no new
//! version, and a stored state keeps everything else. Renaming a field loses its stored value, and
//! changing its type makes the whole state unreadable, so a changed field needs a new name.

mod first_release;

use anyhow::{Result, bail};

use super::Detector;

/// Release 0.1.0 stored the fields by position.
const BY_POSITION: u8 = 1;
const BY_NAME: u8 = 2;

impl Detector {
    pub fn encode(&self) -> Result<Vec<u8>> {
        let compressed = snap::raw::Encoder::new().compress_vec(&rmp_serde::to_vec_named(self)?)?;
        Ok([&[BY_NAME][..], &compressed].concat())
    }

    pub fn decode(stored: &[u8]) -> Result<Self> {
        match stored {
            [BY_NAME, rest @ ..] => {
                Ok(rmp_serde::from_slice(&snap::raw::Decoder::new().decompress_vec(rest)?)?)
            }
            [BY_POSITION, rest @ ..] => {
                let old: first_release::Detector = postcard::from_bytes(rest)?;
                let mut detector: Self = rmp_serde::from_slice(&rmp_serde::to_vec_named(&old)?)?;
                detector.incidents.upgrade();
                Ok(detector)
            }
            _ => bail!("it was written by a later release"),
        }
    }
}
