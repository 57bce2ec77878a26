//! NVIDIA's XID codes: what each means, and what to do about it.

use super::Finding;
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Severity};
use crate::signal::UnixMs;

const RESTART_ENGINE: &str = "The GPU itself is probably sound. Restart the engine.";
const RESET_GPU: &str = "Drain the node, then reset the GPU (`nvidia-smi --gpu-reset`) or reboot. \
                         Acknowledge this incident when that is done.";

pub fn finding(since: UnixMs, gpu: &str, code: Option<u32>, evidence: Evidence) -> Finding {
    let (meaning, severity, remedy) = explain(code);
    let name = code.map_or("an XID event".to_owned(), |code| format!("XID {code}"));
    Finding {
        since,
        severity,
        weight: code.map_or(0.0, |code| precedence(code).into()),
        summary: Summary::of_event(format!("{gpu} reported {name}: {meaning}.")),
        evidence: evidence.number("xid", code.map(f64::from)),
        remedy: remedy.to_owned(),
    }
}

/// A driver often logs several codes for one fault, such as 79 and then 154. This returns the one to report.
pub fn worst(codes: impl Iterator<Item = u32>) -> Option<u32> {
    codes.max_by_key(|code| (explain(Some(*code)).1, precedence(*code)))
}

/// Among codes of one severity, a higher precedence says more about the fault's cause.
fn precedence(code: u32) -> u8 {
    match code {
        // This only says what to do about an earlier code.
        154 => 1,
        // A GPU that has fallen off the bus causes most other codes.
        79 => 3,
        _ => 2,
    }
}

/// Returns the code's meaning, its severity and its remedy.
pub fn explain(code: Option<u32>) -> (&'static str, Severity, &'static str) {
    let critical = |meaning| (meaning, Severity::Critical, RESET_GPU);
    let engine_fault = |meaning| (meaning, Severity::Warning, RESTART_ENGINE);
    match code.unwrap_or(0) {
        13 => engine_fault("a kernel raised an exception"),
        31 => engine_fault("a kernel touched memory that it does not own"),
        43 => engine_fault("work was stopped after a software fault"),
        94 => engine_fault("a memory error was contained"),
        45 => ("work was cleaned up after an earlier error", Severity::Info, "Look for the error before it."),
        63 => ("a memory row is due to be retired", Severity::Warning, "Plan a reset of the GPU."),
        46 => critical("it stopped processing"),
        48 => critical("memory had an uncorrectable error"),
        64 => critical("a memory row could not be retired"),
        74 => critical("an NVLink failed"),
        79 => critical("it has fallen off the bus"),
        95 => critical("a memory error could not be contained"),
        119 | 120 => critical("its system processor failed"),
        154 => critical("the driver asks for a reset or a reboot, after an earlier error"),
        _ => ("the driver logged an error", Severity::Warning, "Look the code up in NVIDIA's Xid catalog."),
    }
}
