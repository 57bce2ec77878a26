//! This machine's CPU and memory.

use sysinfo::{MemoryRefreshKind, System};

use super::Samples;
use crate::signal::{SeriesKey, Signal};

pub struct Sampler(System);

impl Sampler {
    /// Returns `None` on a platform that sysinfo cannot read.
    pub fn new() -> Option<Self> {
        let mut system = System::new().ok()?;
        // Usage is a difference, so the first reading is a baseline.
        system.refresh_cpu_usage();
        Some(Self(system))
    }

    pub fn sample(&mut self, into: &mut Samples) {
        let system = &mut self.0;
        system.refresh_cpu_usage();
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let cpu_usage = f64::from(system.global_cpu_usage()) / 100.0;
        let used_bytes = system.used_memory() as f64;
        for (signal, reading) in [
            (Signal::CpuUsage, cpu_usage),
            (Signal::CpuCores, cpu_usage * system.cpus().len() as f64),
            (Signal::MemoryBytes, used_bytes),
            (Signal::MemoryUsage, used_bytes / system.total_memory() as f64),
        ] {
            into.add_gauge(SeriesKey::whole(signal), Some(reading));
        }
    }
}
