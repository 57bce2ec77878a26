//! A disk that takes no more.

use std::process::Command;

use inferscope::signal::{Append, History, Millis, Origin, Signal, Sink};
use tempfile::TempDir;

use super::fixture::{Fixture, START, busy_minute, levels, rates, series, steps, total};
use crate::support::{MockEngine, Server, eventually, inferscope, vllm_body};

#[tokio::test]
async fn a_backlog_stays_bounded_and_is_written_unaided_with_its_totals() {
    let fixture = Fixture::new().await;
    let replica = fixture.replica("replica").await;
    let whole = fixture.question(steps(START, Millis::days(30), 1));
    fixture.scrape(replica, START, Millis::MINUTE, 10, busy_minute);
    fixture.store.flush().await.unwrap();

    fixture
        .sql(
            "CREATE TRIGGER refuse BEFORE INSERT ON checkpoints BEGIN SELECT raise(ROLLBACK, 'no room'); END",
        )
        .await;
    fixture.store.append(Append {
        target: replica,
        intervals: Vec::new(),
        checkpoint: Some(vec![7]),
        facts: None,
    });
    for batch in 0..3 {
        fixture.scrape(
            replica,
            START + Millis::minutes(10 + batch * 3000),
            Millis::MINUTE,
            3000,
            busy_minute,
        );
        assert!(fixture.store.flush().await.is_err());
    }
    assert!(fixture.store.write_warning().unwrap().contains("cannot be stored"));
    assert_eq!(total(&fixture.store.read(&whole).await.unwrap(), Signal::OutputTokens), 600.0);
    let again = fixture.store.register("chat", "replica", "replica", Origin::Scraped).await.unwrap();
    assert_eq!(again.checkpoint, Some(vec![7]));

    fixture.sql("DROP TRIGGER refuse").await;
    eventually("writing to resume", async || fixture.store.write_warning().is_none().then_some(())).await;
    let frame = fixture.store.read(&whole).await.unwrap();
    assert_eq!(
        (total(&frame, Signal::OutputTokens), rates(&frame, Signal::OutputTokens)[0]),
        (9010.0 * 60.0, 1.0)
    );
    assert_eq!(levels(&frame, Signal::Running)[0].mean(), 4.5);
    let minutes = fixture.store.read(&fixture.question(steps(START, Millis::MINUTE, 9010))).await.unwrap();
    assert!(series(&minutes, Signal::OutputTokens).iter().flatten().count() <= 4010);
}

/// A limit on the size of files refuses the server's writes, as a full disk does.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Linux's prlimit"]
async fn pages_stay_up_with_a_warning_and_the_counts_catch_up() {
    let (data, engine) = (TempDir::new().unwrap(), MockEngine::start(vllm_body(0, 1)).await);
    let mut command = Command::new("sh");
    command.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"]).arg(inferscope().get_program());
    command
        .args(["serve", &format!("chat={}", engine.url()), "--interval", "200ms", "--data"])
        .arg(data.path());
    let server = Server::from_command(&mut command);
    let limit_files = |bytes: &str| {
        let arguments = [format!("--pid={}", server.process.child.id()), format!("--fsize={bytes}:")];
        assert!(Command::new("prlimit").args(arguments).status().unwrap().success());
    };
    let completed =
        async || server.json("/api/v1/endpoints/chat/summary").await["requests_completed"].as_f64();
    let warns = async || server.text("/endpoints/chat").await.contains("cannot be stored");
    engine.scraped().await;
    engine.set(200, vllm_body(5, 1));
    eventually("the first requests", async || (completed().await == Some(5.0)).then_some(())).await;

    limit_files("4096");
    eventually("the warning", async || warns().await.then_some(())).await;
    for (requests, started) in [(12, 1), (3, 2)] {
        engine.set(200, vllm_body(requests, started));
        engine.scraped().await;
    }
    assert_eq!(completed().await, Some(5.0));

    limit_files("unlimited");
    eventually("the counts", async || (completed().await == Some(12.0 + 3.0)).then_some(())).await;
    eventually("the warning to go", async || (!warns().await).then_some(())).await;
}
