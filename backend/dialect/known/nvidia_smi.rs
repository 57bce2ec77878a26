//! nvidia_gpu_exporter, which wraps `nvidia-smi` and so also covers GeForce cards and Windows.

use super::common::{MICRO, throttle_reasons};
use crate::dialect::table::{
    Code, Dialect, Expr, Fault, Gpu, Rule, counter, first, formula, gauge, if_positive, rule,
};
use crate::exposition::Labels;
use crate::signal::Signal::*;

pub static DIALECT: Dialect = Dialect {
    name: "nvidia_smi",
    title: "nvidia_gpu_exporter",
    prefixes: &["nvidia_smi_"],
    rules,
    hints: &[(
        &[GpuUtilization, GpuXidEvents, GpuXidCodes],
        "nvidia_gpu_exporter reports XID events, and utilisation under MIG, only with its NVML backend",
    )],
    gpu,
    gpu_info: Some("gpu_info"),
    fault: Some(Fault {
        sign: collection_failed,
        message: "the exporter answers but cannot read the GPUs; run nvidia-smi on its host to see why",
    }),
    ..Dialect::EXPORTER
};

fn gpu(labels: &Labels<'_>) -> Option<Gpu> {
    Some(Gpu {
        index: labels.get("index").to_owned(),
        product: labels.get("name").to_owned(),
        ..Gpu::nvidia(labels.get("uuid"))?
    })
}

/// XID events are exported even while the GPUs cannot be read. A reply that holds an event which
/// explains the failure is therefore read, so that the event opens its incident.
fn collection_failed() -> Expr {
    let exit_code = first(["command_exit_code", "nvml_return_code"].map(gauge));
    let lost_a_gpu = gauge("xid_errors_total").only("xid", &["79", "119", "120"]);
    first([
        formula([gauge("last_collect_success")], |[success]| (success == 0.0).then_some(1.0)),
        formula([exit_code], |[code]| (code != 0.0).then_some(1.0)),
    ])
    .unless(if_positive(lost_a_gpu))
}

fn rules() -> Vec<Rule> {
    let mut rules = vec![
        rule(GpuUtilization, gauge("utilization_gpu_ratio"))
            .or(gauge("mig_graphics_activity_ratio").averaged()),
        rule(GpuMemoryBytes, gauge("memory_used_bytes")).or(gauge("mig_memory_used_bytes")),
        rule(GpuMemoryUsage, gauge("memory_used_bytes") / gauge("memory_total_bytes")).or(gauge(
            "mig_memory_used_bytes",
        ) / gauge(
            "mig_memory_total_bytes",
        )),
        rule(GpuTemperature, gauge("temperature_gpu")),
        rule(GpuPower, gauge("power_draw_watts")),
        rule(GpuPowerLimit, gauge("enforced_power_limit_watts")).or(gauge("power_limit_watts")),
        rule(GpuClock, gauge("clocks_current_sm_clock_hz").scaled(MICRO)),
        rule(GpuXidEvents, counter("xid_errors_total").appearing_on_use()),
        rule(GpuXidCodes, counter("xid_errors_total").appearing_on_use().by_code(Code::InLabel("xid"))),
        rule(GpuRowRemapFailed, gauge("remapped_rows_failure")),
        rule(GpuEccCorrected, counter("ecc_errors_corrected_volatile_total")),
        rule(GpuEccUncorrected, counter("ecc_errors_uncorrected_volatile_total")),
    ];
    rules.extend(throttle_reasons(|| {
        first(["clocks_event_reasons_active", "clocks_throttle_reasons_active"].map(gauge))
    }));
    rules
}
