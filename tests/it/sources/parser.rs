//! The text parser, against public suites, another parser and generated lines.

use std::collections::BTreeMap;

use inferscope::exposition::{self, Sample};
use proptest::prelude::*;

use super::watch::seeded;
use crate::support::{scrapes, shared};

type Plain = (String, BTreeMap<String, String>, f64);

fn plain(sample: &Sample<'_>) -> Plain {
    let labels = sample.labels.iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
    (sample.name.to_string(), labels.collect(), sample.measurement.value)
}

fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

#[test]
fn reads_every_form_of_line() {
    let check = |line: &str, name: &str, labels: &[(&str, &str)], value: f64, unix_ms: Option<i64>| {
        let sample = Sample::parse(line.as_bytes()).expect(line);
        assert_eq!(
            (&*sample.name, sample.labels.iter().collect::<Vec<_>>()),
            (name, labels.to_vec()),
            "{line}"
        );
        assert_eq!((sample.measurement.value, sample.measurement.unix_ms()), (value, unix_ms), "{line}");
    };
    check("vllm:a_total 1.5e+03", "vllm:a_total", &[], 1500.0, None);
    check("a{} +Inf", "a", &[], f64::INFINITY, None);
    check(
        "a { z = \"1\" , b=\"x,y=}#\", }\t-2  1790000040000",
        "a",
        &[("b", "x,y=}#"), ("z", "1")],
        -2.0,
        Some(1_790_000_040_000),
    );
    check(r#"a{b="\\\n\"\z"} 1 1790000040.25"#, "a", &[("b", "\\\n\"\\z")], 1.0, Some(1_790_000_040_250));
    check(r#"{"a.b","c.d"="é"} 1"#, "a.b", &[("c.d", "é")], 1.0, None);
    check(r#"a_bucket{le="1"} 3 # {id="} 9"} 0.5 12"#, "a_bucket", &[("le", "1")], 3.0, None);
    check(r#"a_total 3 # {id="x"} 0.5"#, "a_total", &[], 3.0, None);
}

#[test]
fn loses_only_the_bad_lines() {
    let bad = [
        "a",
        "a one",
        "a 1x",
        "a 1 2 3",
        "1a 1",
        "a{b} 1",
        "a{b=\"c} 1",
        "a{b=\"1\",b=\"2\"} 1",
        "a-b 1",
        "{} 1",
    ];
    let body = format!("\u{feff}first 1\r\n{}\n\n  # note\nlast 2", bad.join("\n"));
    let body = [b"a{b=\"\xff\"} 1\n", body.trim_start_matches('\u{feff}').as_bytes()].concat();
    let (good, errors): (Vec<_>, Vec<_>) = exposition::samples(&body).partition(Result::is_ok);
    let names: Vec<_> = good.into_iter().flatten().map(|sample| sample.name).collect();
    assert_eq!((names, errors.len()), (vec!["first".into(), "last".into()], bad.len() + 1));
}

#[test]
fn reads_back_whatever_is_written() {
    let labels = prop::collection::btree_map("[a-z_][a-z0-9_]{0,6}", r#"[ -~é\n\\"]{0,12}"#, 0..5);
    let lines = ("[a-z_:][a-z0-9_:]{0,12}", labels, prop::num::f64::NORMAL, "( 123)?( # \\{a=\"}\"\\} 1)?");
    let outcome = seeded(300).run(&lines, |(name, labels, value, tail)| {
        let pairs: Vec<_> =
            labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escape(text))).collect();
        let series = format!("{name}{{{}}}", pairs.join(","));
        let line = format!("{series} {value:e}{tail}");
        assert_eq!(exposition::split_series(line.as_bytes()).unwrap().0, series.as_bytes());
        assert_eq!(plain(&Sample::parse(line.as_bytes()).unwrap()), (name, labels, value));
        Ok(())
    });
    outcome.unwrap();
}

/// That crate drops names with a colon and misreads some label values, and it regroups histograms
/// unless their `# TYPE` lines are taken away.
fn assert_agrees_with_prometheus_parse(body: &str) -> usize {
    let readable = |line: &&str| {
        let sample = Sample::parse(line.as_bytes());
        sample.is_ok_and(|sample| {
            sample.labels.iter().all(|(_, value)| !value.contains([',', '=', '}', '"', '\\', '\n']))
                && !line.contains("{}")
        })
    };
    let body = body.replace("vllm:", "vllm_");
    let lines: Vec<_> = body.lines().filter(readable).collect();
    let theirs =
        prometheus_parse::Scrape::parse(lines.iter().map(|line| Ok((*line).to_owned()))).unwrap().samples;
    assert_eq!(theirs.len(), lines.len());
    for (line, theirs) in lines.iter().zip(theirs) {
        let prometheus_parse::Value::Untyped(value) = theirs.value else { panic!("{line}") };
        let (name, labels, ours) = plain(&Sample::parse(line.as_bytes()).unwrap());
        let their_labels = theirs.labels.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
        assert_eq!((name, labels, ours.to_string()), (theirs.metric, their_labels, value.to_string()));
    }
    lines.len()
}

#[test]
fn agrees_with_prometheus_parse_on_a_real_scrape() {
    assert!(assert_agrees_with_prometheus_parse(&scrapes("vllm-stall").pop().unwrap().body) > 400);
}

#[test]
#[ignore = "needs ../shared"]
fn reads_the_third_party_benchmark_inputs_of_prometheus() {
    let read =
        |name: &str| std::fs::read_to_string(shared("suites/prometheus-textparse").join(name)).unwrap();
    let parse = |name: &str| -> Vec<_> {
        exposition::samples(read(name).as_bytes())
            .map(|sample| format!("{:?}", plain(&sample.unwrap())))
            .collect()
    };
    assert_eq!(parse("alltypes.237mfs.prom.txt").len(), 1857);
    assert_eq!(parse("alltypes.237mfs.prom.txt"), parse("alltypes.237mfs.nometa.prom.txt"));
    assert_eq!((parse("alltypes.5mfs.om.txt").len(), parse("1histogram.om.txt").len()), (53, 42));
    assert!(assert_agrees_with_prometheus_parse(&read("alltypes.237mfs.prom.txt")) > 1800);
}

/// Holds a sample against its line's own text, since the suite gives verdicts only.
fn assert_is_read_from(line: &str, sample: &Sample<'_>) {
    let rest = line.strip_prefix(&*sample.name).expect(line);
    // An unknown escape keeps its backslash, so both spellings of one stand for the same text.
    let mut rest = rest.replace(r"\foo", r"\\foo").replace(r"\\\foo", r"\\foo").replace(r"\z", r"\\z");
    for (name, value) in sample.labels.iter() {
        let written = format!("{name}=\"{}\"", escape(value));
        assert!(rest.contains(&written), "{line}: {written}");
        rest = rest.replacen(&written, "", 1);
    }
    let value = rest.trim_start_matches(['{', ',', '}', ' ']).split(' ').next().unwrap();
    assert_eq!(value.parse::<f64>().expect(line).to_string(), sample.measurement.value.to_string());
}

#[test]
#[ignore = "needs ../shared"]
fn passes_the_third_party_openmetrics_suite() {
    let (mut valid, mut samples, mut invalid, mut rejected) = (0, 0, 0, 0);
    for case in std::fs::read_to_string(shared("suites/openmetrics/cases.jsonl")).unwrap().lines() {
        let case: serde_json::Value = serde_json::from_str(case).unwrap();
        let input = case["input"].as_str().unwrap();
        if case["should_parse"] == true {
            valid += 1;
            for line in exposition::sample_lines(input.as_bytes()) {
                let text = str::from_utf8(line).unwrap();
                assert_is_read_from(text, &Sample::parse(line).expect(text));
                samples += 1;
            }
        } else {
            invalid += 1;
            rejected += usize::from(exposition::samples(input.as_bytes()).any(|sample| sample.is_err()));
        }
    }
    println!("{rejected} of the {invalid} invalid cases have a line that is rejected");
    assert_eq!((valid, samples, invalid), (44, 157, 167));
}
