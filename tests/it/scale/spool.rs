//! The writing side, against a loopback receiver that misbehaves as real stores do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::post;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use inferscope::remote::{Settings, Shard, Spool};
use inferscope::signal::*;
use inferscope::store::{Open, Retention, Store};
use parking_lot::Mutex;
use prost::Message;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::support::{MockEngine, eventually, run_err};

#[derive(Message)]
struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<TimeSeries>,
}

#[derive(Message)]
struct TimeSeries {
    /// A label and a map's entry are the same on the wire.
    #[prost(btree_map = "string, string", tag = "1")]
    labels: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
}

#[derive(Message)]
struct Sample {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(int64, tag = "2")]
    at: i64,
}

#[derive(Default)]
struct Received {
    /// Answered in place of taking a request.
    status: Option<u16>,
    oldest_taken: UnixMs,
    headers: HeaderMap,
    bodies: Vec<Bytes>,
    /// The samples of `inferscope_output_tokens_total`.
    tokens: Vec<(UnixMs, f64)>,
}

impl Received {
    fn take(&mut self, headers: HeaderMap, body: Bytes) -> (StatusCode, &'static str) {
        let request =
            WriteRequest::decode(&*snap::raw::Decoder::new().decompress_vec(&body).unwrap()).unwrap();
        self.headers = headers;
        self.bodies.push(body);
        if let Some(status) = self.status {
            return (StatusCode::from_u16(status).unwrap(), "");
        }
        if request
            .series
            .iter()
            .flat_map(|series| &series.samples)
            .any(|sample| sample.at < self.oldest_taken.0)
        {
            return (StatusCode::BAD_REQUEST, "out of bounds");
        }
        let tokens = request
            .series
            .iter()
            .filter(|series| series.labels["__name__"] == "inferscope_output_tokens_total");
        self.tokens.extend(
            tokens.flat_map(|series| &series.samples).map(|sample| (UnixMs(sample.at), sample.value)),
        );
        (StatusCode::NO_CONTENT, "")
    }
}

struct Rig {
    received: Arc<Mutex<Received>>,
    receiver: MockEngine,
    store: Store,
    _folder: TempDir,
}

impl Rig {
    async fn start(received: Received) -> Self {
        let received = Arc::new(Mutex::new(received));
        let shared = received.clone();
        let route = post(async move |headers: HeaderMap, body: Bytes| shared.lock().take(headers, body));
        let receiver = MockEngine::start_with(0, "", Router::new().route("/api/v1/write", route)).await;
        let folder = TempDir::new().unwrap();
        let store = Store::open(folder.path(), Open::Server(Retention::default())).await.unwrap();
        Self { received, receiver, store, _folder: folder }
    }

    async fn open(&self, more_settings: &str, shard: &str) -> (Arc<Spool>, Registration) {
        let settings: Settings =
            toml::from_str(&format!("url = ' {}/graph/ '\n{more_settings}", self.receiver.address)).unwrap();
        let spool = Spool::open(&settings, &self.store, shard.parse().unwrap(), &CancellationToken::new())
            .await
            .unwrap();
        let registration = spool.register("chat", "key", "replica", Origin::Scraped).await.unwrap();
        (spool, registration)
    }

    /// Checks that the samples rise from zero, in order, and gives the last.
    fn total(&self) -> f64 {
        let tokens = &self.received.lock().tokens;
        assert!(tokens[0].1 == 0.0 && tokens.is_sorted_by(|a, b| a.0 < b.0 && a.1 <= b.1), "{tokens:?}");
        tokens.last().unwrap().1
    }
}

/// Ten tokens, and `padding` bytes of something else.
async fn scrape(spool: &Spool, target: TargetId, at: UnixMs, padding: usize) {
    let values = vec![
        (
            SeriesKey::whole(Signal::OutputTokens),
            Value::Counter(CounterDelta { increase: 10.0, covered: Millis::SECOND }),
        ),
        (
            SeriesKey::with_part(Signal::CustomGauge, "x".repeat(padding).into()),
            Value::Gauge(GaugeStats::of(1.0)),
        ),
    ];
    let intervals = vec![Interval::new(at, values)];
    spool.append(Append { target, intervals, checkpoint: Some(at.0.to_string().into_bytes()), facts: None });
    spool.flush().await.unwrap();
}

#[tokio::test]
async fn an_unsettled_request_is_sent_again_unchanged_after_a_restart() {
    let rig = Rig::start(Received { status: Some(503), ..Received::default() }).await;
    let (spool, registration) = rig.open("user = 'reader'\npassword = 'pw'\ntenant = 'team-a'", "0/1").await;
    scrape(&spool, registration.target, UnixMs(1000), 1).await;
    let unsettled = eventually("a request", async || rig.received.lock().bodies.first().cloned()).await;
    assert_eq!(rig.received.lock().headers["authorization"], "Basic cmVhZGVyOnB3");
    assert_eq!(rig.received.lock().headers["x-scope-orgid"], "team-a");
    scrape(&spool, registration.target, UnixMs(2000), 1).await;
    spool.close().await;

    // A wrong password is no reason to drop anything either.
    *rig.received.lock() = Received { status: Some(401), ..Received::default() };
    let (spool, registration) = rig.open("token = 'sesame'", "0/1").await;
    assert_eq!(registration.checkpoint.as_deref(), Some(&b"2000"[..]));
    assert_eq!(
        eventually("a request", async || rig.received.lock().bodies.first().cloned()).await,
        unsettled
    );
    assert_eq!(rig.received.lock().headers["authorization"], "Bearer sesame");
    rig.received.lock().status = None;
    spool.sent().await.unwrap();
    assert_eq!(rig.total(), 20.0);
}

#[tokio::test]
async fn what_a_crashed_store_forgot_is_sent_again_even_by_a_restarted_collector() {
    for collector_restarts in [false, true] {
        let rig = Rig::start(Received::default()).await;
        let (mut spool, Registration { target, .. }) = rig.open("", "0/1").await;
        for at in [1000, 2000] {
            scrape(&spool, target, UnixMs(at), 1).await;
            spool.sent().await.unwrap();
        }

        *rig.received.lock() = Received { status: Some(503), ..Received::default() };
        scrape(&spool, target, UnixMs(3000), 1).await;
        eventually("a request", async || rig.received.lock().bodies.first().cloned()).await;
        if collector_restarts {
            spool.close().await;
            spool = rig.open("", "0/1").await.0;
        }
        rig.received.lock().status = None;
        spool.sent().await.unwrap();
        let totals: Vec<f64> = rig.received.lock().tokens.iter().map(|(_, total)| *total).collect();
        assert_eq!(totals, [0.0, 10.0, 20.0, 30.0], "collector restarts: {collector_restarts}");
    }
}

#[tokio::test]
async fn counts_that_are_too_old_for_the_store_arrive_under_the_present_time() {
    let now = UnixMs::now();
    let rig = Rig::start(Received { oldest_taken: now - Millis::HOUR, ..Received::default() }).await;
    let (spool, Registration { target, .. }) = rig.open("", "0/1").await;
    for hours in [3, 2, 0] {
        scrape(&spool, target, now - Millis::hours(hours), 1).await;
    }
    spool.sent().await.unwrap();
    assert_eq!(rig.total(), 30.0);
}

#[tokio::test]
async fn a_full_spool_loses_detail_and_keeps_every_count() {
    let rig = Rig::start(Received { status: Some(503), ..Received::default() }).await;
    let (spool, Registration { target, .. }) = rig.open("spool_mib = 1", "0/1").await;
    for second in 0..100 {
        scrape(&spool, target, UnixMs(1000) + Millis::seconds(second), 50_000).await;
    }
    rig.received.lock().status = None;
    spool.sent().await.unwrap();
    assert_eq!(rig.total(), 1000.0);
    let entries = rig.received.lock().tokens.len() - 1;
    assert!(entries * 50_000 <= 1 << 20, "{entries} entries were held");
}

#[tokio::test]
async fn a_target_that_moved_to_another_shard_starts_from_a_baseline_when_it_returns() {
    let rig = Rig::start(Received::default()).await;
    let (spool, Registration { target, .. }) = rig.open("", "0/1").await;
    scrape(&spool, target, UnixMs(1000), 1).await;
    spool.close().await;
    for shard in
        ["0/2", "1/2"].into_iter().filter(|shard| !shard.parse::<Shard>().unwrap().owns("chat", "key"))
    {
        rig.open("", shard).await.0.close().await;
    }
    assert_eq!(rig.open("", "0/1").await.1.checkpoint, None);
}

#[test]
fn shards_are_even_and_one_more_takes_only_its_own_share() {
    let owner = |key: &str, count: u32| {
        let owns = |index: &u32| format!("{index}/{count}").parse::<Shard>().unwrap().owns("chat", key);
        let [only] = (0..count).filter(owns).collect::<Vec<_>>()[..] else {
            panic!("{key} has no one owner")
        };
        only
    };
    let mut shares = [0; 4];
    for replica in 0..2000 {
        let key = format!("http://10.0.{}.{}:8000/metrics", replica / 250, replica % 250);
        let (before, after) = (owner(&key, 3), owner(&key, 4));
        assert!(after == before || after == 3);
        shares[after as usize] += 1;
    }
    assert!(shares.iter().all(|share| (400..600).contains(share)), "{shares:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partial_answer_of_a_cluster_is_not_taken_for_the_whole() {
    let partial = async || r#"{"status":"success","isPartial":true,"data":[]}"#;
    let store = crate::support::MockEngine::start_with(0, "", Router::new().fallback(partial)).await;
    let arguments = ["import", "chat", "--prometheus", &store.url(), "--match", "job=a", "--from", "now-1h"];
    assert!(run_err(TempDir::new().unwrap().path(), &arguments).contains("only part of the data"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_that_a_dying_node_cuts_short_is_repeated() {
    const HALF: &[u8] = br#"{"status":"success","da"#;
    const GZIP_HEADER: &[u8] = &[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
    let hangs_up = stream::iter([Ok(HALF), Err("the node died")]).then(async |piece| {
        tokio::time::sleep(Duration::from_millis(50)).await;
        piece
    });
    // A proxy may end the reply cleanly, with whatever it had received.
    let cut_short = [
        ([("content-encoding", "gzip")], GZIP_HEADER).into_response(),
        HALF.into_response(),
        Body::from_stream(hangs_up).into_response(),
    ];
    for first in cut_short {
        let first = Arc::new(Mutex::new(Some(first)));
        let then = (StatusCode::BAD_REQUEST, "asked again");
        let reply = async move || first.lock().take().unwrap_or_else(|| then.into_response());
        let store = MockEngine::start_with(0, "", Router::new().fallback(reply)).await;
        let arguments =
            ["import", "chat", "--prometheus", &store.url(), "--match", "job=a", "--from", "now-1h"];
        let message = run_err(TempDir::new().unwrap().path(), &arguments);
        assert!(message.contains("asked again"), "{message}");
    }
}

#[test]
fn mistakes_get_their_remedy_and_no_password_is_repeated() {
    let data = TempDir::new().unwrap();
    let cases = [
        ("collect localhost:1", "name the store"),
        ("collect --store localhost:1", "nothing to scrape"),
        ("collect localhost:1 --store localhost:1 --shard 2/2", "the last of 2 is 1/2"),
        ("collect localhost:1 --store localhost:1 --shard 0/0", "from 1 to 1024"),
        ("collect localhost:1 --store localhost:1 --shard one", "such as 0/2"),
        ("collect localhost:1 --store ftp://reader:sesame@localhost", "http:// or https://"),
        ("collect localhost:1 --store localhost:1 --store-token sesame --store-user reader", "not both"),
        ("import chat --prometheus localhost:1 --from now-1h", "--match"),
        ("import chat --prometheus localhost:1 --match job=a", "--from now-30d"),
        ("import chat --prometheus localhost:1 --match rate(a[1m]) --from now-1h", "not a series selector"),
        ("import chat --prometheus localhost:1 --match job=a --from now-1h --to now-2h", "must be before"),
        ("import chat --prometheus reader:sesame@localhost:1 --match job=a --from now-1h", "does not answer"),
    ];
    for (command, remedy) in cases {
        let message = run_err(
            data.path(),
            &command
                .replace("localhost:1", &format!("localhost:{}", crate::support::free_port()))
                .split(' ')
                .collect::<Vec<_>>(),
        );
        assert!(message.contains(remedy) && !message.contains("sesame"), "{command}: {message}");
    }
}
