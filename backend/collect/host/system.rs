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
        // sysinfo gives zeros for what it could not read, as where /proc is missing or hidden.
        let (has_cpus, has_memory) = (!system.cpus().is_empty(), system.used_memory() > 0);
        for (signal, was_read, reading) in [
            (Signal::CpuUsage, has_cpus, cpu_usage),
            (Signal::CpuCores, has_cpus, cpu_usage * system.cpus().len() as f64),
            (Signal::MemoryBytes, has_memory, used_bytes),
            (Signal::MemoryUsage, has_memory, used_bytes / system.total_memory() as f64),
        ] {
            into.add_gauge(SeriesKey::whole(signal), was_read.then_some(reading));
        }
    }
}
