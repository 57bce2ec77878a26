//! The figures on top, each for the whole range in view.

use std::sync::LazyLock;

use super::tables::Tables;
use crate::chart::{Given, column, gives, observation_noun, observations_needed};
use crate::query::{Group, signals_of};
use crate::signal::Signal;
use crate::text::{Unit, counted};
use crate::web::pages::View;
use crate::web::pages::scope::Scope;

const MAX_HEADLINES: usize = 6;
/// A smaller change is shown, but not as good or bad.
const NOTABLE_CHANGE: f64 = 0.05;

struct Figure {
    label: &'static str,
    panel: &'static str,
    column: &'static str,
    unit: Unit,
    detail: Detail,
    /// Whether more is better, where it is either.
    more_is_better: Option<bool>,
}

/// The small line under a figure.
enum Detail {
    /// How many observations a p95 rests on.
    Observations(&'static str),
    Total(&'static str, &'static str),
    Peak(&'static str),
    Queue,
    Mean,
}

/// The first six that an endpoint's sources give are shown.
#[rustfmt::skip]
const FIGURES: [Figure; 14] = {
    use {Detail::*, Unit::*};
    const fn figure(
        label: &'static str, panel: &'static str, column: &'static str, unit: Unit, detail: Detail, more_is_better: Option<bool>,
    ) -> Figure {
        Figure { label, panel, column, unit, detail, more_is_better }
    }
    [
        figure("TTFT p95", "ttft", "ttft_p95_s", Seconds, Observations("ttft_count"), Some(false)),
        figure("ITL p95", "itl", "itl_p95_s", Seconds, Observations("itl_count"), Some(false)),
        figure("Requests/s", "requests", "qps", Number, Total("requests_arrived", "request"), None),
        figure("Output tokens/s", "tokens", "output_tokens_per_s", Number, Total("output_tokens", "token"), None),
        figure("Running / queued", "load", "running", Number, Queue, None),
        figure("KV cache", "kv_cache", "kv_cache_usage", Ratio, Peak("kv_cache_usage_max"), None),
        figure("End-to-end p95", "e2e", "e2e_p95_s", Seconds, Observations("e2e_count"), Some(false)),
        figure("Prefix cache hits", "cache_hit", "cache_hit_ratio", Ratio, Total("cached_tokens", "token"), Some(true)),
        figure("Prefill tokens/s", "tokens", "prefill_tokens_per_s", Number, Total("prefill_tokens", "token"), None),
        figure("Queue time p95", "queue_time", "queue_time_p95_s", Seconds, Observations("queue_time_count"), Some(false)),
        figure("Server errors", "errors", "requests_5xx", Count, Total("requests_4xx", "client error"), Some(false)),
        figure("Time per token", "tpot", "tpot_mean_s", Seconds, Mean, Some(false)),
        figure("GPU utilisation", "gpu_utilization", "gpu_utilization", Ratio, Mean, None),
        figure("CPU", "cpu", "cpu_usage", Ratio, Mean, None),
    ]
};

pub static SIGNALS: LazyLock<Vec<Signal>> = LazyLock::new(|| {
    let names = FIGURES.iter().map(|figure| figure.column).chain(["queued", "requests_4xx"]);
    signals_of(&names.map(column).collect::<Vec<_>>())
});

pub struct Headline {
    pub label: &'static str,
    pub href: String,
    pub number: String,
    pub unit: String,
    pub detail: String,
    /// From too few requests to trust.
    pub is_thin: bool,
    pub change: Option<Change>,
}

pub struct Change {
    pub tone: &'static str,
    pub text: String,
    pub against: String,
}

pub fn headlines(scope: &Scope<'_>, given: &Given, tables: &Tables) -> Vec<Headline> {
    let whole = &tables.whole.groups[0];
    // A source that gives only a mean has requests, but no percentile.
    let is_given = |figure: &&Figure| match figure.detail {
        Detail::Observations(count) if value(whole, count) > Some(0.0) => {
            value(whole, figure.column).is_some()
        }
        _ => gives(given, &column(figure.column)),
    };
    let headline = |figure: &Figure| {
        let now = value(whole, figure.column);
        let text = figure.unit.format_or_dash(now);
        let (number, unit) = text.split_at(text.find([' ', '%']).unwrap_or(text.len()));
        let queued = value(whole, "queued").filter(|_| matches!(figure.detail, Detail::Queue));
        let (detail, is_thin) = figure.detail(whole);
        Headline {
            label: figure.label,
            href: scope.href(&View { panel: Some(figure.panel.to_owned()), ..scope.view.clone() }),
            number: queued.map_or_else(
                || number.to_owned(),
                |queued| format!("{} / {}", tenths(now.unwrap_or(0.0)), tenths(queued)),
            ),
            unit: unit.trim().to_owned(),
            detail,
            is_thin,
            change: tables.earlier.as_ref().map(|(comparison, earlier)| {
                figure.change(now, value(&earlier.groups[0], figure.column), comparison.label())
            }),
        }
    };
    FIGURES.iter().filter(is_given).take(MAX_HEADLINES).map(headline).collect()
}

impl Figure {
    /// With whether the figure is thin.
    fn detail(&self, whole: &Group) -> (String, bool) {
        let text = match self.detail {
            _ if whole.sources(&column(self.column)).is_none() => "not measured".to_owned(),
            Detail::Observations(name) => {
                let count = value(whole, name).unwrap_or(0.0) as u64;
                let observations = counted(count, observation_noun(column(name).signals()[0]));
                return match count {
                    0 => ("no requests".to_owned(), false),
                    few if few < observations_needed(0.95) => (format!("only {observations}"), true),
                    _ => (observations, false),
                };
            }
            Detail::Total(name, noun) => {
                value(whole, name).map_or("engine-reported".to_owned(), |total| counted(total as u64, noun))
            }
            Detail::Peak(name) => format!("mean, peak {}", self.unit.format_or_dash(value(whole, name))),
            Detail::Queue => {
                let [running, queued] =
                    ["running_max", "queued_max"].map(|name| Unit::Count.format_or_dash(value(whole, name)));
                format!("mean, peak {running} / {queued}")
            }
            Detail::Mean => "mean".to_owned(),
        };
        (text, false)
    }

    fn change(&self, now: Option<f64>, before: Option<f64>, period: &str) -> Change {
        let period = period.to_lowercase();
        let plain = |text: &str, against| Change { tone: "plain", text: text.to_owned(), against };
        let (Some(now), Some(before)) = (now, before) else {
            return plain("", "nothing to compare".to_owned());
        };
        let against = format!("vs {period}");
        let change = (now - before) / before;
        let size = match change.abs() {
            _ if now == before => return plain("no change", against),
            _ if before == 0.0 => "from 0".to_owned(),
            large if large >= 2.0 => format!("{}×", tenths(now / before)),
            small if small < 0.005 => return plain("no change", against),
            size => format!("{:.0}%", size * 100.0),
        };
        let tone = match self.more_is_better.filter(|_| change.abs() >= NOTABLE_CHANGE) {
            Some(more_is_better) if more_is_better == (now > before) => "good",
            Some(_) => "bad",
            None => "plain",
        };
        Change { tone, text: format!("{} {size}", if now > before { '↑' } else { '↓' }), against }
    }
}

fn value(group: &Group, name: &str) -> Option<f64> {
    group.overall(&column(name))
}

fn tenths(value: f64) -> String {
    Unit::Number.format((value * 10.0).round() / 10.0)
}
