//! OTLP's JSON encoding. Lists are kept as raw text, and their elements are parsed one at a time.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::ExportError;
use super::span::{AttributeValue, CLIENT_KIND, ERROR_STATUS, Resource, Span};

type Result<T = ()> = std::result::Result<T, ExportError>;

/// An event, and every message above a span. Each uses only some of these fields.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container<'a> {
    #[serde(borrow, alias = "resource_spans")]
    resource_spans: Vec<&'a RawValue>,
    resource: Option<&'a RawValue>,
    attributes: Vec<&'a RawValue>,
    #[serde(alias = "scope_spans")]
    scope_spans: Vec<&'a RawValue>,
    spans: Vec<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JsonSpan<'a> {
    #[serde(borrow)]
    trace_id: Cow<'a, str>,
    span_id: Cow<'a, str>,
    name: Cow<'a, str>,
    kind: Option<&'a RawValue>,
    start_time_unix_nano: Option<&'a RawValue>,
    end_time_unix_nano: Option<&'a RawValue>,
    attributes: Vec<&'a RawValue>,
    events: Vec<&'a RawValue>,
    status: Option<Status<'a>>,
}

#[derive(Deserialize)]
struct Status<'a> {
    #[serde(borrow)]
    code: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attribute<'a> {
    #[serde(borrow)]
    key: Cow<'a, str>,
    value: Option<AnyValue<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AnyValue<'a> {
    string_value: Option<String>,
    #[serde(borrow, alias = "doubleValue", alias = "boolValue")]
    int_value: Option<&'a RawValue>,
    array_value: Option<Array<'a>>,
}

#[derive(Deserialize)]
struct Array<'a> {
    #[serde(borrow, default)]
    values: Vec<&'a RawValue>,
}

pub fn read(export: &[u8], keep: &mut impl FnMut(&Resource, &Span) -> Result) -> Result {
    let export: Container = serde_json::from_slice(export).map_err(|_| ExportError::Malformed)?;
    for resource_spans in export.resource_spans {
        let resource_spans: Container = parse(resource_spans)?;
        let mut resource = Resource::default();
        if let Some(message) = resource_spans.resource {
            read_attributes(&parse::<Container>(message)?.attributes, |key, value| resource.set(key, value))?;
        }
        for scope_spans in resource_spans.scope_spans {
            for span in parse::<Container>(scope_spans)?.spans {
                keep(&resource, &read_span(&parse(span)?)?)?;
            }
        }
    }
    Ok(())
}

fn read_span(json: &JsonSpan<'_>) -> Result<Span> {
    let number = |raw: Option<&RawValue>| raw.and_then(|raw| unquoted(raw).parse::<u64>().ok());
    let is = |raw: Option<&RawValue>, code, name| {
        number(raw) == Some(code) || raw.is_some_and(|raw| unquoted(raw) == name)
    };
    let mut span = Span::default();
    span.set_trace_id(&id_bytes(&json.trace_id));
    span.set_span_id(&id_bytes(&json.span_id));
    span.set_name(&json.name);
    span.start_ns = number(json.start_time_unix_nano).unwrap_or_default();
    span.end_ns = number(json.end_time_unix_nano).unwrap_or_default();
    span.is_client = is(json.kind, CLIENT_KIND, "SPAN_KIND_CLIENT");
    span.has_error_status =
        is(json.status.as_ref().and_then(|status| status.code), ERROR_STATUS, "STATUS_CODE_ERROR");
    read_attributes(&json.attributes, |key, value| span.set(key, value))?;
    for event in &json.events {
        read_attributes(&parse::<Container>(event)?.attributes, |key, value| {
            span.set_from_event(key, value)
        })?;
    }
    Ok(span)
}

fn read_attributes(pairs: &[&RawValue], mut set: impl FnMut(&str, AttributeValue<'_>)) -> Result {
    for pair in pairs {
        let Attribute { key, value } = parse(pair)?;
        let mut value = value.unwrap_or_default();
        if let Some(first) = value.array_value.as_ref().and_then(|array| array.values.first().copied()) {
            value = parse(first)?;
        }
        let text = value.string_value.as_deref().or(value.int_value.map(unquoted));
        set(&key, text.map_or(AttributeValue::Other, AttributeValue::Text));
    }
    Ok(())
}

/// Ids are hexadecimal. Any other text is used as it is, which still tells one span from another.
fn id_bytes(id: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(id.get(at..at + 2)?, 16).ok();
    (0..id.len()).step_by(2).map(byte).collect::<Option<_>>().unwrap_or_else(|| id.into())
}

fn unquoted(raw: &RawValue) -> &str {
    raw.get().trim_matches('"')
}

fn parse<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> Result<T> {
    serde_json::from_str(raw.get()).map_err(|_| ExportError::Malformed)
}
