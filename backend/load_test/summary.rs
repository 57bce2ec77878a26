//! Draws a run's conclusion from its steps, and puts it in sentences. No I/O.

use super::plan::rate_text;
use super::run::Run;
use super::sample::Objective;
use super::search::is_plateau;
use super::step::Step;
use crate::text::{self, Unit};

/// Above this, the client was too busy to keep to its schedule.
const MAX_SEND_LAG_S: f64 = 0.01;
const CACHE_HIT_TOLERANCE: f64 = 0.2;
/// Even unique prompts share their chat template, so about this many of their tokens may be cached.
const TEMPLATE_TOKENS: f64 = 40.0;
/// Answers count as short below this share of the length that was asked for.
const SHORT_ANSWERS: f64 = 0.9;
/// The engine served other traffic if it completed this many times the requests that the test sent.
const OTHER_TRAFFIC: f64 = 1.1;

/// Sets `holds_per_s`, `fails_per_s`, `limit` and `summary`.
pub fn conclude(run: &mut Run) {
    let best = run.best_step();
    let beyond = steps_beyond(run, best);
    // Where no heavier step shows a queue, requests may already queue in the one that holds.
    let with_queue =
        || beyond.iter().copied().chain(best).filter(|step| step.engine.queue_evidence.is_some());
    let queueing = with_queue().find(|step| step.engine.limit.is_some()).or_else(|| with_queue().next());

    let mut sentences = Vec::new();
    if let Some(objective) = run.objective.filter(|_| !run.steps.is_empty()) {
        let limit_is_seen = !beyond.is_empty() || queueing.is_some();
        sentences.extend(best.map(|best| holds_sentence(best, &objective, limit_is_seen)));
        sentences.extend(limit_sentences(
            best,
            beyond.first().copied(),
            queueing,
            &objective,
            run.engine.replicas,
        ));
    }
    sentences.extend(run.stopped.clone());
    if run.is_running() {
        sentences.push("The test is still running.".to_owned());
    }

    let fails_per_s =
        beyond.iter().map(|step| step.offered_per_s.unwrap_or(step.steady_per_s)).reduce(f64::min);
    let (holds_per_s, holds_in_flight) = (best.map(Step::throughput_per_s), best.map(|step| step.in_flight));
    run.limit = queueing.and_then(|step| step.engine.limit.clone());
    run.fails_per_s = fails_per_s.map(|fails| fails.max(holds_per_s.unwrap_or_default()));
    (run.holds_per_s, run.holds_in_flight, run.summary) = (holds_per_s, holds_in_flight, sentences.join(" "));
}

/// The steps with more load than the best one that the server did not carry, the lightest first.
fn steps_beyond<'a>(run: &'a Run, best: Option<&Step>) -> Vec<&'a Step> {
    let is_heavier = |step: &Step| match best {
        None => true,
        Some(best) if step.concurrency.is_some() && run.is_search && best.offered_per_s.is_some() => true,
        Some(best) => step.offered_per_s > best.offered_per_s || step.concurrency > best.concurrency,
    };
    let is_on_plateau = |step: &Step| run.steps.iter().any(|before| is_plateau(before, step));
    // A step that only ran out of tokens shows nothing about the server.
    let shows_limit =
        |step: &Step| !step.meets_objective || step.queue_grows || !step.ended_early && is_on_plateau(step);
    let mut steps: Vec<&Step> =
        run.steps.iter().filter(|step| is_heavier(step) && shows_limit(step)).collect();
    let order = |step: &Step| (step.concurrency, step.offered_per_s);
    steps.sort_by(|one, other| order(one).partial_cmp(&order(other)).unwrap_or(std::cmp::Ordering::Equal));
    steps
}

fn holds_sentence(best: &Step, objective: &Objective, limit_is_seen: bool) -> String {
    let rate = rate_text(best.throughput_per_s());
    let about = if best.concurrency.is_some() { "" } else { "about " };
    let at_once = text::number(best.in_flight.round().max(1.0));
    let at_least = if limit_is_seen { "" } else { "at least " };
    format!("Holds {at_least}{rate}, {about}{at_once} at once, with {objective}.")
}

fn limit_sentences(
    best: Option<&Step>,
    first_beyond: Option<&Step>,
    queueing: Option<&Step>,
    objective: &Objective,
    replicas: u32,
) -> Vec<String> {
    // The evidence is one replica's.
    let place = if replicas > 1 { "on the busiest replica, " } else { "" };
    let evidence = queueing.and_then(|step| Some(format!("{place}{}", step.engine.queue_evidence.as_ref()?)));
    let mut sentences = match (best, first_beyond, &evidence) {
        (None, Some(lightest), _) => {
            let seen = what_went_wrong(lightest, objective);
            let queue = evidence.as_ref().map(|evidence| format!("Requests queue: {evidence}."));
            [format!("No step had {objective}. At {}, {seen}.", lightest.load())]
                .into_iter()
                .chain(queue)
                .collect()
        }
        (Some(_), _, Some(evidence)) if queueing == best => {
            vec![format!("Requests already queue: {evidence}.")]
        }
        (Some(_), _, Some(evidence)) => vec![format!("Beyond that, requests queue: {evidence}.")],
        (Some(_), Some(next), None) => {
            vec![format!("At {}, {}.", next.load(), what_went_wrong(next, objective))]
        }
        (Some(_), None, None) => vec!["No step reached the limit.".to_owned()],
        (None, None, _) => Vec::new(),
    };
    sentences.extend(queueing.and_then(|step| step.engine.remedy.clone()));
    sentences
}

/// What the client saw, as a clause.
fn what_went_wrong(step: &Step, objective: &Objective) -> String {
    let seconds = |value: Option<f64>| Unit::Seconds.format_or_dash(value);
    match &step.failure {
        Some(cause) if step.fails_by_errors(objective) => {
            format!("{} of requests failed: {cause}", text::percent(step.failed_ratio()))
        }
        _ if step.ttft_at_target_s > Some(objective.ttft_s) => format!(
            "{} of first tokens took up to {}",
            text::percent(objective.target),
            seconds(step.ttft_at_target_s)
        ),
        _ if !step.meets_objective && objective.tpot_s.is_some() && step.tpot_p95_s > objective.tpot_s => {
            format!("95% of requests took up to {} for each further token", seconds(step.tpot_p95_s))
        }
        _ if !step.meets_objective => {
            format!("only {} of requests were good", text::percent(step.good_ratio))
        }
        _ if step.queue_grows => {
            "waits kept growing, because the server completed less than it was sent".to_owned()
        }
        _ => format!("throughput had stopped rising, at {}", rate_text(step.steady_per_s)),
    }
}

/// The reasons to doubt a run's figures.
pub fn warnings(run: &Run) -> Vec<String> {
    let (Some(objective), Some(workload)) = (run.objective, run.workload) else { return Vec::new() };
    let mut warnings = Vec::new();
    let mut warn = |applies: &dyn Fn(&Step) -> bool, text: &dyn Fn(&str) -> String| {
        let numbered = (1_u32..).zip(&run.steps).filter(|(_, step)| applies(step));
        let numbers: Vec<String> = numbered.map(|(number, _)| number.to_string()).collect();
        match numbers.as_slice() {
            [] => {}
            [one] => warnings.push(text(&format!("step {one}"))),
            [most @ .., last] => warnings.push(text(&format!("steps {} and {last}", most.join(", ")))),
        }
    };

    let longest_lag = run.steps.iter().filter_map(|step| step.send_lag_p99_s).fold(0.0, f64::max);
    warn(&|step| step.send_lag_p99_s > Some(MAX_SEND_LAG_S), &|steps| {
        format!(
            "The client itself lagged in {steps}: its p99 send lag reached {}, which is counted in the latencies. \
             Run it on a less busy machine.",
            text::seconds(longest_lag)
        )
    });
    let needed = objective.requests_needed();
    warn(&|step| step.ttft_count < needed, &|steps| {
        let percentile = (objective.target * 1e4).round() / 100.0;
        format!("Too few requests in {steps} for a p{percentile}, which needs {needed}. Lengthen the steps.")
    });
    warn(&|step| (needed..100).contains(&step.ttft_count), &|steps| {
        format!("Too few requests in {steps} for a p99, which needs 100, so it is the slowest request.")
    });
    warn(&|step| step.holds() && step.has_long_requests(), &|steps| {
        format!("In {steps}, requests were long beside the step, so Done/s is less than the throughput.")
    });
    let planned_hits = workload.shared_ratio();
    let tolerance = CACHE_HIT_TOLERANCE.max(TEMPLATE_TOKENS / f64::from(workload.prompt_tokens));
    let hits_differ =
        |step: &Step| step.cache_hit_ratio.is_some_and(|hits| (hits - planned_hits).abs() > tolerance);
    warn(&hits_differ, &|steps| {
        format!(
            "In {steps}, the cached share of the prompts was far from the {} that they share.",
            text::percent(planned_hits)
        )
    });
    let asked = |step: &Step| (step.requests - step.failed) as f64 * f64::from(workload.output_tokens);
    warn(
        &|step| step.output_tokens.is_some_and(|tokens| (tokens as f64) < asked(step) * SHORT_ANSWERS),
        &|steps| {
            format!(
                "In {steps}, answers ended before their {} tokens, so the load was lighter than planned.",
                workload.output_tokens
            )
        },
    );
    let has_other_traffic = |step: &Step| {
        step.engine.engine_requests_completed > Some(step.requests as f64 * OTHER_TRAFFIC + 1.0)
    };
    warn(&has_other_traffic, &|steps| {
        format!(
            "The engine also served other requests in {steps}, so it can take more than the test's own load."
        )
    });
    warnings
}
