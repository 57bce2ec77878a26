//! The same work takes longer than it did. Each minute is compared with earlier minutes of similar traffic.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Finding, Verdict, sentences};
use crate::diagnose::minute::{Latency, Likeness, Minute, Settling, Traffic, mean_of, reweighted};
use crate::diagnose::rolling::MIN_SCRAPES;
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Severity, Tense, Thresholds, thresholds};
use crate::dialect::Profile;
use crate::query::Spread;
use crate::signal::{Histogram, Millis, TimeRange, UnixMs};
use crate::text;

const JUDGED: [Latency; 2] = [Latency::Ttft, Latency::PerToken];
/// A kind of traffic has a baseline once it holds this many requests.
const MIN_REQUESTS: f64 = 30.0;
/// A burst can lift a mean by itself, so this share of the minutes must be slow.
const SLOW_MINUTES: f64 = 0.8;
/// That share is believed only if this many minutes were compared.
const MIN_MINUTES: usize = 10;
/// Work heavier than the baseline's by more than this is no longer the same work.
const HEAVIER: f64 = 1.15;
/// Counts that cover more than this can hide a burst, so their mean load does not predict their latency.
const MAX_COVERED_S: f64 = 150.0;
/// An incident is recovering once this many minutes in a row were not slow.
const RECOVERING_MINUTES: usize = 3;
const MAX_WINDOW: Millis = Millis::hours(2);
/// After this long, the new speed becomes the baseline.
const NEW_NORMAL_AFTER: Millis = Millis::DAY;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Work {
    traffic: Traffic,
    /// These are in the order of `JUDGED`.
    latencies: [Histogram; 2],
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Regression {
    settling: Settling,
    /// Each minute's start and work, and whether another incident keeps it out of the baseline.
    recent: VecDeque<(UnixMs, Work, bool)>,
    /// Every minute goes into both baselines. Once a day `next_baseline` replaces `baseline`, which
    /// therefore holds between one and two days.
    baseline: BTreeMap<Likeness, Work>,
    next_baseline: BTreeMap<Likeness, Work>,
    next_baseline_since: UnixMs,
    /// While this is set, the baseline is frozen.
    fired: Option<UnixMs>,
}

impl Regression {
    /// Forgets the slow minutes of a regression that was reported, but not the baseline.
    pub fn interrupt(&mut self) {
        if self.fired.is_some() {
            self.recent.clear();
        }
    }

    pub fn observe(
        &mut self,
        minute: &Minute<'_>,
        disturbed: bool,
        engine: &Profile,
        all: &Thresholds,
    ) -> Verdict {
        let (now, limits) = (minute.step.to, &all.regression);
        if self.fired.is_some_and(|fired| now - fired >= NEW_NORMAL_AFTER) {
            *self = Self::default();
            return Verdict::Clears(now);
        }
        if !self.settling.admits(minute, all) || minute.traffic.seconds > MAX_COVERED_S {
            return Verdict::Quiet;
        }
        let latencies = JUDGED.map(|which| minute.latency(which).cloned().unwrap_or_default());
        self.recent.push_back((minute.step.from, Work { traffic: minute.traffic, latencies }, disturbed));
        self.age(now, limits);

        let Some(matched) = self.matched(now, limits) else { return Verdict::Quiet };
        let measured: Vec<Slowdown> =
            (0..JUDGED.len()).filter_map(|index| matched.slowdown(index, limits)).collect();
        if let Some(slowdown) = measured.iter().find(|slowdown| matched.proves(slowdown, limits)) {
            let minutes = self.recent.iter().filter(|(at, ..)| *at >= slowdown.since).count();
            let finding = finding(slowdown, now, &matched.traffic(), minutes > matched.0.len(), engine);
            // Slow minutes that another incident explains do not freeze the baseline.
            if !disturbed {
                self.fired.get_or_insert(now);
            }
            return Verdict::Fires(finding);
        }
        let recovered = |slowdown: &Slowdown| {
            slowdown.mean_s < slowdown.usual_s * limits.clear_times
                && slowdown.slow_share < 1.0 - SLOW_MINUTES
                || slowdown.mean_s - slowdown.usual_s < least_rise(slowdown.index, limits) / 2.0
        };
        let last_slow = measured.iter().filter_map(|slowdown| slowdown.last_slow).max();
        let starts = matched.0.iter().map(|(at, ..)| *at);
        let fast_minutes: Vec<UnixMs> = starts.filter(|at| Some(*at) > last_slow).collect();
        match fast_minutes.first() {
            Some(since) if measured.iter().all(recovered) => {
                self.fired = None;
                Verdict::Clears(*since)
            }
            Some(since) if fast_minutes.len() >= RECOVERING_MINUTES => Verdict::Recovering(*since),
            _ => Verdict::Quiet,
        }
    }

    /// Moves the minutes that the window no longer needs into the baseline.
    fn age(&mut self, now: UnixMs, limits: &thresholds::Regression) {
        let mut requests: f64 = self.recent.iter().map(|(_, work, _)| work.traffic.requests).sum();
        while let Some((at, oldest, _)) = self.recent.front() {
            let spare = requests - oldest.traffic.requests >= limits.requests * 1.2
                && self.recent.len() > MIN_MINUTES
                && self.recent.get(1).is_some_and(|(next, ..)| now - *next >= limits.after);
            if !spare && now - *at <= MAX_WINDOW.max(limits.after * 2) {
                break;
            }
            requests -= oldest.traffic.requests;
            if let Some((at, work, false)) = self.recent.pop_front()
                && self.fired.is_none()
            {
                self.learn(at, &work);
            }
        }
    }

    fn learn(&mut self, at: UnixMs, work: &Work) {
        if at - self.next_baseline_since >= Millis::DAY {
            self.baseline = std::mem::take(&mut self.next_baseline);
            self.next_baseline_since = at;
        }
        for baseline in [&mut self.baseline, &mut self.next_baseline] {
            let known = baseline.entry(work.traffic.likeness()).or_default();
            known.traffic += work.traffic;
            known.latencies.iter_mut().zip(&work.latencies).for_each(|(all, more)| all.merge(more));
        }
    }

    /// Returns the recent minutes that have a baseline, if they are enough to judge by.
    fn matched(&self, now: UnixMs, limits: &thresholds::Regression) -> Option<Matched<'_>> {
        self.recent.front().filter(|(at, ..)| now - *at >= limits.after)?;
        let pairs = self.recent.iter().filter_map(|(at, work, _)| {
            let usual = self.baseline.get(&work.traffic.likeness())?;
            let is_known =
                usual.traffic.requests >= MIN_REQUESTS && usual.traffic.windows >= MIN_SCRAPES as f64;
            is_known.then_some((*at, work, usual))
        });
        let matched = Matched(pairs.collect());
        let kinds: BTreeMap<Likeness, f64> = matched
            .0
            .iter()
            .map(|(_, work, usual)| (work.traffic.likeness(), usual.traffic.requests))
            .collect();
        let suffices = 2 * matched.0.len() > self.recent.len()
            && matched.traffic().requests >= limits.requests
            && kinds.values().sum::<f64>() >= limits.requests;
        suffices.then_some(matched)
    }
}

/// Recent minutes, each with its start and the baseline of its kind of traffic.
struct Matched<'a>(Vec<(UnixMs, &'a Work, &'a Work)>);

struct Slowdown {
    /// The latency's place in `JUDGED`.
    index: usize,
    since: UnixMs,
    last_slow: Option<UnixMs>,
    mean_s: f64,
    /// The mean that the same traffic had before.
    usual_s: f64,
    slow_share: f64,
}

impl Matched<'_> {
    fn traffic(&self) -> Traffic {
        let mut total = Traffic::default();
        self.0.iter().for_each(|(_, work, _)| total += work.traffic);
        total
    }

    fn slowdown(&self, index: usize, limits: &thresholds::Regression) -> Option<Slowdown> {
        let (mut sum, mut usual_sum, mut count, mut minutes, mut slow) = (0.0, 0.0, 0.0, 0.0, Vec::new());
        for (at, work, usual) in &self.0 {
            let now = mean_of(&work.latencies[index]);
            let Some((mean, usual)) = now.value().zip(usual.latencies[index].mean()) else { continue };
            sum += now.part;
            usual_sum += usual * now.whole;
            count += now.whole;
            minutes += 1.0;
            slow.extend((mean >= usual * limits.clear_times).then_some(*at));
        }
        (count > 0.0).then(|| Slowdown {
            index,
            since: slow.first().copied().unwrap_or_default(),
            last_slow: slow.last().copied(),
            mean_s: sum / count,
            usual_s: usual_sum / count,
            slow_share: slow.len() as f64 / minutes,
        })
    }

    fn proves(&self, slowdown: &Slowdown, limits: &thresholds::Regression) -> bool {
        let is_worse = |(now, usual): (f64, f64)| {
            now >= usual * limits.times && now - usual >= least_rise(slowdown.index, limits)
        };
        self.0.len() >= MIN_MINUTES
            && slowdown.slow_share >= SLOW_MINUTES
            && self.0.first().is_some_and(|(first, ..)| *first == slowdown.since)
            && !self.is_heavier()
            && (is_worse((slowdown.mean_s, slowdown.usual_s))
                || self.certain_p95s(slowdown.index).is_some_and(is_worse))
    }

    /// Returns the least that p95 can be now and the most that it can have been before, so that a shift
    /// inside one bucket is not taken for a change.
    fn certain_p95s(&self, index: usize) -> Option<(f64, f64)> {
        let count = |work: &Work| work.latencies[index].count() as f64;
        let now = reweighted(self.0.iter().map(|(_, work, _)| (&work.latencies[index], count(work))));
        let usual = reweighted(self.0.iter().map(|(_, work, usual)| (&usual.latencies[index], count(work))));
        Some((Spread::of(&now).percentile(0.95)?.low, Spread::of(&usual).percentile(0.95)?.high?))
    }

    /// Says whether more load, longer answers or fewer cache hits could explain the slowdown.
    fn is_heavier(&self) -> bool {
        let mut usual = Traffic::default();
        for (_, work, known) in &self.0 {
            usual += known.traffic * (work.traffic.requests / known.traffic.requests);
        }
        let uncached =
            |traffic: &Traffic| Some((traffic.prompt_tokens - traffic.cached_tokens) / traffic.requests);
        let measures = [Traffic::load_per_replica, Traffic::prompt_length, Traffic::output_length, uncached];
        let now = self.traffic();
        measures.iter().filter_map(|of| of(&now).zip(of(&usual))).any(|(now, usual)| now > usual * HEAVIER)
    }
}

fn least_rise(index: usize, limits: &thresholds::Regression) -> f64 {
    if JUDGED[index] == Latency::Ttft { limits.ttft_rise } else { limits.per_token_rise }.as_seconds()
}

/// `is_partial` means that some minutes of the span had no baseline, and so are not in the figures.
fn finding(
    slowdown: &Slowdown,
    now: UnixMs,
    traffic: &Traffic,
    is_partial: bool,
    engine: &Profile,
) -> Finding {
    let (which, times) = (JUDGED[slowdown.index], slowdown.mean_s / slowdown.usual_s);
    Finding {
        since: slowdown.since,
        severity: Severity::Warning,
        weight: times,
        summary: Summary::new(|tense: Tense| {
            format!(
                "Over {} {}, the mean {} {} {}, against {} earlier at the same load and prompt length.{}",
                tense.pick("the last", "the worst"),
                text::span(now - slowdown.since),
                which.title(),
                tense.pick("is", "was"),
                text::seconds(slowdown.mean_s),
                text::seconds(slowdown.usual_s),
                if is_partial { " Minutes with a new kind of traffic are left out." } else { "" }
            )
        }),
        evidence: Evidence::default()
            .text("latency", which.title())
            .number("mean_s", slowdown.mean_s)
            .number("usual_mean_s", slowdown.usual_s)
            .number("slowdown_times", times)
            .number("arrived_per_s", traffic.load())
            .number("mean_prompt_tokens", traffic.prompt_length())
            .number("requests", traffic.requests)
            .period(TimeRange::new(slowdown.since, now)),
        remedy: sentences([
            "Compare the version and flags with the last deploy's, or roll it back.",
            engine.remedies.slow_tokens,
        ]),
    }
}
