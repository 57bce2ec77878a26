//! Counts each request once where it passes through several replicas. No I/O.
//!
//! Each function corrects a group in which all replicas were simply added, using groups that were
//! read from some of them. For example, a prefill server computes a prompt of 1,000 tokens in 0.9 s,
//! and a decode server receives it and gives the first token 0.04 s later. Added, that is 2 requests,
//! 2,000 prompt tokens of which 1,000 were cached, and a mean of 0.47 s. Corrected, it is 1 request,
//! 1,000 prompt tokens of which none were cached, and 0.94 s.

use std::ops::Range;

use crate::signal::Signal::{self, *};
use crate::signal::{Across, Bucket, CounterDelta, GaugeStats, Group, Histogram, Label, Value};

/// A prefill server reports these too, but only the server that ends a request has it whole.
const FROM_DECODE: &[Signal] = &[
    RequestsArrived,
    RequestsCompleted,
    RequestsCancelled,
    RepliesEnded,
    FinishReasons,
    PromptTokens,
    PromptLength,
    OutputTokens,
    OutputLength,
    Itl,
    ItlPerToken,
    Tpot,
    DecodeTime,
];
/// A decode server reports each transfer as a hit in external storage.
const FROM_PREFILL: &[Signal] = &[UncachedPromptLength, CachedTokensStorage];
/// A request spends some of each of these times on the prefill server, and the rest on the decode server.
pub const SPLIT_TIMES: &[Signal] = &[Ttft, E2e, QueueTime, PrefillTime];
/// SGLang sends a request to a server of each role at once, so both usually count its failure.
pub const SHARED_FAILURES: &[Signal] = &[Requests4xx, Requests5xx, KvTransfersFailed];
const FOR_CACHE_HITS: &[Signal] = &[PromptTokens, PrefillTokens, CachedTokens, CachedTokensDevice];

/// Each signal of a target that holds several roles, with the signal that it is for one role.
pub const LOAD_OF_ROLES: [(Signal, Signal); 3] =
    [(RoleRunning, Running), (RoleQueued, Queued), (RoleKvCacheUsage, KvCacheUsage)];

/// The signals that `join_prefill_and_decode` needs from each side to correct the `wanted` ones.
pub fn signals_for_joining(wanted: &[Signal]) -> Vec<Signal> {
    let corrected = [FROM_DECODE, FROM_PREFILL, SPLIT_TIMES].concat();
    let mut signals: Vec<_> = corrected.into_iter().filter(|signal| wanted.contains(signal)).collect();
    if wanted.contains(&CachedTokens) || wanted.contains(&CachedTokensDevice) {
        signals.extend(FOR_CACHE_HITS);
    }
    if wanted.contains(&RequestsArrived) {
        signals.push(Requests5xx);
    }
    signals.sort_unstable();
    signals.dedup();
    signals
}

/// `decode` holds every replica that is not a prefill server.
pub fn join_prefill_and_decode(whole: &mut Group, prefill: &Group, decode: &Group) {
    let has = |group: &Group, signal| group.series.keys().any(|(held, _)| *held == signal);
    for signal in FROM_DECODE.iter().filter(|signal| has(decode, **signal)) {
        replace(whole, *signal, decode);
    }
    for signal in FROM_PREFILL.iter().filter(|signal| has(prefill, **signal)) {
        replace(whole, *signal, prefill);
    }
    for signal in SPLIT_TIMES {
        if let Some(steps) = whole.series.get_mut(&key(*signal)).filter(|_| has(decode, *signal)) {
            *steps = add_means(steps_of(prefill, *signal), steps_of(decode, *signal));
        }
    }
    // A request that a prefill server refuses or fails never reaches a decode server.
    for (step, arrived) in counters_mut(whole, RequestsArrived).filter(|_| has(decode, RequestsArrived)) {
        arrived.increase += increase(prefill, Requests5xx, step).unwrap_or_default();
    }
    if has(decode, PromptTokens) {
        let hits = cache_hits(prefill, decode);
        let hits_in = |step: usize| hits.get(step).copied().unwrap_or_default();
        counters_mut(whole, CachedTokens).for_each(|(step, cached)| cached.increase = hits_in(step));
        counters_mut(whole, CachedTokensDevice)
            .for_each(|(step, cached)| cached.increase = cached.increase.min(hits_in(step)));
    }
}

/// Counts the failures of whichever side has had more. The sides count one failure at different moments,
/// so their running totals are compared, and not their single steps.
pub fn count_failures_once(whole: &mut Group, prefill: &Group, decode: &Group) {
    for signal in SHARED_FAILURES.iter().copied() {
        let (mut on_prefill, mut on_decode) = (0.0_f64, 0.0_f64);
        for (step, failures) in counters_mut(whole, signal) {
            on_prefill += increase(prefill, signal, step).unwrap_or_default();
            on_decode += increase(decode, signal, step).unwrap_or_default();
            let on_both = on_prefill.min(on_decode);
            failures.increase = (failures.increase - on_both).max(0.0);
            on_prefill -= on_both;
            on_decode -= on_both;
        }
    }
}

/// The prompt tokens that neither side computed, in each step.
///
/// The prefill servers' hits count in full. The decode servers' own hits count only as far as they
/// explain prompts that no prefill server saw, since a router may skip prefill for a cached prompt.
fn cache_hits(prefill: &Group, decode: &Group) -> Vec<f64> {
    let steps = steps_of(prefill, CachedTokens).len().max(steps_of(decode, PromptTokens).len());
    // The two sides count one prompt at different moments, so a surplus is taken from later steps.
    let mut unexplained = 0.0;
    let in_step = |step| {
        let count = |group, signal| increase(group, signal, step).unwrap_or_default();
        unexplained +=
            count(decode, PromptTokens) - count(decode, PrefillTokens) - count(prefill, PromptTokens);
        let own_hits =
            increase(decode, CachedTokensDevice, step).unwrap_or_else(|| count(decode, CachedTokens));
        let without_prefill = unexplained.min(own_hits).max(0.0);
        unexplained = (unexplained - without_prefill).min(0.0);
        count(prefill, CachedTokens) + without_prefill
    };
    (0..steps).map(in_step).collect()
}

/// Gives each request that ended on a decode server the mean time that prefill servers spent on one.
/// Percentiles cannot be added, so only the mean is known while there are prefill servers.
fn add_means(prefill: &[Option<Value>], decode: &[Option<Value>]) -> Vec<Option<Value>> {
    let Some((first, last)) =
        prefill.iter().position(Option::is_some).zip(prefill.iter().rposition(Option::is_some))
    else {
        return decode.to_vec();
    };
    // These requests have left a prefill server, and have not yet ended on a decode server.
    let (mut pending_requests, mut pending_seconds) = (0.0, 0.0);
    let mut joined = Vec::with_capacity(decode.len());
    for (step, (prefill, decode)) in prefill.iter().zip(decode).enumerate() {
        if let Some(times) = prefill.as_ref().and_then(Value::as_histogram) {
            pending_requests += times.count() as f64;
            pending_seconds += times.sum.unwrap_or(f64::NAN);
        }
        let is_split = (first.saturating_sub(1)..=last + 1).contains(&step);
        let Some(times) =
            decode.as_ref().and_then(Value::as_histogram).filter(|times| is_split && times.count() > 0)
        else {
            joined.push(decode.clone());
            continue;
        };
        let count = times.count();
        let ended_share = (count as f64 / pending_requests).min(1.0);
        let sum = times.sum.map(|sum| sum + pending_seconds * ended_share).filter(|sum| sum.is_finite());
        pending_requests *= 1.0 - ended_share;
        pending_seconds = if pending_requests > 0.0 { pending_seconds * (1.0 - ended_share) } else { 0.0 };
        joined.push(Some(Value::Histogram(Histogram {
            buckets: vec![Bucket { low: 0.0, high: f64::INFINITY, count }],
            sum,
        })));
    }
    joined
}

/// Takes a signal from `source` alone. A signal that `whole` lacks was not asked for, and is left out.
pub fn replace(whole: &mut Group, signal: Signal, source: &Group) {
    if whole.series.extract_if(.., |(held, _), _| *held == signal).count() > 0 {
        let of_signal = source.series.iter().filter(|((held, _), _)| *held == signal);
        whole.series.extend(of_signal.map(|(key, steps)| (key.clone(), steps.clone())));
    }
}

/// Within these steps, takes all that `frontend` holds from it alone.
pub fn prefer_frontend(whole: &mut Group, frontend: &Group, watched: Range<usize>) {
    // The workers' gaps between steps are another measure than the frontend's gaps between tokens.
    if frontend.series.contains_key(&key(ItlPerToken)) {
        whole.series.remove(&key(Itl));
    }
    for (key, values) in &frontend.series {
        let steps = whole.series.entry(key.clone()).or_insert_with(|| vec![None; values.len()]);
        let in_range = steps.iter_mut().zip(values).take(watched.end).skip(watched.start);
        in_range.for_each(|(step, value)| step.clone_from(value));
    }
}

/// Adds a gauge of further replicas to a group.
pub fn add_gauge(group: &mut Group, signal: Signal, further: Vec<Option<Value>>) {
    let divisor = if signal.across() == Across::Average { 2.0 } else { 1.0 };
    let steps = group.series.entry(key(signal)).or_insert_with(|| vec![None; further.len()]);
    for (step, further) in steps.iter_mut().zip(further) {
        *step = match (step.take(), further) {
            (Some(Value::Gauge(one)), Some(Value::Gauge(other))) => Some(Value::Gauge(GaugeStats::new(
                (one.mean() + other.mean()) * one.readings as f64 / divisor,
                one.readings,
                (one.lowest + other.lowest) / divisor,
                (one.highest + other.highest) / divisor,
            ))),
            (one, other) => one.or(other),
        };
    }
}

fn key(signal: Signal) -> (Signal, Label) {
    (signal, Label::default())
}

fn steps_of(group: &Group, signal: Signal) -> &[Option<Value>] {
    group.series.get(&key(signal)).map_or(&[], Vec::as_slice)
}

fn increase(group: &Group, signal: Signal, step: usize) -> Option<f64> {
    Some(steps_of(group, signal).get(step)?.as_ref()?.as_counter()?.increase)
}

/// Each measured step of a counter, with its index.
fn counters_mut(group: &mut Group, signal: Signal) -> impl Iterator<Item = (usize, &mut CounterDelta)> {
    let steps = group.series.get_mut(&key(signal)).into_iter().flatten().enumerate();
    steps.filter_map(
        |(step, value)| if let Some(Value::Counter(counter)) = value { Some((step, counter)) } else { None },
    )
}
