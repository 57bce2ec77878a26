//! The weekly summary: last week's traffic, objectives, incidents and cost, for the receivers that want it.

use std::cmp::Reverse;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::overview::{EndpointOverview, Overview};
use super::{Service, ServiceError, ServiceResult};
use crate::diagnose::attainment::Standing;
use crate::diagnose::{Alert, ReceiverKind, Summary};
use crate::query::Params;
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text::{self, Unit, counted};
use crate::usage::{Calendar, findings};

/// A week ends on Monday at midnight UTC. Its summary waits this long, for data that come late.
const DELAY: Millis = Millis::HOUR;
const LOOK_EVERY: Duration = Duration::from_secs(300);
/// Each list in the summary names at most this many endpoints.
const MAX_LISTED: usize = 3;

impl Service {
    /// The ids of the receivers that get the summary.
    pub async fn summary_receivers(&self) -> ServiceResult<Vec<i64>> {
        Ok(self.app.store.summary_receivers().await?.into_iter().map(|receiver| receiver.id).collect())
    }

    pub async fn choose_weekly_summary(&self, receiver: i64, is_wanted: bool) -> ServiceResult<()> {
        match self.receivers().await?.into_iter().find(|stored| stored.id == receiver) {
            None => Err(ServiceError::NotFound("there is no such receiver; reload the page".to_owned())),
            Some(stored) if stored.url.is_none() => Err(ServiceError::Conflict(
                "this receiver is from the config file; set `weekly_summary` there".to_owned(),
            )),
            Some(stored) if stored.kind == ReceiverKind::Alertmanager => Err(ServiceError::invalid(
                "Alertmanager takes only alerts; send the summary to Slack or a webhook",
            )),
            Some(stored) => Ok(self.app.store.choose_summary(&stored.name, is_wanted, UnixMs::now()).await?),
        }
    }

    /// Runs until it is dropped.
    pub async fn keep_sending_summaries(self) {
        loop {
            if let Err(error) = self.queue_weekly_summary(UnixMs::now()).await {
                tracing::warn!("cannot write the weekly summary just now: {error:#}");
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Queues the summary of the latest whole week for each receiver that has not had it.
    pub async fn queue_weekly_summary(&self, now: UnixMs) -> ServiceResult<()> {
        let calendar = Calendar(TimeZone::UTC);
        let week = TimeRange::new(calendar.week_start(now - DELAY, -1), calendar.week_start(now - DELAY, 0));
        if self.app.store.summary_receivers().await?.iter().all(|receiver| receiver.queued_until >= week.to) {
            return Ok(());
        }
        let [from, to, last] =
            [week.from, week.to, week.to - Millis(1)].map(|moment| calendar.date_of(moment));
        let params = Params { from: Some(from.to_string()), to: Some(to.to_string()), ..Params::default() };
        let summary = Summary {
            title: format!("Weekly summary: {} to {}", from.strftime("%b %-d"), last.strftime("%b %-d %Y")),
            text: describe(&self.overview(&params, None).await?).join("\n"),
            query: format!("from={from}&to={to}&tz=UTC"),
        };
        Ok(self.app.store.queue_summary(week.to, &Alert::summary(week, summary, now)).await?)
    }
}

fn describe(overview: &Overview) -> Vec<String> {
    let (total, currency) = (overview.total(), &overview.currency);
    let traffic = total.requests.map_or("Traffic: no requests were counted.".to_owned(), |requests| {
        let tokens = total.tokens().map(|tokens| format!(" and {} tokens", Unit::Number.format(tokens)));
        let failed =
            total.error_share().map(|share| format!(" {} of requests failed.", text::percent(share)));
        format!(
            "Traffic: {}{}.{}",
            text::count(requests, "request"),
            tokens.unwrap_or_default(),
            failed.unwrap_or_default()
        )
    });
    let cost = total.cost.map(|cost| {
        let each = total
            .cost_per_million_tokens()
            .map(|each| format!(", or {} for a million tokens", currency.format(each)));
        format!("Cost: {}{}.", currency.rounded(cost), each.unwrap_or_default())
    });
    let mut by_idle_cost: Vec<&EndpointOverview> = overview.endpoints.iter().collect();
    by_idle_cost
        .sort_by_key(|endpoint| Reverse(endpoint.past.figures.idle_cost.map(|cost| (cost * 100.0) as u64)));
    let idle = by_idle_cost.into_iter().filter_map(|endpoint| {
        let sentence = findings::idle(&endpoint.past.figures, "the time", currency)?;
        Some(format!("{}: {sentence}", endpoint.snapshot.name))
    });
    let lines = [Some(traffic), objectives(overview), Some(incidents(overview)), cost];
    lines.into_iter().flatten().chain(idle.take(MAX_LISTED)).collect()
}

fn objectives(overview: &Overview) -> Option<String> {
    let each = overview.endpoints.iter().flat_map(|endpoint| {
        let judged = endpoint.past.objectives.iter();
        judged.filter_map(move |(objective, attainment)| {
            Some((endpoint, objective, attainment.as_ref()?.standing))
        })
    });
    let judged: Vec<_> = each.collect();
    let met = judged.iter().filter(|(.., standing)| *standing == Standing::Met).count();
    let missed = judged.iter().filter(|(.., standing)| *standing == Standing::Missed).take(MAX_LISTED);
    let missed = missed.map(|(endpoint, objective, _)| {
        format!(" {} missed \u{201c}{objective}\u{201d}.", endpoint.snapshot.name)
    });
    (!judged.is_empty())
        .then(|| format!("Objectives: {met} of {} met.{}", judged.len(), missed.collect::<Vec<_>>().concat()))
}

fn incidents(overview: &Overview) -> String {
    let counts = overview
        .endpoints
        .iter()
        .map(|endpoint| (endpoint.incidents(overview.range).count(), &endpoint.snapshot.name));
    let mut counts: Vec<_> = counts.filter(|(count, _)| *count > 0).collect();
    counts.sort_by_key(|(count, _)| Reverse(*count));
    let worst: Vec<String> =
        counts.iter().take(MAX_LISTED).map(|(count, name)| format!("{name}: {count}")).collect();
    match counts.iter().map(|(count, _)| count).sum::<usize>() {
        0 => "Incidents: none.".to_owned(),
        all => format!(
            "Incidents: {all}, on {} ({}).",
            counted(counts.len() as u64, "endpoint"),
            worst.join(", ")
        ),
    }
}
