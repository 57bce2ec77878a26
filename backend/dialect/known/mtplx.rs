//! MTPLX. It answers in JSON, which `dialect::mtplx` reads, so it has no table of rules.

use crate::dialect::table::{Dialect, Format};
use crate::dialect::{Profile, mtplx};
use crate::signal::Signal::*;

pub static DIALECT: Dialect = Dialect {
    name: "mtplx",
    title: "MTPLX",
    format: Format::Json { signals: mtplx::signals },
    prefixes: &[],
    hints: &[
        (&[Itl, ItlPerToken], "MTPLX times whole requests; see time per output token"),
        (
            &[Running, Queued, RequestsArrived, MemoryBytes, MemoryUsage],
            "MTPLX reports this on /v1/mtplx/snapshot only",
        ),
    ],
    profile: Profile {
        second_route: Some("/v1/mtplx/snapshot"),
        event_stream: Some("/v1/mtplx/metrics/stream"),
        // Snapshots are polled anyway, so the stream is asked for as few as the server allows.
        event_stream_query: &[("snapshot_interval_ms", "5000")],
        ..Profile::GENERIC
    },
    ..Dialect::ENGINE
};
