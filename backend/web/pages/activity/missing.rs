//! Says why panels are not there, in one line for each section.

use std::collections::BTreeSet;

use crate::chart::{Given, Panel};
use crate::dialect;
use crate::signal::{Part, Role, Signal};
use crate::web::pages::banners::sentence;
use crate::web::pages::scope::Scope;

const NO_GPU: &str =
    "No GPU is being measured. Add a DCGM, nvidia_gpu_exporter or AMD exporter as a target of this endpoint.";
const NO_HOST: &str = "Add node_exporter or cAdvisor as a target of this endpoint.";

/// `None` if the sources fill every panel that a reader would look for.
pub fn explain(scope: &Scope<'_>, given: &Given, panels: &[Panel]) -> Option<String> {
    let missed: Vec<&Panel> = panels.iter().filter(|panel| panel.is_missed(given)).collect();
    let first = missed.first()?.subject()?;
    // Exporters are targets of their own, so one replica alone never has their figures.
    if is_hardware(first) && scope.view.get("replica").is_some() {
        return None;
    }
    let titles = missed.iter().map(|panel| panel.title.as_str()).collect::<Vec<_>>().join(", ");
    Some(match first.part() {
        Part::Gpu if given.iter().any(|signal| signal.part() == Part::Gpu) => {
            format!("Not given by this endpoint's sources: {titles}.")
        }
        Part::Gpu => NO_GPU.to_owned(),
        _ if is_hardware(first) => format!("Not measured: {titles}. {NO_HOST}"),
        _ => {
            let reasons: Vec<(&str, String)> =
                missed.iter().map(|panel| (panel.title.as_str(), explain_panel(scope, panel))).collect();
            let alike = reasons.chunk_by(|one, next| one.1 == next.1).map(|alike| {
                let titles: Vec<&str> = alike.iter().map(|(title, _)| *title).collect();
                format!("{}: {}", titles.join(", "), alike[0].1)
            });
            alike.collect::<Vec<_>>().join(" ")
        }
    })
}

pub fn explain_panel(scope: &Scope<'_>, panel: &Panel) -> String {
    let targets = scope.targets();
    let replicas = targets.iter().filter(|target| target.facts.role == Role::Replica);
    let dialects: BTreeSet<&str> = replicas.filter_map(|target| target.facts.dialect.as_deref()).collect();
    match panel.subject() {
        Some(signal) if signal.part() == Part::Gpu => NO_GPU.to_owned(),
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
