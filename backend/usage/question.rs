//! A question about usage: its range, how its rows are split, and the period that it is compared with.

use jiff::Span;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::input::{given, parse_duration};
use crate::query::{BadQuery, Query, format_time, parse_time, parse_zone};
use crate::requests::QUARTER_HOUR;
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text::suggestion;

const DEFAULT_DAYS: i64 = 30;
const MAX_STEPS: u64 = 1_000;

/// A blank parameter counts as absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UsageParams {
    /// The start of the range, written as for `series`. Default: the last 30 days, or the newest 30 stored.
    pub from: Option<String>,
    /// The end of the range, which it does not include. Default: now.
    pub to: Option<String>,
    /// An IANA time zone, which sets where days and months begin. Default: UTC.
    pub tz: Option<String>,
    /// `endpoint`, `model`, `client` or `team`. Default: `endpoint`.
    pub by: Option<String>,
    /// `day`, `week`, `month`, or a multiple of 15 minutes such as `1h`. Default: the whole range.
    pub step: Option<String>,
    /// Only the endpoint of this name.
    pub endpoint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    Endpoint,
    Model,
    Client,
    /// As `Client`, with the keys of each of a gateway's teams added up.
    Team,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Month,
    Every(Millis),
}

/// Which part of a report a stretch of time is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    PreviousPeriod,
    Step(usize),
}

/// A part of a report's time, at most a day long. Cost is divided among clients within each cell, so days add
/// up to their month.
#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub range: TimeRange,
    /// `None` between the previous period and the range.
    pub slot: Option<Slot>,
}

#[derive(Clone, Debug)]
pub struct UsageQuery {
    pub range: TimeRange,
    pub previous: TimeRange,
    pub calendar: Calendar,
    pub by: By,
    pub step: Option<Step>,
    /// The range's start, the starts of the later steps, and the range's end.
    pub edges: Vec<UnixMs>,
}

/// Days and months in one time zone.
#[derive(Clone, Debug)]
pub struct Calendar(pub TimeZone);

impl Calendar {
    pub fn date_of(&self, moment: UnixMs) -> Date {
        self.0.to_datetime(moment.timestamp()).date()
    }

    pub fn start_of(&self, date: Date) -> UnixMs {
        let start = self.0.to_timestamp(date.to_datetime(Time::midnight()));
        start
            .map_or(if date.year() < 0 { UnixMs::CALENDAR.start } else { UnixMs::CALENDAR.end }, UnixMs::from)
    }

    /// The start of the day that is so many days after this moment's.
    pub fn day_start(&self, moment: UnixMs, days: i64) -> UnixMs {
        self.start_of(self.date_of(moment).saturating_add(Span::new().days(days)))
    }

    /// The start of the month that is so many months after this moment's.
    pub fn month_start(&self, moment: UnixMs, months: i64) -> UnixMs {
        self.start_of(self.date_of(moment).first_of_month().saturating_add(Span::new().months(months)))
    }

    /// The start of the Monday that is so many weeks after that of this moment's week.
    pub fn week_start(&self, moment: UnixMs, weeks: i64) -> UnixMs {
        self.day_start(moment, 7 * weeks - i64::from(self.date_of(moment).weekday().to_monday_zero_offset()))
    }

    /// The period before a range. Whole months, and a month so far, are compared with the same part of the
    /// months before. A range that starts at midnight is compared with the same hours of the days before.
    fn period_before(&self, range: TimeRange) -> TimeRange {
        let (first, last) = (self.date_of(range.from), self.date_of(range.to - Millis(1)));
        let ends_a_month = range.to == self.month_start(range.to, 0);
        let months = i64::from(last.year() - first.year()) * 12 + i64::from(last.month() - first.month()) + 1;
        let is_so_far = months == 1 && range.to != self.day_start(range.to, 0);
        let shift = match range.from {
            from if from == self.month_start(from, 0) && (ends_a_month || is_so_far) => {
                Span::new().months(months)
            }
            from if from == self.day_start(from, 0) => {
                Span::new().days(first.duration_until(last).as_hours() / 24 + 1)
            }
            from => return TimeRange::new((from - range.length()).max(UnixMs::CALENDAR.start), from),
        };
        let earlier = |moment: UnixMs| {
            let time = self.0.to_datetime(moment.timestamp()).saturating_sub(shift);
            self.0.to_timestamp(time).map_or(UnixMs::CALENDAR.start, UnixMs::from).max(UnixMs::CALENDAR.start)
        };
        TimeRange::new(earlier(range.from), earlier(range.to).min(range.from))
    }
}

impl By {
    pub const ALL: [Self; 4] = [Self::Endpoint, Self::Model, Self::Client, Self::Team];

    /// As the parameter takes it, and as the rows' first column is called.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Endpoint => "endpoint",
            Self::Model => "model",
            Self::Client => "client",
            Self::Team => "team",
        }
    }

    pub const fn is_of_clients(self) -> bool {
        matches!(self, Self::Client | Self::Team)
    }

    fn parse(text: &str) -> Result<Self, BadQuery> {
        let typed = text.to_lowercase();
        Self::ALL.into_iter().find(|by| by.name() == typed.trim_end_matches('s')).ok_or_else(|| {
            let advice =
                suggestion(text, Self::ALL.map(Self::name), "set by to endpoint, model, client or team");
            BadQuery::new(format!("usage cannot be split by {text:?}{advice}"))
        })
    }
}

impl Step {
    fn parse(text: &str) -> Result<Self, BadQuery> {
        let width = match text.to_lowercase().replace(' ', "").as_str() {
            "month" | "months" | "monthly" | "1month" | "mo" | "1mo" => return Ok(Self::Month),
            // In `series`, `1M` is a minute. That is too short a step here, so it can only mean a month.
            _ if text == "1M" => return Ok(Self::Month),
            "week" | "weekly" => Some(Millis::days(7)),
            "day" | "daily" => Some(Millis::DAY),
            "hour" | "hourly" => Some(Millis::HOUR),
            _ => parse_duration(text).ok(),
        };
        let fits = |width: &Millis| {
            (QUARTER_HOUR..=Millis::days(366)).contains(width) && width.0 % QUARTER_HOUR.0 == 0
        };
        width.filter(fits).map(Self::Every).ok_or_else(|| {
            BadQuery::new(format!(
                "{text:?} is not a step for usage; use day, week, month, or a multiple of 15m such as 1h"
            ))
        })
    }
}

impl UsageParams {
    pub fn endpoint(&self) -> Option<&str> {
        given(&self.endpoint)
    }
}

impl UsageQuery {
    /// `stored` is the time from the oldest to the newest data of the endpoints that are asked about.
    pub fn resolve(params: &UsageParams, now: UnixMs, stored: Option<TimeRange>) -> Result<Self, BadQuery> {
        let calendar = Calendar(given(&params.tz).map_or(Ok(TimeZone::UTC), parse_zone)?);
        let read = |typed| given(typed).map(|text| parse_time(text, &calendar.0, now)).transpose();
        let default_start = |to: UnixMs| calendar.day_start(to - Millis(1), 1 - DEFAULT_DAYS);
        // The range ends at the next whole minute. That holds the same data as ending now, and is much
        // quicker to read for a large fleet.
        let soon = (now + Millis(1)).ceil(Millis::MINUTE);
        let range = match (read(&params.from)?, read(&params.to)?) {
            (Some(from), to) => TimeRange::new(from, to.unwrap_or(soon)),
            (None, Some(to)) => TimeRange::new(default_start(to), to),
            (None, None) => {
                let ended = stored.map(|stored| stored.to).filter(|end| *end < default_start(soon));
                let to = ended.map_or(soon, |end| calendar.day_start(end, 1));
                TimeRange::new(default_start(to), to)
            }
        };
        if range.from >= range.to {
            let [from, to] = [range.from, range.to].map(|end| format_time(end, &calendar.0));
            return Err(BadQuery::new(format!(
                "the range is backwards or empty: from ({from}) must be before to ({to})"
            )));
        }
        let step = given(&params.step).map(Step::parse).transpose()?;
        Ok(Self {
            by: given(&params.by).map_or(Ok(By::Endpoint), By::parse)?,
            edges: step.map_or(Ok(vec![range.from, range.to]), |step| edges_of(range, step, &calendar))?,
            previous: calendar.period_before(range),
            range,
            step,
            calendar,
        })
    }

    /// When a step begins. One that the range cuts short keeps its round time, as in `series`.
    pub fn step_start(&self, step: usize) -> UnixMs {
        match self.step {
            Some(Step::Month) => self.calendar.month_start(self.edges[step], 0),
            Some(Step::Every(width)) if step == 0 => {
                steps_of(self.range, width, &self.calendar).whole_steps().range.from
            }
            _ => self.edges[step],
        }
    }

    /// The previous period and the range, cut at each step and at each midnight within `stored`.
    pub fn cells(&self, stored: TimeRange) -> Vec<Cell> {
        let mut cuts = self.edges.clone();
        cuts.extend([self.previous.from, self.previous.to]);
        let first = self.previous.from.max(stored.from);
        let days = (1..).map(|days| self.calendar.day_start(first, days));
        cuts.extend(days.take_while(|day| *day < self.range.to.min(stored.to)));
        cuts.sort_unstable();
        cuts.dedup();
        let slot = |start: UnixMs| match self.edges.partition_point(|edge| *edge <= start) {
            0 => self.previous.contains(start).then_some(Slot::PreviousPeriod),
            next => Some(Slot::Step(next - 1)),
        };
        cuts.array_windows()
            .map(|&[from, to]| Cell { range: TimeRange::new(from, to), slot: slot(from) })
            .collect()
    }
}

fn steps_of(range: TimeRange, width: Millis, calendar: &Calendar) -> Query {
    Query { zone: calendar.0.clone(), ..Query::new(range, width) }
}

fn edges_of(range: TimeRange, step: Step, calendar: &Calendar) -> Result<Vec<UnixMs>, BadQuery> {
    let width = if let Step::Every(width) = step { width } else { Millis::days(30) };
    let count = steps_of(range, width, calendar).step_count();
    if count > MAX_STEPS {
        return Err(BadQuery::new(format!(
            "this range has {count} such steps, and the limit is {MAX_STEPS}; use a longer step or a shorter range"
        )));
    }
    if step != Step::Month {
        return Ok(steps_of(range, width, calendar).edges());
    }
    let months =
        (1..).map(|months| calendar.month_start(range.from, months)).take_while(|start| *start < range.to);
    Ok([range.from].into_iter().chain(months).chain([range.to]).collect())
}
