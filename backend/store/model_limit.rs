//! Limits how many distinct models an endpoint's history keeps apart.
//!
//! Each model adds a set of columns to every chunk, so names that keep changing, as LoRA adapters' do,
//! would make packing and reading cost more and more. Models past the limit are stored together under
//! one name. Their values are added up, so the endpoint's totals stay exact.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use sqlx::{SqliteConnection, SqlitePool};

use super::commit::execute_with_values;
use super::row::combine_models;
use crate::signal::{EndpointId, Facts, Frame, Interval, Label, Millis, Read, SeriesKey, Split, UnixMs};

/// The name under which the models past the limit are stored.
pub const OTHER_MODELS: &str = "(other models)";
const MAX_MODELS_OVER_TIME: usize = 500;
/// A model gives up its place once it has not been reported for this long.
const PLACE_KEPT_FOR: Millis = Millis::days(30);

/// The models that one endpoint keeps apart.
#[derive(Default)]
pub struct ModelNames {
    /// The start of the last day on which each was reported.
    last_days: HashMap<Label, UnixMs>,
    /// The names that were added, seen on a new day or dropped since the last commit.
    unsaved: HashSet<Label>,
    /// The day on which old names were last looked for.
    expired_on: Option<UnixMs>,
}

impl ModelNames {
    pub async fn load(pool: &SqlitePool, endpoint: EndpointId) -> Result<Self> {
        let query = sqlx::query_as("SELECT name, last_day_ms FROM model_names WHERE endpoint = ?");
        let rows: Vec<(String, i64)> = query.bind(endpoint.0).fetch_all(pool).await?;
        let last_days = rows.into_iter().map(|(name, day)| (name.into(), UnixMs(day))).collect();
        Ok(Self { last_days, ..Self::default() })
    }

    /// Moves the values of models that have no place to `OTHER_MODELS`.
    pub fn limit_interval(&mut self, interval: &mut Interval) {
        let day = interval.at.floor(Millis::DAY);
        let is_surplus = |(key, _): &mut (SeriesKey, _)| !self.admit(&key.model, day);
        let mut surplus: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (key, value) in interval.values.extract_if(.., is_surplus) {
            surplus.entry(SeriesKey { model: OTHER_MODELS.into(), ..key }).or_default().push(value);
        }
        for (key, values) in surplus {
            interval.values.extend(combine_models(key.signal, values.iter()).map(|total| (key, total)));
        }
    }

    /// Lists the target's models under the names that their values are stored under.
    pub fn limit_facts(&self, facts: Arc<Facts>) -> Arc<Facts> {
        let has_place = |name: &String| self.last_days.contains_key(name.as_str());
        if self.last_days.len() < MAX_MODELS_OVER_TIME || facts.models.iter().all(has_place) {
            return facts;
        }
        let mut facts = Arc::unwrap_or_clone(facts);
        facts.models.retain(has_place);
        facts.models.insert(OTHER_MODELS.to_owned());
        Arc::new(facts)
    }

    /// Says whether the model is kept apart, and gives it a place if one is free.
    fn admit(&mut self, model: &Label, day: UnixMs) -> bool {
        if model.is_empty() {
            return true;
        }
        match self.last_days.get(model).copied() {
            Some(last_day) if last_day >= day => return true,
            Some(_) => {}
            None => {
                self.expire(day);
                if self.last_days.len() >= MAX_MODELS_OVER_TIME || &**model == OTHER_MODELS {
                    return false;
                }
            }
        }
        self.last_days.insert(model.clone(), day);
        self.unsaved.insert(model.clone());
        true
    }

    fn expire(&mut self, day: UnixMs) {
        if self.expired_on.replace(day) != Some(day) {
            let expired = self.last_days.extract_if(|_, last_day| day - *last_day > PLACE_KEPT_FOR);
            self.unsaved.extend(expired.map(|(name, _)| name));
        }
    }

    /// Writes the changes since `mark_saved` was last called.
    pub async fn save(&self, connection: &mut SqliteConnection, endpoint: EndpointId) -> Result<()> {
        let mut kept = Vec::new();
        for name in &self.unsaved {
            if let Some(day) = self.last_days.get(name) {
                kept.push((name.to_string(), *day));
            } else {
                let delete = sqlx::query("DELETE FROM model_names WHERE endpoint = ? AND name = ?");
                delete.bind(endpoint.0).bind(&**name).execute(&mut *connection).await?;
            }
        }
        let sql =
            ("REPLACE INTO model_names SELECT * FROM (", ") WHERE column1 IN (SELECT id FROM endpoints)");
        execute_with_values(connection, sql, kept, |mut row, (name, day)| {
            row.push_bind(endpoint.0).push_bind(name).push_bind(day.0);
        })
        .await
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    pub fn mark_saved(&mut self) {
        self.unsaved.clear();
    }
}

/// Tells the reader of an answer that holds `OTHER_MODELS` what that name stands for.
pub fn warn_of_merged_models(read: &Read, frame: &mut Frame) {
    let is_listed =
        read.by == Some(Split::Model) && frame.groups.iter().any(|group| group.key == OTHER_MODELS);
    if is_listed || read.model.as_deref() == Some(OTHER_MODELS) {
        frame.warnings.push(format!(
            "This endpoint has passed the limit of {MAX_MODELS_OVER_TIME} model names in 30 days, so later \
             ones are merged as {OTHER_MODELS}. Totals are exact."
        ));
    }
}
