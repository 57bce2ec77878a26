//! The status page: inferscope's own database, and how each target's latest scrape went.

use askama::Template;
use axum::extract::State;
use axum::response::Html;

use super::{Layout, Stat};
use crate::service::Service;
use crate::service::TargetHealth;
use crate::service::health::DatabaseStatus;
use crate::service::status::{State as Health, Status};
use crate::signal::UnixMs;
use crate::text::sentence;
use crate::text::{Unit, counted, span, thousands};
use crate::web::{WebResult, endpoint_path, render};

/// Failing ones come first, so only healthy ones are left out.
const MAX_TARGETS: usize = 2_000;

#[derive(Template)]
#[template(path = "service.html")]
struct ServicePage {
    layout: Layout,
    stats: [Stat; 4],
    retention: [(&'static str, String); 4],
    deletion_paused_until: Option<UnixMs>,
    is_remote: bool,
    targets: Vec<Target>,
    unlisted: usize,
}

struct Target {
    endpoint: String,
    href: String,
    name: String,
    health: Health,
    word: &'static str,
    engine: String,
    last_scrape: String,
    duration: String,
    interval: String,
    error: Option<String>,
}

pub async fn page(State(service): State<Service>, layout: Layout) -> WebResult<Html<String>> {
    let (status, now) = (service.database_status().await?, UnixMs::now());
    let mut targets = Vec::new();
    for endpoint in service.readers().await? {
        let live = endpoint.health().into_iter().flat_map(|health| health.targets);
        targets.extend(live.map(|target| Target::new(&layout, &endpoint.name, target, now)));
    }
    targets.sort_by_key(|target| target.health);
    let unlisted = targets.len().saturating_sub(MAX_TARGETS);
    targets.truncate(MAX_TARGETS);
    let kept = &status.retention;
    render(&ServicePage {
        stats: stats(&service, &layout, &status, now),
        retention: [
            ("Every scrape", span(kept.scrapes.0)),
            ("Minutes", span(kept.minutes.0)),
            ("Hours", span(kept.hours.0)),
            ("Size limit", Unit::Bytes.format(kept.max_size_bytes() as f64)),
        ],
        deletion_paused_until: status.deletion_paused_until,
        is_remote: service.has_remote_history(),
        targets,
        unlisted,
        layout,
    })
}

fn stats(service: &Service, layout: &Layout, status: &DatabaseStatus, now: UnixMs) -> [Stat; 4] {
    let totals = service.scrape_totals();
    let growth =
        if status.growth_bytes_per_day.is_some() { "a day, lately" } else { "known after a few hours" };
    let (age, oldest) = match status.oldest {
        Some(oldest) => (
            span(now.max(oldest) - oldest),
            format!("since {}", layout.format(oldest, "%b %-d %Y, %H:%M %Z")),
        ),
        None => ("–".to_owned(), "nothing stored yet".to_owned()),
    };
    let scrapes = format!(
        "{} failed, {} missed, of {}",
        thousands(totals.failed),
        thousands(totals.missed),
        counted(totals.targets, "target")
    );
    [
        Stat::new("Database size", Unit::Bytes.format(status.size_bytes as f64), "with its write-ahead log"),
        Stat::new("Growth", Unit::Bytes.format_or_dash(status.growth_bytes_per_day), growth),
        Stat::new("Oldest data", age, oldest),
        Stat::new("Scrapes since start", thousands(totals.scrapes), scrapes),
    ]
}

impl Target {
    fn new(layout: &Layout, endpoint: &str, target: TargetHealth, now: UnixMs) -> Self {
        let Status { state: health, label: word, .. } = Status::of_target(&target);
        Self {
            endpoint: endpoint.to_owned(),
            href: layout.link(&endpoint_path(endpoint)),
            health,
            word,
            engine: target.dialect.as_deref().map_or("–", crate::dialect::title).to_owned(),
            last_scrape: target
                .last_scrape
                .map_or("–".to_owned(), |at| format!("{} ago", span(now.max(at) - at))),
            duration: Unit::Seconds.format_or_dash(target.last_scrape.map(|_| target.duration.as_seconds())),
            interval: span(target.interval),
            error: target.problem.map(|problem| sentence(&problem.message)),
            name: target.name,
        }
    }
}
