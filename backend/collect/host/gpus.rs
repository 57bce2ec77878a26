//! This machine's NVIDIA GPUs, through NVML.

use std::time::Instant;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::Samples;
use crate::signal::{CounterDelta, GpuFacts, Histogram, Label, Millis, SeriesKey, Signal, Value};

const THROTTLING: [(Signal, ThrottleReasons); 3] = [
    (
        Signal::GpuThrottledThermal,
        ThrottleReasons::SW_THERMAL_SLOWDOWN.union(ThrottleReasons::HW_THERMAL_SLOWDOWN),
    ),
    (
        Signal::GpuThrottledHardware,
        ThrottleReasons::HW_SLOWDOWN.union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN),
    ),
    (Signal::GpuThrottledPowerCap, ThrottleReasons::SW_POWER_CAP),
];

const ECC: [(Signal, MemoryError); 2] = [
    (Signal::GpuEccCorrected, MemoryError::Corrected),
    (Signal::GpuEccUncorrected, MemoryError::Uncorrected),
];

const FALLEN_OFF_THE_BUS: u64 = 79;

#[derive(Clone)]
pub struct Gpu {
    pub index: u32,
    /// The GPU's UUID.
    pub part: Label,
    pub facts: GpuFacts,
}

/// No driver means no GPUs, which is no error.
pub fn load() -> Option<Nvml> {
    // macOS has no NVML, and its loader would look for one in the current folder.
    if cfg!(target_os = "macos") {
        return None;
    }
    Nvml::init().inspect_err(|error| tracing::debug!("this host has no NVIDIA GPUs: {error}")).ok()
}

pub struct Sampler<'nvml> {
    devices: Vec<Watched<'nvml>>,
    sampled_at: Instant,
}

struct Watched<'nvml> {
    gpu: Gpu,
    device: Device<'nvml>,
    /// Each GPU has its own event set, because a failed registration destroys the whole set.
    xids: xid::Listener<'nvml>,
    last_xid: Option<u64>,
    is_lost: bool,
    /// The last error counts, in the order of `ECC`.
    ecc_totals: [Option<u64>; ECC.len()],
}

impl<'nvml> Sampler<'nvml> {
    pub fn new(nvml: &'nvml Nvml) -> Self {
        let watch = |(gpu, device): (Gpu, Device<'nvml>)| Watched {
            xids: xid::Listener::new(nvml, &device),
            gpu,
            device,
            last_xid: None,
            is_lost: false,
            ecc_totals: [None; ECC.len()],
        };
        let found = (0..nvml.device_count().unwrap_or(0)).filter_map(|index| open(nvml, index));
        Self { devices: found.map(watch).collect(), sampled_at: Instant::now() }
    }

    pub fn sample(&mut self, into: &mut Samples) {
        let covered = Millis::from(std::mem::replace(&mut self.sampled_at, Instant::now()).elapsed());
        self.devices.iter_mut().for_each(|device| device.sample(covered, into));
    }
}

impl Watched<'_> {
    /// Each call can fail alone, and loses only its own field.
    fn sample(&mut self, covered: Millis, into: &mut Samples) {
        let codes = self.new_xids();
        let count = |increase: u64| Value::Counter(CounterDelta { increase: increase as f64, covered });
        let key = |signal| SeriesKey::with_part(signal, self.gpu.part.clone());
        for (signal, reading) in levels(&self.device) {
            into.add_gauge(key(signal), reading);
        }
        for ((signal, kind), held) in ECC.into_iter().zip(&mut self.ecc_totals) {
            let Ok(total) = self.device.total_ecc_errors(kind, EccCounter::Volatile) else { continue };
            if let Some(before) = held.replace(total) {
                into.add(key(signal), count(total.checked_sub(before).unwrap_or(total)));
            }
        }
        if let Some(codes) = codes {
            self.last_xid = codes.last().copied().or(self.last_xid);
            into.add(key(Signal::GpuXidEvents), count(codes.len() as u64));
            let mut by_code = Histogram::default();
            codes.iter().for_each(|code| by_code.merge(&Histogram::of_code(*code as f64, 1)));
            into.add(key(Signal::GpuXidCodes), Value::Histogram(by_code));
            into.add_gauge(key(Signal::GpuLastXid), self.last_xid.map(|code| code as f64));
        }
        into.gpus.push(self.gpu.clone());
    }

    /// A GPU that has fallen off the bus may fail every call, the one for its events included.
    fn new_xids(&mut self) -> Option<Vec<u64>> {
        let mut codes = self.xids.drain();
        let is_lost = matches!(self.device.temperature(TemperatureSensor::Gpu), Err(NvmlError::GpuLost));
        let was_told = codes.iter().flatten().chain(&self.last_xid).any(|code| *code == FALLEN_OFF_THE_BUS);
        if !std::mem::replace(&mut self.is_lost, is_lost) && is_lost && !was_told {
            codes.get_or_insert_default().push(FALLEN_OFF_THE_BUS);
        }
        codes
    }
}

fn open(nvml: &Nvml, index: u32) -> Option<(Gpu, Device<'_>)> {
    let device = nvml.device_by_index(index).ok()?;
    let uuid = device.uuid().ok()?;
    let facts = GpuFacts {
        label: format!("GPU {index}"),
        product: device.name().unwrap_or_default(),
        host: super::TARGET_NAME.to_owned(),
        board: uuid.clone(),
        ..GpuFacts::default()
    };
    Some((Gpu { index, part: uuid.into(), facts }, device))
}

fn levels(device: &Device<'_>) -> impl Iterator<Item = (Signal, Option<f64>)> {
    let memory = device.memory_info().ok();
    let watts = |milliwatts: u32| f64::from(milliwatts) / 1000.0;
    let reasons = device.current_throttle_reasons().ok();
    let throttling =
        THROTTLING.map(|(signal, mask)| (signal, reasons.map(|now| f64::from(now.intersects(mask)))));
    [
        (Signal::GpuUtilization, device.utilization_rates().ok().map(|rates| f64::from(rates.gpu) / 100.0)),
        (Signal::GpuMemoryBytes, memory.as_ref().map(|memory| memory.used as f64)),
        (Signal::GpuMemoryUsage, memory.as_ref().map(|memory| memory.used as f64 / memory.total as f64)),
        (Signal::GpuTemperature, device.temperature(TemperatureSensor::Gpu).ok().map(f64::from)),
        (Signal::GpuPower, device.power_usage().ok().map(watts)),
        (Signal::GpuPowerLimit, device.enforced_power_limit().ok().map(watts)),
        (Signal::GpuClock, device.clock_info(Clock::SM).ok().map(f64::from)),
    ]
    .into_iter()
    .chain(throttling)
}

#[cfg(target_os = "linux")]
mod xid {
    use nvml_wrapper::bitmasks::event::EventTypes;
    use nvml_wrapper::enums::event::XidError;
    use nvml_wrapper::{Device, EventSet, Nvml};

    /// A failing GPU can raise events without end, so only this many are read at a time.
    const MAX_PER_SAMPLE: usize = 1000;

    pub struct Listener<'nvml>(Option<EventSet<'nvml>>);

    impl<'nvml> Listener<'nvml> {
        pub fn new(nvml: &'nvml Nvml, device: &Device<'nvml>) -> Self {
            let register = |set| device.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok();
            Self(nvml.create_event_set().ok().and_then(register))
        }

        /// The code of each event since the last call; `None` where the driver reports none.
        pub fn drain(&self) -> Option<Vec<u64>> {
            let set = self.0.as_ref()?;
            let events = std::iter::from_fn(|| set.wait(0).ok()).take(MAX_PER_SAMPLE);
            let coded = events.filter_map(|event| match event.event_data? {
                XidError::Value(code) => Some(code),
                XidError::Unknown => None,
            });
            Some(coded.collect())
        }
    }
}

/// NVML has events on Linux only.
#[cfg(not(target_os = "linux"))]
mod xid {
    use nvml_wrapper::{Device, Nvml};

    pub struct Listener<'nvml>(std::marker::PhantomData<&'nvml Nvml>);

    impl<'nvml> Listener<'nvml> {
        pub fn new(_: &'nvml Nvml, _: &Device<'nvml>) -> Self {
            Self(std::marker::PhantomData)
        }

        pub fn drain(&self) -> Option<Vec<u64>> {
            None
        }
    }
}
