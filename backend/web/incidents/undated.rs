//! XID codes that a GPU already held when we first saw it. They have no time, so they are no incident.

use crate::app::App;
use crate::diagnose::{Incident, explain_xid};
use crate::query::{Params, Table};
use crate::signal::{Millis, Signal, Split, Value};
use crate::web::{Endpoint, Viewer, WebResult, data};

/// A sentence for each such GPU.
pub async fn undated_xids(
    app: &App,
    viewer: &Viewer,
    endpoint: &Endpoint,
    incidents: &[Incident],
) -> WebResult<Vec<String>> {
    let targets = endpoint.targets().await?;
    if !targets.iter().any(|target| target.facts.signals.contains(&Signal::GpuLastXid)) {
        return Ok(Vec::new());
    }
    let (mut query, _) = data::resolve(app, viewer, endpoint, &Params::default()).await?;
    query.range.from = query.range.from.max(query.range.to - Millis::minutes(2));
    (query.by, query.step) = (Some(Split::Gpu), Millis::MINUTE);
    let table = Table::read(&*app.history, endpoint.id, &query, &[Signal::GpuLastXid]).await?;

    let is_dated = |uuid: &str| {
        let mut evidence = incidents.iter().map(|incident| incident.evidence.to_json());
        evidence.any(|figures| {
            figures.contains_key("xid") && figures.get("gpu_uuid").is_some_and(|gpu| gpu == uuid)
        })
    };
    let sentences = table.groups.iter().filter_map(|gpu| {
        let code = gpu.raw_overall(Signal::GpuLastXid).and_then(Value::as_gauge)?.lowest as u32;
        let label = &targets.iter().find_map(|target| target.facts.gpus.get(&gpu.key))?.label;
        (code > 0 && !is_dated(&gpu.key))
            .then(|| format!("{label} holds XID {code}: {}.", explain_xid(Some(code)).0))
    });
    Ok(sentences.collect())
}
