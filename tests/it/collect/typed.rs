//! URLs, durations, addresses and clocks, as pure functions.

use std::time::Duration;

use inferscope::collect::clock::Clocks;
use inferscope::config::{TargetOptions, add_arguments};
use inferscope::input::{TargetUrl, parse_duration};
use inferscope::net::{is_link_local, names_link_local_address};
use inferscope::signal::{Millis, UnixMs};

#[test]
fn a_url_is_taken_as_people_paste_it() {
    let databricks = "https://w.example.com/api/2.0/serving-endpoints/chat/metrics";
    for (pasted, expected) in [
        ("localhost:8000", "http://localhost:8000/metrics"),
        (":8000", "http://localhost:8000/metrics"),
        (" HTTP://LocalHost:8000/ \r\n", "http://localhost:8000/metrics"),
        ("\"http://h:8000/v1\"", "http://h:8000/metrics"),
        ("<http://h:8000/v1/>", "http://h:8000/metrics"),
        ("h:8000/v1/chat/completions", "http://h:8000/metrics"),
        ("h:8000/metrics/", "http://h:8000/metrics"),
        ("h:8000/docs#/default", "http://h:8000/metrics"),
        ("h:443", "https://h/metrics"),
        ("[::1]:8000", "http://[::1]:8000/metrics"),
        ("https://gateway/team/llama/v1", "https://gateway/team/llama/metrics"),
        ("h:8000/prometheus/metrics", "http://h:8000/prometheus/metrics"),
        ("https://node:10250/metrics/cadvisor", "https://node:10250/metrics/cadvisor"),
        ("http://me:secret@h:8000/?key=secret", "http://h:8000/metrics"),
        (databricks, databricks),
        ("w.example.com/serving-endpoints/chat/invocations", databricks),
        ("https://w.example.com/ml/endpoints/chat/overview?o=123", databricks),
    ] {
        assert_eq!(pasted.parse::<TargetUrl>().unwrap().to_string(), expected, "{pasted}");
    }
    for bad in ["", "ftp://h", "h:99999", "http://", "a b:8000"] {
        assert!(bad.parse::<TargetUrl>().is_err(), "{bad}");
    }
}

#[test]
fn an_argument_is_split_into_its_name_and_url() {
    for (argument, name, url) in [
        ("localhost:8000", "localhost:8000", "http://localhost:8000/metrics"),
        ("https://h/v1", "h:443", "https://h/metrics"),
        ("meta/llama 3=h:1", "meta/llama 3", "http://h:1/metrics"),
        ("=1+1=http://h:1", "=1+1", "http://h:1/metrics"),
        ("模型=h:1/metrics?model=a", "模型", "http://h:1/metrics?model=a"),
        ("h:1/metrics?model=a", "h:1", "http://h:1/metrics?model=a"),
        ("why?=h:1", "why?", "http://h:1/metrics"),
        ("llama@prod=h:1", "llama@prod", "http://h:1/metrics"),
        ("http://me:a=b@h:1", "h:1", "http://h:1/metrics"),
    ] {
        let mut endpoints = Vec::new();
        add_arguments(&mut endpoints, &[argument.to_owned()], &TargetOptions::default()).unwrap();
        assert_eq!(endpoints[0].name.as_str(), name);
        assert_eq!(endpoints[0].targets[0].url.metrics().as_str(), url);
    }
}

#[test]
fn one_name_joins_targets_and_one_url_is_one_target() {
    let arguments = ["a=h:1", "b=h:1", "a=h:2", "a=http://h:1/v1"].map(str::to_owned);
    let mut endpoints = Vec::new();
    add_arguments(&mut endpoints, &arguments, &TargetOptions::default()).unwrap();
    let sizes: Vec<_> =
        endpoints.iter().map(|endpoint| (endpoint.name.as_str(), endpoint.targets.len())).collect();
    assert_eq!(sizes, [("a", 2), ("b", 1)]);
}

#[test]
fn a_duration_is_taken_as_people_type_it() {
    for (typed, millis) in [
        ("5s", 5_000),
        ("5", 5_000),
        ("0.5", 500),
        ("250ms", 250),
        (" 10 M ", 600_000),
        ("10 minutes", 600_000),
        ("1h30m", 5_400_000),
        ("1h 30min", 5_400_000),
        ("1.5d", 129_600_000),
        ("2w", 1_209_600_000),
        ("2y", 63_072_000_000),
        ("PT15M", 900_000),
    ] {
        assert_eq!(parse_duration(typed).unwrap(), Millis(millis), "{typed}");
    }
    for bad in ["", "0", "0s", "-5s", "5 parsecs", "s", "1e400", "NaN"] {
        assert!(parse_duration(bad).is_err(), "{bad}");
    }
}

#[test]
fn link_local_addresses_are_known_in_every_spelling() {
    for refused in
        ["169.254.169.254", "169.254.0.1", "fe80::1", "febf::1", "::ffff:169.254.169.254", "fd00:ec2::254"]
    {
        assert!(is_link_local(refused.parse().unwrap()), "{refused}");
    }
    for allowed in ["127.0.0.1", "10.0.0.1", "169.253.255.255", "169.255.0.0", "::1", "fd00::1", "fec0::1"] {
        assert!(!is_link_local(allowed.parse().unwrap()), "{allowed}");
    }
    for spelling in ["2852039166", "0xa9fea9fe", "0251.0376.0251.0376", "[::ffff:a9fe:a9fe]"] {
        assert!(names_link_local_address(spelling.parse::<TargetUrl>().unwrap().metrics()), "{spelling}");
    }
}

#[test]
fn a_stepped_clock_is_told_from_a_sleeping_machine() {
    let start =
        Clocks { wall: UnixMs(1_000_000_000), monotonic: tokio::time::Instant::now(), uptime: Millis::HOUR };
    let after = |wall_s: i64, awake_s: u64, uptime_s: i64| Clocks {
        wall: start.wall + Millis::seconds(wall_s),
        monotonic: start.monotonic + Duration::from_secs(awake_s),
        uptime: start.uptime + Millis::seconds(uptime_s),
    };
    assert_eq!(after(5, 5, 6).stepped_since(&start), None);
    assert_eq!(after(605, 5, 604).stepped_since(&start), None);
    assert_eq!(after(605, 5, 5).stepped_since(&start), Some(Millis::seconds(600)));
    assert_eq!(after(-595, 5, 5).stepped_since(&start), Some(Millis::seconds(-600)));
    assert_eq!(after(4, 5, 5).stepped_since(&start), Some(Millis::seconds(-1)));
}
