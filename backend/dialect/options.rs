//! What a user can say about how a target is read.

use std::collections::BTreeMap;

use glob::Pattern;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::signal::{Part, ServingRole, Signal};

const MAX_NAME_BYTES: usize = 100;

/// The config's `select`, `series`, `map` and `role` keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadOptions {
    pub select: Selector,
    pub series: Vec<CustomSeries>,
    pub map: Vec<Mapping>,
    pub role: Option<ServingRole>,
    /// Whether the endpoint has a tap, so that the target need not have metrics. The collector sets it.
    #[serde(skip)]
    pub is_tapped: bool,
}

/// An endpoint's share of an exporter, which is the rows that match every given key. An empty selector
/// takes all rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selector {
    /// Indexes or UUIDs.
    #[serde(alias = "gpus")]
    pub gpu: Patterns,
    #[serde(alias = "pods")]
    pub pod: Patterns,
    #[serde(alias = "containers")]
    pub container: Patterns,
    #[serde(alias = "namespaces")]
    pub namespace: Patterns,
}

impl Selector {
    /// Takes the rows of exactly these pods.
    pub fn of_pods(namespace: &str, pods: &[&str]) -> Self {
        let exactly = |names: &[&str]| {
            Patterns(names.iter().filter_map(|name| Pattern::new(&Pattern::escape(name)).ok()).collect())
        };
        Self { namespace: exactly(&[namespace]), pod: exactly(pods), ..Self::default() }
    }

    /// Whether this host's GPU of that index and UUID is selected.
    pub fn takes_gpu(&self, index: u32, uuid: &str) -> bool {
        self.takes_gpu_named(&[&index.to_string(), uuid])
    }

    /// Tools differ in a UUID's case and in whether it begins with `GPU-`.
    pub(super) fn takes_gpu_named(&self, names: &[&str]) -> bool {
        self.gpu.0.is_empty()
            || names.iter().any(|name| {
                let name = name.to_lowercase();
                let bare = name.strip_prefix("gpu-").unwrap_or(&name);
                self.gpu.takes(bare) || self.gpu.takes(&format!("gpu-{bare}"))
            })
    }
}

/// One name or a list of them, in which `*` stands for any text. Case does not matter.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Patterns(Vec<Pattern>);

impl Patterns {
    pub(super) fn takes(&self, name: &str) -> bool {
        let options = glob::MatchOptions { case_sensitive: false, ..Default::default() };
        self.0.is_empty() || self.0.iter().any(|pattern| pattern.matches_with(name, options))
    }
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a name, an index, or a list of them")]
        enum Typed {
            Index(u32),
            Text(String),
            List(Vec<Typed>),
        }
        fn names(typed: Typed) -> Vec<String> {
            match typed {
                Typed::Index(index) => vec![index.to_string()],
                Typed::Text(text) => text.split(',').map(|name| name.trim().to_owned()).collect(),
                Typed::List(list) => list.into_iter().flat_map(names).collect(),
            }
        }
        let compile = |name: String| {
            Pattern::new(&name)
                .map_err(|cause| de::Error::custom(format!("{name:?} is not a pattern: {}", cause.msg)))
        };
        names(Typed::deserialize(deserializer)?).into_iter().map(compile).collect::<Result<_, _>>().map(Self)
    }
}

impl Serialize for Patterns {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(Pattern::as_str))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CustomKind {
    Counter,
    Gauge,
}

/// Any other series of the target, charted and exported under its own name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CustomSeries {
    /// Names the chart and the column.
    #[serde(deserialize_with = "column_name")]
    pub name: String,
    /// The name in the response, where it differs.
    #[serde(default)]
    pub metric: Option<String>,
    /// Rows with these label values are added up.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(alias = "type")]
    pub kind: CustomKind,
    #[serde(default)]
    pub unit: String,
    #[serde(default = "one", deserialize_with = "factor")]
    pub scale: f64,
}

/// An in-house engine's series, read as one of our signals.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mapping {
    #[serde(deserialize_with = "mappable_signal")]
    pub signal: Signal,
    /// For a histogram, the name without `_bucket`.
    pub metric: String,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Brings the values to the signal's unit: 0.001 for milliseconds, 0.01 for percent.
    #[serde(default = "one", deserialize_with = "factor")]
    pub scale: f64,
}

fn one() -> f64 {
    1.0
}

fn factor<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let scale = f64::deserialize(deserializer)?;
    (scale.is_finite() && scale > 0.0)
        .then_some(scale)
        .ok_or_else(|| de::Error::custom("a scale must be above zero, such as 0.001 for milliseconds"))
}

fn column_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    let plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_:.".contains(letter));
    if plain && (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(name);
    }
    Err(de::Error::custom(format!(
        "{name:?} cannot name a column; use up to {MAX_NAME_BYTES} letters, digits and underscores"
    )))
}

fn mappable_signal<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Signal, D::Error> {
    let mappable = |signal: &Signal| !signal.is_bookkeeping() && signal.part() != Part::Name;
    let name = String::deserialize(deserializer)?;
    Signal::from_name(&name).filter(mappable).ok_or_else(|| {
        let names: Vec<_> = Signal::ALL.iter().copied().filter(mappable).map(Signal::name).collect();
        de::Error::custom(format!("{name:?} is not a signal to map; choose from {}", names.join(", ")))
    })
}
