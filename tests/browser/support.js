/** The real binary and a real Chromium, for every browser test. */

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import axe from "axe-core";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Browser} Browser */
/** @typedef {import("playwright-core").Page} Page */

/**
 * @typedef {object} Server
 * @property {string} url `http://127.0.0.1:PORT`
 * @property {string[]} taps the addresses of its taps
 * @property {() => string} log what it has written to standard error
 * @property {() => Promise<void>} stop
 */

const BINARY = process.env.INFERSCOPE_BINARY ?? "target/debug/inferscope";

/** Only stops a hang; it times nothing. */
const PATIENCE_MS = 90_000;

/** An empty folder that goes when the test process ends. */
export function temporaryFolder() {
  const folder = mkdtempSync(join(tmpdir(), "inferscope-"));
  process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** @param {string} name a folder of `tests/recordings` */
export function recording(name) {
  return `tests/recordings/${name}/scrapes.jsonl.gz`;
}

/**
 * Runs a command that must succeed, and gives its standard output.
 * @param {string} data the data folder
 * @param {string[]} args
 * @param {string} [input]
 */
export function run(data, args, input = "") {
  const env = { ...process.env, INFERSCOPE_DATA: data };
  return execFileSync(BINARY, args, { env, input, encoding: "utf8", stdio: "pipe" });
}

/**
 * Starts `serve` or `demo` on loopback.
 * @param {string} data the data folder
 * @param {string[]} args beginning with the command
 * @param {number | string} [port] any free one by default
 * @returns {Promise<Server>}
 */
export async function startServer(data, args, port = 0) {
  const env = { ...process.env, INFERSCOPE_DATA: data, INFERSCOPE_LISTEN: `127.0.0.1:${port}` };
  const child = spawn(BINARY, args, { env, stdio: ["ignore", "pipe", "pipe"] });
  const closed = once(child, "close");
  process.on("exit", () => child.kill("SIGKILL"));
  let log = "";
  child.stderr.on("data", (text) => (log += text));

  const taps = [];
  let url;
  for await (const line of createInterface(child.stdout)) {
    url = /^listening on (\S+)/.exec(line)?.[1];
    if (!line.startsWith("tap listening on ")) break;
    taps.push(line.slice("tap listening on ".length));
  }
  child.stdout.resume();
  assert.ok(url, `the server did not start: ${log}`);
  const stop = async () => {
    child.kill();
    await closed;
  };
  return { url, taps, log: () => log, stop };
}

/** The `chromium` on the PATH, kept from calling home. */
export function launchBrowser() {
  return chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"],
  });
}

/**
 * A page in a context of its own. `errors` collects console errors, which include breaches of the
 * content security policy, and uncaught exceptions. Close it with `page.context().close()`.
 * @param {Browser} browser
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export async function openPage(browser, options = {}) {
  const defaults = { viewport: { width: 1440, height: 900 }, timezoneId: "UTC", locale: "en-US" };
  const context = await browser.newContext({ ...defaults, ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  /** @type {string[]} */
  const errors = [];
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(String(error)));
  return { page, errors };
}

/**
 * Fails on any violation that axe-core finds in the page as it stands.
 * @param {Page} page
 */
export async function assertAccessible(page) {
  await page.evaluate(axe.source);
  /** @type {import("axe-core").AxeResults} */
  const results = await page.evaluate("axe.run({ resultTypes: ['violations'] })");
  const found = results.violations.flatMap(({ id, nodes }) =>
    nodes.slice(0, 3).map((node) => `${id}: ${node.html.slice(0, 200)} ${node.failureSummary}`),
  );
  assert.deepEqual(found, [], page.url());
}
