//! What all of a web server's requests share.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore, watch};
use tokio_util::task::TaskTracker;

use super::Settings;
use super::admission::Admission;
use super::repeated_forms::RepeatedForms;
use super::socket::MAX_SOCKETS;
use crate::service::Service;

pub struct Site {
    pub service: Service,
    pub settings: Settings,
    /// Only this machine can reach the server, so it needs no sign-in until a user exists.
    pub is_private: bool,
    /// This value changes whenever someone may have lost access.
    pub access_changes: watch::Sender<i64>,
    /// The hash of the key in the link that creates the first admin, while that link is valid.
    pub setup_key_hash: Mutex<Option<Vec<u8>>>,
    pub admission: Admission,
    pub repeated_forms: RepeatedForms,
    pub socket_slots: Arc<Semaphore>,
    /// The tasks of connections, WebSockets and changes. A shutdown waits for them.
    pub tasks: TaskTracker,
}

impl Site {
    pub fn new(service: Service, settings: Settings, address: SocketAddr) -> Self {
        let on_loopback = address.ip().to_canonical().is_loopback();
        let is_for_others =
            settings.is_behind_proxy() || settings.is_public() || service.oidc_issuer().is_some();
        Self {
            service,
            is_private: on_loopback && !is_for_others,
            settings,
            access_changes: watch::Sender::new(0),
            setup_key_hash: Mutex::new(None),
            admission: Admission::default(),
            repeated_forms: RepeatedForms::default(),
            socket_slots: Arc::new(Semaphore::new(MAX_SOCKETS)),
            tasks: TaskTracker::new(),
        }
    }
}
