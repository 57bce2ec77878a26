//! One request: where its time went, and what the server was doing meanwhile.

use super::filters::{field_label, source_label};
use super::table::{Badge, text_of};
use crate::chart::{Colour, column};
use crate::query::{Query, signals_of};
use crate::requests::{Field, RequestId, RequestRecord, Source};
use crate::service::requests::ClientNames;
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text::Unit;
use crate::web::WebResult;
use crate::web::pages::banners::incident_href;
use crate::web::pages::scope::Scope;
use crate::web::pages::{Link, Tab, View};

const FACTS: [Field; 9] = [
    Field::Client,
    Field::Model,
    Field::Replica,
    Field::Route,
    Field::FinishReason,
    Field::PromptTokens,
    Field::CachedTokens,
    Field::OutputTokens,
    Field::Tpot,
];

/// The label and the column of each figure of the server.
const SERVER_FIGURES: [(&str, &str); 6] = [
    ("Most running", "running_max"),
    ("Most queued", "queued_max"),
    ("Highest KV cache use", "kv_cache_usage_max"),
    ("Preemptions", "preemptions"),
    ("Output", "output_tokens_per_s"),
    ("GPU use", "gpu_utilization"),
];

pub struct Detail {
    pub record: RequestRecord,
    pub time: String,
    pub badge: Badge,
    pub duration: String,
    pub phases: Vec<Phase>,
    pub facts: Vec<(&'static str, String)>,
    pub server: Vec<(&'static str, String)>,
    pub incidents: Vec<Link>,
    pub activity_href: String,
    pub close_href: String,
}

/// A part of the bar. Its start and its width are in percent.
pub struct Phase {
    pub label: &'static str,
    pub colour: &'static str,
    pub text: String,
    pub start: f64,
    pub width: f64,
}

/// Names a request in an address: its arrival, and the end of its id to tell apart those of one millisecond.
pub fn key(time: UnixMs, id: RequestId) -> String {
    format!("{}.{:x}", time.0, id.short())
}

impl Detail {
    /// It is `None` if no request is opened, or if that one is no longer stored.
    pub async fn load(scope: &Scope<'_>, names: &ClientNames) -> WebResult<Option<Self>> {
        let (endpoint, view) = (scope.endpoint, scope.view);
        let parse = |key: &str| {
            let (time, id) = key.trim().split_once('.')?;
            Some((UnixMs(time.parse().ok()?), u16::from_str_radix(id, 16).ok()?))
        };
        let Some((time, short_id)) = view.requests.request.as_deref().and_then(parse) else {
            return Ok(None);
        };
        let Some(record) = endpoint.request(time, short_id).await? else { return Ok(None) };

        // The range reaches the scrape after the request, so that even a brief one has a reading.
        let scrape = scope.context.extent.as_ref().map_or(Millis::ZERO, |extent| extent.scrape_interval);
        let during = TimeRange::new(record.time, record.end() + scrape + Millis(1));
        let columns = SERVER_FIGURES.map(|(_, name)| column(name));
        let is_target = |name: &&str| scope.snapshot.targets.iter().any(|target| target.name == *name);
        let replica =
            record.replica.as_deref().filter(is_target).filter(|_| scope.snapshot.live_replicas().len() > 1);
        let query = Query {
            replica: replica.map(str::to_owned),
            ..Query::new(during, during.length().max(Millis::DAY))
        };
        let table = endpoint.table(&query, &signals_of(&columns)).await?;
        let server = SERVER_FIGURES.iter().zip(&columns).filter_map(|((label, _), column)| {
            Some((*label, column.unit().format(table.groups.first()?.overall(column)?)))
        });
        let incidents = endpoint.incidents(during).await?;
        let incidents = incidents
            .iter()
            .filter(|incident| incident.spans(scope.context.now).any(|span| span.overlaps(during)));
        let margin = during.length().max(Millis::minutes(2));
        let around = endpoint.clamp(TimeRange::new(during.from - margin, during.to + margin));
        let mut closed = view.clone();
        closed.requests.request = None;
        let facts =
            FACTS.into_iter().filter_map(|field| Some((field_label(field), text_of(field, &record, names)?)));
        Ok(Some(Self {
            time: scope.layout.format(record.time, "%b %-d, %H:%M:%S%.3f %Z"),
            badge: Badge::of(&record),
            duration: Unit::Seconds.format_or_dash(record.e2e_s),
            phases: phases(&record),
            facts: facts.chain([("Recorded from", source_label(record.source).to_owned())]).collect(),
            server: server.collect(),
            incidents: incidents
                .map(|incident| Link::new(incident.title(), incident_href(scope, incident), false))
                .collect(),
            activity_href: scope.href_in(Tab::Activity, &View::default().during(around)),
            close_href: scope.href(&closed),
            record,
        }))
    }
}

/// A phase that the server timed gets its name. Other time is labelled only as before or after the first
/// token.
fn phases(record: &RequestRecord) -> Vec<Phase> {
    let mut parts = vec![
        ("Loading the model", Colour::Plum, record.load_time_s),
        ("Queue", Colour::Amber, record.queue_time_s),
        ("Prefill", Colour::Teal, record.prefill_time_s),
    ];
    let sum = |parts: &[(&str, Colour, Option<f64>)]| {
        parts.iter().filter_map(|(_, _, seconds)| *seconds).sum::<f64>()
    };
    let total = record.e2e_s.unwrap_or_default();
    let is_worth_showing = |seconds: &f64| *seconds > total / 100.0;
    let unexplained = record.ttft_s.map(|ttft| ttft - sum(&parts)).filter(is_worth_showing);
    match (record.queue_time_s, record.prefill_time_s) {
        (None, None) => parts.push(("Queue and prefill", Colour::Sky, unexplained)),
        // SGLang gives no queue time, because its prefill time includes it.
        (None, Some(_)) if unexplained.is_none() && record.source == Source::Trace => {
            parts[2].0 = "Queue and prefill"
        }
        _ => parts.insert(0, ("Other waiting", Colour::Sky, unexplained)),
    }
    let after_first_token = record.ttft_s.map(|ttft| total - ttft).filter(is_worth_showing);
    parts.push(("Decode", Colour::Indigo, record.decode_time_s.or(after_first_token)));
    parts.push(("Not broken down", Colour::Grey, Some(total - sum(&parts)).filter(is_worth_showing)));
    let (scale, mut start) = (100.0 / sum(&parts).max(f64::MIN_POSITIVE), 0.0);
    let phase = |(label, colour, seconds): (&'static str, Colour, Option<f64>)| {
        let width = (seconds? * scale * 100.0).round() / 100.0;
        start += width;
        Some(Phase {
            label,
            colour: colour.class(),
            text: Unit::Seconds.format(seconds?),
            start: start - width,
            width,
        })
    };
    parts.into_iter().filter_map(phase).collect()
}
