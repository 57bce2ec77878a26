//! The faults that `tests/lab` caused in real engines, replayed at several scrape intervals.

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    Scrape, Server, assert_figures_match_the_api, repository, run_ok, scrapes_in, write_recording,
};

/// The recordings have a scrape every second.
const INTERVALS_S: [i64; 4] = [2, 5, 10, 15];

fn thinned(scrapes: &[Scrape], interval_s: i64) -> Vec<Scrape> {
    let mut kept = scrapes.to_vec();
    kept.dedup_by_key(|scrape| (scrape.t_ms - scrapes[0].t_ms + 500) / (interval_s * 1000));
    kept
}

/// Names an incident by its kind and its limit or cause, as the lab's table does.
fn verdict(incident: &Value) -> String {
    let (kind, evidence) = (incident["kind"].as_str().unwrap(), &incident["evidence"]);
    let cause = evidence["limit"].as_str().or(evidence["cause"].as_str());
    cause.map_or(kind.to_owned(), |cause| format!("{kind}: {cause}"))
}

/// Checks the warnings and critical incidents at each interval, and the words of the last one's remedy.
async fn assert_verdicts(scenario: &str, expected: &[&str], remedy: &str) {
    let (data, thresholds) = (TempDir::new().unwrap(), repository().join("tests/lab/thresholds.toml"));
    for entry in std::fs::read_dir(repository().join("tests/recordings/lab").join(scenario)).unwrap() {
        let entry = entry.unwrap();
        let scrapes = scrapes_in(&entry.path());
        for interval_s in INTERVALS_S {
            let file = data.path().join(format!("{interval_s}-{}.jsonl", entry.file_name().display()));
            write_recording(&file, &thinned(&scrapes, interval_s));
            let name = format!("every-{interval_s}s");
            run_ok(
                data.path(),
                &["import", &name, file.to_str().unwrap(), "--config", thresholds.to_str().unwrap()],
            );
        }
    }
    let server = Server::start(data.path(), &["serve"]);
    for interval_s in INTERVALS_S {
        let name = format!("every-{interval_s}s");
        let reply = server.json(&format!("/api/v1/endpoints/{name}/incidents")).await;
        let found: Vec<&Value> = reply["incidents"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|incident| incident["severity"] != "info")
            .collect();
        assert_eq!(
            found.iter().map(|incident| verdict(incident)).collect::<Vec<_>>(),
            expected,
            "{name}: {reply:#}"
        );
        assert!(
            found.last().is_none_or(|last| last["remedy"].as_str().unwrap().contains(remedy)),
            "{name}: {reply:#}"
        );
        assert_figures_match_the_api(&server, &name).await;
    }
}

macro_rules! scenarios {
    ($($test:ident: $scenario:literal gives $verdicts:expr, $remedy:literal;)*) => {$(
        #[tokio::test]
        async fn $test() {
            assert_verdicts($scenario, &$verdicts, $remedy).await;
        }
    )*};
}

scenarios! {
    too_few_slots_for_long_answers: "slots-long-answers" gives ["saturation: slots"], "Raise `--max-num-seqs`";
    too_few_slots_for_short_answers: "slots-short-answers" gives ["saturation: slots"], "Raise `--max-num-seqs`";
    too_few_slots_in_llamacpp: "llamacpp-slots" gives ["saturation: slots"], "Raise `--parallel`";
    a_small_kv_cache: "kv-cache-small" gives ["kv_pressure"], "`--num-gpu-blocks-override`";
    an_overload_of_long_prompts: "overload-long-prompts" gives ["saturation: compute"], "Add replicas";
    an_overload_that_fills_the_batch: "overload-full-batch" gives ["saturation: compute"], "Add replicas";
    the_prefix_cache_turned_off: "prefix-cache-off" gives ["down", "cache_collapse"], "`--enable-prefix-caching`";
    a_frozen_engine: "frozen" gives ["stall"], "restart it";
    a_crash_loop: "crash-loop" gives ["restart"], "Read the log";
    a_starved_replica: "starved-replica" gives ["imbalance: routing"], "routing";
    refused_requests: "server-errors" gives ["errors: refusals"], "`--max-num-queued-reqs`";
    a_first_start: "first-start" gives [], "";
    light_load: "light" gives [], "";
    light_load_on_llamacpp: "llamacpp-light" gives [], "";
    bursts_that_drain: "bursty" gives [], "";
    an_idle_engine: "idle" gives [], "";
}
