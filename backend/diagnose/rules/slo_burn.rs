//! An objective's error budget is being spent too fast, over a long and a short window at once.

use serde::{Deserialize, Serialize};

use super::{Finding, Verdict};
use crate::diagnose::attainment::{BUDGET_PERIOD, Tally};
use crate::diagnose::rolling::{LastRead, Tick, Window};
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Measure, Objective, Severity, Tense, Thresholds};
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text;

/// A burn rate cannot pass 1 ÷ (1 - target), so a loose objective could otherwise never fire.
const MAX_BAD_SHARE: f64 = 0.5;

/// After this long without a minute that burns, a spell is over.
const SPELL_ENDS_AFTER: Millis = Millis::minutes(5);

/// A tier fires when the budget burns at its rate over both of its windows.
#[derive(Clone, Copy)]
struct Tier {
    long: Millis,
    short: Millis,
    severity: Severity,
}

/// The fastest tier comes first.
const TIERS: [Tier; 3] = [
    Tier { long: Millis::HOUR, short: Millis::minutes(5), severity: Severity::Critical },
    Tier { long: Millis::hours(6), short: Millis::minutes(30), severity: Severity::Critical },
    Tier { long: Millis::days(3), short: Millis::hours(6), severity: Severity::Warning },
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SloBurn {
    last_read: LastRead,
    watched: Millis,
    /// Each tier's long and short window.
    windows: [(Window<Tally>, Window<Tally>); 3],
    /// The fastest tier that has fired. Its short window decides when it is over.
    fired: Option<usize>,
    last_burning: UnixMs,
}

impl SloBurn {
    pub fn observe(&mut self, tick: &Tick, objective: &Objective, tally: Tally, all: &Thresholds) -> Verdict {
        let (minute, limits) = (tick.step(), &all.slo_burn);
        let tick = self.last_read.tick(minute, 1, tick.period);
        if tick.after_gap {
            return Verdict::Quiet;
        }
        self.watched += tick.elapsed;
        for ((long, short), tier) in self.windows.iter_mut().zip(TIERS) {
            long.add(&tick, tier.long, tally);
            short.add(&tick, tier.short, tally);
        }
        let rates = [limits.fast, limits.medium, limits.slow];
        let burns = |tier: usize, tally: &Tally| {
            tally.certainly_bad_share() >= Some((rates[tier] * (1.0 - objective.target)).min(MAX_BAD_SHARE))
        };
        let fires = |tier: &usize| {
            let (long, short) = &self.windows[*tier];
            burns(*tier, &tally)
                && self.watched >= TIERS[*tier].short
                && long.total().bad >= limits.bad_requests
                && burns(*tier, &long.total())
                && burns(*tier, &short.total())
        };
        let is_between_spells = self.fired.is_some() && minute.from - self.last_burning >= SPELL_ENDS_AFTER;
        if let Some(tier) = (0..TIERS.len()).find(fires) {
            let short = &self.windows[tier].1;
            let first_burning = short.first(|slot| burns(tier, slot)).filter(|_| !is_between_spells);
            let since = first_burning.unwrap_or(minute.from).max(self.last_burning);
            let period = TimeRange::new(short.first(|_| true).unwrap_or(minute.from), minute.to);
            self.fired = Some(self.fired.unwrap_or(tier).min(tier));
            self.last_burning = minute.to;
            return Verdict::Fires(finding(since, objective, TIERS[tier].severity, period, &short.total()));
        }
        let is_over = self.fired.take_if(|tier| !burns(*tier, &self.windows[*tier].1.total())).is_some();
        match is_over {
            true => Verdict::Clears(self.last_burning),
            false if is_between_spells => Verdict::Recovering(self.last_burning),
            false => Verdict::Quiet,
        }
    }
}

fn finding(
    since: UnixMs,
    objective: &Objective,
    severity: Severity,
    period: TimeRange,
    recent: &Tally,
) -> Finding {
    let window = period.length();
    let bad_share = recent.certainly_bad_share().unwrap_or_default();
    let burn_rate = bad_share / (1.0 - objective.target);
    let remedy = match objective.measure {
        Measure::Success => "Read the engine's log, and look for an error burst at the same time.",
        Measure::Availability => "Look for a replica that is down or restarting.",
        _ => {
            "Look for another incident at the same time. If there is none, check the headroom and the last deploy."
        }
    };
    // A latency's buckets show only which requests were certainly too slow.
    let share = match text::percent(bad_share) {
        whole if whole == "100%" => "all".to_owned(),
        part if objective.measure.latency().is_some() => format!("at least {part}"),
        part => part,
    };
    let counted = if objective.measure == Measure::Availability { "scrapes" } else { "requests" };
    Finding {
        since,
        severity,
        weight: burn_rate,
        summary: Summary::new(|tense: Tense| {
            format!(
                "The objective \u{201c}{objective}\u{201d} {} missed. In {} {}, {share} of the {counted} failed it. \
                 At that rate, the failures allowed for 30 days are used up in {}.",
                tense.pick("is being", "was"),
                tense.pick("the last", "the worst"),
                text::span(window),
                text::seconds(BUDGET_PERIOD.as_seconds() / burn_rate)
            )
        }),
        evidence: Evidence::default()
            .number("burn_rate_times", burn_rate)
            .number("bad_ratio", bad_share)
            .number("bad", recent.bad)
            .number("total", recent.total)
            .number("window_s", window.as_seconds())
            .period(period),
        remedy: remedy.to_owned(),
    }
}
