//! Walks an `ExportTraceServiceRequest` without building it.
//!
//! Decoded into generated types, a body of empty spans would take a hundred times its size in memory.

use prost::encoding::{WireType, decode_key, decode_varint};

use super::ExportError;
use super::span::{AttributeValue, CLIENT_KIND, ERROR_STATUS, Resource, Span};

type Result<T = ()> = std::result::Result<T, ExportError>;

#[derive(Clone, Copy)]
enum Field<'a> {
    Varint(u64),
    Fixed64(u64),
    Bytes(&'a [u8]),
    Fixed32,
}

pub fn read(export: &[u8], keep: &mut impl FnMut(&Resource, &Span) -> Result) -> Result {
    for_each_message(export, 1, |resource_spans| {
        let mut resource = Resource::default();
        for_each_message(resource_spans, 1, |message| {
            for_each_message(message, 1, |pair| read_attribute(pair, |key, value| resource.set(key, value)))
        })?;
        for_each_message(resource_spans, 2, |scope_spans| {
            for_each_message(scope_spans, 2, |span| keep(&resource, &read_span(span)?))
        })
    })
}

fn read_span(message: &[u8]) -> Result<Span> {
    let mut span = Span::default();
    for_each_field(message, |number, field| {
        match (number, field) {
            (1, Field::Bytes(id)) => span.set_trace_id(id),
            (2, Field::Bytes(id)) => span.set_span_id(id),
            (5, Field::Bytes(name)) => span.set_name(text(name)),
            (6, Field::Varint(kind)) => span.is_client = kind == CLIENT_KIND,
            (7, Field::Fixed64(time)) => span.start_ns = time,
            (8, Field::Fixed64(time)) => span.end_ns = time,
            (9, Field::Bytes(pair)) => read_attribute(pair, |key, value| span.set(key, value))?,
            (11, Field::Bytes(event)) => for_each_message(event, 3, |pair| {
                read_attribute(pair, |key, value| span.set_from_event(key, value))
            })?,
            (15, Field::Bytes(status)) => for_each_field(status, |number, field| {
                span.has_error_status |= matches!((number, field), (3, Field::Varint(ERROR_STATUS)));
                Ok(())
            })?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(span)
}

fn read_attribute(pair: &[u8], set: impl FnOnce(&str, AttributeValue<'_>)) -> Result {
    let (mut key, mut value) = ("", AttributeValue::Other);
    for_each_field(pair, |number, field| {
        match (number, field) {
            (1, Field::Bytes(bytes)) => key = text(bytes),
            (2, Field::Bytes(bytes)) => value = read_value(bytes, true)?,
            _ => {}
        }
        Ok(())
    })?;
    set(key, value);
    Ok(())
}

/// Arrays within arrays are not entered, so no input can make this recurse further.
fn read_value(message: &[u8], enters_array: bool) -> Result<AttributeValue<'_>> {
    let mut value = None;
    for_each_field(message, |number, field| {
        match (number, field) {
            (1, Field::Bytes(bytes)) => value = Some(AttributeValue::Text(text(bytes))),
            (2, Field::Varint(flag)) => {
                value = Some(AttributeValue::Text(if flag == 0 { "false" } else { "true" }))
            }
            (3, Field::Varint(number)) => value = Some(AttributeValue::Number(number.cast_signed() as f64)),
            (4, Field::Fixed64(bits)) => value = Some(AttributeValue::Number(f64::from_bits(bits))),
            (5, Field::Bytes(array)) if enters_array => for_each_message(array, 1, |element| {
                value = value.or(Some(read_value(element, false)?));
                Ok(())
            })?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(value.unwrap_or(AttributeValue::Other))
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_default()
}

fn for_each_message<'a>(message: &'a [u8], wanted: u32, mut visit: impl FnMut(&'a [u8]) -> Result) -> Result {
    for_each_field(message, |number, field| match field {
        Field::Bytes(inner) if number == wanted => visit(inner),
        _ if number == wanted => Err(ExportError::Malformed),
        _ => Ok(()),
    })
}

fn for_each_field<'a>(mut message: &'a [u8], mut visit: impl FnMut(u32, Field<'a>) -> Result) -> Result {
    while !message.is_empty() {
        let (number, field) = next_field(&mut message).ok_or(ExportError::Malformed)?;
        visit(number, field)?;
    }
    Ok(())
}

fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Field<'a>)> {
    let (number, wire_type) = decode_key(rest).ok()?;
    let field = match wire_type {
        WireType::Varint => Field::Varint(decode_varint(rest).ok()?),
        WireType::SixtyFourBit => Field::Fixed64(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?)),
        WireType::ThirtyTwoBit => rest.split_off(..4).map(|_| Field::Fixed32)?,
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(rest).ok()?).ok()?;
            Field::Bytes(rest.split_off(..length)?)
        }
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((number, field))
}
