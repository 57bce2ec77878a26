//! Divides an endpoint's use and cost among its clients.
//!
//! For example, a day costs 100, of which 40 is idle. The engine counted 1,000 weighted tokens, and
//! two clients account for 500 and 300 of them. They pay 30 and 18 of the 60 for busy time, 12 is
//! unattributed, and with the 40 for idle time the four rows add up to 100.

use std::collections::BTreeMap;

use super::figures::sum;
use super::{Figures, RowKey};
use crate::requests::{Source, Totals, TotalsSource};
use crate::signal::Label;

/// A gateway, the tap, traces and an engine's own list can all see the same request, so only the first
/// of these that names a client is used. A gateway comes first because the others see it as one client.
const PREFERRED_SOURCES: [TotalsSource; 4] = [
    TotalsSource::Gateway,
    TotalsSource::Records(Source::Tap),
    TotalsSource::Records(Source::Trace),
    TotalsSource::Records(Source::Engine),
];

/// What each source counted for each client of one endpoint, in one day or less.
#[derive(Clone, Debug, Default)]
pub struct ClientTotals(BTreeMap<(TotalsSource, Label), Totals>);

impl ClientTotals {
    pub fn add(&mut self, source: TotalsSource, client: &Label, totals: Totals) {
        let client = match (source, &**client) {
            (TotalsSource::Records(Source::Bench | Source::Probe), "") => source.name().into(),
            (_, "") => return,
            _ => client.clone(),
        };
        *self.0.entry((source, client)).or_default() += totals;
    }

    /// Rows whose costs add up to the endpoint's. `endpoint` holds what its engines counted in that time.
    pub fn divide(&self, endpoint: &Figures) -> Vec<(RowKey, Figures)> {
        let clients: Vec<(&Label, Figures)> =
            self.counted_once().map(|(name, totals)| (name, figures_of(totals))).collect();
        let mut known = Figures::default();
        clients.iter().for_each(|(_, figures)| known += *figures);

        // Clients can account for more than the engine counted, since the two see a request at different
        // moments. They then share the whole cost of busy time, and never more.
        let all_tokens = endpoint.weighted_tokens().max(known.weighted_tokens());
        let busy_cost = endpoint.cost.map(|cost| (cost - endpoint.idle_cost.unwrap_or(0.0)).max(0.0));
        let share_of =
            |figures: &Figures| if all_tokens > 0.0 { figures.weighted_tokens() / all_tokens } else { 0.0 };
        let mut rows: Vec<(RowKey, Figures)> = Vec::new();
        for (name, figures) in clients {
            let figures = Figures { cost: busy_cost.map(|cost| cost * share_of(&figures)), ..figures };
            rows.push((RowKey::Named(name.clone()), figures));
        }

        let rest =
            |of: fn(&Figures) -> Option<f64>| Some((of(endpoint)? - of(&known).unwrap_or(0.0)).max(0.0));
        let unattributed = Figures {
            requests: rest(|figures| figures.requests),
            requests_completed: rest(|figures| figures.requests_completed),
            errors: rest(|figures| figures.errors),
            prompt_tokens: rest(|figures| figures.prompt_tokens),
            cached_tokens: rest(|figures| figures.cached_tokens),
            output_tokens: rest(|figures| figures.output_tokens),
            cost: busy_cost.map(|cost| cost * (1.0 - share_of(&known))),
            ..Figures::default()
        };
        if sum(sum(unattributed.requests, unattributed.tokens()), unattributed.cost).is_some() {
            rows.push((RowKey::Unattributed, unattributed));
        }
        if let Some(idle_cost) = endpoint.idle_cost {
            let (cost, hours) = (Some(idle_cost), endpoint.idle_hours);
            let idle = Figures {
                cost,
                idle_cost: cost,
                replica_hours: hours,
                idle_hours: hours,
                ..Figures::default()
            };
            rows.push((RowKey::Idle, idle));
        }
        rows
    }

    /// Our own load tests and probes go straight to the engine, so they are added to any source.
    fn counted_once(&self) -> impl Iterator<Item = (&Label, &Totals)> {
        let chosen =
            PREFERRED_SOURCES.into_iter().find(|wanted| self.0.keys().any(|(source, _)| source == wanted));
        let is_counted =
            move |source: TotalsSource| Some(source) == chosen || !PREFERRED_SOURCES.contains(&source);
        self.0
            .iter()
            .filter(move |((source, _), _)| is_counted(*source))
            .map(|((_, name), totals)| (name, totals))
    }
}

fn figures_of(totals: &Totals) -> Figures {
    let number = |count: u64| Some(count as f64);
    Figures {
        requests: number(totals.requests),
        requests_completed: number(
            totals.requests.saturating_sub(totals.errors + totals.rejected + totals.cancelled),
        ),
        errors: number(totals.errors),
        prompt_tokens: number(totals.prompt_tokens),
        cached_tokens: number(totals.cached_tokens),
        output_tokens: number(totals.output_tokens),
        ..Figures::default()
    }
}
