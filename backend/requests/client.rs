//! Who sent a request.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::signal::Label;

/// The most clients that an endpoint tells apart in one UTC day. Later ones are all `OTHER`.
pub const MAX_CLIENTS_PER_DAY: usize = 1000;
/// The same limit for models, whose names a client can also make up.
pub const MAX_MODELS_PER_DAY: usize = 200;
pub const OTHER: &str = "other";

/// Turns an API key into a client's id, such as `key-3fa9c2d1e0`.
///
/// The hash is keyed with a secret of the database, so an id cannot be used to test guesses of a key.
#[derive(Clone)]
pub struct ClientHasher(Hmac<Sha256>);

impl ClientHasher {
    pub fn new(secret: &[u8]) -> Self {
        Self(Hmac::new_from_slice(secret).expect("HMAC takes a key of any length"))
    }

    pub fn client_of_key(&self, api_key: &[u8]) -> Label {
        let hash = self.0.clone().chain_update(api_key).finalize().into_bytes();
        let start = hash.iter().take(5).fold(0_u64, |start, byte| start << 8 | u64::from(*byte));
        format!("key-{start:010x}").into()
    }
}
