//! The overview as `GET /api/v1/status` and `inferscope status --json` give it.

use serde_json::{Value as Json, json};

use super::{EndpointOverview, Overview};
use crate::query::{format_time, json_number};
use crate::usage::Figures;

impl Overview {
    pub fn to_json(&self) -> Json {
        let time = |moment| format_time(moment, &self.zone);
        json!({
            "from": time(self.range.from),
            "to": time(self.range.to),
            "as_of": time(self.as_of),
            "currency": self.currency,
            "total": totals(&self.total()),
            "endpoints": self.endpoints.iter().map(|endpoint| self.endpoint_json(endpoint)).collect::<Vec<_>>(),
        })
    }

    fn endpoint_json(&self, endpoint: &EndpointOverview) -> Json {
        let EndpointOverview { snapshot, status, muted_until, present, past } = endpoint;
        let objectives = past.objectives.iter().map(|(objective, attainment)| {
            json!({
                "text": objective.to_string(),
                "standing": attainment.as_ref().map(|attainment| attainment.standing),
                "attained": attainment.as_ref().map(|attainment| attainment.attained),
            })
        });
        let replicas = endpoint.replicas();
        json!({
            "name": snapshot.name,
            "status": status.state,
            "label": status.label,
            "reason": status.reason,
            "description": snapshot.description(),
            "muted_until": muted_until.map(|until| format_time(until, &self.zone)),
            "replicas_up": replicas.map(|replicas| replicas.up),
            "replicas": replicas.map(|replicas| replicas.all),
            "qps": json_number(present.requests_per_s),
            "output_tokens_per_s": json_number(present.output_tokens_per_s),
            "ttft_p95_s": json_number(present.ttft_p95_s),
            "queued": json_number(present.queued),
            "total": totals(&past.figures),
            "objectives": objectives.collect::<Vec<_>>(),
            "incident_count": endpoint.incidents(self.range).count(),
            "open_incidents": snapshot.open_incidents.iter().map(|incident| incident.to_json(&self.zone)).collect::<Vec<_>>(),
        })
    }
}

fn totals(figures: &Figures) -> Json {
    json!({
        "requests": json_number(figures.requests),
        "errors": json_number(figures.errors),
        "prompt_tokens": json_number(figures.prompt_tokens),
        "output_tokens": json_number(figures.output_tokens),
        "cost": json_number(figures.cost),
        "cost_per_million_tokens": json_number(figures.cost_per_million_tokens()),
    })
}
