//! Hashing and checking passwords, at a rate that makes guessing useless and cannot exhaust the server.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::Arc;

use anyhow::Context;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use tokio::sync::Semaphore;

use super::{ServiceError, ServiceResult};
use crate::store::access::{PasswordHash, User};

const MAX_TRIES_A_MINUTE_PER_NAME: NonZeroU32 = NonZeroU32::new(10).unwrap();
/// This limit is higher, because a whole office may share one address.
const MAX_TRIES_A_MINUTE_PER_CLIENT: NonZeroU32 = NonZeroU32::new(60).unwrap();
const MAX_CONCURRENT_HASHES: usize = 2;

pub struct Passwords {
    by_client: DefaultKeyedRateLimiter<IpAddr>,
    /// The name alone is not the key, because anyone could then lock a colleague out.
    by_client_and_name: DefaultKeyedRateLimiter<(IpAddr, u64)>,
    hashing: Arc<Semaphore>,
}

impl Default for Passwords {
    fn default() -> Self {
        Self {
            by_client: RateLimiter::keyed(Quota::per_minute(MAX_TRIES_A_MINUTE_PER_CLIENT)),
            by_client_and_name: RateLimiter::keyed(Quota::per_minute(MAX_TRIES_A_MINUTE_PER_NAME)),
            hashing: Arc::new(Semaphore::new(MAX_CONCURRENT_HASHES)),
        }
    }
}

impl Passwords {
    pub async fn hash(&self, password: String) -> ServiceResult<PasswordHash> {
        self.off_thread(move || PasswordHash::new(&password)).await?.map_err(ServiceError::invalid)
    }

    /// `user` is the one that `name` belongs to, if any.
    pub async fn verify(
        &self,
        client: IpAddr,
        name: &str,
        user: Option<&User>,
        password: String,
    ) -> ServiceResult<bool> {
        self.count_try(client, name)?;
        let stored = user.map(|user| user.password.clone());
        self.off_thread(move || PasswordHash::verify(stored.as_ref(), &password)).await
    }

    /// A sign-in through a provider counts too, since each one costs a request to the provider.
    pub fn count_client_try(&self, client: IpAddr) -> ServiceResult<()> {
        self.by_client.retain_recent();
        self.by_client.check_key(&network_of(client)).map_err(|_| too_many_tries())
    }

    fn count_try(&self, client: IpAddr, name: &str) -> ServiceResult<()> {
        self.count_client_try(client)?;
        self.by_client_and_name.retain_recent();
        let name = xxhash_rust::xxh3::xxh3_64(name.trim().to_ascii_lowercase().as_bytes());
        self.by_client_and_name.check_key(&(network_of(client), name)).map_err(|_| too_many_tries())
    }

    async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> ServiceResult<T> {
        let permit = self.hashing.clone().acquire_owned().await.context("hashing has stopped")?;
        // The work holds the permit, because it goes on even if its client hangs up.
        let (outcome, _) =
            tokio::task::spawn_blocking(|| (work(), permit)).await.context("hashing failed")?;
        Ok(outcome)
    }
}

fn too_many_tries() -> ServiceError {
    ServiceError::Busy("too many tries; wait a minute and try again".to_owned())
}

/// One IPv6 subscriber has a whole /64.
fn network_of(client: IpAddr) -> IpAddr {
    match client {
        IpAddr::V4(_) => client,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & !u128::from(u64::MAX)).into(),
    }
}
