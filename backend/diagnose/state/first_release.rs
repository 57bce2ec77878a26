//! The layout in which release 0.1.0 stored the rules' state.
//!
//! These structs are read by position and written out again by name, which today's structs then read.
//! So the order and the types here must never change, and the names must be today's.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::diagnose::{Acknowledgement, Evidence, IncidentKind, Severity, Symptom};
use crate::signal::{Millis, UnixMs};

macro_rules! layout {
    ($($name:ident $(<$parameter:ident>)? { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Serialize, Deserialize)]
        pub struct $name $(<$parameter>)? { $($field: $type),* }
    )*};
}

macro_rules! numbers {
    ($($name:ident { $($field:ident),* $(,)? })*) => { layout! { $($name { $($field: f64),* })* } };
}

type Likeness = (Option<i16>, Option<i16>);

layout! {
    Detector {
        incidents: IncidentTracker, replicas: BTreeMap<String, ReplicaRules>, gpus: BTreeMap<String, Gpu>,
        minutes: LastRead, minutes_watched: u32, regression: Regression, burns: BTreeMap<String, SloBurn>,
        breaches: BTreeMap<String, Breach>,
    }
    IncidentTracker { salt: String, tracked: BTreeMap<IncidentKind, BTreeMap<String, TrackedIncident>> }
    TrackedIncident {
        incident: Incident, members: BTreeMap<String, Member>, weight: f64, over_since: UnixMs, cleared: UnixMs,
    }
    Member { replicas: Vec<String> }
    Incident {
        id: String, kind: IncidentKind, severity: Severity, start: UnixMs, end: Option<UnixMs>,
        replicas: Vec<String>, summary: String, evidence: Evidence, remedy: String, symptoms: Vec<Symptom>,
        openings: u32, ends_when_acknowledged: bool, acknowledged: Option<Acknowledgement>,
    }

    LastRead { last: Option<UnixMs>, period: Millis }
    Streak { since: Option<UnixMs>, length: Millis, scrapes: u64 }
    Window<T> { slots: Vec<(UnixMs, T)> }

    ReplicaRules {
        last_read: LastRead, imbalance: Imbalance, answers: LastRead, down: Down, mixed: MixedReplicas, restart: Restart,
        stall: Stall, kv_pressure: KvPressure, saturation: Saturation, errors: Errors, cache_collapse: Dip,
        speculation: Dip,
    }
    Imbalance { minute: ImbalanceLoad, overloaded: Streak, even: Streak }
    Down {
        failing: Streak, refusing: Streak, answering: Streak, last_answer: Option<UnixMs>,
        in_flight: Option<f64>, asleep: bool,
    }
    MixedReplicas { mixed: Streak, single: Streak }
    Restart {
        latest: Option<UnixMs>, finished_since: f64, recent: Window<f64>, stable: Streak,
        previous_answer: Option<UnixMs>, previous_in_flight: Option<f64>,
    }
    Stall { frozen: Streak, working: Streak, kv_usage: Option<f64>, prefill: Prefill }
    Prefill { hour: UnixMs, tokens_per_s: [Fraction; 2], longest_prompt: [f64; 2] }
    KvPressure { recent: Window<KvCounts>, full: Streak, relieved: Streak }
    Saturation { queueing: Streak, recent: Window<SaturationLoad>, calm: Streak, calm_wait: Fraction }
    Errors { recent: Window<Outcomes>, client_errors: Window<f64>, watched: Streak, last_bad: UnixMs }
    Dip {
        stretch: Option<(UnixMs, Sample)>, baseline: Sample, low: Option<(UnixMs, Sample)>,
        recovering: Option<(UnixMs, Sample)>, fired: Option<UnixMs>,
    }

    Gpu {
        last_read: LastRead, usual_clock_mhz: Fraction, slowed: Window<Slowed>, unthrottled: Streak,
        unthrottled_share: Fraction, lagging: Streak, level: Streak, xid_code: f64, without_xid: Streak,
    }

    Regression {
        settling: Settling, recent: Vec<(UnixMs, Work, bool)>, baseline: BTreeMap<Likeness, Work>,
        next_baseline: BTreeMap<Likeness, Work>, next_baseline_since: UnixMs, fired: Option<UnixMs>,
    }
    Settling { last_read: LastRead, restarted: Option<UnixMs>, completed_since: f64 }
    Work { traffic: Traffic, latencies: [Histogram; 2] }
    Histogram { buckets: Vec<Bucket>, sum: Option<f64> }
    Bucket { low: f64, high: f64, count: u64 }
    SloBurn {
        last_read: LastRead, watched: Millis, windows: [(Window<Tally>, Window<Tally>); 3], fired: Option<usize>,
        last_burning: UnixMs,
    }
    Breach { last_read: LastRead, breaching: Streak, within: Streak }
}

numbers! {
    Fraction { part, whole }
    ImbalanceLoad {
        seconds, in_flight, waiting, queueing, arrived, finished, prefill_tokens, output_tokens, kv_capacity,
    }
    KvCounts { preemptions, finished, prompt_tokens, output_tokens }
    SaturationLoad {
        seconds, seconds_without_queue, waiting, running, running_squared, kv_usage, arrived, finished,
    }
    Outcomes { server_errors, finished_in_error, completed }
    Sample { part, whole, samples, seconds, stretches }
    Slowed { thermal, hardware, power_cap, any, seconds, readings }
    Traffic {
        windows, seconds, arrived, replica_seconds, requests, failed, outcomes, prompt_tokens, cached_tokens,
        cacheable_tokens, output_tokens,
    }
    Tally { total, good, bad }
}
