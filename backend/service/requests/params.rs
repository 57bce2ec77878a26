//! The parameters that choose requests, as they were typed.

use std::collections::BTreeMap;

use crate::requests::{Field, Outcome, Source};
use crate::service::{ServiceError, ServiceResult};

/// What the routes and the tab take besides a range, a model and a replica. A blank value counts as absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, utoipa::IntoParams, serde::Deserialize)]
#[into_params(parameter_in = Query)]
pub struct RequestFilter {
    /// Only this client, by its id or by the name that an admin gave it.
    pub client: Option<String>,
    /// `ok`, `error`, `rejected` or `cancelled`.
    pub outcome: Option<String>,
    /// `tap`, `trace`, `engine`, `bench` or `probe`.
    pub source: Option<String>,
    /// `min_FIELD` and `max_FIELD` for any numeric field, such as `min_ttft_s=2`.
    #[param(ignore)]
    pub bounds: BTreeMap<String, String>,
}

impl RequestFilter {
    /// Takes one pair of a query string, and ignores it if the key is not one of its own.
    pub fn set(&mut self, key: &str, value: Option<String>) {
        match (key, value) {
            ("client", value) => self.client = value,
            ("outcome", value) => self.outcome = value,
            ("source", value) => self.source = value,
            _ if !key.starts_with("min_") && !key.starts_with("max_") => {}
            (_, Some(value)) => _ = self.bounds.insert(key.to_owned(), value),
            (_, None) => _ = self.bounds.remove(key),
        }
    }

    pub fn pairs(&self) -> impl Iterator<Item = (String, String)> {
        let named = [("client", &self.client), ("outcome", &self.outcome), ("source", &self.source)];
        let named = named.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value.clone()?)));
        named.chain(self.bounds.clone())
    }

    pub(super) fn outcome(&self) -> ServiceResult<Option<Outcome>> {
        // Americans spell it with one `l`.
        let typed =
            self.outcome.as_deref().map(|typed| typed.to_lowercase().replace("canceled", "cancelled"));
        choice("outcome", typed.as_deref(), &Outcome::ALL, Outcome::name)
    }

    pub(super) fn source(&self) -> ServiceResult<Option<Source>> {
        choice("source", self.source.as_deref(), &Source::ALL, Source::name)
    }

    pub fn checked_bounds(&self) -> ServiceResult<Vec<Bound>> {
        let check = |(key, typed): (&String, &String)| {
            let (side, name) = key.split_at("min_".len());
            let field = Field::named(name).filter(|field| field.is_numeric()).ok_or_else(|| {
                ServiceError::invalid(format_args!(
                    "requests have no numeric field {name:?}; write a bound like min_ttft_s=2"
                ))
            })?;
            let value =
                typed.trim().parse::<f64>().ok().filter(|value| !value.is_nan()).ok_or_else(|| {
                    ServiceError::invalid(format_args!(
                        "{key} must be a number, in seconds or tokens, and not {typed:?}"
                    ))
                })?;
            Ok(Bound { field, is_lower: side == "min_", value })
        };
        self.bounds.iter().map(check).collect()
    }
}

/// A limit that a field's value may equal.
#[derive(Clone, Copy)]
pub struct Bound {
    pub field: Field,
    pub is_lower: bool,
    pub value: f64,
}

fn choice<T: Copy>(
    key: &str,
    typed: Option<&str>,
    all: &[T],
    name: fn(T) -> &'static str,
) -> ServiceResult<Option<T>> {
    let Some(typed) = typed else { return Ok(None) };
    all.iter().copied().find(|known| name(*known).eq_ignore_ascii_case(typed.trim())).map(Some).ok_or_else(
        || {
            let names: Vec<_> = all.iter().copied().map(name).collect();
            ServiceError::invalid(format_args!(
                "{key} cannot be {typed:?}; choose one of {}",
                names.join(", ")
            ))
        },
    )
}
