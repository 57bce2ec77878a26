/** The Activity view and the Endpoints tab while a constructed engine is being scraped. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { spot } from "./charts.js";
import { startEngine, startFailingEngine, startProxy } from "./engine.js";
import { launchBrowser, openPage, startServer, temporaryFolder } from "./support.js";

/** @typedef {import("playwright-core").Page} Page */

/** @type {import("./support.js").Server} */
let server;
/** @type {import("./support.js").Browser} */
let browser;
/** @type {Awaited<ReturnType<typeof startEngine>>} */
let engine;

before(async () => {
  engine = await startEngine();
  const targets = [`chat=${engine.address}`, `batch=${(await startEngine()).address}`, `zebra=${await startFailingEngine()}`];
  [server, browser] = await Promise.all([startServer(temporaryFolder(), ["serve", ...targets, "--interval", "1s"]), launchBrowser()]);
});

after(() => Promise.all([browser.close(), server.stop()]));

/**
 * @param {import("node:test").TestContext} context
 * @param {string} address
 */
async function open(context, address) {
  const opened = await openPage(browser, { permissions: ["clipboard-read", "clipboard-write"] });
  context.after(() => opened.page.context().close());
  await opened.page.goto(address);
  return opened;
}

/**
 * @param {Page} page
 * @param {string} state
 */
const isIn = (page, state) => page.locator(`#live-state[data-state=${state}]`).waitFor();

/**
 * Waits until the page shows more requests than it does now.
 * @param {Page} page
 */
async function updated(page) {
  const total = page.locator(".stat", { hasText: "Requests/s" }).locator(".stat-note");
  await total.filter({ hasNotText: new RegExp(`^${await total.innerText()}$`) }).waitFor();
}

test("a chart changes without a reload, the range changes, and the CSV downloads", async (context) => {
  const { page, errors } = await open(context, `${server.url}/endpoints/chat`);
  await page.evaluate(() => Object.assign(window, { isSameDocument: true }));
  const drawn = () => page.locator("#panel-load .paths").innerHTML();
  const before = await drawn();
  engine.replica.running = 40;
  await page.locator("#panel-load .key", { hasText: /Running\s*40$/ }).waitFor();
  assert.notEqual(await drawn(), before);

  await page.getByRole("link", { name: "6h" }).click();
  await page.getByText("Last 6 h").waitFor();
  assert.equal(new URL(page.url()).search, "?from=now-6h");
  await updated(page);
  assert.ok(await page.evaluate(() => "isSameDocument" in window));

  const [file] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: "Export CSV" }).click()]);
  const [header, ...rows] = readFileSync(await file.path(), "utf8").trim().split("\r\n").map((line) => line.split(","));
  const total = (/** @type {string} */ name) => rows.reduce((sum, row) => sum + Number(row[header.indexOf(name)]), 0);
  assert.ok(total("requests_completed") > 0);
  assert.equal(total("output_tokens"), total("requests_completed") * 10);
  assert.deepEqual(errors, []);
});

test("an update leaves scroll, focus, hover and an open menu alone", async (context) => {
  const { page, errors } = await open(context, `${server.url}/endpoints/chat?from=now-6h`);
  const key = page.locator("#panel-finish_reasons .key").first();
  await key.focus();
  await page.locator("#panel-finish_reasons .plot").hover();
  const scrolled = await page.evaluate(() => scrollY);
  await updated(page);
  assert.ok(scrolled > 0 && scrolled === (await page.evaluate(() => scrollY)));
  assert.ok(await key.evaluate((element) => element === document.activeElement));
  assert.ok(await page.locator(".tooltip").isVisible());

  await page.getByText("Custom").click();
  await page.getByLabel("From", { exact: true }).fill("2026-01-02T03:04");
  await updated(page);
  assert.equal(await page.getByLabel("From", { exact: true }).inputValue(), "2026-01-02T03:04");
  assert.deepEqual(errors, []);
});

test("a drag holds updates back, its fixed range pauses them, and one click resumes", async (context) => {
  const { page, errors } = await open(context, "about:blank");
  const [socket] = await Promise.all([page.waitForEvent("websocket"), page.goto(`${server.url}/endpoints/chat`)]);
  await page.locator("#panel-ttft .plot").hover();
  const box = await page.locator("#panel-ttft .plot").boundingBox();
  assert.ok(box);
  await page.mouse.down();
  await page.mouse.move(box.x + box.width, box.y + 20, { steps: 3 });
  const shown = await page.locator("#headlines").innerText();
  for (let update = 0; update < 3; update++) await socket.waitForEvent("framereceived");
  assert.equal(await page.locator("#headlines").innerText(), shown);

  await Promise.all([socket.waitForEvent("close"), page.mouse.up()]);
  await page.getByRole("link", { name: "Resume live" }).click();
  await isIn(page, "live");
  await updated(page);
  assert.deepEqual(errors, []);
});

test("a copied link freezes the range", async (context) => {
  const { page } = await open(context, `${server.url}/endpoints/chat?from=now-1h&hide=ttft:p99`);
  await page.getByRole("link", { name: "Copy link" }).click();
  await page.locator(".toast").waitFor();
  const copied = new URL(await page.evaluate(() => navigator.clipboard.readText())).searchParams;
  assert.equal(Date.parse(copied.get("to") ?? "") - Date.parse(copied.get("from") ?? ""), 3_600_000);
  assert.equal(copied.get("hide"), "ttft:p99");
});

test("the copied link of a long live range ends in the past", async (context) => {
  const { page } = await open(context, `${server.url}/endpoints/chat?from=now-7d`);
  const copied = new URL((await page.getByRole("link", { name: "Copy link" }).getAttribute("href")) ?? "", server.url).searchParams;
  assert.ok(Date.parse(copied.get("to") ?? "") <= Date.now());
});

test("a click on a live chart says that updates are paused, until Escape", async (context) => {
  const { page } = await open(context, `${server.url}/endpoints/chat`);
  await isIn(page, "live");
  await page.mouse.click(...(await spot(page, "load", 0.9)));
  await page.locator("#live-state").getByText(/^Paused/).waitFor();
  await page.keyboard.press("Escape");
  await isIn(page, "live");
  await updated(page);
});

test("a zoom while the server is away gives a message, and loads once it is back", async (context) => {
  const proxy = await startProxy(server.url);
  const { page } = await open(context, `${proxy.url}/endpoints/chat?from=now-1h`);
  proxy.become("down");
  await page.getByRole("link", { name: "Zoom out" }).click();
  await page.getByRole("alert").getByText(/cannot be reached/).waitFor();
  proxy.become("passing");
  await page.getByText("Last 2 h").waitFor();
  await page.getByText(/cannot be reached/).waitFor({ state: "detached" });
});

test("Incidents, Status and every other page with a status notice that the engine stopped", async (context) => {
  const doomed = await startEngine();
  const own = await startServer(temporaryFolder(), ["serve", `chat=${doomed.address}`, "--interval", "1s"]);
  const paths = ["/status", "/endpoints/chat/incidents", "/endpoints/chat/settings"];
  const pages = await Promise.all(paths.map(async (path) => (await open(context, own.url + path)).page));
  context.after(own.stop);
  for (const page of pages) await page.locator(".badge.good").first().waitFor();
  doomed.stop();
  for (const page of pages) await page.locator(".badge", { hasText: "Down" }).first().waitFor();
});

test("the search box follows Back", async (context) => {
  const { page } = await open(context, `${server.url}/?q=chat`);
  await page.getByRole("link", { name: "Endpoint", exact: true }).click();
  await page.waitForURL(/sort=/);
  await page.getByRole("searchbox").fill("batch");
  await page.locator(".endpoints tbody th a", { hasText: "batch" }).waitFor();
  await page.goBack();
  await page.waitForFunction(() => /** @type {HTMLInputElement} */ (document.querySelector("[type=search]")).value === "chat");
});

test("the whole reason why an endpoint is down can be read at 1280 pixels", async (context) => {
  const { page } = await open(context, server.url);
  await page.setViewportSize({ width: 1280, height: 800 });
  const reason = page.locator("tr", { hasText: "zebra" }).getByText(/503/).first();
  assert.ok(await reason.evaluate((text) => text.scrollHeight <= text.clientHeight + 1 && text.scrollWidth <= text.clientWidth + 1));
});

test("it polls where upgrades are refused, shows its age when cut off, and comes back", async (context) => {
  const proxy = await startProxy(server.url);
  const { page, errors } = await open(context, `${proxy.url}/endpoints/chat`);
  await isIn(page, "live");
  proxy.become("refusing upgrades");
  await isIn(page, "polling");
  await updated(page);
  proxy.become("down");
  await page.locator("#live-state").getByText(/Reconnecting: data \d+ s old/).waitFor();
  proxy.become("passing");
  await isIn(page, "live");
  await updated(page);
  // The browser itself logs each connection that fails.
  assert.deepEqual(errors.filter((error) => !/WebSocket connection|Failed to load resource/.test(error)), []);
});

test("a hidden tab lets go of its socket, and updates add no nodes", async (context) => {
  const { page, errors } = await open(context, "about:blank");
  const [socket] = await Promise.all([page.waitForEvent("websocket"), page.goto(`${server.url}/endpoints/chat?from=now-7d`)]);
  const session = await page.context().newCDPSession(page);
  // An update that lands between a collection and its count adds a whole parsed page of garbage.
  // What is really kept shows in every count, so the least of a few is the true one.
  const nodes = async () => {
    const counts = [];
    while (counts.length < 5) {
      await session.send("HeapProfiler.collectGarbage");
      counts.push((await session.send("Memory.getDOMCounters")).nodes);
    }
    return Math.min(...counts);
  };
  await updated(page);
  const atFirst = await nodes();
  for (let update = 0; update < 4; update++) await updated(page);
  const atLast = await nodes();
  // One rendering kept by mistake would nearly double them.
  assert.ok(atLast < atFirst * 1.3, `${atFirst} nodes became ${atLast}`);

  const setHidden = (/** @type {boolean} */ value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  };
  await Promise.all([socket.waitForEvent("close"), page.evaluate(setHidden, true)]);
  await page.evaluate(setHidden, false);
  await updated(page);
  assert.deepEqual(errors, []);
});

test("the Endpoints tab puts trouble first, updates, searches and sorts", async (context) => {
  const { page, errors } = await open(context, server.url);
  const names = page.locator(".endpoints tbody th a");
  await page.locator("tr", { hasText: "zebra" }).getByText("Waiting", { exact: true }).waitFor();
  await page.getByText("2 healthy").waitFor();
  assert.deepEqual(await names.allInnerTexts(), ["zebra", "batch", "chat"]);
  const rendered = await page.locator("#view").getAttribute("data-rendered");
  await page.locator(`#view:not([data-rendered="${rendered}"])`).waitFor();

  await page.getByRole("searchbox").pressSequentially("VLLM");
  // A pause between two keys searches for part of the word, which hides the same row.
  await page.waitForURL(/=VLLM/);
  await page.getByText("zebra").waitFor({ state: "detached" });
  assert.ok(await page.getByRole("searchbox").evaluate((input) => input === document.activeElement));
  const heading = page.getByRole("link", { name: "Endpoint", exact: true });
  await heading.click();
  await page.locator("th[aria-sort=ascending]", { has: heading }).waitFor();
  await heading.click();
  await page.locator("th[aria-sort=descending]").waitFor();
  assert.deepEqual(await names.allInnerTexts(), ["chat", "batch"]);
  await names.first().click();
  await page.getByRole("heading", { name: "chat", level: 1 }).waitFor();
  assert.deepEqual(errors, []);
});
