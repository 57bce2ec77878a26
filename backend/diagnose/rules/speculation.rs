//! Too few draft tokens are accepted for speculative decoding to pay. This is advice, and sends no alert.

use serde::{Deserialize, Serialize};

use super::dip::{Change, Dip, Levels, Needed, Sample};
use super::{Finding, RuleInput, Verdict, sentences};
use crate::diagnose::reading::Reading;
use crate::diagnose::summary::Summary;
use crate::diagnose::{Evidence, Severity, Tense};
use crate::signal::UnixMs;
use crate::text;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Speculation(pub Dip);

impl Speculation {
    pub fn observe(&mut self, input: &RuleInput<'_>) -> Verdict {
        let limits = &input.thresholds.speculation;
        let Some((part, whole)) = accepted_and_steps(input.reading).filter(|_| !input.tick.after_gap) else {
            return Verdict::Quiet;
        };
        let sample = Sample { part, whole, samples: whole, ..Sample::default() };
        let levels = |baseline: Option<f64>| {
            let baseline = baseline.unwrap_or(0.0);
            Levels {
                low_below: limits.accepted_per_step.max(baseline * limits.of_baseline),
                recovered_above: limits.clear_accepted_per_step.max(baseline * limits.clear_of_baseline),
            }
        };
        match self.0.observe(
            &input.tick,
            sample,
            Needed { duration: limits.after, samples: limits.steps },
            levels,
        ) {
            Some(Change::Low { since, now, baseline }) => {
                Verdict::Fires(finding(input, since, &now, baseline))
            }
            Some(Change::Recovering(since)) => Verdict::Recovering(since),
            Some(Change::Recovered(since)) => Verdict::Clears(since),
            None => Verdict::Quiet,
        }
    }
}

fn accepted_and_steps(reading: &Reading<'_>) -> Option<(f64, f64)> {
    match (reading.accepted_tokens, reading.drafts, reading.reported_accepted_per_step) {
        (Some(accepted), Some(steps), _) => Some((accepted, steps)),
        (_, Some(steps), Some(per_step)) => Some((per_step * steps, steps)),
        // With no count of steps, a gauge at zero means that speculation is off.
        (_, None, Some(per_step)) if per_step > 0.0 => {
            let steps = reading.output_tokens? / (1.0 + per_step);
            Some((per_step * steps, steps))
        }
        _ => None,
    }
}

fn finding(input: &RuleInput<'_>, since: UnixMs, now: &Sample, baseline: Option<f64>) -> Finding {
    let accepted = now.value().unwrap_or_default();
    let before = baseline.map(|baseline| format!(", down from {}", text::number(baseline)));
    let shorten = input.engine.remedies.poor_speculation;
    Finding {
        since,
        severity: Severity::Info,
        weight: now.samples,
        summary: Summary::new(|tense: Tense| {
            format!(
                "Only {} draft tokens {} accepted per step{}. At that rate, drafting may cost more than it saves.",
                text::number(accepted),
                tense.pick("are", "were"),
                before.as_deref().unwrap_or_default()
            )
        }),
        evidence: Evidence::default()
            .number("accepted_per_step", accepted)
            .number("usual_accepted_per_step", baseline)
            .number("steps", now.whole.round())
            .number("running", input.reading.running.map(|running| running.mean())),
        remedy: sentences([shorten, "Only a comparison with it on and off, at equal load, proves a gain."]),
    }
}
