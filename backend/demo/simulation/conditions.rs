//! What the faults in force do to one replica.

use super::{Fault, Injection};
use crate::signal::{Failure, UnixMs};

/// Tensor-parallel GPUs wait for the slowest, so one slow GPU slows its whole replica.
const SLOW_GPU_SLOWDOWN: f64 = 1.25;

#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    pub traffic: f64,
    pub slowdown: f64,
    pub lengths: f64,
    /// Multiplies the cached share of prompts.
    pub cache: f64,
    /// Multiplies the share of drafts accepted.
    pub acceptance: f64,
    pub server_errors: f64,
    pub client_errors: f64,
    pub sticky_share: f64,
    /// This replaces the server's usual number of slots.
    pub slots: Option<usize>,
    pub crashed: bool,
    pub asleep: bool,
    pub stalled: bool,
    pub mixed: bool,
    pub scrape_failure: Option<Failure>,
    pub slow_gpu: bool,
    pub hot_gpu: bool,
    pub xid: Option<u32>,
}

impl Conditions {
    pub fn of(replica: usize, injections: &[Injection], at: UnixMs) -> Self {
        let mut conditions = Self {
            traffic: 1.0,
            slowdown: 1.0,
            lengths: 1.0,
            cache: 1.0,
            acceptance: 1.0,
            ..Self::default()
        };
        for injection in injections {
            if injection.during.contains(at) && injection.replica.is_none_or(|only| only == replica) {
                conditions.apply(injection.fault);
            }
        }
        conditions
    }

    fn apply(&mut self, fault: Fault) {
        match fault {
            Fault::Traffic(times) => self.traffic *= times,
            Fault::Slowdown(times) => self.slowdown *= times,
            Fault::LongContexts(times) => self.lengths *= times,
            Fault::Slots(slots) => self.slots = Some(slots),
            Fault::Crash => (self.crashed, self.scrape_failure) = (true, Some(Failure::Connection)),
            Fault::Unreachable => self.scrape_failure = Some(Failure::Connection),
            Fault::SlowScrapes => self.scrape_failure = Some(Failure::Timeout),
            Fault::Asleep => self.asleep = true,
            Fault::Stall => self.stalled = true,
            Fault::CacheCollapse => self.cache = 0.08,
            Fault::SpeculationCollapse => self.acceptance = 0.08,
            Fault::ServerErrors(share) => self.server_errors += share,
            Fault::ClientErrors(share) => self.client_errors += share,
            Fault::StickyRouter(share) => self.sticky_share += share,
            Fault::GpuThrottle | Fault::GpuStraggler => {
                self.slow_gpu = true;
                self.hot_gpu |= fault == Fault::GpuThrottle;
                self.slowdown *= SLOW_GPU_SLOWDOWN;
            }
            Fault::Xid(code) => self.xid = Some(code),
            Fault::MixedReplicas => self.mixed = true,
        }
    }

    pub fn takes_requests(&self) -> bool {
        !self.crashed && !self.asleep
    }

    pub fn makes_progress(&self) -> bool {
        self.takes_requests() && !self.stalled
    }
}
