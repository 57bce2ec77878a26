//! The reader of replies. Ollama's replies are real; the others are constructed after each API's reference.

use std::time::Duration;

use inferscope::requests::{Ending, Outcome, ReplyReader, RequestId, RequestRecord, Source};
use inferscope::signal::UnixMs;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::invariants::{self, read_split};
use super::ollama;
use crate::support::repository;

const EVENTS: &str = "text/event-stream; charset=utf-8";
const LINES: &str = "application/x-ndjson";
const JSON: &str = "application/json";

pub const CHAT: &str = r#"data: {"model":"m","choices":[{"index":0,"delta":{"role":"assistant","content":""}}]}

: keep-alive

data: {"model":"m","choices":[{"index":0,"delta":{"reasoning_content":"a \"}\\"}}],"usage":null}

data: {"model":"m","choices":[{"index":0,"delta":{"content":"é many tokens"},"finish_reason":"stop"}]}

data: {"model":"m","choices":[],"usage":{"prompt_tokens":90,"completion_tokens":7,"prompt_tokens_details":{"cached_tokens":64}}}

data: [DONE]

"#;

pub const MESSAGES: &str = r#"event: message_start
data: {"type":"message_start","message":{"model":"m","content":[],"usage":{"input_tokens":20,"cache_read_input_tokens":64,"cache_creation_input_tokens":6,"output_tokens":1}}}

event: content_block_start
data: {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}

event: content_block_start
data: {"type":"content_block_start","index":1,"content_block":{"type":"tool_use","name":"search","input":{}}}

event: message_delta
data: {"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":7}}

event: message_stop
data: {"type":"message_stop"}

"#;

pub const RESPONSES: &str = r#"event: response.created
data: {"type":"response.created","response":{"model":"m","status":"in_progress","error":null,"usage":null}}

event: response.output_item.added
data: {"type":"response.output_item.added","item":{"type":"message","content":[]}}

event: response.output_text.delta
data: {"type":"response.output_text.delta","delta":"Hi"}

event: response.completed
data: {"type":"response.completed","response":{"model":"m","status":"completed","usage":{"input_tokens":90,"output_tokens":7,"input_tokens_details":{"cached_tokens":64}}}}

"#;

fn finish(reader: ReplyReader, ending: Ending) -> RequestRecord {
    let record = reader.finish(ending, Duration::from_secs(99), UnixMs(0), Source::Tap).record;
    RequestRecord { id: RequestId(0), ..record }
}

/// The first part comes after one second, the second after two, and so on.
fn read_timed<'a>(content_type: &str, parts: impl Iterator<Item = &'a str>, ending: Ending) -> RequestRecord {
    let mut reader = ReplyReader::new(200, content_type);
    for (part, second) in parts.zip(1..) {
        reader.read(part.as_bytes(), Duration::from_secs(second));
    }
    finish(reader, ending)
}

fn read_whole(status: u16, content_type: &str, body: impl AsRef<[u8]>) -> RequestRecord {
    let mut reader = ReplyReader::new(status, content_type);
    reader.read(body.as_ref(), Duration::from_secs(1));
    finish(reader, Ending::Complete)
}

fn tokens(record: &RequestRecord) -> [Option<u64>; 3] {
    [record.prompt_tokens, record.cached_tokens, record.output_tokens]
}

#[test]
fn the_first_token_is_the_first_content_reasoning_or_tool_call() {
    for (body, reason) in [(CHAT, "stop"), (MESSAGES, "tool_use"), (RESPONSES, "completed")] {
        let record = read_timed(EVENTS, body.split_inclusive("\n\n"), Ending::Complete);
        assert_eq!((record.outcome, record.ttft_s), (Outcome::Ok, Some(3.0)), "{reason}");
        assert_eq!(tokens(&record), [Some(90), Some(64), Some(7)], "{reason}");
        assert_eq!((record.model.as_deref(), record.finish_reason.as_deref()), (Some("m"), Some(reason)));
    }
}

#[test]
fn real_ollama_replies_give_their_counts_and_times() {
    let chat = read_whole(200, LINES, ollama("chat-stream.ndjson"));
    assert_eq!(
        (chat.outcome, chat.ttft_s, tokens(&chat)),
        (Outcome::Ok, Some(1.0), [Some(13), None, Some(12)])
    );
    let parts = [chat.load_time_s, chat.prefill_time_s, chat.decode_time_s];
    assert_eq!(parts, [Some(0.975_337_18), Some(0.092_747_354), Some(0.509_633_7)]);
    assert!((chat.queue_time_s.unwrap() - 0.006_329_798).abs() < 1e-9);

    let whole = read_whole(200, JSON, ollama("generate.json"));
    assert_eq!(
        (whole.outcome, whole.ttft_s, tokens(&whole)),
        (Outcome::Ok, None, [Some(16), None, Some(12)])
    );
    let without_usage = read_whole(200, EVENTS, ollama("v1-chat-stream-nousage.sse"));
    assert_eq!((without_usage.outcome, tokens(&without_usage)), (Outcome::Ok, [None; 3]));
    assert_eq!(read_whole(404, JSON, ollama("chat-404.json")).outcome, Outcome::Rejected);
}

#[test]
fn a_whole_reply_has_a_first_token_only_if_the_server_timed_it() {
    let reply =
        |more: &str| read_whole(200, JSON, format!(r#"{{"choices":[{{"index":0,"text":"x"}}]{more}}}"#));
    assert_eq!((reply("").outcome, reply("").ttft_s), (Outcome::Ok, None));
    assert_eq!(reply(r#","stats":{"time_to_first_token":0.25}"#).ttft_s, Some(0.25));
    assert_eq!(reply(r#","metrics":{"time_to_first_token_ms":250,"queue_time_ms":500}"#).ttft_s, Some(0.75));
    let llama_cpp = reply(r#","timings":{"cache_n":64,"prompt_n":26,"predicted_n":7,"prompt_ms":50.0}"#);
    assert_eq!((llama_cpp.ttft_s, tokens(&llama_cpp)), (None, [Some(90), Some(64), Some(7)]));
}

#[test]
fn a_stream_that_fails_or_stops_early_is_not_ok() {
    let start = || CHAT.split_inclusive("\n\n").take(3);
    for (ending, outcome) in [
        (Ending::HungUp, Outcome::Cancelled),
        (Ending::Broken, Outcome::Error),
        (Ending::Complete, Outcome::Error),
    ] {
        let record = read_timed(EVENTS, start(), ending);
        assert_eq!((record.outcome, record.ttft_s, tokens(&record)), (outcome, Some(3.0), [None; 3]));
    }
    for error in [
        "data: {\"error\":{\"message\":\"out of memory\"}}\n\ndata: [DONE]\n\n",
        "data: {\"object\":\"error\"}\n\ndata: [DONE]\n\n",
        "event: error\ndata: oops\n\ndata: [DONE]\n\n",
        "error: {\"code\":500}\n\ndata: [DONE]\n\n",
    ] {
        assert_eq!(
            read_timed(EVENTS, start().chain([error]), Ending::Complete).outcome,
            Outcome::Error,
            "{error}"
        );
    }
    let lines = "{\"response\":\"a\",\"done\":false}\n{\"error\":\"runner stopped\"}\n";
    assert_eq!(read_whole(200, LINES, lines).outcome, Outcome::Error);
    assert_eq!(read_timed(EVENTS, [CHAT].into_iter(), Ending::HungUp).outcome, Outcome::Ok);
    let cut = read_timed(EVENTS, MESSAGES.split_inclusive("\n\n").take(3), Ending::HungUp);
    assert_eq!(tokens(&cut), [Some(90), Some(64), None], "the placeholder is no count");
}

#[test]
fn a_reply_that_is_not_understood_has_only_its_status() {
    let deep = format!("{}\"usage\":{{\"prompt_tokens\":5}}{}", "{\"a\":".repeat(50_000), "}".repeat(50_000));
    for body in ["<html>ok</html>", "", "data: \u{0}\u{1}\n\n", "{\"usage\":{\"prompt_tokens\":-3}}", &deep] {
        let record = read_whole(200, EVENTS, body);
        assert_eq!((record.outcome, record.ttft_s, tokens(&record)), (Outcome::Ok, None, [None; 3]));
    }
}

fn bodies() -> Vec<(&'static str, Vec<u8>)> {
    let mut bodies = vec![
        (LINES, ollama("chat-stream.ndjson")),
        (JSON, ollama("generate.json")),
        (EVENTS, ollama("v1-chat-stream-usage.sse")),
    ];
    for line_end in ["\n", "\r\n", "\r"] {
        bodies.extend(
            [CHAT, MESSAGES, RESPONSES].map(|body| (EVENTS, body.replace('\n', line_end).into_bytes())),
        );
    }
    bodies
}

#[test]
fn every_split_in_two_and_single_bytes_read_the_same() {
    for (content_type, body) in bodies() {
        let whole = read_split(content_type, &[&body]);
        assert!(whole.0.output_tokens.is_some());
        assert_eq!(read_split(content_type, &body.chunks(1).collect::<Vec<_>>()), whole);
        for at in 0..body.len() {
            assert_eq!(read_split(content_type, &[&body[..at], &body[at..]]), whole, "split at {at}");
        }
    }
}

#[test]
fn only_the_usage_event_is_left_out() {
    for line_end in ["\n", "\r\n"] {
        let without: String =
            CHAT.split_inclusive("\n\n").filter(|event| !event.contains("prompt_tokens")).collect();
        let (_, shown) = read_split(EVENTS, &[CHAT.replace('\n', line_end).as_bytes()]);
        assert_eq!(String::from_utf8(shown).unwrap(), without.replace('\n', line_end));
    }
}

/// These events are constructed after the source of Ollama's `/v1/completions`.
#[test]
fn a_usage_of_zeros_in_every_event_is_no_count_and_hides_no_event() {
    let event = |choices: &str, prompt: u64, output: u64| {
        format!(
            "data: {{\"choices\":[{choices}],\"usage\":{{\"prompt_tokens\":{prompt},\"completion_tokens\":{output}}}}}\n\n"
        )
    };
    let answer = [
        event(r#"{"text":"a","index":0,"finish_reason":null}"#, 0, 0),
        event(r#"{"text":"","index":0,"finish_reason":null}"#, 0, 0),
        event(r#"{"text":"","index":0,"finish_reason":"length"}"#, 0, 0),
    ];
    let cancelled = read_timed(EVENTS, answer.iter().take(2).map(String::as_str), Ending::HungUp);
    assert_eq!((cancelled.outcome, tokens(&cancelled)), (Outcome::Cancelled, [None; 3]));

    // Some gateways give the last event an empty choice.
    for choices in ["", r#"{"index":0,"delta":{}}"#] {
        let body = format!("{}{}", answer.concat(), event(choices, 13, 2));
        let (record, shown) = read_split(EVENTS, &[body.as_bytes()]);
        assert_eq!(tokens(&record), [Some(13), None, Some(2)]);
        assert_eq!(String::from_utf8(shown).unwrap(), answer.concat());
    }
}

#[test]
fn the_fuzzers_seeds_and_earlier_failures_keep_the_invariants() {
    for folder in ["fuzz/seeds/requests", "fuzz/regressions"] {
        for file in std::fs::read_dir(repository().join(folder)).unwrap() {
            invariants::check(&std::fs::read(file.unwrap().path()).unwrap());
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_replies_read_the_same_however_they_are_split(
        (content_type, mut body) in prop::sample::select(bodies()),
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(b"{}[]\",:\\\r\n d0".as_slice())), 0..8),
        size in 1_usize..200,
    ) {
        for (place, byte) in damage {
            *place.get_mut(&mut body) = byte;
        }
        invariants::check(&body);
        let parts: Vec<_> = body.chunks(size).collect();
        prop_assert_eq!(read_split(content_type, &parts).0, read_split(content_type, &[&body]).0);
    }
}
