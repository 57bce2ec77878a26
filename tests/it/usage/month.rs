//! A constructed month, worked out by hand: March 2026 in Paris, whose clocks go forward on the 29th.

use serde_json::{Value, json};

use super::fixture::*;
use crate::support::{Scrape, Server, run_ok};

const MARCH: &str = "from=2026-03-01&to=2026-04-01&tz=Europe/Paris";
const EVERY: i64 = 10 * MINUTE;

fn paris(day: u8, hour: u8) -> i64 {
    let offset = if (day, hour) >= (29, 3) { 2 } else { 1 };
    unix_ms(&format!("2026-03-{day:02}T{hour:02}:00:00+0{offset}:00"))
}

fn is_unwatched(at: i64) -> bool {
    (paris(10, 0)..paris(10, 12) - 1).contains(&at)
}

fn is_outage(at: i64) -> bool {
    (paris(5, 10)..paris(5, 12)).contains(&at)
}

/// From 08:00 to 20:00 each day, except in the outage and the gap.
fn is_busy(at: i64) -> bool {
    let in_working_hours = (1..=31).any(|day| (paris(day, 8)..paris(day, 20)).contains(&at));
    in_working_hours && !is_outage(at) && !(paris(10, 0)..paris(10, 12)).contains(&at)
}

/// One replica all month, behind a gateway that is read each evening.
fn chat() -> [Vec<Scrape>; 2] {
    let scraped = || moments(paris(1, 0), paris(31, 23) + HOUR, EVERY).filter(|at| !is_unwatched(*at));
    let mut engine = replica("llama", 1, scraped(), is_busy);
    for scrape in engine.iter_mut().filter(|scrape| is_outage(scrape.t_ms)) {
        (scrape.status, scrape.body) = (503, String::new());
    }
    let busy: Vec<i64> = scraped().filter(|at| is_busy(*at)).collect();
    // Of each busy interval's 10 requests, 1,000 prompt and 250 output tokens, these clients sent most.
    let clients =
        [("search", "web", 5, 600, 100), ("search", "batch", 2, 100, 100), ("support", "bot", 2, 200, 25)];
    let gateway = |at: i64| {
        let intervals = busy.partition_point(|busy| *busy <= at);
        let lines = clients.map(|(team, key, requests, prompt, output)| {
            let labels = format!(r#"team_alias="{team}",api_key_alias="{key}",requested_model="llama""#);
            format!(
                "litellm_proxy_total_requests_metric_total{{{labels},status_code=\"200\"}} {}\n\
                 litellm_input_tokens_metric_total{{{labels}}} {}\n\
                 litellm_output_tokens_metric_total{{{labels}}} {}\n",
                intervals * requests,
                intervals * prompt,
                intervals * output
            )
        });
        answer(at, lines.concat())
    };
    [engine, [paris(1, 1)].into_iter().chain((1..=31).map(|day| paris(day, 21))).map(gateway).collect()]
}

async fn march() -> (tempfile::TempDir, Server) {
    let data = tempfile::tempdir().unwrap();
    import(data.path(), "chat", &chat());
    let during = |from: (u8, u8), to: (u8, u8)| moments(paris(from.0, from.1), paris(to.0, to.1), EVERY);
    let scaled = [((28, 0), (30, 0)), ((28, 10), (28, 16)), ((28, 12), (28, 14))];
    let scaled =
        (1..).zip(scaled).map(|(number, (from, to))| replica("qwen", number, during(from, to), |_| false));
    import(data.path(), "batch", &scaled.collect::<Vec<_>>());
    // Two exporters report the GPU `own`. From noon, another endpoint uses the GPU `shared` too.
    let (day, afternoon) = (|| during((20, 0), (21, 0)), || during((20, 12), (21, 0)));
    let embed = replica("bge", 1, day(), |at| at < paris(20, 6));
    import(
        data.path(),
        "embed",
        &[embed, exporter("a", &["own", "shared"], day()), exporter("b", &["own"], day())],
    );
    import(
        data.path(),
        "rerank",
        &[replica("jina", 1, afternoon(), |_| true), exporter("a", &["shared"], afternoon())],
    );

    let server = Server::start(data.path(), &["serve"]);
    let prices =
        json!([{"per_replica_hour": 2}, {"from": "2026-03-16T00:00:00+01:00", "per_replica_hour": 3}]);
    put_ok(
        &server,
        "chat",
        json!({"prices": prices, "api_prices": {"input": 500, "cached": 50, "output": 2000}}),
    )
    .await;
    put_ok(&server, "batch", json!({"prices": [{"per_replica_hour": 1.5}]})).await;
    for endpoint in ["embed", "rerank"] {
        put_ok(&server, endpoint, json!({"prices": [{"per_gpu_hour": 4}]})).await;
    }
    (data, server)
}

#[tokio::test]
async fn a_month_matches_to_the_cent() {
    let (data, server) = march().await;
    let endpoints = usage_rows(&server, MARCH).await;

    // The first 15 days have 360 hours, less the gap of 12, at $2. The other 16 have 383, at $3. Idle are
    // 172 hours of the first and 191 of the second. The 366 busy hours have 2,196 intervals.
    let chat = [
        ("replica_hours", 731.0),
        ("cost", 696.0 + 1149.0),
        ("idle_cost", 344.0 + 573.0),
        ("prompt_tokens", 2_196_000.0),
        ("output_tokens", 549_000.0),
        ("cost_per_million_tokens", 672.13),
        ("cost_per_million_output_tokens", 3360.66),
    ];
    assert_figures(row(&endpoints, "endpoint", "chat"), &chat);
    assert_figures(&server.json(&format!("/api/v1/endpoints/chat/summary?{MARCH}")).await, &chat);
    // At the API, an interval costs 600 × 500 + 400 × 50 + 250 × 2,000 millionths, which is $0.82. An hour
    // here costs 1,845 ÷ 731, which buys 30.78 requests there.
    let more = [("requests", 21_960.0), ("unwatched_hours", 12.0), ("api_cost", 1800.72)];
    assert_figures(row(&endpoints, "endpoint", "chat"), &more);
    let break_even = row(&endpoints, "endpoint", "chat")["break_even_per_s"].as_f64().unwrap();
    assert!((break_even * 3600.0 - 30.78).abs() < 0.005, "{break_even}");

    // The replicas ran for 47, 6 and 2 hours, and did nothing. No tokens means no figure.
    let batch = row(&endpoints, "endpoint", "batch");
    assert_figures(
        batch,
        &[("replica_hours", 55.0), ("cost", 82.5), ("idle_cost", 82.5), ("unwatched_hours", 0.0)],
    );
    assert_eq!((&batch["cost_per_million_tokens"], &batch["gpu_hours"]), (&Value::Null, &Value::Null));
    let replicas = server.json(&format!("/api/v1/endpoints/batch/summary?{MARCH}&by=replica")).await;
    for (replica, cost) in replicas["rows"].as_array().unwrap().iter().zip([70.5, 9.0, 3.0]) {
        assert_figures(replica, &[("cost", cost)]);
    }

    // Two GPUs for a day cost 2 × 24 × $4 between the two endpoints. The first six hours were busy.
    let embed = [
        ("gpu_hours", 48.0),
        ("energy_kwh", 24.0),
        ("cost", 96.0 + 48.0 + 24.0),
        ("idle_cost", 168.0 - 48.0),
    ];
    assert_figures(row(&endpoints, "endpoint", "embed"), &embed);
    assert_figures(
        row(&endpoints, "endpoint", "rerank"),
        &[("gpu_hours", 12.0), ("cost", 24.0), ("idle_cost", 0.0)],
    );
    let whole = 1845.0 + 82.5 + 192.0;
    assert_figures(&server.json(&format!("/api/v1/usage?{MARCH}")).await["total"], &[("cost", whole)]);

    // With an output token as four input tokens, the clients sent 50%, 25% and 15%. Busy time cost $928.
    let clients = usage_rows(&server, &format!("{MARCH}&by=client&endpoint=chat")).await;
    let shares = [
        ("search / web", 464.0),
        ("search / batch", 232.0),
        ("support / bot", 139.2),
        ("unattributed", 92.8),
        ("idle", 917.0),
    ];
    shares
        .iter()
        .for_each(|(client, cost)| assert_figures(row(&clients, "client", client), &[("cost", *cost)]));
    assert_eq!(
        (clients.len(), sum(&clients, "requests"), sum(&clients, "output_tokens")),
        (5, 21_960.0, 549_000.0)
    );
    let teams = usage_rows(&server, &format!("{MARCH}&by=team&endpoint=chat")).await;
    assert_figures(row(&teams, "team", "search"), &[("cost", 696.0)]);

    for by in ["endpoint", "model", "client"] {
        for step in ["1d", "week", "month"] {
            let rows = usage_rows(&server, &format!("{MARCH}&by={by}&step={step}")).await;
            assert!((sum(&rows, "cost") - whole).abs() < 0.005, "by {by} and {step}: {}", sum(&rows, "cost"));
        }
    }
    let days = usage_rows(&server, &format!("{MARCH}&step=day&endpoint=chat")).await;
    assert_eq!(days.len(), 31);
    assert_figures(
        row(&days, "time", "2026-03-29T00:00:00+01:00"),
        &[("replica_hours", 23.0), ("cost", 69.0)],
    );
    assert_figures(
        row(&days, "time", "2026-03-10T00:00:00+01:00"),
        &[("cost", 24.0), ("unwatched_hours", 12.0)],
    );
    assert_figures(row(&days, "time", "2026-03-05T00:00:00+01:00"), &[("cost", 48.0), ("idle_cost", 24.0)]);

    // One step that holds the change of price, the exports and the page all give the same.
    let series = server.json(&format!("/api/v1/endpoints/chat/series?{MARCH}&step=360d")).await;
    assert!((sum(series["rows"].as_array().unwrap(), "cost") - 1845.0).abs() < 0.005);
    assert!(series["warnings"].to_string().contains("no replica was watched"), "{}", series["warnings"]);
    let range = ["--from", "2026-03-16", "--to", "2026-03-17", "--tz", "Europe/Paris", "--step", "1d"];
    let csv = run_ok(
        data.path(),
        &[&["export", "chat", "--columns", "replica_hours,cost,idle_cost"], &range[..]].concat(),
    );
    assert_eq!(csv, "time,replica_hours,cost,idle_cost\r\n2026-03-16T00:00:00+01:00,24,72,36\r\n");
    let csv = server.text(&format!("/api/v1/usage.csv?{MARCH}&by=client&endpoint=chat")).await;
    assert!(
        csv.starts_with("client,requests,")
            && csv.contains("\r\nsupport / bot,4392,4392,0,439200,0,54900,,,,139.2,"),
        "{csv}"
    );
    let page = server.text(&format!("/usage?{MARCH}&by=client&endpoint=chat")).await;
    for text in ["$1,845.00", "$464.00", "Idle 50% of", "which cost $917", "would have cost $1,801", "12 h"] {
        assert!(page.contains(text), "the page lacks {text:?}");
    }

    // April so far is compared with the same part of March.
    let april =
        server.json("/api/v1/usage?from=2026-04-01&to=2026-04-03T12:00&tz=Europe/Paris&endpoint=chat").await;
    assert_eq!(april["previous"]["to"], "2026-03-03T12:00:00+01:00");
    assert_figures(&april["previous"]["total"], &[("cost", 120.0)]);
}
