//! The values in a target's reply, in words, for `inferscope check`.

use std::collections::BTreeSet;

use crate::query::columns;
use crate::signal::{Across, GatewayMeasure, GatewayReading, Part, SeriesKey, Signal, Value};
use crate::text::{self, Unit};

/// What the abbreviations in signals' names stand for.
const WORDS: [(&str, &str); 15] = [
    ("ttft", "time to first token"),
    ("itl", "time between tokens"),
    ("tpot", "time per output token"),
    ("e2e", "end-to-end latency"),
    ("4xx", "refused (4xx)"),
    ("5xx", "failed (5xx)"),
    ("kv", "KV"),
    ("gpu", "GPU"),
    ("cpu", "CPU"),
    ("xid", "XID"),
    ("ecc", "ECC"),
    ("spec", "speculative"),
    ("s", "second"),
    ("running", "requests running"),
    ("queued", "requests queued"),
];

fn signal_in_words(name: &str) -> String {
    if name == Signal::RequestsRefused.name() {
        return "requests refused as overload".to_owned();
    }
    let word = |word| WORDS.iter().find(|(short, _)| *short == word).map_or(word, |(_, long)| *long);
    name.split('_').map(word).collect::<Vec<_>>().join(" ")
}

pub fn signals_in_words<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.map(signal_in_words).collect::<Vec<_>>().join(", ")
}

/// A name and a value for each of a gateway's totals.
pub fn describe_gateway(reading: &GatewayReading) -> Vec<Vec<String>> {
    let clients: BTreeSet<&str> =
        reading.counters.iter().map(|counter| &*counter.client).filter(|client| !client.is_empty()).collect();
    let sum = |is_wanted: fn(GatewayMeasure) -> bool| -> u64 {
        let wanted = reading.counters.iter().filter(|counter| is_wanted(counter.measure));
        wanted.map(|counter| counter.total).fold(0, u64::saturating_add)
    };
    let lines = [
        ("Clients", clients.len() as u64),
        ("Requests", sum(|measure| matches!(measure, GatewayMeasure::Requests(_)))),
        ("Prompt tokens", sum(|measure| measure == GatewayMeasure::PromptTokens)),
        ("Output tokens", sum(|measure| measure == GatewayMeasure::OutputTokens)),
    ];
    lines.into_iter().map(|(name, count)| vec![format!("  {name}"), text::thousands(count)]).collect()
}

/// A name and a value for each signal, with its models and GPUs combined.
pub fn describe(values: &[(SeriesKey, Value)]) -> Vec<Vec<String>> {
    let line = |signal: &Signal| {
        let ours: Vec<_> = values.iter().filter(|(key, _)| key.signal == *signal).collect();
        let value = match signal.part() {
            _ if ours.is_empty() => return None,
            Part::Name => {
                let each =
                    ours.iter().map(|(key, value)| format!("{}: {}", key.part, value_of(*signal, &[value])));
                each.collect::<Vec<_>>().join(", ").replace(char::is_control, " ")
            }
            _ => value_of(*signal, &ours.iter().map(|(_, value)| value).collect::<Vec<_>>()),
        };
        Some(vec![format!("  {}", text::capitalised(&signal_in_words(signal.name()))), value])
    };
    Signal::ALL.iter().filter_map(line).collect()
}

fn value_of(signal: Signal, values: &[&Value]) -> String {
    let own_column = columns().iter().find(|column| column.signals().first() == Some(&signal));
    let unit =
        own_column.map_or(if signal.is_share() { Unit::Ratio } else { Unit::Number }, |column| column.unit());
    let mut total = values[0].clone();
    values[1..].iter().for_each(|value| total.merge(value));
    match total {
        Value::Counter(counter) => text::number(counter.increase),
        Value::Gauge(gauge) if signal == Signal::Asleep => {
            String::from(if gauge.highest > 0.0 { "yes" } else { "no" })
        }
        Value::Gauge(gauge) => unit.format(match signal.across() {
            Across::Add => gauge.sum,
            Across::Average => gauge.mean(),
            Across::Highest => gauge.highest,
        }),
        Value::Histogram(histogram) => match (histogram.count(), histogram.mean()) {
            (0, _) => "none measured yet".to_owned(),
            (count, Some(mean)) => {
                format!("{} on average, of {} measured", unit.format(mean), text::thousands(count))
            }
            (count, None) => format!("{} measured", text::thousands(count)),
        },
    }
}
