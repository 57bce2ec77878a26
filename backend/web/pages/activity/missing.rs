//! Says why panels are not there, in one line for each section.

use std::collections::BTreeSet;

use crate::chart::{Given, Panel};
use crate::dialect;
use crate::signal::{Part, Role, Signal};
use crate::text::sentence;
use crate::web::pages::scope::Scope;

const NO_GPU: &str =
    "No GPU is being measured. Add a DCGM, nvidia_gpu_exporter or AMD exporter as a target of this endpoint.";
const NO_SUCH_GPU_FIGURE: &str = "The source of this endpoint's GPU figures does not give this.";
const NO_HOST: &str = "Not measured. Add node_exporter or cAdvisor as a target of this endpoint.";

/// The titles of the panels that a reader would look for in vain, gathered under each reason.
pub fn explain(scope: &Scope<'_>, given: &Given, panels: &[Panel]) -> Vec<(String, String)> {
    // Exporters are targets of their own, so one replica alone never has their figures.
    let is_expected =
        |panel: &&Panel| !(scope.view.replica.is_some() && panel.subject().is_some_and(is_hardware));
    let mut reasons: Vec<(String, String)> = Vec::new();
    for panel in panels.iter().filter(|panel| panel.is_missed(given)).filter(is_expected) {
        let reason = explain_panel(scope, given, panel);
        match reasons.iter_mut().find(|(_, earlier)| *earlier == reason) {
            Some(_) if reason == NO_GPU => {}
            Some((titles, _)) => titles.extend([" · ", &panel.title]),
            None if reason == NO_GPU => reasons.push((String::new(), reason)),
            None => reasons.push((panel.title.clone(), reason)),
        }
    }
    reasons
}

pub fn explain_panel(scope: &Scope<'_>, given: &Given, panel: &Panel) -> String {
    let targets = scope.targets();
    let replicas = targets.iter().filter(|target| target.facts.role == Role::Replica);
    let dialects: BTreeSet<&str> = replicas.filter_map(|target| target.facts.dialect.as_deref()).collect();
    match panel.subject() {
        Some(signal) if signal.part() == Part::Gpu => {
            if given.iter().any(|signal| signal.part() == Part::Gpu) { NO_SUCH_GPU_FIGURE } else { NO_GPU }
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
