//! The Usage page's links, and the fields of its form for a custom range.

use super::UsagePage;
use crate::signal::{Millis, TimeRange, UnixMs};
use crate::text;
use crate::usage::{By, UsageParams, UsageQuery};
use crate::web::endpoint_path;
use crate::web::pages::Link;

impl UsagePage {
    fn address(&self, path: &str, params: &UsageParams) -> String {
        let query = serde_urlencoded::to_string(params).unwrap_or_default().replace("%2F", "/");
        self.layout.link(&format!("{path}{}{query}", if query.is_empty() { "" } else { "?" }))
    }

    fn with(&self, change: impl FnOnce(&mut UsageParams)) -> String {
        let mut params = self.asked.clone();
        change(&mut params);
        self.address("/usage", &params)
    }

    pub(super) fn clients_of(&self, endpoint: &str) -> String {
        self.with(|params| {
            (params.endpoint, params.by) = (Some(endpoint.to_owned()), Some(By::Client.name().to_owned()))
        })
    }

    pub(super) fn all_endpoints(&self) -> String {
        self.with(|params| params.endpoint = None)
    }

    /// The file covers exactly the page's range, and has steps only if the page's address asks for them.
    pub(super) fn csv(&self) -> String {
        let TimeRange { from, to } = self.report.query.range;
        let (from, to, tz) =
            (Some(from.to_string()), Some(to.to_string()), Some(self.layout.zone_name().to_owned()));
        self.address("/api/v1/usage.csv", &UsageParams { from, to, tz, ..self.asked.clone() })
    }

    pub(super) fn settings(&self) -> Option<String> {
        let (name, _) = self.report.endpoints.first().filter(|_| self.layout.viewer.is_admin())?;
        Some(self.layout.link(&format!("{}/settings#prices", endpoint_path(name))))
    }

    pub(super) fn ranges(&self) -> Vec<Link> {
        let (calendar, now) = (&self.report.query.calendar, UnixMs::now());
        let date = |moment: Option<UnixMs>| moment.map(|moment| calendar.date_of(moment).to_string());
        let link = |(label, from, to): (&str, Option<UnixMs>, Option<UnixMs>)| {
            let (from, to) = (date(from), date(to));
            let is_current = (&self.asked.from, &self.asked.to) == (&from, &to);
            Link::new(
                label,
                self.with(|params| (params.from, params.to, params.step) = (from, to, None)),
                is_current,
            )
        };
        let presets = [
            ("Last week", Some(calendar.week_start(now, -1)), Some(calendar.week_start(now, 0))),
            ("30 days", None, None),
            ("This month", Some(calendar.month_start(now, 0)), None),
            ("Last month", Some(calendar.month_start(now, -1)), Some(calendar.month_start(now, 0))),
            ("12 months", Some(calendar.month_start(now, -11)), None),
        ];
        presets.map(link).into()
    }

    pub(super) fn is_custom(&self) -> bool {
        !self.ranges().iter().any(|range| range.current)
    }

    pub(super) fn splits(&self) -> Vec<Link> {
        let link = |by: By| {
            let href = self.with(|params| params.by = (by != By::Endpoint).then(|| by.name().to_owned()));
            Link::new(text::capitalised(by.name()), href, by == self.report.query.by)
        };
        By::ALL.map(link).into()
    }

    pub(super) fn step_choices(&self) -> Vec<Link> {
        let link = |step: &str| {
            Link::new(
                text::capitalised(step),
                self.with(|params| params.step = Some(step.to_owned())),
                self.step_name() == step,
            )
        };
        ["day", "month"].map(link).into()
    }

    /// The parameters that the form for a custom range must carry along.
    pub(super) fn carried(&self) -> Vec<(&'static str, &str)> {
        let all = [("by", &self.asked.by), ("endpoint", &self.asked.endpoint)];
        all.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))).collect()
    }

    /// The range's first day, and the day after its last.
    pub(super) fn typed_range(&self) -> [String; 2] {
        let UsageQuery { calendar, range, .. } = &self.report.query;
        [range.from, calendar.day_start(range.to - Millis(1), 1)]
            .map(|moment| calendar.date_of(moment).to_string())
    }
}
