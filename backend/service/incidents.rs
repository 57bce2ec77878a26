//! An endpoint's incidents.

use super::{EndpointReader, Service, ServiceError, ServiceResult};
use crate::diagnose::{Acknowledgement, Evidence, Incident, Spell, explain_xid};
use crate::query::Params;
use crate::signal::{Millis, Signal, Split, TimeRange, UnixMs, Value};

impl EndpointReader {
    /// Returns the incidents that overlap the range, oldest first.
    pub async fn incidents(&self, range: TimeRange) -> ServiceResult<Vec<Incident>> {
        let range = self.clamp(range);
        if range.from >= range.to && self.limit().is_some() {
            return Ok(Vec::new());
        }
        let stored = self.app().store.incidents(self.id, range).await?;
        let visible = stored.into_iter().map(|incident| self.visible_incident(incident));
        Ok(visible.filter(|incident| !incident.spells.is_empty()).collect())
    }

    /// Returns the incidents that `from`, `to` and `replica` select, oldest first.
    pub async fn find_incidents(&self, params: &Params) -> ServiceResult<Vec<Incident>> {
        let mut incidents = self.incidents(self.listed_range(params)?).await?;
        if let Some(replica) = params.replica.as_ref().filter(|name| !name.trim().is_empty()) {
            incidents.retain(|incident| incident.replicas.contains(replica));
        }
        Ok(incidents)
    }

    /// Returns the incidents that are open now, the most severe first.
    pub async fn open_incidents(&self) -> ServiceResult<Vec<Incident>> {
        if !self.may_see(UnixMs::now()) {
            return Ok(Vec::new());
        }
        let open = self.app().store.open_incidents().await?.into_iter().filter(|(id, _)| *id == self.id);
        Ok(open.map(|(_, incident)| self.visible_incident(incident)).collect())
    }

    /// Describes each GPU that already had an XID code when it was first scraped. Such a code has no
    /// time, so it is not an incident. `incidents` must be all of the endpoint's incidents.
    pub async fn undated_xids(&self, incidents: &[Incident]) -> ServiceResult<Vec<String>> {
        let targets = self.targets().await?;
        if !targets.iter().any(|target| target.facts.signals.contains(&Signal::GpuLastXid)) {
            return Ok(Vec::new());
        }
        let (mut query, _) = self.resolve(&Params::default()).await?;
        query.range.from = query.range.from.max(query.range.to - Millis::minutes(2));
        (query.by, query.step) = (Some(Split::Gpu), Millis::MINUTE);
        let table = self.table(&query, &[Signal::GpuLastXid]).await?;

        let has_incident = |uuid: &str| {
            let mut evidence = incidents.iter().map(|incident| incident.evidence.to_json());
            evidence.any(|figures| {
                figures.contains_key("xid") && figures.get("gpu_uuid").is_some_and(|gpu| gpu == uuid)
            })
        };
        let sentences = table.groups.iter().filter_map(|gpu| {
            let code = gpu.raw_overall(Signal::GpuLastXid).and_then(Value::as_gauge)?.lowest as u32;
            let label = &targets.iter().find_map(|target| target.facts.gpus.get(&gpu.key))?.label;
            (code > 0 && !has_incident(&gpu.key))
                .then(|| format!("{label} holds XID {code}: {}.", explain_xid(Some(code)).0))
        });
        Ok(sentences.collect())
    }

    fn visible_incident(&self, incident: Incident) -> Incident {
        if !self.is_shared() {
            return incident;
        }
        let mut incident = match self.limit() {
            Some(limit) => within(incident, limit, UnixMs::now()),
            None => incident,
        };
        let mask = &self.mask;
        incident.replicas.iter_mut().for_each(|name| *name = mask.target(name).to_owned());
        let symptoms = incident.symptoms.iter_mut().map(|symptom| &mut symptom.summary);
        let spells = incident.spells.iter_mut().map(|spell| &mut spell.summary);
        for text in [&mut incident.summary, &mut incident.remedy]
            .into_iter()
            .chain(symptoms)
            .chain(spells)
            .chain(incident.evidence.texts_mut())
        {
            *text = mask.text(text);
        }
        let acknowledged = incident.acknowledged.take().filter(|seen| self.may_see(seen.at));
        incident.acknowledged = acknowledged.map(|seen| Acknowledgement { by: None, ..seen });
        incident
    }
}

/// Cuts an incident down to a share link's range. Its figures and its remedy were worked out from its
/// whole length, so an incident that reaches outside the range keeps only its kind and its place.
fn within(incident: Incident, limit: TimeRange, now: UnixMs) -> Incident {
    let (began_before, ended_after) = (incident.start < limit.from, incident.span(now).to > limit.to);
    let reach = match (began_before, ended_after) {
        (false, false) => return incident,
        (true, false) => "began before the range of this link",
        (false, true) => "reaches past the end of this link's range",
        (true, true) => "reaches past both ends of this link's range",
    };
    let summary = format!("This incident {reach}, so its figures are not shown.");
    let cut = |spell: &Spell| {
        let is_inside = spell.start < limit.to && spell.end.is_none_or(|end| end > limit.from);
        let end = spell.end.filter(|end| *end <= limit.to);
        is_inside.then(|| Spell { start: spell.start.max(limit.from), end, summary: summary.clone() })
    };
    let spells: Vec<Spell> = incident.spells.iter().filter_map(cut).collect();
    // Whether the incident reopened after the range is not the link's to show.
    let end = spells.last().map_or(Some(limit.from), |last| last.end);
    // Every field is named, so that a new field cannot be passed on without a decision.
    Incident {
        kind: incident.kind,
        severity: incident.severity,
        start: spells.first().map_or(limit.from, |first| first.start),
        end,
        spells,
        recovering: false,
        resolution: incident.resolution.filter(|_| !ended_after),
        replicas: incident.replica().map(str::to_owned).into_iter().collect(),
        summary,
        evidence: Evidence::default(),
        remedy: "Ask for a link whose range covers the whole incident.".to_owned(),
        symptoms: Vec::new(),
        openings: 1,
        ends_when_acknowledged: false,
        acknowledged: None,
        id: incident.id,
    }
}

impl Service {
    /// Records that someone has seen an incident. If it is already acknowledged, that record is kept.
    pub async fn acknowledge_incident(
        &self,
        endpoint: &EndpointReader,
        id: &str,
        by: Option<&str>,
    ) -> ServiceResult<Incident> {
        let acknowledgement = Acknowledgement { at: UnixMs::now(), by: by.map(str::to_owned) };
        self.app.store.acknowledge_incident(endpoint.id, id, &acknowledgement).await?.ok_or_else(|| {
            ServiceError::NotFound(format!(
                "this endpoint has no incident {id:?}; list its incidents for their ids"
            ))
        })
    }
}
