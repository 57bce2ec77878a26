//! A target that reports a new model name at every scrape, as one that loads LoRA adapters does.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use crate::program::{Program, memory_mib};
use crate::report::{Report, milliseconds_since};

const MAX_MEMORY_MIB: f64 = 512.0;
/// Ten times the names may cost this many times as much.
const MAX_GROWTH: f64 = 12.0;
const FIRST_SCRAPE_MS: i64 = 1_710_115_200_000;
/// Twelve hours, at 5 s.
const SCRAPES: i64 = 8640;

pub async fn run(report: &mut Report) -> Result<()> {
    let mut import_ms = Vec::new();
    for (scrapes, names_change) in [(SCRAPES, false), (SCRAPES / 10, true), (SCRAPES, true)] {
        let folder = TempDir::new()?;
        let (recording, data) = (folder.path().join("scrapes.jsonl"), folder.path().join("data"));
        write_recording(&recording, scrapes, names_change)?;
        let start = Instant::now();
        let peak_mib = import(&recording, &data).await?;
        import_ms.push(milliseconds_since(start));
        if scrapes == SCRAPES && names_change {
            report.limit("Importing 8,640 model names: peak memory", "MiB", peak_mib, MAX_MEMORY_MIB);
            view(report, &data).await?;
        }
    }
    let [steady, tenth, whole] = import_ms[..] else { unreachable!("three imports were timed") };
    report.growth("Importing 8,640 model names", "ms", whole, ("864 names", tenth), MAX_GROWTH);
    report.note("The same scrapes under one name", "ms", steady);
    Ok(())
}

/// Gives the importing process's peak memory, as last read before it ended.
async fn import(recording: &Path, data: &Path) -> Result<f64> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_inferscope"));
    command.env_clear().args(["import", "lora"]).arg(recording).arg("--data").arg(data);
    let (mut child, mut peak_mib) = (command.stdout(Stdio::null()).spawn()?, 0.0);
    loop {
        peak_mib = memory_mib(child.id(), "VmHWM:").unwrap_or(peak_mib);
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "the import failed");
            return Ok(peak_mib);
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

async fn view(report: &mut Report, data: &Path) -> Result<()> {
    let program = Program::inferscope(data, &[]).await?;
    let range = [("from", "2024-03-11T00:00:00Z".to_owned()), ("to", "2024-03-11T12:00:00Z".to_owned())];
    let (by_model, start) = ([&range[..], &[("by", "model".to_owned())]].concat(), Instant::now());
    let page = program.get("/endpoints/lora", &by_model).await?.text().await?;
    report.note("Their page by model", "ms", milliseconds_since(start));
    report.limit("Their page by model: peak memory", "MiB", program.peak_mib()?, MAX_MEMORY_MIB);
    ensure!(page.contains("merged as (other models)"), "the page does not say what was merged");
    let summary: serde_json::Value =
        program.get("/api/v1/endpoints/lora/summary", &range).await?.json().await?;
    // The first scrape is a baseline, and each later one completes a request of each of its two models.
    ensure!(
        summary["requests_completed"] == 2 * (SCRAPES - 1),
        "the total is {}",
        summary["requests_completed"]
    );
    Ok(())
}

/// Writes constructed vLLM scrapes of a base model and of one adapter.
fn write_recording(path: &Path, scrapes: i64, names_change: bool) -> Result<()> {
    let mut file = BufWriter::new(std::fs::File::create(path)?);
    for number in 0..scrapes {
        let adapter = if names_change {
            series_of(&format!("adapter-{number}"), 1)
        } else {
            series_of("adapter", number)
        };
        let body = format!("process_start_time_seconds 1700000000\n{}{adapter}", series_of("base", number));
        writeln!(file, "{}", json!({"t_ms": FIRST_SCRAPE_MS + number * 5000, "status": 200, "body": body}))?;
    }
    Ok(file.flush()?)
}

fn series_of(model: &str, requests: i64) -> String {
    let labels = format!("engine=\"0\",model_name=\"{model}\"");
    let mut lines = vec![
        format!("vllm:num_requests_running{{{labels}}} 1"),
        format!("vllm:num_requests_waiting{{{labels}}} 0"),
        format!("vllm:prompt_tokens_total{{{labels}}} {}", requests * 100),
        format!("vllm:generation_tokens_total{{{labels}}} {}", requests * 10),
        format!("vllm:request_success_total{{{labels},finished_reason=\"stop\"}} {requests}"),
    ];
    for timing in ["time_to_first_token", "inter_token_latency", "e2e_request_latency", "request_queue_time"]
    {
        for (bound, count) in [("0.1", 0), ("0.25", requests), ("+Inf", requests)] {
            lines.push(format!("vllm:{timing}_seconds_bucket{{{labels},le=\"{bound}\"}} {count}"));
        }
        lines.push(format!("vllm:{timing}_seconds_count{{{labels}}} {requests}"));
        lines.push(format!("vllm:{timing}_seconds_sum{{{labels}}} {}", requests as f64 * 0.2));
    }
    lines.join("\n") + "\n"
}
