//! The figures that show an incident.

use serde::{Deserialize, Serialize};

use crate::signal::{TimeRange, UnixMs};
use crate::text;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    Number(f64),
    Text(String),
    Time(UnixMs),
}

/// Figures by name, in the order they are best read. As with columns, numbers are in base units
/// and a name ends in its unit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence(Vec<(String, Figure)>);

impl Evidence {
    /// A figure that was not measured is left out.
    pub fn number(self, name: &str, value: impl Into<Option<f64>>) -> Self {
        self.with(name, value.into().filter(|value| value.is_finite()).map(Figure::Number))
    }

    pub fn text(self, name: &str, value: &str) -> Self {
        self.with(name, (!value.is_empty()).then(|| Figure::Text(value.to_owned())))
    }

    pub fn time(self, name: &str, value: impl Into<Option<UnixMs>>) -> Self {
        self.with(name, value.into().map(Figure::Time))
    }

    /// Names the time that the figures are for, where that is only a part of the incident.
    pub fn period(self, period: TimeRange) -> Self {
        self.time("figures_from", period.from).time("figures_to", period.to)
    }

    /// Returns each figure that is text, so that a share link's reader can hide addresses in it.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.0
            .iter_mut()
            .filter_map(|(_, figure)| if let Figure::Text(text) = figure { Some(text) } else { None })
    }

    pub fn has_text(&self, name: &str, value: &str) -> bool {
        self.0
            .iter()
            .any(|(own, figure)| own == name && matches!(figure, Figure::Text(text) if text == value))
    }

    pub fn has_period(&self) -> bool {
        self.0.iter().any(|(name, _)| name == "figures_from")
    }

    fn with(mut self, name: &str, figure: Option<Figure>) -> Self {
        self.0.extend(figure.map(|figure| (name.to_owned(), figure)));
        self
    }

    pub fn to_json(&self) -> serde_json::Map<String, serde_json::Value> {
        let plain = |figure: &Figure| match figure {
            Figure::Number(number) => serde_json::Value::from(*number),
            Figure::Text(text) => text.as_str().into(),
            Figure::Time(time) => time.to_string().into(),
        };
        self.0.iter().map(|(name, figure)| (name.clone(), plain(figure))).collect()
    }

    /// Returns labels and values for people to read: `wait_s` and 0.25 become "Wait" and "250 ms".
    pub fn readable(&self, write_time: impl Fn(UnixMs) -> String) -> Vec<(String, String)> {
        let read = |(name, figure): &(String, Figure)| match figure {
            Figure::Number(number) => read_number(name, *number),
            Figure::Text(text) => (label(name), text.clone()),
            Figure::Time(time) => (label(name), write_time(*time)),
        };
        self.0.iter().map(read).collect()
    }
}

fn read_number(name: &str, number: f64) -> (String, String) {
    let units = [("_per_s", "/s"), ("_mhz", " MHz"), ("_w", " W"), ("_c", " °C"), ("_times", "×")];
    if let Some((stem, unit)) = units.iter().find_map(|(end, unit)| Some((name.strip_suffix(end)?, unit))) {
        (label(stem), format!("{}{unit}", text::number(number)))
    } else if let Some(stem) = name.strip_suffix("_s") {
        (label(stem), text::seconds(number))
    } else if ["_ratio", "_usage", "_utilization"].iter().any(|end| name.ends_with(end)) {
        (label(name), text::percent(number))
    } else {
        (label(name), text::number(number))
    }
}

fn label(name: &str) -> String {
    const INITIALS: [&str; 7] = ["kv", "gpu", "ttft", "itl", "xid", "uuid", "ecc"];
    let word = |word: &str| if INITIALS.contains(&word) { word.to_uppercase() } else { word.to_owned() };
    text::capitalised(&name.split('_').map(word).collect::<Vec<_>>().join(" "))
}
