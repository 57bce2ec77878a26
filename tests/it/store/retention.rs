//! What expires, and what must not.

use inferscope::signal::{History, Millis, Read, Signal, UnixMs};
use inferscope::store::{DATABASE_FILE, Retention};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::fixture::{Fixture, START, busy_minute, key, level, levels, series, steps, total};

const END: UnixMs = UnixMs(START.0 + Millis::days(3).0);

fn retention(table: &str) -> Retention {
    toml::from_str(table).unwrap()
}

/// Three days of busy minutes, each replica's peaks falling between the other's.
async fn three_days(replicas: i64) -> Fixture {
    let fixture = Fixture::new().await;
    for number in 0..replicas {
        let replica = fixture.replica(&format!("replica-{number}")).await;
        fixture.scrape(replica, START, Millis::MINUTE, 3 * 1440, |minute| busy_minute(minute + 5 * number));
    }
    fixture.store.compact().await.unwrap();
    fixture
}

async fn scrape_chunks(fixture: &Fixture) -> i64 {
    fixture.sql("SELECT count(*) FROM chunks WHERE width_ms = 0").await
}

#[tokio::test]
async fn coarse_tiers_give_the_same_counts_means_and_peaks() {
    for (replicas, peak) in [(1, 9.0), (2, 9.0 + 4.0)] {
        let fixture = three_days(replicas).await;
        fixture.store.apply_retention(&retention("scrapes = '6h'\nminutes = '1d'"), END).await.unwrap();

        let extent = fixture.store.extent(fixture.endpoint).await.unwrap().unwrap();
        let coarse = [(END - Millis::hours(25), Millis::HOUR), (END - Millis::hours(7), Millis::MINUTE)];
        assert_eq!(
            (extent.oldest, extent.scrape_interval, extent.coarse_before),
            (START, Millis::MINUTE, coarse.into())
        );
        assert_eq!(scrape_chunks(&fixture).await, if replicas == 1 { 7 } else { 21 });

        for (step, count) in [(Millis::HOUR, 72), (Millis::DAY, 3), (Millis::days(30), 1)] {
            let frame = fixture.read(&fixture.question(steps(START, step, count))).await;
            assert_eq!(total(&frame, Signal::OutputTokens), (replicas * 3 * 86_400) as f64);
            for running in levels(&frame, Signal::Running) {
                assert_eq!((running.mean(), running.highest), (4.5 * replicas as f64, peak));
            }
            assert!(frame.warnings.is_empty());
        }
    }
}

#[tokio::test]
async fn a_late_import_adds_to_tiers_whose_scrapes_have_gone_and_its_peaks_say_they_are_bounds() {
    let fixture = three_days(1).await;
    fixture.store.apply_retention(&retention("scrapes = '6h'"), END).await.unwrap();
    let late = fixture.replica("late").await;
    fixture.scrape(late, START, Millis::MINUTE, 60, |minute| busy_minute(minute + 5));
    fixture.store.compact().await.unwrap();

    let frame = fixture.read(&fixture.question(steps(START, Millis::HOUR, 72))).await;
    assert_eq!(total(&frame, Signal::OutputTokens), 3.0 * 86_400.0 + 3600.0);
    let running = levels(&frame, Signal::Running);
    assert_eq!([running[0].mean(), running[0].highest, running[1].highest], [9.0, 18.0, 9.0]);
    assert!(frame.warnings[0].contains("upper bounds"), "{:?}", frame.warnings);
}

#[tokio::test]
async fn an_endpoint_that_has_stopped_keeps_its_last_days_and_loses_the_rest() {
    let fixture = three_days(1).await;
    fixture.store.apply_retention(&retention("hours = '1d'"), END + Millis::days(200)).await.unwrap();
    let frame = fixture.read(&fixture.question(steps(START, Millis::DAY, 3))).await;
    let kept: Vec<_> = series(&frame, Signal::OutputTokens).iter().map(Option::is_some).collect();
    assert_eq!(kept, [false, true, true]);
    assert_eq!(fixture.store.status().await.unwrap().oldest, Some(START + Millis::DAY));
}

#[tokio::test]
async fn one_far_future_time_deletes_nothing() {
    let fixture = three_days(1).await;
    let replica = fixture.replica("replica-0").await;
    fixture.scrape(replica, START + Millis::days(36_500), Millis::MINUTE, 1, busy_minute);
    fixture.store.compact().await.unwrap();
    fixture.store.apply_retention(&Retention::default(), END + Millis::days(200)).await.unwrap();
    assert_eq!(scrape_chunks(&fixture).await, 72 + 1);
    assert_eq!(fixture.store.extent(fixture.endpoint).await.unwrap().unwrap().coarse_before, []);
}

#[tokio::test]
async fn a_jump_of_the_clock_pauses_deletion_even_across_a_restart() {
    let mut fixture = three_days(1).await;
    let keep = retention("hours = '5d'");
    fixture.store.apply_retention(&keep, END).await.unwrap();

    let wrong = END + Millis::days(3650);
    fixture.scrape(fixture.replica("replica-0").await, wrong, Millis::MINUTE, 10, busy_minute);
    fixture.store.compact().await.unwrap();
    for hours in [1, 20, 40] {
        fixture.reopen().await;
        fixture.store.apply_retention(&keep, wrong + Millis::hours(hours)).await.unwrap();
        assert_eq!(scrape_chunks(&fixture).await, 72 + 1);
    }
    assert!(fixture.store.status().await.unwrap().deletion_paused_until.is_some());

    // Set right, the clock is trusted again within a month.
    for day in 0..=31 {
        fixture.store.apply_retention(&retention("scrapes = '1d'"), END + Millis::days(day)).await.unwrap();
    }
    assert_eq!(scrape_chunks(&fixture).await, 25 + 1);
}

#[tokio::test]
async fn the_cap_drops_the_oldest_scrapes_first_and_the_file_shrinks() {
    let mut fixture = Fixture::new().await;
    let random = std::cell::RefCell::new(StdRng::seed_from_u64(1));
    let noise = |_| {
        (0..20)
            .map(|part| {
                (key(Signal::CustomGauge, "", &part.to_string()), level(random.borrow_mut().random()))
            })
            .collect()
    };
    fixture.scrape(fixture.replica("replica").await, START, Millis::seconds(5), 12 * 720, noise);
    fixture.store.compact().await.unwrap();
    fixture.reopen().await;
    let file = fixture.folder.path().join(DATABASE_FILE);
    assert!(file.metadata().unwrap().len() > 1_400_000);

    fixture.store.apply_retention(&retention("max_size = '1 MB'"), END).await.unwrap();
    fixture.reopen().await;
    assert!(file.metadata().unwrap().len() <= 1_000_000);
    assert!((2..12).contains(&scrape_chunks(&fixture).await));
    let frame = fixture
        .read(&Read {
            signals: vec![Signal::CustomGauge],
            ..fixture.question(steps(START, Millis::MINUTE, 720))
        })
        .await;
    assert_eq!(frame.groups[0].series.len(), 20);
    assert!(
        frame.groups[0].series.values().flatten().all(|minute| minute
            .as_ref()
            .unwrap()
            .as_gauge()
            .unwrap()
            .readings
            == 12)
    );
}

#[tokio::test]
async fn growth_is_told_from_the_sizes_of_the_last_day() {
    let fixture = Fixture::new().await;
    fixture.store.apply_retention(&Retention::default(), START).await.unwrap();
    assert_eq!(fixture.store.status().await.unwrap().growth_bytes_per_day, None);
    let before = fixture.sql("PRAGMA page_count").await;
    fixture.scrape(fixture.replica("replica").await, START, Millis::SECOND, 1000, busy_minute);
    fixture.read(&fixture.question(Vec::new())).await;
    fixture.store.apply_retention(&Retention::default(), START + Millis::hours(6)).await.unwrap();
    let grown = (fixture.sql("PRAGMA page_count").await - before) * fixture.sql("PRAGMA page_size").await;
    assert!(grown > 0);
    assert_eq!(fixture.store.status().await.unwrap().growth_bytes_per_day, Some(4.0 * grown as f64));
}

#[test]
fn defaults_give_way_to_what_was_written_and_contradictions_are_refused() {
    let days = |table| {
        let Retention { scrapes, minutes, hours, .. } = retention(table);
        [scrapes, minutes, hours].map(|kept| kept.0.0 / Millis::DAY.0)
    };
    assert_eq!(days(""), [14, 90, 730]);
    assert_eq!(days("hours = '7d'"), [7, 7, 7]);
    assert_eq!(days("scrapes = '180d'"), [180, 180, 730]);
    assert_eq!(retention("max_size = '1.5 GiB'").max_size_bytes(), 3 << 29);
    for (table, complaint) in [
        ("scrapes = '9d'\nhours = '2d'", "no longer than"),
        ("max_size = 10", "holds nothing"),
        ("days = '2d'", "unknown field"),
    ] {
        let error = toml::from_str::<Retention>(table).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
