//! What a step measures, against a mock with known timings.

use std::collections::HashSet;

use inferscope::config::Source;
use inferscope::load_test::{ChatRequest, Client, InferenceServer, poisson_arrivals};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::mock::{Behaviour, Fault, Mock, TEMPLATE_TOKENS};
use super::{has_warning, number, run_against};
use crate::support::eventually;

/// Calibration sends two short requests and one of full size.
const CALIBRATION_REQUESTS: usize = 3;

fn reasoning_model() -> Behaviour {
    Behaviour { role_at_ms: 10, reasoning_at_ms: 200, content_at_ms: 1000, ..Behaviour::default() }
}

/// A busy machine can only make a token late, so every request must be at least the mock's time, and
/// one of them must be within 5 ms of it.
#[tokio::test(flavor = "multi_thread")]
async fn the_first_token_is_the_first_reasoning_to_within_five_milliseconds() {
    let mock = Mock::start(reasoning_model()).await;
    let base = mock.url.parse().unwrap();
    let server = InferenceServer::new(base, None, None, Source::Config);
    let (client, cancel) = (Client::new(server, None).unwrap(), CancellationToken::new());
    let request = ChatRequest { model: "mock-model".to_owned(), ignore_eos: true };
    eventually("a request that the machine did not delay", async || {
        let sample =
            client.chat("mock-model", request.body("hello", 33), Instant::now(), &cancel).await.sample;
        let ttft = sample.ttft_s.unwrap();
        assert!(ttft >= 0.2 && sample.e2e_s >= 1.0, "{sample:?}");
        assert_eq!(sample.output_tokens, Some(33));
        (ttft <= 0.205).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn counts_are_the_servers_own_and_a_freeze_shows_in_p99() {
    let mock =
        Mock::start(Behaviour { freeze_at: Some(CALIBRATION_REQUESTS + 10), ..reasoning_model() }).await;
    let run = run_against(&mock.url, "--rate 20 --for 5s --prompt-tokens 300 --output-tokens 33").await;
    let (step, received) = (&run["steps"][0], mock.account().received[CALIBRATION_REQUESTS..].to_vec());

    assert_eq!((received.len(), &step["requests"], &step["failed"]), (100, &100.into(), &0.into()));
    assert_eq!(step["output_tokens"], 3300, "four tokens come in each chunk");
    let prompt_tokens: u64 = received.iter().map(|request| request.prompt_tokens).sum();
    assert_eq!(step["prompt_tokens"], prompt_tokens);
    assert!(received.iter().all(|request| request.prompt_tokens.abs_diff(300) <= 2));
    assert_eq!(number(&step["cache_hit_ratio"]), (100 * TEMPLATE_TOKENS) as f64 / prompt_tokens as f64);

    // The requests that were due during the freeze were still sent, and waited for it to end.
    assert!(number(&step["ttft_p99_s"]) >= 1.7, "{step}");
    assert!(number(&step["ttft_p50_s"]) >= 0.2 && step["meets_objective"] == false, "{step}");
    // Those sent in the last second end after the step, so they count in its totals and not in its rates.
    let sent_in_time = poisson_arrivals(20.0, 5.0, 0).iter().filter(|sent| **sent < 4.0).count();
    assert!(number(&step["completed_per_s"]) <= sent_in_time as f64 / 5.0, "{step}");
    assert!(number(&step["goodput_per_s"]) < number(&step["completed_per_s"]), "{step}");
    assert_eq!(step["e2e_count"], 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_failure_counts_against_goodput() {
    const FAULTS: [Fault; 4] = [Fault::Status(500), Fault::ErrorInStream, Fault::CutShort, Fault::NoTokens];
    let fault = |number: usize| number.is_multiple_of(5).then(|| FAULTS[number / 5 % 4]);
    let mock = Mock::start(Behaviour { fault, ..Behaviour::default() }).await;
    let run =
        run_against(&mock.url, "--rate 40,50 --for 1s --prompt-tokens 50 --output-tokens 5 --ttft 1m").await;

    let step = &run["steps"][0];
    assert_eq!(
        (&step["requests"], &step["failed"], &step["ttft_count"]),
        (&40.into(), &8.into(), &32.into())
    );
    assert_eq!((&step["output_tokens"], &step["meets_objective"]), (&160.into(), &false.into()));
    assert!(number(&step["goodput_per_s"]) <= 32.0);
    assert_eq!(
        (run["steps"].as_array().unwrap().len(), &run["state"]),
        (1, &"failed".into()),
        "it stops on errors"
    );
    assert!(run["summary"].as_str().unwrap().contains("8 of 40 requests failed"), "{run}");
}

#[tokio::test(flavor = "multi_thread")]
async fn prompts_are_unique_to_their_request_and_run() {
    let mock = Mock::start(Behaviour::default()).await;
    for _ in 0..2 {
        run_against(&mock.url, "--rate 50 --for 500ms --prompt-tokens 100 --output-tokens 2").await;
    }
    let received = mock.account().received.clone();
    let starts: HashSet<Vec<&str>> =
        received.iter().map(|one| one.prompt.split(' ').take(6).collect()).collect();
    assert_eq!((starts.len(), received.len()), (56, 56));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_preset_shrinks_to_the_context_and_keeps_its_shared_share() {
    for lists_context in [true, false] {
        let behaviour =
            Behaviour { context: 4096, lists_context, accepts_ignore_eos: false, ..Behaviour::default() };
        let mock = Mock::start(behaviour).await;
        let run = run_against(&mock.url, "--preset long-context --rate 10 --for 500ms").await;
        assert_eq!(run["steps"][0]["failed"], 0, "{run}");
        assert!(has_warning(&run, "shrunk to fit"), "{run}");

        let received = mock.account().received.clone();
        let [one, other] = received.last_chunk().unwrap();
        assert!((2000..=3896).contains(&one.prompt_tokens) && one.output_tokens == 200);
        let common =
            one.prompt.bytes().zip(other.prompt.bytes()).take_while(|(one, other)| one == other).count();
        assert!((0.87..0.93).contains(&(common as f64 / one.prompt.len() as f64)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_server_does_not_give_is_null() {
    let mock = Mock::start(Behaviour { has_usage: false, metrics_status: 404, ..Behaviour::default() }).await;
    let run = run_against(&mock.url, "--rate 10 --for 500ms --prompt-tokens 50 --ttft 1m").await;
    for unknown in
        ["output_tokens", "output_tokens_per_s", "cache_hit_ratio", "tpot_p50_s", "running", "concurrency"]
    {
        assert!(run["steps"][0].get(unknown).unwrap().is_null(), "{unknown}");
    }
    assert_eq!((&run["holds_per_s"], &run["limit"]), (&10.0.into(), &serde_json::Value::Null));
    for words in ["an estimate", "Only the client's side", "Too few requests in step 1 for a p95"] {
        assert!(has_warning(&run, words), "{words}: {run}");
    }
}

#[test]
fn gaps_between_arrivals_are_exponential_and_repeatable() {
    let arrivals = poisson_arrivals(100.0, 200.0, 7);
    assert_eq!((arrivals.len(), &arrivals), (20_000, &poisson_arrivals(100.0, 200.0, 7)));
    assert_ne!(arrivals, poisson_arrivals(100.0, 200.0, 8));
    for mean_gaps in [0.25, 1.0, 3.0_f64] {
        let longer = arrivals.windows(2).filter(|pair| pair[1] - pair[0] > mean_gaps / 100.0).count();
        assert!((longer as f64 / 20_000.0 - (-mean_gaps).exp()).abs() < 0.01, "{mean_gaps}");
    }
}
