//! GPU and host exporters, on constructed bodies.

use inferscope::signal::Role;
use inferscope::signal::Signal::*;

use super::watch::{Watch, assert_near, capture};

fn exporter(name: &str) -> Watch {
    Watch::of([capture(&format!("{name}.constructed.prom"))])
}

#[test]
fn dcgm_counts_a_board_once_however_it_is_sliced_or_shared() {
    let dcgm = exporter("dcgm-mig-k8s");
    assert_eq!((dcgm.boards_and_devices(), dcgm.level(GpuPower)), ((2, 4), Some(1100.75)));
    let signals = [
        GpuUtilization,
        GpuMemoryUsage,
        GpuThrottledThermal,
        GpuThrottledPowerCap,
        GpuThrottledHardware,
        GpuLastXid,
    ];
    assert_eq!(
        signals.map(|signal| dcgm.gpu_level("GPU 1", signal)),
        [0.97, 73_500.0 / 81_559.0, 1.0, 1.0, 0.0, 48.0].map(Some)
    );
    assert_eq!(dcgm.gpu_level("GPU 0 · MIG 5", GpuUtilization), Some(0.35));
    assert_eq!(
        (dcgm.tracker.facts().role, dcgm.level(ExporterUp), dcgm.level(Up)),
        (Role::Exporter, Some(1.0), None)
    );
}

#[test]
fn dcgm_4_9_has_other_units_and_values_beside_the_blanks() {
    let dcgm = exporter("dcgm-4.9");
    let signals = [GpuUtilization, GpuMemoryBytes, GpuClock];
    assert_eq!(
        signals.map(|signal| dcgm.gpu_level("GPU 0", signal)),
        [0.93, 77_070_336_000.0, 1980.0].map(Some)
    );
    assert_near(dcgm.gpu_level("GPU 0", GpuMemoryUsage), 0.9012, 1e-4);
    assert_eq!(dcgm.gpu_level("GPU 1", GpuMemoryBytes), Some(2_147_483_648.0));
    for blank in ["2147483634", "140737488355330", "9223372036854775794"] {
        assert_eq!(
            Watch::of([format!("DCGM_FI_DEV_GPU_TEMP{{UUID=\"GPU-a\"}} {blank}\n")]).level(GpuTemperature),
            None
        );
    }
}

#[test]
fn an_xid_is_an_event_when_its_code_changes_or_its_count_rises() {
    let body = |code: u32, in_window: u32, errors: u32| {
        format!(
            "DCGM_FI_DEV_XID_ERRORS{{UUID=\"GPU-a\",err_code=\"{code}\"}} {code}\n\
             DCGM_EXP_XID_ERRORS_COUNT{{UUID=\"GPU-a\",xid=\"79\"}} {in_window}\n\
             DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{{UUID=\"GPU-a\"}} {errors}\n"
        )
    };
    let watch = Watch::of([
        body(48, 0, 2_147_483_634),
        body(48, 0, 7),
        body(79, 1, 9),
        body(79, 0, 9),
        body(79, 1, 9),
    ]);
    let events: Vec<_> =
        watch.values(GpuXidEvents).map(|(.., value)| value.as_counter().unwrap().increase).collect();
    assert_eq!((events, watch.total(GpuEccUncorrected)), (vec![0.0, 1.0, 0.0, 1.0], Some(2.0)));
}

#[test]
fn two_exporters_name_one_board_alike() {
    let part = |body: &str| Watch::of([body]).tracker.facts().gpus.keys().next().cloned();
    assert_eq!(part("DCGM_FI_DEV_POWER_USAGE{UUID=\"GPU-AB-12\"} 1\n").as_deref(), Some("GPU-ab-12"));
    assert_eq!(part("nvidia_smi_power_draw_watts{uuid=\"ab-12\"} 1\n").as_deref(), Some("GPU-ab-12"));
}

#[test]
fn nvidia_smi_can_fail_behind_a_200() {
    let mut watch = Watch::new();
    let problem = watch
        .scrape("nvidia_smi_last_collect_success 0\nnvidia_smi_temperature_gpu{uuid=\"a\"} 50\n")
        .problem;
    assert!(problem.unwrap().message.contains("run nvidia-smi"));
    assert_eq!((watch.level(ExporterUp), watch.level(GpuTemperature)), (Some(0.0), None));
}

#[test]
fn amd_partitions_have_no_sensors() {
    let body = capture("amd-mi300x.constructed.prom");
    for amd in [Watch::of([&body]), Watch::of([body.replace("amd_", "")])] {
        assert_eq!((amd.boards_and_devices(), amd.level(GpuPower)), ((2, 3), Some(952.0)));
        assert_eq!(
            [GpuUtilization, GpuClock].map(|signal| amd.gpu_level("GPU 0", signal)),
            [Some(0.88), Some(2100.0)]
        );
        assert_near(amd.gpu_level("GPU 0", GpuMemoryUsage), 0.8953, 1e-4);
        assert_eq!(amd.gpu_level("GPU 2 · partition 1", GpuPower), None);
    }
}

#[test]
fn node_usage_is_the_share_of_time_not_idle() {
    let body = |busy: u32, idle: u32| {
        let cpus = [0, 1].map(|cpu| {
            format!(
                "node_cpu_seconds_total{{cpu=\"{cpu}\",mode=\"user\"}} {busy}\nnode_cpu_seconds_total{{cpu=\"{cpu}\",mode=\"idle\"}} {idle}\n\
                 node_cpu_seconds_total{{cpu=\"{cpu}\",mode=\"iowait\"}} {idle}\nnode_cpu_guest_seconds_total{{cpu=\"{cpu}\",mode=\"user\"}} {busy}\n"
            )
        });
        cpus.concat()
            + "node_memory_MemTotal_bytes 1000\nnode_memory_MemAvailable_bytes 750\nnode_memory_MemFree_bytes 10\n"
    };
    let watch = Watch::of([body(100, 900), body(106, 901)]);
    assert_eq!((watch.levels(CpuUsage), watch.levels(CpuCores)), (vec![0.75], vec![1.5]));
    assert_eq!(watch.levels(MemoryUsage), [0.25; 2]);
}

#[test]
fn cadvisor_rates_follow_its_own_timestamps() {
    let body = |seconds: u32, sampled_s: u32| {
        let rows = ["", "POD", "server"].map(|container| {
            let labels = format!("{{container=\"{container}\",pod=\"llm-0\",name=\"n{container}\"}}");
            format!(
                "container_cpu_usage_seconds_total{labels} {seconds} 17900000{sampled_s}000\n\
                 container_memory_working_set_bytes{labels} 300\ncontainer_spec_memory_limit_bytes{labels} 1200\n\
                 container_spec_cpu_quota{labels} 400000\ncontainer_spec_cpu_period{labels} 100000\n"
            )
        });
        rows.concat() + "machine_cpu_cores 64\nmachine_memory_bytes 9000\n"
    };
    let watch = Watch::of([body(100, 10), body(100, 10), body(130, 25), body(130, 25)]);
    assert_eq!((watch.levels(CpuCores), watch.levels(CpuUsage)), (vec![2.0; 2], vec![0.5; 2]));
    assert_eq!((watch.level(MemoryBytes), watch.level(MemoryUsage)), (Some(300.0), Some(0.25)));
}
