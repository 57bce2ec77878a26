//! The sign-ins that have been sent to the provider and have not come back yet.

use std::collections::VecDeque;

use openidconnect::{Nonce, PkceCodeVerifier};
use parking_lot::Mutex;

use crate::signal::{Millis, UnixMs};

pub const ATTEMPT_LIFETIME: Millis = Millis::minutes(15);
/// Anyone can begin a sign-in, so the oldest is dropped past this number.
const MAX_ATTEMPTS: usize = 5000;
/// A longer destination is replaced by the front page.
const MAX_DESTINATION_BYTES: usize = 4 << 10;

pub struct Attempt {
    /// The page that was asked for.
    pub destination: String,
    pub(super) state: String,
    /// The hash of a secret in a cookie of the browser that began the sign-in.
    pub(super) browser_hash: Vec<u8>,
    pub(super) nonce: Nonce,
    pub(super) verifier: PkceCodeVerifier,
    pub(super) expires: UnixMs,
}

#[derive(Default)]
pub struct Attempts(Mutex<VecDeque<Attempt>>);

impl Attempts {
    pub fn add(&self, mut attempt: Attempt, now: UnixMs) {
        if attempt.destination.len() > MAX_DESTINATION_BYTES {
            attempt.destination = "/".to_owned();
        }
        let mut attempts = self.0.lock();
        attempts.retain(|earlier| earlier.expires > now);
        if attempts.len() >= MAX_ATTEMPTS {
            attempts.pop_front();
        }
        attempts.push_back(attempt);
    }

    /// Returns an attempt at most once, and only to the browser that began it.
    pub fn take(&self, state: &str, browser_hash: &[u8], now: UnixMs) -> Option<Attempt> {
        let mut attempts = self.0.lock();
        let index = attempts
            .iter()
            .position(|attempt| attempt.browser_hash == browser_hash && attempt.state == state)?;
        attempts.remove(index).filter(|attempt| attempt.expires > now)
    }
}
