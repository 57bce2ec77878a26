//! An objective's error budget is being spent too fast, over a long and a short window at once.

use serde::{Deserialize, Serialize};

use super::{Finding, Verdict};
use crate::diagnose::attainment::{BUDGET_PERIOD, Tally};
use crate::diagnose::rolling::{Pace, Window};
use crate::diagnose::{Evidence, Measure, Objective, Severity, Thresholds};
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text;

/// A burn rate cannot pass 1 ÷ (1 - target), so a loose objective could otherwise never fire.
const MAX_BAD_SHARE: f64 = 0.5;

/// `(long window, short window, severity)`, the fastest first.
const TIERS: [(Millis, Millis, Severity); 3] = [
    (Millis::HOUR, Millis::minutes(5), Severity::Critical),
    (Millis::hours(6), Millis::minutes(30), Severity::Critical),
    (Millis::days(3), Millis::hours(6), Severity::Warning),
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SloBurn {
    pace: Pace,
    watched: Millis,
    /// Each tier's long and short window.
    windows: [(Window<Tally>, Window<Tally>); 3],
    /// The fastest tier that has fired. Its short window decides when it is over.
    fired: Option<usize>,
    last_burning: UnixMs,
}

impl SloBurn {
    pub fn observe(
        &mut self,
        minute: TimeRange,
        objective: &Objective,
        tally: Tally,
        all: &Thresholds,
    ) -> Verdict {
        let (moment, limits) = (self.pace.moment(minute, 1), &all.slo_burn);
        if moment.after_gap {
            return Verdict::Quiet;
        }
        self.watched += moment.elapsed;
        for ((long, short), (long_span, short_span, _)) in self.windows.iter_mut().zip(TIERS) {
            long.add(&moment, long_span, tally);
            short.add(&moment, short_span, tally);
        }
        let rates = [limits.fast, limits.medium, limits.slow];
        let burns = |tier: usize, tally: &Tally| {
            tally.certainly_bad_share() >= Some((rates[tier] * (1.0 - objective.target)).min(MAX_BAD_SHARE))
        };
        let fires = |tier: &usize| {
            let (long, short) = &self.windows[*tier];
            burns(*tier, &tally)
                && self.watched >= TIERS[*tier].1
                && long.total().bad >= limits.bad_requests
                && burns(*tier, &long.total())
                && burns(*tier, &short.total())
        };
        if let Some(tier) = (0..TIERS.len()).find(fires) {
            let short = &self.windows[tier].1;
            let since = short.first(|slot| burns(tier, slot)).unwrap_or(minute.from).max(self.last_burning);
            self.fired = Some(self.fired.unwrap_or(tier).min(tier));
            self.last_burning = minute.to;
            return Verdict::Fires(finding(since, objective, tier, &short.total()));
        }
        let is_over = self.fired.take_if(|tier| !burns(*tier, &self.windows[*tier].1.total())).is_some();
        Verdict::clears_if(is_over.then_some(self.last_burning))
    }
}

fn finding(since: UnixMs, objective: &Objective, tier: usize, recent: &Tally) -> Finding {
    let (_, window, severity) = TIERS[tier];
    let bad_share = recent.certainly_bad_share().unwrap_or_default();
    let burn_rate = bad_share / (1.0 - objective.target);
    let remedy = match objective.measure {
        Measure::Success => "Read the engine's log, and look for an error burst at the same time.",
        Measure::Availability => "Look for a replica that is down or restarting.",
        _ => {
            "Look for another incident at the same time. If there is none, check the headroom and the last deploy."
        }
    };
    Finding {
        since,
        severity,
        weight: burn_rate,
        summary: format!(
            "The objective \u{201c}{objective}\u{201d} is being missed: at least {} were bad over {}, which spends \
             30 days' budget in {}.",
            text::percent(bad_share),
            text::span(window),
            text::seconds(BUDGET_PERIOD.as_seconds() / burn_rate)
        ),
        evidence: Evidence::default()
            .number("burn_rate_times", burn_rate)
            .number("bad_ratio", bad_share)
            .number("bad", recent.bad)
            .number("total", recent.total)
            .number("window_s", window.as_seconds()),
        remedy: remedy.to_owned(),
    }
}
