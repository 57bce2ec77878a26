//! The notes routes.

use serde_json::{Value, json};

use super::fixture::Site;
use crate::support::recording_path;

const NOTES: &str = "/api/v1/endpoints/chat/notes";

fn site() -> Site {
    let recording = recording_path("llamacpp");
    Site::start(&[("chat", &recording), ("other", &recording)], &[])
}

async fn listed(site: &Site, query: &str) -> Vec<Value> {
    site.server.json(&format!("{NOTES}{query}")).await["notes"].as_array().unwrap().clone()
}

#[tokio::test]
async fn a_note_is_stored_once_however_its_time_is_written() {
    let site = site();
    let spellings =
        [json!("2026-03-01T10:00:00Z"), json!(" 2026-03-01 11:00:00+01:00 "), json!(1_772_359_200)];
    for time in spellings {
        assert_eq!(site.post(NOTES, json!({ "time": time, "text": "v2" })).await.0, 201);
    }
    site.post(&format!("{NOTES}?tz=Asia/Tokyo"), json!({ "time": "2026-03-01T18:00", "text": "v1" })).await;
    site.post(NOTES, json!({ "text": "now" })).await;

    let notes = listed(&site, "?to=2026-03-02").await;
    let seen: Vec<_> =
        notes.iter().map(|note| (note["time"].as_str().unwrap(), note["text"].as_str().unwrap())).collect();
    assert_eq!(seen, [("2026-03-01T09:00:00Z", "v1"), ("2026-03-01T10:00:00Z", "v2")]);
    assert_eq!(listed(&site, "?from=now-10m").await[0]["text"], "now");

    let remove = async |endpoint: &str| {
        let url = format!("{}/api/v1/endpoints/{endpoint}/notes/{}", site.server.url, notes[0]["id"]);
        site.server.client.delete(url).send().await.unwrap().status().as_u16()
    };
    assert_eq!([remove("other").await, remove("chat").await, remove("chat").await], [404, 204, 404]);
    assert_eq!(listed(&site, "").await.len(), 2);
}

#[tokio::test]
async fn a_bad_note_is_refused_with_its_cause() {
    let site = site();
    for (note, words) in [
        (json!({ "text": "  " }), "cannot be empty"),
        (json!({ "text": "x".repeat(1001) }), "at most 1000 characters"),
        (json!({ "text": "v2", "time": "teatime" }), "teatime"),
        (json!({ "time": "now" }), "text"),
    ] {
        let (status, body) = site.post(NOTES, note).await;
        assert!(status == 400 && body["error"].as_str().unwrap().contains(words), "{status} {body}");
    }
    assert!(listed(&site, "").await.is_empty());
}
