//! The banner that names the slowest stretch of the range.

use crate::chart::Tone;
use crate::query::Table;
use crate::signal::{Millis, TimeRange};
use crate::web::WebResult;
use crate::web::pages::banners::Banner;
use crate::web::pages::scope::Scope;
use crate::web::pages::slowest_href;

pub async fn explain(scope: &Scope<'_>, table: &Table) -> WebResult<Option<Banner>> {
    let Some(stretch) = scope.endpoint.slowest_stretch(table, &scope.query, &scope.context).await? else {
        return Ok(None);
    };
    let (range, rounding) = (stretch.range, table.step.min(Millis::MINUTE));
    let margin = Millis(range.length().0 / 2).max(rounding * 2);
    let around = TimeRange::new((range.from - margin).floor(rounding), (range.to + margin).ceil(rounding));
    let is_closer = around.length() * 3 < table.range().length() * 2;
    let link = is_closer.then(|| ("Zoom in", scope.href(&scope.view.during(around))));
    let title = format!("Slowest stretch: {}.", scope.layout.range(range));
    let has_records = scope.endpoint.newest_request().await?.is_some_and(|newest| newest >= around.from);
    let slowest = has_records.then(|| slowest_href(&scope.layout.link(&scope.endpoint.path()), around));
    // An open incident has a banner of its own, whose summary this one need not repeat.
    let mut endings = scope.snapshot.open_incidents.iter().map(|open| format!(": {}", open.summary));
    let shortened = endings.find_map(|ending| stretch.summary.strip_suffix(ending.as_str()));
    let text = shortened.map_or_else(|| stretch.summary.clone(), |start| format!("{start}."));
    Ok(Some(Banner { link, slowest, ..Banner::new(Tone::Info, title, text) }))
}
