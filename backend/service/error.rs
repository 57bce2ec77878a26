//! The ways in which a request to the application can fail.

use std::fmt::Display;

use crate::query::BadQuery;
use crate::signal::Unavailable;

pub type ServiceResult<T> = Result<T, ServiceError>;

/// Except in `Internal`, the text says what is wrong and what to do, and may be shown to the caller.
#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    /// The input is malformed or past a limit.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// The input is well formed, but the present state does not allow the change.
    #[error("{0}")]
    Conflict(String),
    /// A target did not answer with metrics when it was tried.
    #[error("{0}")]
    TargetDown(String),
    /// A limit on the rate or the number of requests is reached. The same request may succeed later.
    #[error("{0}")]
    Busy(String),
    /// The history or the sign-in provider cannot be used just now.
    #[error("{0}")]
    Unavailable(String),
    /// A fault of ours. Its text may name files and addresses, so it is only for the log and the terminal.
    #[error(transparent)]
    Internal(anyhow::Error),
}

impl ServiceError {
    pub fn invalid(message: impl Display) -> Self {
        Self::Invalid(format!("{message:#}"))
    }
}

impl From<BadQuery> for ServiceError {
    fn from(problem: BadQuery) -> Self {
        Self::invalid(problem)
    }
}

/// The lower layers return `anyhow` errors. This is the one place where their types are recovered.
impl From<anyhow::Error> for ServiceError {
    fn from(error: anyhow::Error) -> Self {
        if let Some(reason) = error.downcast_ref::<Unavailable>() {
            return Self::Unavailable(reason.to_string());
        }
        match error.downcast::<BadQuery>() {
            Ok(problem) => problem.into(),
            Err(error) => error.downcast().unwrap_or_else(Self::Internal),
        }
    }
}
