//! cAdvisor, alone or inside a kubelet. The selected containers are added up.

use crate::dialect::Profile;
use crate::dialect::table::{Combine, Dialect, Expr, Rule, Term, first, formula, gauge, rate, rule, signal};
use crate::exposition::Labels;
use crate::signal::Signal::*;

pub static DIALECT: Dialect = Dialect {
    name: "cadvisor",
    title: "cAdvisor",
    recognises: Some(|sample| {
        ["container_cpu_", "container_memory_", "cadvisor_version_info"]
            .iter()
            .any(|name| sample.name.starts_with(name))
    }),
    rules,
    // This is how cgroup v1 spells "no limit".
    is_blank: |value| value > 9e18,
    profile: Profile { has_own_timestamps: true, ..Profile::GENERIC },
    ..Dialect::EXPORTER
};

/// Every level of cgroup is listed, and so is each pod's pause container. A kubelet's pause row
/// may have a name, but never a pod without a container.
fn is_container(labels: &Labels<'_>) -> bool {
    match labels.first_of(&["container", "container_name"]) {
        "" => labels.has("name") && labels.first_of(&["pod", "pod_name"]).is_empty(),
        container => container != "POD",
    }
}

fn containers(term: Term) -> Term {
    term.matching(is_container)
}

/// The containers' limits added up, if every one of them has a limit.
fn limit(name: &str) -> Expr {
    let limits = || containers(gauge(name));
    let running = containers(gauge("container_memory_working_set_bytes")).combined(Combine::Count);
    let operands = [limits(), limits().combined(Combine::Lowest), limits().combined(Combine::Count), running];
    formula(operands, |[total, lowest, limited, running]| {
        (lowest > 0.0 && limited >= running).then_some(total)
    })
}

fn rules() -> Vec<Rule> {
    let quota = limit("container_spec_cpu_quota") / containers(gauge("container_spec_cpu_period")).averaged();
    let machine = |name| Expr::from(gauge(name).shared());
    // A kubelet's own route may lack the `machine_` series, but the root cgroup's limit says the same.
    let root_limit = gauge("container_spec_memory_limit_bytes").only("id", &["/"]).shared().into();
    let memory =
        first([limit("container_spec_memory_limit_bytes"), machine("machine_memory_bytes"), root_limit]);
    vec![
        rule(CpuCores, containers(rate("container_cpu_usage_seconds_total"))),
        rule(CpuUsage, signal(CpuCores) / first([quota, machine("machine_cpu_cores")])),
        rule(MemoryBytes, containers(gauge("container_memory_working_set_bytes"))),
        rule(MemoryUsage, signal(MemoryBytes) / memory),
    ]
}
