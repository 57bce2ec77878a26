/** Constructed vLLM replicas, live or as recordings, and a proxy that can be made to misbehave. */

import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { connect, createServer as createTcpServer } from "node:net";
import { join } from "node:path";

const TTFT_BOUNDS_S = [0.1, 0.25, 0.5, 1, 2.5, 5, Infinity];

/** Counters as vLLM keeps them. Each request has 100 prompt tokens and 10 output tokens. */
export class Replica {
  running = 1;
  startedS = 1000;
  /** @type {number[]} */
  timings = [];

  /**
   * @param {number} requests
   * @param {number} ttftS
   */
  serve(requests, ttftS) {
    this.timings.push(...Array(requests).fill(ttftS));
  }

  body() {
    const labels = 'engine="0",model_name="test-model"';
    const count = this.timings.length;
    const bucket = (/** @type {number} */ bound) =>
      `vllm:time_to_first_token_seconds_bucket{${labels},le="${bound === Infinity ? "+Inf" : bound}"} ` +
      this.timings.filter((timing) => timing <= bound).length;
    return [
      `process_start_time_seconds ${this.startedS}`,
      `vllm:num_requests_running{${labels}} ${this.running}`,
      `vllm:num_requests_waiting{${labels}} 0`,
      `vllm:prompt_tokens_total{${labels}} ${count * 100}`,
      `vllm:generation_tokens_total{${labels}} ${count * 10}`,
      `vllm:request_success_total{${labels},finished_reason="stop"} ${count}`,
      ...TTFT_BOUNDS_S.map(bucket),
      `vllm:time_to_first_token_seconds_count{${labels}} ${count}`,
      `vllm:time_to_first_token_seconds_sum{${labels}} ${this.timings.reduce((sum, timing) => sum + timing, 0)}`,
      "",
    ].join("\n");
  }
}

/** @param {import("node:net").Server} server */
async function listen(server) {
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
}

/** A replica that serves three requests between any two scrapes. */
export async function startEngine() {
  const replica = new Replica();
  const server = createServer((_, response) => {
    replica.serve(3, 0.2);
    response.setHeader("connection", "close").end(replica.body());
  });
  return { replica, address: await listen(server), stop: () => server.close() };
}

/** The address of a server that answers every scrape with 503. */
export function startFailingEngine() {
  return listen(createServer((_, response) => response.writeHead(503, { connection: "close" }).end()));
}

/**
 * Two hours from 2026-03-01T10:00Z, scraped each minute: 6 requests a minute, and 12 in the second hour.
 * @param {string} folder
 * @param {string} name
 * @param {number} ttftS
 * @param {number} offsetMs tells replicas apart, since a recording is known by its first scrape
 */
export function writeRecording(folder, name, ttftS, offsetMs) {
  const replica = new Replica();
  const scrapes = Array.from({ length: 121 }, (_, minute) => {
    replica.serve(minute <= 60 ? 6 : 12, ttftS);
    const t_ms = Date.UTC(2026, 2, 1, 9, 59 + minute, 30) + offsetMs;
    return JSON.stringify({ t_ms, status: 200, content_type: "text/plain", body: replica.body() });
  });
  const path = join(folder, `${name}.jsonl`);
  writeFileSync(path, `${scrapes.join("\n")}\n`);
  return path;
}

/**
 * A replica from 2026-03-01T10:00Z, scraped twice a minute, that gives no answer for a minute and a half before each restart.
 * @param {string} folder
 * @param {string} name
 * @param {number} minutes
 * @param {number[]} restarts the minutes at which it is back
 * @param {number} offsetMs tells replicas apart, since a recording is known by its first scrape
 */
export function writeRestarts(folder, name, minutes, restarts, offsetMs) {
  let replica = new Replica();
  const scrapes = Array.from({ length: minutes * 2 }, (_, scrape) => {
    const [minute, t_ms] = [scrape / 2, Date.UTC(2026, 2, 1, 10, 0, scrape * 30) + offsetMs];
    if (restarts.some((back) => minute < back && minute >= back - 1.5)) return JSON.stringify({ t_ms, status: 0, content_type: "", body: "" });
    if (restarts.includes(minute)) replica = Object.assign(new Replica(), { startedS: t_ms / 1000 });
    replica.serve(3, 0.2);
    return JSON.stringify({ t_ms, status: 200, content_type: "text/plain", body: replica.body() });
  });
  const path = join(folder, `${name}.jsonl`);
  writeFileSync(path, `${scrapes.join("\n")}\n`);
  return path;
}

/** @param {string} url the server behind it */
export async function startProxy(url) {
  /** @type {Set<import("node:net").Socket>} */
  const open = new Set();
  /** @type {"passing" | "refusing upgrades" | "down"} */
  let mode = "passing";
  const server = createTcpServer((client) => {
    const upstream = connect(Number(new URL(url).port), "127.0.0.1");
    for (const [socket, other] of [[client, upstream], [upstream, client]]) {
      open.add(socket.unref());
      socket.on("error", () => {}).on("close", () => (open.delete(socket), other.destroy()));
    }
    upstream.pipe(client);
    client.on("data", (data) => {
      if (mode === "down") client.destroy();
      else if (mode === "refusing upgrades" && /^upgrade: websocket/im.test(String(data))) client.end("HTTP/1.1 400 Bad Request\r\n\r\n");
      else upstream.write(data);
    });
  });
  /** @param {typeof mode} next */
  const become = (next) => {
    mode = next;
    if (next !== "passing") open.forEach((socket) => socket.destroy());
  };
  return { url: `http://${await listen(server)}`, become };
}
