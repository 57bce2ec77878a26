//! Tensor and memory activity, and the engines' own estimates of their work.

use super::fixture::*;
use crate::support::Server;

#[tokio::test]
async fn estimates_are_averaged_over_engines_and_a_flat_zero_is_no_reading() {
    let (data, start) = (tempfile::tempdir().unwrap(), unix_ms("2026-03-02T00:00:00Z"));
    let scraped = || moments(start, start + 10 * MINUTE, MINUTE);
    // Each minute, the two engines count 2 and 4 times `pace` in each of their three counters.
    let with_estimates = |number, pace: u64| {
        let mut scrapes = replica("llama", number, scraped(), |_| true);
        for (scrape, minute) in scrapes.iter_mut().zip(0..) {
            for (what, engine) in
                ["flops", "read_bytes", "write_bytes"].into_iter().flat_map(|what| [(what, 1), (what, 2)])
            {
                let total = minute * engine * 2 * pace;
                scrape.body += &format!(
                    "vllm:estimated_{what}_per_gpu_total{{engine=\"{engine}\",model_name=\"llama\"}} {total}\n"
                );
            }
        }
        scrapes
    };
    let mut gpus = exporter("a", &["one"], scraped());
    for scrape in &mut gpus {
        scrape.body += "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{gpu=\"0\",UUID=\"GPU-one\"} 0.25\n\
                        DCGM_FI_PROF_DRAM_ACTIVE{gpu=\"0\",UUID=\"GPU-one\"} 0.75\n";
    }
    import(data.path(), "on", &[with_estimates(1, 60_000), with_estimates(2, 60_000), gpus]);
    import(data.path(), "off", &[with_estimates(1, 0)]);
    let server = Server::start(data.path(), &["serve"]);

    let expected = [
        ("estimated_flops_per_gpu_per_s", 3000.0),
        ("estimated_bytes_per_gpu_per_s", 6000.0),
        ("gpu_tensor_activity", 0.25),
        ("gpu_memory_activity", 0.75),
    ];
    assert_figures(&server.json("/api/v1/endpoints/on/summary").await, &expected);
    let off = server.json("/api/v1/endpoints/off/summary").await;
    assert!(expected.iter().all(|(column, _)| off.get(column).is_none()), "{off}");
    for (endpoint, is_shown) in [("on", true), ("off", false)] {
        let page = server.text(&format!("/endpoints/{endpoint}")).await;
        assert!(
            ["Tensor core activity", "Estimated FLOP"].iter().all(|title| page.contains(title) == is_shown),
            "{endpoint}"
        );
    }
}
