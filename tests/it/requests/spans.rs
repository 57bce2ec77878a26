//! The span decoders. vLLM's spans are real; the others are constructed after each engine's source.

use std::io::{BufRead, BufReader};

use base64::prelude::{BASE64_STANDARD, Engine};
use inferscope::requests::{Encoding, ExportError, LayerFilter, Outcome, RequestRecord, read_export};
use inferscope::signal::{EndpointId, UnixMs};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::Event;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use serde_json::{Value, json};

use crate::support::repository;

pub const START_MS: u64 = 1_710_115_200_000;

/// Each export that a real vLLM sent during the recording `vllm-slots`.
pub fn real_exports() -> Vec<Vec<u8>> {
    let file = std::fs::File::open(repository().join("tests/recordings/vllm-slots/traces.jsonl.gz")).unwrap();
    let lines = BufReader::new(flate2::read::GzDecoder::new(file)).lines();
    let body = |line: Value| BASE64_STANDARD.decode(line["body_base64"].as_str().unwrap()).unwrap();
    lines.map(|line| body(serde_json::from_str(&line.unwrap()).unwrap())).collect()
}

fn any_value(value: &Value) -> AnyValue {
    let value = match value {
        Value::String(text) => any_value::Value::StringValue(text.clone()),
        Value::Bool(flag) => any_value::Value::BoolValue(*flag),
        Value::Array(items) => {
            any_value::Value::ArrayValue(ArrayValue { values: items.iter().map(any_value).collect() })
        }
        number if number.is_i64() => any_value::Value::IntValue(number.as_i64().unwrap()),
        number => any_value::Value::DoubleValue(number.as_f64().unwrap()),
    };
    AnyValue { value: Some(value) }
}

pub fn attributes(object: &Value) -> Vec<KeyValue> {
    let pair = |(key, value): (&String, &Value)| KeyValue {
        key: key.clone(),
        value: Some(any_value(value)),
        ..Default::default()
    };
    object.as_object().unwrap().iter().map(pair).collect()
}

/// It lasts two seconds.
pub fn span(trace: u8, name: &str, values: &Value) -> Span {
    Span {
        trace_id: vec![trace; 16],
        span_id: rand::random::<u64>().to_le_bytes().into(),
        name: name.to_owned(),
        start_time_unix_nano: START_MS * 1_000_000,
        end_time_unix_nano: (START_MS + 2000) * 1_000_000,
        attributes: attributes(values),
        ..Span::default()
    }
}

pub fn export(service: &str, spans: Vec<Span>) -> ExportTraceServiceRequest {
    let resource =
        Resource { attributes: attributes(&json!({"service.name": service})), ..Resource::default() };
    let scope_spans = vec![ScopeSpans { spans, ..ScopeSpans::default() }];
    ExportTraceServiceRequest {
        resource_spans: vec![ResourceSpans {
            resource: Some(resource),
            scope_spans,
            ..ResourceSpans::default()
        }],
    }
}

/// The records of the spans, which must be the same in both encodings.
fn records(spans: Vec<Span>) -> Vec<RequestRecord> {
    let export = export("chat", spans);
    let read = read_export(&export.encode_to_vec(), Encoding::Protobuf).unwrap();
    assert_eq!(read_export(&serde_json::to_vec(&export).unwrap(), Encoding::Json).unwrap(), read);
    let mut layers = LayerFilter::default();
    read.into_iter().filter(|span| layers.admits(EndpointId(1), span)).map(|span| span.record).collect()
}

#[test]
fn each_engines_request_span_is_read_in_its_own_units() {
    let sglang = json!({
        "rid": "ab", "gen_ai.response.model": "m", "gen_ai.usage.prompt_tokens": 90, "gen_ai.usage.cached_tokens": 64,
        "gen_ai.usage.completion_tokens": 7, "gen_ai.latency.time_to_first_token": 0.25, "gen_ai.latency.e2e": 2.0,
        "gen_ai.response.finish_reasons": "[\"length\"]",
    });
    let dynamo = json!({"model": "m", "input_tokens": "90", "output_tokens": 7, "ttft_ms": "250.00"});
    let trtllm = json!({
        "gen_ai.usage.prompt_tokens": 90, "gen_ai.usage.completion_tokens": 7, "gen_ai.latency.time_in_queue": 0.125,
        "gen_ai.latency.time_to_first_token": 0.25, "gen_ai.response.finish_reasons": ["stop", "length"],
    });
    let conventions = json!({
        "gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 90,
        "gen_ai.usage.output_tokens": 7, "gen_ai.usage.cache_read.input_tokens": 64, "gen_ai.response.time_to_first_chunk": 0.25,
    });
    for (name, values, model, reason, cached) in [
        (" Req ab", sglang, Some("m"), Some("length"), Some(64)),
        ("http-request", dynamo, Some("m"), None, None),
        ("llm_request", trtllm, None, Some("stop"), None),
        ("chat m", conventions, Some("m"), None, Some(64)),
    ] {
        let [record] = &records(vec![span(1, name, &values)])[..] else { panic!("{name} gave no record") };
        assert_eq!((record.time, record.outcome), (UnixMs(START_MS as i64), Outcome::Ok), "{name}");
        assert_eq!(
            [record.ttft_s, record.decode_time_s, record.e2e_s],
            [0.25, 1.75, 2.0].map(Some),
            "{name}"
        );
        assert_eq!(
            [record.prompt_tokens, record.cached_tokens, record.output_tokens],
            [Some(90), cached, Some(7)],
            "{name}"
        );
        assert_eq!((record.model.as_deref(), record.finish_reason.as_deref()), (model, reason), "{name}");
    }
}

#[test]
fn a_request_that_several_layers_traced_counts_once() {
    let engine = json!({"gen_ai.usage.prompt_tokens": 90, "gen_ai.latency.e2e": 1.0});
    let tokens = json!({"model": "m", "input_tokens": 90, "output_tokens": 7});
    let call = |prompt: u64| json!({"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": prompt});
    let found = records(vec![
        span(1, "llm_request", &engine),
        span(1, "engine.generate", &tokens),
        span(1, "generate", &tokens),
        span(1, "http-request", &tokens),
        span(2, "prefill Req ab", &engine),
        span(3, "decode Req ab", &engine),
        span(
            4,
            "invoke_agent",
            &json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 30}),
        ),
        span(4, "chat", &call(10)),
        span(4, "chat", &call(20)),
        span(5, "Load weights", &json!({})),
    ]);
    let prompts: Vec<_> = found.iter().flat_map(|record| record.prompt_tokens).collect();
    assert_eq!((prompts, found[0].model.as_deref()), (vec![90, 90, 10, 20], Some("m")));
}

#[test]
fn a_spans_error_decides_its_outcome() {
    let failed = Some(Status { code: 2, message: "any text".to_owned() });
    let found = records(vec![
        Span { status: failed.clone(), ..span(1, "chat", &json!({"gen_ai.operation.name": "chat"})) },
        Span {
            status: failed,
            ..span(2, "chat", &json!({"gen_ai.operation.name": "chat", "error.type": "429"}))
        },
        span(
            3,
            "chat",
            &json!({"gen_ai.operation.name": "chat", "gen_ai.response.finish_reasons": ["abort"]}),
        ),
    ]);
    let outcomes: Vec<_> = found.iter().map(|record| record.outcome).collect();
    assert_eq!(outcomes, [Outcome::Error, Outcome::Rejected, Outcome::Cancelled]);
}

#[test]
fn dynamos_last_event_tells_a_cancel_and_a_rejection_from_a_failure() {
    for (kind, outcome) in [
        ("cancelled", Outcome::Cancelled),
        ("validation", Outcome::Rejected),
        ("not_found", Outcome::Rejected),
        ("overload", Outcome::Error),
    ] {
        let last = Event {
            attributes: attributes(&json!({"status": "error", "error_type": kind})),
            ..Event::default()
        };
        let found = records(vec![Span {
            events: vec![last],
            status: Some(Status { code: 2, message: String::new() }),
            ..span(1, "http-request", &json!({"model": "m", "input_tokens": "0", "output_tokens": "0"}))
        }]);
        assert_eq!((found[0].outcome, found[0].prompt_tokens, found[0].output_tokens), (outcome, None, None));
    }
}

#[test]
fn an_export_that_is_cut_anywhere_is_refused_or_gives_a_part_of_its_requests() {
    let body = real_exports()
        .into_iter()
        .find(|body| (1..4).contains(&read_export(body, Encoding::Protobuf).unwrap().len()))
        .unwrap();
    let whole = read_export(&body, Encoding::Protobuf).unwrap();
    for length in 0..body.len() {
        match read_export(&body[..length], Encoding::Protobuf) {
            Ok(part) => assert!(whole.starts_with(&part)),
            Err(error) => assert_eq!(error, ExportError::Malformed),
        }
    }
    assert_eq!(read_export(&vec![0; (16 << 20) + 1], Encoding::Protobuf), Err(ExportError::TooLarge));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..ProptestConfig::default() })]

    /// Whatever prost's generated decoder accepts must read the same after prost has written it again.
    #[test]
    fn a_damaged_export_reads_as_it_does_after_a_round_trip_through_prost(
        place in any::<prop::sample::Index>(),
        byte in any::<u8>(),
    ) {
        let values = json!({"gen_ai.usage.prompt_tokens": 90, "gen_ai.latency.e2e": 1.5, "gen_ai.response.finish_reasons": ["stop"]});
        let mut body = export("chat", vec![Span { span_id: vec![2; 8], ..span(1, "llm_request", &values) }]).encode_to_vec();
        *place.get_mut(&mut body) = byte;
        let counts = |body: &[u8]| {
            let spans = read_export(body, Encoding::Protobuf).ok()?;
            Some(spans.iter().map(|span| (span.record.time, span.record.prompt_tokens, span.record.e2e_s)).collect::<Vec<_>>())
        };
        if let (Some(ours), Ok(decoded)) = (counts(&body), ExportTraceServiceRequest::decode(body.as_slice())) {
            prop_assert_eq!(Some(ours), counts(&decoded.encode_to_vec()));
        }
    }
}
