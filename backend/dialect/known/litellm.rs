//! LiteLLM's proxy. It is a gateway, so it gives no signals: its counts go to the totals by client.

use foldhash::HashMap;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::dialect::table::Dialect;
use crate::dialect::{MAX_SERIES, short_label};
use crate::exposition::{self, Labels, Sample};
use crate::signal::{GatewayCounter, GatewayMeasure, Label, Millis, UnixMs, gateway_client, gateway_model};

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
/// No real count or time is this large, and sums of larger ones could overflow.
const MAX_VALUE: f64 = 1e15;
/// These labels are on the series of requests and of tokens alike. The first is the more exact.
const DEPLOYMENT_LABELS: [&str; 2] = ["model_id", "requested_model"];

fn counters(body: &[u8]) -> Vec<GatewayCounter> {
    let served_models = served_models(body);
    let mut counters: Vec<GatewayCounter> = Vec::new();
    let mut created: HashMap<u64, UnixMs> = HashMap::default();
    for sample in samples_of(body, |name| stem_of(name).is_some()) {
        let Some((stem, is_total)) = stem_of(sample.name.as_bytes()) else { continue };
        let (labels, value) = (&sample.labels, sample.measurement.value);
        let (id, measure) = (series_id(stem, labels), measure_of(stem, labels));
        if !(0.0..MAX_VALUE).contains(&value) || is_failure_of_another_route(measure, labels) {
            continue;
        }
        if is_total {
            let (client, model) =
                (gateway_client(team_of(labels), &key_of(labels)), model_of(labels, &served_models));
            counters.push(GatewayCounter {
                id,
                created: None,
                client,
                model,
                measure,
                total: value.round() as u64,
            });
        } else {
            created.insert(id, UnixMs(Millis::from_seconds_f64(value).0));
        }
    }
    for counter in &mut counters {
        counter.created = created.get(&counter.id).copied();
        counter.id ^= counter.created.map_or(0, |created| xxh3_64(&created.0.to_le_bytes()));
    }
    counters
}

fn samples_of(body: &[u8], is_wanted: fn(&[u8]) -> bool) -> impl Iterator<Item = Sample<'_>> {
    let wanted = exposition::sample_lines(body).filter(move |line| is_wanted(exposition::name_of(line)));
    wanted.filter_map(|line| Sample::parse(line).ok()).take(MAX_SERIES)
}

const REQUESTS: &str = "litellm_proxy_total_requests_metric";
const INPUT: &str = "litellm_input_tokens_metric";
const CACHED: &str = "litellm_input_cached_tokens_metric";
const OUTPUT: &str = "litellm_output_tokens_metric";

/// Which counter a name belongs to, and whether it is the total and not the time of its creation.
fn stem_of(name: &[u8]) -> Option<(&'static str, bool)> {
    [REQUESTS, INPUT, CACHED, OUTPUT].into_iter().find_map(|stem| {
        match name.strip_prefix(stem.as_bytes())? {
            b"_total" | b"" => Some((stem, true)),
            b"_created" => Some((stem, false)),
            _ => None,
        }
    })
}

fn measure_of(stem: &str, labels: &Labels<'_>) -> GatewayMeasure {
    match stem {
        INPUT => GatewayMeasure::PromptTokens,
        CACHED => GatewayMeasure::CachedTokens,
        OUTPUT => GatewayMeasure::OutputTokens,
        _ => GatewayMeasure::Requests(match labels.get("status_code") {
            // A request failed with an exception that carries no status.
            "None" => 500,
            status => status.parse().unwrap_or_default(),
        }),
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

/// LiteLLM also counts failed calls to its other routes, such as `/metrics`, under an empty model. An
/// operator may have removed the label altogether, and then every failure counts.
fn is_failure_of_another_route(measure: GatewayMeasure, labels: &Labels<'_>) -> bool {
    matches!(measure, GatewayMeasure::Requests(400..))
        && labels.iter().any(|(name, _)| name == "requested_model")
        && label(labels, &["requested_model"]).is_empty()
}

/// The engine's name for a model, by the value of each of `DEPLOYMENT_LABELS`. Only the series of tokens
/// give that name, so those of requests look it up here.
fn served_models(body: &[u8]) -> HashMap<String, String> {
    let mut models: HashMap<String, String> = HashMap::default();
    for sample in samples_of(body, |name| stem_of(name) == Some((INPUT, true))) {
        let model = label(&sample.labels, &["model"]);
        for name in DEPLOYMENT_LABELS {
            let deployment = label(&sample.labels, &[name]);
            if !model.is_empty() && !deployment.is_empty() && !models.contains_key(deployment) {
                models.insert(deployment.to_owned(), model.to_owned());
            }
        }
    }
    models
}

fn model_of(labels: &Labels<'_>, served_models: &HashMap<String, String>) -> Label {
    let served = match label(labels, &["model"]) {
        "" => {
            let found =
                DEPLOYMENT_LABELS.into_iter().find_map(|name| served_models.get(label(labels, &[name])));
            found.map_or("", String::as_str)
        }
        stated => stated,
    };
    gateway_model(served, label(labels, &["requested_model"]))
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
    let hash = label(labels, &["hashed_api_key"]).trim_start_matches("hashed-jwt-");
    match alias(labels, "api_key_alias") {
        Some(alias) => alias.to_owned(),
        None if hash.is_empty() => String::new(),
        None if hash == "litellm_proxy_master_key" => "master key".to_owned(),
        None => format!("key-{}", &hash[..hash.floor_char_boundary(KEY_HASH_CHARACTERS)]),
    }
}
