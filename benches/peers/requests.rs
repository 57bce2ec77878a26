//! The tap beside nginx, and request records at a high rate and in large numbers.

use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::{Body, Bytes};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use inferscope::requests::{Outcome, RequestRecord, Source};
use inferscope::signal::{Millis, UnixMs};
use inferscope::store::{DATABASE_FILE, Open, Store};
use serde_json::Value;
use tempfile::TempDir;

use crate::program::Program;
use crate::report::{Report, median_ms, quantile};

const STREAMS: u32 = 200;
const CHUNKS: u32 = 100;
const CHUNK_EVERY: Duration = Duration::from_millis(20);
/// Each stream's place is taken by a new one this many times.
const ROUNDS: u32 = 5;
const REQUESTS: &str = "/api/v1/endpoints/chat/requests";

const WHOLE: &str = r#"{"model":"m","choices":[{"index":0,"text":"Paris","finish_reason":"stop"}],"usage":{"prompt_tokens":90,"completion_tokens":2}}"#;
const CHUNK: &str = "data: {\"id\":\"chatcmpl-8f2c61b0a7d94e35\",\"object\":\"chat.completion.chunk\",\"created\":1798520024,\
    \"model\":\"meta-llama/Llama-3.3-70B-Instruct\",\"choices\":[{\"index\":0,\"delta\":{\"content\":\" token\"},\
    \"logprobs\":null,\"finish_reason\":null}]}\n\n";
const END: &str =
    "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":90,\"completion_tokens\":100}}\n\ndata: [DONE]\n\n";

/// An engine that sends its first token at once, so that the time to it is all transit.
async fn start_engine() -> Result<SocketAddr> {
    let streamed = async |_: Bytes| {
        let start = tokio::time::Instant::now();
        let chunks = stream::iter(0..=CHUNKS).then(move |index| async move {
            if index > 0 {
                tokio::time::sleep_until(start + CHUNK_EVERY * index).await;
            }
            Ok::<_, Infallible>(if index < CHUNKS { CHUNK } else { END })
        });
        ([("content-type", "text/event-stream")], Body::from_stream(chunks))
    };
    let routes = Router::new()
        .route("/metrics", get("vllm:num_requests_running 0\n"))
        .route("/v1/chat/completions", post(streamed))
        .route("/v1/completions", post(async |_: Bytes| ([("content-type", "application/json")], WHOLE)));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener.tap_io(|socket| _ = socket.set_nodelay(true)), routes).into_future());
    Ok(address)
}

async fn start_tap(data: &TempDir, engine: SocketAddr) -> Result<(Program, SocketAddr)> {
    let tap = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let arguments = [format!("chat={engine}"), format!("--tap={tap}"), "--interval=1s".to_owned()];
    Ok((Program::inferscope(data.path(), &arguments).await?, tap))
}

fn client() -> Result<reqwest::Client> {
    Ok(reqwest::Client::builder().no_proxy().no_gzip().tls_certs_only([]).build()?)
}

/// The milliseconds to each stream's first token. The first round opens the connections, and is left out.
async fn first_tokens(address: SocketAddr) -> Result<Vec<f64>> {
    let (client, prompt) = (client()?, "word ".repeat(400));
    // It does not ask for usage, so the tap has the most to do: it edits both the request and the reply.
    let body = format!(r#"{{"model":"m","stream":true,"prompt":"{prompt}"}}"#);
    let place = async |index: u32| {
        tokio::time::sleep(
            CHUNK_EVERY * CHUNKS * index / STREAMS + Duration::from_millis((index * 7 % 20).into()),
        )
        .await;
        let mut times = Vec::new();
        for _ in 0..=ROUNDS {
            let request = client.post(format!("http://{address}/v1/chat/completions")).body(body.clone());
            let start = Instant::now();
            let mut response = request.send().await?.error_for_status()?;
            response.chunk().await?.context("no first token")?;
            times.push(start.elapsed().as_secs_f64() * 1000.0);
            while response.chunk().await?.is_some() {}
        }
        anyhow::Ok(times.split_off(1))
    };
    Ok(try_join_all((0..STREAMS).map(place)).await?.concat())
}

/// The times to first tokens through a proxy, and its microseconds of CPU for each chunk.
async fn through(proxy: &Program, address: SocketAddr) -> Result<(Vec<f64>, f64)> {
    let before = proxy.cpu_seconds()?;
    let times = first_tokens(address).await?;
    Ok((times, (proxy.cpu_seconds()? - before) * 1e6 / f64::from(STREAMS * (ROUNDS + 1) * (CHUNKS + 1))))
}

pub async fn tap(report: &mut Report) -> Result<()> {
    let (engine, data) = (start_engine().await?, TempDir::new()?);
    let direct = first_tokens(engine).await?;
    let nginx = Program::nginx_before(data.path(), engine).await?;
    let (nginx_times, nginx_cpu) = through(&nginx, nginx.address).await?;
    drop(nginx);
    let (server, tap) = start_tap(&data, engine).await?;
    let (times, cpu) = through(&server, tap).await?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let counted = [("outcome", "ok".to_owned()), ("min_output_tokens", CHUNKS.to_string())];
    let list: Value = server.get(REQUESTS, &counted).await?.json().await?;
    ensure!(list["total"] == STREAMS * (ROUNDS + 1), "the tap did not measure every stream");

    let added =
        |times: &[f64], fraction| quantile(times.to_vec(), fraction) - quantile(direct.clone(), fraction);
    report.note("First token with no proxy, 200 streams, p99", "ms", quantile(direct.clone(), 0.99));
    report.note("Delay that the tap adds to it, median", "ms", added(&times, 0.5));
    report.note("Delay that nginx adds to it, median", "ms", added(&nginx_times, 0.5));
    report.limit("Delay that the tap adds to it, p99", "ms", added(&times, 0.99), 1.0);
    report.note("Delay that nginx adds to it, p99", "ms", added(&nginx_times, 0.99));
    report.growth("CPU for each streamed chunk", "µs", cpu, ("nginx", nginx_cpu), 2.0);
    Ok(())
}

pub async fn records(report: &mut Report) -> Result<()> {
    high_rate(report).await?;
    million(report).await
}

/// Twenty clients each send a request through the tap every 10 ms, for 15 s.
async fn high_rate(report: &mut Report) -> Result<()> {
    const EACH: u32 = 1500;
    let data = TempDir::new()?;
    let (server, tap) = start_tap(&data, start_engine().await?).await?;
    let (client, start) = (client()?, tokio::time::Instant::now());
    let sender = async |index: u32| {
        for turn in 0..EACH {
            tokio::time::sleep_until(start + Duration::from_micros((turn * 10_000 + index * 500).into()))
                .await;
            let request =
                client.post(format!("http://{tap}/v1/completions")).bearer_auth(format!("sk-{index}"));
            request.body(r#"{"model":"m"}"#).send().await?.error_for_status()?.bytes().await?;
        }
        anyhow::Ok(())
    };
    let sent = f64::from(EACH) * try_join_all((0..20).map(sender)).await?.len() as f64;
    // A sender waits for each reply, so a slow tap would lower the rate without losing a record.
    let rate = sent / start.elapsed().as_secs_f64();
    report.note("Records written", "a second", rate);
    report.limit("Shortfall from 2,000 a second", "%", (100.0 - rate / 20.0).max(0.0), 1.0);
    tokio::time::sleep(Duration::from_secs(1)).await;
    let list: Value = server.get(REQUESTS, &[]).await?.json().await?;
    report.limit("Of those, lost", "", sent - list["total"].as_f64().context("no total")?, 0.0);
    report.limit(
        "Scrapes missed meanwhile",
        "",
        server.metric("inferscope_scrapes_missed_total").await?,
        0.0,
    );
    Ok(())
}

/// Every one of the million is in the range that is asked for.
async fn million(report: &mut Report) -> Result<()> {
    const COUNT: i64 = 1_000_000;
    let (data, end) = (TempDir::new()?, UnixMs::now());
    let store = Store::open(data.path(), Open::Writer).await?;
    let endpoint = store.ensure_endpoint("chat").await?.id;
    for number in 0..COUNT {
        let [queue_s, prefill_s, decode_s] =
            [0.2, 0.1, 4.0].map(|mean: f64| -mean * (1.0 - rand::random::<f64>()).ln());
        let record = RequestRecord {
            client: Some(format!("key-{:010x}", rand::random_range(0..40) * 7_919_000_003_u64).into()),
            model: Some("meta-llama/Llama-3.3-70B-Instruct".into()),
            replica: Some("gpu-1:8000".into()),
            route: Some("/v1/chat/completions".into()),
            status: Some(200),
            finish_reason: Some("stop".into()),
            ttft_s: Some(queue_s + prefill_s),
            e2e_s: Some(queue_s + prefill_s + decode_s),
            queue_time_s: Some(queue_s),
            prefill_time_s: Some(prefill_s),
            decode_time_s: Some(decode_s),
            prompt_tokens: Some(100 + (prefill_s * 10_000.0) as u64),
            cached_tokens: Some(64),
            output_tokens: Some(2 + (decode_s * 50.0) as u64),
            ..RequestRecord::new(end - Millis(3 * (COUNT - number)), Source::Tap, Outcome::Ok)
        };
        store.record_request(endpoint, record);
        if number % 50_000 == 0 {
            store.flush_requests().await?;
        }
    }
    store.close().await;
    report.note(
        "A million records: disk for each",
        "B",
        data.path().join(DATABASE_FILE).metadata()?.len() as f64 / COUNT as f64,
    );

    let server = Program::inferscope(data.path(), &[]).await?;
    let range = |round: i64| {
        vec![("from", (end - Millis::HOUR).to_string()), ("to", (end + Millis(round)).to_string())]
    };
    let tab = median_ms(async |round| {
        let page = server.get("/endpoints/chat/requests", &range(round)).await?.text().await?;
        ensure!(page.contains("1,000,000"), "the tab does not count every record");
        Ok(())
    });
    report.limit("A million records: the Requests tab", "ms", tab.await?, 200.0);
    let slowest = median_ms(async |round| {
        let query = [range(round), vec![("sort", "-ttft_s".to_owned()), ("limit", "50".to_owned())]].concat();
        let list: Value = server.get(REQUESTS, &query).await?.json().await?;
        ensure!(list["total"] == COUNT, "the list does not count every record");
        Ok(())
    });
    report.limit("A million records: the slowest 50", "ms", slowest.await?, 200.0);
    report.note("A million records: peak memory", "MiB", server.peak_mib()?);
    Ok(())
}
