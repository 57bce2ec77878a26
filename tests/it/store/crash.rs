//! `kill -9` at seeded random moments. `INFERSCOPE_TEST_KILLS` sets how many each test makes.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use inferscope::signal::{Millis, Signal};
use inferscope::store::{DATABASE_FILE, Open, Store};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use super::fixture::{Fixture, START, busy_minute, levels, sql, steps, total};
use crate::support::{MockEngine, Process, Server, eventually, inferscope, vllm_body};

const IS_SOUND: &str = "SELECT count(*) = 1 AND integrity_check = 'ok' FROM pragma_integrity_check";

/// Numbers that move as a server begins to fold, to pack, to combine and to expire. Most kills wait
/// for one of them, so that they reach every stage on a machine of any speed.
const STAGES: [&str; 4] = [
    "SELECT count(*) FROM journal WHERE endpoint = 1",
    "SELECT coalesce(max(packed_ms), 0) FROM targets WHERE endpoint = 1",
    "SELECT count(*) FROM stale WHERE endpoint = 1",
    "SELECT seen_ms FROM clock",
];

fn kills() -> i64 {
    std::env::var("INFERSCOPE_TEST_KILLS").map_or(8, |kills| kills.parse().unwrap())
}

fn serve(data: &Path) -> Command {
    let mut command = inferscope();
    command
        .arg("serve")
        .env("INFERSCOPE_DATA", data)
        .env("INFERSCOPE_LISTEN", "127.0.0.1:0")
        .stdout(Stdio::null());
    command
}

#[tokio::test]
async fn a_kill_during_migration_leaves_a_database_that_opens() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..kills() {
        let data = TempDir::new().unwrap();
        let mut process = Process::spawn(&mut serve(data.path()));
        while !data.path().join(DATABASE_FILE).exists() {
            assert!(process.child.try_wait().unwrap().is_none(), "{}", process.log());
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(Duration::from_micros(random.random_range(0..30_000)));
        drop(process);

        let store = Store::open(data.path(), Open::Writer).await.unwrap();
        store.ensure_endpoint("chat").await.unwrap();
        store.close().await;
        assert_eq!(sql(data.path(), IS_SOUND).await, 1);
        assert_eq!(sql(data.path(), "PRAGMA auto_vacuum").await, 2);
    }
}

/// Each server finds hours of two replicas in the journal, so it begins by folding, packing,
/// combining and expiring them, while it scrapes an engine.
#[tokio::test(flavor = "multi_thread")]
async fn kills_during_scraping_packing_and_retention_lose_and_repeat_nothing() {
    let mut random = StdRng::seed_from_u64(2);
    let mut past = Fixture::new().await;
    let (data, engine) = (past.folder.path().to_owned(), MockEngine::start(vllm_body(0, 1)).await);
    let config = data.join("config.toml");
    std::fs::write(&config, "[retention]\nscrapes = '3h'\nminutes = '12h'").unwrap();
    let start = || {
        let arguments = [&format!("live={}", engine.url()), "--interval", "100ms", "--config"];
        Server::from_command(serve(&data).args(arguments).arg(&config))
    };
    let wait_for = async |server: &Server, requests: u64| {
        let completed = async || {
            server
                .get("/api/v1/endpoints/live/summary?from=now-1d")
                .await
                .json::<serde_json::Value>()
                .await
                .unwrap()
        };
        eventually("the engine's total", async || {
            (completed().await["requests_completed"].as_f64() == Some(requests as f64)).then_some(())
        })
        .await;
    };
    wait_for(&start(), 0).await;

    let mut requests = 0;
    for kill in 0..kills() {
        for (name, shift) in [("one", 0), ("two", 5)] {
            let replica = past.replica(name).await;
            past.scrape(replica, START + Millis::hours(2 * kill), Millis::MINUTE, 120, |minute| {
                busy_minute(minute + shift)
            });
        }
        past.store.close().await;
        let stage = STAGES[kill as usize % STAGES.len()];
        let before = sql(&data, stage).await;
        let server = start();
        let mut add_requests = async |pause_ms| {
            requests += random.random_range(0..9);
            engine.set(200, vllm_body(requests, 1));
            tokio::time::sleep(Duration::from_millis(random.random_range(0..pause_ms))).await;
        };
        let deadline = Instant::now() + Duration::from_secs(120);
        while kill % 5 != 0 && sql(&data, stage).await == before {
            assert!(Instant::now() < deadline, "{stage} never changed: {}", server.process.log());
            add_requests(10).await;
        }
        add_requests(if kill % 3 == 0 { 200 } else { 20 }).await;
        drop(server);

        past.reopen().await;
        let hours = 2 * (kill + 1);
        let frame = past.read(&past.question(steps(START, Millis::HOUR, hours))).await;
        assert_eq!(total(&frame, Signal::OutputTokens), 2.0 * 3600.0 * hours as f64, "after kill {kill}");
        assert!(
            levels(&frame, Signal::Running)
                .iter()
                .all(|running| (running.mean(), running.highest) == (9.0, 13.0))
        );
    }
    past.store.compact().await.unwrap();
    let server = start();
    let expired = "SELECT count(*) FROM endpoints WHERE scrapes_from NOT NULL";
    eventually("retention", async || (past.sql(expired).await > 0).then_some(())).await;
    wait_for(&server, requests).await;
    engine.scraped().await;
    wait_for(&server, requests).await;
    assert_eq!(past.sql(IS_SOUND).await, 1);
}
