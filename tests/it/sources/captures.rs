//! Single responses of real engines and exporters, against the values noted with them.

use std::path::Path;

use inferscope::signal::Signal::*;

use super::watch::{Watch, assert_near, report_on};
use crate::support::{repository, shared};

const MEBIBYTE: f64 = (1 << 20) as f64;

/// A capture's name begins with its dialect's.
fn assert_dialects_in(folder: &Path) -> usize {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let captures: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|ending| ending != "tsv" && ending != "md"))
        .collect();
    for path in &captures {
        let expected = match path.file_name().unwrap().to_str().unwrap().split(['-', '.']).next().unwrap() {
            "nim" => "vllm",
            "nvidia" => "nvidia_smi",
            name => name,
        };
        let report = report_on(&std::fs::read_to_string(path).unwrap());
        assert_eq!((&*report.dialect, report.skipped_lines), (expected, 0), "{path:?}");
        assert!(
            report.samples > 0 && report.missing.iter().all(|name| !report.signals.contains(name)),
            "{path:?}"
        );
        assert_eq!(report.missing.is_empty(), report.advice.is_empty(), "{path:?}");
    }
    captures.len()
}

#[test]
fn each_of_our_captures_is_recognised() {
    assert!(assert_dialects_in(&repository().join("tests/captures")) >= 18);
}

#[test]
#[ignore = "needs ../shared"]
fn each_third_party_capture_is_recognised() {
    assert!(
        assert_dialects_in(&shared("captures/engines")) + assert_dialects_in(&shared("captures/platforms"))
            >= 42
    );
}

fn real(path: &str) -> Watch {
    Watch::since_birth(&std::fs::read_to_string(shared("captures").join(path)).unwrap())
}

#[test]
#[ignore = "needs ../shared"]
fn third_party_vllm_in_each_spelling() {
    let v0 = real("engines/vllm-0.4.3.prom");
    assert_eq!(v0.totals([PromptTokens, OutputTokens, Itl, RequestsCompleted]), [5.0, 7.0, 6.0, 1.0]);
    assert_eq!([Tpot, CachedTokens, Requests5xx].map(|signal| v0.total(signal)), [None; 3]);
    assert_eq!((v0.level(Paused), v0.level(KvCacheCapacityTokens)), (Some(0.0), Some(7281.0 * 16.0)));

    let lora = real("engines/vllm-v0-lora-info.prom");
    assert_eq!((lora.level(ReportedCacheHitRatio), lora.total(OutputTokens)), (None, Some(955.0)));

    let speculative = real("engines/vllm-2026-spec-decode.prom");
    assert_eq!(
        speculative.totals([Itl, SpecDrafts, OutputTokens, Requests4xx]),
        [17_807.0, 17_807.0, 44_995.0, 1.0]
    );
    assert_eq!(speculative.totals([CachedTokens, PrefillTokens]), [3_241_216.0, 434_212.0]);
    assert_eq!(speculative.level(KvCacheCapacityTokens), Some(1_428_520.0));

    let nim = real("engines/nim-1.0.0.prom");
    assert_eq!(nim.totals([RequestsCompleted, FinishReasons, Itl, OutputTokens]), [5.0, 5.0, 169.0, 174.0]);

    let ray = real("engines/vllm-ray-2.32.prom");
    assert_eq!((ray.total(Requests5xx), ray.total(RequestsCompleted)), (None, ray.total(E2e)));
    assert!(ray.total(OutputTokens) > Some(0.0));
}

#[test]
#[ignore = "needs ../shared"]
fn third_party_sglang_in_each_spelling() {
    let old = real("engines/sglang-2024-docs.prom");
    assert_eq!((old.level(Running), old.level(Queued)), (Some(162.0), Some(2826.0)));
    assert_eq!(old.totals([ItlPerToken, Ttft, PromptTokens]), [7_400_757.0, 11_008.0, 8_128_902.0]);
    assert_eq!([RequestsCompleted, CachedTokens, Preemptions].map(|signal| old.total(signal)), [None; 3]);

    // Seven ranks: four near 35.43 and three near 141.42.
    assert_near(real("engines/sglang-dp8-attention.prom").level(ReportedOutputTokensPerS), 565.9857, 1e-3);
    let aborts = real("engines/sglang-2025-aborts.prom");
    assert_eq!(aborts.totals([RequestsCompleted, CachedTokens, RequestsCancelled]), [217.0, 2688.0, 157.0]);
    assert_eq!(real("engines/sglang-gateway-underscore.prom").total(PrefillTokens), Some(55.0));
}

#[test]
#[ignore = "needs ../shared"]
fn third_party_captures_of_other_engines() {
    let llamacpp = real("engines/llamacpp-2025-06.prom");
    assert_eq!(
        (llamacpp.totals([PrefillTokens, OutputTokens]), llamacpp.total(PromptTokens)),
        ([143.0, 673.0], None)
    );

    let tgi = real("engines/tgi-2025.prom");
    assert_eq!(
        tgi.totals([RequestsArrived, RequestsCompleted, Requests4xx, Requests5xx]),
        [111.0, 109.0, 2.0, 0.0]
    );
    assert_eq!((tgi.totals([PromptTokens, E2e]), tgi.total(SpecDrafts)), ([662.0, 109.0], None));

    let triton = real("engines/triton-2.38-gpu.prom");
    assert_eq!((triton.level(GpuPower), triton.level(GpuMemoryBytes)), (Some(32.09), Some(266_338_304.0)));
    let backend = real("engines/triton-trtllm-backend.prom");
    let levels =
        [Running, Queued, KvCacheCapacityTokens, KvCacheUsage].map(|signal| backend.level(signal).unwrap());
    assert_eq!(levels, [0.0, 1.0, 6239.0 * 64.0, 1.0 / 6239.0]);
    assert_eq!(
        real("engines/triton-vllm-backend.prom").totals([PromptTokens, OutputTokens, Itl]),
        [10.0, 16.0, 15.0]
    );

    assert_eq!(real("engines/dynamo-frontend-idle.prom").total(RequestsCompleted), Some(0.0));
    // Its one histogram has no count, so nothing can be said of it.
    assert_eq!(real("engines/trtllm-unprefixed.prom").total(E2e), None);

    let splash = real("platforms/mtplx-snapshot-splash.json");
    let signals = [
        RequestsCompleted,
        PromptTokens,
        CachedTokens,
        PrefillTokens,
        OutputTokens,
        SpecDraftTokens,
        SpecAcceptedTokens,
    ];
    assert_eq!(splash.totals(signals), [2.0, 1045.0, 480.0, 565.0, 39.0, 56.0, 29.0]);
    assert_eq!((splash.total(SpecDrafts), splash.level(Queued)), (None, Some(0.0)));
}

#[test]
#[ignore = "needs ../shared"]
fn third_party_gpu_and_host_exporters() {
    let gb200 = real("platforms/dcgm-gb200.prom");
    let signals = [GpuUtilization, GpuTemperature, GpuPower, GpuClock, GpuMemoryBytes, GpuMemoryUsage];
    let expected = [0.0, 28.0, 170.582, 120.0, 16.0 * MEBIBYTE, 16.0 / 189_470.0];
    assert_eq!(signals.map(|signal| gb200.gpu_level("GPU 0", signal).unwrap()), expected);
    assert_eq!((gb200.boards_and_devices(), gb200.level(GpuThrottledThermal)), ((4, 4), None));

    let t4 = real("platforms/dcgm-t4.prom");
    assert_eq!(
        (t4.boards_and_devices(), t4.level(GpuPower), t4.level(GpuThrottledHardware)),
        ((2, 2), Some(8.969), Some(0.0))
    );

    let signals = [GpuUtilization, GpuMemoryBytes, GpuPower, GpuTemperature];
    let h200 = real("platforms/nvidia-gpu-exporter-h200.prom");
    assert_eq!(
        signals.map(|signal| h200.gpu_level("GPU 0", signal)),
        [1.0, 33_934_016_512.0, 627.4, 52.0].map(Some)
    );
    assert_eq!(h200.level(GpuMemoryUsage), Some(33_934_016_512.0 / 150_754_820_096.0));
    let mig = real("platforms/nvidia-gpu-exporter-h100-mig.prom");
    assert_eq!(
        signals.map(|signal| mig.level(signal)),
        [None, Some(11_665_408_000.0), Some(433.78), Some(53.0)]
    );

    let cpus = real("platforms/node-exporter-gb200.prom");
    assert_near(cpus.level(CpuCores).unwrap() / cpus.level(CpuUsage).unwrap(), 144.0, 1e-9);
    assert_eq!(cpus.level(MemoryUsage), None);
    let linux = real("platforms/node-exporter-linux.prom");
    assert_eq!(linux.level(MemoryBytes), Some(2_625_277_952.0));
    assert_near(linux.level(MemoryUsage), 0.6851, 1e-4);

    let mut container = Watch::configured("select = { container = 'stress-ng-25' }");
    container.scrape(&std::fs::read_to_string(shared("captures/platforms/cadvisor-kubelet.prom")).unwrap());
    assert_eq!(container.level(MemoryBytes), Some(5_361_664.0));
    assert_eq!(container.level(MemoryUsage), Some(5_361_664.0 / 8_027_840_512.0));
}
