//! Prompts made of random words, so that no prefix cache holds them from another request or run.

use std::sync::LazyLock;

/// Four random words are enough to tell a prompt's start from that of the others in a step.
pub const MIN_UNIQUE_WORDS: usize = 4;

/// A server that does not accept `ignore_eos` stops when the model does, so ask for a long answer.
const INSTRUCTION: &str = ". Write a long story.";

/// Common words, which nearly every tokenizer reads as one token each. That keeps all prompts of
/// the same number of words the same length.
static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    "air animal answer apple area arm art baby back bag ball band bank bar base bed bell bird black block \
     blood blue board boat body bone book box boy brain bread bridge brother building bus business camp car \
     card case cat cell center chair change child church circle city class clock cloud coast coffee cold \
     color company corner country course cover cow cup dance dark day design dinner doctor dog door dream \
     dress drink earth east edge egg end energy engine evening eye face fact family farm father field film \
     fire fish floor flower food foot force forest form friend front fruit game garden gas gift girl glass \
     gold grass green ground group hair half hall hand hat head heart heat hill history hole home horse hour \
     house ice idea iron island job key king kitchen lake land language law leaf leg letter life light line \
     list love machine map market meal meat metal milk mind minute money month moon morning mother mountain \
     mouth music name nature neck news night noise north nose note number ocean office oil order page paint \
     paper park party path peace people picture piece place plan plane plant point power price queen \
     question radio rain red ring river road rock roof room root salt sand school science sea season seat \
     seed ship shop side sign silver sister skin sky snow soil song sound south space spring square star \
     station steel stone store storm street sugar summer sun table teacher team test time tool town train \
     tree valley village voice wall water wave weather week west wheel wind window winter wood word work \
     world year"
        .split_whitespace()
        .collect()
});

/// The prompts of one run.
#[derive(Clone, Debug)]
pub struct Prompts {
    shared: String,
    unique_words: usize,
}

impl Prompts {
    /// The shared words are drawn anew for each value, so they are unique to the run.
    pub fn new(shared_words: usize, unique_words: usize) -> Self {
        let mut shared = String::new();
        push_words(&mut shared, shared_words);
        Self { shared, unique_words: unique_words.max(MIN_UNIQUE_WORDS) }
    }

    /// The same shared start, with an end of another length.
    pub fn with_unique_words(self, unique_words: usize) -> Self {
        Self { unique_words: unique_words.max(MIN_UNIQUE_WORDS), ..self }
    }

    pub fn unique_words(&self) -> usize {
        self.unique_words
    }

    /// The text holds only letters, spaces and full stops, so JSON needs no escapes for it.
    pub fn draw(&self) -> String {
        let mut prompt = self.shared.clone();
        push_words(&mut prompt, self.unique_words);
        prompt + INSTRUCTION
    }
}

fn push_words(text: &mut String, count: usize) {
    let (words, mut choices) = (WORDS.as_slice(), vec![0_u8; count]);
    rand::fill(choices.as_mut_slice());
    for choice in choices {
        if !text.is_empty() {
            text.push(' ');
        }
        text.push_str(words[usize::from(choice) % words.len()]);
    }
}
