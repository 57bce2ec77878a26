//! Reads what each endpoint has done in the last few minutes.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::PresentFigures;
use crate::chart::column;
use crate::service::fleet_cache::{Fleet, FleetQuestion, read_each};
use crate::service::recent_activity::STATUS_SIGNALS;
use crate::service::snapshot::EndpointSnapshot;
use crate::service::{EndpointReader, Service, ServiceResult};
use crate::signal::{Signal, UnixMs};

/// The recent activity covers a quarter of an hour.
const RECENT_STEPS: usize = 30;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PresentQuestion;

pub(super) struct Present {
    pub snapshot: EndpointSnapshot,
    pub figures: PresentFigures,
}

impl FleetQuestion for PresentQuestion {
    type Shared = ();
    type Each = Present;

    const REFRESH_EVERY: Duration = Duration::from_secs(60);

    fn read<'a>(
        &'a self,
        _: &'a Service,
        endpoints: &'a [EndpointReader],
    ) -> BoxFuture<'a, ServiceResult<Fleet<(), Self::Each>>> {
        Box::pin(async move {
            let now = UnixMs::now();
            Ok(Fleet {
                as_of: now,
                shared: (),
                endpoints: read_each(endpoints, |endpoint| read_present(endpoint, now)).await?,
            })
        })
    }
}

async fn read_present(endpoint: &EndpointReader, now: UnixMs) -> ServiceResult<Present> {
    let signals = [&STATUS_SIGNALS[..], &[Signal::Ttft, Signal::ReportedOutputTokensPerS]].concat();
    let mut snapshot = endpoint.snapshot_with(Vec::new(), now, RECENT_STEPS, &signals).await?;
    if !endpoint.service.is_server {
        snapshot.health = endpoint.stored_health(&snapshot.targets, now).await?;
    }
    let lately = snapshot.recent.last_five_minutes();
    let of = |name| lately.overall(&column(name));
    let figures = PresentFigures {
        requests_per_s: of("qps"),
        output_tokens_per_s: of("output_tokens_per_s"),
        ttft_p95_s: of("ttft_p95_s"),
        ttft_count: of("ttft_count"),
        queued: of("queued"),
    };
    Ok(Present { snapshot, figures })
}
