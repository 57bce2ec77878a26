//! Trying a target before it is added.

use serde::Serialize;

use super::{ServiceError, ServiceResult};
use crate::collect;
use crate::config::{Source, TargetSpec};
use crate::dialect::{self, Report};

/// What one scrape of a target found, as `inferscope check` would say it.
#[derive(Default, Serialize, utoipa::ToSchema)]
pub struct Trial {
    pub name: String,
    /// Without credentials or a query.
    pub url: String,
    /// Whether it gave metrics that inferscope knows.
    pub up: bool,
    /// Why not, and what to do.
    pub error: Option<String>,
    pub dialect: Option<String>,
    pub samples: usize,
    pub signals: Vec<String>,
    pub missing: Vec<String>,
    /// How to get what is missing.
    pub advice: Vec<String>,
}

impl Trial {
    pub async fn run(target: &TargetSpec) -> Self {
        let untried = Self { name: target.display_name(), url: target.url.to_string(), ..Self::default() };
        match collect::try_target(target, Source::Managed).await {
            Ok(report) if report.dialect == "unknown" => Self {
                error: Some(
                    "it answers, but not with metrics that inferscope knows; check the URL".to_owned(),
                ),
                advice: report.advice,
                ..untried
            },
            Ok(Report { dialect, samples, signals, missing, advice, .. }) => {
                Self { up: true, dialect: Some(dialect), samples, signals, missing, advice, ..untried }
            }
            Err(problem) => Self { error: Some(problem.message), ..untried },
        }
    }

    /// Tries a target that an admin has typed. One that gives no metrics is refused unless `even_if_down`.
    pub async fn run_for_new(target: &TargetSpec, even_if_down: bool) -> ServiceResult<Self> {
        require_allowed_address(target).await?;
        match Self::run(target).await {
            Self { error: Some(error), .. } if !even_if_down => Err(ServiceError::TargetDown(error)),
            trial => Ok(trial),
        }
    }

    pub fn engine(&self) -> &str {
        self.dialect.as_deref().map_or("", dialect::title)
    }
}

/// The collector applies the same rule at every scrape; this only makes the refusal come at once.
pub(super) async fn require_allowed_address(target: &TargetSpec) -> ServiceResult<()> {
    collect::refuse_link_local(&target.url).await.map_err(ServiceError::invalid)
}
