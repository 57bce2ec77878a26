//! The data routes and `export`, on constructed recordings of two replicas.

use std::io::Read;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use inferscope::query::{Column, Export, Field, Format, Query};
use inferscope::signal::{Millis, Split, TimeRange, UnixMs};
use inferscope::store::{Open, Store};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_near, csv_rows, numbers};
use crate::support::{self, MockEngine, Scrape, Server, run_err, run_ok, vllm_body, write_recording};

/// 2026-03-01T00:00:00Z.
const START_S: i64 = 1_772_323_200;
const MINUTE: &str = "from=2026-03-01&to=2026-03-01T00:01:00Z";
const ODD_MODEL: &str = "=1+1;\\\"é\\\",\\n2";

/// A scrape every 5 s for a minute, with `per_scrape` new requests each time. Some scrapes may fail.
fn record(path: &Path, offset_ms: i64, per_scrape: u64, failing: &[u64], edit: impl Fn(String) -> String) {
    let scrapes = (0..12).map(|index| Scrape {
        t_ms: START_S * 1000 + offset_ms + index as i64 * 5000,
        status: if failing.contains(&index) { 0 } else { 200 },
        content_type: Some("text/plain".to_owned()),
        body: edit(vllm_body(1000 + index * per_scrape, 1)),
    });
    write_recording(path, &scrapes.collect::<Vec<_>>());
}

/// `quick` serves 2 requests a second. `slow` serves 0.2 of another model, each with a first token
/// after 0.2 s too, and is unreachable from 21 s to 36 s.
fn import_fleet(name: &str) -> TempDir {
    let data = TempDir::new().unwrap();
    let [quick, slow] = ["quick.jsonl", "slow.jsonl"].map(|file| data.path().join(file));
    record(&quick, 0, 10, &[], |body| body);
    record(&slow, 1000, 1, &[4, 5, 6], |body| body.replace("test-model", ODD_MODEL));
    run_ok(data.path(), &["import", name, quick.to_str().unwrap(), slow.to_str().unwrap()]);
    data
}

fn serve_fleet() -> (TempDir, Server) {
    let data = import_fleet("fleet");
    let server = Server::start(data.path(), &["serve"]);
    (data, server)
}

fn route(name: &str, query: &str) -> String {
    format!("/api/v1/endpoints/fleet/{name}?{query}")
}

fn column(reply: &Value, name: &str) -> Value {
    reply["rows"].as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[tokio::test]
async fn replicas_add_up_and_can_be_split_and_filtered() {
    let (_data, server) = serve_fleet();
    let summary = server.json(&route("summary", MINUTE)).await;
    assert_eq!((&summary["requests_completed"], &summary["output_tokens"]), (&json!(121), &json!(1210)));
    assert_eq!((&summary["running_max"], &summary["ttft_count"]), (&json!(2), &json!(121)));
    assert_eq!((&summary["ttft_p95_low_s"], &summary["ttft_p95_high_s"]), (&json!(0.1), &json!(0.25)));
    assert_near(summary["up"].as_f64().unwrap(), 21.0 / 24.0, 1e-9);
    assert!(summary["gpu_power_w"].is_null() && summary.get("warnings").is_none());

    let series = server.json(&route("series", &format!("{MINUTE}&step=10s"))).await;
    assert_eq!((&series["from"], &series["step_s"]), (&json!("2026-03-01T00:00:00Z"), &json!(10)));
    assert_eq!(column(&series, "replicas"), json!([2, 2, 1, 1.5, 2, 2]));
    assert_eq!(column(&series, "requests_completed"), json!([11, 22, 20, 24, 22, 22]));
    let rates: Vec<f64> = serde_json::from_value(column(&series, "completed_per_s")).unwrap();
    assert_eq!([rates[0], rates[1], rates[4], rates[5]], [2.2; 4]);
    assert!(rates.iter().all(|rate| (2.0..=2.2).contains(rate)), "a gap makes no spike: {rates:?}");

    let split = server.json(&route("summary", &format!("{MINUTE}&by=replica"))).await;
    assert_eq!(column(&split, "requests_completed"), json!([110, 11]));
    let slow = serde_urlencoded::to_string([("replica", &split["rows"][1]["replica"])]).unwrap();
    let filtered = server.json(&route("series", &format!("{MINUTE}&step=10s&{slow}"))).await;
    assert_eq!(column(&filtered, "requests_completed"), json!([1, 2, null, 4, 2, 2]));
    assert_eq!(server.json(&route("summary", "model=test-model")).await["requests_completed"], 110);

    let misspelt = server.json(&route("summary", "model=tset")).await;
    assert!(misspelt["requests_completed"].is_null());
    assert!(misspelt["warnings"][0].as_str().unwrap().contains("No model is named \"tset\""));
}

#[tokio::test]
async fn a_range_holds_its_start_and_not_its_end_even_within_a_step() {
    let (_data, server) = serve_fleet();
    let range =
        format!("from={}&to={}&step=1m&tz=Asia/Tokyo&columns=requests_completed", START_S + 5, START_S + 11);
    assert_eq!(
        server.json(&route("series", &range)).await["rows"],
        json!([{"time": "2026-03-01T09:00:00+09:00", "requests_completed": 21}])
    );
}

#[tokio::test]
async fn the_csv_holds_the_rows_of_series_and_the_command_writes_the_same_bytes() {
    let (data, server) = serve_fleet();
    // The minute lies across two of the reads that make up so long an export.
    let (from, to) = ((START_S - 690).to_string(), (START_S + 800).to_string());
    let query = format!("from={from}&to={to}&step=1s&by=model");
    let csv = server.text(&route("export.csv", &query)).await;
    let arguments = ["export", "fleet", "--from", &from, "--to", &to, "--step", "1s", "--by", "model"];
    assert!(csv == run_ok(data.path(), &arguments));
    assert!(csv.starts_with("time,model,up,replicas,restarts,ttft_p50_s,") && csv.ends_with("\r\n"));
    assert!(csv.contains(",\"'=1+1;\"\"é\"\",\n2\","), "a formula stays text");

    let (rows, series) = (csv_rows(&csv), server.json(&route("series", &query)).await);
    assert_eq!((rows.len(), series["rows"].as_array().unwrap().len()), (2 * 1490, 2 * 1490));
    assert_eq!(numbers(&rows, "finished_stop").iter().sum::<f64>(), 121.0);
    assert_eq!(series["rows"][0]["model"], "=1+1;\"é\",\n2");
    assert!(series["rows"][0].get("ttft_p95_low_s").is_some() && !rows[0].contains_key("ttft_p95_low_s"));
    for (row, in_json) in rows.iter().zip(series["rows"].as_array().unwrap()) {
        assert_eq!(in_json["time"], row["time"]);
        for (name, cell) in row.iter().filter(|(name, _)| !["time", "model"].contains(&name.as_str())) {
            assert_eq!(cell.parse::<f64>().ok(), in_json[name].as_f64(), "{name}");
        }
    }
}

#[tokio::test]
async fn columns_come_in_the_order_wanted() {
    let (_data, server) = serve_fleet();
    for (query, header) in [
        ("columns=qps,+ttft_p95_high_s,,QPS", "time,qps,ttft_p95_high_s"),
        ("columns=up&columns=qps&by=replica", "time,replica,up,qps"),
        ("columns=up,model,time&by=model", "up,model,time"),
        ("columns=up&by=gpu", "time,gpu,up"),
    ] {
        assert_eq!(server.text(&route("export.csv", query)).await.lines().next(), Some(header));
    }
}

#[tokio::test]
async fn bad_input_gets_a_sentence_with_the_remedy() {
    let (data, server) = serve_fleet();
    for (query, words) in [
        ("from=yesterday-ish", "is not a time; write one like"),
        ("from=2026-03-02&to=2026-03-01", "backwards"),
        ("from=now&to=now", "must be before"),
        ("step=0s", "longer than zero"),
        ("step=often", "is not a duration"),
        ("step=9999999y", "use a shorter one"),
        ("by=colour", "replica, model or gpu"),
        ("tz=Mars/Olympus", "IANA"),
        ("columns=qps,ttft", "no column \"ttft\""),
        ("columns=replica", "by=replica"),
    ] {
        for name in ["series", "summary", "export.csv"] {
            let reply = server.get(&route(name, query)).await;
            assert_eq!(reply.status(), 400, "{name}?{query}");
            let error = reply.json::<Value>().await.unwrap()["error"].take();
            assert!(error.as_str().unwrap().contains(words), "{name}?{query}: {error}");
        }
    }
    for (name, query) in
        [("export.csv", "from=0&step=1s"), ("series", "from=2026-03-01&to=2026-03-02&step=1s&by=model")]
    {
        let reply = server.get(&route(name, query)).await;
        assert_eq!(reply.status(), 400);
        assert!(reply.text().await.unwrap().contains("rows here, and the limit is"));
    }
    assert_eq!(server.get("/api/v1/endpoints/flet/series").await.status(), 404);
    assert!(run_err(data.path(), &["export", "flet"]).contains("has \"fleet\""));
    assert!(
        run_err(data.path(), &["export", "fleet", "--from", "now", "--to", "now-1h"]).contains("backwards")
    );
}

#[tokio::test]
async fn a_long_export_starts_before_it_is_read_and_only_so_many_run_at_once() {
    let (_data, server) = serve_fleet();
    // A gigabyte each, were they read to the end.
    let long = route("export.csv", "from=2026-01-01&to=2026-04-01&step=1s");
    let mut running = Vec::new();
    for _ in 0..16 {
        running.push(server.get(&long).await.error_for_status().unwrap());
    }
    let refused = server.get(&long).await;
    assert_eq!(refused.status(), 429);
    assert!(refused.text().await.unwrap().contains("try again"));
    assert_eq!(server.get(&route("series", "")).await.status(), 200, "small queries go on");

    drop(running);
    support::eventually("a free place", async || server.get(&long).await.error_for_status().ok()).await;
}

/// More than 200 replicas are read a part at a time.
#[tokio::test]
async fn the_rows_of_a_large_fleet_are_whole_and_in_order() {
    let data = TempDir::new().unwrap();
    let names: Vec<_> =
        (1..=230).map(|number| format!("{}/{number:03}.jsonl", data.path().display())).collect();
    for (per_scrape, name) in (1..).zip(&names) {
        record(Path::new(name), per_scrape as i64, per_scrape, &[], |body| body);
    }
    run_ok(
        data.path(),
        &["import", "fleet"].into_iter().chain(names.iter().map(String::as_str)).collect::<Vec<_>>(),
    );
    let server = Server::start(data.path(), &["serve"]);

    let query = format!("{MINUTE}&step=1s&by=replica&columns=time,replica,requests_completed");
    let reply = server.json(&route("series", &query)).await;
    let rows = csv_rows(&server.text(&route("export.csv", &query)).await);
    assert_eq!((reply["rows"].as_array().unwrap().len(), rows.len()), (60 * 230, 60 * 230));
    for (index, (json, csv)) in reply["rows"].as_array().unwrap().iter().zip(&rows).enumerate() {
        let (second, replica) = (index / 230, index % 230);
        let time = format!("2026-03-01T00:00:{second:02}Z");
        let completed = (second > 0 && second % 5 == 0).then_some(replica + 1);
        assert_eq!(*json, json!({"time": time, "replica": names[replica], "requests_completed": completed}));
        assert_eq!([&csv["time"], &csv["replica"]], [&time, &names[replica]]);
        assert_eq!(csv["requests_completed"].parse().ok(), completed);
    }

    // The rows that were read ahead are freed whenever a client stalls, and none may be lost or repeated.
    let store = Store::open(data.path(), Open::Reader).await.unwrap();
    let endpoint = store.endpoints().await.unwrap()[0].id;
    let start = UnixMs(START_S * 1000);
    let mut query = Query::new(TimeRange::new(start, start + Millis::MINUTE), Millis::SECOND);
    let completed = Field::Value(Column::find("requests_completed").unwrap());
    query.by = Some(Split::Replica);
    query.fields = Some(vec![Field::Time, Field::Key(Split::Replica), completed]);
    let mut export = Export::start(Arc::new(store), endpoint, query, Format::Csv).await.unwrap();
    let mut pieces = Vec::new();
    while let Some(piece) = export.next().await.unwrap() {
        pieces.push(piece);
        if pieces.len() % 11 == 0 {
            export.forget_unsent();
        }
    }
    assert_eq!(csv_rows(&String::from_utf8(pieces.concat()).unwrap()), rows);
}

#[test]
fn a_reader_that_closes_the_pipe_is_no_error() {
    let data = import_fleet("fleet");
    let mut command = support::inferscope();
    command.args(["export", "fleet", "--from", "2026-01-01", "--step", "1s", "--data"]).arg(data.path());
    let mut export = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut start = [0; 7];
    export.stdout.take().unwrap().read_exact(&mut start).unwrap();
    let output = export.wait_with_output().unwrap();
    assert_eq!((&start, output.status.success(), output.stderr.as_slice()), (b"time,up", true, &[][..]));
}

#[tokio::test]
async fn any_endpoint_name_makes_a_safe_file_name() {
    let data = import_fleet("../\"模型\"; a");
    let server = Server::start(data.path(), &["serve"]);
    let reply =
        server.get(&format!("/api/v1/endpoints/..%2F\"模型\";%20a/export.csv?{MINUTE}&model=模%0A")).await;
    assert_eq!(
        reply.headers()["content-disposition"],
        "attachment; filename=\"inferscope-__-a-2026-03-01-0000.csv\"; \
         filename*=UTF-8''inferscope-%E6%A8%A1%E5%9E%8B-a-2026-03-01-0000.csv"
    );
    assert!(
        reply.headers()["inferscope-warning"]
            .to_str()
            .unwrap()
            .starts_with(r#"No model is named "%E6%A8%A1\n""#)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_service_reports_its_own_health_and_scrapes() {
    let (data, engine) = (TempDir::new().unwrap(), MockEngine::start(vllm_body(0, 1)).await);
    let server = Server::start(data.path(), &["serve", &engine.url(), "--interval", "1s"]);
    assert_eq!(server.json("/healthz").await, json!({"status": "ok"}));
    engine.scraped().await;

    let text = server.text("/metrics").await;
    let parsed = prometheus_parse::Scrape::parse(text.lines().map(|line| Ok(line.to_owned()))).unwrap();
    let scrapes = parsed.samples.iter().find(|sample| sample.metric == "inferscope_scrapes_total").unwrap();
    let prometheus_parse::Value::Counter(scrapes) = scrapes.value else { panic!("not a counter:\n{text}") };
    assert!((1.0..=engine.hits() as f64).contains(&scrapes), "{text}");
}
