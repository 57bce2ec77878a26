//! Rules, objectives and receivers as people type them.

use inferscope::diagnose::ThresholdRule;
use inferscope::diagnose::attainment::percent_beside_target;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use crate::support::{Server, recording_path, run_err, run_ok};

#[test]
fn a_rule_is_read_however_it_is_spelt() {
    let spellings = [
        ("ttft_p95_s > 2 for 5m", "ttft_p95_s > 2 for 5m"),
        ("  ttft_p95_s>2000ms FOR 5 minutes ", "ttft_p95_s > 2 for 5m"),
        ("kv_cache_usage ≥ 90%", "kv_cache_usage >= 0.9 for 1m"),
        ("replicas<=1 for 90s", "replicas <= 1 for 90s"),
    ];
    for (typed, meant) in spellings {
        assert_eq!(typed.parse::<ThresholdRule>().unwrap().to_string(), meant);
    }
    let mistakes = [
        ("ttft > 2", "no column"),
        ("qps is high", "no > or <"),
        ("qps > NaN", "a number"),
        ("qps > 2 for ever", "not a duration"),
        ("kv_cache_usage > 90", "write 90% or 0.9"),
    ];
    for (typed, words) in mistakes {
        let message = format!("{:#}", typed.parse::<ThresholdRule>().unwrap_err());
        assert!(message.contains(words), "{typed:?} gave {message}");
    }
}

#[tokio::test]
async fn the_rule_form_lists_the_columns_and_warns_of_a_missing_one() {
    let data = TempDir::new().unwrap();
    run_ok(data.path(), &["import", "local", &recording_path("llamacpp")]);
    let server = Server::start(data.path(), &["serve"]);
    for rule in ["ttft_p95_s > 2", "queued > 5", "up < 1"] {
        let form = server
            .client
            .post(format!("{}/endpoints/local/alerts/rules", server.url))
            .form(&[("when", rule)]);
        assert!(form.send().await.unwrap().status().is_redirection());
    }
    let page = server.text("/endpoints/local/alerts").await;
    assert_eq!(page.matches("so this rule cannot fire").count(), 1, "{page}");
    assert!(page.contains("does not report ttft_p95_s"), "{page}");
    assert!(page.contains(r#"<option value="queued">"#) && !page.contains(r#"<option value="ttft_p95_s">"#));
}

#[test]
fn a_share_is_never_rounded_across_its_target() {
    let cases = [
        (0.9496, 0.95, "94.96%"),
        (0.95, 0.95, "95%"),
        (0.9504, 0.95, "95%"),
        (0.899_96, 0.9, "89.996%"),
        (0.998_97, 0.999, "99.897%"),
        (0.854, 0.853, "85.40%"),
    ];
    for (share, target, shown) in cases {
        assert_eq!(percent_beside_target(share, target), shown);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_is_accepted_as_a_rule_reads_back_the_same(
        text in "(qps|up|e2e_p99_s|İ) ?[<>≥]=? ?-?[0-9]{1,3}(\\.[0-9])?(ms|%|e9|\\PC)?( for [0-9]{1,20}[smhy]?)?"
    ) {
        if let Ok(rule) = text.parse::<ThresholdRule>() {
            prop_assert_eq!(rule.to_string().parse::<ThresholdRule>().unwrap(), rule);
        }
    }
}

#[test]
fn a_mistake_in_the_config_file_is_named_and_no_secret_with_it() {
    let mistakes = [
        ("[incidents.stall]\nafer = '1m'", "afer"),
        ("[incidents.errors]\nratio = 5", "not a share"),
        ("[[objectives]]\nmeasure = 'ttft'\ntarget = '95%'", "needs a limit"),
        ("[[alerts.rules]]\nwhen = 'speed > 2'", "no column"),
        ("[[alerts.mutes]]\nuntil = 'now+1h'", "needs a date"),
        (
            "[[alerts.receivers]]\nkind = 'pager'\nurl = 'http://127.0.0.1/s3cret'",
            "slack, webhook or alertmanager",
        ),
        ("[[alerts.receivers]]\nkind = 'slack'\nurl = 'ftp://127.0.0.1/s3cret'", "http://"),
        ("[[alerts.receivers]]\nkind = 'slack'\nurl = { env = 'NO_SUCH_HOOK' }", "NO_SUCH_HOOK"),
    ];
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("inferscope.toml");
    for (config, words) in mistakes {
        std::fs::write(&file, config).unwrap();
        let message =
            run_err(folder.path(), &["serve", "--listen", "127.0.0.1:0", "--config", file.to_str().unwrap()]);
        assert!(message.contains(words) && !message.contains("s3cret"), "{config} gave {message}");
    }
}
