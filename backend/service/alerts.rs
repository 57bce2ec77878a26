//! Where alerts go, and an endpoint's threshold rules and mutes.

use std::time::Duration;

use secrecy::SecretString;

use super::{EndpointReader, Service, ServiceError, ServiceResult, StoredPolicy};
use crate::alert::Receiver;
use crate::config::Source;
use crate::diagnose::{Alert, Mute, ReceiverKind, ThresholdRule};
use crate::net::names_link_local_address;
use crate::query::{Column, columns};
use crate::signal::{Millis, UnixMs};
pub use crate::store::diagnosis::StoredReceiver;

const MAX_RECEIVERS: usize = 100;
const MAX_MUTE: Millis = Millis::days(365);
/// A test alert is awaited a little longer than one delivery may take.
const TEST_TIMEOUT: Duration = Duration::from_secs(13);
const TEST_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How the first attempt to deliver a test alert ended.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TestResult {
    Delivered,
    Failed,
    /// The attempt had not ended when the wait did.
    Pending,
}

impl EndpointReader {
    /// Returns when the present mute ends, or `None` if the endpoint is not muted.
    pub async fn muted_until(&self, now: UnixMs) -> ServiceResult<Option<UnixMs>> {
        let mutes = self.app().store.active_policies::<Mute>(self.id).await?;
        let present = mutes.iter().filter(|mute| mute.during.contains(now) && self.may_see(now));
        Ok(present.map(|mute| mute.during.to).max())
    }
}

impl Service {
    pub async fn rules(&self, endpoint: &EndpointReader) -> ServiceResult<Vec<StoredPolicy<ThresholdRule>>> {
        Ok(self.app.store.policies(endpoint.id).await?)
    }

    /// Returns the rules of the endpoint that can never hold, because no target gives their column.
    pub async fn rules_without_data(&self, endpoint: &EndpointReader) -> ServiceResult<Vec<ThresholdRule>> {
        let targets = endpoint.targets().await?;
        let facts = targets.iter().map(|target| &*target.facts);
        let rules = self.rules(endpoint).await?.into_iter().map(|stored| stored.policy);
        Ok(rules.filter(|rule| !ThresholdRule::can_judge(&rule.column, facts.clone())).collect())
    }

    /// Returns the columns that a rule of the endpoint can be written on.
    pub async fn rule_columns(&self, endpoint: &EndpointReader) -> ServiceResult<Vec<&'static Column>> {
        let targets = endpoint.targets().await?;
        let facts = targets.iter().map(|target| &*target.facts);
        Ok(columns().iter().filter(|column| ThresholdRule::can_judge(column, facts.clone())).collect())
    }

    /// Returns the mutes that are not over yet.
    pub async fn mutes(
        &self,
        endpoint: &EndpointReader,
        now: UnixMs,
    ) -> ServiceResult<Vec<StoredPolicy<Mute>>> {
        let mut mutes = self.app.store.policies::<Mute>(endpoint.id).await?;
        mutes.retain(|stored| stored.policy.during.to > now);
        Ok(mutes)
    }

    /// Holds back the endpoint's new alerts for `length`, from `from` or else from now.
    pub async fn add_mute(
        &self,
        endpoint: &EndpointReader,
        from: Option<UnixMs>,
        length: Millis,
        reason: &str,
    ) -> ServiceResult<StoredPolicy<Mute>> {
        let now = UnixMs::now();
        let from = from.unwrap_or(now);
        if length > MAX_MUTE {
            return Err(ServiceError::invalid("a mute lasts a year at most; choose a shorter one"));
        }
        if from + length <= now {
            return Err(ServiceError::invalid("that mute is already over; choose a later start"));
        }
        let policy = Mute::new(from, from + length, reason).map_err(ServiceError::invalid)?;
        // Mutes that are over are removed, so that they do not count towards the limit.
        for stored in self.app.store.policies::<Mute>(endpoint.id).await? {
            if stored.policy.during.to < now - Millis::HOUR {
                self.app.store.remove_policy::<Mute>(endpoint.id, stored.id).await?;
            }
        }
        Ok(StoredPolicy { id: self.add_policy(endpoint, &policy).await?, from_config: false, policy })
    }

    pub async fn receivers(&self) -> ServiceResult<Vec<StoredReceiver>> {
        Ok(self.app.store.receivers().await?)
    }

    pub async fn add_receiver(
        &self,
        name: &str,
        kind: ReceiverKind,
        url: &SecretString,
    ) -> ServiceResult<()> {
        if self.receivers().await?.len() >= MAX_RECEIVERS {
            return Err(ServiceError::Invalid(format!(
                "there can be {MAX_RECEIVERS} receivers at most; remove one first"
            )));
        }
        let receiver = Receiver::new(name, kind, url, Source::Managed).map_err(ServiceError::invalid)?;
        if names_link_local_address(receiver.expose_url()) {
            return Err(ServiceError::invalid(
                "that address is link-local, where clouds keep their credentials; only the config file may name it",
            ));
        }
        if self.app.store.add_receiver(&receiver.name, kind, url).await? {
            return Ok(());
        }
        Err(ServiceError::Invalid(format!(
            "there is already a receiver named {:?}; choose another name",
            receiver.name
        )))
    }

    pub async fn remove_receiver(&self, id: i64) -> ServiceResult<()> {
        if self.app.store.remove_receiver(id).await? {
            return Ok(());
        }
        Err(ServiceError::NotFound(
            "there is no such receiver to remove; one from the config file is removed there".to_owned(),
        ))
    }

    /// Sends a test alert and waits for its first attempt. It takes the same queue as any other alert, so
    /// that it tests the whole path.
    pub async fn test_receiver(&self, id: i64) -> ServiceResult<TestResult> {
        self.app.store.queue_alert(id, &Alert::test(UnixMs::now())).await?;
        let attempt = async {
            loop {
                let receiver = self.receivers().await?.into_iter().find(|receiver| receiver.id == id);
                match receiver {
                    None => {
                        return Err(ServiceError::NotFound("there is no such receiver to test".to_owned()));
                    }
                    Some(receiver) if receiver.failure.is_some() => return Ok(TestResult::Failed),
                    Some(receiver) if receiver.queued == 0 => return Ok(TestResult::Delivered),
                    Some(_) => tokio::time::sleep(TEST_POLL_INTERVAL).await,
                }
            }
        };
        tokio::time::timeout(TEST_TIMEOUT, attempt).await.unwrap_or(Ok(TestResult::Pending))
    }
}
