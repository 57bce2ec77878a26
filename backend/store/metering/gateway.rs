//! Turns a gateway's running totals into additions to the totals by client.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::requests::{Totals, TotalsKey, TotalsSource};
use crate::signal::{EndpointId, GatewayCounter, GatewayMeasure, GatewayReading, Millis, TargetId, UnixMs};
use crate::store::Store;

/// A series that is missing from a scrape is remembered for this long, in case it comes back unchanged.
const REMEMBER_FOR: Millis = Millis::HOUR;
/// A gateway goes on counting while it writes a reply, so a reply can lack a series that is up to this
/// much older than the newest one in it.
const MAX_REPLY_TIME: Millis = Millis::MINUTE;

/// This is stored by the position of its fields, so a change to them makes the next scrape a baseline.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct LastRead {
    total: u64,
    created: Option<UnixMs>,
    missing_since: Option<UnixMs>,
}

/// By the id of the series.
type LastReads = BTreeMap<u64, LastRead>;

impl Store {
    /// A target's first reading is a baseline. A reading that is skipped loses nothing, since the next
    /// one holds its counts too.
    pub(in crate::store) async fn count_gateway_reading(
        &self,
        target: TargetId,
        reading: &GatewayReading,
    ) -> Result<()> {
        // This has a task of its own, since a scrape that is stopped after the commit would lose its counts.
        let (store, reading) = (self.clone(), reading.clone());
        tokio::spawn(async move { store.store_gateway_reading(target, &reading).await }).await?
    }

    async fn store_gateway_reading(&self, target: TargetId, reading: &GatewayReading) -> Result<()> {
        let mut transaction = self.begin_write().await?;
        let query = sqlx::query_as(
            "SELECT endpoint, data FROM targets LEFT JOIN gateway_readings ON target = id WHERE id = ?",
        );
        let found: Option<(i64, Option<Vec<u8>>)> =
            query.bind(target.0).fetch_optional(&mut *transaction).await?;
        let Some((endpoint, stored)) = found else { return Ok(()) };
        let before: Option<LastReads> = stored.and_then(|stored| postcard::from_bytes(&stored).ok());
        let after = remembered(before.as_ref(), reading);
        if before.as_ref() == Some(&after) {
            return Ok(());
        }
        let replace = sqlx::query("REPLACE INTO gateway_readings VALUES (?, ?)");
        replace.bind(target.0).bind(postcard::to_stdvec(&after)?).execute(&mut *transaction).await?;
        transaction.commit().await?;

        let Some(before) = before else { return Ok(()) };
        let newest = before.values().filter_map(|last| last.created).max();
        for counter in &reading.counters {
            let increase = increase_of(counter, before.get(&counter.id), newest);
            if increase > 0 {
                let (client, model) = (counter.client.clone(), counter.model.clone());
                let key = TotalsKey {
                    endpoint: EndpointId(endpoint),
                    quarter: reading.at,
                    source: TotalsSource::Gateway,
                    client,
                    model,
                };
                self.add_request_totals(key, totals_of(counter.measure, increase));
            }
        }
        self.flush_requests().await
    }
}

/// A gateway drops a series that has been quiet, and creates it again from zero on its next use. That says
/// nothing about its other series, so each series is judged alone. `newest` is the latest time of creation
/// that has been read before.
fn increase_of(counter: &GatewayCounter, last: Option<&LastRead>, newest: Option<UnixMs>) -> u64 {
    match (last, counter.created.zip(newest)) {
        (Some(last), _) if last.created.is_some() || last.missing_since.is_none() => {
            counter.total.checked_sub(last.total).unwrap_or(counter.total)
        }
        // The series existed at an earlier scrape and was not in it, so another process has answered.
        (None, Some((created, newest))) if created + MAX_REPLY_TIME < newest => 0,
        _ => counter.total,
    }
}

fn remembered(before: Option<&LastReads>, reading: &GatewayReading) -> LastReads {
    let missing = before.into_iter().flatten().filter_map(|(id, last)| {
        let since = last.missing_since.unwrap_or(reading.at);
        (reading.at - since < REMEMBER_FOR).then_some((*id, LastRead { missing_since: Some(since), ..*last }))
    });
    let present = reading.counters.iter().map(|counter| {
        (counter.id, LastRead { total: counter.total, created: counter.created, missing_since: None })
    });
    // The later of two entries for one series is the one that is kept.
    missing.chain(present).collect()
}

fn totals_of(measure: GatewayMeasure, count: u64) -> Totals {
    const CLIENT_HUNG_UP: u16 = 499;
    let (nothing, requests) = (Totals::default(), Totals { requests: count, ..Totals::default() });
    match measure {
        GatewayMeasure::Requests(CLIENT_HUNG_UP) => Totals { cancelled: count, ..requests },
        GatewayMeasure::Requests(400..500) => Totals { rejected: count, ..requests },
        GatewayMeasure::Requests(500..) => Totals { errors: count, ..requests },
        GatewayMeasure::Requests(_) => requests,
        GatewayMeasure::PromptTokens => Totals { prompt_tokens: count, ..nothing },
        GatewayMeasure::CachedTokens => Totals { cached_tokens: count, ..nothing },
        GatewayMeasure::OutputTokens => Totals { output_tokens: count, ..nothing },
    }
}
