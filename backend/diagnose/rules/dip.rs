//! Finds a ratio that stays below its own baseline. The cache and speculation rules share this.

use serde::{Deserialize, Serialize};

use crate::diagnose::rolling::{MIN_SCRAPES, Tick, fading, ratio, sums};
use crate::signal::{Millis, UnixMs};

/// Readings are judged in stretches. A stretch holds this share of the duration and of the samples that
/// the rule needs.
const STRETCH_SHARE: f64 = 0.1;
/// However long the rule's duration is, a stretch needs to last no longer than this.
const USUAL_STRETCH: Millis = Millis::MINUTE;
/// A stretch counts for no longer than this, so that an idle night is not time spent low.
const MAX_STRETCH: Millis = Millis::minutes(5);
/// After this long, the lower ratio becomes the new baseline.
const NEW_NORMAL_AFTER: Millis = Millis::DAY;

sums! {
    pub struct Sample { part, whole, samples, seconds, stretches, }
}

impl Sample {
    pub fn value(&self) -> Option<f64> {
        ratio(self.part, self.whole)
    }
}

/// The levels that a rule sets, given the baseline if there is one yet.
pub struct Levels {
    pub low_below: f64,
    pub recovered_above: f64,
}

pub enum Change {
    Low {
        since: UnixMs,
        now: Sample,
        baseline: Option<f64>,
    },
    /// The ratio has not been low since then, but not for long enough to be sure.
    Recovering(UnixMs),
    Recovered(UnixMs),
}

/// How much must be seen before a change is believed.
#[derive(Clone, Copy)]
pub struct Needed {
    pub duration: Millis,
    pub samples: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Dip {
    stretch: Option<(UnixMs, Sample)>,
    baseline: Sample,
    low: Option<(UnixMs, Sample)>,
    recovering: Option<(UnixMs, Sample)>,
    /// While this is set, the baseline is frozen.
    fired: Option<UnixMs>,
}

impl Dip {
    /// Forgets the readings since the ratio was last as usual, but not the baseline.
    pub fn interrupt(&mut self) {
        (self.stretch, self.low) = (None, None);
    }

    pub fn has_fired(&self) -> bool {
        self.fired.is_some()
    }

    pub fn observe(
        &mut self,
        tick: &Tick,
        sample: Sample,
        needed: Needed,
        levels: impl Fn(Option<f64>) -> Levels,
    ) -> Option<Change> {
        let (start, stretch) = self.gather(tick, sample, needed)?;
        let suffices = |sample: &Sample| {
            sample.seconds >= needed.duration.as_seconds()
                && sample.samples >= needed.samples
                && sample.stretches >= MIN_SCRAPES as f64
        };
        let baseline = self.baseline.value().filter(|_| suffices(&self.baseline));
        let Levels { low_below, recovered_above } = levels(baseline);
        let value = stretch.value()?;

        // One noisy stretch ends neither a dip nor a recovery, as long as it stays between the levels.
        let was_low = self.low;
        extend(&mut self.low, start, stretch, |all| value <= recovered_above && all < low_below);
        extend(&mut self.recovering, start, stretch, |all| value >= low_below && all > recovered_above);
        if self.fired.is_none() && self.low.is_none() {
            self.baseline = self.baseline * fading(Millis::from_seconds_f64(stretch.seconds));
            self.baseline += stretch;
            self.baseline += was_low.map(|(_, passing)| passing).unwrap_or_default();
        }

        if baseline.is_some() && self.fired.is_some_and(|fired| tick.at - fired >= NEW_NORMAL_AFTER) {
            *self = Self::default();
            return Some(Change::Recovered(tick.at));
        }
        if let Some((since, now)) = self.low.filter(|(_, low)| suffices(low)) {
            self.fired.get_or_insert(tick.at);
            return Some(Change::Low { since, now, baseline });
        }
        let Some((since, _)) = self.recovering.take_if(|(_, recovering)| suffices(recovering)) else {
            return self.low.is_none().then_some(Change::Recovering(start));
        };
        self.fired = None;
        Some(Change::Recovered(since))
    }

    fn gather(&mut self, tick: &Tick, sample: Sample, needed: Needed) -> Option<(UnixMs, Sample)> {
        if self.stretch.is_none() && sample.whole <= 0.0 {
            return None;
        }
        let (start, stretch) = self.stretch.get_or_insert((tick.at, Sample::default()));
        *stretch += Sample { seconds: tick.elapsed.as_seconds(), ..sample };
        if stretch.seconds < USUAL_STRETCH.as_seconds().min(needed.duration.as_seconds() * STRETCH_SHARE)
            || stretch.samples < needed.samples * STRETCH_SHARE
        {
            return None;
        }
        let seconds = stretch.seconds.min(MAX_STRETCH.as_seconds());
        let finished = (*start, Sample { seconds, stretches: 1.0, ..*stretch });
        self.stretch = None;
        Some(finished)
    }
}

/// Adds the stretch to the run, or ends the run if its ratio would then fail the test.
fn extend(run: &mut Option<(UnixMs, Sample)>, start: UnixMs, stretch: Sample, test: impl Fn(f64) -> bool) {
    let (since, mut all) = run.unwrap_or((start, Sample::default()));
    all += stretch;
    *run = all.value().is_some_and(test).then_some((since, all));
}
