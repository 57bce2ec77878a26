//! Charts from numbers, with no server.

use inferscope::chart::{Certainty, Chart, Colour, Line, Mark, SECTIONS, Scale, Shape};
use inferscope::query::parse_zone;
use inferscope::signal::{Millis, UnixMs};
use inferscope::text::Unit;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::fixture::{pieces, texts};

fn chart(from: &str, step: Millis, zone: &str, unit: Unit, values: Vec<Option<f64>>) -> Chart {
    let from = UnixMs::from(from.parse::<jiff::Timestamp>().unwrap());
    let edges: Vec<UnixMs> = (0..=values.len() as i64).map(|index| from + step * index).collect();
    let mut chart = Chart::over_time(&edges, parse_zone(zone).unwrap(), unit);
    chart.lines.push(Line::new("line", Colour::Indigo, values));
    chart
}

fn by_minute(unit: Unit, values: &[Option<f64>]) -> Chart {
    chart("2026-03-01T10:00:00Z", Millis::MINUTE, "UTC", unit, values.to_vec())
}

fn svg(chart: &Chart) -> String {
    chart.to_svg_file("title", "subtitle", None).unwrap()
}

/// The labels of the y axis, or with `along` those of the x axis.
fn ticks(chart: &Chart, class: &str) -> Vec<String> {
    let svg = svg(chart);
    let document = roxmltree::Document::parse(&svg).unwrap();
    let axis = document.descendants().find(|node| node.attribute("class") == Some(class)).unwrap();
    axis.children().filter_map(|tick| tick.text()).map(str::to_owned).collect()
}

#[test]
fn numbers_read_as_people_write_them() {
    for (unit, value, expected) in [
        (Unit::Seconds, 0.25, "250 ms"),
        (Unit::Seconds, 0.99996, "1 s"),
        (Unit::Seconds, 0.000_012_3, "0.012 ms"),
        (Unit::Seconds, 75.0, "75 s"),
        (Unit::Seconds, 600.0, "10 min"),
        (Unit::TokensPerSecond, 1200.0, "1.2k tok/s"),
        (Unit::Count, 999_999.0, "1M"),
        (Unit::Count, 0.0043, "< 0.1"),
        (Unit::Seconds, 200.0, "3.33 min"),
        (Unit::Ratio, 0.636, "63.6%"),
        (Unit::Ratio, 0.0, "0%"),
        (Unit::Bytes, 80.0 * 1024.0 * 1024.0 * 1024.0, "80 GiB"),
        (Unit::Bytes, 1024.0 * 1024.0 * 1024.0, "1 GiB"),
        (Unit::Megahertz, 1980.0, "1.98 GHz"),
        (Unit::Number, -0.3, "-0.3"),
    ] {
        assert_eq!(unit.format(value), expected);
    }
}

#[test]
fn axes_start_at_zero_and_have_round_ticks() {
    let of = |unit, highest: f64| ticks(&by_minute(unit, &[Some(highest * 0.9), Some(highest)]), "ticks");
    assert_eq!(of(Unit::Seconds, 0.93), ["0", "250 ms", "500 ms", "750 ms", "1 s"]);
    assert_eq!(of(Unit::Ratio, 0.03), ["0", "25%", "50%", "75%", "100%"]);
    assert_eq!(of(Unit::Count, 2.0), ["0", "1", "2"]);
    assert_eq!(of(Unit::Bytes, 7.5 * 1024.0 * 1024.0), ["0", "2 MiB", "4 MiB", "6 MiB", "8 MiB"]);
    let mut log = by_minute(Unit::Seconds, &[Some(0.002), Some(0.0), Some(40.0)]);
    log.scale = Scale::Log;
    assert_eq!(ticks(&log, "ticks"), ["1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s"]);
}

#[test]
fn one_spike_does_not_flatten_a_latency_chart() {
    let mut values = [Some(0.1); 20];
    let mut steady = by_minute(Unit::Seconds, &values);
    steady.fit_scale();
    assert_eq!((steady.scale, steady.scale_remark()), (Scale::Linear, None));

    values[7] = Some(150.0);
    let mut lines = by_minute(Unit::Seconds, &values);
    lines.fit_scale();
    assert_eq!(lines.scale_remark().unwrap(), "logarithmic scale");
    assert_eq!(ticks(&lines, "ticks"), ["100 ms", "1 s", "10 s", "100 s", "10 min"]);

    let mut stacked = by_minute(Unit::Seconds, &values);
    stacked.shape = Shape::Stacked;
    stacked.fit_scale();
    assert_eq!(stacked.scale_remark().unwrap(), "the peak of 2.5 min is cut off");
    assert_eq!(ticks(&stacked, "ticks"), ["0", "100 ms", "200 ms", "300 ms"]);
}

#[test]
fn a_percentile_past_the_last_bucket_reads_as_over_its_edge() {
    let mut chart = by_minute(Unit::Seconds, &[Some(1.0), Some(200.0)]);
    let (lows, highs) = (vec![Some(0.5), Some(60.0)], vec![Some(2.0), None]);
    chart.lines[0].certainty = Some(Certainty { lows, highs, ..Certainty::default() });
    assert!(texts(&svg(&chart)).contains(&"line  over 60 s".to_owned()));
}

#[test]
fn time_ticks_follow_the_zone_through_a_clock_change() {
    let of = |from, steps, zone| {
        ticks(&chart(from, Millis::HOUR, zone, Unit::Count, vec![None; steps]), "ticks along")
    };
    // Paris goes from 03:00 back to 02:00 at 01:00 UTC that day.
    assert_eq!(of("2026-10-24T23:00:00Z", 5, "Europe/Paris"), ["01:00", "02:00", "02:00", "03:00", "04:00"]);
    assert_eq!(
        of("2026-03-01T16:00:00Z", 5, "Asia/Kathmandu"),
        ["22:00", "23:00", "Mar 2", "01:00", "02:00"]
    );
    assert_eq!(of("2026-10-23T00:00:00Z", 96, "Europe/Paris"), ["Oct 24", "Oct 25", "Oct 26"]);
}

#[test]
fn a_gap_breaks_the_line_and_a_lone_point_is_a_dot() {
    let svg = svg(&by_minute(
        Unit::Count,
        &[Some(1.0), Some(2.0), None, Some(3.0), Some(f64::NAN), Some(1.0), Some(0.0)],
    ));
    assert_eq!((pieces(&svg, "line"), pieces(&svg, "dots")), (2, 1));
}

#[test]
fn a_percentile_from_few_requests_is_faint() {
    let mut chart = by_minute(Unit::Seconds, &[Some(1.0); 5]);
    chart.lines[0].certainty =
        Some(Certainty { counts: vec![20, 20, 19, 20, 20], needs: 20, ..Certainty::default() });
    let svg = svg(&chart);
    assert_eq!((pieces(&svg, "line"), pieces(&svg, "line thin")), (2, 1));
}

#[test]
fn every_panel_has_a_name_of_its_own_that_the_manual_lists() {
    let manual = include_str!("../../../docs/investigating.md");
    let mut seen = std::collections::BTreeSet::new();
    for panel in SECTIONS.iter().flat_map(|section| &section.panels) {
        assert!(seen.insert(&panel.id), "{} is used twice", panel.id);
        assert!(manual.contains(&format!("`{}`", panel.id)), "docs/investigating.md leaves out {}", panel.id);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_numbers_and_any_text_give_a_small_well_formed_file(
        values in prop::collection::vec(prop::option::of(prop::num::f64::ANY), 0..6),
        label in r#"[<>&"'\x00-\x1f\u{fffe}é模a ]{0,12}"#,
        unit in prop::sample::select(vec![Unit::Seconds, Unit::Ratio, Unit::Count, Unit::Bytes, Unit::Number]),
        shape in prop::sample::select(vec![Shape::Lines, Shape::Stacked, Shape::Bars]),
        scale in prop::sample::select(vec![Scale::Linear, Scale::Log]),
        step_power in 0..44_u32,
    ) {
        let mut chart = chart("2026-03-01T10:00:00Z", Millis(1 << step_power), "Pacific/Apia", unit, values.clone());
        (chart.shape, chart.scale) = (shape, scale);
        chart.lines.push(Line::new(&label, Colour::Teal, values));
        chart.marks.push(Mark::new(super::fixture::START_MS as f64, &label));
        let svg = chart.to_svg_file(&label, &label, Some(&label)).unwrap();
        prop_assert!(svg.len() < 12_000, "{} bytes", svg.len());
        prop_assert!(!texts(&svg).is_empty() && !svg.contains("NaN"), "{svg}");
    }
}
