//! The latest single requests, numbers only, where the engine reports them.

use crate::chart::Tone;
use crate::dialect::RecentRequest;
use crate::text::{Unit, thousands};
use crate::web::WebResult;
use crate::web::pages::scope::Scope;

const MAX_ROWS: usize = 12;

pub struct Request {
    pub time: String,
    /// In the order of `HEADINGS`.
    pub cells: [String; 6],
    pub outcome: (Tone, String),
}

pub const HEADINGS: [&str; 6] =
    ["Prompt tokens", "Cached", "Output tokens", "First token", "Per token", "End to end"];

/// Those in the range, newest first.
pub async fn recent_requests(scope: &Scope<'_>) -> WebResult<Vec<Request>> {
    let requests = scope.endpoint.recent_requests(&scope.targets(), scope.range()).await?;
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
