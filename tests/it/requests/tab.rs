//! The Requests tab, and what a share link shows of requests. The records are constructed.

use inferscope::chart::{Colour, Scatter, ScatterAxis, ScatterGroup, ScatterPoint};
use inferscope::requests::{Outcome, RequestRecord, Source};
use inferscope::signal::{Millis, UnixMs};
use inferscope::store::{Open, Store};
use inferscope::text::Unit;
use tempfile::TempDir;

use crate::support::{Server, free_port};

/// 2024-03-11T00:00:00Z.
const START: UnixMs = UnixMs(1_710_115_200_000);
const TAB: &str = "/endpoints/chat/requests";

/// Request `n` of 200 arrives `n` seconds after the start, and has its first token after `n` hundredths of a second.
async fn serve_records(data: &TempDir) -> Server {
    let store = Store::open(data.path(), Open::Writer).await.unwrap();
    let endpoint = store.ensure_endpoint("chat").await.unwrap().id;
    for number in 1..=200 {
        let ttft_s = number as f64 / 100.0;
        let record = RequestRecord {
            client: Some(if number > 150 { "<b>batch</b>" } else { "search-team" }.into()),
            replica: Some("10.1.2.3:8000".into()),
            ttft_s: Some(ttft_s),
            e2e_s: Some(ttft_s + 3.0),
            queue_time_s: Some(ttft_s * 0.75),
            prefill_time_s: Some(ttft_s * 0.25),
            decode_time_s: Some(3.0),
            prompt_tokens: Some(10 * number as u64),
            output_tokens: Some(31),
            ..RequestRecord::new(START + Millis::seconds(number), Source::Tap, Outcome::Ok)
        };
        // Traces saw some of the same requests.
        if number <= 20 {
            store.record_request(endpoint, RequestRecord::new(record.time, Source::Trace, Outcome::Ok));
        }
        store.record_request(endpoint, record);
    }
    store.close().await;
    Server::start(data.path(), &["serve"])
}

#[track_caller]
fn assert_shows(page: &str, texts: &[&str]) {
    for text in texts {
        assert!(page.contains(text), "{text:?} is not in {page}");
    }
}

#[tokio::test]
async fn the_tab_gives_exact_percentiles_of_the_selection_and_opens_one_request() {
    let data = TempDir::new().unwrap();
    let server = serve_records(&data).await;
    let all = server.text(TAB).await;
    assert_shows(
        &all,
        &["50 of 200 requests", "p95 1.9 s · p99 1.98 s", "only those from the tap", "search-team", "75%"],
    );
    assert!(!all.contains("<b>batch"));
    assert_shows(&all, &["First token by arrival"]);
    // These traces have no first token.
    assert_shows(&server.text(&format!("{TAB}?source=trace")).await, &["End to end by arrival"]);
    let selected = server.text(&format!("{TAB}?client=search-team&min_ttft_s=1.11&sort=-ttft_s")).await;
    assert_shows(&selected, &["40 of 40 requests", "p95 1.48 s · slowest 1.5 s", "First token ≥ 1.11 s"]);
    let paths =
        selected.split("<path class=\"indigo\"").skip(1).map(|path| path.split("data-keys").next().unwrap());
    assert_eq!(
        paths.map(|path| path.matches("h0").count()).collect::<Vec<_>>(),
        [40, 40],
        "each chart has a dot for each"
    );

    let slowest = selected.split("<tr id=\"request-").nth(1).unwrap().split('"').next().unwrap();
    let opened = server.text(&format!("{TAB}?request={slowest}")).await;
    assert_shows(
        &opened,
        &["Mar 11, 00:02:30.000", "width=\"25%\"", "Prefill</span> <b>375 ms", "Decode</span> <b>3 s"],
    );
    assert_shows(&server.text(&format!("{TAB}?outcome=error")).await, &["No requests match"]);
}

#[tokio::test]
async fn with_no_records_the_tab_shows_the_command_that_turns_them_on() {
    let (data, port) = (TempDir::new().unwrap(), free_port().min(65_534));
    let server = Server::start(data.path(), &["serve", &format!("chat=127.0.0.1:{port}")]);
    let command = format!("inferscope serve chat=127.0.0.1:{port} --tap {}", port + 1);
    assert_shows(&server.text(TAB).await, &[&command, "/api/v1/endpoints/chat/traces"]);
}

#[tokio::test]
async fn a_share_link_shows_no_client_no_address_and_nothing_outside_its_range() {
    let data = TempDir::new().unwrap();
    let server = serve_records(&data).await;
    let range =
        [("from", "2024-03-11T00:01:00Z"), ("to", "2024-03-11T00:02:00Z"), ("label", ""), ("lifetime", "1d")];
    let made =
        server.client.post(format!("{}/endpoints/chat/share", server.url)).form(&range).send().await.unwrap();
    let made = made.text().await.unwrap();
    let secret = made.split("/share/").nth(1).unwrap_or_else(|| panic!("{made}"));
    let link = format!("/share/{}", secret.split(['/', '"', '<']).next().unwrap());

    // Requests 60 to 115 both arrived and ended within the range.
    let list = format!("{link}/api/v1/endpoints/chat/requests");
    assert_eq!(server.json(&format!("{list}?from=2020-01-01&to=2030-01-01")).await["total"], 56);
    for path in [list.clone(), format!("{list}.csv"), format!("{link}{TAB}")] {
        let shown = server.text(&path).await;
        assert!(shown.contains("00:01:55") && !shown.contains("00:01:56"), "{shown}");
        assert!(!shown.contains("search-team") && !shown.contains("10.1.2.3"), "{shown}");
    }
    for probe in ["client=search-team", "sort=client", "sort=replica"] {
        assert_eq!(server.get(&format!("{list}?{probe}")).await.status(), 400, "{probe}");
    }
}

#[test]
fn a_crowded_chart_keeps_its_outliers_and_shows_where_most_requests_are() {
    // Nine points in ten lie in a small corner, and the others are spread over the lower half.
    let mut items: Vec<(usize, f64, f64)> = (0..100_000)
        .map(|index| {
            let (x, y) = ((index as f64 * 0.754_877).fract(), (index as f64 * 0.569_840).fract());
            if index < 90_000 { (index, x * 50.0, 4.0 + y / 10.0) } else { (index, x * 1000.0, y * 5.0) }
        })
        .collect();
    items.push((100_001, 500.0, 10.0));
    let scatter = Scatter {
        items: &items,
        x: ScatterAxis::Quantity(Unit::Count),
        y_unit: Unit::Seconds,
        groups: &[ScatterGroup { label: "Completed", colour: Colour::Indigo }],
        levels: Vec::new(),
        selected: None,
    };
    let plot = scatter
        .plot(|&(_, x, y)| Some(ScatterPoint { x, y, group: 0 }), |item| item.0.to_string())
        .to_string();
    let keys = plot.split("data-keys=\"").nth(1).unwrap().split('"').next().unwrap();
    let drawn: Vec<usize> = keys.split_whitespace().map(|key| key.parse().unwrap()).collect();
    assert!(drawn.len() <= 2400 && drawn.contains(&100_001));
    assert!(drawn.iter().filter(|index| **index < 90_000).count() > 1000);
}

#[test]
#[ignore = "needs Node and Chromium"]
fn in_a_browser() {
    crate::support::browser_test("requests.test.js");
}
