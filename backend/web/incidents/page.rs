//! An endpoint's Incidents page: a timeline, filters, and a card for each incident.

use askama::Template;
use axum::extract::Query;
use axum::response::Html;

use super::card::{Card, CardContext, group_rolling_restarts};
use super::filters::Filters;
use super::section::{Section, SectionLinks};
use crate::chart::{Timeline, TimelineEntry};
use crate::diagnose::Incident;
use crate::query::Params;
use crate::service::analyses::settings::reconfigurations;
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text;
use crate::web::pages::{EndpointHeader, EvidenceChart, Layout, Menu};
use crate::web::{Endpoint, WebResult, render};

const CARDS_PER_PAGE: usize = 20;
/// Each chart takes a read of the history, so only this many cards of a page have one.
const MAX_CHARTS: usize = 40;

#[derive(Template)]
#[template(path = "incidents/list.html")]
struct Page<'a> {
    layout: &'a Layout,
    header: EndpointHeader,
    place: &'a SectionLinks,
    menus: Vec<Menu>,
    timeline: String,
    /// No range or filter leaves any incident out.
    is_whole: bool,
    open: Vec<Card<'a>>,
    past: Vec<Card<'a>>,
    /// The address of the next page of the past, if there is one.
    older: Option<String>,
    muted_until: Option<UnixMs>,
    undated_xids: Vec<String>,
}

pub async fn show(
    layout: Layout,
    endpoint: Endpoint,
    params: Params,
    Query(filters): Query<Filters>,
) -> WebResult<Html<String>> {
    let mut incidents = endpoint.find_incidents(&params).await?;
    let is_whole = filters.leave_nothing_out() && endpoint.limit().is_none();
    // Only the whole list shows whether a code has an incident.
    let undated_xids = if is_whole { endpoint.undated_xids(&incidents).await? } else { Vec::new() };
    let (header, place) = SectionLinks::load(&layout, &endpoint, Section::Incidents).await?;
    let context = endpoint.context().await?;
    let path = format!("{}/incidents", place.base);
    let menus = filters.menus(&path, &incidents, context.live);
    incidents.retain(|incident| filters.admits(incident));

    let groups = group_rolling_restarts(incidents).into_iter().rev();
    let (mut open, mut past): (Vec<_>, Vec<_>) =
        groups.partition(|group| group.iter().any(Incident::is_open));
    open.sort_by_key(|group| std::cmp::Reverse(group[0].severity));
    let older = past.get(CARDS_PER_PAGE).and_then(|group| group.last()).map(|next| {
        let to = Some((next.start + Millis(1)).to_string());
        format!("{path}{}", Filters { to, ..filters.clone() }.query())
    });
    past.truncate(CARDS_PER_PAGE);

    let newest = context.extent.as_ref().map(|extent| extent.newest).or(context.limit.map(|limit| limit.to));
    let known_until = newest.filter(|_| !context.live).unwrap_or(context.now);
    let query = filters.query();
    let timeline = endpoint.timeline(TimeRange::new(UnixMs(i64::MIN), UnixMs(i64::MAX))).await?;
    let reconfigurations = reconfigurations(&endpoint.targets().await?);
    let shared = CardContext {
        layout: &layout,
        base: &place.base,
        query: &query,
        known_until,
        is_live: context.live,
        timeline: &timeline,
        reconfigurations: &reconfigurations,
    };
    let mut cards = Vec::new();
    for (incident, later_restarts) in open.iter().chain(&past).filter_map(|group| group.split_first()) {
        let chart = match cards.len() < MAX_CHARTS {
            true => EvidenceChart::draw(&layout, &endpoint, incident, known_until).await?,
            false => None,
        };
        cards.push(Card { context: &shared, incident, later_restarts, chart });
    }
    let entries: Vec<TimelineEntry> = cards.iter().map(Card::timeline_entry).collect();
    let end = if filters.to.is_some() { None } else { Some(known_until) };
    let zoom = |range: TimeRange| {
        let (from, to) = (Some(range.from.to_string()), Some(range.to.to_string()));
        format!("{path}{}", Filters { from, to, ..filters.clone() }.query())
    };
    let timeline = timeline_range(&entries, end)
        .map(|range| Timeline::new(endpoint.clamp(range), &layout.zone, &entries, zoom).render());
    let past = cards.split_off(open.len());
    render(&Page {
        layout: &layout,
        header,
        place: &place,
        menus,
        timeline: timeline.transpose()?.unwrap_or_default(),
        is_whole,
        open: cards,
        past,
        older,
        muted_until: endpoint.muted_until(context.now).await?,
        undated_xids,
    })
}

/// Returns the range from a little before the first entry until `end`, or until a little after the last.
fn timeline_range(entries: &[TimelineEntry], end: Option<UnixMs>) -> Option<TimeRange> {
    let first = entries.iter().map(|entry| entry.at).min()?;
    let last = entries.iter().flat_map(|entry| &entry.periods).map(|period| period.to).chain(end).max()?;
    let margin = Millis((last - first).0 / 20).max(Millis::MINUTE);
    Some(TimeRange::new(first - margin, if end.is_some() { last } else { last + margin }))
}
