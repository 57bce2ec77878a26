//! Real collectors, a real store and `serve --store`, through outages.

use std::path::Path;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use inferscope::input::TargetUrl;
use inferscope::remote::Shard;
use tempfile::TempDir;

use super::servers::Service;
use super::{summary, wait_for_completed, wait_for_targets_up};
use crate::support::{MockEngine, Process, Server, eventually, inferscope, vllm_body};

const STARTED_S: u64 = 1_700_000_000;
const BEFORE_WE_WATCHED: u64 = 1000;

/// Engines that have all served the same number of requests. Each of two shards has at least two.
struct Fleet {
    engines: Vec<MockEngine>,
    served: u64,
    folder: TempDir,
}

impl Fleet {
    async fn start() -> Self {
        let mut fleet = Self { engines: Vec::new(), served: 0, folder: TempDir::new().unwrap() };
        while fleet.share(0).len() < 2 || fleet.share(1).len() < 2 {
            fleet.engines.push(MockEngine::start(vllm_body(BEFORE_WE_WATCHED, STARTED_S)).await);
        }
        fleet
    }

    fn share(&self, index: u32) -> Vec<&MockEngine> {
        let shard: Shard = format!("{index}/2").parse().unwrap();
        let key = |engine: &MockEngine| engine.url().parse::<TargetUrl>().unwrap().to_string();
        self.engines.iter().filter(|engine| shard.owns("chat", &key(engine))).collect()
    }

    fn collector(&self, index: u32, store: &str) -> Process {
        let mut command = inferscope();
        command.args(["collect", "--store", store, "--interval", "1s", "--shard", &format!("{index}/2")]);
        command.arg("--data").arg(self.folder.path().join(index.to_string()));
        Process::spawn(command.args(self.engines.iter().map(|engine| format!("chat={}", engine.url()))))
    }

    fn view(&self) -> &Path {
        self.folder.path()
    }

    fn serve(&mut self, requests: u64) {
        self.served += requests;
        for engine in &self.engines {
            engine.set(200, vllm_body(BEFORE_WE_WATCHED + self.served, STARTED_S));
        }
    }

    async fn scraped(&self) {
        join_all(self.engines.iter().map(MockEngine::scraped)).await;
    }

    async fn is_counted_by(&self, server: &Server) {
        let requests = self.served * self.engines.len() as u64;
        wait_for_completed(server, "chat", requests).await;
        let wanted =
            [("output_tokens", requests * 10), ("prompt_tokens", requests * 100), ("ttft_count", requests)];
        eventually("the other counts, in the summary and over the CSV", async || {
            let summary = summary(server, "chat").await?;
            for (column, wanted) in wanted {
                let route =
                    format!("/api/v1/endpoints/chat/export.csv?from=now-10m&step=5s&columns=time,{column}");
                let csv = server.get(&route).await.error_for_status().ok()?.text().await.ok()?;
                let summed: f64 =
                    csv.lines().filter_map(|row| row.rsplit(',').next()?.parse::<f64>().ok()).sum();
                (summary[column].as_f64() == Some(wanted as f64) && summed == wanted as f64).then_some(())?;
            }
            Some(())
        })
        .await;
    }
}

/// `INFERSCOPE_TEST_OUTAGE_S=60` makes it a minute.
fn outage_s() -> u64 {
    std::env::var("INFERSCOPE_TEST_OUTAGE_S").map_or(4, |seconds| seconds.parse().unwrap())
}

async fn counts_stay_exact(mut store: Service) {
    let mut fleet = Fleet::start().await;
    let (first, second) = (fleet.collector(0, &store.url), fleet.collector(1, &store.url));
    let server = Server::start(fleet.view(), &["serve", "--store", &store.url]);
    wait_for_targets_up(&server, "chat", fleet.engines.len()).await;
    let live = format!("{}/api/v1/endpoints/chat/live", server.url.replace("http", "ws"));
    let (mut socket, _) = tokio_tungstenite::connect_async(live).await.unwrap();
    fleet.serve(7);
    fleet.is_counted_by(&server).await;
    for _ in 0..2 {
        assert!(socket.next().await.unwrap().is_ok());
    }
    drop(socket);

    store.kill();
    for _ in 0..outage_s() {
        fleet.serve(3);
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let unanswered = server.get("/api/v1/endpoints/chat/summary").await;
    assert!(unanswered.status().is_server_error());
    assert!(unanswered.text().await.unwrap().contains("the store does not answer"));
    // One dies with a full spool, and misses some requests.
    drop(first);
    fleet.serve(11);
    let _first = fleet.collector(0, &store.url);
    fleet.scraped().await;
    store.revive().await;
    fleet.is_counted_by(&server).await;

    // The other dies while all is well.
    drop(second);
    fleet.serve(13);
    let mut second = fleet.collector(1, &store.url);
    fleet.is_counted_by(&server).await;
    assert_eq!(summary(&server, "chat").await.unwrap()["restarts"].as_f64(), Some(0.0));
    assert!(server.text("/endpoints/chat").await.contains("<svg"));
    assert!(second.terminate().success());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs victoria-metrics"]
async fn counts_stay_exact_in_victoria_metrics() {
    counts_stay_exact(Service::victoria_metrics("").await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs prometheus"]
async fn counts_stay_exact_in_prometheus() {
    counts_stay_exact(Service::prometheus("").await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs victoria-metrics"]
async fn losing_one_of_two_nodes_loses_nothing() {
    let (mut first, second) = (Service::victoria_metrics("").await, Service::victoria_metrics("").await);
    let (writes, reads) =
        (Service::vmagent(&[&first, &second]).await, Service::vmauth(&[&first, &second], "sesame").await);
    let mut fleet = Fleet::start().await;
    let _collectors = [fleet.collector(0, &writes.url), fleet.collector(1, &writes.url)];
    let server = Server::start(fleet.view(), &["serve", "--store", &reads.url, "--store-token", "sesame"]);
    wait_for_targets_up(&server, "chat", fleet.engines.len()).await;
    fleet.serve(7);
    fleet.is_counted_by(&server).await;

    first.kill();
    fleet.serve(5);
    for _ in 0..3 {
        assert!(server.text("/endpoints/chat").await.contains("<svg"));
        server.text("/api/v1/endpoints/chat/summary").await;
    }
    fleet.is_counted_by(&server).await;
    assert!(!server.process.log().contains("sesame"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs prometheus"]
async fn a_replica_that_dies_is_an_incident_of_the_server() {
    let (store, fleet) = (Service::prometheus("").await, Fleet::start().await);
    let _collectors = [fleet.collector(0, &store.url), fleet.collector(1, &store.url)];
    let server = Server::start(fleet.view(), &["serve", "--store", &store.url]);
    wait_for_targets_up(&server, "chat", fleet.engines.len()).await;
    // The others keep working, or they would be stalled.
    let dying = &fleet.engines[0];
    dying.set(503, "");
    let mut served = BEFORE_WE_WATCHED;
    let incident = eventually("an incident", async || {
        served += 1;
        fleet.engines[1..].iter().for_each(|engine| engine.set(200, vllm_body(served, STARTED_S)));
        server.json("/api/v1/endpoints/chat/incidents").await["incidents"].get(0).cloned()
    })
    .await;
    assert_eq!(
        (&incident["kind"], &incident["replica"]),
        (&"down".into(), &dying.address.to_string().into())
    );
}
