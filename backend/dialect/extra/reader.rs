//! Takes the replies of extra routes, and the labels of info series, into a target's facts.

use super::loaded_models::LoadedModels;
use super::{EngineState, ExtraRoute, InfoSeries, Purpose, parse, routes_answering};
use crate::dialect::table::{Dialect, has_prefix};
use crate::dialect::{MAX_MODELS, Response, short_label};
use crate::exposition::{self, Sample};
use crate::signal::{Facts, GaugeStats, Label, SeriesKey, SettingValues, Signal, UnixMs, Value};

/// What a reply of an extra route means for the scrape that it belongs to.
pub enum ExtraReply {
    /// It adds to the facts at most. The metrics decide how the scrape went.
    Supplement,
    /// It takes the place of the metrics, with these values.
    WholeScrape(Vec<(SeriesKey, Value)>),
    /// The metrics timed out, but the server is up.
    Alive,
}

/// Carries the engine's state from its route to the metrics of the same scrape.
#[derive(Default)]
pub struct ExtraReader {
    /// The only model that the engine serves, where its metrics do not name it.
    model: Option<Label>,
    gauges: Vec<(SeriesKey, f64)>,
    loaded_models: LoadedModels,
}

impl ExtraReader {
    /// Updates `facts`. While one URL answers from several replicas in turn, their differences are
    /// not changes, so the caller turns `keeps_settings` off.
    pub fn read(&mut self, response: &Response<'_>, facts: &mut Facts, keeps_settings: bool) -> ExtraReply {
        // A state route identifies its engine, as it is asked before any metrics are.
        let found = routes_answering(response).find_map(|(dialect, route)| {
            let state = route.state(response);
            let is_current = facts.dialect.as_deref() == Some(dialect.name);
            (is_current || state.is_some()).then_some((dialect, route, state))
        });
        let Some((dialect, route, state)) = found.filter(|_| response.is_success()) else {
            return ExtraReply::Supplement;
        };
        if keeps_settings {
            read_settings(route, response, facts);
        }
        match state {
            Some(state) => self.read_state(dialect, state, response.at, facts),
            None if matches!(route.purpose, Purpose::Liveness) => ExtraReply::Alive,
            None => ExtraReply::Supplement,
        }
    }

    fn read_state(
        &mut self,
        dialect: &Dialect,
        state: EngineState,
        at: UnixMs,
        facts: &mut Facts,
    ) -> ExtraReply {
        if facts.dialect.is_none() || state.replaces_metrics {
            (facts.dialect, facts.role) = (Some(dialect.name.to_owned()), dialect.role);
        }
        let room = MAX_MODELS.saturating_sub(facts.models.len());
        facts.models.extend(state.models.iter().take(room).map(|model| short_label(model).to_owned()));
        self.model = match &state.models[..] {
            [only] => facts.models.get(short_label(only)).map(|model| model.as_str().into()),
            _ => None,
        };
        self.gauges = state.gauges;
        if !state.replaces_metrics {
            return ExtraReply::Supplement;
        }
        let mut values =
            state.loaded_models.map(|loaded| self.loaded_models.read(at, &loaded)).unwrap_or_default();
        self.add_state_to(&mut values);
        ExtraReply::WholeScrape(values)
    }

    /// Adds the state route's gauges to a scrape's values, and gives them all the model's name.
    /// Returns the signals that it added.
    pub fn add_state_to(&mut self, values: &mut Vec<(SeriesKey, Value)>) -> Vec<Signal> {
        let measured = values.len();
        for (key, reading) in self.gauges.drain(..) {
            if values.iter().all(|(measured, _)| *measured != key) {
                values.push((key, Value::Gauge(GaugeStats::of(reading))));
            }
        }
        if let Some(model) =
            self.model.as_ref().filter(|_| values.iter().all(|(key, _)| key.model.is_empty()))
        {
            let of_model = values.iter_mut().filter(|(key, _)| !key.signal.describes_machine());
            of_model.for_each(|(key, _)| key.model = model.clone());
        }
        values[measured..].iter().map(|(key, _)| key.signal).collect()
    }

    /// Reads the settings in a body of metrics, and forgets those of an engine that was here before.
    pub fn read_info_series(dialect: &Dialect, body: &[u8], at: UnixMs, facts: &mut Facts) {
        let is_foreign = |setting: &str| {
            !dialect.profile.extra_routes.iter().any(|route| route.shows(setting))
                && !dialect.profile.info_series.iter().any(|info| info.settings.contains(&setting))
        };
        facts.settings.update(at, is_foreign, SettingValues::new());
        for info in dialect.profile.info_series {
            let Some(sample) = first_sample(dialect, info, body) else { continue };
            let shown = info.settings.iter().filter(|name| sample.labels.has(name));
            let shown =
                shown.map(|name| ((*name).to_owned(), short_label(sample.labels.get(name)).to_owned()));
            facts.settings.update(at, |setting| info.settings.contains(&setting), shown.collect());
        }
    }
}

/// A reply with none of the allowed keys is not the engine's own, and changes nothing.
fn read_settings(route: &ExtraRoute, response: &Response<'_>, facts: &mut Facts) {
    let shown = parse(response).map(|reply| route.settings_in(&reply)).unwrap_or_default();
    if !shown.is_empty() {
        facts.settings.update(response.at, |setting| route.shows(setting), shown);
    }
}

/// Data-parallel ranks each have a row. Taking the lowest makes their order in the body irrelevant.
fn first_sample<'a>(dialect: &Dialect, info: &InfoSeries, body: &'a [u8]) -> Option<Sample<'a>> {
    let lines = exposition::sample_lines(body)
        .filter(|line| exposition::name_of(line).ends_with(info.name.as_bytes()));
    let sample = Sample::parse(lines.min()?).ok()?;
    dialect.prefixes.iter().any(|prefix| has_prefix(&sample.name, prefix)).then_some(sample)
}
