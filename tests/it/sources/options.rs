//! Selectors, custom series and mappings.

use inferscope::dialect::ReadOptions;
use inferscope::signal::Signal::*;

use super::watch::{Watch, capture};

#[test]
fn a_selector_picks_an_endpoints_share_of_an_exporter() {
    let body = capture("dcgm-mig-k8s.constructed.prom");
    let power = |selector: &str| {
        let mut watch = Watch::configured(&format!("select = {{ {selector} }}"));
        let warning = watch.scrape(&body).warning;
        assert_eq!(warning.is_some(), watch.level(GpuPower).is_none());
        (watch.boards_and_devices().1, watch.level(GpuPower))
    };
    let uuid = Watch::of([&body])
        .tracker
        .facts()
        .gpus
        .keys()
        .find(|part| !part.contains('/'))
        .unwrap()
        .to_uppercase();
    for one_board in [
        "gpu = 1".to_owned(),
        "gpu = ['1']".to_owned(),
        format!("gpu = '{uuid}'"),
        format!("gpu = '{}'", &uuid[4..]),
    ] {
        assert_eq!(power(&one_board), (1, Some(688.25)), "{one_board}");
    }
    assert_eq!(power("pod = 'llm-b-0'"), (1, Some(412.5)));
    assert_eq!(power("pod = 'llm-*', namespace = 'inference', container = 'server'"), (3, Some(1100.75)));
    assert_eq!(power("pod = 'llm-a-0', gpu = 1"), (0, None));
}

#[test]
fn an_in_house_engine_is_read_through_mappings() {
    let mut watch = Watch::configured(
        "[[map]]\nsignal = 'ttft'\nmetric = 'inhouse_first_ms'\nscale = 0.001\n\
         [[map]]\nsignal = 'output_tokens'\nmetric = 'inhouse_tokens'\nlabels = { way = 'out' }\n\
         [[series]]\nname = 'drift'\nmetric = 'inhouse_drift'\nkind = 'gauge'\nunit = 'seconds'\n\
         [[series]]\nname = 'inhouse_tokens'\nkind = 'counter'\n",
    );
    for requests in [10, 14] {
        let body = format!(
            "inhouse_first_ms_bucket{{le=\"250\"}} {requests}\ninhouse_first_ms_count {requests}\ninhouse_first_ms_sum {requests}00\n\
             inhouse_tokens{{way=\"in\"}} {requests}00\ninhouse_tokens{{way=\"out\"}} {requests}0\ninhouse_drift -1.5\n"
        );
        assert_eq!(watch.scrape(&body).problem, None);
    }
    assert_eq!(watch.totals([Ttft, OutputTokens, CustomCounter]), [4.0, 40.0, 440.0]);
    let ttft = watch.distribution(Ttft);
    assert_eq!((ttft.mean(), ttft.buckets[0].high, watch.level(CustomGauge)), (Some(0.1), 0.25, Some(-1.5)));
    let facts = watch.tracker.facts();
    assert_eq!((facts.dialect.as_deref(), &*facts.custom_units["drift"]), (Some("custom"), "seconds"));
    assert!(watch.scrape("other 1\n").problem.unwrap().message.contains("spelling"));
}

#[test]
fn a_counter_added_to_the_config_starts_from_a_baseline() {
    let body =
        |count: u32| format!("vllm:generation_tokens_total {count}\nvllm:mm_cache_hits_total {count}\n");
    let mut watch = Watch::of([body(1000)]);
    watch.options =
        toml::from_str("series = [{ name = 'vllm:mm_cache_hits_total', kind = 'counter' }]").unwrap();
    watch.restart_service();
    watch.scrape(&body(1010));
    watch.scrape(&body(1015));
    assert_eq!(watch.totals([OutputTokens, CustomCounter]), [15.0, 5.0]);
}

#[test]
fn mistakes_in_the_options_are_explained() {
    for (keys, expected) in [
        ("map = [{ signal = 'tft', metric = 'a' }]", "choose from"),
        ("map = [{ signal = 'up', metric = 'a' }]", "choose from"),
        ("map = [{ signal = 'ttft', metric = 'a', scale = 0 }]", "above zero"),
        ("series = [{ name = '=1+1', kind = 'gauge' }]", "cannot name a column"),
        ("series = [{ name = 'a', kind = 'meter' }]", "`counter` or `gauge`"),
        ("select = { pods = true }", "a name, an index, or a list"),
        ("select = { node = 'a' }", "unknown field"),
    ] {
        let message = toml::from_str::<ReadOptions>(keys).unwrap_err().to_string();
        assert!(message.contains(expected), "{keys}: {message}");
    }
}
