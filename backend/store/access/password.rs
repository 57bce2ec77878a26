//! Passwords. Both functions take tens of milliseconds and 19 MiB, on purpose.

use anyhow::{Result, ensure};
use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier, phc};

pub const MIN_PASSWORD_CHARACTERS: usize = 8;
const MAX_PASSWORD_CHARACTERS: usize = 1000;

#[derive(Clone, sqlx::Type)]
#[sqlx(transparent)]
pub struct PasswordHash(String);

impl PasswordHash {
    pub fn new(password: &str) -> Result<Self> {
        let length = password.chars().count();
        ensure!(
            (MIN_PASSWORD_CHARACTERS..=MAX_PASSWORD_CHARACTERS).contains(&length),
            "a password has {MIN_PASSWORD_CHARACTERS} to {MAX_PASSWORD_CHARACTERS} characters, \
             and this one has {length}"
        );
        Ok(Self(Argon2::default().hash_password(password.as_bytes())?.to_string()))
    }

    /// Takes as long without a hash, so that the time does not tell which users exist.
    pub fn verify(stored: Option<&Self>, password: &str) -> bool {
        match stored.and_then(|hash| phc::PasswordHash::new(&hash.0).ok()) {
            Some(hash) => Argon2::default().verify_password(password.as_bytes(), &hash).is_ok(),
            None => {
                std::hint::black_box(Argon2::default().hash_password(password.as_bytes())).ok();
                false
            }
        }
    }
}
