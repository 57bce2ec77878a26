//! Follows the models of an engine that loads and evicts them on demand.

use std::collections::BTreeMap;

use crate::dialect::MAX_MODELS;
use crate::signal::{CounterDelta, GaugeStats, Label, SeriesKey, Signal, UnixMs, Value};

#[derive(Debug)]
pub struct LoadedModel {
    pub name: Label,
    pub bytes: f64,
    /// The part of `bytes` that is in GPU memory.
    pub gpu_bytes: f64,
}

/// It is not in the checkpoint, so the first scrape after inferscope starts is a baseline.
#[derive(Default)]
pub struct LoadedModels {
    /// Whether each model that has been seen was loaded at the last scrape.
    was_loaded: BTreeMap<Label, bool>,
    last_read: Option<UnixMs>,
}

impl LoadedModels {
    /// A model that has been evicted goes on with zeros, so that means over time include its absence.
    pub fn read(&mut self, at: UnixMs, loaded: &[LoadedModel]) -> Vec<(SeriesKey, Value)> {
        let covered = self.last_read.replace(at).map(|last| at - last).filter(|covered| covered.0 > 0);
        let gauge = |reading| Value::Gauge(GaugeStats::of(reading));
        let counter = |happened: bool| {
            covered.map(|covered| Value::Counter(CounterDelta { increase: happened.into(), covered }))
        };
        for model in loaded.iter().take(MAX_MODELS.saturating_sub(self.was_loaded.len())) {
            self.was_loaded.entry(model.name.clone()).or_default();
        }
        let mut values = vec![(SeriesKey::whole(Signal::LoadedModels), gauge(loaded.len() as f64))];
        for signal in [Signal::ModelLoads, Signal::ModelEvictions] {
            values.extend(counter(false).map(|none| (SeriesKey::whole(signal), none)));
        }
        for signal in [Signal::ModelMemoryBytes, Signal::ModelGpuMemoryBytes] {
            values.push((SeriesKey::whole(signal), gauge(0.0)));
        }
        for (name, was_loaded) in &mut self.was_loaded {
            let model = loaded.iter().find(|model| model.name == *name);
            let (bytes, gpu_bytes) =
                model.map_or((0.0, 0.0), |model| (model.bytes, model.gpu_bytes.min(model.bytes)));
            let before = std::mem::replace(was_loaded, model.is_some());
            let of_model = [
                (Signal::ModelMemoryBytes, Some(gauge(bytes))),
                (Signal::ModelGpuMemoryBytes, Some(gauge(gpu_bytes))),
                (Signal::ModelLoads, counter(model.is_some() && !before)),
                (Signal::ModelEvictions, counter(model.is_none() && before)),
            ];
            for (signal, value) in of_model {
                values.extend(
                    value.map(|value| (SeriesKey { model: name.clone(), ..SeriesKey::whole(signal) }, value)),
                );
            }
            let cpu_share = if bytes > 0.0 { 1.0 - gpu_bytes / bytes } else { 0.0 };
            values.push((SeriesKey::with_part(Signal::ModelCpuShare, name.clone()), gauge(cpu_share)));
        }
        values
    }
}
