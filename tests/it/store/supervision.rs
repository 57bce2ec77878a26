//! The supervisor of long-lived tasks, the retry policy, and the scrape period that intervals carry.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use inferscope::health::{self, METRICS};
use inferscope::retry::Backoff;
use inferscope::signal::{History, Interval, Millis, Signal, is_gap};
use tokio_util::task::AbortOnDropHandle;

use super::fixture::{Fixture, START, busy_minute, steps};
use crate::support::eventually;

#[tokio::test]
async fn a_task_that_panics_is_restarted_and_degrades_the_service() {
    static STARTS: AtomicU32 = AtomicU32::new(0);
    let is_reported = || health::reasons().iter().any(|reason| reason.summary.contains("flaky task"));
    let task = AbortOnDropHandle::new(tokio::spawn(health::supervise("flaky", || async {
        assert!(STARTS.fetch_add(1, Ordering::SeqCst) >= 2, "this panic is part of the test");
        std::future::pending::<()>().await;
    })));
    eventually("the third start", async || (STARTS.load(Ordering::SeqCst) == 3).then_some(())).await;
    assert!(is_reported());
    assert!(METRICS.encode().contains("inferscope_task_restarts_total{task=\"flaky\"} 2\n"));

    drop(task);
    eventually("the reason to go with its task", async || (!is_reported()).then_some(())).await;
}

#[test]
fn delays_double_up_to_their_limit_and_give_way_to_retry_after() {
    let seconds = Duration::from_secs;
    let mut backoff = Backoff::new(seconds(10), seconds(60));
    for (shortest, longest) in [(10, 12), (20, 24), (40, 48), (60, 60), (60, 60)] {
        assert!((seconds(shortest)..=seconds(longest)).contains(&backoff.next_delay(None)));
    }
    for (asked, waited) in [(0, 1), (7, 7), (86_400, 600)] {
        assert_eq!(backoff.next_delay(Some(seconds(asked))), seconds(waited));
    }
    backoff.reset();
    assert!(backoff.next_delay(None) <= seconds(12));
}

#[test]
fn a_gap_is_over_three_periods_and_over_twenty_seconds() {
    for (elapsed, period, expected) in [(20, 1, false), (21, 5, true), (180, 60, false), (181, 60, true)] {
        assert_eq!(is_gap(Millis::seconds(elapsed), Millis::seconds(period)), expected, "{elapsed} s");
    }
}

#[tokio::test]
async fn a_read_gives_the_period_that_the_intervals_stated_or_else_the_one_they_show() {
    for (stated, expected) in [(Some(Millis::seconds(30)), Millis::seconds(30)), (None, Millis::MINUTE)] {
        for replicas in [1, 3] {
            let fixture = Fixture::new().await;
            for number in 0..replicas {
                let interval = |minute| Interval {
                    period: stated,
                    ..Interval::new(START + Millis::minutes(minute), busy_minute(minute))
                };
                fixture.append(fixture.replica(&number.to_string()).await, (0..10).map(interval).collect());
            }
            fixture.store.compact().await.unwrap();
            let frame = fixture.read(&fixture.question(steps(START, Millis::MINUTE, 10))).await;
            assert_eq!(frame.groups[0].periods[&Signal::Running], expected);
            let extent = fixture.store.extent(fixture.endpoint).await.unwrap().unwrap();
            assert_eq!(extent.scrape_interval, expected);
        }
    }
}
