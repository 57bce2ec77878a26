//! LiteLLM's proxy. It is a gateway, so it gives no signals: its counts go to the totals by client.

use foldhash::HashMap;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::dialect::table::Dialect;
use crate::dialect::{MAX_SERIES, short_label};
use crate::exposition::{self, Labels, Sample};
use crate::signal::{GatewayCounter, GatewayMeasure, gateway_client};

pub static DIALECT: Dialect = Dialect {
    name: "litellm",
    title: "LiteLLM",
    prefixes: &["litellm_"],
    gateway_counters: Some(counters),
    if_not_found: Some("add `prometheus` to `callbacks` under `litellm_settings`"),
    ..Dialect::EXPORTER
};

/// This much of a key's hash names a key that has no alias.
const KEY_HASH_CHARACTERS: usize = 8;

fn counters(body: &[u8]) -> Vec<GatewayCounter> {
    let (mut counters, mut created) = (Vec::new(), HashMap::default());
    let wanted = exposition::sample_lines(body).filter(|line| stem_of(exposition::name_of(line)).is_some());
    for sample in wanted.filter_map(|line| Sample::parse(line).ok()).take(MAX_SERIES) {
        let Some((stem, is_total)) = stem_of(sample.name.as_bytes()) else { continue };
        let (labels, value) = (&sample.labels, sample.measurement.value);
        let id = series_id(stem, labels);
        if !is_total {
            created.insert(id, value.to_bits());
        } else if value.is_finite() && value >= 0.0 && names_a_model(labels) {
            counters.push(GatewayCounter {
                id,
                created: None,
                client: gateway_client(team_of(labels), &key_of(labels)),
                model: label(labels, &["requested_model", "model"]).into(),
                measure: measure_of(stem, labels),
                total: value.round() as u64,
            });
        }
    }
    counters.iter_mut().for_each(|counter| counter.created = created.get(&counter.id).copied());
    counters
}

const REQUESTS: &str = "litellm_proxy_total_requests_metric";
const INPUT: &str = "litellm_input_tokens_metric";
const CACHED: &str = "litellm_input_cached_tokens_metric";
const OUTPUT: &str = "litellm_output_tokens_metric";

/// Which counter a name belongs to, and whether it is the total and not the time of its creation.
fn stem_of(name: &[u8]) -> Option<(&'static str, bool)> {
    [REQUESTS, INPUT, CACHED, OUTPUT].into_iter().find_map(|stem| match name.strip_prefix(stem.as_bytes())? {
        b"_total" | b"" => Some((stem, true)),
        b"_created" => Some((stem, false)),
        _ => None,
    })
}

fn measure_of(stem: &str, labels: &Labels<'_>) -> GatewayMeasure {
    match stem {
        INPUT => GatewayMeasure::PromptTokens,
        CACHED => GatewayMeasure::CachedTokens,
        OUTPUT => GatewayMeasure::OutputTokens,
        _ => GatewayMeasure::Requests(labels.get("status_code").parse().unwrap_or_default()),
    }
}

/// Labels such as `user_email` and `client_ip` go into this hash and nowhere else. Their order does not matter.
fn series_id(stem: &str, labels: &Labels<'_>) -> u64 {
    let of_label = |(name, value): (&str, &str)| {
        let mut hash = Xxh3Default::new();
        [name, "\0", value].iter().for_each(|text| hash.update(text.as_bytes()));
        hash.digest()
    };
    labels.iter().map(of_label).fold(xxh3_64(stem.as_bytes()), u64::wrapping_add)
}

/// LiteLLM also counts refused calls to its other routes, such as `/metrics`, under an empty model. An
/// operator may have removed the label altogether, and then every request counts.
fn names_a_model(labels: &Labels<'_>) -> bool {
    labels.iter().all(|(name, _)| name != "requested_model") || !label(labels, &["requested_model"]).is_empty()
}

/// The first of these labels that has a value. Python's `None` is no value.
fn label<'a>(labels: &'a Labels<'_>, names: &[&str]) -> &'a str {
    let mut values = names.iter().map(|name| labels.get(name).trim());
    short_label(values.find(|value| !["", "None"].contains(value)).unwrap_or_default())
}

/// People often make their e-mail address a key's or a team's alias, and such an alias is passed over.
fn alias<'a>(labels: &'a Labels<'_>, name: &str) -> Option<&'a str> {
    Some(label(labels, &[name])).filter(|alias| !alias.is_empty() && !alias.contains('@'))
}

fn team_of<'a>(labels: &'a Labels<'_>) -> &'a str {
    alias(labels, "team_alias").or_else(|| alias(labels, "team")).unwrap_or_default()
}

fn key_of(labels: &Labels<'_>) -> String {
    let hash = label(labels, &["hashed_api_key"]);
    match alias(labels, "api_key_alias") {
        Some(alias) => alias.to_owned(),
        None if hash.is_empty() => String::new(),
        None if hash == "litellm_proxy_master_key" => "master key".to_owned(),
        None => format!("key-{}", &hash[..hash.floor_char_boundary(KEY_HASH_CHARACTERS)]),
    }
}
