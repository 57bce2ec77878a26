//! This machine's NVIDIA GPUs, through NVML.

use std::collections::HashMap;
use std::time::Instant;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::{Device, Nvml};

use super::Gathered;
use crate::signal::{Count, GpuFacts, Label, Millis, SeriesKey, Signal, Value};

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

#[derive(Clone)]
pub struct Gpu {
    pub index: u32,
    /// Its UUID.
    pub part: Label,
    pub facts: GpuFacts,
}

/// No driver means no GPUs, which is no error.
pub fn load() -> Option<Nvml> {
    Nvml::init().inspect_err(|error| tracing::debug!("this host has no NVIDIA GPUs: {error}")).ok()
}

pub struct Sampler<'nvml> {
    devices: Vec<(Gpu, Device<'nvml>)>,
    xids: xid::Listener<'nvml>,
    last_xid: HashMap<Label, u64>,
    ecc_totals: HashMap<SeriesKey, u64>,
    sampled_at: Instant,
}

impl<'nvml> Sampler<'nvml> {
    pub fn new(nvml: &'nvml Nvml) -> Self {
        let devices: Vec<_> =
            (0..nvml.device_count().unwrap_or(0)).filter_map(|index| open(nvml, index)).collect();
        let xids = xid::Listener::new(nvml, devices.iter().map(|(_, device)| device));
        Self {
            devices,
            xids,
            last_xid: HashMap::new(),
            ecc_totals: HashMap::new(),
            sampled_at: Instant::now(),
        }
    }

    /// Each call can fail alone, and loses only its own field.
    pub fn sample(&mut self, into: &mut Gathered) {
        let covered = Millis::from(std::mem::replace(&mut self.sampled_at, Instant::now()).elapsed());
        let count = |increase: u64| Value::Count(Count { increase: increase as f64, covered });
        let xids = self.xids.drain();
        for (gpu, device) in &self.devices {
            let key = |signal| SeriesKey::with_part(signal, gpu.part.clone());
            for (signal, reading) in levels(device) {
                into.add_level(key(signal), reading);
            }
            for (signal, kind) in ECC {
                let Ok(total) = device.total_ecc_errors(kind, EccCounter::Volatile) else { continue };
                if let Some(before) = self.ecc_totals.insert(key(signal), total) {
                    into.add(key(signal), count(total.checked_sub(before).unwrap_or(total)));
                }
            }
            if let Some(xids) = &xids {
                let codes: Vec<_> =
                    xids.iter().filter(|(uuid, _)| **uuid == *gpu.part).map(|(_, code)| *code).collect();
                into.add(key(Signal::GpuXidEvents), count(codes.len() as u64));
                self.last_xid.extend(codes.last().map(|code| (gpu.part.clone(), *code)));
                into.add_level(
                    key(Signal::GpuLastXid),
                    self.last_xid.get(&gpu.part).map(|code| *code as f64),
                );
            }
            into.gpus.push(gpu.clone());
        }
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

    /// A failing GPU can raise events without end.
    const MOST_PER_SAMPLE: usize = 1000;

    pub struct Listener<'nvml>(Option<EventSet<'nvml>>);

    impl<'nvml> Listener<'nvml> {
        pub fn new<'a>(nvml: &'nvml Nvml, mut devices: impl Iterator<Item = &'a Device<'nvml>>) -> Self
        where
            'nvml: 'a,
        {
            Self(nvml.create_event_set().ok().and_then(|set| {
                devices.try_fold(set, |set, device| {
                    device.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok()
                })
            }))
        }

        /// `(UUID, code)` of each event since the last call; `None` where the driver reports none.
        pub fn drain(&self) -> Option<Vec<(String, u64)>> {
            let set = self.0.as_ref()?;
            let events = std::iter::from_fn(|| set.wait(0).ok()).take(MOST_PER_SAMPLE);
            let coded = events.filter_map(|event| match event.event_data? {
                XidError::Value(code) => Some((event.device.uuid().ok()?, code)),
                XidError::Unknown => None,
            });
            Some(coded.collect())
        }
    }
}

/// NVML has events on Linux only.
#[cfg(not(target_os = "linux"))]
mod xid {
    use nvml_wrapper::Nvml;

    pub struct Listener<'nvml>(std::marker::PhantomData<&'nvml Nvml>);

    impl<'nvml> Listener<'nvml> {
        pub fn new(_: &'nvml Nvml, _devices: impl Iterator) -> Self {
            Self(std::marker::PhantomData)
        }

        pub fn drain(&self) -> Option<Vec<(String, u64)>> {
            None
        }
    }
}
