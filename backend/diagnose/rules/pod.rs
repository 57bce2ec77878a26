//! Adds what Kubernetes knows of a pod to the findings about its replica.

use super::{Finding, Verdict};
use crate::diagnose::summary::Summary;
use crate::diagnose::{Severity, Tense};
use crate::signal::{ContainerExit, Millis, PodStatus, PodTrouble, UnixMs};

/// This allows for the difference between the node's clock and ours.
const CLOCK_TOLERANCE: Millis = Millis::MINUTE;

const OUT_OF_MEMORY_REMEDY: &str = "Raise the container's memory limit, or have the engine keep less in the \
    host's memory. This limit is on the host's memory, not the GPU's.";

/// `last_answer` is when the replica last answered before this finding.
pub fn explain(mut verdict: Verdict, pod: Option<&PodStatus>, last_answer: Option<UnixMs>) -> Verdict {
    if let (Verdict::Fires(finding) | Verdict::Happened(finding), Some(pod)) = (&mut verdict, pod) {
        // An exit before that answer belongs to an earlier incident.
        let is_recent = |exit: &&ContainerExit| {
            exit.at.zip(last_answer).is_none_or(|(at, answer)| at >= answer - CLOCK_TOLERANCE)
        };
        add_to(finding, pod, pod.last_exit.as_ref().filter(is_recent));
    }
    verdict
}

fn add_to(finding: &mut Finding, pod: &PodStatus, exit: Option<&ContainerExit>) {
    let is_out_of_memory = exit.is_some_and(|exit| exit.is_out_of_memory);
    let reports = pod.trouble.iter().map(PodTrouble::describe).chain(exit.map(describe_exit));
    let reports = reports.collect::<Vec<_>>().join(", and ");
    let node = pod.node.as_deref().unwrap_or_default();
    let has_no_node = matches!(pod.trouble, Some(PodTrouble::Unschedulable(_)));
    if has_no_node {
        // Nothing was lost, and an autoscaler may be adding a node.
        finding.severity = finding.severity.min(Severity::Warning);
    }
    let (before, is_event) = (finding.summary.clone(), finding.summary.is_of_event());
    finding.summary = Summary::new(|tense| {
        let tense = if is_event { Tense::Past } else { tense };
        let seen = if has_no_node { "" } else { tense.pick(&before.present, &before.past) };
        let reported = format!("Kubernetes {}: {reports}.", tense.pick("reports", "reported"));
        let place = format!("The pod {} on node {node}.", tense.pick("is", "was"));
        super::sentences([
            seen,
            if reports.is_empty() { "" } else { &reported },
            if node.is_empty() { "" } else { &place },
        ])
    });
    finding.evidence = std::mem::take(&mut finding.evidence)
        .text("node", node)
        .text("pod_state", pod.trouble.as_ref().map_or("", PodTrouble::reason))
        .text("exit_reason", if is_out_of_memory { "OOMKilled" } else { "" })
        .number("exit_code", exit.and_then(|exit| exit.code).map(f64::from));
    let remedy = match &pod.trouble {
        _ if is_out_of_memory => OUT_OF_MEMORY_REMEDY,
        Some(PodTrouble::Unschedulable(_)) => {
            "Add a node that has what the pod asks for, or lower its requests. `kubectl describe pod` lists \
             why each node was refused."
        }
        Some(PodTrouble::CrashLoop) => "Read why it exits with `kubectl logs --previous`.",
        Some(PodTrouble::ImagePull) => "Check the image's name and tag, and the pod's `imagePullSecrets`.",
        Some(PodTrouble::CannotStart(_)) => {
            "Read the cause with `kubectl describe pod`. It is often a Secret or a ConfigMap that is missing."
        }
        None => return,
    };
    finding.remedy = remedy.to_owned();
}

fn describe_exit(exit: &ContainerExit) -> String {
    match exit.code {
        _ if exit.is_out_of_memory => {
            "the container was killed for using too much memory (OOMKilled)".to_owned()
        }
        Some(code) => format!("the container exited with code {code}"),
        None => "the container exited".to_owned(),
    }
}
