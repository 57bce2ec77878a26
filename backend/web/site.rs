//! What all of a web server's requests share.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore, watch};
use tokio_util::task::TaskTracker;

use super::Settings;
use super::access::Passwords;
use super::socket::MAX_SOCKETS;
use crate::app::App;

pub struct Site {
    pub app: App,
    pub settings: Settings,
    /// Only this machine can reach the server, so it needs no sign-in until a user exists.
    pub is_private: bool,
    /// Changes whenever someone may have lost access.
    pub access_changes: watch::Sender<i64>,
    pub passwords: Passwords,
    /// Of the link that creates the first admin, while one is on offer.
    pub setup_key_hash: parking_lot::Mutex<Option<Vec<u8>>>,
    /// Held across a change that first reads what it then writes.
    pub admin_turn: Mutex<()>,
    pub socket_slots: Arc<Semaphore>,
    /// Connections and WebSockets, which a shutdown waits for.
    pub tasks: TaskTracker,
}

impl Site {
    pub fn new(app: App, settings: Settings, address: SocketAddr) -> Self {
        let on_loopback = address.ip().to_canonical().is_loopback();
        Self {
            app,
            is_private: on_loopback && !settings.is_behind_proxy() && !settings.is_public(),
            settings,
            access_changes: watch::Sender::new(0),
            passwords: Passwords::default(),
            setup_key_hash: parking_lot::Mutex::new(None),
            admin_turn: Mutex::new(()),
            socket_slots: Arc::new(Semaphore::new(MAX_SOCKETS)),
            tasks: TaskTracker::new(),
        }
    }
}
