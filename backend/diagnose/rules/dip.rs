//! A ratio that stays below its own baseline: the common part of two rules.

use serde::{Deserialize, Serialize};

use crate::diagnose::rolling::{MIN_SCRAPES, Moment, fading, ratio, sums};
use crate::signal::{Millis, UnixMs};

/// Readings are judged a minute at a time, or longer until they hold this share of the samples needed.
const STRETCH: Millis = Millis::MINUTE;
const STRETCH_SAMPLES: f64 = 0.1;
/// An idle night between two stretches is not time spent low.
const MAX_STRETCH: Millis = Millis::minutes(5);
/// After this long, a lower ratio is how things are.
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
    Low { since: UnixMs, now: Sample, baseline: Option<f64> },
    Recovered(UnixMs),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dip {
    stretch: Option<(UnixMs, Sample)>,
    baseline: Sample,
    low: Option<(UnixMs, Sample)>,
    recovering: Option<(UnixMs, Sample)>,
    /// While this is set, the baseline is frozen.
    fired: Option<UnixMs>,
}

impl Dip {
    /// `needs` is the duration, and the samples, on which a change is believed.
    pub fn observe(
        &mut self,
        moment: &Moment,
        sample: Sample,
        needs: (Millis, f64),
        levels: impl Fn(Option<f64>) -> Levels,
    ) -> Option<Change> {
        let (start, stretch) = self.gather(moment, sample, needs.1)?;
        let suffices = |sample: &Sample| {
            sample.seconds >= needs.0.as_seconds()
                && sample.samples >= needs.1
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

        if baseline.is_some() && self.fired.is_some_and(|fired| moment.at - fired >= NEW_NORMAL_AFTER) {
            *self = Self::default();
            return Some(Change::Recovered(moment.at));
        }
        if let Some((since, now)) = self.low.filter(|(_, low)| suffices(low)) {
            self.fired.get_or_insert(moment.at);
            return Some(Change::Low { since, now, baseline });
        }
        let (since, _) = self.recovering.take_if(|(_, recovering)| suffices(recovering))?;
        self.fired = None;
        Some(Change::Recovered(since))
    }

    fn gather(&mut self, moment: &Moment, sample: Sample, samples: f64) -> Option<(UnixMs, Sample)> {
        if self.stretch.is_none() && sample.whole <= 0.0 {
            return None;
        }
        let (start, stretch) = self.stretch.get_or_insert((moment.at, Sample::default()));
        *stretch += Sample { seconds: moment.elapsed.as_seconds(), ..sample };
        if stretch.seconds < STRETCH.as_seconds() || stretch.samples < samples * STRETCH_SAMPLES {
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
