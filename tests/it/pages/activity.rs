//! The Activity view and the chart route, from recordings.

use inferscope::chart::SECTIONS;
use serde_json::json;

use super::fixture::{START_MS, Site, panel, pieces, texts};
use crate::support::{MockEngine, eventually, recording_path, truth, vllm_body};

#[tokio::test]
async fn a_recording_fills_the_page_and_every_chart_stands_alone() {
    let site = Site::start(&[("overload", &recording_path("vllm-overload"))], &[]);
    let page = site.server.text("/endpoints/overload").await;
    let truth = truth("vllm-overload");
    assert!(page.contains(&format!("{} requests", truth["requests_completed"])));
    for id in [
        "ttft",
        "itl",
        "e2e",
        "queue_time",
        "tpot",
        "time_split",
        "requests",
        "tokens",
        "load",
        "kv_cache",
        "cache_hit",
    ] {
        assert!(panel(&page, id).is_some_and(|panel| panel.contains("class=\"line")), "{id} has no line");
    }
    let ttft = panel(&page, "ttft").unwrap();
    assert!(
        ttft.contains(" window")
            && ttft.contains("data-label=\"Restart\"")
            && ttft.contains("data-label=\"Warm-up")
    );
    assert!(panel(&page, "speculation").is_none() && page.contains("No GPU is being measured"));

    for panel in SECTIONS.iter().flat_map(|section| &section.panels) {
        let response = site.server.get(&format!("/api/v1/endpoints/overload/charts/{}.svg", panel.id)).await;
        assert_eq!(response.headers()["content-type"], "image/svg+xml; charset=utf-8", "{}", panel.id);
        assert_eq!(texts(&response.text().await.unwrap())[0], format!("{} · overload", panel.title));
    }
}

#[tokio::test]
async fn what_a_source_cannot_give_is_explained_instead_of_drawn() {
    let site = Site::start(&[("small", &recording_path("llamacpp"))], &[]);
    let page = site.server.text("/endpoints/small").await;
    assert!(panel(&page, "ttft").is_none() && panel(&page, "tokens").is_some());
    assert!(page.contains("Time to first token") && page.contains("llama.cpp does not export"), "{page}");
    let chart = site.server.text("/api/v1/endpoints/small/charts/ttft.svg").await;
    assert!(texts(&chart).iter().any(|text| text.starts_with("llama.cpp does not export")));
}

#[tokio::test]
async fn an_outage_is_a_gap_but_the_time_between_slow_scrapes_is_not() {
    // Every 20 s, with two failures and later two minutes in which nothing was scraped at all.
    let seconds = (0..=900).step_by(20).filter(|second| !(600..720).contains(second));
    let scrapes =
        seconds.map(|second| (second, (!(300..340).contains(&second)).then(|| vllm_body(second as u64, 1))));
    let site = Site::constructed(scrapes);
    for step in ["", "&step=5s"] {
        let svg =
            site.server.text(&format!("/api/v1/endpoints/made/charts/load.svg?hide=load:Queued{step}")).await;
        assert_eq!((pieces(&svg, "line"), pieces(&svg, "dots")), (3, 0), "{step}");
    }
}

#[tokio::test]
async fn an_empty_view_says_why() {
    let site = Site::constructed((0..30).map(|scrape| (scrape * 5, Some(vllm_body(7, 1)))));
    let idle = site.server.text("/endpoints/made").await;
    assert!(panel(&idle, "ttft").unwrap().contains("No requests in this range"));
    let before = site.server.text("/endpoints/made?from=2020-01-01&to=2020-01-02").await;
    assert!(before.contains("No data in this range") && before.contains("Show the newest data"));
}

#[tokio::test]
async fn a_bad_view_is_refused_with_its_remedy() {
    let site = Site::constructed((0..3).map(|scrape| (scrape * 5, Some(vllm_body(7, 1)))));
    for (rest, status, words) in [
        ("ttft.svg?from=2026-03-02&to=2026-03-01", 400, "backwards"),
        ("ttft.svg?tz=Mars/Olympus", 400, "not a time zone"),
        ("ttft.svg?from=2026-03-01&to=2026-03-02&step=1s", 400, "leave step out"),
        ("ttft.svg?compare=never", 400, "previous, yesterday or week"),
        ("ttft.svg?scale=cubic", 400, "linear or log"),
        ("nothing.svg", 404, "use one of ttft, itl"),
        ("ttft.png", 404, "end the address in .svg"),
    ] {
        let (got, body) = site.ask(&format!("/api/v1/endpoints/made/charts/{rest}")).await;
        assert!(got == status && body.contains(words), "{rest}: {got} {body}");
    }
    for range in ["from=1970-01-01&to=2999-01-01", "from=2026-03-01T10:00:00Z&to=2026-03-01T10:00:00.001Z"] {
        for tab in ["", "/replicas", "/export"] {
            assert_eq!(
                site.ask(&format!("/endpoints/made{tab}?{range}&compare=previous")).await.0,
                200,
                "{tab} {range}"
            );
        }
    }
}

#[tokio::test]
async fn notes_and_objectives_are_drawn_and_names_stay_text() {
    let body = |requests| vllm_body(requests, 1).replace("test-model", "<script>\\\"模\\n");
    let site = Site::constructed((0..30).map(|scrape| (scrape * 5, Some(body(scrape as u64)))));
    let note = json!({ "time": START_MS / 1000 + 20, "text": "<b>v2\u{1}</b>" });
    assert_eq!(site.post("/api/v1/endpoints/made/notes", note).await.0, 201);
    let objective = json!({ "measure": "ttft", "within": "500ms", "target": 0.95 });
    assert_eq!(site.post("/api/v1/endpoints/made/objectives", objective).await.0 / 100, 2);

    let page = site.server.text("/endpoints/made?by=model").await;
    assert!(!page.contains("<script>") && !page.contains("<b>v2"));
    let texts = texts(&site.server.text("/api/v1/endpoints/made/charts/ttft.svg?by=model").await);
    for expected in ["<b>v2 </b>", "Objective: 95% within 500 ms", "<script>\"模 "] {
        assert!(texts.iter().any(|text| text.starts_with(expected)), "{expected} is not in {texts:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sixty_four_gpus_are_a_band_with_the_hot_one_named_and_a_custom_series_has_a_panel() {
    let temperature = |number: u32| {
        let (node, gpu, celsius) = (number / 8, number % 8, if number == 43 { 91 } else { 60 + number % 3 });
        format!(
            "DCGM_FI_DEV_GPU_TEMP{{gpu=\"{gpu}\",UUID=\"GPU-{number:08}\",Hostname=\"node-{node}\"}} {celsius}\n"
        )
    };
    let exporter = MockEngine::start((0..64).map(temperature).collect::<String>()).await;
    let engine = MockEngine::start(vllm_body(1, 1) + "open_files 42\n").await;
    let config = tempfile::NamedTempFile::new().unwrap();
    let (exporter_url, engine_url) = (exporter.url(), engine.url());
    let settings = format!(
        r#"[[endpoint]]
        name = "big"
        target = [
          {{ url = "{exporter_url}" }},
          {{ url = "{engine_url}", series = [{{ name = "open_files", kind = "gauge", unit = "files" }}] }},
        ]"#
    );
    std::fs::write(&config, settings).unwrap();
    let site = Site::start(&[], &["--config", config.path().to_str().unwrap()]);

    let page = eventually("every source's panel", async || {
        let page = site.ask("/endpoints/big").await.1;
        let is_drawn = |id: &&str| panel(&page, id).is_some_and(|panel| panel.contains("<path class="));
        ["gpu_temperature", "custom_open_files", "memory"].iter().all(is_drawn).then_some(page)
    })
    .await;
    let gpus = panel(&page, "gpu_temperature").unwrap();
    assert!(gpus.contains("<span>node-5 · GPU 3</span> <b>91</b>"), "{gpus}");
    assert!(gpus.contains("<span>Median of the other 63</span> <b>61</b>"), "{gpus}");
    assert!(panel(&page, "custom_open_files").unwrap().contains("<span>files</span> <b>42</b>"));
    assert!(panel(&page, "memory").unwrap().contains("this host"));
}
