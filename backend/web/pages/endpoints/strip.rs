//! A strip of one endpoint's health over a range.

use askama::Template;

use crate::chart::Tone;
use crate::diagnose::Severity;
use crate::service::overview::{EndpointOverview, Overview};
use crate::signal::{TimeRange, UnixMs};
use crate::text::{counted, span};
use crate::web::pages::Layout;

/// A short spell is drawn at least this wide, as a percentage of the strip, so that it can be seen.
const MIN_WIDTH: f64 = 1.2;

#[derive(Template)]
#[template(path = "fleet/strip.svg")]
pub struct Strip {
    bars: Vec<Bar>,
    pub description: String,
}

/// Its place and width are percentages of the strip.
struct Bar {
    left: f64,
    width: f64,
    tone: Tone,
    title: Option<String>,
}

impl Strip {
    pub fn new(layout: &Layout, overview: &Overview, endpoint: &EndpointOverview) -> Self {
        let range = overview.range;
        // An incident that was open when the data ended is not known to have gone on.
        let scraped = endpoint.past.answered.iter().chain(&endpoint.past.unanswered);
        let last_scraped = scraped.map(|time| time.to).max();
        let known_until =
            if endpoint.snapshot.is_scraped() { overview.now } else { last_scraped.unwrap_or(range.from) };
        let place = |moment: UnixMs| {
            ((moment - range.from).0 as f64 / range.length().0 as f64).clamp(0.0, 1.0) * 100.0
        };
        let bar = |time: TimeRange, tone, title| {
            let left = place(time.from).min(100.0 - MIN_WIDTH);
            Bar { left, width: (place(time.to) - left).max(MIN_WIDTH), tone, title }
        };

        let mut bars: Vec<Bar> =
            endpoint.past.answered.iter().map(|time| bar(*time, Tone::Good, None)).collect();
        bars.extend(
            endpoint
                .past
                .unanswered
                .iter()
                .map(|time| bar(*time, Tone::Bad, Some("No scrape was answered".to_owned()))),
        );
        let mut incidents = 0;
        for incident in endpoint.incidents(range) {
            let tone = if incident.severity == Severity::Critical { Tone::Bad } else { Tone::Warn };
            for spell in
                incident.spans(known_until).filter(|spell| spell.to >= range.from && spell.from < range.to)
            {
                let title = format!(
                    "{}: {}, for {}",
                    incident.title(),
                    layout.time(spell.from),
                    span(spell.length())
                );
                bars.push(bar(spell, tone, Some(title)));
            }
            incidents += 1;
        }
        // The most severe bars are painted last, so that they lie on top. Many spells can fall on one spot.
        bars.sort_by(|one, other| one.tone.cmp(&other.tone).then(one.left.total_cmp(&other.left)));
        bars.dedup_by(|next, kept| {
            next.tone == kept.tone && next.left + next.width <= kept.left + kept.width + MIN_WIDTH / 2.0
        });
        let description = match (incidents, last_scraped) {
            (0, None) => "Not watched".to_owned(),
            (0, Some(_)) if endpoint.past.answered.is_empty() => "No answer".to_owned(),
            (0, Some(_)) => "No incidents".to_owned(),
            (count, _) => counted(count, "incident"),
        };
        Self { bars, description }
    }
}
