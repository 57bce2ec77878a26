//! The secret in a session's cookie, a token or a link.

use rand::distr::{Alphanumeric, SampleString};
use sha2::{Digest, Sha256};

/// 256 bits, in letters and digits alone so that a double click or a chat's link takes all of it.
const RANDOM_CHARACTERS: usize = 43;

/// Has no `Debug` or `Display`, so it cannot reach a log by accident.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// The prefix lets people and secret scanners tell what a leaked one is.
    pub fn generate(prefix: &str) -> Self {
        Self(format!("{prefix}{}", Alphanumeric.sample_string(&mut rand::rng(), RANDOM_CHARACTERS)))
    }

    pub fn presented(text: &str) -> Self {
        Self(text.trim().to_owned())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// What is stored and compared. With 256 random bits behind it, a fast hash is enough.
    pub fn hash(&self) -> Vec<u8> {
        Sha256::digest(self.0.as_bytes()).to_vec()
    }
}
