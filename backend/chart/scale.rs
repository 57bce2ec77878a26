//! Keeps one spike from flattening a latency chart.

use super::layers::stacked_bands;
use super::{Chart, Scale, Shape};
use crate::text::Unit;

/// A peak this many times the usual level would leave the usual level lying on the axis.
const MAX_PEAK_RATIO: f64 = 8.0;
/// A stacked chart is cut off at this many times its usual level.
const CEILING_RATIO: f64 = 3.0;
/// Shorter latencies than this matter to nobody, so they do not stretch a logarithmic axis.
pub(super) const MIN_LOG_SECONDS: f64 = 0.001;

impl Chart {
    /// Switches a latency chart to a logarithmic scale if its peak would flatten the other values or
    /// an objective's limit. Stacked areas cannot be read on that scale, so their peak is cut off.
    pub fn fit_scale(&mut self) {
        let mut tops = self.top_values();
        tops.sort_unstable_by(f64::total_cmp);
        // The lower quartile stays usual even when most of the range is slow.
        let (Some(&usual), Some(&peak)) = (tops.get(tops.len() / 4), tops.last()) else { return };
        let flattens = |level: f64| peak > level.max(MIN_LOG_SECONDS) * MAX_PEAK_RATIO;
        match self.shape {
            _ if self.unit != Unit::Seconds => {}
            Shape::Lines if flattens(usual) || self.targets.iter().any(|target| flattens(target.y)) => {
                self.scale = Scale::Log;
            }
            // Cutting off more than a short peak would hide what most of the range was like.
            Shape::Stacked if flattens(usual) && tops[tops.len() * 4 / 5] <= usual * CEILING_RATIO => {
                self.ceiling = Some(usual * CEILING_RATIO);
            }
            _ => {}
        }
    }

    /// Says how the y axis differs from a plain one that starts at zero and holds every value.
    pub fn scale_remark(&self) -> Option<String> {
        if self.scale == Scale::Log && !matches!(self.shape, Shape::Heatmap(_)) {
            return Some("logarithmic scale".to_owned());
        }
        self.cut_peak().map(|peak| format!("the peak of {} is cut off", self.unit.format(peak.value)))
    }

    /// Gives the highest point of a chart whose peak is cut off.
    pub(super) fn cut_peak(&self) -> Option<Peak> {
        self.ceiling?;
        let tops = self.xs.iter().zip(self.tops_by_step());
        let points = tops.filter_map(|(&x, top)| Some(Peak { x, value: top? }));
        points.max_by(|one, other| one.value.total_cmp(&other.value))
    }

    fn top_values(&self) -> Vec<f64> {
        self.tops_by_step().into_iter().flatten().filter(|&top| top > 0.0).collect()
    }

    /// Gives the highest point that is drawn at each step.
    fn tops_by_step(&self) -> Vec<Option<f64>> {
        let drawn: Vec<Vec<Option<f64>>> = if self.is_stacked() {
            let upper_edge = |edges: Option<(f64, f64)>| edges.map(|(_, high)| high);
            stacked_bands(self)
                .into_iter()
                .map(|(_, band)| band.into_iter().map(upper_edge).collect())
                .collect()
        } else {
            self.lines.iter().filter(|line| !line.hidden).map(|line| line.values.clone()).collect()
        };
        let top = |step: usize| drawn.iter().filter_map(|values| *values.get(step)?).reduce(f64::max);
        (0..self.xs.len()).map(top).collect()
    }
}

pub(super) struct Peak {
    pub x: f64,
    pub value: f64,
}
