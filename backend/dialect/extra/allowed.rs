//! Cuts a JSON reply down to the values that a dialect allows.

use serde_json::Value as Json;

use crate::dialect::short_label;

/// A copy with only the plain values that the pointers name, each in its original place.
/// A pointer to an object or a list keeps nothing of what is inside it.
pub(super) fn keep(reply: &Json, pointers: impl Iterator<Item = String>) -> Option<Json> {
    let pointers: Vec<String> = pointers.collect();
    let paths: Vec<Vec<&str>> = pointers.iter().map(|pointer| pointer.split('/').skip(1).collect()).collect();
    keep_paths(reply, &paths.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

fn keep_paths(value: &Json, paths: &[&[&str]]) -> Option<Json> {
    let below = |key: &str, child: &Json| {
        let matching = paths.iter().filter_map(|path| path.split_first());
        let rest: Vec<_> =
            matching.filter(|(first, _)| **first == key || **first == "*").map(|(_, rest)| rest).collect();
        keep_paths(child, &rest)
    };
    match value {
        _ if paths.is_empty() => None,
        Json::Object(fields) => {
            let kept = fields.iter().filter_map(|(key, child)| Some((key.clone(), below(key, child)?)));
            Some(Json::Object(kept.collect()))
        }
        Json::Array(items) => {
            let kept = items.iter().enumerate().map_while(|(index, child)| below(&index.to_string(), child));
            Some(Json::Array(kept.collect()))
        }
        plain => paths.iter().any(|path| path.is_empty()).then(|| plain.clone()),
    }
}

/// A plain value as a setting's text. Null is a value too: the engine shows the setting as unset.
pub(super) fn text_of(value: &Json) -> Option<String> {
    match value {
        Json::String(text) => Some(short_label(text).to_owned()),
        Json::Null | Json::Bool(_) | Json::Number(_) => Some(value.to_string()),
        Json::Array(_) | Json::Object(_) => None,
    }
}
