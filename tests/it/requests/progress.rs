//! The tap's sign of progress, without which a busy engine is taken to have stalled.

use std::time::Duration;

use inferscope::requests::{Outcome, RequestReader, RequestRecord, Source};
use inferscope::signal::{Millis, UnixMs};
use inferscope::tap::Meter;

/// Whether the meter shows progress at each of these minutes after `start`.
fn progress_at<const N: usize>(meter: &Meter, start: UnixMs, minutes: [i64; N]) -> [bool; N] {
    minutes.map(|minute| meter.take(start + Millis::minutes(minute)).progress > 0)
}

#[test]
fn only_a_stream_with_tools_may_pause_and_only_for_ten_minutes() {
    for (body, may_pause) in [(r#"{"tools":[{"type":"function"}]}"#, true), (r#"{"tools":[]}"#, false)] {
        let mut reader = RequestReader::default();
        reader.read(body.as_bytes());
        let (meter, start) = (Meter::default(), UnixMs::now());
        let mut request = meter.begin(start);
        request.has_tools = reader.has_tools;
        meter.count_outputs(&mut request, 1, Duration::ZERO);
        assert_eq!(
            progress_at(&meter, start, [30, 31, 39, 41]),
            [true, may_pause, may_pause, false],
            "{body}"
        );
    }
}

#[test]
fn a_long_backlog_of_unstreamed_requests_shows_progress_while_they_complete() {
    let (meter, start) = (Meter::default(), UnixMs::now());
    let (mut first, _second) = (meter.begin(start), meter.begin(start));
    assert_eq!(progress_at(&meter, start, [9, 11]), [true, false]);
    meter.end(&mut first, Some(RequestRecord::new(start, Source::Tap, Outcome::Ok)));
    assert_eq!(progress_at(&meter, start, [30, 39, 41]), [true, true, false]);
}
