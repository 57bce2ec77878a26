//! What one replica reported in one step.

use super::series::Series;
use crate::query::Group;
use crate::signal::{Failure, GaugeStats, Histogram, Millis, Signal};

/// If a step has failures of several kinds, the first of these is its failure.
const FAILURES: [Failure; 6] =
    [Failure::Dns, Failure::Connection, Failure::Tls, Failure::ServerError, Failure::Timeout, Failure::Setup];

/// Counts are increases. `None` means "not measured", which no rule takes for zero.
#[derive(Clone, Debug)]
pub struct Reading<'a> {
    pub scrapes: u64,
    pub answered: u64,
    /// The scrape period.
    pub period: Millis,
    pub failure: Option<Failure>,
    /// The time that the step's increases cover.
    pub covered: Option<Millis>,
    pub restarts: f64,
    pub mixed: bool,
    pub asleep: bool,
    /// How many probes in a row it has failed.
    pub probe_failures: Option<GaugeStats>,

    pub running: Option<GaugeStats>,
    pub queued: Option<GaugeStats>,
    pub deferred: Option<GaugeStats>,
    /// The usage of the fullest data-parallel rank, since that is where requests lack room.
    pub kv_usage: Option<GaugeStats>,
    pub kv_usage_of_all_ranks: Option<GaugeStats>,
    /// This is empty unless the replica has several data-parallel ranks.
    pub ranks: Vec<RankReading<'a>>,
    pub kv_capacity: Option<f64>,
    pub preemptions: Option<f64>,

    pub arrived: Option<f64>,
    pub completed: Option<f64>,
    /// The calls that the HTTP server answered with 2xx, even if their client hung up.
    pub replies_ended: Option<f64>,
    pub server_errors: Option<f64>,
    /// The server errors that were refusals for overload.
    pub refused: Option<f64>,
    pub client_errors: Option<f64>,
    pub errors_among_completed: Option<f64>,
    pub finished_in_error: Option<f64>,

    pub progress: Option<f64>,
    pub prompt_tokens: Option<f64>,
    pub cached_tokens: Option<f64>,
    pub prefill_tokens: Option<f64>,
    pub output_tokens: Option<f64>,
    pub prompt_lengths: Option<&'a Histogram>,
    pub uncached_lengths: Option<&'a Histogram>,
    pub first_token_times: Option<&'a Histogram>,
    pub prefill_times: Option<&'a Histogram>,
    pub decode_times: Option<&'a Histogram>,
    pub queue_times: Option<&'a Histogram>,
    /// The times between a request's tokens, in whichever form the engine gives them.
    pub token_times: Option<&'a Histogram>,

    pub drafts: Option<f64>,
    pub accepted_tokens: Option<f64>,
    pub reported_accepted_per_step: Option<f64>,

    pub model_gpu_bytes: Option<f64>,
    /// The loaded model with the largest share outside GPU memory, and that share.
    pub most_offloaded: Option<(&'a str, f64)>,
}

/// One data-parallel rank's means.
#[derive(Clone, Copy, Debug)]
pub struct RankReading<'a> {
    pub name: &'a str,
    pub running: f64,
    pub queued: f64,
    pub kv_usage: Option<f64>,
}

impl<'a> Reading<'a> {
    pub const SIGNALS: &'static [Signal] = &[
        Signal::Up,
        Signal::FailedScrapes,
        Signal::Restarts,
        Signal::MixedReplicas,
        Signal::Asleep,
        Signal::ProbeFailures,
        Signal::Running,
        Signal::Queued,
        Signal::QueuedDeferred,
        Signal::KvCacheUsage,
        Signal::FullestRankKvCacheUsage,
        Signal::RankRunning,
        Signal::RankQueued,
        Signal::RankKvCacheUsage,
        Signal::RepliesEnded,
        Signal::Ttft,
        Signal::KvCacheCapacityTokens,
        Signal::Preemptions,
        Signal::RequestsArrived,
        Signal::RequestsCompleted,
        Signal::Requests5xx,
        Signal::RequestsRefused,
        Signal::Requests4xx,
        Signal::ErrorsAmongCompleted,
        Signal::FinishReasons,
        Signal::Progress,
        Signal::PromptTokens,
        Signal::CachedTokens,
        Signal::PrefillTokens,
        Signal::OutputTokens,
        Signal::PromptLength,
        Signal::UncachedPromptLength,
        Signal::PrefillTime,
        Signal::DecodeTime,
        Signal::QueueTime,
        Signal::Itl,
        Signal::ItlPerToken,
        Signal::Tpot,
        Signal::SpecDrafts,
        Signal::SpecAcceptedTokens,
        Signal::ReportedSpecAcceptedPerStep,
        Signal::ModelGpuMemoryBytes,
        Signal::ModelCpuShare,
    ];

    /// Gives a replica's reading for a step, or `None` where it has no data.
    pub fn reader(group: &'a Group) -> impl Fn(usize) -> Option<Self> {
        let mut found = [Series::of(group, Signal::Up); Signal::ALL.len()];
        Self::SIGNALS.iter().for_each(|signal| found[*signal as usize] = Series::of(group, *signal));
        let failures = FAILURES.map(|failure| Series::named(group, Signal::FailedScrapes, failure.name()));
        let finished_in_error = Series::named(group, Signal::FinishReasons, "error");
        let period =
            group.period(Signal::Up).max(group.period(Signal::RequestsCompleted)).unwrap_or_default();
        let of_rank = |name| {
            let signals = [Signal::RankRunning, Signal::RankQueued, Signal::RankKvCacheUsage];
            (name, signals.map(|signal| Series::named(group, signal, name)))
        };
        let ranks: Vec<(&'a str, _)> =
            group.parts(Signal::RankQueued).map(|(name, _)| of_rank(&**name)).collect();
        let models = group.parts(Signal::ModelCpuShare).map(|(name, _)| &**name);
        let cpu_shares: Vec<(&'a str, _)> =
            models.map(|name| (name, Series::named(group, Signal::ModelCpuShare, name))).collect();
        move |step| {
            let series = |signal: Signal| found[signal as usize];
            let increase = |signal| series(signal).increase(step);
            let level = |signal| series(signal).level(step);
            let (scrapes, answered) = match level(Signal::Up) {
                Some(up) => (up.readings, up.sum.round() as u64),
                // A platform's minute has its own timestamp, and so may fall between our scrapes.
                None => increase(Signal::RequestsCompleted).map(|_| (0, 0))?,
            };
            let failed = |index: &usize| failures[*index].increase(step).is_some_and(|count| count > 0.0);
            Some(Self {
                scrapes,
                answered,
                period,
                failure: (0..FAILURES.len()).find(failed).map(|index| FAILURES[index]),
                covered: series(Signal::RequestsCompleted).count(step).map(|count| count.covered),
                restarts: increase(Signal::Restarts).unwrap_or(0.0),
                mixed: level(Signal::MixedReplicas).is_some_and(|mixed| mixed.highest > 0.0),
                asleep: level(Signal::Asleep).is_some_and(|asleep| asleep.highest > 0.0),
                probe_failures: level(Signal::ProbeFailures),
                running: level(Signal::Running),
                queued: level(Signal::Queued),
                deferred: level(Signal::QueuedDeferred),
                kv_usage: level(Signal::FullestRankKvCacheUsage).or(level(Signal::KvCacheUsage)),
                kv_usage_of_all_ranks: level(Signal::KvCacheUsage),
                ranks: (ranks.iter())
                    .filter_map(|&(name, [running, queued, kv_usage])| {
                        let (running, queued) = running.mean(step).zip(queued.mean(step))?;
                        Some(RankReading { name, running, queued, kv_usage: kv_usage.mean(step) })
                    })
                    .collect(),
                kv_capacity: series(Signal::KvCacheCapacityTokens).mean(step),
                preemptions: increase(Signal::Preemptions),
                arrived: increase(Signal::RequestsArrived),
                completed: increase(Signal::RequestsCompleted),
                replies_ended: increase(Signal::RepliesEnded),
                server_errors: increase(Signal::Requests5xx),
                refused: increase(Signal::RequestsRefused),
                client_errors: increase(Signal::Requests4xx),
                errors_among_completed: increase(Signal::ErrorsAmongCompleted),
                finished_in_error: finished_in_error.increase(step),
                progress: increase(Signal::Progress),
                prompt_tokens: increase(Signal::PromptTokens),
                cached_tokens: increase(Signal::CachedTokens),
                prefill_tokens: increase(Signal::PrefillTokens),
                output_tokens: increase(Signal::OutputTokens),
                prompt_lengths: series(Signal::PromptLength).distribution(step),
                uncached_lengths: series(Signal::UncachedPromptLength).distribution(step),
                first_token_times: series(Signal::Ttft).distribution(step),
                prefill_times: series(Signal::PrefillTime).distribution(step),
                decode_times: series(Signal::DecodeTime).distribution(step),
                queue_times: series(Signal::QueueTime).distribution(step),
                token_times: [Signal::Itl, Signal::ItlPerToken, Signal::Tpot]
                    .into_iter()
                    .find_map(|signal| series(signal).distribution(step)),
                drafts: increase(Signal::SpecDrafts),
                model_gpu_bytes: series(Signal::ModelGpuMemoryBytes).mean(step),
                most_offloaded: (cpu_shares.iter())
                    .filter_map(|&(name, shares)| Some((name, shares.level(step)?.highest)))
                    .max_by(|one, other| one.1.total_cmp(&other.1)),
                accepted_tokens: increase(Signal::SpecAcceptedTokens),
                reported_accepted_per_step: series(Signal::ReportedSpecAcceptedPerStep).mean(step),
            })
        }
    }

    pub fn has_numbers(&self) -> bool {
        self.answered > 0 || self.completed.is_some()
    }

    /// Returns the running and queued requests together. `pick` chooses a figure of each gauge.
    pub fn in_flight(&self, pick: impl Fn(&GaugeStats) -> f64) -> Option<f64> {
        [self.running, self.queued].iter().flatten().map(pick).reduce(|sum, gauge| sum + gauge)
    }

    /// Returns the mean number of requests that wait for capacity, and not for an adapter or a remote cache.
    pub fn waiting(&self) -> Option<f64> {
        let deferred = self.deferred.map_or(0.0, |deferred| deferred.mean());
        self.queued.map(|queued| (queued.mean() - deferred).max(0.0))
    }

    /// Returns the number of requests that ended. llama.cpp counts none, but adds a request's output when it ends, which
    /// shows at least one.
    pub fn finished(&self) -> f64 {
        self.completed.or(self.replies_ended).unwrap_or(f64::from(self.output_tokens > Some(0.0)))
    }

    /// Says whether any counter of work rose. Returns `None` if none was measured.
    pub fn worked(&self) -> Option<bool> {
        let counters =
            [self.progress, self.output_tokens, self.prompt_tokens, self.prefill_tokens, self.completed];
        // These can prove work, but they stay still during much of it, so they cannot disprove it.
        let timed =
            [self.token_times, self.first_token_times].into_iter().flatten().any(|times| times.count() > 0);
        let other_sign = (timed || self.drafts > Some(0.0)).then_some(1.0);
        counters.into_iter().chain([other_sign]).flatten().reduce(f64::max).map(|most| most > 0.0)
    }
}
