//! The hardware under a replica, which follows its load with a lag.

use super::{Replica, SeededRng, normal};

pub const GPU_POWER_LIMIT_W: f64 = 700.0;
const IDLE_POWER_W: f64 = 115.0;
const FULL_CLOCK_MHZ: f64 = 1980.0;
const SLOWED_CLOCK_MHZ: f64 = 1305.0;
/// How fast a sensor, and then the heat sink, follow the load.
const SENSOR_LAG_S: f64 = 8.0;
const HEAT_LAG_S: f64 = 70.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Gpu {
    pub utilization: f64,
    pub power_w: f64,
    pub temperature_c: f64,
    pub clock_mhz: f64,
    pub overheated: bool,
    pub last_xid: u32,
    /// The temperature of the incoming air, which differs a little between GPUs.
    intake_c: f64,
}

pub struct Machine {
    pub gpus: Vec<Gpu>,
    /// The recent share of the time with a request running.
    pub busy: f64,
    /// The recent share of the slots in use.
    pub occupancy: f64,
    /// Core-seconds used so far.
    pub cpu_s: f64,
    seen_running_s: f64,
    seen_busy_s: f64,
}

impl Machine {
    pub fn new(gpus: usize, rng: &mut SeededRng) -> Self {
        let cold = |_| {
            let intake_c = 27.0 + 2.5 * normal(rng).clamp(-2.0, 2.0);
            Gpu { intake_c, temperature_c: intake_c, ..Gpu::default() }
        };
        let gpus = (0..gpus).map(cold).collect();
        Self { gpus, busy: 0.0, occupancy: 0.0, cpu_s: 0.0, seen_running_s: 0.0, seen_busy_s: 0.0 }
    }

    pub fn advance(&mut self, replica: &Replica, elapsed_s: f64, rng: &mut SeededRng) {
        let busy = (replica.busy_s - self.seen_busy_s) / elapsed_s;
        let occupancy = (replica.running_s - self.seen_running_s) / elapsed_s / replica.server.slots as f64;
        (self.seen_busy_s, self.seen_running_s) = (replica.busy_s, replica.running_s);
        approach(&mut self.busy, busy, elapsed_s / SENSOR_LAG_S);
        approach(&mut self.occupancy, occupancy, elapsed_s / SENSOR_LAG_S);
        self.cpu_s += elapsed_s * (0.3 + 1.8 * busy + 5.0 * occupancy);

        let conditions = &replica.conditions;
        let effort = self.busy * (0.45 + 0.52 * self.occupancy.sqrt());
        for (index, gpu) in self.gpus.iter_mut().enumerate() {
            let (first, noise) = (index == 0, 1.0 + 0.012 * normal(rng));
            let slowed = first && conditions.slow_gpu;
            gpu.overheated = first && conditions.hot_gpu;
            gpu.last_xid = conditions.xid.filter(|_| first).unwrap_or(gpu.last_xid);
            gpu.utilization = (effort * noise).clamp(0.0, 1.0);
            let draw = effort * noise * if slowed { 0.7 } else { 0.92 };
            gpu.power_w = IDLE_POWER_W + (GPU_POWER_LIMIT_W - IDLE_POWER_W) * draw;
            let settles_c = if gpu.overheated { 91.0 } else { gpu.intake_c + gpu.power_w * 0.068 };
            approach(&mut gpu.temperature_c, settles_c, elapsed_s / HEAT_LAG_S);
            // The boost clock falls in steps of 15 MHz as the GPU gets warmer.
            let boost_lost = 15.0 * ((gpu.temperature_c - 58.0) / 3.0).max(0.0).floor();
            gpu.clock_mhz = if slowed { SLOWED_CLOCK_MHZ } else { FULL_CLOCK_MHZ - boost_lost };
        }
    }
}

fn approach(value: &mut f64, goal: f64, lags: f64) {
    *value = goal + (*value - goal) * (-lags).exp();
}
