//! Any other OpenAI-compatible server, such as LM Studio. It is accepted only behind a tap, which
//! measures everything. A scrape asks only whether it is up.

use super::ollama::MEASURED_BY_TAP;
use crate::dialect::table::Dialect;
use crate::dialect::{EngineState, ExtraRoute, Profile, Purpose};

/// The scraper gives this path to an answer from `/v1/models` that stands in for the metrics. Engines
/// that have metrics answer on that route too, and must not be taken for this dialect.
pub const ANSWERED_WITHOUT_METRICS: &str = "/v1/models (in place of metrics)";

pub static DIALECT: Dialect = Dialect {
    name: "openai",
    title: "OpenAI-compatible",
    prefixes: &[],
    hints: &[(
        MEASURED_BY_TAP,
        "This server exports no metrics. The tap measures this once requests pass through it",
    )],
    profile: Profile { extra_routes: &[IS_UP], ..Profile::GENERIC },
    ..Dialect::ENGINE
};

const IS_UP: ExtraRoute = ExtraRoute {
    paths: &[ANSWERED_WITHOUT_METRICS],
    purpose: Purpose::State {
        needs: &["/object"],
        read: |_| Some(EngineState { replaces_metrics: true, ..EngineState::default() }),
    },
    ..ExtraRoute::SETTINGS
};
