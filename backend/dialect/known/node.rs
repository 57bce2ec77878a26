//! Prometheus's node_exporter, on Linux and macOS.

use crate::dialect::table::{Combine, Dialect, Rule, counter, first, formula, gauge, rule, signal, sum};
use crate::signal::Signal::*;

pub static DIALECT: Dialect = Dialect {
    name: "node",
    title: "node_exporter",
    prefixes: &["node_"],
    recognises: Some(|sample| {
        ["node_cpu_", "node_memory_", "node_exporter_build_info"]
            .iter()
            .any(|name| sample.name.starts_with(name))
    }),
    rules,
    hints: &[
        (&[MemoryUsage, MemoryBytes], "Start node_exporter with --collector.meminfo"),
        (&[CpuUsage, CpuCores], "Start node_exporter with --collector.cpu"),
    ],
    ..Dialect::EXPORTER
};

fn rules() -> Vec<Rule> {
    // Guest time is already part of user time.
    let seconds = || counter("cpu_seconds_total").except("mode", &["guest", "guest_nice"]);
    let cpus = gauge("cpu_seconds_total").only("mode", &["idle"]).combined(Combine::Count);
    let memory = |kind: &str| gauge(&format!("memory_{kind}_bytes"));
    vec![
        rule(
            CpuUsage,
            formula([seconds().only("mode", &["idle", "iowait"]), seconds()], |[idle, all]| {
                Some(1.0 - idle / all)
            }),
        ),
        rule(CpuCores, signal(CpuUsage) * cpus),
        rule(MemoryBytes, memory("MemTotal") - memory("MemAvailable"))
            .or(memory("MemTotal") - memory("MemFree") - sum(["Buffers", "Cached"].map(memory)))
            .or(sum(["active", "wired", "compressed"].map(memory))),
        rule(MemoryUsage, signal(MemoryBytes) / first(["MemTotal", "total"].map(memory))),
    ]
}
