//! The small chart on an incident's card, which shows the figures that the incident is about.

use super::find_panel;
use crate::chart::{AvailableSignals, Choices, PanelData, Span};
use crate::diagnose::{Incident, IncidentKind};
use crate::query::Query;
use crate::signal::{Millis, Signal, Split, TimeRange, UnixMs};
use crate::text::capitalised;
use crate::web::pages::{Layout, View, tone_of};
use crate::web::{Endpoint, WebResult};

const MAX_STEPS: u64 = 60;

pub struct EvidenceChart {
    pub title: String,
    pub remark: String,
    pub html: String,
}

impl EvidenceChart {
    /// Returns `None` if the data are gone, or if the endpoint has none of the incident's panels.
    pub async fn draw(
        layout: &Layout,
        endpoint: &Endpoint,
        incident: &Incident,
        now: UnixMs,
    ) -> WebResult<Option<Self>> {
        let range = endpoint.clamp(incident.surroundings(now));
        let range = TimeRange::new(range.from, range.to.min(now + Millis(1)));
        if range.from >= range.to {
            return Ok(None);
        }
        // An imbalance is seen beside the other replicas, and a GPU's figures come from another target.
        let is_about_one =
            !matches!(incident.kind, IncidentKind::Imbalance | IncidentKind::Gpu | IncidentKind::Down);
        let view = View {
            replica: incident.replica().filter(|_| is_about_one).map(str::to_owned),
            ..View::default()
        };
        let Ok((query, context)) = endpoint.resolve(&view.during(range).params("UTC")).await else {
            return Ok(None);
        };
        let query = query.in_round_steps(MAX_STEPS, &context);

        for name in panel_names(incident) {
            let Ok(panel) = find_panel(&name, &[]) else { continue };
            let signals = [panel.signals(), vec![Signal::Up]].concat();
            let whole = endpoint.table(&query, &signals).await?;
            let available: AvailableSignals =
                signals.iter().copied().filter(|&signal| whole.groups[0].has(signal)).collect();
            let split = match incident.kind {
                IncidentKind::Imbalance if incident.replica().is_some() => Some(
                    endpoint.table(&Query { by: Some(Split::Replica), ..query.clone() }, &signals).await?,
                ),
                _ => None,
            };
            let data = PanelData {
                available: &available,
                whole: &whole,
                earlier: None,
                split: split.as_ref(),
                zone: &layout.zone,
            };
            let mut drawing = panel.draw(&data, Choices { series: Some("Queued"), heatmap: false });
            if drawing.message.is_some() {
                continue;
            }
            let shade = |period: TimeRange| {
                Span::new(period.from.0 as f64, period.to.0 as f64, tone_of(incident), incident.title())
            };
            drawing.chart.spans = incident.spans(now).map(shade).collect();
            drawing.chart.fit_scale();
            drawing.chart.has_legend_values = false;
            let remark = drawing
                .chart
                .scale_remark()
                .or(drawing.split_series.map(|series| format!("{series}, by replica")));
            return Ok(Some(Self {
                title: panel.title.clone(),
                remark: capitalised(&remark.unwrap_or_default()),
                html: drawing.chart.to_html(&format!("{}. {}", panel.title, drawing.chart.describe()))?,
            }));
        }
        Ok(None)
    }
}

/// Returns the panels that can show the incident, the best one first.
fn panel_names(incident: &Incident) -> Vec<String> {
    let evidence = incident.evidence.to_json();
    let is_about_decoding =
        || evidence.get("latency").and_then(|name| name.as_str()).is_some_and(|name| !name.contains("first"));
    let names: &[&str] = match incident.kind {
        IncidentKind::Down | IncidentKind::MixedReplicas => &["replicas"],
        IncidentKind::Restart => &["ttft", "load"],
        IncidentKind::Stall => &["tokens", "load"],
        IncidentKind::KvPressure => &["kv_cache", "preemptions"],
        IncidentKind::CacheCollapse => &["cache_hit"],
        IncidentKind::CpuOffload => &["model_memory"],
        IncidentKind::Speculation => &["speculation"],
        IncidentKind::Errors => &["errors", "finish_reasons"],
        IncidentKind::Gpu => &["gpu_faults", "gpu_throttling", "gpu_clock"],
        IncidentKind::Regression if is_about_decoding() => &["itl", "tpot"],
        IncidentKind::Regression | IncidentKind::SloBurn => &["ttft", "e2e"],
        // A rule's evidence is named after its column, and a panel can be found by its columns.
        IncidentKind::Threshold => return evidence.keys().cloned().collect(),
        _ => &["load"],
    };
    names.iter().map(|&name| name.to_owned()).collect()
}
