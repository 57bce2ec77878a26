//! Names that look like markup, formulas, paths, headers or log lines stay text everywhere.

use inferscope::web::endpoint_path;
use reqwest::Method;
use serde_json::json;

use super::fixture::{As, Team, header};
use crate::support::{MockEngine, eventually, vllm_body};

const OWNER: &As = &As::Nobody;
const UUID: &str = "GPU-00000000-0000-0000-0000-000000000001";

/// Each kind of name gets its own ending, so that a failure says which one got out.
fn odd(kind: &str) -> String {
    format!("=1+1\"'><mark x=/../%2F?#&\r\nforged: 模型 نموذج {kind}")
}

fn as_label(text: &str) -> String {
    text.replace('"', "\\\"").replace('\n', "\\n")
}

fn engine_body(requests: u64) -> String {
    vllm_body(requests, 1).replace("test-model", &as_label(&odd("model")))
}

/// Two GPUs, since pages name them only where there are several.
fn gpu_body() -> String {
    let name = as_label(&odd("gpu"));
    let labels = format!(r#"gpu="{name}",UUID="{UUID}",modelName="{name}",Hostname="{name}""#);
    let plain = r#"gpu="1",UUID="GPU-2",Hostname="plain""#;
    format!("DCGM_FI_DEV_POWER_USAGE{{{labels}}} 200\nDCGM_FI_DEV_POWER_USAGE{{{plain}}} 100\n")
}

#[tokio::test(flavor = "multi_thread")]
async fn odd_names_stay_text() {
    let (engine, gpus) = (MockEngine::start(engine_body(1)).await, MockEngine::start(gpu_body()).await);
    let team = Team::serve(&[]);
    let page = endpoint_path(&odd("endpoint"));
    let (name, api) = (page.trim_start_matches("/endpoints/"), format!("/api/v1{page}"));
    let one_line = odd("target").replace("\r\n", " ");
    let targets = json!([{"url": engine.url(), "name": one_line}, {"url": gpus.url()}]);
    assert_eq!(team.put(OWNER, name, json!({"targets": targets, "this_host": false})).await.0, 201);
    engine.scraped().await;
    engine.set(200, engine_body(3));
    eventually("both targets' data", async || {
        let summary = team.json(OWNER, &format!("{api}/summary")).await;
        (summary["output_tokens"] == 20 && summary["gpu_power_w"] == 300).then_some(())
    })
    .await;
    let note = team.request(OWNER, Method::POST, &format!("{api}/notes")).json(&json!({"text": odd("note")}));
    assert!(note.send().await.unwrap().status().is_success());
    team.share(OWNER, name, &[("label", &odd("label"))]).await;
    team.command(&["token", "add", &one_line]);

    assert_eq!(team.json(OWNER, "/api/v1/endpoints").await["endpoints"][0]["name"], odd("endpoint"));
    assert_eq!(team.json(OWNER, &format!("{api}/summary?by=model")).await["rows"][0]["model"], odd("model"));
    pages_hold_text(&team, &page).await;
    charts_hold_text(&team, &api).await;
    exports_hold_text(&team, &api).await;

    let renamed = team.post(OWNER, &format!("{page}/settings/rename"), &[("name", &odd("renamed"))]).await;
    assert_eq!(team.status(OWNER, header(&renamed, "location")).await, 200);
    let log = team.server.process.log();
    assert!(log.contains("模型") && !log.contains("\nforged") && !log.contains('\r'), "{log}");
    assert!(!team.text(OWNER, "/metrics").await.contains("\nforged"));
}

async fn pages_hold_text(team: &Team, page: &str) {
    let tabs = [
        "",
        "?by=model",
        "?by=replica",
        "/replicas",
        "/incidents",
        "/settings",
        "/share",
        "/settings/target",
    ];
    let pages = tabs.map(|tab| format!("{page}{tab}"));
    let mut all = String::new();
    for path in
        pages.iter().map(String::as_str).chain(["/", "/status", "/settings/access", "/settings/alerts"])
    {
        let html = team.text(OWNER, path).await;
        assert!(!html.contains("<mark") && !html.contains("1+1\""), "{path}: {html}");
        all += &html;
    }
    for kind in ["endpoint", "model", "gpu", "note", "target", "label"] {
        assert!(all.contains(&format!("نموذج {kind}")), "no page shows the {kind}'s name");
    }
}

async fn charts_hold_text(team: &Team, api: &str) {
    for chart in ["tokens.svg", "load.svg?by=model", "load.svg?by=replica", "gpu_power.svg"] {
        let svg = team.text(OWNER, &format!("{api}/charts/{chart}")).await;
        let document =
            roxmltree::Document::parse(&svg).unwrap_or_else(|error| panic!("{chart}: {error}: {svg}"));
        assert!(document.descendants().all(|node| node.tag_name().name() != "mark"), "{chart}");
        assert!(
            document.descendants().any(|node| node.text().is_some_and(|text| text.contains("<mark"))),
            "{chart}"
        );
    }
}

async fn exports_hold_text(team: &Team, api: &str) {
    for by in ["model", "replica", "gpu"] {
        let response = team.get(OWNER, &format!("{api}/export.csv?by={by}")).await;
        assert!(!response.headers().contains_key("forged"));
        let disposition = header(&response, "content-disposition");
        assert!(disposition.matches('"').count() <= 2 && !disposition.contains('/'), "{disposition}");
        let csv = response.bytes().await.unwrap();
        // The reader refuses rows of unequal length.
        let rows: Vec<_> = csv::Reader::from_reader(&csv[..]).records().map(Result::unwrap).collect();
        assert!(!rows.is_empty() && rows.iter().flatten().all(|cell| !cell.starts_with('=')), "{by}");
        assert!(by != "model" || rows.iter().any(|row| row[1] == format!("'{}", odd("model"))));
    }
}
