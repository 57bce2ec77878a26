//! Replicas on loopback that replay the real recording, each on a port of its own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use bytes::Bytes;
use inferscope::signal::UnixMs;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::traffic::replayed_bodies;

/// Replicas begin at this many different scrapes, which leaves each over 150 to replay.
const STARTING_POINTS: usize = 14;

/// The store first compacts its journal after 90 s, and then every 45 s. This window holds two such
/// rounds, so it costs what any later one does.
pub const WARM_UP: Duration = Duration::from_secs(52);
pub const MEASURED: Duration = Duration::from_secs(90);

pub struct Replica {
    pub address: SocketAddr,
    /// When it was scraped.
    pub scrapes: Arc<Mutex<Vec<UnixMs>>>,
}

pub struct Fleet {
    pub replicas: Vec<Replica>,
    _servers: JoinSet<std::io::Result<()>>,
}

impl Fleet {
    pub async fn start(size: usize) -> Result<Self> {
        let bodies: Arc<[Bytes]> = replayed_bodies()?.into_iter().map(Bytes::from).collect();
        let (mut replicas, mut servers) = (Vec::new(), JoinSet::new());
        for index in 0..size {
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            let replica = Replica { address: listener.local_addr()?, scrapes: Arc::default() };
            let (bodies, scrapes) = (bodies.clone(), replica.scrapes.clone());
            let metrics = get(async move || {
                let mut scrapes = scrapes.lock();
                let body = bodies[(index % STARTING_POINTS + scrapes.len()) % bodies.len()].clone();
                scrapes.push(UnixMs::now());
                ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], body)
            });
            servers.spawn(axum::serve(listener, Router::new().route("/metrics", metrics)).into_future());
            replicas.push(replica);
        }
        Ok(Self { replicas, _servers: servers })
    }

    pub fn scrapes(&self) -> usize {
        self.replicas.iter().map(|replica| replica.scrapes.lock().len()).sum()
    }

    pub async fn each_scraped(&self, times: usize) {
        while self.replicas.iter().any(|replica| replica.scrapes.lock().len() < times) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// For `inferscope serve`: endpoints `0`, `1`... of this many replicas each.
    pub fn arguments(&self, per_endpoint: usize, interval: &str) -> Vec<String> {
        let replicas = self.replicas.iter().enumerate();
        let targets =
            replicas.map(|(index, replica)| format!("{}=http://{}", index / per_endpoint, replica.address));
        targets.chain([format!("--interval={interval}")]).collect()
    }
}
