//! Chooses the range of an axis and its round ticks.

use jiff::ZonedDateTime;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::Scale;
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text::Unit;

/// Values past this are drawn at the edge, which keeps the arithmetic on ticks finite.
const MAX_VALUE: f64 = 1e30;
const MAX_DECADES: f64 = 8.0;
/// Powers of ten are not round in minutes or hours, so a logarithmic axis of seconds goes on with these.
const LONG_DURATION_TICKS: [f64; 4] = [600.0, 3600.0, 21_600.0, 86_400.0];

#[derive(Clone, Debug)]
pub(super) struct Axis {
    pub low: f64,
    pub high: f64,
    pub scale: Scale,
    pub ticks: Vec<Tick>,
}

#[derive(Clone, Debug)]
pub(super) struct Tick {
    pub value: f64,
    pub label: String,
}

impl Axis {
    /// Makes an axis from zero, or lower if the data go there, to a round value above `highest`.
    pub fn linear(lowest: f64, highest: f64, unit: Unit, intervals: u32) -> Self {
        let lowest = lowest.clamp(-MAX_VALUE, 0.0);
        let highest = match unit {
            Unit::Ratio | Unit::Count => highest.clamp(1.0, MAX_VALUE),
            _ if highest - lowest < 1.0 / MAX_VALUE => 1.0,
            _ => highest.clamp(0.0, MAX_VALUE),
        };
        let divisor = unit.divisor(highest.max(-lowest));
        let wanted = (highest - lowest) / f64::from(intervals);
        let whole = unit == Unit::Count && wanted < 10.0;
        let step = if whole {
            round_step(wanted.max(1.0), false)
        } else {
            round_step(wanted / divisor, true) * divisor
        };
        // The margin keeps a value that is round, but for the error of floats, from adding a tick.
        let (first, last) = ((lowest / step).floor() as i32, (highest / step - 1e-9).ceil() as i32);
        let ticks = (first..=last).map(|index| Tick::of(f64::from(index) * step, unit)).collect();
        Self { low: f64::from(first) * step, high: f64::from(last) * step, scale: Scale::Linear, ticks }
    }

    /// Makes a logarithmic axis around the positive values from `lowest` to `highest`.
    pub fn log(lowest: f64, highest: f64, unit: Unit, intervals: u32) -> Self {
        let exponent = |value: f64| value.clamp(1.0 / MAX_VALUE, MAX_VALUE).log10();
        let last = exponent(highest).ceil();
        let first = exponent(lowest).floor().clamp(last - MAX_DECADES, last - 1.0);
        let has_room = (last - first) * 3.0 <= f64::from(intervals + 1);
        let multiples: &[f64] = if has_room { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let mut values: Vec<f64> = (first as i32..last as i32)
            .flat_map(|power| multiples.iter().map(move |multiple| multiple * 10_f64.powi(power)))
            .chain([10_f64.powf(last)])
            .collect();
        let long_ticks = LONG_DURATION_TICKS.iter().position(|&tick| highest <= tick);
        if let Some(top) = long_ticks.filter(|_| unit == Unit::Seconds && highest > 100.0 && first <= 2.0) {
            values.retain(|&value| value <= 100.0);
            values.extend(&LONG_DURATION_TICKS[..=top]);
        }
        let (low, high) = (values[0], values[values.len() - 1]);
        let stride = if values.len() > intervals as usize + 3 { 2 } else { 1 };
        let ticks = values.into_iter().step_by(stride).map(|value| Tick::of(value, unit)).collect();
        Self { low, high, scale: Scale::Log, ticks }
    }

    pub fn time(range: TimeRange, zone: &TimeZone, most_ticks: i64) -> Self {
        let spacing = TIME_SPACINGS.into_iter().find(|&spacing| range.length() <= spacing * most_ticks);
        let spacing = spacing.unwrap_or(Millis(range.length().0 / most_ticks));
        let ticks = round_times(range, zone, spacing).into_iter().map(|time| Tick {
            value: time.timestamp().as_millisecond() as f64,
            label: time_label(&time, spacing),
        });
        let (low, high) = (range.from.0 as f64, range.to.0 as f64);
        Self { low, high: high.max(low + 1.0), scale: Scale::Linear, ticks: ticks.collect() }
    }

    /// How far along the axis a value lies, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        let share = match self.scale {
            Scale::Linear => (value - self.low) / (self.high - self.low),
            Scale::Log => (value.max(self.low) / self.low).ln() / (self.high / self.low).ln(),
        };
        if share.is_nan() { 0.0 } else { share.clamp(0.0, 1.0) }
    }
}

impl Tick {
    fn of(value: f64, unit: Unit) -> Self {
        let label = match unit {
            _ if value == 0.0 => "0".to_owned(),
            Unit::Cores => unit.brief(value),
            _ => unit.format(value),
        };
        Self { value, label }
    }
}

/// The least of 1, 2, 5 and, where allowed, 2.5, times a power of ten, that is at least `wanted`.
fn round_step(wanted: f64, quarters: bool) -> f64 {
    let power = 10_f64.powf(wanted.log10().floor());
    let multiples = [1.0, 2.0, 2.5, 5.0].into_iter().filter(|&multiple| quarters || multiple != 2.5);
    multiples
        .map(|multiple| multiple * power)
        .find(|&step| step >= wanted * (1.0 - 1e-9))
        .unwrap_or(10.0 * power)
}

const MONTH: Millis = Millis::days(30);

const TIME_SPACINGS: [Millis; 25] = {
    use Millis as M;
    [
        M::seconds(1),
        M::seconds(2),
        M::seconds(5),
        M::seconds(10),
        M::seconds(15),
        M::seconds(30),
        M::minutes(1),
        M::minutes(2),
        M::minutes(3),
        M::minutes(5),
        M::minutes(10),
        M::minutes(15),
        M::minutes(30),
        M::hours(1),
        M::hours(2),
        M::hours(4),
        M::hours(6),
        M::hours(12),
        M::days(1),
        M::days(2),
        M::days(7),
        M::days(14),
        MONTH,
        M::days(90),
        M::days(180),
    ]
};

/// Moments in the range that are round on the zone's own clock and calendar.
fn round_times(range: TimeRange, zone: &TimeZone, spacing: Millis) -> Vec<ZonedDateTime> {
    let local = |moment: UnixMs| moment.timestamp().to_zoned_datetime(zone.clone());
    let offset = |moment: UnixMs| Millis::seconds(zone.to_offset(moment.timestamp()).seconds().into());
    let candidates: Vec<ZonedDateTime> = if spacing <= Millis::HOUR {
        // Counted in real time, so the hour that a clock change repeats gets its ticks twice.
        let first = (range.from + offset(range.from)).ceil(spacing) - offset(range.from);
        (0..)
            .map(|index| first + spacing * index)
            .take_while(|&moment| moment < range.to)
            .map(local)
            .collect()
    } else {
        let (first, stride) = calendar_stride(&local(range.from), spacing);
        let times = first.series(stride).map_while(|time| time.to_zoned_datetime(zone.clone()).ok());
        times.take_while(|time| UnixMs::from(time.timestamp()) < range.to).collect()
    };
    candidates.into_iter().filter(|time| range.contains(time.timestamp().into())).collect()
}

/// A round time at or before `start`, and the way from each tick to the next.
fn calendar_stride(start: &ZonedDateTime, spacing: Millis) -> (DateTime, jiff::Span) {
    let midnight = start.datetime().start_of_day();
    let span = jiff::Span::new();
    if spacing < Millis::DAY {
        (midnight, span.hours(spacing.0 / Millis::HOUR.0))
    } else if spacing < MONTH {
        let days = spacing.0 / Millis::DAY.0;
        let since_monday = if days < 7 { 0 } else { start.weekday().to_monday_zero_offset() };
        (midnight.saturating_sub(span.days(since_monday)), span.days(days))
    } else {
        let months = spacing.0 / MONTH.0;
        (midnight.first_of_year(), span.months(if months > 6 { (months + 11) / 12 * 12 } else { months }))
    }
}

fn time_label(time: &ZonedDateTime, spacing: Millis) -> String {
    let pattern = if spacing >= MONTH {
        if time.month() == 1 { "%Y" } else { "%b" }
    } else if spacing >= Millis::DAY || time.time() == jiff::civil::Time::midnight() {
        "%b %-d"
    } else if spacing < Millis::MINUTE {
        "%H:%M:%S"
    } else {
        "%H:%M"
    };
    time.strftime(pattern).to_string()
}
