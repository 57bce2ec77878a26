//! Reads and writes times and time zones in the forms that people type.

use std::borrow::Cow;

use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

use super::BadQuery;
use crate::input::parse_duration;
use crate::signal::{Millis, UnixMs};

/// Read as seconds, this would be the year 5138. So a larger number is read as milliseconds.
const MIN_UNIX_MILLISECONDS: f64 = 1e11;

/// Reads RFC 3339, a date, a date and time in `zone`, Unix seconds, `now`, `now-6h`, `today` or `yesterday`.
///
/// An unescaped `+` in a URL arrives as a space, so a space is taken for one wherever one fits.
pub fn parse_time(text: &str, zone: &TimeZone, now: UnixMs) -> Result<UnixMs, BadQuery> {
    let typed = &*with_date_of_day(text.trim(), zone, now);
    let moment =
        relative_time(typed, now).or_else(|| unix_time(typed)).or_else(|| calendar_time(typed, zone));
    moment.filter(|moment| UnixMs::CALENDAR.contains(moment)).ok_or_else(|| {
        BadQuery(format!(
            "{text:?} is not a time; write one like 2026-03-01T14:30:00Z, 2026-03-01, 1772375400, yesterday or now-6h"
        ))
    })
}

/// Whether the time moves with the clock.
pub(super) fn is_relative(text: &str) -> bool {
    text.trim().to_lowercase().starts_with("now")
}

/// Replaces a leading `today` or `yesterday` with that day's date in `zone`. A time of day may follow it.
fn with_date_of_day<'a>(typed: &'a str, zone: &TimeZone, now: UnixMs) -> Cow<'a, str> {
    let (word, rest) = typed.split_once(' ').unwrap_or((typed, ""));
    let today = zone.to_datetime(now.timestamp()).date();
    let date = match word.to_lowercase().as_str() {
        "today" => Some(today),
        "yesterday" => today.yesterday().ok(),
        _ => None,
    };
    date.map_or(typed.into(), |date| format!("{date} {rest}").into())
}

fn relative_time(typed: &str, now: UnixMs) -> Option<UnixMs> {
    let lower = typed.to_lowercase();
    let shift = lower.strip_prefix("now")?.trim_start();
    if shift.is_empty() {
        return Some(now);
    }
    match shift.strip_prefix('-') {
        Some(span) => Some(now - parse_duration(span).ok()?),
        None => Some(now + parse_duration(shift.trim_start_matches('+')).ok()?),
    }
}

fn unix_time(typed: &str) -> Option<UnixMs> {
    let number = typed.parse().ok().filter(|number: &f64| number.is_finite())?;
    let seconds = if number < MIN_UNIX_MILLISECONDS { number } else { number / 1000.0 };
    Some(UnixMs(Millis::from_seconds_f64(seconds).0))
}

fn calendar_time(typed: &str, zone: &TimeZone) -> Option<UnixMs> {
    let tidy = tidy_calendar_time(typed);
    let pieces = Pieces::parse(&tidy).ok()?;
    let written = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let timestamp = match pieces.to_numeric_offset() {
        Some(offset) => offset.to_timestamp(written),
        None => pieces.to_time_zone().ok()?.as_ref().unwrap_or(zone).to_timestamp(written),
    };
    timestamp.ok().map(UnixMs::from)
}

/// Joins the words of `2026/03/01 9:30 UTC` or `2026-03-01T09:30:00 02:00` as ISO 8601 does.
fn tidy_calendar_time(typed: &str) -> String {
    let (date, rest) = typed.split_once(['T', 't', ' ']).unwrap_or((typed, ""));
    let mut tidy = date.replace('/', "-");
    let mut words = rest.split_whitespace();
    if let Some(time) = words.next() {
        tidy += if time.find(':') == Some(1) { "T0" } else { "T" };
        tidy += time;
    }
    for word in words {
        if word.starts_with(|first: char| first.is_ascii_digit()) {
            tidy.push('+');
        }
        tidy += if word.eq_ignore_ascii_case("utc") { "Z" } else { word };
    }
    tidy
}

/// Reads an IANA name, in any case. A space may stand for the `+` of `Etc/GMT+5` or for a `_`.
pub fn parse_zone(text: &str) -> Result<TimeZone, BadQuery> {
    let named = |space: &str| TimeZone::get(&text.trim().replace(' ', space)).ok();
    named("_").or_else(|| named("+")).ok_or_else(|| {
        BadQuery(format!("{text:?} is not a time zone; use an IANA name such as UTC or Europe/Paris"))
    })
}

/// Writes RFC 3339 with the zone's offset at that moment, which tells apart the two hours of a clock change.
pub fn format_time(moment: UnixMs, zone: &TimeZone) -> String {
    let timestamp = moment.timestamp();
    let offset = zone.to_offset(timestamp);
    // RFC 3339 cannot write the odd seconds in some offsets before 1972.
    if offset.is_zero() || offset.seconds() % 60 != 0 {
        timestamp.to_string()
    } else {
        timestamp.display_with_offset(offset).to_string()
    }
}
