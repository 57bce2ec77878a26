//! The front page and Usage, for 500 live endpoints with 30 days of history each.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use inferscope::diagnose::{Measure, Objective};
use inferscope::signal::Millis;
use inferscope::store::{DATABASE_FILE, Open, Store};
use inferscope::usage::{Price, PriceList, Rate};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection, SqliteConnection};

use crate::fleet::Fleet;
use crate::history::{ENDPOINT, Histories, History};
use crate::program::Program;
use crate::report::{Report, median_ms, milliseconds_since};

const ENDPOINTS: usize = 500;
const MAX_PAGE_MS: f64 = 100.0;
/// The rules' first look at every endpoint happens during these scrapes.
const WARM_UP_SCRAPES: usize = 8;

/// Each has a name, an address, and a text that shows that the page is whole.
const PAGES: [(&str, &str, &str); 4] = [
    ("The Endpoints tab", "/", "of 500"),
    ("The front page for 30 days", "/?from=now-30d", "of 500"),
    ("Usage for 30 days", "/usage", "400 others"),
    ("Usage by client for 30 days", "/usage?by=client", "client-4"),
];

/// Copies the only endpoint to the names `0` to `499`, with one day of single scrapes. Every tenth gets five
/// clients. That is far quicker than storing each history through the dialect.
const COPY_ENDPOINT: &str = "
    BEGIN;
    UPDATE endpoints SET name = '0', scrapes_from = (SELECT (max(last_ms) / 3600000 - 24) * 3600000 FROM targets);
    DELETE FROM chunks WHERE width_ms = 0 AND start_ms < (SELECT scrapes_from FROM endpoints);
    WITH RECURSIVE copies (number) AS (SELECT 1 UNION ALL SELECT number + 1 FROM copies WHERE number < 499)
        INSERT INTO endpoints (name, scrapes_from) SELECT number, scrapes_from FROM copies, endpoints;
    INSERT INTO policies (kind, endpoint_id, definition)
        SELECT kind, endpoints.id, definition FROM endpoints, policies WHERE name != '0';
    INSERT INTO targets (endpoint, key, name, origin, facts, first_ms, last_ms, period_ms, folded_ms, packed_ms)
        SELECT endpoints.id, key, targets.name, origin, facts, first_ms, last_ms, period_ms, folded_ms, packed_ms
        FROM endpoints, targets WHERE endpoints.id != endpoint;
    INSERT INTO chunks
        SELECT id, width_ms, start_ms, chunks.first_ms, chunks.last_ms, chunks.period_ms, data
        FROM targets CROSS JOIN chunks WHERE id != target;
    WITH RECURSIVE quarters (start) AS (
            SELECT min(first_ms) / 900000 * 900000 FROM targets
            UNION ALL SELECT start + 900000 FROM quarters WHERE start + 900000 < unixepoch() * 1000),
        clients (number) AS (VALUES (0), (1), (2), (3), (4))
        INSERT INTO request_totals
        SELECT id, start, 'tap', 'client-' || number, '', 100, 0, 0, 0, 20000, 0, 2500
        FROM endpoints CROSS JOIN quarters CROSS JOIN clients WHERE id % 10 = 0;
    COMMIT;";

pub async fn run(report: &mut Report) -> Result<()> {
    // The pages count back from the present, so this history must end now.
    let histories = Histories::new()?;
    let data = histories.folder(History::Month).await?;
    let fleet = Fleet::start(ENDPOINTS).await?;
    make_fleet(&data, &fleet).await?;
    let program = Program::inferscope(&data, &fleet.arguments(1, "5s")).await?;
    fleet.each_scraped(WARM_UP_SCRAPES).await;

    for (name, address, proof) in PAGES {
        let load = async || {
            let page = program.get(address, &[]).await?.text().await?;
            ensure!(page.contains(proof), "{address} lacks {proof:?}");
            anyhow::Ok(())
        };
        let (work, start) = (format!("{name}, with {ENDPOINTS} endpoints"), Instant::now());
        load().await?;
        report.note(
            &format!("{work}: the first request, which reads them all"),
            "ms",
            milliseconds_since(start),
        );
        let later = median_ms(async |_| load().await).await?;
        report.limit(&format!("{work}: later requests"), "ms", later, MAX_PAGE_MS);
    }
    report.note("Peak memory with those four views kept", "MiB", program.peak_mib()?);
    Ok(())
}

/// Gives the history's endpoint a price and an objective, and copies it. Each copy becomes one live replica's past.
async fn make_fleet(data: &Path, fleet: &Fleet) -> Result<()> {
    let store = Store::open(data, Open::Writer).await?;
    let endpoint = store.ensure_endpoint(ENDPOINT).await?.id;
    let prices = PriceList::try_from(vec![Price { from: None, rate: Rate::PerReplicaHour(2.5) }])?;
    store.set_single_policy(endpoint, Some(&prices)).await?;
    let objective = Objective { measure: Measure::Ttft, within: Some(Millis::SECOND), target: 0.95 };
    store.add_policy(endpoint, &objective).await?;
    store.close().await;

    let options = SqliteConnectOptions::new().filename(data.join(DATABASE_FILE));
    let mut connection = SqliteConnection::connect_with(&options).await?;
    sqlx::raw_sql(COPY_ENDPOINT).execute(&mut connection).await?;
    for (endpoint, replica) in fleet.replicas.iter().enumerate() {
        let rename = sqlx::query(
            "UPDATE targets SET name = ?1, key = 'http://' || ?1 || '/metrics'
             WHERE endpoint = (SELECT id FROM endpoints WHERE name = ?2)",
        );
        rename.bind(replica.address.to_string()).bind(endpoint.to_string()).execute(&mut connection).await?;
    }
    Ok(connection.close().await?)
}
