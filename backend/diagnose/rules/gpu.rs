//! A GPU that is throttled, lags its peers, reports an XID event, or fails a health check.

use serde::{Deserialize, Serialize};

use super::{Finding, Verdict, xid};
use crate::diagnose::rolling::{Fraction, LastRead, MIN_SCRAPES, Streak, Tick, Window, fading, sums};
use crate::diagnose::series::Series;
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Severity, Tense, Thresholds};
use crate::query::Group;
use crate::signal::{GaugeStats, Millis, Signal, TimeRange, UnixMs};
use crate::text;

/// Below this utilisation a GPU may lower its clock by itself, as idle stages of a pipeline do.
const BUSY: f64 = 0.7;
const CLEAR_THROTTLED_RATIO: f64 = 0.01;
/// The usual clock is known once the GPU has been busy for this long.
const USUAL_CLOCK_AFTER: Millis = Millis::minutes(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuFault {
    Throttled,
    Straggler,
    Xid,
    Unhealthy,
}

impl GpuFault {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::Straggler => "straggler",
            Self::Xid => "xid",
            Self::Unhealthy => "unhealthy",
        }
    }
}

/// What one GPU reported in one step.
pub struct GpuReading {
    readings: u64,
    period: Millis,
    utilization: Option<f64>,
    clock_mhz: Option<f64>,
    temperature_c: Option<f64>,
    power_w: Option<f64>,
    power_limit_w: Option<f64>,
    /// This and the next two are the shares of the time for which the GPU was slowed for that reason.
    thermal: Option<f64>,
    hardware: Option<f64>,
    power_cap: Option<f64>,
    xid_events: Option<f64>,
    last_xid: Option<GaugeStats>,
    /// The codes of the step's XID events, where the source names them.
    xid_codes: Vec<u32>,
    row_remap_failed: Option<bool>,
    is_unhealthy: Option<bool>,
}

impl GpuReading {
    pub const SIGNALS: [Signal; 13] = [
        Signal::GpuUtilization,
        Signal::GpuClock,
        Signal::GpuTemperature,
        Signal::GpuPower,
        Signal::GpuPowerLimit,
        Signal::GpuThrottledThermal,
        Signal::GpuThrottledHardware,
        Signal::GpuThrottledPowerCap,
        Signal::GpuXidEvents,
        Signal::GpuLastXid,
        Signal::GpuXidCodes,
        Signal::GpuRowRemapFailed,
        Signal::GpuUnhealthy,
    ];

    /// Gives a GPU's reading for a step, or `None` where it has no data.
    pub fn reader(group: &Group) -> impl Fn(usize) -> Option<Self> {
        let all = Self::SIGNALS.map(|signal| Series::of(group, signal));
        let [
            utilization,
            clock,
            temperature,
            power,
            limit,
            thermal,
            hardware,
            cap,
            events,
            last_xid,
            codes,
            remap,
            unhealthy,
        ] = all;
        let period =
            Self::SIGNALS.iter().filter_map(|signal| group.period(*signal)).max().unwrap_or_default();
        move |step| {
            let level = all.iter().find_map(|series| series.level(step));
            Some(Self {
                readings: level.map(|level| level.readings).or(events.count(step).map(|_| 1))?,
                period,
                utilization: utilization.mean(step),
                clock_mhz: clock.mean(step),
                temperature_c: temperature.level(step).map(|level| level.highest),
                power_w: power.mean(step),
                power_limit_w: limit.mean(step),
                thermal: thermal.mean(step),
                hardware: hardware.mean(step),
                power_cap: cap.mean(step),
                xid_events: events.increase(step),
                last_xid: last_xid.level(step),
                xid_codes: (codes.distribution(step).iter())
                    .flat_map(|codes| codes.buckets.iter().map(|bucket| bucket.high as u32))
                    .collect(),
                row_remap_failed: remap.mean(step).map(|share| share > 0.0),
                is_unhealthy: unhealthy.mean(step).map(|share| share > 0.0),
            })
        }
    }

    pub fn busy_clock_mhz(&self) -> Option<f64> {
        self.clock_mhz.filter(|_| self.utilization >= Some(BUSY))
    }
}

/// What a GPU's rules are shown.
pub struct GpuInput<'a> {
    pub reading: &'a GpuReading,
    pub label: &'a str,
    pub uuid: &'a str,
    /// The median clock of the other busy GPUs of its model in its host.
    pub peers_clock_mhz: Option<f64>,
    pub thresholds: &'a Thresholds,
}

impl GpuInput<'_> {
    fn evidence(&self, lead: Evidence) -> Evidence {
        lead.number("clock_mhz", self.reading.clock_mhz)
            .number("temperature_c", self.reading.temperature_c)
            .number("power_w", self.reading.power_w)
            .number("power_limit_w", self.reading.power_limit_w)
            .text("gpu_uuid", self.uuid)
    }
}

sums! {
    /// Seconds slowed for each reason, and the readings that showed any.
    struct Slowed { thermal, hardware, power_cap, any, seconds, readings, }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub last_read: LastRead,
    usual_clock_mhz: Fraction,
    slowed: Window<Slowed>,
    unthrottled: Streak,
    unthrottled_share: Fraction,
    lagging: Streak,
    level: Streak,
    xid_code: f64,
    /// The worst code since the XID events began.
    worst_xid: Option<u32>,
    without_xid: Streak,
    unhealthy: Streak,
}

impl Gpu {
    pub fn observe(&mut self, step: TimeRange, input: &GpuInput<'_>) -> [(GpuFault, Verdict); 4] {
        let tick = self.last_read.tick(step, input.reading.readings, input.reading.period);
        [
            (GpuFault::Xid, self.xid(&tick, input)),
            (GpuFault::Unhealthy, self.health(&tick, input)),
            (GpuFault::Throttled, self.throttling(&tick, input)),
            (GpuFault::Straggler, self.straggling(&tick, input)),
        ]
    }

    fn xid(&mut self, tick: &Tick, input: &GpuInput<'_>) -> Verdict {
        let reading = input.reading;
        if let Some(codes) = reading.last_xid {
            // A step can hold both the old code and the new.
            self.xid_code = if codes.highest == self.xid_code { codes.lowest } else { codes.highest };
        }
        let happened = reading.xid_events > Some(0.0) || !reading.xid_codes.is_empty();
        self.without_xid.track(tick, !happened);
        if !happened {
            let over_since = self.without_xid.lasted(input.thresholds.gpu.clear_after);
            self.worst_xid.take_if(|_| over_since.is_some());
            return Verdict::clears_if(over_since);
        }
        let last_code = (self.xid_code > 0.0 && reading.xid_codes.is_empty()).then_some(self.xid_code as u32);
        self.worst_xid = xid::worst(reading.xid_codes.iter().copied().chain(last_code).chain(self.worst_xid));
        let evidence = Evidence::default().text("gpu_uuid", input.uuid);
        Verdict::Fires(xid::finding(tick.at, input.label, self.worst_xid, evidence))
    }

    fn health(&mut self, tick: &Tick, input: &GpuInput<'_>) -> Verdict {
        let (fault, remedy) = match (input.reading.row_remap_failed, input.reading.is_unhealthy) {
            (None, None) => return Verdict::Quiet,
            (Some(true), _) => (
                "failed to remap a faulty memory row",
                "Drain the node and have the GPU replaced, because a reset does not repair this.",
            ),
            (_, Some(true)) => (
                "failed its exporter's health check",
                "Drain the node, and read the GPU's errors with `amd-smi metric --ecc` and `dmesg`.",
            ),
            _ => {
                self.unhealthy = Streak::default();
                return Verdict::Clears(tick.at);
            }
        };
        self.unhealthy.track(tick, true);
        Verdict::Fires(Finding {
            since: self.unhealthy.since().unwrap_or(tick.at),
            severity: Severity::Critical,
            weight: 0.0,
            summary: Summary::of_event(format!("{} {fault}.", input.label)),
            evidence: Evidence::default().text("gpu_uuid", input.uuid),
            remedy: remedy.to_owned(),
        })
    }

    fn throttling(&mut self, tick: &Tick, input: &GpuInput<'_>) -> Verdict {
        let (reading, limits) = (input.reading, &input.thresholds.gpu);
        if reading.thermal.or(reading.hardware).or(reading.power_cap).is_none() {
            return Verdict::Quiet;
        }
        let usual = self.usual_clock_mhz.value();
        let usual = usual.filter(|_| self.usual_clock_mhz.whole >= USUAL_CLOCK_AFTER.as_seconds());
        let loss = reading.busy_clock_mhz().zip(usual).map(|(clock, usual)| 1.0 - clock / usual);
        // A GPU at full load touches its power cap all day; only a large loss of clock is a fault.
        let power_cap =
            reading.power_cap.filter(|_| loss >= Some(limits.power_cap_clock_loss)).unwrap_or(0.0);
        let (thermal, hardware) = (reading.thermal.unwrap_or(0.0), reading.hardware.unwrap_or(0.0));
        let (any, seconds) = (thermal.max(hardware).max(power_cap), tick.elapsed.as_seconds());
        let mut slowed = Slowed { thermal, hardware, power_cap, any, seconds: 1.0, readings: 0.0 } * seconds;
        slowed.readings = any * reading.readings as f64;
        self.slowed.add(tick, limits.throttled_window, slowed);

        self.unthrottled_share += Fraction { part: slowed.any, whole: seconds };
        let is_rare = self.unthrottled_share.part < CLEAR_THROTTLED_RATIO * limits.clear_after.as_seconds();
        self.unthrottled.track(tick, is_rare);
        let over_since = self.unthrottled.lasted(limits.clear_after);
        if !is_rare || over_since.is_some() {
            self.unthrottled_share = Fraction::default();
        }
        if any <= 0.0 {
            self.usual_clock_mhz = self.usual_clock_mhz * fading(tick.elapsed);
            self.usual_clock_mhz += Fraction::weighted(reading.busy_clock_mhz(), seconds);
            return Verdict::of_absence(&self.unthrottled, limits.clear_after);
        }
        let recent = self.slowed.total();
        let enough = limits.throttled_ratio * limits.throttled_window.as_seconds();
        match self.slowed.first(|slot| slot.any > 0.0) {
            Some(since) if recent.any >= enough && recent.readings >= MIN_SCRAPES as f64 => {
                Verdict::Fires(throttled(input, since, &recent, usual))
            }
            _ => Verdict::Quiet,
        }
    }

    fn straggling(&mut self, tick: &Tick, input: &GpuInput<'_>) -> Verdict {
        let limits = &input.thresholds.gpu;
        let Some(clock) = input.reading.clock_mhz else { return Verdict::Quiet };
        let compared = input.reading.busy_clock_mhz().and(input.peers_clock_mhz).filter(|peers| *peers > 0.0);
        let loss = compared.map_or(0.0, |peers| 1.0 - clock / peers);
        self.lagging.track(tick, loss >= limits.straggler_clock_loss);
        self.level.track(tick, loss <= limits.clear_clock_loss);
        let Some((since, peers)) = self.lagging.lasted(limits.straggler_after).zip(compared) else {
            return Verdict::of_absence(&self.level, limits.clear_after);
        };
        Verdict::Fires(Finding {
            since,
            severity: Severity::Warning,
            weight: loss,
            summary: Summary::new(|tense: Tense| {
                format!(
                    "{} {} {} MHz under load, {} below its peers. GPUs that share a model wait for the slowest.",
                    input.label,
                    tense.pick("runs at", "ran as slowly as"),
                    text::number(clock),
                    text::percent(loss)
                )
            }),
            evidence: input.evidence(Evidence::default().number("clock_of_peers_mhz", peers)),
            remedy: "Check its cooling, its power limit and what else runs on it (`nvidia-smi`). If none \
                     explains it, drain the node."
                .to_owned(),
        })
    }
}

fn throttled(input: &GpuInput<'_>, since: UnixMs, recent: &Slowed, usual_mhz: Option<f64>) -> Finding {
    let (reason, remedy) = if recent.thermal >= recent.hardware.max(recent.power_cap) {
        ("heat", "Check the airflow, the fans and the inlet temperature.")
    } else if recent.hardware >= recent.power_cap {
        ("a hardware brake", "Check the power supply and its cables, then the cooling.")
    } else {
        ("its power limit", "Review the power limit (`nvidia-smi -pl`).")
    };
    let share = recent.any / recent.seconds;
    let clocks = input.reading.clock_mhz.zip(usual_mhz).filter(|(now, usual)| now < usual);
    let lost = clocks
        .map(|(now, usual)| format!(", to {} MHz from a usual {}", text::number(now), text::number(usual)));
    let window = text::span(input.thresholds.gpu.throttled_window);
    let write = |tense: Tense| {
        let heat = input
            .reading
            .temperature_c
            .map(|degrees| format!(" It {} at {} °C.", tense.pick("is", "was"), text::number(degrees)));
        format!(
            "{} {} slowed by {reason} for {} of the time {} {window}{}.{}",
            input.label,
            tense.pick("is being", "was"),
            text::percent(share),
            tense.pick("in the last", "in its worst"),
            lost.as_deref().unwrap_or_default(),
            heat.unwrap_or_default()
        )
    };
    let evidence = Evidence::default().text("reason", reason).number("throttled_ratio", share);
    Finding {
        since,
        severity: Severity::Warning,
        // This outweighs any straggler's finding, since it names the reason.
        weight: 1.0 + share,
        summary: Summary::new(write),
        evidence: input.evidence(evidence.number("usual_clock_mhz", usual_mhz)),
        remedy: remedy.to_owned(),
    }
}
