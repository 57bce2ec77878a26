//! The one interface between the tracker and the readers of each format: Prometheus text and MTPLX's JSON.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::continuity::{Continuity, Outcome};
use super::extra::ExtraReader;
use super::mtplx::{self, Message, MtplxReader};
use super::response::Body;
use super::table::{Dialect, Format};
use super::text::{self, Plan, Planned, TextReader};
use super::{MAX_BODY_BYTES, MAX_GPUS, MAX_JSON_BYTES, MAX_MODELS, Problem, ReadOptions, Response, known};
use crate::signal::{Facts, RequestRecord, RoleFacts, UnixMs};

const MERGED_BUCKETS: &str = "a histogram has more than the limit of 256 buckets, so neighbouring ones are \
    merged; counts and means stay exact, and percentiles are coarser";
pub const EMPTY_SELECTION: &str =
    "the selector matches nothing that this exporter reports; check `select` in the config file";

/// Which of a target's routes a reply came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Metrics,
    Second,
    EventStream,
}

impl Route {
    pub fn of(response: &Response<'_>) -> Self {
        let Some(path) = response.path else { return Self::Metrics };
        let is = |route: Option<&str>| route.is_some_and(|route| path.contains(route));
        if known::ALL.iter().any(|dialect| is(dialect.profile.second_route)) {
            Self::Second
        } else if known::ALL.iter().any(|dialect| is(dialect.profile.event_stream)) {
            Self::EventStream
        } else {
            Self::Metrics
        }
    }
}

/// A reply, or one event in it, that a dialect has recognised.
pub enum Document<'a> {
    Text(Planned<'a>),
    Mtplx(Box<Message>, Route),
}

impl<'a> Document<'a> {
    /// `known_dialect` improves the advice for a failed reply. `plan` is the plan of the last text
    /// that was read, which is reused if it still fits and is otherwise replaced.
    pub fn parse(
        response: &Response<'a>,
        options: &ReadOptions,
        known_dialect: Option<&str>,
        plan: &'a mut Option<Arc<Plan>>,
    ) -> Result<Vec<Self>, Problem> {
        let (body, text) = (Body::of(response), response.trimmed_body());
        let documents = match body {
            // Older releases have only the metrics route.
            _ if response.status == 404 && Route::of(response) != Route::Metrics => return Ok(Vec::new()),
            _ if !response.is_success() => return Err(Problem::of_status(response, known_dialect)),
            _ if response.body.len() > MAX_BODY_BYTES => return Err(Problem::too_large()),
            Body::Text => return Ok(vec![Self::Text(text::prepare(plan, response.body, options)?)]),
            Body::Events => Message::of_events(text)
                .map(|message| Self::Mtplx(Box::new(message), Route::EventStream))
                .collect(),
            Body::JsonObject if response.body.len() > MAX_JSON_BYTES => {
                return Err(Problem::larger_than(MAX_JSON_BYTES));
            }
            Body::JsonObject => {
                let message = Message::of_document(text).ok_or_else(|| Problem::not_metrics(body))?;
                let route = if message.is_snapshot() { Route::Second } else { Route::Metrics };
                vec![Self::Mtplx(Box::new(message), route)]
            }
            _ => return Err(Problem::not_metrics(body)),
        };
        *plan = None;
        Ok(documents)
    }

    pub fn dialect(&self) -> &'static Dialect {
        match self {
            Self::Text(planned) => planned.plan.table.dialect,
            Self::Mtplx(..) => &known::MTPLX,
        }
    }

    pub fn route(&self) -> Route {
        match self {
            Self::Text(_) => Route::Metrics,
            Self::Mtplx(_, route) => *route,
        }
    }

    /// Returns what the user should know about the target, although it is up.
    pub fn warning(&self) -> Option<&'static str> {
        let Self::Text(planned) = self else { return None };
        self.dialect()
            .notice
            .or(planned.plan.selector_took_nothing.then_some(EMPTY_SELECTION))
            .or(planned.plan.merges_buckets.then_some(MERGED_BUCKETS))
    }

    /// Adds the dialect, models and GPUs that the document names. Returns whether the facts changed.
    pub fn add_facts(&self, response: &Response<'_>, facts: &mut Facts, keeps_settings: bool) -> bool {
        let dialect = self.dialect();
        let is_other_dialect = facts.dialect.as_deref() != Some(dialect.name) || facts.role != dialect.role;
        if is_other_dialect {
            (facts.dialect, facts.role) = (Some(dialect.name.to_owned()), dialect.role);
        }
        let has_new_facts = match self {
            Self::Mtplx(message, _) => mtplx::add_facts(message, facts),
            Self::Text(planned) if planned.plan_is_new => {
                let before = facts.clone();
                add_models_and_gpus(planned.plan, facts);
                if keeps_settings {
                    ExtraReader::read_info_series(dialect, response.body, response.at, facts);
                }
                *facts != before
            }
            Self::Text(_) => false,
        };
        is_other_dialect || has_new_facts
    }
}

/// Past a limit only the present names are kept, so that names that keep changing cannot pile up.
fn add_models_and_gpus(Plan { models, gpus, .. }: &Plan, facts: &mut Facts) {
    facts.models.extend(models.clone());
    if facts.models.len() > MAX_MODELS {
        facts.models.clone_from(models);
    }
    facts.gpus.extend(gpus.clone());
    if facts.gpus.len() > MAX_GPUS {
        facts.gpus.clone_from(gpus);
    }
}

/// The last readings of each format's reader. They are part of a checkpoint, in this order.
#[derive(Default, Serialize, Deserialize)]
pub struct Readers {
    text: TextReader,
    mtplx: Option<Box<MtplxReader>>,
}

impl Readers {
    /// Says whether the target's earlier replies were in another format, so that another server answers now.
    pub fn have_read_other_format(&self, document: &Document<'_>, facts: &Facts) -> bool {
        match document {
            Document::Text(_) => self.mtplx.is_some(),
            Document::Mtplx(..) => facts
                .dialect
                .as_deref()
                .and_then(known::named)
                .is_some_and(|earlier| matches!(earlier.format, Format::Text)),
        }
    }

    /// Says whether the document is worth an interval. Most streamed events repeat what is known.
    pub fn has_news(&self, document: &Document<'_>, at: UnixMs, continuity: &Continuity) -> bool {
        match (document, &self.mtplx) {
            (Document::Mtplx(message, Route::EventStream), Some(reader)) => {
                reader.has_news(message, continuity.compare(at, None).gap)
            }
            _ => true,
        }
    }

    pub fn read(
        &mut self,
        document: &Document<'_>,
        response: &Response<'_>,
        continuity: &Continuity,
        roles: &mut RoleFacts,
    ) -> Result<Outcome, Problem> {
        match document {
            Document::Text(planned) => self.text.read(planned, response, continuity, roles),
            Document::Mtplx(message, _) => {
                Ok(self.mtplx.get_or_insert_default().read(response.at, message, continuity))
            }
        }
    }

    pub fn take_requests(&mut self) -> Vec<RequestRecord> {
        self.mtplx.as_mut().map(|reader| reader.take_requests()).unwrap_or_default()
    }
}
