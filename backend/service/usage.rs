//! Requests, tokens and cost across endpoints, by endpoint, model or client.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::fleet_cache::{Fleet, FleetQuestion, read_each};
use super::{EndpointReader, Service, ServiceResult};
use crate::diagnose::IncidentKind;
use crate::query::{Query, Table};
use crate::requests::TotalsSource;
use crate::signal::{
    EndpointId, History, Label, Millis, Read, Role, Signal, Split, TimeRange, UnixMs, Value,
    gateway_model_names, gateway_team,
};
use crate::store::CellTotals;
use crate::usage::findings::PeakLoad;
use crate::usage::{
    ApiPrices, By, Cell, ClientTotals, EndpointUsage, Figures, KeyTotal, OMISSIONS, PriceList, RowKey, Slot,
    UsageParams, UsageQuery, UsageReport,
};

/// Finding a peak reads every minute, so it is looked for only in a range up to this long.
const MAX_PEAK_RANGE: Millis = Millis::days(62);
/// For the same reason, it is looked for in this many endpoints at most.
const MAX_PEAKS: usize = 3;

const NO_COST: &str = "Part of the range has no cost, because it lies before the first price, or because the \
                       price is for a GPU-hour and no GPU was measured.";
const REMOTE_HISTORY: &str = "Replica-hours and cost are measured only where the history is kept in SQLite.";
const UNKNOWN_MODELS: &str = "Some of its clients' use is of models that no one endpoint is known to serve. That use \
                              divides no cost, and is not added to what the engines counted.";

impl Service {
    pub async fn usage(&self, params: &UsageParams) -> ServiceResult<UsageReport> {
        self.usage_report(UsageQuestion { params: params.clone(), finds_peaks: false }).await
    }

    /// Also finds the peak load of the costliest endpoints that have several replicas.
    pub async fn usage_with_peaks(&self, params: &UsageParams) -> ServiceResult<UsageReport> {
        self.usage_report(UsageQuestion { params: params.clone(), finds_peaks: true }).await
    }

    async fn usage_report(&self, question: UsageQuestion) -> ServiceResult<UsageReport> {
        let endpoints = match question.params.endpoint() {
            Some(name) => vec![self.reader(name).await?],
            None => self.readers().await?,
        };
        let fleet = self.fleet_views.usage.get(self, &question, &endpoints).await?;
        let usage_of = |endpoint: &EndpointReader| {
            Some((endpoint.name.as_str().into(), fleet.endpoints.get(&endpoint.id)?.clone()))
        };
        let has_clients = fleet.shared.by.is_of_clients();
        Ok(UsageReport {
            query: fleet.shared.clone(),
            currency: self.currency().await?,
            as_of: fleet.as_of,
            endpoints: endpoints.iter().filter_map(usage_of).collect(),
            client_names: if has_clients { self.app.store.client_names().await? } else { BTreeMap::new() },
        })
    }

    /// A gateway that is an endpoint of its own stands in front of the others, so its use of each model is
    /// counted under that model's endpoint. A report on gateways alone leaves all of it with them.
    async fn gateway_totals(&self, asked: &[EndpointReader], cells: &[Cell]) -> ServiceResult<GatewayTotals> {
        let gateways = self.app.store.gateways_without_replicas().await?;
        if gateways.is_empty() || asked.iter().all(|endpoint| gateways.contains(&endpoint.id)) {
            return Ok(GatewayTotals::default());
        }
        let servers = self.endpoints_by_model(&gateways).await?;
        let mut by_endpoint: HashMap<EndpointId, Vec<CellTotals>> = HashMap::new();
        for &gateway in &gateways {
            for row in self.app.store.client_totals(gateway, cells).await? {
                let server = gateway_model_names(&row.model).find_map(|name| servers.get(name).copied());
                let server = server.filter(|_| row.source == TotalsSource::Gateway);
                by_endpoint.entry(server.unwrap_or(gateway)).or_default().push(row);
            }
        }
        Ok(GatewayTotals { gateways, by_endpoint })
    }

    /// A model belongs to the endpoint that has its name, or else to the only one that serves it.
    async fn endpoints_by_model(
        &self,
        gateways: &[EndpointId],
    ) -> ServiceResult<HashMap<String, EndpointId>> {
        let store = &self.app.store;
        let mut servers: HashMap<String, Vec<EndpointId>> = HashMap::new();
        let mut endpoints = store.endpoints().await?;
        endpoints.retain(|endpoint| !gateways.contains(&endpoint.id));
        for endpoint in &endpoints {
            let targets = store.targets(endpoint.id).await?;
            let replicas = targets.iter().filter(|target| target.facts.role == Role::Replica);
            for model in replicas.flat_map(|target| &target.facts.models) {
                let known = servers.entry(model.clone()).or_default();
                known.extend((known.last() != Some(&endpoint.id)).then_some(endpoint.id));
            }
        }
        let only_servers =
            servers.into_iter().filter(|(_, ids)| ids.len() == 1).map(|(model, ids)| (model, ids[0]));
        Ok(only_servers.chain(endpoints.into_iter().map(|endpoint| (endpoint.name, endpoint.id))).collect())
    }
}

/// The totals of the gateways that are endpoints of their own. They are read once for a whole report.
#[derive(Default)]
struct GatewayTotals {
    gateways: Vec<EndpointId>,
    /// By the endpoint that they are counted under.
    by_endpoint: HashMap<EndpointId, Vec<CellTotals>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct UsageQuestion {
    params: UsageParams,
    finds_peaks: bool,
}

impl FleetQuestion for UsageQuestion {
    type Shared = UsageQuery;
    type Each = EndpointUsage;

    const REFRESH_EVERY: Duration = Duration::from_secs(600);

    fn read<'a>(
        &'a self,
        service: &'a Service,
        endpoints: &'a [EndpointReader],
    ) -> BoxFuture<'a, ServiceResult<Fleet<UsageQuery, EndpointUsage>>> {
        Box::pin(async move {
            let now = UnixMs::now();
            let spans = service.stored_spans(endpoints).await?;
            let stored = spans
                .values()
                .copied()
                .reduce(|one, other| TimeRange::new(one.from.min(other.from), one.to.max(other.to)));
            let query = UsageQuery::resolve(&self.params, now, stored)?;
            let cells = query.cells(stored.unwrap_or(TimeRange::new(now, now)));
            let gateway_totals = if query.by.is_of_clients() {
                service.gateway_totals(endpoints, &cells).await?
            } else {
                GatewayTotals::default()
            };
            let question = Question {
                cells,
                api_prices: service.app.store.policies_of_all().await?,
                prices: service.app.store.policies_of_all().await?,
                by: query.by,
                now,
                spans,
                gateway_totals,
            };
            let mut usages = read_each(endpoints, |endpoint| question.ask(endpoint)).await?;
            if self.finds_peaks {
                for endpoint in costliest_with_replicas(endpoints, &usages) {
                    let peak = endpoint.peak_load(query.range).await?;
                    usages.entry(endpoint.id).and_modify(|usage| Arc::make_mut(usage).peak = peak);
                }
            }
            Ok(Fleet { as_of: now, shared: query, endpoints: usages })
        })
    }
}

fn costliest_with_replicas<'a>(
    endpoints: &'a [EndpointReader],
    usages: &HashMap<EndpointId, Arc<EndpointUsage>>,
) -> Vec<&'a EndpointReader> {
    let mut found: Vec<(&EndpointReader, Figures)> = endpoints
        .iter()
        .filter_map(|endpoint| Some((endpoint, usages.get(&endpoint.id)?.total().current)))
        .collect();
    found.retain(|(_, figures)| {
        figures.replica_hours.zip(figures.watched_hours).is_some_and(|(all, watched)| all > watched * 1.5)
    });
    found.sort_by(|(_, one), (_, other)| one.costliest_first(other));
    found.into_iter().take(MAX_PEAKS).map(|(endpoint, _)| endpoint).collect()
}

/// What is the same for every endpoint of one report.
struct Question {
    by: By,
    now: UnixMs,
    cells: Vec<Cell>,
    spans: HashMap<EndpointId, TimeRange>,
    api_prices: BTreeMap<EndpointId, Vec<ApiPrices>>,
    prices: BTreeMap<EndpointId, Vec<PriceList>>,
    gateway_totals: GatewayTotals,
}

impl Question {
    async fn ask(&self, endpoint: &EndpointReader) -> ServiceResult<EndpointUsage> {
        let table = self.table(endpoint, None).await?;
        let whole = self.whole(endpoint, &table);
        let slots = || self.cells.iter().enumerate().filter_map(|(index, cell)| Some((index, cell.slot?)));
        let is_previous = |slot: Slot| slot == Slot::PreviousPeriod;
        let mut total = KeyTotal::default();
        slots().for_each(|(index, slot)| total.add(slot, whole[index]));
        let api_prices = self.api_prices.get(&endpoint.id).and_then(|prices| prices.first());
        let priced = |figures: Figures, slot| {
            figures.with_prices(if is_previous(slot) { &total.previous } else { &total.current }, api_prices)
        };

        // The history's own sentences about missing cost would also be about the previous period.
        let mut usage = EndpointUsage { warnings: table.warnings.clone(), ..Default::default() };
        usage.warnings.retain(|warning| !OMISSIONS.contains(&warning.as_str()));
        usage.warnings.extend(endpoint.app().remote.then(|| REMOTE_HISTORY.to_owned()));
        let lacks_cost = |(index, slot): (usize, Slot)| {
            !is_previous(slot) && whole[index].replica_hours.is_some() && whole[index].cost.is_none()
        };
        let has_prices = self
            .prices
            .get(&endpoint.id)
            .and_then(|lists| lists.first())
            .is_some_and(|prices| !prices.is_empty());
        usage.warnings.extend((has_prices && slots().any(lacks_cost)).then(|| NO_COST.to_owned()));

        let models =
            if self.by == By::Model { Some(self.table(endpoint, Some(Split::Model)).await?) } else { None };
        let clients = if self.by.is_of_clients() { self.clients(endpoint).await? } else { Vec::new() };
        let GatewayTotals { gateways, by_endpoint } = &self.gateway_totals;
        let in_range = |row: &CellTotals| matches!(self.cells[row.cell].slot, Some(Slot::Step(_)));
        if gateways.contains(&endpoint.id)
            && by_endpoint.get(&endpoint.id).is_some_and(|rows| rows.iter().any(in_range))
        {
            usage.warnings.push(UNKNOWN_MODELS.to_owned());
        }
        for (index, slot) in slots() {
            *usage.whole.entry(slot).or_default() += priced(whole[index], slot);
            let of_models = models.iter().flat_map(|models| by_model(models, index, &whole[index]));
            let of_clients = clients.get(index).into_iter().flat_map(|clients| clients.divide(&whole[index]));
            for (key, figures) in of_models.chain(of_clients) {
                *usage.parts.entry((key, slot)).or_default() += priced(figures, slot);
            }
        }
        Ok(usage)
    }

    /// A step for each cell.
    async fn table(&self, endpoint: &EndpointReader, by: Option<Split>) -> ServiceResult<Table> {
        let edges: Vec<UnixMs> = self
            .cells
            .iter()
            .map(|cell| cell.range.from)
            .chain(self.cells.last().map(|cell| cell.range.to))
            .collect();
        let read = Read {
            endpoint: endpoint.id,
            edges,
            signals: Figures::SIGNALS.to_vec(),
            by,
            replica: None,
            model: None,
        };
        let frame = endpoint.history().read(&read).await?;
        Ok(Table::from_frame(read.edges, Millis::DAY, frame))
    }

    /// What the endpoint's engines counted in each cell.
    fn whole(&self, endpoint: &EndpointReader, table: &Table) -> Vec<Figures> {
        let Some(group) = table.groups.first() else { return vec![Figures::default(); self.cells.len()] };
        // An endpoint that is no longer scraped is not unwatched from then on: it has ended.
        let lifetime = self.spans.get(&endpoint.id).filter(|_| group.has(Signal::ReplicaMs));
        let lifetime =
            lifetime.map(|span| if endpoint.is_live() { TimeRange { to: self.now, ..*span } } else { *span });
        let of_cell = |(index, cell): (usize, &Cell)| {
            let figures = Figures::of_step(group, index);
            lifetime.map_or(figures, |lifetime| figures.with_unwatched(cell.range, lifetime))
        };
        self.cells.iter().enumerate().map(of_cell).collect()
    }

    /// The totals of each cell.
    async fn clients(&self, endpoint: &EndpointReader) -> ServiceResult<Vec<ClientTotals>> {
        let GatewayTotals { gateways, by_endpoint } = &self.gateway_totals;
        let own = match gateways.contains(&endpoint.id) {
            true => Vec::new(),
            false => endpoint.app().store.client_totals(endpoint.id, &self.cells).await?,
        };
        let mut cells = vec![ClientTotals::default(); self.cells.len()];
        for row in own.iter().chain(by_endpoint.get(&endpoint.id).into_iter().flatten()) {
            let is_by_team = self.by == By::Team && row.source == TotalsSource::Gateway;
            let client = if is_by_team { Label::from(gateway_team(&row.client)) } else { row.client.clone() };
            cells[row.cell].add(row.source, &client, row.totals);
        }
        Ok(cells)
    }
}

/// What no model accounts for, such as GPUs that were paid for while no replica ran, is unattributed.
fn by_model(models: &Table, step: usize, whole: &Figures) -> Vec<(RowKey, Figures)> {
    let mut rows = Vec::new();
    for model in &models.groups {
        let figures = Figures { watched_hours: None, ..Figures::of_step(model, step) };
        let key = if model.key.is_empty() {
            RowKey::Unattributed
        } else {
            RowKey::Named(model.key.as_str().into())
        };
        let has_use =
            [figures.requests, figures.tokens(), figures.cost].iter().flatten().any(|amount| *amount > 0.0);
        if has_use || (key != RowKey::Unattributed && figures != Figures::default()) {
            rows.push((key, figures));
        }
    }
    let attributed: f64 = rows.iter().filter_map(|(_, figures)| figures.cost).sum();
    let rest = whole.cost.map(|cost| cost - attributed).filter(|rest| *rest > 1e-9);
    rows.extend(rest.map(|rest| (RowKey::Unattributed, Figures { cost: Some(rest), ..Figures::default() })));
    rows
}

impl Service {
    /// The time from each endpoint's oldest data to its newest. One with no data is left out.
    pub(super) async fn stored_spans(
        &self,
        endpoints: &[EndpointReader],
    ) -> ServiceResult<HashMap<EndpointId, TimeRange>> {
        let mut stored = if self.app.remote { HashMap::new() } else { self.app.store.stored_spans().await? };
        let mut spans = HashMap::new();
        for endpoint in endpoints {
            let span = match self.app.remote {
                true => self
                    .app
                    .history
                    .extent(endpoint.id)
                    .await?
                    .map(|extent| TimeRange::new(extent.oldest, extent.newest)),
                false => stored.remove(&endpoint.id),
            };
            spans.extend(span.map(|span| (endpoint.id, span)));
        }
        Ok(spans)
    }
}

impl EndpointReader {
    /// The range's busiest minute, beside the load that one replica has been measured to hold. It is `None`
    /// where there is no such measurement, and where the endpoint ran short of slots or memory in the range.
    async fn peak_load(&self, range: TimeRange) -> ServiceResult<Option<PeakLoad>> {
        let ran_short = |kind| matches!(kind, IncidentKind::Saturation | IncidentKind::KvPressure);
        if range.length() > MAX_PEAK_RANGE
            || self.incidents(range).await?.iter().any(|incident| ran_short(incident.kind))
        {
            return Ok(None);
        }
        let analysed = self.headroom().await?;
        let Some(headroom) = analysed.headroom.filter(|_| analysed.period.overlaps(range)) else {
            return Ok(None);
        };
        let signals = [Signal::RequestsArrived, Signal::RequestsCompleted, Signal::Replicas];
        let table = self.table(&Query::new(range, Millis::MINUTE), &signals).await?;
        let Some(whole) = table.groups.first() else { return Ok(None) };
        let steps = |signal| whole.raw(signal).iter().flatten();
        let counts = steps(Signal::RequestsArrived)
            .chain(steps(Signal::RequestsCompleted))
            .filter_map(Value::as_counter);
        // A minute that holds only a scrape or two says little about a rate.
        let rates = counts
            .filter(|count| count.covered >= Millis::seconds(30))
            .filter_map(|count| count.per_second());
        let peak = rates.reduce(f64::max);
        let replicas =
            whole.raw_overall(Signal::Replicas).and_then(Value::as_gauge).map(|replicas| replicas.mean());
        let has_same_size =
            replicas.is_some_and(|mean| (mean - headroom.replicas).abs() <= 0.05 * headroom.replicas);
        Ok(headroom.holds_per_s.zip(peak).filter(|_| has_same_size).map(|(holds, peak_per_s)| PeakLoad {
            limit_per_replica_per_s: holds / headroom.replicas,
            peak_per_s,
            replicas: headroom.replicas as u32,
        }))
    }
}
