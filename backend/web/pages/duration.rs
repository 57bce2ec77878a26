//! Tells someone who is typing a duration how it will be read.

use axum::extract::Query;
use serde::Deserialize;

use crate::input::parse_duration;
use crate::text::{Unit, sentence};

#[derive(Deserialize)]
pub struct Typed {
    #[serde(default)]
    text: String,
}

pub async fn explain(Query(Typed { text }): Query<Typed>) -> String {
    match parse_duration(&text).map(|length| length.as_seconds()) {
        // A number without a unit is the likeliest mistake, so the unit is spelled out.
        Ok(seconds) if text.trim().parse::<f64>().is_ok() => format!("Read as {seconds} seconds"),
        Ok(seconds) => format!("Read as {}", Unit::Seconds.format(seconds)),
        Err(problem) => sentence(&problem.to_string()),
    }
}
