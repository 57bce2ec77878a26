//! An endpoint's single requests. The holder of a share link sees no clients and no addresses, and only
//! requests that both arrived and ended within the link's range.

mod encode;
mod params;

use std::collections::{BTreeMap, BTreeSet};

pub use self::encode::{RequestExport, request_json};
pub use self::params::{Bound, RequestFilter};
use super::{EndpointReader, Service, ServiceError, ServiceResult};
use crate::query::{Column, Params, Query};
use crate::requests::{
    Cursor, Field, Filter, Outcome, Overview, OverviewBuilder, Page, PageBuilder, QUARTER_HOUR,
    RequestRecord, Sort, Source, TotalsSource, short_name,
};
use crate::signal::{Label, Millis, Signal, TimeRange, UnixMs};

/// The names that admins have given to clients, by the id of the client.
pub type ClientNames = BTreeMap<String, String>;

/// A checked question about requests. Its filter holds stored names, so it is not for the caller's eyes.
#[derive(Clone)]
pub struct RequestQuery {
    pub range: TimeRange,
    pub sort: Sort,
    pub after: Option<Cursor>,
    pub client_names: ClientNames,
    filter: Filter,
}

impl RequestQuery {
    pub fn only_from(&mut self, source: Source) {
        self.filter.source = Some(source);
    }
}

pub struct RequestList {
    pub page: Page,
    /// The share of the requests that the engine counted as completed in the range that have a record
    /// from a trace. It is `None` if there are no traces, or if the scrapes counted nothing.
    pub trace_coverage: Option<f64>,
}

/// What there is to filter by in a range, read from the totals.
#[derive(Default)]
pub struct RequestChoices {
    /// With the number of requests of each.
    pub sources: BTreeMap<Source, u64>,
    pub models: BTreeSet<String>,
    /// Ids, the busiest first.
    pub clients: Vec<String>,
}

impl Service {
    /// A blank name removes the client's name.
    pub async fn name_client(&self, client: &str, name: &str) -> ServiceResult<()> {
        let is_kept_whole = |text: &str| short_name(text).as_deref().unwrap_or_default() == text.trim();
        if client.trim().is_empty() || !is_kept_whole(client) || !is_kept_whole(name) {
            return Err(ServiceError::invalid(
                "a client's id and its name are each one line of at most 128 bytes",
            ));
        }
        Ok(self.app.store.name_client(client.trim(), short_name(name).as_deref()).await?)
    }

    pub async fn client_names(&self) -> ServiceResult<ClientNames> {
        Ok(self.app.store.client_names().await?)
    }
}

impl EndpointReader {
    /// `params` gives the model and the replica.
    pub async fn request_query(
        &self,
        range: TimeRange,
        params: &Params,
        typed: &RequestFilter,
        sort: Option<&str>,
        after: Option<&str>,
    ) -> ServiceResult<RequestQuery> {
        let sort: Sort = sort.map(str::parse).transpose().map_err(ServiceError::invalid)?.unwrap_or_default();
        // A page's cursor holds the last value of the sorted field, as it is stored.
        if self.is_shared()
            && (typed.client.is_some() || matches!(sort.field, Field::Client | Field::Replica | Field::Model))
        {
            return Err(ServiceError::invalid(
                "a share link cannot filter by client, or sort by client, replica or model",
            ));
        }
        let client_names =
            if self.is_shared() { ClientNames::new() } else { self.service.client_names().await? };
        let mut clients: Vec<String> = typed.client.iter().map(|client| client.trim().to_owned()).collect();
        let named = client_names.iter().filter(|(_, name)| clients.contains(name)).map(|(id, _)| id.clone());
        clients.extend(named.collect::<Vec<_>>());
        let given = |name: &Option<String>| name.clone().filter(|name| !name.trim().is_empty());
        let bounds = typed.checked_bounds()?.into_iter().map(|Bound { field, is_lower, value }| {
            (field, if is_lower { value..=f64::INFINITY } else { f64::NEG_INFINITY..=value })
        });
        let filter = Filter {
            clients,
            model: given(&params.model).map(|shown| self.mask.stored_model(&shown).to_owned()),
            replica: given(&params.replica).map(|shown| self.mask.stored_target(&shown).to_owned()),
            outcome: typed.outcome()?,
            source: typed.source()?,
            bounds: bounds.collect(),
        };
        let after = after.map(str::parse).transpose().map_err(ServiceError::invalid)?;
        Ok(RequestQuery { range, sort, after, client_names, filter })
    }

    /// The first `limit` requests that match.
    pub async fn requests(&self, query: &RequestQuery, limit: usize) -> ServiceResult<Page> {
        let mut page = PageBuilder::new(query.sort, query.after.clone(), limit);
        let offer = |record: &RequestRecord<&str>| {
            if query.filter.matches(record) {
                page.offer(record);
            }
        };
        self.scan_requests(query.range, offer).await?;
        Ok(self.masked_page(page))
    }

    /// The same page, with the coverage of traces.
    pub async fn request_list(&self, query: &RequestQuery, limit: usize) -> ServiceResult<RequestList> {
        self.list_requests(query, limit, |_: &RequestRecord<&str>| {}).await
    }

    /// The same list, and the figures of all that match, from one pass over the records.
    pub async fn request_overview(
        &self,
        query: &RequestQuery,
        measure: Option<Field>,
        limit: usize,
    ) -> ServiceResult<(RequestList, Overview)> {
        let mut overview = OverviewBuilder::new(measure);
        let add = |record: &RequestRecord<&str>| overview.add(record);
        let list = self.list_requests(query, limit, add).await?;
        let mut overview = overview.finish();
        if self.is_shared() {
            overview.clients.clear();
        }
        Ok((list, overview))
    }

    /// The request with this `RequestId::short` that arrived at this time.
    pub async fn request(&self, time: UnixMs, short_id: u16) -> ServiceResult<Option<RequestRecord>> {
        let mut found = None;
        let keep = |record: &RequestRecord<&str>| {
            found = found.take().or((record.id.short() == short_id).then(|| record.owned()))
        };
        self.scan_requests(TimeRange::new(time, time + Millis(1)), keep).await?;
        Ok(found.map(|record| self.masked_request(record)))
    }

    pub async fn request_choices(&self, range: TimeRange) -> ServiceResult<RequestChoices> {
        let range = self.clamp(range);
        // A quarter-hour that a link covers only in part could name a model from outside its range.
        let quarters = match self.limit() {
            Some(_) => TimeRange::new(range.from, range.to.floor(QUARTER_HOUR)),
            None => TimeRange::new(range.from.floor(QUARTER_HOUR), range.to),
        };
        let (mut choices, mut clients) = (RequestChoices::default(), BTreeMap::<Label, u64>::new());
        for (key, totals) in self.app().store.summed_request_totals(self.id, quarters).await? {
            let TotalsSource::Records(source) = key.source else { continue };
            *choices.sources.entry(source).or_default() += totals.requests;
            // Ollama's clients name a model with or without its default tag, and the filter takes both.
            let model = key.model.trim_end_matches(":latest");
            choices.models.extend((!model.is_empty()).then(|| self.mask.text(model)));
            if !key.client.is_empty() && !self.is_shared() {
                *clients.entry(key.client).or_default() += totals.requests;
            }
        }
        choices.clients = clients.keys().map(|client| client.to_string()).collect();
        choices.clients.sort_by_key(|client| std::cmp::Reverse(clients[client.as_str()]));
        Ok(choices)
    }

    /// Calls `visit` with every record that matches.
    async fn list_requests(
        &self,
        query: &RequestQuery,
        limit: usize,
        mut visit: impl FnMut(&RequestRecord<&str>) + Send,
    ) -> ServiceResult<RequestList> {
        let mut page = PageBuilder::new(query.sort, query.after.clone(), limit);
        let (mut has_traces, mut traced) = (false, 0_u64);
        let offer = |record: &RequestRecord<&str>| {
            has_traces |= record.source == Source::Trace;
            traced += u64::from(is_trace_completed_in(query.range, record));
            if query.filter.matches(record) {
                page.offer(record);
                visit(record);
            }
        };
        self.scan_requests(query.range, offer).await?;
        let trace_coverage = if has_traces { self.trace_coverage(query.range, traced).await? } else { None };
        Ok(RequestList { page: self.masked_page(page), trace_coverage })
    }

    /// `traced` counts the traced requests that both arrived and completed in the range.
    async fn trace_coverage(&self, range: TimeRange, mut traced: u64) -> ServiceResult<Option<f64>> {
        /// A request that ended in the range is looked for among those that arrived up to this much earlier.
        const MAX_DURATION: Millis = Millis::minutes(10);
        let table = self
            .table(&Query::new(range, range.length().max(Millis::DAY)), &[Signal::RequestsCompleted])
            .await?;
        let completed =
            table.groups.first().and_then(|whole| whole.overall(&Column::find("requests_completed")?));
        let Some(completed) = completed.filter(|count| *count > 0.0) else { return Ok(None) };
        let count = |record: &RequestRecord<&str>| traced += u64::from(is_trace_completed_in(range, record));
        self.scan_requests(TimeRange::new(range.from - MAX_DURATION, range.from), count).await?;
        Ok(Some((traced as f64 / completed).min(1.0)))
    }

    /// Every read of records must go through this, and must mask what it returns.
    async fn scan_requests(
        &self,
        range: TimeRange,
        mut visit: impl FnMut(&RequestRecord<&str>) + Send,
    ) -> ServiceResult<()> {
        let limit = self.limit();
        let visit = |record: &RequestRecord<&str>| {
            if limit.is_none_or(|limit| record.end() < limit.to) {
                visit(record);
            }
        };
        Ok(self.app().store.scan_requests(self.id, self.clamp(range), visit).await?)
    }

    fn masked_page(&self, page: PageBuilder) -> Page {
        let page = page.finish();
        Page { records: page.records.into_iter().map(|record| self.masked_request(record)).collect(), ..page }
    }

    fn masked_request(&self, record: RequestRecord) -> RequestRecord {
        if !self.is_shared() {
            return record;
        }
        RequestRecord {
            client: None,
            model: record.model.as_deref().map(|model| self.mask.text(model).into()),
            replica: record.replica.as_deref().map(|replica| self.mask.target(replica).into()),
            ..record
        }
    }
}

fn is_trace_completed_in(range: TimeRange, record: &RequestRecord<&str>) -> bool {
    record.source == Source::Trace && record.outcome == Outcome::Ok && range.contains(record.end())
}
