//! Names what limits a replica whose requests queue. Incidents and load tests both use this.
//!
//! A limit is named only if there is evidence for it. It is never reached by ruling out the others.

use super::Tense;
use crate::dialect::Remedies;
use crate::text;

/// At this mean usage, the KV cache has no room to spare.
const FULL_KV_USAGE: f64 = 0.9;
/// Below this mean usage, the KV cache has room for more slots.
const FREE_KV_USAGE: f64 = 0.8;
/// Steps with this many tokens on average are near an engine's usual budget of 2,048 or above it, and a
/// larger step is no more efficient. At a few hundred tokens, a fast GPU still gains much from more slots.
const FULL_STEP_TOKENS: f64 = 1500.0;
/// If steps take this many times as long as in a small batch, twice the slots add at most a quarter
/// to the throughput.
pub(super) const COMPUTE_BOUND_SLOWDOWN: f64 = 2.5;
/// In a smaller batch than this, slow steps show the prompts of new requests and not the batch's size.
pub(super) const MIN_LARGE_BATCH: f64 = 8.0;
/// A large batch whose steps take longer than this may be limited by compute, whatever the hardware.
const SLOW_STEP_S: f64 = 0.2;
/// The slots are the limit if this share of them is in use on average.
const BUSY_SLOTS_SHARE: f64 = 0.8;
/// This many running requests vary little whatever limits them, so their ceiling needs a higher share.
const MANY_SLOTS: f64 = 32.0;
const BUSY_SHARE_OF_MANY_SLOTS: f64 = 0.95;
/// The slots are also the limit if this share of the readings finds all of them in use.
const READINGS_AT_MAX_SHARE: f64 = 0.4;

/// One replica's figures over a span in which requests queued. `None` means "not measured".
#[derive(Clone, Copy, Debug, Default)]
pub struct SpanFigures {
    pub running_mean: Option<f64>,
    pub running_max: Option<f64>,
    /// The share of the readings in which `running_max` requests were running.
    pub share_at_max: Option<f64>,
    /// The mean number of requests in prefill or decode, from the requests' own timings. Engines set the
    /// running gauge after finished requests have left, so with short answers it reads less than this.
    pub in_service: Option<f64>,
    /// The mean usage.
    pub kv_cache_usage: Option<f64>,
    pub preemptions: Option<f64>,
    /// Computed prompt tokens and output tokens together, on each data-parallel rank.
    pub tokens_per_s: Option<f64>,
    /// The mean time between two tokens of one request, which is the length of an engine step.
    pub time_per_token_s: Option<f64>,
    /// The same, measured when at most a quarter as many requests were running.
    pub light_load_time_per_token_s: Option<f64>,
}

impl SpanFigures {
    /// Returns the number of slots, if the running requests keep returning to one ceiling.
    pub fn slots(&self) -> Option<f64> {
        let in_service = self.in_service.unwrap_or(0.0);
        let ceiling = self.running_max?.max(in_service.round());
        let busy_share = if ceiling >= MANY_SLOTS { BUSY_SHARE_OF_MANY_SLOTS } else { BUSY_SLOTS_SHARE };
        let is_reached = self.running_mean?.max(in_service) >= busy_share * ceiling
            || self.share_at_max >= Some(READINGS_AT_MAX_SHARE);
        (ceiling >= 1.0 && is_reached).then_some(ceiling)
    }

    fn lacks_memory(&self) -> bool {
        let Some(usage) = self.kv_cache_usage else { return self.preemptions > Some(0.0) };
        let one_more_request = usage / self.running_mean.unwrap_or(f64::INFINITY).max(1.0);
        let is_preempting = self.preemptions > Some(0.0) && usage >= 0.5;
        usage >= FULL_KV_USAGE || usage + one_more_request >= 1.0 || is_preempting
    }

    fn has_large_batch(&self) -> bool {
        self.running_mean >= Some(MIN_LARGE_BATCH)
    }

    /// Says whether the batch has made a token take much longer than under light load.
    fn is_slowed_by_batch(&self) -> bool {
        let times = self.time_per_token_s.zip(self.light_load_time_per_token_s);
        self.has_large_batch() && times.is_some_and(|(now, light)| now >= COMPUTE_BOUND_SLOWDOWN * light)
    }

    fn has_full_steps(&self) -> bool {
        self.tokens_per_s
            .zip(self.time_per_token_s)
            .is_some_and(|(rate, step)| rate * step >= FULL_STEP_TOKENS)
    }

    /// Says whether more slots might not help, with nothing to compare the speed to.
    fn may_lack_compute(&self) -> bool {
        self.light_load_time_per_token_s.is_none()
            && self.has_large_batch()
            && self.time_per_token_s >= Some(SLOW_STEP_S)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The engine's limit on concurrent requests.
    Slots,
    /// The size of the KV cache.
    Memory,
    /// The speed of the hardware.
    Compute,
    /// The figures show none of the others.
    Unknown,
}

impl Limit {
    pub fn of(figures: &SpanFigures) -> Self {
        let has_free_memory = figures.kv_cache_usage.is_none_or(|usage| usage < FREE_KV_USAGE);
        if figures.lacks_memory() {
            Self::Memory
        } else if figures.is_slowed_by_batch() || figures.has_full_steps() {
            Self::Compute
        } else if figures.slots().is_some() && has_free_memory && !figures.may_lack_compute() {
            Self::Slots
        } else {
            Self::Unknown
        }
    }

    /// Works like `of`, for an engine that may show how many slots it has. Running requests can level off
    /// below that number for other reasons, and more slots would then change nothing.
    pub fn with_configured_slots(figures: &SpanFigures, configured: Option<u32>) -> Self {
        let are_unused = |(seen, configured): (f64, u32)| seen < BUSY_SLOTS_SHARE * f64::from(configured);
        match Self::of(figures) {
            Self::Slots if figures.slots().zip(configured).is_some_and(are_unused) => Self::Unknown,
            limit => limit,
        }
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Slots => "slots",
            Self::Memory => "memory",
            Self::Compute => "compute",
            Self::Unknown => "unknown",
        }
    }

    /// Gives the evidence as a clause, such as "all 32 slots are busy and the KV cache is 40% full".
    pub fn explain(self, figures: &SpanFigures, tense: Tense) -> String {
        let (is, are) = (tense.pick("is", "was"), tense.pick("are", "were"));
        let cache =
            figures.kv_cache_usage.map(|usage| format!("the KV cache {is} {} full", text::percent(usage)));
        let and_cache = cache.as_ref().map(|cache| format!(" and {cache}")).unwrap_or_default();
        let running = figures.running_mean.map(|mean| format!("{} running", text::count(mean, "request")));
        let with_running = running.as_ref().map(|running| format!(", with {running}")).unwrap_or_default();
        match (self, figures.slots()) {
            (Self::Slots, Some(1.0)) => format!("the only slot {is} busy{and_cache}"),
            (Self::Slots, Some(slots)) => format!("all {} slots {are} busy{and_cache}", text::number(slots)),
            (Self::Memory, _) => match cache {
                Some(cache) if figures.preemptions > Some(0.0) => {
                    format!("requests {are} preempted for lack of room, and {cache} on average{with_running}")
                }
                Some(cache) => {
                    format!("{cache}{with_running}, which {} no room for more", tense.pick("leaves", "left"))
                }
                None => format!("requests {are} preempted for lack of KV cache"),
            },
            (Self::Compute, _) => {
                let takes = tense.pick("takes", "took");
                let step = text::seconds(figures.time_per_token_s.unwrap_or_default());
                let reason = match figures.is_slowed_by_batch() {
                    true => "much longer than under light load".to_owned(),
                    false => format!("because every step {is} full of tokens to compute"),
                };
                format!("the hardware {is} at its limit{with_running}: each token {takes} {step}, {reason}")
            }
            (Self::Slots | Self::Unknown, _) => {
                let seen: Vec<String> = running
                    .map(|running| format!("there {are} {running}"))
                    .into_iter()
                    .chain(cache)
                    .collect();
                let colon = if seen.is_empty() { "" } else { ": " };
                format!("the figures do not show what the limit {is}{colon}{}", seen.join(" and "))
            }
        }
    }

    /// Says what to change, in the flags of the engine that `remedies` belongs to.
    pub fn remedy(self, remedies: &Remedies) -> &'static str {
        match self {
            Self::Slots => remedies.slots_full,
            Self::Memory => remedies.kv_cache_full,
            Self::Compute => {
                "Add replicas, or use faster hardware. More slots would add little, and slow each request."
            }
            Self::Unknown => {
                "Add replicas, which helps whatever the limit is. To find the limit, run a load test with \
                 `inferscope bench`."
            }
        }
    }
}
