//! A query after its parameters have been checked and its defaults filled in.

use jiff::tz::TimeZone;

use super::column::{Field, parse_fields};
use super::params::given;
use super::steps::{DEFAULT_STEPS, Steps};
use super::time::is_relative;
use super::{BadQuery, Params, format_time, parse_time, parse_zone, signals_of};
use crate::input::parse_duration;
use crate::signal::{Extent, Facts, Millis, Signal, Split, TimeRange, UnixMs};

const DEFAULT_RANGE: Millis = Millis::HOUR;
const MAX_STEP: Millis = Millis::days(36_500);

/// What the defaults and limits of a query depend on.
#[derive(Clone, Debug)]
pub struct Context {
    pub now: UnixMs,
    /// It is `None` for an endpoint with no data.
    pub extent: Option<Extent>,
    /// Whether any of the endpoint's targets is being scraped.
    pub live: bool,
    /// A share link's range. It is the default, and nothing outside it is read.
    pub limit: Option<TimeRange>,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub range: TimeRange,
    pub step: Millis,
    pub zone: TimeZone,
    pub by: Option<Split>,
    pub replica: Option<String>,
    pub model: Option<String>,
    /// It is `None` unless `columns` was given.
    pub fields: Option<Vec<Field>>,
    /// Sentences that tell the reader how the query had to be adjusted.
    pub warnings: Vec<String>,
}

impl Query {
    /// Makes a query of the whole endpoint, with steps aligned to UTC.
    pub fn new(range: TimeRange, step: Millis) -> Self {
        Self {
            range,
            step: step.max(Millis(1)),
            zone: TimeZone::UTC,
            by: None,
            replica: None,
            model: None,
            fields: None,
            warnings: Vec::new(),
        }
    }

    pub fn resolve(params: &Params, context: &Context) -> Result<Self, BadQuery> {
        let zone = given(&params.tz).map_or(Ok(TimeZone::UTC), parse_zone)?;
        let by = given(&params.by).map(parse_split).transpose()?;
        let step = given(&params.step).map(parse_step).transpose()?;
        let range = resolve_range(params, &zone, context)?;
        let mut query = Self {
            zone,
            by,
            replica: given(&params.replica).map(str::to_owned),
            model: given(&params.model).map(str::to_owned),
            fields: given(&params.columns).map(|names| parse_fields(names, by)).transpose()?,
            ..Self::new(range, DEFAULT_RANGE)
        };
        query.fit_to_data(step, context);
        query.check_limit(context)?;
        Ok(query)
    }

    /// Returns the same query in at most this many round steps, none of them finer than the data.
    pub fn in_round_steps(mut self, max_steps: u64, context: &Context) -> Self {
        let finest = context.extent.as_ref().map_or(Millis::ZERO, |extent| finest_step(extent, self.range));
        self.step = Steps::round(self.range, &self.zone, finest, max_steps).width;
        self
    }

    /// Widens the range to whole steps. It is then quicker to read, and its first point stays the same as
    /// time passes. It may reach outside a share link's range.
    pub fn whole_steps(mut self) -> Self {
        self.range = TimeRange::new(self.steps().first_start(), self.steps().last_end());
        self
    }

    /// Warns of a filter that matches none of these targets, since the answer is then empty.
    pub fn check_filters<'a>(&mut self, targets: impl Iterator<Item = (&'a str, &'a Facts)> + Clone) {
        let is_target = |replica: &&String| targets.clone().any(|(name, _)| name == *replica);
        if let Some(replica) = self.replica.as_ref().filter(|replica| !is_target(replica)) {
            self.warnings.push(format!("No replica is named {replica:?}; by=replica lists their names."));
        }
        let is_model = |model: &&String| targets.clone().any(|(_, facts)| facts.models.contains(*model));
        if let Some(model) = self.model.as_ref().filter(|model| !is_model(model)) {
            self.warnings.push(format!("No model is named {model:?}; by=model lists their names."));
        }
    }

    /// Returns the signals that the query's columns need.
    pub(super) fn signals(&self) -> Vec<Signal> {
        match &self.fields {
            Some(fields) => signals_of(fields.iter().filter_map(Field::column)),
            None => Signal::ALL.to_vec(),
        }
    }

    pub fn step_count(&self) -> u64 {
        self.steps().count()
    }

    pub(super) fn steps(&self) -> Steps<'_> {
        Steps { range: self.range, width: self.step, zone: &self.zone }
    }

    /// Chooses the step, and widens it and the range where only coarse data remain.
    fn fit_to_data(&mut self, asked_step: Option<Millis>, context: &Context) {
        let asked_range = self.range;
        let coarse =
            context.extent.as_ref().and_then(|extent| coarse_at(extent, asked_range, asked_range.from));
        if let (Some(extent), Some((_, width))) = (&context.extent, coarse) {
            let end = coarse_at(extent, asked_range, asked_range.to - Millis(1));
            self.range.from = asked_range.from.floor(width);
            self.range.to = end.map_or(asked_range.to, |(_, width)| asked_range.to.ceil(width));
            self.keep_within(context.limit, width);
        }
        self.step = match (asked_step, coarse) {
            (Some(step), Some((_, width))) => UnixMs(step.0).ceil(width) - UnixMs(0),
            (Some(step), None) => step,
            (None, _) => self.clone().in_round_steps(DEFAULT_STEPS, context).step,
        };
        if let Some((before, width)) = coarse {
            self.explain_coarse_data(asked_range, asked_step, before, width);
        }
    }

    /// Leaves out the coarse rows that a share link covers only in part.
    fn keep_within(&mut self, limit: Option<TimeRange>, width: Millis) {
        let Some(limit) = limit else { return };
        if self.range.from < limit.from {
            self.range.from = limit.from.ceil(width);
        }
        if self.range.to > limit.to {
            self.range.to = limit.to.floor(width);
        }
    }

    fn check_limit(&self, context: &Context) -> Result<(), BadQuery> {
        if context.limit.is_some() && self.range.from >= self.range.to {
            return Err(BadQuery(
                "only data coarser than this link's range remain; ask for a link to a longer range"
                    .to_owned(),
            ));
        }
        Ok(())
    }

    fn explain_coarse_data(&mut self, asked: TimeRange, step: Option<Millis>, before: UnixMs, width: Millis) {
        let time = |moment| format_time(moment, &self.zone);
        let mut effects = Vec::new();
        if self.range != asked {
            let change = if self.range.length() > asked.length() { "widened" } else { "moved" };
            effects.push(format!(
                "the range is {change} to {} - {}",
                time(self.range.from),
                time(self.range.to)
            ));
        }
        if step.is_some_and(|step| step != self.step) {
            effects.push(format!("the step is widened to {}", self.step));
        }
        if self.steps().first_start().floor(width) != self.steps().first_start() {
            effects.push(format!("each {width} counts in the step that holds its start"));
        }
        if !effects.is_empty() {
            let (before, effects) = (time(before), effects.join(" and "));
            self.warnings.push(format!(
                "Before {before} only coarser data remain, in steps of {width}, so {effects}."
            ));
        }
    }
}

/// If only coarse rows remain for this moment, returns the time up to which that is so, and their width.
fn coarse_at(extent: &Extent, range: TimeRange, moment: UnixMs) -> Option<(UnixMs, Millis)> {
    let first_stored = moment.max(extent.oldest);
    let found = extent.coarse_before.iter().copied().find(|(before, _)| first_stored < *before);
    found.filter(|(_, width)| first_stored.floor(*width) < range.to)
}

fn finest_step(extent: &Extent, range: TimeRange) -> Millis {
    // The interval is measured, so 5 s may read as a little more.
    let scrapes = extent.scrape_interval - Millis(extent.scrape_interval.0 / 20);
    coarse_at(extent, range, range.from).map_or(scrapes, |(_, width)| width.max(scrapes))
}

fn resolve_range(params: &Params, zone: &TimeZone, context: &Context) -> Result<TimeRange, BadQuery> {
    let read = |parameter| given(parameter).map(|text| parse_time(text, zone, context.now)).transpose();
    let (from, to) = (read(&params.from)?, read(&params.to)?);
    let stored_end =
        context.extent.as_ref().filter(|_| !context.live).map(|extent| extent.newest + Millis(1));
    let range = match (from, to, context.limit) {
        (_, _, Some(limit)) => TimeRange::new(from.unwrap_or(limit.from), to.unwrap_or(limit.to)),
        (Some(from), Some(to), None) => TimeRange::new(from, to),
        (None, Some(to), None) => TimeRange::new(to - DEFAULT_RANGE, to),
        (Some(from), None, None) => {
            let fixed = !given(&params.from).is_some_and(is_relative);
            TimeRange::new(from, stored_end.filter(|end| fixed && *end > from).unwrap_or(context.now))
        }
        (None, None, None) => {
            let whole_step = Millis(DEFAULT_RANGE.0 / DEFAULT_STEPS as i64);
            let to = stored_end.unwrap_or(context.now).ceil(whole_step);
            TimeRange::new(to - DEFAULT_RANGE, to)
        }
    };
    let time = |moment| format_time(moment, zone);
    let within = context
        .limit
        .map_or(range, |limit| TimeRange::new(range.from.max(limit.from), range.to.min(limit.to)));
    match context.limit {
        _ if within.from < within.to => Ok(within),
        Some(limit) if range.from < range.to || from.is_none() || to.is_none() => Err(BadQuery(format!(
            "this link shows only {} to {}; choose a range within that",
            time(limit.from),
            time(limit.to)
        ))),
        _ => Err(BadQuery(format!(
            "the range is backwards or empty: from ({}) must be before to ({})",
            time(range.from),
            time(range.to)
        ))),
    }
}

fn parse_step(text: &str) -> Result<Millis, BadQuery> {
    let step = parse_duration(text).map_err(|error| BadQuery(format!("step: {error}")))?;
    if step > MAX_STEP {
        return Err(BadQuery(format!("a step of {text:?} is longer than 100 years; use a shorter one")));
    }
    Ok(step)
}

fn parse_split(text: &str) -> Result<Split, BadQuery> {
    match text.trim().to_lowercase().trim_end_matches('s') {
        "replica" => Ok(Split::Replica),
        "model" => Ok(Split::Model),
        "gpu" => Ok(Split::Gpu),
        "role" => Ok(Split::Role),
        _ => {
            Err(BadQuery(format!("rows cannot be split by {text:?}; set by to role, replica, model or gpu")))
        }
    }
}
