//! Turns a message into a sentence that can stand alone.

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// Messages are written to follow a colon in a terminal. Here they stand alone.
pub fn sentence(text: &str) -> String {
    let text = text.trim().trim_end_matches('.');
    let first_word = text.split(' ').next().unwrap_or_default();
    // Names such as vLLM, llama.cpp and inferscope keep their spelling.
    let is_plain_word =
        first_word.bytes().all(|letter| letter.is_ascii_lowercase()) && first_word != "inferscope";
    match text.split_at_checked(1).filter(|_| is_plain_word) {
        Some((first, rest)) => format!("{}{rest}.", first.to_uppercase()),
        None => format!("{text}."),
    }
}
