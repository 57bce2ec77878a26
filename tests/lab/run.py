#!/usr/bin/env python3
"""Causes faults in real engines, checks inferscope's verdicts, applies its remedies and measures them.

    tests/lab/run.py TOOLS CACHE OUT [SCENARIO...]

TOOLS is a folder with three programs:
  run-vllm CACHE PORT [FLAG...]      becomes a vLLM server on that loopback port
  run-llamacpp CACHE PORT [FLAG...]  becomes a llama.cpp server on that loopback port
  send-traffic URL OPTION...         sends chat requests, and appends their timings to a CSV file

Recordings go into OUT. One that is already there is judged again instead of being made again, so
delete a scenario's folder to repeat it. It needs Linux and Python 3.11.
"""
import argparse
import csv
import gzip
import json
import re
import shutil
import statistics
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from rig import Rig
from scenarios import AMPLE, SCENARIOS

HERE = Path(__file__).parent
# A remedy has helped if it leaves at most this share of the time to first token, or of the failures.
HELPED_SHARE = 0.5
# These are the series that no rule reads. Kept recordings leave them out.
UNREAD = re.compile(r"# HELP|(# TYPE )?(python_|http_\w+_(size|duration)_|\S+_created\b|vllm:(estimated_|mm_|"
                    r"external_|iteration_|request_(params|max_num|inference|num_preempt)|\w+_duration_seconds_bucket))")


def record(rig, scenario, half, flags):
    """Makes the recording of the fault or of the remedy, unless it exists. Returns its folder."""
    folder = rig.out / scenario.name / half
    if folder.exists():
        return folder
    print(time.strftime("%T"), "recording", scenario.name, half, flush=True)
    rig.folder = folder.with_suffix(".partial")
    shutil.rmtree(rig.folder, ignore_errors=True)
    rig.folder.mkdir(parents=True)
    if scenario.records_start:
        rig.stop_engines()
        rig.record()
    rig.run(scenario.launcher, flags, scenario.replicas)
    if not scenario.records_start:
        rig.record(scenario.replicas)
    scenario.play(rig, half == "remedy")
    time.sleep(8)
    rig.stop_recording()
    return rig.folder.rename(folder)


def diagnose(rig, folder):
    """Returns the warnings and critical incidents that inferscope finds in the recordings."""
    with tempfile.TemporaryDirectory() as data:
        files = sorted(folder.glob("*.jsonl.gz"))
        subprocess.run([rig.inferscope, "import", "lab", *files, "--data", data, "--config", HERE / "thresholds.toml"],
                       check=True, capture_output=True)
        with subprocess.Popen([rig.inferscope, "serve", "--data", data, "--listen", "127.0.0.1:0"], text=True,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
            try:
                url = next(line.split()[-1] for line in server.stdout if "listening on" in line)
                incidents = json.load(urllib.request.urlopen(url + "/api/v1/endpoints/lab/incidents"))["incidents"]
            finally:
                server.terminate()
    return [incident for incident in incidents if incident["severity"] != "info"]


def verdict_of(incident):
    cause = incident["evidence"].get("limit") or incident["evidence"].get("cause")
    return f"{incident['kind']}: {cause}" if cause else incident["kind"]


def remedied_flags(scenario, remedy):
    """Returns the engine's flags with the printed remedy applied, or None if it does not name the fault."""
    if scenario.action:
        return scenario.flags if scenario.action in remedy else None
    named = [flag for flag in scenario.fault if f"`{flag}`" in remedy]
    return scenario.flags | {flag: AMPLE[scenario.launcher][flag] for flag in named} if named else None


def measure(folder):
    """Returns the clients' median time to first token and their number of failures, in the main phase."""
    with open(folder / "requests.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["phase"] == "main"]
    waits = [(int(row["first_token_ms"]) - int(row["start_ms"])) / 1000 for row in rows if row["first_token_ms"]]
    return {"ttft_s": statistics.median(waits), "failed": sum(row["outcome"] != "ok" for row in rows), "of": len(rows)}


def keep(folder, destination):
    destination.mkdir(parents=True, exist_ok=True)
    for path in folder.glob("*.jsonl.gz"):
        with gzip.open(path, "rt") as lines, gzip.GzipFile(destination / path.name, "wb", mtime=0) as out:
            for scrape in map(json.loads, lines):
                scrape["body"] = "".join(line for line in scrape["body"].splitlines(True) if not UNREAD.match(line))
                out.write(json.dumps(scrape).encode() + b"\n")


def check(rig, scenario, with_remedy):
    """Prints the scenario's row of the table, and returns whether it passed."""
    fault = rig.out / scenario.name / "fault"
    found = [incident for incident in diagnose(rig, fault) if incident["kind"] not in scenario.also]
    verdicts = [verdict_of(incident) for incident in found]
    passed = verdicts == ([scenario.verdict] if scenario.verdict else [])
    cells = [scenario.name, ", ".join(verdicts) or "nothing"]
    if passed and with_remedy and scenario.has_remedy:
        flags = remedied_flags(scenario, found[0]["remedy"])
        passed = flags is not None
        if passed:
            before, after = measure(fault), measure(record(rig, scenario, "remedy", flags))
            figure = "failed" if scenario.verdict.startswith("errors") else "ttft_s"
            passed = after[figure] <= HELPED_SHARE * before[figure]
            cells += ["{ttft_s:.2f} s, {failed} of {of} failed".format(**side) for side in (before, after)]
    print("|", " | ".join(cells), "|", "" if passed else "FAILED", flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for folder in ("tools", "cache", "out"):
        parser.add_argument(folder, type=Path)
    parser.add_argument("scenarios", nargs="*", metavar="scenario", help="default: all")
    parser.add_argument("--inferscope", default=HERE / "../../target/debug/inferscope", help="the binary")
    parser.add_argument("--port", type=int, default=24410, help="the engines listen on this port and the next")
    parser.add_argument("--no-remedies", action="store_true", help="only record and judge the faults")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="write trimmed recordings of the faults here")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - {scenario.name for scenario in SCENARIOS}:
        parser.error(f"there is no scenario {', '.join(unknown)}")
    chosen = [scenario for scenario in SCENARIOS if scenario.name in arguments.scenarios or not arguments.scenarios]

    arguments.out.mkdir(parents=True, exist_ok=True)
    rig = Rig(arguments.tools, arguments.cache, arguments.out, arguments.inferscope, arguments.port)
    try:
        for scenario in chosen:
            fault = record(rig, scenario, "fault", scenario.flags_at_start)
            if arguments.keep:
                keep(fault, arguments.keep / scenario.name)
        results = [check(rig, scenario, not arguments.no_remedies) for scenario in chosen]
    finally:
        rig.stop_recording()
        rig.stop_engines()
    raise SystemExit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
