//! Says what changed between the two sides, and names a cause where the figures are evidence for one.
//!
//! Every number in a sentence is one that the comparison also gives as a field.

use super::matched::{Effect, Matched};
use super::{Cause, Direction, Side, Sides};
use crate::diagnose::minute::Latency;
use crate::text;

/// A mean latency or a measure of traffic has changed if one side's is this many times the other's.
const NOTABLE_FACTOR: f64 = 1.3;
/// The busiest minute varies more by chance, so it needs a larger factor.
const NOTABLE_PEAK_FACTOR: f64 = 2.0;
/// Without matched minutes, only a change of latency by this factor is put down to the server.
const UNMISTAKABLE_FACTOR: f64 = 2.0;
/// A share of cached tokens that moves by this much changes the work of a request.
const NOTABLE_CACHE_HITS: f64 = 0.2;
const MIN_REQUESTS: f64 = 20.0;
/// An error ratio has changed if it doubled or halved, by at least this much and beyond chance.
const NOTABLE_ERROR_RATIO: f64 = 0.005;
const MIN_ERRORS: f64 = 5.0;
const STANDARD_ERRORS: f64 = 3.0;

pub(super) struct Verdict {
    pub cause: Cause,
    pub direction: Option<Direction>,
    pub summary: String,
    pub server_speed_changed: bool,
}

/// A figure that differs notably between the sides.
struct Shift {
    /// After, divided by before.
    factor: f64,
    /// Such as "the mean prompt went from 500 to 900 tokens".
    words: String,
}

impl Shift {
    fn rose(&self) -> bool {
        self.factor > 1.0
    }

    fn size(&self) -> f64 {
        self.factor.max(1.0 / self.factor)
    }
}

struct LatencyVerdict {
    cause: Cause,
    /// Whether matched minutes show a slower server. It is `None` if they show no change.
    is_slower: Option<bool>,
    explanation: String,
}

pub(super) fn judge(sides: &Sides<'_>, matched: &Matched) -> Verdict {
    let (latencies, errors, traffic) = (latency_shifts(sides), error_shift(sides), traffic_shifts(sides));
    // End-to-end latency comes last. Where it moved, it says what the others add up to.
    let overall = latencies.last();
    let mut latency = judge_by_matched_minutes(sides, matched, &traffic)
        .unwrap_or_else(|| judge_by_plain_figures(sides, matched, &latencies, &traffic));
    let server_speed_changed = latency.cause == Cause::Server;

    if let Some(errors) = &errors {
        let follows_traffic = traffic.iter().any(|shift| shift.rose() == errors.rose());
        if latencies.is_empty() && latency.is_slower.is_none() && latency.cause != Cause::Traffic {
            latency.explanation =
                listed(&traffic).map_or_else(String::new, |traffic| text::sentence(&traffic));
        }
        latency.cause = match latency.cause {
            _ if !follows_traffic => Cause::Server,
            Cause::NoClearChange => Cause::NotComparable,
            cause => cause,
        };
    }
    let worsened = [latency.is_slower, overall.map(Shift::rose), errors.as_ref().map(Shift::rose)];
    let direction = match (worsened.contains(&Some(true)), worsened.contains(&Some(false))) {
        (true, true) => Some(Direction::Mixed),
        (true, false) => Some(Direction::Worse),
        (false, true) => Some(Direction::Better),
        (false, false) => None,
    };
    let facts = [errors.map(|errors| errors.words), listed(&latencies)];
    let sentences = facts.into_iter().flatten().map(|fact| text::sentence(&fact));
    let concurrency = changed_concurrency(sides).filter(|_| server_speed_changed);
    let sentences = sentences.chain([latency.explanation]).chain(concurrency);
    let sentences = sentences.chain(changed_settings(sides)).chain(errors_between(sides));
    let summary = sentences.filter(|sentence| !sentence.is_empty()).collect::<Vec<_>>().join(" ");
    Verdict { cause: latency.cause, direction, summary, server_speed_changed }
}

/// Returns `None` unless matched minutes show that the server or the traffic changed the latency.
fn judge_by_matched_minutes(
    sides: &Sides<'_>,
    matched: &Matched,
    traffic: &[Shift],
) -> Option<LatencyVerdict> {
    let largest = |share: fn(&Effect) -> Option<f64>| {
        let clear = matched.effects.iter().filter_map(|effect| Some((effect, share(effect)?)));
        clear.max_by(|one, other| one.1.abs().total_cmp(&other.1.abs()))
    };
    let moved =
        |share: f64| format!("{:.0}% {}", share.abs() * 100.0, if share > 0.0 { "higher" } else { "lower" });
    if let Some((effect, share)) = largest(Effect::server_share) {
        let seen = format!(
            "At the same load and prompt length, {} is {}: {} against {}.",
            effect.latency.title(),
            moved(share),
            text::seconds(effect.after_mean_s),
            text::seconds(effect.expected_mean_s)
        );
        let (cause, more) = match cache_explanation(sides, share > 0.0) {
            Some(cache) => (Cause::NotComparable, format!(" {cache}")),
            None => (
                Cause::Server,
                listed(traffic).map(|all| format!(" The traffic changed too: {all}.")).unwrap_or_default(),
            ),
        };
        return Some(LatencyVerdict { cause, is_slower: Some(share > 0.0), explanation: seen + &more });
    }
    let (effect, share) = largest(Effect::traffic_share)?;
    let traffic = listed(traffic).unwrap_or_else(|| "the mix of load and prompt lengths shifted".to_owned());
    let explanation = format!(
        "{}, which makes {} {}. At the same load, the server's speed did not clearly change.",
        text::capitalised(&traffic),
        effect.latency.title(),
        moved(share)
    );
    Some(LatencyVerdict { cause: Cause::Traffic, is_slower: None, explanation })
}

fn judge_by_plain_figures(
    sides: &Sides<'_>,
    matched: &Matched,
    latencies: &[Shift],
    traffic: &[Shift],
) -> LatencyVerdict {
    let verdict = |cause, explanation: String| LatencyVerdict { cause, is_slower: None, explanation };
    let unknown = |explanation: &str| verdict(Cause::NotComparable, explanation.to_owned());
    let requests = [&sides.before, &sides.after].map(|side| side.requests.unwrap_or(0.0));
    if requests == [0.0; 2] {
        return unknown(
            "There were no requests, or this source does not count them, so no cause can be named.",
        );
    }
    if sides.overlaps_load_test && matched.effects.is_empty() {
        return unknown("These figures include a load test, so they say little about the usual traffic.");
    }
    if requests.iter().any(|requests| *requests < MIN_REQUESTS) {
        return unknown("One side has too few requests to tell what changed.");
    }
    if Latency::ALL.into_iter().all(|latency| sides.after.mean_latency(latency).is_none()) {
        return unknown("This source reports no latency.");
    }
    let Some(overall) = latencies.last() else {
        return match listed(traffic) {
            Some(traffic) => {
                verdict(Cause::Traffic, format!("{} Latency is about the same.", text::sentence(&traffic)))
            }
            None if matched.effects.is_empty() => unknown(
                "Traffic and latency look about the same, but there is too little data to rule out a small change.",
            ),
            None => verdict(Cause::NoClearChange, "Traffic and latency are about the same.".to_owned()),
        };
    };
    let is_slower = overall.rose();
    if let Some(traffic) = listed(traffic.iter().filter(|shift| shift.rose() == is_slower)) {
        return match matched.effects.is_empty() {
            false => verdict(
                Cause::Traffic,
                format!(
                    "{} In minutes with the same load as before, the server's speed did not clearly change.",
                    text::sentence(&traffic)
                ),
            ),
            true if matched.has_enough_data => unknown(&format!(
                "{} The server had not handled such traffic before, so its own part cannot be told apart.",
                text::sentence(&traffic)
            )),
            true => unknown(&format!("{} That may be the reason.", text::sentence(&traffic))),
        };
    }
    if let Some(cache) = cache_explanation(sides, is_slower) {
        return unknown(&cache);
    }
    let settled: f64 = sides.later_minutes.iter().map(|minute| minute.traffic.requests).sum();
    if is_slower && settled < requests[1] / 2.0 {
        return unknown(
            "Most of the later requests came during a cold start or an incident, so it is too soon to tell why.",
        );
    }
    if !matched.effects.is_empty() {
        return unknown(
            "In minutes with the same load and no backlog, the server's speed did not clearly change. Look for a short overload or an incident in the charts.",
        );
    }
    if !latencies.iter().any(|shift| shift.rose() == is_slower && shift.size() >= UNMISTAKABLE_FACTOR) {
        return unknown("There is too little data to tell whether the server is the cause.");
    }
    let load = if is_slower { "heavier" } else { "lighter" };
    verdict(Cause::Server, format!("The traffic was no {load} than before."))
}

/// Cache hits follow the prompts as well as the server. They point to the server only if its settings changed.
fn cache_explanation(sides: &Sides<'_>, is_slower: bool) -> Option<String> {
    let (before, after) = sides.before.cache_hit_ratio.zip(sides.after.cache_hit_ratio)?;
    let explains = (after - before).abs() >= NOTABLE_CACHE_HITS && (after < before) == is_slower;
    (explains && !sides.changes.iter().any(|change| change.is_deliberate())).then(|| {
        format!(
            "Prefix cache hits went from {} to {}, which either the prompts or the server can cause.",
            text::percent(before),
            text::percent(after)
        )
    })
}

fn latency_shifts(sides: &Sides<'_>) -> Vec<Shift> {
    let shift = |latency: Latency| {
        let (before, after) = (sides.before.mean_latency(latency)?, sides.after.mean_latency(latency)?);
        let factor = after.seconds / before.seconds;
        let words = format!(
            "the mean {} {} from {} to {}",
            latency.title(),
            if factor > 1.0 { "rose" } else { "fell" },
            text::seconds(before.seconds),
            text::seconds(after.seconds)
        );
        Some(Shift { factor, words }).filter(|_| before.count.min(after.count) >= MIN_REQUESTS)
    };
    Latency::ALL.into_iter().filter_map(shift).filter(|shift| shift.size() >= NOTABLE_FACTOR).collect()
}

fn traffic_shifts(sides: &Sides<'_>) -> Vec<Shift> {
    let shift = |name: &str, unit: &str, min_factor: f64, pick: fn(&Side) -> Option<f64>| {
        let (before, after) = pick(&sides.before).zip(pick(&sides.after))?;
        let words = format!("{name} went from {} to {} {unit}", text::number(before), text::number(after));
        Some(Shift { factor: after / before, words }).filter(|shift| shift.size() >= min_factor)
    };
    let arrivals = shift("arrivals", "requests a second", NOTABLE_FACTOR, |side| side.arrived_per_s);
    let peak =
        shift("the busiest minute", "requests a second", NOTABLE_PEAK_FACTOR, |side| side.peak_arrived_per_s);
    let repeats_arrivals =
        |peak: &Shift| arrivals.as_ref().is_some_and(|arrivals| arrivals.rose() == peak.rose());
    let peak = peak.filter(|peak| !repeats_arrivals(peak));
    let prompts = shift("the mean prompt", "tokens", NOTABLE_FACTOR, |side| side.mean_prompt_tokens);
    let answers = shift("the mean answer", "tokens", NOTABLE_FACTOR, |side| side.mean_output_tokens);
    [arrivals, peak, prompts, answers].into_iter().flatten().collect()
}

fn error_shift(Sides { before, after, .. }: &Sides<'_>) -> Option<Shift> {
    let (old, new) = before.error_ratio.zip(after.error_ratio)?;
    let errors = before.errors? + after.errors?;
    let pooled = errors / (before.outcomes + after.outcomes);
    let standard_error = (pooled * (1.0 - pooled) * (1.0 / before.outcomes + 1.0 / after.outcomes)).sqrt();
    let is_clear = errors >= MIN_ERRORS
        && (new - old).abs() >= NOTABLE_ERROR_RATIO.max(STANDARD_ERRORS * standard_error);
    let words = format!(
        "server errors {} from {} to {} of requests",
        if new > old { "rose" } else { "fell" },
        text::percent(old),
        text::percent(new)
    );
    Some(Shift { factor: new / old, words }).filter(|shift| is_clear && shift.size() >= UNMISTAKABLE_FACTOR)
}

fn errors_between(sides: &Sides<'_>) -> Option<String> {
    let between = sides.between.as_ref()?;
    let (errors, share) = between.errors.zip(between.error_ratio)?;
    let usual = sides.before.error_ratio.unwrap_or(0.0);
    (errors >= MIN_ERRORS && share >= (usual * UNMISTAKABLE_FACTOR).max(usual + NOTABLE_ERROR_RATIO)).then(
        || {
            format!(
                "While the change was under way, {} of requests failed with server errors.",
                text::percent(share)
            )
        },
    )
}

/// Most engines do not show their number of slots. A change of it shows as a queue on the side that ran far fewer.
fn changed_concurrency(Sides { before, after, .. }: &Sides<'_>) -> Option<String> {
    let (old, new) = before.column("running_max").zip(after.column("running_max"))?;
    let (limited, fewer, more) = if old < new { (before, old, new) } else { (after, new, old) };
    (fewer >= 1.0 && more >= UNMISTAKABLE_FACTOR * fewer && limited.column("queued") >= Some(1.0)).then(
        || {
            format!(
                "The most requests that ran at once went from {} to {}.",
                text::number(old),
                text::number(new)
            )
        },
    )
}

fn changed_settings(sides: &Sides<'_>) -> Option<String> {
    let deliberate: Vec<_> = sides.changes.iter().filter(|change| change.is_deliberate()).collect();
    match deliberate[..] {
        [] => None,
        [only] => Some(format!("The setting {} went from {} to {}.", only.setting, only.before, only.after)),
        _ => Some(format!("{} of the engine's settings changed.", sides.changes.len())),
    }
}

/// Joins the shifts' words as a list: "a", "a and b", "a, b and c".
fn listed<'a>(shifts: impl IntoIterator<Item = &'a Shift>) -> Option<String> {
    let words: Vec<&str> = shifts.into_iter().map(|shift| shift.words.as_str()).collect();
    let (last, others) = words.split_last()?;
    Some(if others.is_empty() { (*last).to_owned() } else { format!("{} and {last}", others.join(", ")) })
}
