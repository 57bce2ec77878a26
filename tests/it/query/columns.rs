//! What each column makes of constructed signals.

use inferscope::query::{Column, Group, Table};
use inferscope::signal::{self, CounterDelta, Frame, GaugeStats, Millis, Signal, UnixMs, Value};

use super::observed;

type Steps = Vec<Option<Value>>;

fn counts(increases: &[Option<f64>]) -> Steps {
    let count = |increase| Value::Counter(CounterDelta { increase, covered: Millis::seconds(10) });
    increases.iter().map(|increase| increase.map(count)).collect()
}

fn levels(readings: &[f64]) -> Steps {
    readings.iter().map(|reading| Some(Value::Gauge(GaugeStats::of(*reading)))).collect()
}

fn timings(observations: &[f64]) -> Option<Value> {
    Some(Value::Histogram(observed(&[0.5, 1.0, 4.0], observations)))
}

fn labelled_table(series: Vec<(Signal, &str, Steps)>) -> Table {
    let edges = (0..=series[0].2.len() as i64).map(|index| UnixMs(index * 10_000)).collect();
    let series = series.into_iter().map(|(signal, label, steps)| ((signal, label.into()), steps)).collect();
    let groups = vec![signal::Group { series, ..Default::default() }];
    Table::from_frame(edges, Millis::seconds(10), Frame { groups, warnings: Vec::new() })
}

fn table(series: Vec<(Signal, Steps)>) -> Table {
    labelled_table(series.into_iter().map(|(signal, steps)| (signal, "", steps)).collect())
}

fn values(group: &Group, name: &str) -> Vec<Option<f64>> {
    group.values(&Column::named(name).unwrap())
}

fn overall(group: &Group, name: &str) -> Option<f64> {
    group.overall(&Column::named(name).unwrap())
}

#[test]
fn what_was_not_measured_is_never_zero() {
    let group = &table(vec![
        (Signal::PromptTokens, counts(&[None, Some(0.0), Some(100.0), Some(300.0)])),
        (Signal::CachedTokens, counts(&[None, Some(0.0), Some(90.0), Some(30.0)])),
        (Signal::Ttft, vec![None, timings(&[]), timings(&[0.25]), timings(&[0.75])]),
    ])
    .groups[0];
    assert_eq!(values(group, "prompt_tokens_per_s"), [None, Some(0.0), Some(10.0), Some(30.0)]);
    assert_eq!(values(group, "cache_hit_ratio"), [None, None, Some(0.9), Some(0.1)]);
    assert_eq!(overall(group, "cache_hit_ratio"), Some(0.3), "a ratio of the totals");
    assert_eq!(values(group, "ttft_count"), [None, Some(0.0), Some(1.0), Some(1.0)]);
    assert_eq!(values(group, "TTFT_p95_s"), [None, None, Some(0.25), Some(0.75)]);
    assert_eq!(values(group, "ttft_p95_high_s"), [None, None, Some(0.5), Some(1.0)]);
    assert_eq!(values(group, "preemptions"), [None; 4]);
    assert_eq!(overall(group, "preemptions"), None);
}

#[test]
fn a_stand_in_is_used_only_where_the_real_thing_is_absent_throughout() {
    let mut series = vec![
        (Signal::ReportedOutputTokensPerS, levels(&[7.0, 9.0])),
        (Signal::ReportedCacheHitRatio, levels(&[0.5, 0.25])),
        (Signal::ReportedSpecAcceptedPerStep, levels(&[1.5, 2.5])),
        (Signal::ProcessCpuSeconds, counts(&[None, Some(15.0)])),
        (Signal::ProcessMemoryBytes, levels(&[100.0, 200.0])),
    ];
    let names =
        ["output_tokens_per_s", "cache_hit_ratio", "spec_accepted_per_step", "cpu_cores", "memory_bytes"];
    let old = &table(series.clone()).groups[0];
    assert_eq!(names.map(|name| values(old, name)[1]), [9.0, 0.25, 2.5, 1.5, 200.0].map(Some));
    assert_eq!(values(old, "output_tokens"), [None, None], "no count is made up from a gauge");

    let counters = [Signal::OutputTokens, Signal::PromptTokens, Signal::CachedTokens, Signal::SpecDrafts];
    series.extend(counters.map(|signal| (signal, counts(&[None, Some(40.0)]))));
    series.push((Signal::SpecAcceptedTokens, counts(&[None, Some(120.0)])));
    series.extend([Signal::CpuCores, Signal::MemoryBytes].map(|signal| (signal, levels(&[8.0, 8.0]))));
    let new = &table(series).groups[0];
    assert_eq!(names.map(|name| values(new, name)[1]), [4.0, 1.0, 3.0, 8.0, 8.0].map(Some));
    assert_eq!(values(new, "output_tokens_per_s")[0], None);
}

#[test]
fn the_two_kinds_of_inter_token_latency_are_never_merged() {
    let per_token = (Signal::ItlPerToken, vec![timings(&[0.25; 4])]);
    let alone = table(vec![per_token.clone()]);
    assert_eq!((overall(&alone.groups[0], "itl_count"), alone.warnings.len()), (Some(4.0), 0));

    let both = table(vec![per_token, (Signal::Itl, vec![timings(&[1.0])])]);
    assert_eq!(overall(&both.groups[0], "itl_mean_s"), Some(1.0));
    assert_eq!(overall(&both.groups[0], "itl_per_token_mean_s"), Some(0.25));
    assert!(both.warnings[0].contains("cannot be merged"));
}

#[test]
fn tokens_per_joule_custom_series_and_finish_reasons_are_columns() {
    let group = &labelled_table(vec![
        (Signal::OutputTokens, "", counts(&[Some(6000.0)])),
        (Signal::GpuPower, "", levels(&[300.0])),
        (Signal::FinishReasons, "length", counts(&[Some(3.0)])),
        (Signal::CustomCounter, "Swaps", counts(&[Some(50.0)])),
        (Signal::CustomGauge, "reads_per_s", levels(&[0.5])),
    ])
    .groups[0];
    let names = [
        "output_tokens_per_joule",
        "finished_length",
        "custom_Swaps",
        "custom_Swaps_per_s",
        "custom_reads_per_s",
    ];
    assert_eq!(names.map(|name| overall(group, name)), [2.0, 3.0, 50.0, 5.0, 0.5].map(Some));
}

#[test]
fn a_rolling_window_merges_the_steps_before_and_keeps_gaps() {
    let increases: Vec<Option<f64>> =
        (0..23).map(|step| (step % 7 != 3).then(|| f64::from(1 << step))).collect();
    let group = &table(vec![(Signal::OutputTokens, counts(&increases))]).groups[0];
    for window in [1, 2, 5, 23, 40] {
        let within = |step: usize| increases[(step + 1).saturating_sub(window)..=step].iter().flatten().sum();
        let expected: Vec<Option<f64>> = (0..23).map(|step| increases[step].map(|_| within(step))).collect();
        assert_eq!(values(&group.rolling(&[Signal::OutputTokens], window), "output_tokens"), expected);
    }
}

#[test]
fn a_window_widens_until_it_holds_twenty_but_not_past_a_twelfth_of_the_range() {
    let window = |requests: &dyn Fn(usize) -> usize| {
        let steps = (0..240).map(|step| timings(&vec![0.3; requests(step)])).collect();
        table(vec![(Signal::Ttft, steps)]).groups[0].window_for(Signal::Ttft)
    };
    assert_eq!(window(&|_| 25), 1);
    assert_eq!(window(&|_| 3), 7);
    assert_eq!(window(&|step| usize::from(step % 4 == 0)), 20);
    assert_eq!(window(&|step| if step < 200 { 0 } else { 10 }), 2, "an idle night widens nothing");
}
