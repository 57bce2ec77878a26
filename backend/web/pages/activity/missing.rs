//! Says why panels are not there, in one line for each section.

use std::collections::BTreeSet;

use crate::chart::{AvailableSignals, Panel};
use crate::dialect;
use crate::signal::{Part, Role, Signal};
use crate::text::sentence;
use crate::web::pages::scope::Scope;

const NO_GPU: &str = "No GPU is being measured. Add a DCGM, nvidia_gpu_exporter or AMD exporter as a target of \
                      this endpoint. On a Mac, only MTPLX gives figures for the GPU.";
const NO_SUCH_GPU_FIGURE: &str = "The source of this endpoint's GPU figures does not give this.";
const NO_HOST: &str = "This is not measured. Add node_exporter or cAdvisor as a target of this endpoint.";

/// Panels that are missing for the same reason.
pub struct MissingPanels {
    pub titles: String,
    pub reason: String,
}

/// Explains the panels that a reader would expect but that the endpoint's sources cannot fill.
pub fn explain(scope: &Scope<'_>, available: &AvailableSignals, panels: &[Panel]) -> Vec<MissingPanels> {
    // Exporters are targets of their own, so one replica alone never has their figures.
    let is_expected =
        |panel: &&Panel| !(scope.view.replica.is_some() && panel.subject().is_some_and(is_hardware));
    let mut reasons: Vec<MissingPanels> = Vec::new();
    for panel in panels.iter().filter(|panel| panel.is_missed(available)).filter(is_expected) {
        let reason = explain_panel(scope, available, panel);
        match reasons.iter_mut().find(|earlier| earlier.reason == reason) {
            Some(_) if reason == NO_GPU => {}
            Some(earlier) => earlier.titles.extend([" · ", &panel.title]),
            None if reason == NO_GPU => reasons.push(MissingPanels { titles: String::new(), reason }),
            None => reasons.push(MissingPanels { titles: panel.title.clone(), reason }),
        }
    }
    reasons
}

pub fn explain_panel(scope: &Scope<'_>, available: &AvailableSignals, panel: &Panel) -> String {
    let targets = scope.targets();
    let replicas = targets.iter().filter(|target| target.facts.role == Role::Replica);
    let dialects: BTreeSet<&str> = replicas.filter_map(|target| target.facts.dialect.as_deref()).collect();
    match panel.subject() {
        Some(signal) if signal.part() == Part::Gpu => {
            if available.iter().any(|signal| signal.part() == Part::Gpu) {
                NO_SUCH_GPU_FIGURE
            } else {
                NO_GPU
            }
            .to_owned()
        }
        Some(signal) if is_hardware(signal) => NO_HOST.to_owned(),
        Some(signal) if !dialects.is_empty() => {
            let reasons = dialects.into_iter().map(|name| sentence(&dialect::explain_missing(name, signal)));
            reasons.collect::<Vec<_>>().join(" ")
        }
        _ => "No engine has answered for this endpoint.".to_owned(),
    }
}

fn is_hardware(signal: Signal) -> bool {
    use Signal::*;
    signal.part() == Part::Gpu || matches!(signal, CpuUsage | CpuCores | MemoryUsage | MemoryBytes)
}
