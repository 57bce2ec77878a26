//! The KV cache is too small for the work: requests are preempted, or wait for room.

use serde::{Deserialize, Serialize};

use super::{Finding, RECOVERING_AFTER, RuleInput, Verdict};
use crate::diagnose::rolling::{SpellTotals, Streak, Window, ratio, sums};
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Severity, Tense};
use crate::signal::{Millis, UnixMs};
use crate::text;

/// A cache that has been full for this long explains a queue that is worth an incident.
const EXPLAINS_QUEUE_AFTER: Millis = Millis::seconds(30);

/// A data-parallel rank with no queue and less KV cache in use than this has room to spare.
const SPARE_RANK_USAGE: f64 = 0.5;

sums! {
    struct Counts { preemptions, finished, prompt_tokens, output_tokens, }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KvPressure {
    recent: Window<Counts>,
    /// The cache is full and requests queue.
    full: Streak,
    relieved: Streak,
    /// The highest usage since the first sign of pressure.
    peak_usage: Option<f64>,
    /// This is set from when the rule fires until it clears.
    spell: Option<SpellTotals<Counts>>,
}

impl KvPressure {
    pub fn observe(&mut self, input: &RuleInput<'_>, is_saturated: bool, is_open: bool) -> Verdict {
        let RuleInput { tick, reading, .. } = input;
        let limits = &input.thresholds.kv_pressure;
        if reading.kv_usage.is_none() && reading.preemptions.is_none() {
            return Verdict::Quiet;
        }
        let usage = reading.kv_usage.map_or(0.0, |usage| usage.mean());
        let preemptions = reading.preemptions.unwrap_or(0.0);
        // If another rank has room to spare, the cache is not too small. The load is uneven.
        let has_spare_rank =
            reading.ranks.iter().any(|rank| rank.queued <= 0.0 && rank.kv_usage < Some(SPARE_RANK_USAGE));
        // Usage dips whenever a request ends, so a cache that was full stays so down to the lower level.
        let is_full = usage >= limits.usage || (self.full.since().is_some() && usage >= limits.clear_usage);
        self.full.track(tick, is_full && !has_spare_rank && reading.waiting() > Some(0.0));
        self.relieved.track(tick, preemptions <= 0.0 && usage < limits.clear_usage);
        if tick.after_gap {
            return Verdict::Quiet;
        }
        let counts = Counts {
            preemptions,
            finished: reading.finished(),
            prompt_tokens: reading.prompt_tokens.unwrap_or(0.0),
            output_tokens: reading.output_tokens.unwrap_or(0.0),
        };
        self.recent.add(tick, limits.window, counts);
        let holds = preemptions > 0.0 || self.full.since().is_some();
        let may_become_a_spell = holds || self.spell.is_some() || self.recent.total().preemptions > 0.0;
        let peak =
            self.peak_usage.into_iter().chain(reading.kv_usage.map(|usage| usage.highest)).reduce(f64::max);
        self.peak_usage = peak.filter(|_| may_become_a_spell);

        if let Some(spell) = &mut self.spell {
            spell.add(tick, counts, holds);
        } else if let Some(since) = self.start(input, is_saturated).or((is_open && holds).then_some(tick.at))
        {
            self.spell = Some(SpellTotals::from_window(since, tick, &self.recent));
        }
        match (&self.spell, self.relieved.lasted(limits.window)) {
            (Some(spell), _) if holds => Verdict::Fires(finding(input, spell, self.peak_usage)),
            (None, _) if self.full.since().is_some() => Verdict::Suspect,
            (_, Some(since)) => Verdict::Clears(self.spell.take().map_or(since, |spell| spell.until)),
            (Some(spell), None) if tick.at - spell.until >= RECOVERING_AFTER => {
                Verdict::Recovering(spell.until)
            }
            _ => Verdict::Quiet,
        }
    }

    /// Returns when the pressure began, if it is worth an incident now.
    fn start(&self, input: &RuleInput<'_>, is_saturated: bool) -> Option<UnixMs> {
        let (limits, recent) = (&input.thresholds.kv_pressure, self.recent.total());
        let is_preempting = input.reading.preemptions > Some(0.0)
            && recent.preemptions >= limits.preemptions.max(limits.preempted_ratio * recent.finished);
        let first_preemption = self.recent.first(|slot| slot.preemptions > 0.0).filter(|_| is_preempting);
        let full_for = if is_saturated { limits.after.min(EXPLAINS_QUEUE_AFTER) } else { limits.after };
        first_preemption.into_iter().chain(self.full.lasted(full_for)).min()
    }
}

fn finding(input: &RuleInput<'_>, spell: &SpellTotals<Counts>, peak_usage: Option<f64>) -> Finding {
    let totals = &spell.totals;
    let write = |tense: Tense| {
        let fullness = peak_usage.map(|usage| {
            format!(", and {} up to {} full", tense.pick("has been", "was"), text::percent(usage))
        });
        let effect = match totals.preemptions > 0.0 {
            true => format!(
                "The engine {} {}, and a preempted request must be computed again.",
                tense.pick("has made", "made"),
                text::count(totals.preemptions, "preemption")
            ),
            false => format!("Requests {} for room in it.", tense.pick("are queueing", "queued")),
        };
        format!(
            "The KV cache {} too small for the load{}. {effect}",
            tense.pick("is", "was"),
            fullness.unwrap_or_default()
        )
    };
    Finding {
        since: spell.since,
        severity: Severity::Warning,
        weight: totals.preemptions + (spell.until - spell.since).as_seconds() / Millis::HOUR.as_seconds(),
        summary: Summary::new(write),
        evidence: Evidence::default()
            .number("kv_cache_usage", peak_usage)
            .number("preemptions", input.reading.preemptions.map(|_| totals.preemptions))
            .number("preemptions_per_100_requests", ratio(100.0 * totals.preemptions, totals.finished))
            .number("queued", input.reading.waiting())
            .number("mean_prompt_tokens", ratio(totals.prompt_tokens, totals.finished))
            .number("mean_output_tokens", ratio(totals.output_tokens, totals.finished)),
        remedy: input.engine.remedies.kv_cache_full.to_owned(),
    }
}
