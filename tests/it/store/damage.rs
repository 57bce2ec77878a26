//! Stored bytes that have gone bad.

use std::io::{Seek, SeekFrom, Write};

use inferscope::signal::{Frame, Millis, Signal};
use inferscope::store::DATABASE_FILE;

use super::fixture::{Fixture, START, busy_minute, key, level, series, steps, total};

async fn three_hours() -> Fixture {
    let fixture = Fixture::new().await;
    let with_bulk = |minute: i64| {
        let bulk = (0..30).map(|part| {
            (key(Signal::CustomGauge, "", &part.to_string()), level(((minute * 31 + part) as f64).sin()))
        });
        busy_minute(minute).into_iter().chain(bulk).collect()
    };
    fixture.scrape(fixture.replica("replica").await, START, Millis::MINUTE, 180, with_bulk);
    fixture.store.compact().await.unwrap();
    fixture
}

async fn in_steps_of(fixture: &Fixture, step: Millis) -> Frame {
    fixture.read(&fixture.question(steps(START, step, Millis::hours(4).0 / step.0))).await
}

async fn assert_only_the_first_hour_is_lost(fixture: &Fixture) {
    let fine = in_steps_of(fixture, Millis::seconds(30)).await;
    assert_eq!(total(&fine, Signal::OutputTokens), 2.0 * 3600.0);
    assert!(series(&fine, Signal::OutputTokens)[..120].iter().all(Option::is_none));
    assert!(fine.warnings[0].contains("2024-03-11T00:00:00Z to 2024-03-11T00:59:00Z"), "{:?}", fine.warnings);

    let coarse = in_steps_of(fixture, Millis::MINUTE).await;
    assert_eq!((total(&coarse, Signal::OutputTokens), coarse.warnings.len()), (3.0 * 3600.0, 0));
}

#[tokio::test]
async fn a_damaged_chunk_of_scrapes_costs_its_own_hour_at_its_own_resolution() {
    let fixture = three_hours().await;
    fixture
        .sql(
            "UPDATE chunks SET data = unhex(hex(substr(data, 1, 900)) || 'ffff' || hex(substr(data, 903)))
              WHERE width_ms = 0 AND start_ms = 1710115200000",
        )
        .await;
    assert_only_the_first_hour_is_lost(&fixture).await;

    // Packing a late scrape into that hour must not take what is left of it for the whole.
    fixture.scrape(fixture.replica("replica").await, START + Millis::SECOND, Millis::MINUTE, 1, busy_minute);
    fixture.store.compact().await.unwrap();
    assert_eq!(total(&in_steps_of(&fixture, Millis::HOUR).await, Signal::OutputTokens), 3.0 * 3600.0 + 60.0);
}

#[tokio::test]
async fn a_broken_page_within_a_chunk_costs_no_more() {
    let mut fixture = three_hours().await;
    let first_overflow = "SELECT (pageno - 1) * pgsize FROM dbstat WHERE name = 'chunks' AND pagetype = 'overflow' ORDER BY path";
    let offset = fixture.sql(first_overflow).await;
    fixture.store.close().await;
    let mut file =
        std::fs::File::options().write(true).open(fixture.folder.path().join(DATABASE_FILE)).unwrap();
    file.seek(SeekFrom::Start(offset as u64)).unwrap();
    file.write_all(&[0xff; 4096]).unwrap();
    drop(file);
    fixture.reopen().await;
    assert_only_the_first_hour_is_lost(&fixture).await;
}

#[tokio::test]
async fn a_damaged_coarse_chunk_is_made_up_from_finer_ones() {
    let fixture = three_hours().await;
    fixture.sql("UPDATE chunks SET data = x'00' WHERE width_ms = 3600000").await;
    let frame = in_steps_of(&fixture, Millis::HOUR).await;
    assert_eq!((total(&frame, Signal::OutputTokens), frame.warnings.len()), (3.0 * 3600.0, 0));

    fixture.scrape(
        fixture.replica("replica").await,
        START + Millis::hours(3),
        Millis::MINUTE,
        60,
        busy_minute,
    );
    fixture.store.compact().await.unwrap();
    assert_eq!(fixture.sql("SELECT count(*) FROM chunks WHERE data = x'00'").await, 0);
    assert_eq!(total(&in_steps_of(&fixture, Millis::HOUR).await, Signal::OutputTokens), 4.0 * 3600.0);
}

#[tokio::test]
async fn a_signal_that_this_release_does_not_know_is_passed_over() {
    let fixture = three_hours().await;
    let options =
        sqlx::sqlite::SqliteConnectOptions::new().filename(fixture.folder.path().join(DATABASE_FILE));
    let pool = sqlx::SqlitePool::connect_with(options).await.unwrap();
    let chunks: Vec<(i64, Vec<u8>)> =
        sqlx::query_as("SELECT rowid, data FROM chunks").fetch_all(&pool).await.unwrap();
    for (id, mut data) in chunks {
        let name = memchr::memmem::find(&data, b"running").unwrap();
        data[name..name + 7].copy_from_slice(b"jogging");
        data.truncate(data.len() - 4);
        data.extend(crc32fast::hash(&data).to_le_bytes());
        sqlx::query("UPDATE chunks SET data = ? WHERE rowid = ?")
            .bind(data)
            .bind(id)
            .execute(&pool)
            .await
            .unwrap();
    }
    let frame = in_steps_of(&fixture, Millis::HOUR).await;
    assert_eq!((total(&frame, Signal::OutputTokens), frame.warnings.len()), (3.0 * 3600.0, 0));
    assert!(series(&frame, Signal::Running).is_empty());
}
