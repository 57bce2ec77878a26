//! Reads one endpoint's part of a usage report.

use std::collections::{BTreeMap, HashMap};

use super::gateways::GatewayTotals;
use crate::query::Table;
use crate::requests::TotalsSource;
use crate::service::{EndpointReader, ServiceResult};
use crate::signal::{
    EndpointId, History, Label, Millis, Read, Signal, Split, TimeRange, UnixMs, gateway_team,
};
use crate::store::CellTotals;
use crate::usage::{
    ApiPrices, By, Cell, ClientTotals, EndpointUsage, Figures, KeyTotal, OMISSIONS, PriceList, RowKey, Slot,
};

const NO_COST: &str = "Part of the range has no cost, because it lies before the first price, or because the \
                       price is for a GPU-hour and no GPU was measured.";
const REMOTE_HISTORY: &str = "Replica-hours and cost are measured only where the history is kept in SQLite.";
const UNKNOWN_MODELS: &str = "Some of its clients' use is of models that no one endpoint is known to serve. That use \
                              divides no cost, and is not added to what the engines counted.";

/// What is the same for every endpoint of one report.
pub(super) struct ReportInputs {
    pub by: By,
    pub now: UnixMs,
    pub cells: Vec<Cell>,
    pub spans: HashMap<EndpointId, TimeRange>,
    pub api_prices: BTreeMap<EndpointId, Vec<ApiPrices>>,
    pub prices: BTreeMap<EndpointId, Vec<PriceList>>,
    pub gateway_totals: GatewayTotals,
}

impl ReportInputs {
    pub(super) async fn usage_of(&self, endpoint: &EndpointReader) -> ServiceResult<EndpointUsage> {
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

    /// Reads a table that has one step for each cell.
    async fn table(&self, endpoint: &EndpointReader, by: Option<Split>) -> ServiceResult<Table> {
        let edges: Vec<UnixMs> = self
            .cells
            .iter()
            .map(|cell| cell.range.from)
            .chain(self.cells.last().map(|cell| cell.range.to))
            .collect();
        let read = Read { by, ..Read::new(endpoint.id, edges, Figures::SIGNALS.to_vec()) };
        let frame = endpoint.history().read(&read).await?;
        Ok(Table::from_frame(read.edges, Millis::DAY, frame))
    }

    /// What the endpoint's engines counted in each cell.
    fn whole(&self, endpoint: &EndpointReader, table: &Table) -> Vec<Figures> {
        let Some(group) = table.groups.first() else { return vec![Figures::default(); self.cells.len()] };
        // The time after the last scrape counts as unwatched only while the endpoint is still meant to be scraped.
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
