//! A loopback DNS server whose records a test sets.

use std::net::SocketAddr;
use std::sync::Arc;

use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::{RData, Record};
use parking_lot::Mutex;
use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

/// `None` while the server is failing.
type Zone = Option<Vec<(&'static str, RData)>>;

pub struct NameServer {
    pub address: SocketAddr,
    zone: Arc<Mutex<Zone>>,
    _task: AbortOnDropHandle<()>,
}

impl NameServer {
    pub async fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let (address, zone) = (socket.local_addr().unwrap(), Arc::new(Mutex::new(Some(Vec::new()))));
        let shared = zone.clone();
        let task = tokio::spawn(async move {
            let mut packet = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut packet).await {
                let reply = answer(&Message::from_vec(&packet[..length]).unwrap(), &shared.lock());
                socket.send_to(&reply.to_vec().unwrap(), client).await.unwrap();
            }
        });
        Self { address, zone, _task: AbortOnDropHandle::new(task) }
    }

    pub fn set(&self, zone: Zone) {
        *self.zone.lock() = zone;
    }
}

fn answer(question: &Message, zone: &Zone) -> Message {
    let query = &question.queries[0];
    let mut reply = Message::response(question.metadata.id, OpCode::Query);
    reply.add_query(query.clone());
    let named: Vec<_> = zone.iter().flatten().filter(|(name, _)| *name == query.name().to_ascii()).collect();
    reply.metadata.response_code = match zone {
        None => ResponseCode::ServFail,
        Some(_) if named.is_empty() => ResponseCode::NXDomain,
        Some(_) => ResponseCode::NoError,
    };
    for (_, data) in named.into_iter().filter(|(_, data)| data.record_type() == query.query_type()) {
        // A long time to live, which discovery must not wait out.
        reply.add_answer(Record::from_rdata(query.name().clone(), 3600, data.clone()));
    }
    reply
}
