//! The live socket, as a script and as a page use it.

use futures_util::StreamExt;
use inferscope::web::live::edits::edits;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

use super::fixture::Site;
use crate::support::{MockEngine, vllm_body};

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

async fn connect(site: &Site, query: &str) -> Result<Socket, u16> {
    let url = format!("{}/api/v1/endpoints/chat/live{query}", site.server.url.replacen("http", "ws", 1));
    match connect_async(url).await {
        Ok((socket, _)) => Ok(socket),
        Err(tungstenite::Error::Http(response)) => Err(response.status().as_u16()),
        Err(error) => panic!("{error}"),
    }
}

async fn next(socket: &mut Socket) -> Value {
    loop {
        let message = tokio::time::timeout(std::time::Duration::from_secs(120), socket.next()).await;
        if let Message::Text(text) = message.expect("a message").unwrap().unwrap() {
            return serde_json::from_str(&text).unwrap();
        }
    }
}

/// What a browser does with a message's edits.
fn apply(old: &str, edits: &Value) -> String {
    let old: Vec<u16> = old.encode_utf16().collect();
    let piece = |edit: &Value| match edit.as_str() {
        Some(text) => text.to_owned(),
        None => {
            String::from_utf16(&old[edit[0].as_u64().unwrap() as usize..edit[1].as_u64().unwrap() as usize])
                .unwrap()
        }
    };
    edits.as_array().unwrap().iter().map(piece).collect()
}

async fn watched() -> (MockEngine, Site) {
    let engine = MockEngine::start(vllm_body(0, 1)).await;
    let site = Site::start(&[], &[&format!("chat={}", engine.url())]);
    engine.scraped().await;
    (engine, site)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_script_is_sent_the_summary_as_it_changes() {
    let (engine, site) = watched().await;
    let mut socket = connect(&site, "").await.unwrap();
    assert_eq!(next(&mut socket).await["endpoint"], "chat");
    engine.set(200, vllm_body(7, 1));
    while next(&mut socket).await["summary"]["output_tokens"] != 70 {}

    let split = next(&mut connect(&site, "?by=replica").await.unwrap()).await;
    assert_eq!(split["summary"]["rows"][0]["replica"], engine.address.to_string());
    assert_eq!(connect(&site, "?from=teatime").await.err(), Some(400));
}

#[tokio::test(flavor = "multi_thread")]
async fn viewers_of_one_view_share_small_updates_whoever_is_slow() {
    let (engine, site) = watched().await;
    let view = "?from=now-6h&page=activity";
    let (_never_reads, mut socket) =
        (connect(&site, view).await.unwrap(), connect(&site, view).await.unwrap());
    engine.set(200, vllm_body(37, 1));
    let (mut page, mut smallest) = (String::new(), usize::MAX);
    while !page.contains("37 requests") || smallest * 10 > page.len() {
        let message = next(&mut socket).await;
        page = apply(&page, &message["edits"]);
        smallest = smallest.min(message.to_string().len());
    }
    assert!(page.starts_with("<div id=\"view\"") && page.trim_end().ends_with("</div>"));

    // One who joins late needs nothing that came before.
    let mut late = connect(&site, "?page=activity&from=now-6h").await.unwrap();
    assert!(apply("", &next(&mut late).await["edits"]).contains("37 requests"));
}

#[test]
fn an_edit_holds_only_what_changed() {
    let old = "<svg>\n<path d=\"M0 0l12 1 12 2 12 3\"/>\n</svg>\n";
    assert_eq!(json!(edits(old, &old.replace("12 3", "12 -9"))), json!([[0, 33], "-9\"/>\n", [38, 45]]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn edits_rebuild_any_text(pieces in prop::collection::vec(("[aéè😀😁\n]{0,3}|a{16,20}", 0..6_u8), 0..40)) {
        let without = |left_out| pieces.iter().filter(|(_, side)| *side != left_out).map(|(text, _)| text.as_str()).collect::<String>();
        let (old, new) = (without(0), without(1));
        prop_assert_eq!(apply(&old, &json!(edits(&old, &new))), new);
    }
}
