//! AMD's device-metrics-exporter, with the `amd_` prefix or none.

use super::common::{MEBIBYTE, PERCENT};
use crate::dialect::table::{Dialect, Expr, Gpu, Rule, Term, counter, first, formula, gauge, highest, rule};
use crate::exposition::Labels;
use crate::signal::Signal::*;

pub static DIALECT: Dialect = Dialect {
    name: "amd",
    title: "AMD exporter",
    prefixes: &["amd_gpu_", "gpu_"],
    recognises: Some(|sample| {
        let described =
            ["card_model", "serial_number", "gpu_partition_id"].iter().any(|label| sample.labels.has(label));
        // A virtual function has no model or serial number, so these names must be enough.
        let has_amd_name = matches!(
            &*sample.name,
            "gpu_gfx_activity" | "gpu_used_vram" | "gpu_package_power" | "gpu_junction_temperature"
        );
        sample.name.starts_with("amd_gpu_")
            || (sample.name.starts_with("gpu_") && sample.labels.has("gpu_id") && (described || has_amd_name))
    }),
    rules,
    gpu,
    ..Dialect::EXPORTER
};

/// The first partition stands for the board: only it has sensors. A virtual function has no partitions,
/// and gives the largest 32-bit number instead.
fn partition<'a>(labels: &'a Labels<'_>) -> &'a str {
    Some(labels.get("gpu_partition_id"))
        .filter(|id| id.parse::<u32>().is_ok_and(|id| (1..u32::MAX).contains(&id)))
        .unwrap_or_default()
}

fn gpu(labels: &Labels<'_>) -> Option<Gpu> {
    let (index, host) = (labels.get("gpu_id"), labels.get("hostname"));
    let board = match labels.get("serial_number") {
        "" if index.is_empty() => return None,
        // Hashed, because a GPU's name is shown to people who may not see hosts.
        "" => format!("AMD-{:08x}-{index}", xxhash_rust::xxh3::xxh3_64(host.as_bytes()) as u32),
        serial => format!("AMD-{serial}"),
    };
    Some(Gpu {
        board,
        slice: partition(labels).to_owned(),
        index: index.to_owned(),
        product: labels.get("card_model").to_owned(),
        host: host.to_owned(),
        ..Gpu::default()
    })
}

/// A shared GPU is listed once per pod, and a clock once per die.
fn device(term: Term) -> Term {
    term.repeated_over(|_| true)
}

fn sensor(term: Term) -> Term {
    device(term).matching(|labels| partition(labels).is_empty())
}

/// Each generation fills in some of these, and leaves the rest out or at zero.
fn whichever<const N: usize>(names: [&str; N]) -> Expr {
    first(names.map(|name| formula([sensor(gauge(name))], |[reading]| (reading > 0.0).then_some(reading))))
}

fn rules() -> Vec<Rule> {
    let residency =
        |reason: &str| sensor(gauge(&format!("violation_{reason}_residency_percentage"))).scaled(PERCENT);
    vec![
        rule(GpuUtilization, sensor(gauge("gfx_activity")).scaled(PERCENT)),
        rule(GpuMemoryBytes, device(gauge("used_vram")).scaled(MEBIBYTE)),
        rule(GpuMemoryUsage, device(gauge("used_vram")) / device(gauge("total_vram"))),
        rule(GpuTemperature, whichever(["junction_temperature", "edge_temperature"])),
        rule(GpuPower, whichever(["power_usage", "package_power", "average_package_power"])),
        rule(GpuClock, sensor(gauge("clock")).only("clock_type", &["system", "GPU_CLOCK_TYPE_SYSTEM"])),
        rule(GpuThrottledThermal, highest(["socket_thermal", "hbm_thermal", "vr_thermal"].map(residency))),
        rule(GpuThrottledHardware, residency("processor_hot")),
        rule(GpuThrottledPowerCap, residency("ppt")),
        rule(GpuUnhealthy, formula([device(gauge("health"))], |[healthy]| Some(f64::from(healthy == 0.0)))),
        rule(GpuEccCorrected, sensor(counter("ecc_correct_total"))),
        rule(GpuEccUncorrected, sensor(counter("ecc_uncorrect_total"))),
    ]
}
