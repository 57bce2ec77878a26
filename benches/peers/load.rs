//! `inferscope bench` on one core, holding 2,000 streams of 50 chunks a second, with AIPerf beside it.
//!
//! The mock answers at once and sends a chunk every 20 ms, so whatever a tool reports beyond that is
//! its own delay. AIPerf runs only if `LOAD_TOKENIZER` names a tokenizer for it.

use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};

use crate::report::Report;

/// 200 requests a second of 10 seconds each keep 2,000 streams open.
const RATE: u32 = 200;
const CHUNKS: u32 = 500;
const CHUNK_EVERY: Duration = Duration::from_millis(20);
const SECONDS: u32 = 30;
const WORK: &str = "2,000 streams of 50 chunks a second on one core";

pub async fn run(report: &mut Report) -> Result<()> {
    let address = start_mock()?;
    let flags = format!(
        "--rate {RATE} --for {SECONDS}s --warm-up 0 --prompt-tokens 100 --output-tokens {CHUNKS} --json"
    );
    let output =
        on_one_core(env!("CARGO_BIN_EXE_inferscope"), &format!("bench http://{address} {flags}")).await?;
    let step = &serde_json::from_slice::<Value>(&output)?["steps"][0];
    ensure!(
        step["failed"] == 0 && step["output_tokens"] == RATE * SECONDS * CHUNKS,
        "requests were lost: {step}"
    );
    let ms =
        |key: &str| step[key].as_f64().map(|seconds| seconds * 1000.0).with_context(|| format!("no {key}"));
    report.limit(&format!("{WORK}: p99 send lag"), "ms", ms("send_lag_p99_s")?, 5.0);
    report.note(&format!("{WORK}: p99 TTFT of a server that answers at once"), "ms", ms("ttft_p99_s")?);
    report.note(&format!("{WORK}: p99 time of a 10 s stream"), "ms", ms("e2e_p99_s")?);

    let Ok(tokenizer) = std::env::var("LOAD_TOKENIZER") else { return Ok(()) };
    let folder = TempDir::new()?;
    let flags = format!(
        "profile --url http://{address} --model mock --endpoint-type chat --streaming --tokenizer {tokenizer} \
         --request-rate {RATE} --benchmark-duration {SECONDS} --isl 100 --osl {CHUNKS} --use-server-token-count \
         --ui none --no-server-metrics --no-gpu-telemetry --artifact-dir {}",
        folder.path().display()
    );
    on_one_core("aiperf", &flags).await?;
    let results: Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("profile_export_aiperf.json"))?)?;
    let figure = |metric: &str, key: &str| {
        results[metric][key].as_f64().with_context(|| format!("AIPerf gave no {metric}"))
    };
    report.note(
        &format!("The same by AIPerf: requests completed of {}", RATE * SECONDS),
        "",
        figure("request_count", "avg")?,
    );
    report.note("The same by AIPerf: p99 TTFT", "ms", figure("time_to_first_token", "p99")?);
    report.note("The same by AIPerf: p99 time of a 10 s stream", "ms", figure("request_latency", "p99")?);
    Ok(())
}

/// Returns the program's standard output.
async fn on_one_core(program: &str, arguments: &str) -> Result<Vec<u8>> {
    let mut command = Command::new("taskset");
    command.args(["-c", "0", program]).args(arguments.split_whitespace()).stdin(Stdio::null());
    let output = tokio::task::spawn_blocking(move || command.output())
        .await?
        .context("taskset must be on the PATH")?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

/// The mock speaks just enough HTTP, on one thread, so that it costs less than the tool that it serves.
fn start_mock() -> Result<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let socket = TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    let address = socket.local_addr()?;
    let listener = {
        let _mock_runtime = runtime.enter();
        socket.listen(4096)?
    };
    std::thread::spawn(move || {
        // The kernel would otherwise often run the mock on the core of the tool that it wakes.
        let thread = std::fs::read_link("/proc/thread-self").expect("this is Linux");
        let mut pin = Command::new("taskset");
        pin.args(["-p", "-c", "1"]).args(thread.file_name()).output().expect("taskset is on the PATH");
        runtime.block_on(async {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream));
            }
        });
    });
    Ok(address)
}

async fn serve(stream: TcpStream) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(stream.read_line(&mut head).await? > 0, "the client has gone");
        }
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        stream.read_exact(&mut body).await?;
        if head.starts_with("post") {
            answer(stream.get_mut(), &serde_json::from_slice(&body)?).await?;
        } else {
            let (status, body) =
                if head.contains("/v1/models") { (200, r#"{"data":[{"id":"mock"}]}"#) } else { (404, "") };
            stream
                .write_all(
                    format!("HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
                )
                .await?;
        }
    }
}

async fn answer(stream: &mut TcpStream, request: &Value) -> Result<()> {
    let chunk = |data: &str| format!("{:x}\r\ndata: {data}\n\n\r\n", data.len() + 8);
    let event = |choices: Value, usage: Value| {
        let event = json!({"id": "chatcmpl-0123456789abcdef", "object": "chat.completion.chunk", "created": 1_798_520_023,
            "model": "mock", "choices": choices, "usage": usage});
        chunk(&event.to_string())
    };
    let token = event(
        json!([{"index": 0, "delta": {"content": " word"}, "logprobs": null, "finish_reason": null}]),
        Value::Null,
    );
    let tokens = request["max_tokens"].as_u64().or(request["max_completion_tokens"].as_u64()).unwrap_or(1);
    let words = request["messages"][0]["content"].as_str().unwrap_or_default().split(' ').count() as u64;

    stream
        .write_all(
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n",
        )
        .await?;
    stream.write_all(token.as_bytes()).await?;
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + CHUNK_EVERY, CHUNK_EVERY);
    for _ in 1..tokens {
        ticks.tick().await;
        stream.write_all(token.as_bytes()).await?;
    }
    let ending = [
        event(json!([{"index": 0, "delta": {}, "finish_reason": "length"}]), Value::Null),
        event(
            json!([]),
            json!({"prompt_tokens": words, "completion_tokens": tokens, "total_tokens": words + tokens}),
        ),
        chunk("[DONE]"),
        "0\r\n\r\n".to_owned(),
    ];
    Ok(stream.write_all(ending.concat().as_bytes()).await?)
}
