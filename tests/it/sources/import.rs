//! `inferscope import`, through the binary and SQLite.

use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;

use super::watch::capture;
use crate::support::{Server, inferscope, run, run_err, run_ok, vllm_body};

const FIRST_MS: u64 = 1_790_000_000_000;

fn line(tick: u64, body: &str) -> String {
    let status = if body.is_empty() { 0 } else { 200 };
    serde_json::json!({"t_ms": FIRST_MS + tick * 2000, "status": status, "content_type": null, "body": body})
        .to_string()
        + "\n"
}

/// Three requests a scrape.
fn recording(ticks: std::ops::Range<u64>) -> String {
    ticks.map(|tick| line(tick, &vllm_body(100 + 3 * tick, 1))).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn write(folder: &TempDir, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = folder.path().join(name);
    std::fs::write(&path, content).unwrap();
    path.display().to_string()
}

/// One column of the export, a day to a row.
fn exported(data: &Path, endpoint: &str, column: &str, more: &[&str]) -> Vec<String> {
    let range = ["export", endpoint, "--from", "2026-09-21", "--to", "2026-09-22", "--step", "1d"];
    let csv = run_ok(data, &[&range, more].concat());
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let place = reader.headers().unwrap().iter().position(|name| name == column).expect(column);
    reader.records().map(|record| record.unwrap()[place].to_owned()).collect()
}

#[test]
fn a_copy_adds_only_what_is_new() {
    let folder = TempDir::new().unwrap();
    let data = folder.path().join("data");
    let original = write(&folder, "a.jsonl", recording(0..5));
    assert!(run_ok(&data, &["import", "chat", &original]).contains("5 scrapes of vLLM"));
    assert!(
        run_ok(&data, &["import", "chat", &write(&folder, "b.gz", gzip(&recording(0..5)))])
            .contains("nothing changed")
    );
    assert_eq!(exported(&data, "chat", "requests_completed", &[]), ["12"]);
    assert_eq!(exported(&data, "chat", "replica", &["--by", "replica"]), [original]);

    assert!(run_ok(&data, &["import", "chat", &write(&folder, "c", recording(0..8))]).contains("3 scrapes"));
    assert_eq!(exported(&data, "chat", "requests_completed", &[]), ["21"]);
}

#[test]
fn a_recording_reads_the_same_however_it_was_saved() {
    let folder = TempDir::new().unwrap();
    let data = folder.path().join("data");
    let clean = recording(0..5);
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let joined = [gzip(&recording(0..2)), gzip(&recording(2..5))].concat();
    let from_a_script = clean
        .replace(":200,", ":200.0,")
        .replace("1790000002000", "\"1790000002000.5\"")
        .replace('\n', ",\n");
    let twice = clean.repeat(2).into_bytes();
    for (place, saved) in
        [windows.into_bytes(), utf16, joined, clean.trim_end().into(), from_a_script.into(), twice]
            .into_iter()
            .enumerate()
    {
        let output = run(&data, &["import", &format!("e{place}"), &write(&folder, "saved", saved)]);
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        assert_eq!(exported(&data, &format!("e{place}"), "requests_completed", &[]), ["12"]);
    }
}

#[test]
fn a_bad_or_cut_line_is_named_and_loses_nothing_else() {
    let folder = TempDir::new().unwrap();
    let data = folder.path().join("data");
    let damaged = recording(0..2) + "SECRET\n" + &recording(2..5) + &recording(5..6)[..90];
    let output = run(&data, &["import", "chat", &write(&folder, "damaged.jsonl", damaged)]);
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && !warnings.contains("SECRET"), "{warnings}");
    assert!(
        warnings.contains("damaged.jsonl: line 3 is not JSON") && warnings.contains("line 7 is cut short"),
        "{warnings}"
    );
    assert_eq!(exported(&data, "chat", "requests_completed", &[]), ["12"]);

    let zipped = gzip(&recording(0..5));
    let output = run(&data, &["import", "cut", &write(&folder, "cut.gz", &zipped[..zipped.len() - 6])]);
    assert!(String::from_utf8(output.stderr).unwrap().contains("cut.gz: line 6"));
    assert_eq!(exported(&data, "cut", "requests_completed", &[]), ["12"]);
}

#[test]
fn counts_that_are_taken_back_leave_the_store() {
    let folder = TempDir::new().unwrap();
    let data = folder.path().join("data");
    let turns = [(100, 1), (103, 1), (9000, 2), (9003, 2), (9006, 2), (112, 1), (9012, 2)];
    let lines: String = (0..)
        .zip(turns)
        .map(|(tick, (requests, started))| line(tick, &vllm_body(requests, started)))
        .collect();
    let output = run(&data, &["import", "chat", &write(&folder, "balanced", lines)]);
    assert!(String::from_utf8(output.stderr).unwrap().contains("each replica's own address"));
    assert_eq!(exported(&data, "chat", "requests_completed", &[]), ["9"]);
}

#[test]
fn what_is_no_recording_is_refused_before_anything_is_stored() {
    let folder = TempDir::new().unwrap();
    let data = folder.path().join("data");
    let good = write(&folder, "good", recording(0..3));
    for (path, words) in [
        (good.clone() + "-missing", "cannot read"),
        (folder.path().display().to_string(), "is a folder"),
        (write(&folder, "empty", ""), "no scrapes"),
        (write(&folder, "body.prom", vllm_body(1, 1)), "is not a recording: line 1"),
        (write(&folder, "page", line(0, "<html>")), "HTML"),
    ] {
        let message = run_err(&data, &["import", "chat", &good, &path]);
        assert!(message.contains(words) && message.contains(&path), "{message}");
    }
    assert!(!data.exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_server_shows_replicas_and_an_exporter_imported_beside_it() {
    let folder = TempDir::new().unwrap();
    let data = folder.path().join("data");
    let server = Server::start(&data, &["serve"]);
    let gpus = line(0, "") + &line(1, &capture("dcgm-mig-k8s.constructed.prom"));
    let files = [("one", recording(0..5)), ("other", recording(1..5)), ("gpus", gpus)]
        .map(|(name, text)| write(&folder, name, text));
    run_ok(&data, &["import", "chat", &files[0], &files[1], &files[2]]);
    let summary = crate::support::eventually("the import to show", async || {
        let response = server.get("/api/v1/endpoints/chat/summary").await;
        response.json::<serde_json::Value>().await.ok().filter(|summary| summary["gpu_power_w"].is_number())
    });
    let summary = summary.await;
    assert_eq!(
        ["requests_completed", "up", "gpu_power_w"].map(|column| summary[column].as_f64()),
        [21.0, 1.0, 1100.75].map(Some)
    );
}

#[test]
fn a_time_past_the_calendar_is_a_bad_line_and_a_stamp_past_it_is_no_stamp() {
    let (folder, data) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let file = write(&folder, "far.jsonl", recording(0..3) + "{\"t_ms\":253402300000000,\"status\":0}\n");
    let output = run(data.path(), &["import", "e", &file]);
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("line 4"));
    assert_eq!(exported(data.path(), "e", "requests_completed", &[]), ["6"]);

    let file = write(&folder, "micro.jsonl", line(0, "request_count_total 5 1790000040000000\n"));
    run_ok(data.path(), &["import", "platform", &file]);
    assert_eq!(exported(data.path(), "platform", "requests_completed", &[]), ["5"]);
}

#[test]
fn an_import_finishes_when_nobody_reads_its_output() {
    let (folder, data) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let files = [write(&folder, "a.jsonl", recording(0..3)), write(&folder, "b.jsonl", recording(5..7))];
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut import = inferscope();
    import.args(["import", "e"]).args(files).env("INFERSCOPE_DATA", data.path()).stdout(writer);
    assert!(import.status().unwrap().success());
    assert_eq!(exported(data.path(), "e", "requests_completed", &[]), ["9"]);
}

#[test]
fn no_piece_of_a_name_runs_as_a_formula() {
    let (folder, data) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let named = recording(0..2).replace("test-model", "=1+1\\t@SUM(1)\\tplain");
    run_ok(data.path(), &["import", "e", &write(&folder, "a.jsonl", named)]);
    assert_eq!(exported(data.path(), "e", "model", &["--by", "model"]), ["'=1+1\t'@SUM(1)\tplain"]);
}

#[tokio::test]
async fn the_errors_of_databricks_are_among_its_requests() {
    let (folder, data) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let minute = |number: u64| {
        let stamp = FIRST_MS / 60_000 * 60_000 + number * 60_000;
        let counts = [("count", 100), ("4xx_count", 20), ("5xx_count", 60)];
        line(
            number * 30,
            &counts.map(|(name, count)| format!("request_{name}_total {count} {stamp}\n")).concat(),
        )
    };
    run_ok(
        data.path(),
        &["import", "e", &write(&folder, "a.jsonl", (0..10).map(minute).collect::<String>())],
    );
    let found = Server::start(data.path(), &["serve"]).json("/api/v1/endpoints/e/incidents").await;
    assert_eq!(found["incidents"][0]["evidence"]["error_ratio"], 0.6, "{found}");
}

#[tokio::test]
async fn a_fleets_overall_rate_holds_through_one_replicas_failed_scrapes() {
    let (folder, data) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let flaky =
        |tick| line(tick, &if (150..450).contains(&tick) { String::new() } else { vllm_body(3 * tick, 2) });
    let files = [
        write(&folder, "a.jsonl", recording(0..601)),
        write(&folder, "b.jsonl", (0..601).map(flaky).collect::<String>()),
    ];
    run_ok(data.path(), &["import", "e", &files[0], &files[1]]);
    let summary = Server::start(data.path(), &["serve"]).json("/api/v1/endpoints/e/summary").await;
    // Each completes three requests every two seconds.
    assert!((summary["completed_per_s"].as_f64().unwrap() - 3.0).abs() < 0.05, "{summary}");
}
