//! What the DCGM exporter and node_exporter export for the one node that holds every replica.

use super::text::Text;
use crate::demo::simulation::{GPU_POWER_LIMIT_W, Simulation};

const GPU_MEMORY_MIB: u64 = 81_559;
const THERMAL_SLOWDOWN_BIT: u8 = 0x20;
const CORES_PER_REPLICA: usize = 8;
const MEMORY_BYTES_PER_REPLICA: f64 = (128_u64 << 30) as f64;

pub fn dcgm(simulation: &Simulation) -> String {
    let seed = simulation.scenario.seed;
    let mut text = Text { prefix: "DCGM_FI_DEV_", ..Text::default() };
    let replicas = simulation.replicas.iter().zip(&simulation.machines);
    let gpus = replicas.flat_map(|(replica, machine)| machine.gpus.iter().map(move |gpu| (replica, gpu)));
    for (index, (replica, gpu)) in gpus.enumerate() {
        let uuid = format!("GPU-{:08x}-0000-4000-8000-{index:012x}", seed as u32);
        text.labels = format!(
            r#"gpu="{index}",UUID="{uuid}",modelName="NVIDIA H100 80GB HBM3",Hostname="gpu-node-{seed}""#
        );
        // An engine takes its share of the memory when it starts, whatever its load.
        let used_mib = if replica.conditions.crashed { 4 } else { 73_400 + 310 * (index as u64 % 3) };
        text.sample("GPU_UTIL", (100.0 * gpu.utilization).round());
        text.sample("FB_USED", used_mib);
        text.sample("FB_FREE", GPU_MEMORY_MIB - used_mib);
        text.sample("GPU_TEMP", gpu.temperature_c.round());
        text.sample("POWER_USAGE", format_args!("{:.1}", gpu.power_w));
        text.sample("POWER_MGMT_LIMIT", GPU_POWER_LIMIT_W);
        text.sample("SM_CLOCK", gpu.clock_mhz);
        text.sample("CLOCKS_EVENT_REASONS", if gpu.overheated { THERMAL_SLOWDOWN_BIT } else { 0 });
        text.sample("XID_ERRORS", gpu.last_xid);
    }
    text.body
}

pub fn node(simulation: &Simulation) -> String {
    let machines = &simulation.machines;
    let cores = CORES_PER_REPLICA * machines.len();
    let mut text = Text { prefix: "node_", ..Text::default() };
    text.sample("boot_time_seconds", simulation.started.0 / 1000);
    let busy_s = machines.iter().map(|machine| machine.cpu_s).sum::<f64>() / cores as f64;
    let idle_s = (simulation.now - simulation.started).as_seconds() - busy_s;
    for core in 0..cores {
        for (mode, seconds) in [("idle", idle_s), ("user", busy_s)] {
            let labels = format!(r#"cpu="{core}",mode="{mode}""#);
            text.labelled("cpu_seconds_total", labels, format_args!("{seconds:.2}"));
        }
    }
    let used_shares: f64 = machines.iter().map(|machine| 0.36 + 0.05 * machine.occupancy).sum();
    let replicas = machines.len() as f64;
    text.sample("memory_MemTotal_bytes", MEMORY_BYTES_PER_REPLICA * replicas);
    text.sample("memory_MemAvailable_bytes", (MEMORY_BYTES_PER_REPLICA * (replicas - used_shares)).round());
    text.body
}
