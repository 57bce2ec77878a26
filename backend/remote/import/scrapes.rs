//! Puts a store's raw samples back together into the scrapes that they came from.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::selector::Selector;
use crate::dialect::{self, Observation, Problem, Profile, ReadOptions, Response, Tracker};
use crate::remote::client::{Api, Labels, Series, quote, quote_any};
use crate::signal::{Failure, Millis, TimeRange, UnixMs};

/// VictoriaMetrics shows the samples of one scrape as they settle, not all at once.
const SETTLES_WITHIN: Millis = Millis::MINUTE;

/// VictoriaMetrics ignores the times of a question about its series that spans over 40 days.
const INDEXED_BY_DAY: Millis = Millis::days(30);

pub struct Source {
    pub api: Api,
    pub selector: Selector,
}

pub struct Instance<'a> {
    api: &'a Api,
    pub name: String,
    pub dialect: String,
    selector: String,
    /// Its `up` series, which say when it was scraped and which labels the scraper added.
    up_selector: String,
}

pub struct Scrape {
    pub at: UnixMs,
    /// It is zero for a scrape that failed.
    pub samples: usize,
    body: String,
}

impl Source {
    /// Lists the instances of a dialect that we know, since a job may hold other things too.
    pub async fn instances(&self, range: TimeRange) -> Result<Vec<Instance<'_>>> {
        let mut instances = Vec::new();
        for name in self.api.label_values("instance", &self.selector.to_string(), range).await? {
            let selector = self.selector.and("instance", &name).to_string();
            let all = self.api.series(&selector, range).await?;
            let texts: Vec<String> = all.iter().map(|labels| series_text(labels, &[])).collect();
            let probe = Scrape::of(range.from, &texts.iter().map(|text| (text.as_str(), 1.0)).collect());
            let dialect = dialect::inspect(&[probe.response()], &ReadOptions::default()).dialect;
            if dialect != "unknown" {
                let jobs: BTreeSet<&str> =
                    all.iter().map(|labels| labels.get("job").map_or("", String::as_str)).collect();
                let up_selector = format!("up{{instance={},job=~{}}}", quote(&name), quote_any(jobs));
                instances.push(Instance { api: &self.api, name, dialect, selector, up_selector });
            }
        }
        Ok(instances)
    }
}

impl Instance<'_> {
    /// Gives the range without the empty months at its start, which the store's index tells cheaply.
    pub async fn held_within(&self, mut range: TimeRange) -> Result<TimeRange> {
        while range.length() > INDEXED_BY_DAY {
            let month = TimeRange::new(range.from, range.from + INDEXED_BY_DAY);
            if !self.api.series(&self.selector, month).await?.is_empty() {
                break;
            }
            range.from = month.to;
        }
        Ok(range)
    }

    /// Gives the scrapes of one page, in order of time.
    pub async fn scrapes(&self, page: TimeRange, now: UnixMs) -> Result<Vec<Scrape>> {
        let (ups, all) = tokio::try_join!(self.raw(&self.up_selector, page), self.raw(&self.selector, page))?;
        let scraped = all.iter().filter(|series| !is_scrapers_own(series.label("__name__")));
        let named: Vec<_> = scraped.map(|series| (series_text(&series.metric, &ups), series)).collect();
        let mut moments: BTreeMap<UnixMs, BTreeMap<&str, f64>> = BTreeMap::new();
        for (text, series) in &named {
            for point in series.points().filter(|point| page.contains(point.at)) {
                moments.entry(point.at).or_default().insert(text, point.value);
            }
        }

        let up_points = || ups.iter().flat_map(Series::points).filter(|point| page.contains(point.at));
        let succeeded: BTreeSet<UnixMs> =
            up_points().filter(|point| point.value > 0.0).map(|point| point.at).collect();
        // Samples at other times come from recording rules, unless the exporter dates its own.
        if !ups.is_empty() && !Profile::of(Some(&self.dialect)).has_own_timestamps {
            moments.retain(|at, _| succeeded.contains(at));
        }
        for failed in up_points().filter(|point| point.value == 0.0) {
            moments.entry(failed.at).or_default();
        }

        let mut scrapes: Vec<Scrape> =
            moments.into_iter().map(|(at, samples)| Scrape::of(at, &samples)).collect();
        if let [.., before, last] = scrapes.as_slice()
            && now - last.at < SETTLES_WITHIN
            && (1..before.samples).contains(&last.samples)
        {
            scrapes.pop();
        }
        Ok(scrapes)
    }

    /// A window's edges differ between stores, so it is asked for wide and cut by the caller.
    async fn raw(&self, selector: &str, page: TimeRange) -> Result<Vec<Series>> {
        self.api.query(&format!("{selector}[{}s]", page.length().0 / 1000 + 2), page.to).await
    }
}

fn is_scrapers_own(name: &str) -> bool {
    matches!(name, "up" | "ALERTS" | "ALERTS_FOR_STATE") || name.starts_with("scrape_")
}

/// A series as its target wrote it: without the labels that the scraper added, and with those that
/// they displaced under their own names again.
fn series_text(labels: &Labels, ups: &[Series]) -> String {
    let is_added = |name: &str, value: &str| {
        matches!(name, "__name__" | "job" | "instance") || ups.iter().any(|up| up.label(name) == value)
    };
    let own = labels.iter().filter(|(name, value)| !is_added(name, value));
    let mut restored: BTreeMap<&str, &String> = own.map(|(name, value)| (name.as_str(), value)).collect();
    for (name, value) in labels {
        if let Some(original) = name.strip_prefix("exported_") {
            restored.remove(name.as_str());
            restored.insert(original, value);
        }
    }
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let pairs: Vec<String> =
        restored.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))).collect();
    format!("{}{{{}}}", labels.get("__name__").map_or("", String::as_str), pairs.join(","))
}

impl Scrape {
    fn of(at: UnixMs, samples: &BTreeMap<&str, f64>) -> Self {
        let body = samples.iter().map(|(series, value)| format!("{series} {value}\n")).collect();
        Self { at, samples: samples.len(), body }
    }

    fn response(&self) -> Response<'_> {
        let content_type = "text/plain; version=0.0.4";
        Response {
            at: self.at,
            status: 200,
            content_type,
            body: self.body.as_bytes(),
            path: None,
            process_start: None,
        }
    }

    pub fn show_to(&self, tracker: &mut Tracker) -> Observation {
        if self.samples > 0 {
            return tracker.observe(&self.response());
        }
        let message = "Prometheus could not scrape it".to_owned();
        tracker.observe_failure(self.at, Problem { failure: Failure::Connection, message })
    }
}
