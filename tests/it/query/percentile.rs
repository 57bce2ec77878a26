use inferscope::query::Spread;
use inferscope::signal::{Bucket, Histogram};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{assert_near, observed};

const VLLM_TTFT: [f64; 14] = [0.001, 0.01, 0.04, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0];
const SGLANG_QUEUE: [f64; 7] = [0.0, 0.005, 0.2, 0.6, 2.0, 8.0, 30.0];

fn estimate(distribution: &Histogram, fraction: f64) -> f64 {
    Spread::of(distribution).percentile(fraction).unwrap().estimate
}

fn nearest_rank(observations: &[f64], percent: usize) -> f64 {
    let mut sorted = observations.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

#[test]
fn one_observation_is_reported_as_it_was_with_its_bucket() {
    for (observation, low, high) in [(1.1, 1.0, Some(2.5)), (2.5, 1.0, Some(2.5)), (93.0, 40.0, None)] {
        let found = Spread::of(&observed(&VLLM_TTFT, &[observation])).percentile(0.95).unwrap();
        assert_eq!((found.estimate, found.low, found.high, found.count), (observation, low, high, 1));
    }
}

#[test]
fn a_quick_server_is_not_reported_at_the_top_of_a_wide_first_bucket() {
    // The tilted density is then an exponential with a mean of 20 ms. Interpolation says 297 ms.
    let quick = observed(&[0.3, 0.5], &[0.02; 500]);
    assert_near(estimate(&quick, 0.99), 0.02 * 100_f64.ln(), 1e-5);
    assert_near(estimate(&quick, 0.5), 0.02 * 2_f64.ln(), 1e-6);
}

#[test]
fn a_missing_or_impossible_sum_gives_plain_interpolation() {
    for sum in [None, Some(0.5), Some(1e6), Some(f64::NAN), Some(f64::INFINITY)] {
        let distribution = Histogram { sum, ..observed(&VLLM_TTFT, &[1.1; 10]) };
        assert_near(estimate(&distribution, 0.95), 1.0 + 0.95 * 1.5, 1e-12);
    }
}

#[test]
fn observations_on_an_edge_are_found_there() {
    assert_near(estimate(&observed(&VLLM_TTFT, &[0.0; 40]), 0.99), 0.0, 1e-6);
    assert_near(estimate(&observed(&VLLM_TTFT, &[2.5; 40]), 0.5), 2.5, 1e-6);
    assert_eq!(estimate(&observed(&SGLANG_QUEUE, &[0.0, 0.0, 0.0, 1.0]), 0.5), 0.0);
}

#[test]
fn past_the_last_bound_the_sum_places_the_estimate_and_there_is_no_high_bound() {
    let slow = observed(&VLLM_TTFT, &[100.0; 10]);
    let median = Spread::of(&slow).percentile(0.5).unwrap();
    assert_eq!((median.low, median.high), (40.0, None));
    assert_near(median.estimate, 40.0 + 60.0 * 2_f64.ln(), 1e-6);
    assert_eq!(estimate(&Histogram { sum: None, ..slow }, 0.5), 40.0);
}

#[test]
fn among_few_observations_the_sum_limits_each_one() {
    // With a sum of 41.2, neither of two observations above 20 can exceed 21.2.
    let found = Spread::of(&observed(&VLLM_TTFT, &[20.5, 20.7])).percentile(0.99).unwrap();
    assert!((20.7..=21.2).contains(&found.estimate), "{found:?}");
    assert_eq!((found.low, found.high), (20.0, Some(40.0)));
}

#[test]
fn a_source_with_only_a_mean_has_no_percentile_and_widens_the_bounds_of_others() {
    let mut merged = observed(&[], &[0.1, 0.3]);
    assert_eq!(Spread::of(&merged).percentile(0.5), None);

    merged.merge(&observed(&VLLM_TTFT, &[2.0; 8]));
    let found = Spread::of(&merged).percentile(0.95).unwrap();
    assert_eq!((found.low, found.high, found.count), (1.0, None, 10));
    assert!((1.0..=2.5).contains(&found.estimate));
}

#[test]
fn narrow_buckets_give_true_percentiles() {
    let bounds: Vec<f64> = (-400..400).map(|power| 1.01_f64.powi(power)).collect();
    let timings: Vec<f64> = (1..=237).map(|index| 0.05 + f64::from(index * index) / 4000.0).collect();
    for percent in [50, 95, 99] {
        let truth = nearest_rank(&timings, percent);
        assert_near(estimate(&observed(&bounds, &timings), percent as f64 / 100.0), truth, truth * 0.01);
    }
}

#[test]
fn a_mix_of_single_observations_gives_their_exact_percentiles() {
    let timings: Vec<f64> = (1..=100).map(|index| f64::from(index * 37 % 101) * 0.7).collect();
    let steps: Vec<Spread> =
        timings.iter().map(|timing| Spread::of(&observed(&VLLM_TTFT, &[*timing]))).collect();
    for percent in [7, 50, 95, 99] {
        let found = Spread::mix(&steps).percentile(percent as f64 / 100.0).unwrap();
        assert_eq!(found.estimate, nearest_rank(&timings, percent));
    }
}

#[test]
fn overlapping_layouts_add_their_densities() {
    let buckets = vec![Bucket { low: 0.0, high: 4.0, count: 10 }, Bucket { low: 1.0, high: 2.0, count: 10 }];
    // Between 1 and 2, 2.5 x + 10 (x - 1) observations lie below x, which is 10 at 1.6.
    let median = Spread::of(&Histogram { buckets, sum: None }).percentile(0.5).unwrap();
    assert_near(median.estimate, 1.6, 1e-9);
    assert_eq!((median.low, median.high), (0.0, Some(2.0)));
}

fn timings() -> impl Strategy<Value = Vec<f64>> {
    let timing = prop_oneof![1 => Just(0.0), 1 => Just(2.5), 20 => (-7.0..5.0).prop_map(f64::exp)];
    prop::collection::vec(timing, 1..40)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_solution_reproduces_the_sum(timings in timings()) {
        let spread = Spread::of(&observed(&VLLM_TTFT, &timings));
        // A mean is the integral of the quantiles. Each observation gets whole slices of it.
        let slices = timings.len() * 200;
        let quantiles = (0..slices).map(|slice| spread.percentile((slice as f64 + 0.5) / slices as f64).unwrap().estimate);
        let sum: f64 = timings.iter().sum();
        assert_near(quantiles.sum::<f64>() / 200.0, sum, sum * 0.003 + 1e-6);
    }

    #[test]
    fn the_truth_lies_within_the_bounds_however_steps_and_layouts_mix(
        steps in prop::collection::vec((timings(), timings()), 1..6),
    ) {
        let spreads: Vec<Spread> = steps.iter().map(|(one, other)| {
            let mut merged = observed(&VLLM_TTFT, one);
            merged.merge(&observed(&SGLANG_QUEUE, other));
            Spread::of(&merged)
        }).collect();
        let mix = Spread::mix(&spreads);
        let all: Vec<f64> = steps.iter().flat_map(|(one, other)| one.iter().chain(other)).copied().collect();

        let mut previous = 0.0;
        for percent in [1, 50, 95, 99] {
            let fraction = percent as f64 / 100.0;
            let found = mix.percentile(fraction).unwrap();
            let certain = found.low..=found.high.unwrap_or(f64::MAX);
            prop_assert!(certain.contains(&nearest_rank(&all, percent)) && certain.contains(&found.estimate));
            prop_assert!(found.estimate >= previous - 1e-9);
            previous = found.estimate;
        }
    }
}
