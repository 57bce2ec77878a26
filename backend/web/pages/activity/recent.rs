//! The latest single requests, numbers only, where the engine reports them.

use anyhow::Result;

use crate::chart::Tone;
use crate::dialect::{self, RecentRequest};
use crate::signal::Signal;
use crate::store::TargetInfo;
use crate::text::{Unit, thousands};
use crate::web::pages::scope::Scope;

const MAX_ROWS: usize = 12;
/// Each costs a read of its checkpoint.
const MAX_REPLICAS: usize = 8;

pub struct Request {
    pub time: String,
    /// In the order of `HEADINGS`.
    pub cells: [String; 6],
    pub outcome: (Tone, String),
}

pub const HEADINGS: [&str; 6] =
    ["Prompt tokens", "Cached", "Output tokens", "First token", "Per token", "End to end"];

/// Those in the range, newest first.
pub async fn recent_requests(scope: &Scope<'_>) -> Result<Vec<Request>> {
    let mut requests = Vec::new();
    // Only a source that lists single requests can leave some of them untimed.
    let lists_requests = |target: &&TargetInfo| target.facts.signals.contains(&Signal::UntimedRequests);
    for target in scope.targets().into_iter().filter(lists_requests).take(MAX_REPLICAS) {
        let checkpoint = scope.app.store.checkpoint(target.id).await?.unwrap_or_default();
        requests.extend(dialect::recent_requests(&checkpoint));
    }
    requests.retain(|request| scope.range().contains(request.at));
    requests.sort_by_key(|request| std::cmp::Reverse(request.at));
    Ok(requests.iter().take(MAX_ROWS).map(|request| Request::new(scope, request)).collect())
}

impl Request {
    fn new(scope: &Scope<'_>, request: &RecentRequest) -> Self {
        let tokens = |count: Option<u64>| count.map_or("–".to_owned(), thousands);
        let seconds = |time| Unit::Seconds.format_or_dash(time);
        Self {
            time: scope.shell.time(request.at),
            cells: [
                tokens(request.prompt_tokens),
                tokens(request.cached_tokens),
                tokens(request.output_tokens),
                seconds(request.ttft_s),
                seconds(request.tpot_s),
                seconds(request.e2e_s),
            ],
            outcome: match request.error_status {
                Some(status) => (Tone::Bad, format!("Error {status}")),
                None if request.cancelled => (Tone::Plain, "Cancelled".to_owned()),
                None => (Tone::Good, "Completed".to_owned()),
            },
        }
    }
}
