//! Config keys that people write with or without quotes, and with or without a list's brackets.

use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
#[serde(untagged, expecting = "text or a whole number")]
enum Scalar {
    Number(u64),
    Text(String),
}

impl From<Scalar> for String {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::Number(number) => number.to_string(),
            Scalar::Text(text) => text,
        }
    }
}

pub fn text_or_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Some(Scalar::deserialize(deserializer)?.into()))
}

pub fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a name, or a list of names")]
    enum Typed {
        One(Scalar),
        Many(Vec<Scalar>),
    }
    Ok(match Typed::deserialize(deserializer)? {
        Typed::One(only) => vec![only.into()],
        Typed::Many(all) => all.into_iter().map(String::from).collect(),
    })
}
