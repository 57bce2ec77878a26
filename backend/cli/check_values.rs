//! The values in a target's reply, in words, for `inferscope check`.

use crate::query::columns;
use crate::signal::{Across, Part, SeriesKey, Signal, Value};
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

pub fn signal_in_words(name: &str) -> String {
    let word = |word| WORDS.iter().find(|(short, _)| *short == word).map_or(word, |(_, long)| *long);
    text::capitalised(&name.split('_').map(word).collect::<Vec<_>>().join(" "))
}

/// A name and a value for each signal, with its models and GPUs combined. `values` count from the moment
/// at which the target started.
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
        Some(vec![format!("  {}", signal_in_words(signal.name())), value])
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
        Value::Counter(counter) => format!("{} so far", text::number(counter.increase)),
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
