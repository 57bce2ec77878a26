//! Times as they are typed, defaults, and where steps begin.

use anyhow::Result;
use async_trait::async_trait;
use inferscope::query::{Context, Params, Query, Table, format_time, parse_time, parse_zone};
use inferscope::signal::{EndpointId, Extent, Frame, History, Millis, Read, TimeRange, UnixMs};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::sync::watch;

fn at(text: &str) -> UnixMs {
    text.parse::<jiff::Timestamp>().unwrap().into()
}

fn context() -> Context {
    let extent = Extent {
        oldest: at("2025-01-01T00:00:00Z"),
        newest: at("2026-11-20T08:15:04.250Z"),
        scrape_interval: Millis(5_003),
        grid: Millis(1),
        coarse_before: Vec::new(),
    };
    Context { now: at("2026-12-01T12:00:07Z"), extent: Some(extent), live: true, limit: None }
}

fn resolve(query: &str, context: &Context) -> Query {
    Query::resolve(&Params::from_query(query), context).unwrap()
}

fn refusal(query: &str, context: &Context) -> String {
    Query::resolve(&Params::from_query(query), context).unwrap_err().to_string()
}

fn range(from: &str, to: &str) -> TimeRange {
    TimeRange::new(at(from), at(to))
}

struct Empty;

#[async_trait]
impl History for Empty {
    async fn read(&self, _: &Read) -> Result<Frame> {
        Ok(Frame::default())
    }

    async fn extent(&self, _: EndpointId) -> Result<Option<Extent>> {
        Ok(None)
    }

    fn changes(&self, _: EndpointId) -> watch::Receiver<()> {
        watch::channel(()).1
    }
}

fn edges(query: &Query) -> Vec<UnixMs> {
    let read = Table::read(&Empty, EndpointId(1), query, &[]);
    futures_util::FutureExt::now_or_never(read).unwrap().unwrap().edges
}

fn written_edges(query: &str) -> Vec<String> {
    let query = resolve(query, &context());
    edges(&query).into_iter().map(|edge| format_time(edge, &query.zone)).collect()
}

#[test]
fn one_moment_is_read_however_it_is_typed() {
    let (paris, now) = (parse_zone(" europe/paris ").unwrap(), at("2026-03-01T14:30:00Z"));
    for typed in [
        "2026-03-01T08:30:00Z",
        "2026-03-01t08:30:00.000z",
        "2026-03-01T10:30:00+02:00",
        "2026-03-01T10:30:00 02:00",
        "2026-03-01 10:30:00 +0200",
        "2026-03-01 10:30  02:00",
        "2026-03-01T03:30:00-05:00",
        "2026-03-01T17:30[Asia/Tokyo]",
        "2026-03-01 08:30 UTC",
        "2026-03-01T09:30",
        " 2026/03/01 9:30:00\n",
        "1772353800",
        "1772353800.0",
        "1772353800000",
        "now-6h",
        "NOW - 5h 60m",
    ] {
        assert_eq!(parse_time(typed, &paris, now), Ok(at("2026-03-01T08:30:00Z")), "{typed:?}");
    }
    assert_eq!(parse_time("2026-03-01", &paris, now), Ok(at("2026-02-28T23:00:00Z")));
    assert_eq!(parse_time("now 1h", &paris, now), Ok(at("2026-03-01T15:30:00Z")));
    assert_eq!(format_time(now, &parse_zone("Etc/GMT 5").unwrap()), "2026-03-01T09:30:00-05:00");
    for typed in
        ["", "noon", "2026-02-30", "now-", "now-x", "NaN", "1e300", "-9e18", "now-99999999y", "03/01/2026"]
    {
        assert!(parse_time(typed, &paris, now).is_err(), "{typed:?}");
    }
}

#[test]
fn the_default_is_the_last_hour_or_the_newest_stored_one() {
    let live = resolve("from=&to=&step=", &context());
    assert_eq!(live.range, range("2026-12-01T11:00:10Z", "2026-12-01T12:00:10Z"));
    assert_eq!((live.step, live.step_count()), (Millis::seconds(10), 360));

    let retired = Context { live: false, ..context() };
    assert_eq!(resolve("", &retired).range, range("2026-11-20T07:15:10Z", "2026-11-20T08:15:10Z"));
    assert_eq!(resolve("from=2026-11-20", &retired).range.to, at("2026-11-20T08:15:04.251Z"));
    assert_eq!(resolve("from=now-30d", &retired).range.to, retired.now);
    assert_eq!(resolve("to=2026-11-02", &retired).range.from, at("2026-11-01T23:00:00Z"));
}

#[test]
fn the_default_step_is_round_and_never_finer_than_the_data() {
    for (from, step) in
        [("1m", "5s"), ("1h", "15s"), ("24h", "5m"), ("7d", "30m"), ("30d", "3h"), ("2y", "3d")]
    {
        assert_eq!(resolve(&format!("from=now-{from}"), &context()).step.to_string(), step);
    }
}

#[test]
fn days_follow_the_zone_through_a_clock_change() {
    assert_eq!(
        written_edges("from=2026-10-24&to=2026-10-27&step=1d&tz=Europe/Paris"),
        ["24T00:00:00+02:00", "25T00:00:00+02:00", "26T00:00:00+01:00", "27T00:00:00+01:00"]
            .map(|end| format!("2026-10-{end}"))
    );
    // Santiago's clocks skip the first hour of 6 September.
    assert_eq!(
        written_edges("from=2026-09-05&to=2026-09-07&step=1d&tz=America/Santiago"),
        ["05T00:00:00-04:00", "06T01:00:00-03:00", "07T00:00:00-03:00"].map(|end| format!("2026-09-{end}"))
    );
    assert_eq!(written_edges("from=2026-12-02&to=2026-12-09&step=1w")[1], "2026-12-07T00:00:00Z", "a Monday");
}

#[test]
fn a_repeated_hour_has_steps_of_its_own_and_hours_are_the_zones() {
    assert_eq!(
        written_edges("from=2026-10-25T01:00&to=2026-10-25T03:00&step=1h&tz=Europe/Paris"),
        ["01:00:00+02:00", "02:00:00+02:00", "02:00:00+01:00", "03:00:00+01:00"]
            .map(|end| format!("2026-10-25T{end}"))
    );
    assert_eq!(
        written_edges("from=2026-10-25T01:20&to=2026-10-25T02:10&step=1h&tz=Asia/Kolkata"),
        ["01:20", "02:00", "02:10"].map(|time| format!("2026-10-25T{time}:00+05:30"))
    );
}

fn aged() -> Context {
    let mut context = context();
    context.extent.as_mut().unwrap().coarse_before =
        vec![(at("2026-09-01T00:00:00Z"), Millis::HOUR), (at("2026-11-01T00:00:00Z"), Millis::MINUTE)];
    context
}

#[test]
fn a_range_widens_to_coarse_data_and_says_so() {
    let old = resolve("from=2026-08-31T22:10:30Z&to=2026-09-01T01:10:30Z&step=10s", &aged());
    assert_eq!((old.range, old.step), (range("2026-08-31T22:00:00Z", "2026-09-01T01:11:00Z"), Millis::HOUR));
    assert!(
        old.warnings[0].contains("widened to 2026-08-31T22:00:00Z")
            && old.warnings[0].contains("step is widened to 1h")
    );

    let whole_minutes = resolve("from=2026-10-01T10:00:00Z&to=2026-10-01T10:20:00Z", &aged());
    assert_eq!((whole_minutes.step, whole_minutes.warnings.len()), (Millis::MINUTE, 0));

    let recent = resolve("from=2026-11-01T00:00:07Z&to=2026-11-01T00:00:30Z&step=2s", &aged());
    assert_eq!(
        (recent.range.length(), recent.step, recent.warnings.len()),
        (Millis(23_000), Millis(2_000), 0)
    );

    let mut young = aged();
    young.extent.as_mut().unwrap().oldest = at("2026-11-19T00:00:00Z");
    assert_eq!(
        resolve("from=2026-01-01&step=10s", &young).step,
        Millis::seconds(10),
        "nothing old is stored"
    );
}

#[test]
fn a_share_links_range_is_the_default_and_is_never_left() {
    let limit = range("2026-08-01T10:20:00Z", "2026-08-01T13:40:00Z");
    let shared = Context { limit: Some(limit), ..context() };
    assert_eq!(resolve("", &shared).range, limit);
    assert_eq!(resolve("from=0&to=now", &shared).range, limit);
    assert!(refusal("from=now-1h", &shared).contains("this link shows only"));

    let coarse = Context { limit: Some(limit), ..aged() };
    assert_eq!(resolve("", &coarse).range, range("2026-08-01T11:00:00Z", "2026-08-01T13:00:00Z"));
    assert!(refusal("to=2026-08-01T10:50:00Z", &coarse).contains("coarser"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn steps_tile_the_range_around_clock_changes(
        zone in prop::sample::select(&["Europe/Paris", "Australia/Lord_Howe", "America/Havana", "Asia/Kathmandu"]),
        change in prop::sample::select(&["03-08T05", "03-29T01", "04-04T15", "10-03T15", "10-25T01", "11-01T05"]),
        step in prop::sample::select(&["7m", "1h", "90m", "2h", "5h", "6h", "1d", "7d"]),
        (before, length) in (-7_200_000..20_000_000_i64, 1..100_000_000_i64),
    ) {
        let from = at(&format!("2026-{change}:00:00Z")) - Millis(before);
        let query = resolve(&format!("from={from}&to={}&step={step}&tz={zone}", from + Millis(length)), &context());
        let edges = edges(&query);
        prop_assert!(edges.is_sorted_by(|one, next| one < next));
        prop_assert_eq!((edges[0], edges[edges.len() - 1]), (from, from + Millis(length)));
        prop_assert_eq!(query.step_count(), edges.len() as u64 - 1);
        let whole = query.clone().whole_steps().range;
        prop_assert!(whole.from <= from && whole.to >= query.range.to);
    }

    #[test]
    fn any_range_gets_at_most_360_default_steps(from in -3e10..2e11, length in (0.0..25.0).prop_map(f64::exp)) {
        let query = Params::from_query(&format!("from={from}&to={}&tz=America/Havana", from + length));
        if let Ok(query) = Query::resolve(&query, &aged()) {
            prop_assert!((2..=361).contains(&edges(&query).len()));
        }
    }

    #[test]
    fn no_text_makes_it_panic(from in "(now)?[-+ 0-9:.TZé/e]{0,24}", step in "[0-9.]{0,20}[smhdyé]{0,2}") {
        let params = Params { from: Some(from), step: Some(step), ..Params::default() };
        if let Ok(query) = Query::resolve(&params, &aged()) {
            prop_assert!(query.step_count() > 0);
        }
    }
}
