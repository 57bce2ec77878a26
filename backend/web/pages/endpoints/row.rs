//! One endpoint's row of the front page, and the columns that the rows are sorted by.

use super::strip::Strip;
use crate::chart::{Tone, column, observations_needed, sparkline};
use crate::diagnose::attainment::{Attainment, Standing};
use crate::service::overview::{EndpointOverview, Overview, ReplicaCount};
use crate::service::recent_activity;
use crate::text::{self, Unit};
use crate::web::pages::{Layout, View};
use crate::web::{WebResult, endpoint_path};

/// A column of numbers. Its key is the value of `sort`.
pub struct Measure {
    pub key: &'static str,
    pub label: &'static str,
    pub value: fn(&Overview, &EndpointOverview) -> Option<f64>,
}

/// In the order of the table's columns, after the name and the status.
pub const MEASURES: [Measure; 9] = [
    Measure {
        key: "replicas",
        label: "Up",
        value: |_, endpoint| endpoint.replicas().map(|replicas| replicas.up as f64),
    },
    Measure { key: "qps", label: "Requests/s", value: |_, endpoint| endpoint.present.requests_per_s },
    Measure {
        key: "output_tokens_per_s",
        label: "Tokens/s",
        value: |_, endpoint| endpoint.present.output_tokens_per_s,
    },
    Measure { key: "ttft_p95_s", label: "First token p95", value: |_, endpoint| endpoint.present.ttft_p95_s },
    Measure { key: "queued", label: "Queued", value: |_, endpoint| endpoint.present.queued },
    Measure {
        key: "incidents",
        label: "Health",
        value: |all, endpoint| Some(endpoint.incidents(all.range).count() as f64),
    },
    Measure { key: "errors", label: "Errors", value: |_, endpoint| endpoint.past.figures.error_share() },
    Measure { key: "objectives", label: "Objectives", value: |_, endpoint| missed_objectives(endpoint) },
    Measure { key: "cost", label: "Cost", value: |_, endpoint| endpoint.past.figures.cost },
];

pub struct Row<'a> {
    /// This lets a row keep its focus when the order changes.
    pub key: u32,
    pub endpoint: &'a EndpointOverview,
    pub href: String,
    pub incidents_href: String,
    pub replicas: String,
    pub present: Vec<PresentCell>,
    pub strip: Strip,
    pub errors: String,
    pub errors_title: String,
    pub objectives: Option<ObjectivesCell>,
    pub cost: String,
}

/// A column that shows the last few minutes.
struct PresentColumn<'a> {
    measure: &'a Measure,
    unit: Unit,
    has_sparkline: bool,
}

pub struct PresentCell {
    pub label: &'static str,
    pub text: String,
    /// Whether it is a percentile of too few requests.
    pub is_thin: bool,
    pub sparkline: String,
}

pub struct ObjectivesCell {
    pub text: String,
    pub tone: Tone,
    pub title: String,
}

impl<'a> Row<'a> {
    /// `range` is the view's range alone, which the links to the endpoint's own pages keep.
    pub fn new(
        layout: &Layout,
        range: &View,
        overview: &Overview,
        endpoint: &'a EndpointOverview,
    ) -> WebResult<Self> {
        let (name, figures) = (&endpoint.snapshot.name, &endpoint.past.figures);
        let timed = endpoint.present.ttft_count.unwrap_or(0.0) as u64;
        let cell = |PresentColumn { measure, unit, has_sparkline }: PresentColumn<'_>| {
            let value = (measure.value)(overview, endpoint);
            let line = || {
                sparkline(&endpoint.snapshot.recent.group, &column(measure.key), recent_activity::STEP, unit)
            };
            Ok(PresentCell {
                label: measure.label,
                // A mean queue is rounded to a tenth of a request, so that a tiny one reads as zero.
                text: unit.format_or_dash(
                    value.map(
                        |value| {
                            if unit == Unit::Count { (value * 10.0).round() / 10.0 } else { value }
                        },
                    ),
                ),
                is_thin: unit == Unit::Seconds && value.is_some() && timed < observations_needed(0.95),
                sparkline: if has_sparkline && value.is_some() { line()? } else { String::new() },
            })
        };
        let [_, requests, tokens, ttft, queued, ..] = &MEASURES;
        let cells = [
            PresentColumn { measure: requests, unit: Unit::Number, has_sparkline: true },
            PresentColumn { measure: tokens, unit: Unit::Number, has_sparkline: false },
            PresentColumn { measure: ttft, unit: Unit::Seconds, has_sparkline: true },
            PresentColumn { measure: queued, unit: Unit::Count, has_sparkline: false },
        ];
        let failed = figures.errors.zip(figures.requests);
        Ok(Self {
            key: crc32fast::hash(name.as_bytes()),
            endpoint,
            href: layout.link(&format!("{}{range}", endpoint_path(name))),
            incidents_href: layout.link(&format!("{}/incidents{range}", endpoint_path(name))),
            replicas: endpoint
                .replicas()
                .map_or("–".to_owned(), |ReplicaCount { up, all }| format!("{up} / {all}")),
            present: cells.into_iter().map(cell).collect::<WebResult<_>>()?,
            strip: Strip::new(layout, overview, endpoint),
            errors: figures.error_share().map_or("–".to_owned(), text::percent),
            errors_title: failed
                .map(|(errors, all)| {
                    format!("{} of {} failed", text::number(errors), text::count(all, "request"))
                })
                .unwrap_or_default(),
            objectives: ObjectivesCell::of(endpoint),
            cost: figures.cost.map_or("–".to_owned(), |cost| overview.currency.rounded(cost)),
        })
    }
}

fn judged(endpoint: &EndpointOverview) -> impl Iterator<Item = &Attainment> {
    endpoint.past.objectives.iter().filter_map(|(_, attainment)| attainment.as_ref())
}

fn count(endpoint: &EndpointOverview, standing: Standing) -> usize {
    judged(endpoint).filter(|attainment| attainment.standing == standing).count()
}

fn missed_objectives(endpoint: &EndpointOverview) -> Option<f64> {
    judged(endpoint).next().map(|_| count(endpoint, Standing::Missed) as f64)
}

impl ObjectivesCell {
    fn of(endpoint: &EndpointOverview) -> Option<Self> {
        let all = Some(judged(endpoint).count()).filter(|all| *all > 0)?;
        let (text, tone) = match (count(endpoint, Standing::Missed), count(endpoint, Standing::Met)) {
            (0, met) => (format!("{met} of {all} met"), if met == all { Tone::Good } else { Tone::Plain }),
            (missed, _) => (format!("{missed} of {all} missed"), Tone::Bad),
        };
        let lines = endpoint.past.objectives.iter().filter_map(|(objective, attainment)| {
            let Attainment { attained, standing, .. } = attainment.as_ref()?;
            Some(match standing {
                Standing::Met => format!("Met: {objective}."),
                Standing::Missed => {
                    format!("Missed: {objective}. At most {} did.", text::percent(attained.high))
                }
                Standing::Undecided => format!("The engine's buckets cannot tell: {objective}."),
            })
        });
        Some(Self { text, tone, title: lines.collect::<Vec<_>>().join("\n") })
    }
}
