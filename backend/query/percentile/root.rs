//! Newton's method, kept inside a bracket.

/// Halving alone narrows a bracket to the precision of a float within this many rounds.
const MAX_ROUNDS: usize = 64;

/// Where an increasing function crosses zero between `low` and `high`. `measure` gives its value and
/// slope. Once a value is within `close_enough`, one more step is taken, which squares the error.
pub(super) fn find(
    (mut low, mut high): (f64, f64),
    start: f64,
    close_enough: f64,
    measure: impl Fn(f64) -> (f64, f64),
) -> f64 {
    let mut guess = start;
    for _ in 0..MAX_ROUNDS {
        let (value, slope) = measure(guess);
        if value < 0.0 {
            low = guess;
        } else {
            high = guess;
        }
        let next = guess - value / slope;
        let inside = low <= next && next <= high;
        if value.abs() <= close_enough {
            return if inside { next } else { guess };
        }
        guess = if inside { next } else { low.midpoint(high) };
    }
    guess
}
