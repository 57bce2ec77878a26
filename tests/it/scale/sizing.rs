//! Many replicas. These check the counts, and print the figures of `docs/performance.md`.
//!
//! `INFERSCOPE_TEST_REPLICAS` sets the size, and `INFERSCOPE_TEST_BINARY` names a release build.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use inferscope::demo::{Engine, Fault, Scenario, Simulation, Target};
use inferscope::signal::{Millis, TimeRange, UnixMs};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::servers::Service;
use super::wait_for_completed;
use crate::support::{MockEngine, Process, Server, client, eventually, inferscope, vllm_body};

fn setting(name: &str, usual: usize) -> usize {
    std::env::var(format!("INFERSCOPE_TEST_{name}")).map_or(usual, |text| text.parse().unwrap())
}

fn binary() -> Command {
    std::env::var_os("INFERSCOPE_TEST_BINARY").map_or_else(inferscope, Command::new)
}

/// Seconds of CPU, and resident MiB.
fn usage(process: &Process) -> (f64, f64) {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.child.id())).unwrap();
    let field = |index: usize| {
        stat.rsplit(')').next().unwrap().split(' ').nth(index - 2).unwrap().parse::<f64>().unwrap()
    };
    ((field(14) + field(15)) / 100.0, field(24) * 4096.0 / f64::from(1 << 20))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Linux"]
async fn short_lived_replicas_are_all_counted_and_leave_memory_flat() {
    const WAVES: usize = 20;
    let wave = setting("REPLICAS", 200) / WAVES;
    let births = Arc::new(Mutex::new(Vec::new()));
    let shared = births.clone();
    let pod = get(async move |Path(pod): Path<usize>| vllm_body(3, shared.lock()[pod / wave]));
    let engine = MockEngine::start_with(0, "", Router::new().route("/{pod}/metrics", pod)).await;

    let folder = TempDir::new().unwrap();
    let (config, list) = (folder.path().join("inferscope.toml"), folder.path().join("pods.json"));
    let endpoint = "[[endpoint]]\nname = 'chat'\nthis_host = false\n[[endpoint.discover]]\nfile = 'pods.json'\nrefresh = '100ms'";
    fs::write(&config, format!("data = 'data'\ninterval = '1s'\n{endpoint}")).unwrap();
    fs::write(&list, "[]").unwrap();
    let server = Server::from_command(binary().arg("serve").arg("--config").arg(&config));
    eventually("the empty list", async || {
        super::listed(&server, "chat").await.filter(|one| one["status"] == "idle")
    })
    .await;

    let mut resident = Vec::new();
    for turn in 0..WAVES {
        births.lock().push(UnixMs::now().0 as u64 / 1000 + 1);
        let targets: Vec<_> =
            (turn * wave..(turn + 1) * wave).map(|pod| format!("{}/{pod}/metrics", engine.address)).collect();
        fs::write(&list, serde_json::json!([{"targets": targets}]).to_string()).unwrap();
        wait_for_completed(&server, "chat", 3 * ((turn + 1) * wave) as u64).await;
        resident.push(usage(&server.process).1.round());
    }
    let pages =
        [server.text("/endpoints/chat").await.len(), server.text("/endpoints/chat/replicas").await.len()];
    println!(
        "{} replicas: resident MiB after each wave {resident:?}; bytes of the two pages {pages:?}",
        WAVES * wave
    );
    assert!(resident[WAVES - 1] < resident[WAVES / 2] * 1.5 && pages.iter().all(|bytes| *bytes < 1 << 20));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Linux and victoria-metrics"]
async fn a_collector_carries_a_simulated_fleet() {
    let (replicas, seconds) = (setting("REPLICAS", 4), setting("SECONDS", 5));
    let fleet = Arc::new(Mutex::new(Vec::<Simulation>::new()));
    let shared = fleet.clone();
    let mut idle = Simulation::new(Scenario::new(Engine::Vllm, 0), UnixMs(0));
    let unused = idle.scrape(Target::Replica(0), UnixMs(0)).unwrap().remove(0).body;
    let pod = get(async move |Path(pod): Path<usize>| match shared.lock().get_mut(pod) {
        Some(simulation) => simulation.scrape(Target::Replica(0), UnixMs::now()).unwrap().remove(0).body,
        None => unused.clone(),
    });
    let engine = MockEngine::start_with(0, "", Router::new().route("/{pod}/metrics", pod)).await;
    let (store, folder) = (Service::victoria_metrics("").await, TempDir::new().unwrap());
    let mut command = binary();
    command.args(["collect", "--store", &store.url, "--data"]).arg(folder.path().join("spool"));
    let collector = Process::spawn(
        command.args((0..replicas).map(|pod| format!("chat={}/{pod}/metrics", engine.address))),
    );
    let mut server =
        Server::from_command(binary().args(["serve", "--store", &store.url, "--data"]).arg(folder.path()));
    super::wait_for_targets_up(&server, "chat", replicas).await;

    // Traffic begins once every replica has had its baseline.
    let (start, length) = (UnixMs::now(), Millis::seconds(seconds as i64));
    *fleet.lock() = Vec::from_iter((0..replicas as u64).map(|seed| {
        let mut scenario = Scenario::new(Engine::Vllm, seed);
        scenario.inject(Fault::Traffic(0.0), TimeRange::new(start + length, start + Millis::DAY));
        Simulation::new(scenario, start)
    }));
    server.process.signal("STOP");
    let before = [usage(&collector), usage(store.process())];
    tokio::time::sleep(length.to_duration()).await;
    for (name, process, (cpu_s, _)) in
        [("collector", &collector, before[0]), ("store", store.process(), before[1])]
    {
        let (cores, resident) = ((usage(process).0 - cpu_s) / length.as_seconds(), usage(process).1);
        println!("{name} of {replicas} replicas: {cores:.3} cores, {resident:.0} MiB");
    }
    server.process.signal("CONT");
    // On waking, the server closes the connections that have been idle too long, so none is reused.
    server.client = client();

    let end = start + length + Millis::MINUTE;
    fleet.lock().iter_mut().for_each(|simulation| simulation.advance(end));
    let completed = fleet.lock().iter().map(|simulation| simulation.totals().completed).sum();
    wait_for_completed(&server, "chat", completed).await;
    let series = store.number(r#"count({endpoint="chat"})"#).await.unwrap();
    let (started, cpu_s) = (Instant::now(), usage(store.process()).0);
    server.text("/endpoints/chat").await;
    let page_cpu_s = usage(store.process()).0 - cpu_s;
    println!(
        "{series} series; the Activity page took {:?}, and {page_cpu_s:.2} s of the store's CPU",
        started.elapsed()
    );
}
