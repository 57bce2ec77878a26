//! Finds the name that a misspelt one was probably meant to be.

/// No name is this long, and comparing a longer text would only waste time.
const MAX_TYPED_BYTES: usize = 200;
/// A name with less in common than this is a different word, not a misspelling.
const MIN_SIMILARITY: f64 = 0.5;

/// The known name that is nearest to what was typed, if any is near. Letter case does not matter.
fn nearest_name<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = (typed.len() <= MAX_TYPED_BYTES).then(|| typed.trim().to_lowercase())?;
    let scored = known
        .into_iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&typed, &name.to_lowercase()), name));
    // Of names that are equally near, the first is taken.
    let (similarity, name) = scored.reduce(|best, next| if next.0 > best.0 { next } else { best })?;
    (similarity >= MIN_SIMILARITY).then_some(name)
}

/// The end of a message about an unknown name: the nearest name if there is one, and general advice.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>, advice: &str) -> String {
    match nearest_name(typed, known) {
        Some(name) => format!("; did you mean {name}? Otherwise {advice}"),
        None => format!("; {advice}"),
    }
}
