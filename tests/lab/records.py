#!/usr/bin/env python3
"""Checks inferscope's request records against a real engine.

    tests/lab/records.py INFERSCOPE URL [--traces PORT]

It starts INFERSCOPE with a tap in front of the engine at URL, sends about a dozen short requests, and
compares each record with what the client saw. The engine must get no other traffic meanwhile. If it is
not up yet, the script waits for it. It needs Python 3.11 and the packages `openai` and `ollama`.
"""
import argparse
import http.client
import json
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ollama
import openai
from openai.types.chat import ChatCompletionUserMessageParam

Json = dict[str, Any]

START_TIMEOUT_S = 400
# An engine sends its traces every five seconds.
RECORD_TIMEOUT_S = 20
MAX_TIME_ERROR_S = 0.020
OUTPUT_TOKENS = 6
# It is in every prompt and key, and must not be stored or logged.
MARK = "Quillhaven"
PROMPT = f"Write a long story about {MARK}."
MESSAGE: ChatCompletionUserMessageParam = {"role": "user", "content": PROMPT}


@dataclass
class Seen:
    """What the client saw of one request. Its name is the request's `X-Client`."""

    name: str
    outcome: str = "ok"
    status: int = 200
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    ttft_s: float | None = None
    e2e_s: float | None = None


def get(url: str) -> Any:
    """Returns the JSON at the address, or None if there is none."""
    try:
        with urllib.request.urlopen(url, timeout=5) as reply:
            return json.load(reply)
    except (OSError, ValueError):
        return None


def wait_for(url: str, is_ready: Callable[[Any], Any], seconds: float) -> Any:
    """Returns the JSON at the address once it is ready, or the last reply when the time is up."""
    deadline = time.monotonic() + seconds
    while not ((reply := get(url)) and is_ready(reply)) and time.monotonic() < deadline:
        time.sleep(0.5)
    return reply


def timed_chat(tap: str, model: str, name: str, cancel_after: int | None = None, **changes: Any) -> Seen:
    """Sends one chat request with no library in between, so that its times are exact."""
    body = {"model": model, "messages": [MESSAGE], "max_tokens": OUTPUT_TOKENS, "temperature": 0, "stream": True,
            "stream_options": {"include_usage": True}} | changes
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer sk-{MARK}", "X-Client": name}
    with closing(http.client.HTTPConnection(tap.removeprefix("http://"), timeout=60)) as connection:
        connection.connect()
        start, chunks = time.monotonic(), 0
        connection.request("POST", "/v1/chat/completions", json.dumps(body).encode(), headers)
        with connection.getresponse() as reply:
            seen = Seen(name, "rejected" if 400 <= reply.status < 500 else "error", reply.status)
            for data in (line[5:].strip() for line in reply if line.startswith(b"data:")):
                if data == b"[DONE]":
                    seen.outcome = "ok"
                    break
                event = json.loads(data)
                if usage := event.get("usage"):
                    seen.prompt_tokens, seen.output_tokens = usage["prompt_tokens"], usage["completion_tokens"]
                if any(choice["delta"].get("content") for choice in event["choices"]):
                    chunks += 1
                    seen.ttft_s = seen.ttft_s or time.monotonic() - start
                if chunks == cancel_after:
                    seen.outcome = "cancelled"
                    break
            seen.e2e_s = time.monotonic() - start
    return seen


def timed_requests(tap: str, model: str) -> Iterator[Seen]:
    yield timed_chat(tap, model, "first")
    with ThreadPoolExecutor() as pool:
        yield from pool.map(lambda name: timed_chat(tap, model, name), ["together-1", "together-2", "together-3"])
    yield timed_chat(tap, model, "invalid", messages="not a list")
    yield timed_chat(tap, model, "cancelled", cancel_after=2, max_tokens=60)


def openai_requests(tap: str, model: str) -> Iterator[Seen]:
    def client(name: str) -> openai.OpenAI:
        return openai.OpenAI(base_url=f"{tap}/v1", api_key=f"sk-{MARK}", max_retries=0,
                             default_headers={"X-Client": name})

    assert model in [listed.id for listed in client("").models.list()]
    usage = client("openai-whole").chat.completions.create(
        model=model, messages=[MESSAGE], max_tokens=OUTPUT_TOKENS, temperature=0).usage
    assert usage
    yield Seen("openai-whole", prompt_tokens=usage.prompt_tokens, output_tokens=usage.completion_tokens)

    # This one does not ask for usage, so its counts are known only from the same request before it.
    chunks = list(client("openai-stream").chat.completions.create(
        model=model, messages=[MESSAGE], max_tokens=OUTPUT_TOKENS, temperature=0, stream=True))
    assert all(chunk.choices for chunk in chunks), "the client got the event that only the tap asked for"
    yield Seen("openai-stream", prompt_tokens=usage.prompt_tokens, output_tokens=usage.completion_tokens)

    usage = list(client("openai-completion").completions.create(
        model=model, prompt=PROMPT, max_tokens=OUTPUT_TOKENS, temperature=0, stream=True,
        stream_options={"include_usage": True}))[-1].usage
    assert usage
    yield Seen("openai-completion", prompt_tokens=usage.prompt_tokens, output_tokens=usage.completion_tokens)


def ollama_requests(tap: str, model: str) -> Iterator[Seen]:
    def client(name: str) -> ollama.Client:
        return ollama.Client(tap, headers={"X-Client": name})

    options = {"num_predict": OUTPUT_TOKENS, "temperature": 0}
    last = list(client("ollama-stream").chat(model, [MESSAGE], options=options, stream=True))[-1]
    yield Seen("ollama-stream", prompt_tokens=last.prompt_eval_count, output_tokens=last.eval_count)
    whole = client("ollama-whole").generate(model, PROMPT, options=options)
    yield Seen("ollama-whole", prompt_tokens=whole.prompt_eval_count, output_tokens=whole.eval_count)
    assert model in [loaded.model for loaded in client("").ps().models]
    try:
        client("ollama-missing").chat("nope", [MESSAGE])
    except ollama.ResponseError as error:
        yield Seen("ollama-missing", "rejected", error.status_code)


def report(name: str, is_right: bool, details: str) -> bool:
    print(f"{'ok' if is_right else 'FAILED':6} {name:18} {details}", flush=True)
    return is_right


def compare(seen: Seen, records: list[Json]) -> bool:
    own = [record for record in records if record["client"] == seen.name]
    if len(own) != 1:
        return report(seen.name, False, f"has {len(own)} records")
    is_right, details = True, []
    for field in ("outcome", "status", "prompt_tokens", "output_tokens"):
        ours, theirs = own[0][field], getattr(seen, field)
        is_right &= ours == theirs
        details.append(f"{field} {ours}" + ("" if ours == theirs else f" (the client saw {theirs})"))
    for field in ("ttft_s", "e2e_s"):
        if (theirs := getattr(seen, field)) is not None:
            error_s = float("inf") if own[0][field] is None else own[0][field] - theirs
            is_right &= abs(error_s) <= MAX_TIME_ERROR_S
            details.append(f"{field} {theirs:.3f} {error_s * 1000:+.1f} ms")
    return report(seen.name, is_right, ", ".join(details))


def check(engine: str, tap: str, server: str, has_traces: bool) -> list[bool]:
    models = wait_for(f"{engine}/v1/models", lambda reply: reply["data"], START_TIMEOUT_S)
    if not models or not models["data"]:
        raise SystemExit(f"{engine} lists no model")
    model, api = models["data"][0]["id"], f"{server}/api/v1/endpoints/lab"
    # An engine's counters count only from their first scrape.
    wait_for(f"{api}/summary?from=now-3s", lambda summary: summary["up"] == 1, RECORD_TIMEOUT_S)

    sent = [*timed_requests(tap, model), *openai_requests(tap, model)]
    if get(f"{engine}/api/ps") is not None:
        sent += ollama_requests(tap, model)
    listed = wait_for(f"{api}/requests?source=tap", lambda page: page["total"] >= len(sent), RECORD_TIMEOUT_S)
    results = [compare(seen, listed["requests"]) for seen in sent]
    results.append(report("records", listed["total"] == len(sent), f"{listed['total']} for {len(sent)} requests"))

    counts = sorted((seen.prompt_tokens or 0, seen.output_tokens or 0) for seen in sent if seen.outcome == "ok")
    if has_traces:
        traces = f"{api}/requests?source=trace&outcome=ok"
        spans = wait_for(traces, lambda page: page["total"] >= len(counts), RECORD_TIMEOUT_S)["requests"]
        traced = sorted((span["prompt_tokens"], span["output_tokens"]) for span in spans)
        results.append(report("traces", traced == counts, f"{traced} for {counts}"))
    # Two more scrapes pass, so that a request that is counted twice shows.
    time.sleep(2.5)
    completed = get(f"{api}/summary")["requests_completed"]
    return [*results, report("history", completed == len(counts), f"{completed} of {len(counts)} completed")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inferscope", type=Path, help="the binary")
    parser.add_argument("url", help="the engine, such as http://127.0.0.1:11434")
    parser.add_argument("--traces", metavar="PORT", help="also check the traces that the engine sends to this port")
    arguments = parser.parse_args()
    engine = (arguments.url if "://" in arguments.url else f"http://{arguments.url}").rstrip("/").removesuffix("/v1")

    with tempfile.TemporaryDirectory() as data, open(Path(data, "log"), "w") as log:
        command = [arguments.inferscope.resolve(), "serve", f"lab={engine}", "--data", data, "--listen", "127.0.0.1:0",
                   "--tap", "0", "--interval", "1s", *(["--otlp-listen", arguments.traces] if arguments.traces else [])]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as server:
            try:
                assert server.stdout
                lines = [server.stdout.readline().split() for _ in range(2)]
                if not all(lines):
                    raise SystemExit(f"inferscope did not start: {Path(log.name).read_text()}")
                results = check(engine, lines[0][-1], lines[1][-1], bool(arguments.traces))
            finally:
                server.terminate()
        files = [path for path in Path(data).rglob("*") if path.is_file()]
        marked = [path.name for path in files if MARK.encode() in path.read_bytes()]
        results.append(report("privacy", not marked, f"{len(marked)} of {len(files)} files hold a prompt or a key"))
        if not all(results):
            print(Path(log.name).read_text())
    raise SystemExit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
