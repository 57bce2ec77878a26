//! Setting prices, and the columns that follow from them.

use inferscope::signal::{Millis, UnixMs};
use inferscope::usage::findings::{self, PeakLoad};
use inferscope::usage::{Currency, Figures, TypedAmount};
use serde_json::{Value, json};

use super::fixture::*;
use crate::support::{MockEngine, Server, eventually, repository, run_err, run_ok, scrapes, vllm_body};

const COLUMNS: [&str; 7] = [
    "replica_hours",
    "gpu_hours",
    "energy_kwh",
    "cost",
    "idle_cost",
    "cost_per_million_tokens",
    "cost_per_million_output_tokens",
];

/// Two hours of one replica, of which the first half hour is busy.
fn two_hours(model: &str, number: u64) -> Vec<crate::support::Scrape> {
    let start = unix_ms("2026-03-02T00:00:00Z");
    replica(model, number, moments(start, start + 2 * HOUR, MINUTE), |at| {
        (start..start + 30 * MINUTE).contains(&at)
    })
}

async fn summary(server: &Server, query: &str) -> Value {
    server.json(&format!("/api/v1/endpoints/chat/summary?from=2026-03-02&to=2026-03-03{query}")).await
}

#[tokio::test]
async fn a_cost_needs_a_price_and_a_price_holds_from_its_start() {
    let data = tempfile::tempdir().unwrap();
    import(data.path(), "chat", &[two_hours("llama", 1)]);
    let server = Server::start(data.path(), &["serve"]);
    let unpriced = summary(&server, "").await;
    assert_figures(&unpriced, &[("replica_hours", 2.0)]);
    assert!(COLUMNS[1..].iter().all(|column| unpriced.get(column) == Some(&Value::Null)), "{unpriced}");
    let csv = run_ok(data.path(), &["export", "chat"]);
    assert!(csv.lines().next().unwrap().ends_with(&format!("finished_stop,{}", COLUMNS.join(","))), "{csv}");

    put_ok(&server, "chat", json!({"prices": [{"from": "2026-03-02 01:00", "per_replica_hour": "$2.50"}]}))
        .await;
    let late = summary(&server, "").await;
    assert_figures(&late, &[("cost", 2.5), ("idle_cost", 2.5)]);
    assert!(late["warnings"].to_string().contains("before the first price"), "{late}");

    put_ok(&server, "chat", json!({"prices": [{"per_gpu_hour": 2}]})).await;
    let without_gpus = summary(&server, "").await;
    assert!(
        without_gpus["cost"].is_null()
            && without_gpus["warnings"].to_string().contains("no GPU was measured")
    );

    let refused = [
        (json!([{"per_replica_hour": -1}]), "between 0 and"),
        (json!([{"per_replica_hour": 1, "per_gpu_hour": 1}]), "exactly one"),
        (json!([{"per_replica_hour": 1}, {"per_replica_hour": 2}]), "only the first price"),
        (json!([{"from": "now", "per_replica_hour": 1}]), "fixed date"),
        (json!([{"per_hour": 1}]), "per_hour"),
    ];
    for (prices, cause) in refused {
        let (status, body) = put(&server, "chat", json!({"prices": prices})).await;
        assert!(status == 400 && body["error"].as_str().unwrap().contains(cause), "{status} {body}");
    }
    assert_eq!(put(&server, "nowhere", json!({"prices": [{"per_replica_hour": 1}]})).await.0, 404);
    put_ok(&server, "chat", json!({"prices": []})).await;
    assert_eq!(summary(&server, "").await, unpriced);
}

#[tokio::test]
async fn settings_sets_prices_and_a_share_link_shows_no_cost() {
    let data = tempfile::tempdir().unwrap();
    import(data.path(), "chat", &[two_hours("llama", 1)]);
    let server = Server::start(data.path(), &["serve"]);
    let post = async |path: &str, form: &[(&str, &str)]| {
        let response = server
            .client
            .post(format!("{}/endpoints/chat/{path}", server.url))
            .form(form)
            .send()
            .await
            .unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    };
    assert_eq!(
        post("settings/prices", &[("amount", "3,50 €"), ("per", "replica"), ("from", "")]).await.0,
        303
    );
    assert_figures(&summary(&server, "").await, &[("cost", 7.0), ("idle_cost", 5.25)]);
    let (status, page) =
        post("settings/prices", &[("amount", "cheap"), ("per", "gpu"), ("from", "2026-03-02")]).await;
    assert!(
        status == 400 && page.contains("is not an amount") && page.contains(r#"value="cheap""#),
        "{page}"
    );
    assert_eq!(
        post("settings/api-prices", &[("input", "1000"), ("cached", ""), ("output", "2000")]).await.0,
        303
    );
    assert_figures(&usage_rows(&server, "from=2026-03-02&to=2026-03-03").await[0], &[("api_cost", 45.0)]);

    let link = inferscope::service::Service::with_data_folder(
        data.path(),
        inferscope::store::Open::Writer,
        async |service| {
            let endpoint = service.reader("chat").await?;
            let link = inferscope::service::share_links::ShareLink {
                id: 0,
                label: String::new(),
                endpoint: endpoint.id,
                endpoint_name: "chat".to_owned(),
                range: None,
                expires: UnixMs::now() + Millis::HOUR,
            };
            let params = inferscope::query::Params::from_query("from=2026-03-02&to=2026-03-03");
            Ok(service.shared_reader(&link).await?.summary(&params).await?)
        },
    );
    let shared = link.await.unwrap();
    assert!(
        shared["cost"].is_null()
            && shared["cost_per_million_tokens"].is_null()
            && shared["replica_hours"] == 2,
        "{shared}"
    );

    assert_eq!(post("settings/prices/remove", &[("from", "")]).await.0, 303);
    assert!(summary(&server, "").await["cost"].is_null());
}

#[tokio::test]
async fn models_that_share_a_replica_share_its_cost() {
    let data = tempfile::tempdir().unwrap();
    let mut both = two_hours("base", 1);
    for (scrape, count) in both.iter_mut().zip(0..) {
        // The adapter is busy in 90 intervals, and the base model in 30.
        scrape.body += engine("adapter", 1, count.min(90)).split_once('\n').unwrap().1;
    }
    import(data.path(), "chat", &[both]);
    let server = Server::start(data.path(), &["serve"]);
    put_ok(&server, "chat", json!({"prices": [{"per_replica_hour": 10}]})).await;
    let models = usage_rows(&server, "from=2026-03-02&to=2026-03-03&by=model").await;
    assert_figures(row(&models, "model", "adapter"), &[("cost", 15.0)]);
    assert_figures(row(&models, "model", "base"), &[("cost", 5.0)]);
    let series =
        server.json("/api/v1/endpoints/chat/series?from=2026-03-02&to=2026-03-03&step=1d&model=base").await;
    assert_figures(&series["rows"][0], &[("cost", 5.0)]);
}

#[tokio::test]
async fn a_shared_gpu_is_paid_for_once_from_its_first_scrape() {
    let (data, start) = (tempfile::tempdir().unwrap(), unix_ms("2026-03-02T00:00:11Z"));
    let scraped = |seconds: i64| moments(start, start + seconds * 1000, 5000);
    for (number, name, seconds) in [(1, "chat", 100), (2, "embed", 20)] {
        let gpus = exporter("a", &["shared"], scraped(seconds));
        import(data.path(), name, &[replica(name, number, scraped(seconds), |_| true), gpus]);
    }
    let server = Server::start(data.path(), &["serve"]);
    for name in ["chat", "embed"] {
        put_ok(&server, name, json!({"prices": [{"per_gpu_hour": 3600}]})).await;
    }
    // A second costs 1. The two share the first 20 seconds.
    let rows = usage_rows(&server, "from=2026-03-02&to=2026-03-03").await;
    assert_figures(row(&rows, "endpoint", "chat"), &[("cost", 90.0)]);
    assert_figures(row(&rows, "endpoint", "embed"), &[("cost", 10.0)]);
}

#[tokio::test]
async fn tokens_that_are_not_counted_give_no_cost_per_million() {
    let data = tempfile::tempdir().unwrap();
    import(data.path(), "chat", &[two_hours("llama", 1)]);
    let mut without_prompts = two_hours("qwen", 2);
    for scrape in &mut without_prompts {
        scrape.body = scrape.body.split_inclusive('\n').filter(|line| !line.contains("prompt")).collect();
    }
    import(data.path(), "outputs", &[without_prompts]);
    let server = Server::start(data.path(), &["serve"]);
    let prices = json!({"prices": [{"per_replica_hour": 1.5}], "api_prices": {"input": 1, "output": 1}});
    for name in ["chat", "outputs"] {
        put_ok(&server, name, prices.clone()).await;
    }
    // Each costs 3 and has 7,500 output tokens. Only `chat` counts its 30,000 prompt tokens.
    let report = server.json("/api/v1/usage?from=2026-03-02&to=2026-03-03").await;
    let outputs = row(report["rows"].as_array().unwrap(), "endpoint", "outputs");
    assert!(outputs["cost_per_million_tokens"].is_null() && outputs["api_cost"].is_null(), "{outputs}");
    assert_figures(
        &report["total"],
        &[("cost", 6.0), ("cost_per_million_tokens", 80.0), ("cost_per_million_output_tokens", 400.0)],
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_files_prices_stand_and_others_can_be_set_beside_it() {
    let (data, engine) = (tempfile::tempdir().unwrap(), MockEngine::start(vllm_body(1, 1)).await);
    let config = data.path().join("inferscope.toml");
    let file = format!(
        "currency = '€'\ninterval = '1s'\n[[endpoint]]\nname = 'chat'\ntargets = ['{}']\n\
         prices = [{{ per_replica_hour = 1 }}, {{ from = 2020-01-01, per_replica_hour = 3600 }}]",
        engine.url()
    );
    std::fs::write(&config, file).unwrap();
    let other = format!("other={}", engine.url());
    let server = Server::start(data.path(), &["serve", "--config", config.to_str().unwrap(), &other]);
    assert_eq!(put(&server, "chat", json!({"prices": [{"per_replica_hour": 5}]})).await.0, 409);
    put_ok(&server, "other", json!({"prices": [{"per_replica_hour": 7200}]})).await;
    let report = eventually("a cost", async || {
        let report = server.json("/api/v1/usage").await;
        report["rows"].as_array()?.iter().all(|row| row["cost"].is_number()).then_some(report)
    });
    let report = report.await;
    assert_eq!(report["currency"], "€");
    for (row, per_second) in report["rows"].as_array().unwrap().iter().zip([1.0, 2.0]) {
        assert_figures(
            row,
            &[("cost", row["replica_hours"].as_f64().unwrap() * 3600.0 * per_second), ("idle_cost", 0.0)],
        );
    }
}

#[tokio::test]
async fn a_rule_can_watch_cost() {
    let data = tempfile::tempdir().unwrap();
    import(data.path(), "chat", &[two_hours("llama", 1)[..2].to_vec()]);
    let server = Server::start(data.path(), &["serve"]);
    put_ok(&server, "chat", json!({"prices": [{"per_replica_hour": 60}]})).await;
    let rule = server.client.post(format!("{}/endpoints/chat/alerts/rules", server.url));
    assert!(
        rule.form(&[("when", "idle_cost > 0.5 for 10m")]).send().await.unwrap().status().is_redirection()
    );
    import(data.path(), "chat", &[two_hours("llama", 1)]);
    let found = server.json("/api/v1/incidents?kind=threshold").await;
    assert_eq!(
        (&found["total"], &found["incidents"][0]["start"]),
        (&json!(1), &json!("2026-03-02T00:30:00Z")),
        "{found}"
    );
}

#[test]
fn what_the_first_release_stored_has_its_hours() {
    let data = tempfile::tempdir().unwrap();
    let frozen = std::fs::read(repository().join("tests/frozen/0.1.0/inferscope.db")).unwrap();
    std::fs::write(data.path().join("inferscope.db"), frozen).unwrap();
    let report = run_ok(data.path(), &["usage", "--from", "2026-01-01", "--to", "2026-10-01", "--json"]);
    let rows = serde_json::from_str::<Value>(&report).unwrap()["rows"].as_array().unwrap().clone();
    let hours = |name: &str| {
        let all = scrapes(name);
        (all[all.len() - 1].t_ms - all[0].t_ms) as f64 / HOUR as f64
    };
    // Of its three recordings, one is left as scrapes, one as minutes and one as hours.
    let recorded: f64 = ["vllm-overload", "vllm-stall", "vllm-speculative"].map(hours).iter().sum();
    let tiers = row(&rows, "endpoint", "tiers");
    assert!(
        (tiers["replica_hours"].as_f64().unwrap() / recorded - 1.0).abs() < 0.03,
        "{tiers} against {recorded}"
    );
    assert!(tiers["idle_hours"].as_f64().is_some_and(|idle| idle > 0.0 && idle < recorded), "{tiers}");
    let fleet = row(&rows, "endpoint", "fleet");
    assert!(
        ["replica_hours", "gpu_hours", "energy_kwh"].iter().all(|column| fleet[column].as_f64() > Some(0.0)),
        "{fleet}"
    );
}

#[test]
fn bad_questions_name_their_cause() {
    let data = tempfile::tempdir().unwrap();
    import(data.path(), "chat", &[two_hours("llama", 1)]);
    let refused: [(&[&str], &str); 5] = [
        (&["usage", "--by", "clinet"], "did you mean client?"),
        (&["usage", "--step", "5m"], "multiple of 15m"),
        (&["usage", "--from", "1990-01-01", "--step", "day"], "the limit is 1000"),
        (&["usage", "--from", "today", "--to", "yesterday"], "backwards"),
        (&["usage", "nowhere"], "no endpoint named"),
    ];
    for (arguments, cause) in refused {
        let message = run_err(data.path(), arguments);
        assert!(message.contains(cause), "{arguments:?}: {message}");
    }
}

#[test]
fn amounts_are_read_and_written_as_people_do() {
    let typed = [
        ("2.5", 2.5),
        (" $2.50 ", 2.5),
        ("2,50 €", 2.5),
        ("1,200", 1200.0),
        ("0,125", 0.125),
        ("1.234,50", 1234.5),
        ("USD 1,234.5", 1234.5),
    ];
    for (text, amount) in typed {
        assert_eq!(TypedAmount::Text(text.to_owned()).amount().unwrap(), amount, "{text}");
    }
    assert!(
        ["", "free", "-2", "NaN", "1e99", "1.2.3"]
            .iter()
            .all(|text| TypedAmount::Text((*text).to_owned()).amount().is_err())
    );
    let dollars = Currency::default();
    assert_eq!(
        [1204.5, 0.0, 0.07, 0.0423, 0.999].map(|amount| dollars.format(amount)),
        ["$1,204.50", "$0.00", "$0.07", "$0.042", "$1.00"]
    );
    assert_eq!(Currency::try_from("CHF".to_owned()).unwrap().rounded(412.4), "CHF\u{a0}412");
}

#[test]
fn waste_is_named_only_where_it_is_proven() {
    let dollars = Currency::default();
    let week = Figures {
        watched_hours: Some(168.0),
        replica_hours: Some(672.0),
        cost: Some(1344.0),
        ..Figures::default()
    };
    let spare = |peak_per_s| {
        findings::spare_replicas(
            PeakLoad { limit_per_replica_per_s: 5.0, peak_per_s, replicas: 4 },
            &week,
            &dollars,
        )
    };
    let sentence = spare(7.9).unwrap();
    assert!(
        sentence.starts_with("2 of 4 replicas would have carried the peak") && sentence.ends_with("$672."),
        "{sentence}"
    );
    assert_eq!(spare(12.1), None);

    let idle = |hours| Figures {
        replica_hours: Some(168.0),
        idle_hours: Some(hours),
        idle_cost: Some(412.2),
        ..week
    };
    assert_eq!(
        findings::idle(&idle(119.3), "last week", &dollars).unwrap(),
        "Idle 71% of last week, which cost $412."
    );
    assert_eq!(findings::idle(&idle(10.0), "last week", &dollars), None);
}
