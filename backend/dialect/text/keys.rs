//! The models, GPUs and named parts that a body's rows belong to.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::dialect::table::{Dialect, Gpu, Scope};
use crate::dialect::{MAX_GPUS, MAX_MODELS, Problem, Selector, short_label};
use crate::exposition::{Labels, Sample};
use crate::signal::{GpuFacts, Label, Role};

/// This leaves room for each model's finish reasons, ranks and custom series.
const MAX_KEYS: usize = 16 * MAX_MODELS;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum KeyKind {
    Model,
    Gpu,
    Part,
}

#[derive(PartialEq)]
pub struct Key {
    pub kind: KeyKind,
    pub model: Label,
    pub part: Label,
    pub hash: u64,
}

/// The key of what belongs to the target as a whole.
pub const WHOLE: usize = 0;

pub struct Keys<'a> {
    dialect: &'static Dialect,
    selector: &'a Selector,
    pub all: Vec<Key>,
    places: HashMap<(KeyKind, String, String), usize>,
    pub models: BTreeSet<String>,
    /// The selected GPUs, by the `part` of their series.
    gpus: BTreeMap<String, Gpu>,
    /// The part that holds each board's own values. It is the board itself, or else its first slice.
    carriers: HashMap<String, String>,
    pub selector_took_nothing: bool,
}

impl<'a> Keys<'a> {
    /// `rows` says of each sample whether it is read for a GPU.
    pub fn survey<'b>(
        dialect: &'static Dialect,
        selector: &'a Selector,
        rows: impl Iterator<Item = (&'b Sample<'b>, bool)>,
    ) -> Result<Self, Problem> {
        let mut keys = Self {
            dialect,
            selector,
            all: Vec::new(),
            places: HashMap::default(),
            models: BTreeSet::new(),
            gpus: BTreeMap::new(),
            carriers: HashMap::default(),
            selector_took_nothing: dialect.role == Role::Exporter && *selector != Selector::default(),
        };
        keys.place(KeyKind::Model, "", "")?;
        for (sample, is_of_gpu) in rows {
            let model = keys.model_in(&sample.labels);
            if !model.is_empty() && !keys.models.contains(model) {
                keys.models.insert(model.to_owned());
            }
            if keys.models.len() > MAX_MODELS {
                return Err(Problem::too_many("models", MAX_MODELS));
            }
            if is_of_gpu && keys.takes_workload(&sample.labels) {
                keys.note_gpu(&sample.labels);
            }
        }
        keys.gpus.retain(|part, gpu| selector.takes_gpu_named(&[&gpu.index, &gpu.board, part]));
        if keys.gpus.len() > MAX_GPUS {
            return Err(Problem::too_many("GPUs", MAX_GPUS));
        }
        for (part, gpu) in &keys.gpus {
            keys.carriers.entry(gpu.board.clone()).or_insert_with(|| part.clone());
        }
        Ok(keys)
    }

    /// Returns the index of the key that a row belongs to. Returns `None` if the row is not selected, or if
    /// it should name a GPU and does not.
    pub fn of(
        &mut self,
        scope: &Scope,
        is_shared: bool,
        labels: &Labels<'_>,
    ) -> Result<Option<usize>, Problem> {
        if !is_shared && !self.takes_workload(labels) {
            return Ok(None);
        }
        let (kind, part) = match scope {
            Scope::Target | Scope::Model => (KeyKind::Model, String::new()),
            Scope::Part(name) => (KeyKind::Part, short_label(&name(labels)).to_owned()),
            Scope::Named(name) => (KeyKind::Part, name.to_string()),
            Scope::Gpu | Scope::Board => {
                let Some(gpu) = self.gpu_in(labels).filter(|gpu| self.gpus.contains_key(&gpu.part())) else {
                    return Ok(None);
                };
                let carrier = self.carriers.get(&gpu.board).filter(|_| matches!(scope, Scope::Board));
                (KeyKind::Gpu, carrier.cloned().unwrap_or_else(|| gpu.part()))
            }
        };
        let model = match (scope, self.model_in(labels), self.models.first()) {
            (Scope::Target | Scope::Gpu | Scope::Board, ..) => String::new(),
            // A server's HTTP counters name no model, but with only one there is no doubt.
            (_, "", Some(only)) if self.models.len() == 1 => only.clone(),
            (_, model, _) => model.to_owned(),
        };
        self.selector_took_nothing &= is_shared;
        self.place(kind, &model, &part).map(Some)
    }

    pub fn gpu_facts(&self) -> BTreeMap<String, GpuFacts> {
        self.gpus.iter().map(|(part, gpu)| (part.clone(), gpu.facts())).collect()
    }

    fn model_in<'b>(&self, labels: &'b Labels<'_>) -> &'b str {
        let has_models = self.dialect.role == Role::Replica && !self.dialect.per_minute;
        if has_models { short_label(labels.first_of(&["model_name", "model"])) } else { "" }
    }

    fn gpu_in(&self, labels: &Labels<'_>) -> Option<Gpu> {
        let mut gpu = (self.dialect.gpu)(labels)?;
        gpu.pod = short_label(labels.first_of(&["pod", "pod_name"])).to_owned();
        for text in [&mut gpu.board, &mut gpu.slice, &mut gpu.index, &mut gpu.product, &mut gpu.host] {
            text.truncate(short_label(text).len());
        }
        Some(gpu)
    }

    /// Some exporters give a GPU's index and name on one row only.
    fn note_gpu(&mut self, labels: &Labels<'_>) {
        if let Some(gpu) = self.gpu_in(labels) {
            let known = self.gpus.entry(gpu.part()).or_default();
            if known.index.is_empty() {
                *known = gpu;
            }
        }
    }

    fn takes_workload(&self, labels: &Labels<'_>) -> bool {
        let Selector { pod, container, namespace, .. } = self.selector;
        self.dialect.role != Role::Exporter
            || (pod.takes(labels.first_of(&["pod", "pod_name"]))
                && container.takes(labels.first_of(&["container", "container_name", "name"]))
                && namespace.takes(labels.first_of(&["namespace", "pod_namespace"])))
    }

    fn place(&mut self, kind: KeyKind, model: &str, part: &str) -> Result<usize, Problem> {
        let place = *self.places.entry((kind, model.to_owned(), part.to_owned())).or_insert(self.all.len());
        if place == MAX_KEYS {
            return Err(Problem::too_many("combinations of model and finish reason", MAX_KEYS));
        }
        if place == self.all.len() {
            let hash = xxh3_64_with_seed(part.as_bytes(), xxh3_64(model.as_bytes()));
            self.all.push(Key { kind, model: model.into(), part: part.into(), hash });
        }
        Ok(place)
    }
}
