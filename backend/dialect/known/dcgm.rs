//! NVIDIA's DCGM exporter. Release 4.9 renamed its fields and changed their units; both are read.

use super::common::{MEBIBYTE, MICRO, PERCENT, throttle_reasons};
use crate::dialect::table::{
    Code, Dialect, Expr, Gpu, Rule, Scope, Term, change, changes, counter, first, formula, gauge, rule,
    signal, sum, zero_with,
};
use crate::exposition::Labels;
use crate::signal::Signal::*;

pub static DIALECT: Dialect = Dialect {
    name: "dcgm",
    title: "DCGM exporter",
    prefixes: &["DCGM_FI_"],
    recognises: Some(|sample| sample.name.starts_with("DCGM_FI_") || sample.name.starts_with("DCGM_EXP_")),
    rules: || usage().into_iter().chain(faults()).collect(),
    hints: &[
        (
            &[GpuThrottledThermal, GpuThrottledHardware, GpuThrottledPowerCap],
            "Add DCGM_FI_DEV_CLOCKS_EVENT_REASONS to the DCGM exporter's counters file",
        ),
        (
            &[GpuEccCorrected, GpuEccUncorrected],
            "Add DCGM_FI_DEV_ECC_SBE_VOL_TOTAL and DCGM_FI_DEV_ECC_DBE_VOL_TOTAL to the DCGM exporter's counters file",
        ),
        (&[GpuPowerLimit], "Add DCGM_FI_DEV_POWER_MGMT_LIMIT to the DCGM exporter's counters file"),
    ],
    gpu,
    is_blank,
    ..Dialect::EXPORTER
};

fn gpu(labels: &Labels<'_>) -> Option<Gpu> {
    Some(Gpu {
        slice: labels.get("GPU_I_ID").to_owned(),
        index: labels.get("gpu").to_owned(),
        product: labels.get("modelName").to_owned(),
        host: labels.first_of(&["hostname", "Hostname"]).to_owned(),
        ..Gpu::nvidia(labels.first_of(&["UUID", "uuid"]))?
    })
}

/// Recognises DCGM's "no value" in 32 bits, in a double and in 64 bits. Real byte counts and frequencies
/// lie between those.
fn is_blank(value: f64) -> bool {
    [2_147_483_632.0, 140_737_488_355_328.0].iter().any(|blank| (*blank..=blank + 3.0).contains(&value))
        || value > 9.2e18
}

/// A shared GPU is listed once per pod.
fn per_device(term: Term) -> Term {
    term.repeated_over(|_| true)
}

fn device(name: &str) -> Term {
    per_device(gauge(name))
}

/// Under MIG these repeat on every instance.
fn board(name: &str) -> Term {
    device(name).per(Scope::Board)
}

fn usage() -> Vec<Rule> {
    let memory = |kind: &str| {
        first([device(&format!("DEV_FB_{kind}_BYTES")), device(&format!("DEV_FB_{kind}")).scaled(MEBIBYTE)])
    };
    let capacity = first([
        device("DEV_FB_CAPACITY_BYTES").into(),
        device("DEV_FB_TOTAL").scaled(MEBIBYTE).into(),
        memory("USED") + memory("FREE") + first([memory("RESERVED"), zero_with(memory("USED"))]),
    ]);
    vec![
        rule(GpuUtilization, device("DEV_GPU_UTIL_RATIO"))
            .or(device("DEV_GPU_UTIL").scaled(PERCENT))
            .or(device("PROF_GR_ENGINE_UTIL_RATIO"))
            .or(device("PROF_GR_ENGINE_ACTIVE")),
        rule(GpuTensorActivity, device("PROF_PIPE_TENSOR_ACTIVE")),
        rule(GpuMemoryActivity, device("PROF_DRAM_ACTIVE")),
        rule(GpuMemoryBytes, memory("USED")),
        rule(GpuMemoryUsage, signal(GpuMemoryBytes) / capacity),
        rule(GpuTemperature, board("DEV_GPU_TEMP_CELSIUS")).or(board("DEV_GPU_TEMP")),
        rule(GpuPower, board("DEV_BOARD_POWER_WATTS")).or(board("DEV_POWER_USAGE")),
        rule(GpuPowerLimit, board("DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS"))
            .or(board("DEV_ENFORCED_POWER_LIMIT"))
            .or(board("DEV_POWER_MGMT_LIMIT")),
        rule(GpuClock, board("DEV_SM_CLOCK_HERTZ").scaled(MICRO)).or(board("DEV_SM_CLOCK")),
    ]
}

fn faults() -> Vec<Rule> {
    let on_board = |term: Term| per_device(term).per(Scope::Board);
    // These hold the last code, which stays set. Only the count in a window shows one code recurring.
    let last_code = ["DEV_XID_ERROR", "DEV_XID_ERRORS"];
    let new_code = first(last_code.map(|name| on_board(changes(name)).appearing_on_use()));
    let in_window =
        on_board(change("DCGM_EXP_XID_ERRORS_COUNT")).bare().repeated_over(|label| label != "xid");
    let events = [new_code, in_window.appearing_on_use().into()]
        .map(|source| first([source, zero_with(signal(GpuLastXid))]));
    let window_alone =
        formula([on_board(change("DCGM_EXP_XID_ERRORS_COUNT")).bare()], |[rise]| Some(rise.max(0.0)));
    let mut rules = vec![
        rule(GpuLastXid, first(last_code.map(board))),
        rule(
            GpuXidEvents,
            first([formula(events, |[changed, rise]| Some(changed.max(rise).max(0.0))), window_alone]),
        ),
        rule(GpuXidCodes, xid_codes()),
        rule(GpuRowRemapFailed, first(["DEV_ROW_REMAP_FAILED", "DEV_ROW_REMAP_FAILURE"].map(board))),
        rule(GpuEccCorrected, on_board(counter("DEV_ECC_SBE_VOL_TOTAL"))),
        rule(GpuEccUncorrected, on_board(counter("DEV_ECC_DBE_VOL_TOTAL"))),
    ];
    rules.extend(throttle_reasons(|| {
        first(["DEV_CLOCKS_EVENT_REASONS", "DEV_CLOCK_THROTTLE_REASONS"].map(board))
    }));
    rules
}

/// A driver can log several codes within a second, and the gauge shows only the last of them. So the
/// codes of every series that names one are kept.
fn xid_codes() -> Expr {
    let on_board = |term: Term, code| term.per(Scope::Board).appearing_on_use().by_code(code);
    let last_codes = ["DEV_XID_ERROR", "DEV_XID_ERRORS"].into_iter().flat_map(|name| {
        let row_per_code = changes(name).except("err_code", &[""]).repeated_over(|label| label != "err_code");
        [per_device(changes(name)), row_per_code].map(|term| on_board(term, Code::InValue))
    });
    let counts = [change("DCGM_EXP_XID_ERRORS_COUNT"), counter("DCGM_EXP_XID_ERRORS_TOTAL")]
        .map(|term| on_board(term.bare().repeated_over(|label| label != "xid"), Code::InLabel("xid")));
    sum(last_codes.chain(counts))
}
