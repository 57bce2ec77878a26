/** What must hold on every page: accessible in both themes, no sideways scroll, no layout shift, light. */

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { startEngine, startFailingEngine } from "./engine.js";
import { assertAccessible, launchBrowser, openPage, recording, run, startServer, temporaryFolder } from "./support.js";

const LONG_NAME = `模型-${"x".repeat(97)}`;
const PATHS = [
  "/",
  "/status",
  "/incidents",
  "/usage",
  "/endpoints/overload?compare=previous",
  "/endpoints/overload/replicas",
  "/endpoints/overload/capacity",
  "/endpoints/overload/export",
  "/endpoints/live/capacity/new",
  "/endpoints/live/settings",
  "/endpoints/down",
  `/endpoints/${encodeURIComponent(LONG_NAME)}`,
];

/** @type {import("./support.js").Server} */
let server;
/** @type {import("./support.js").Browser} */
let browser;

before(async () => {
  const data = temporaryFolder();
  run(data, ["import", "overload", recording("vllm-overload")]);
  run(data, ["import", LONG_NAME, recording("llamacpp")]);
  const targets = [`down=${await startFailingEngine()}`, `live=${(await startEngine()).address}`];
  [server, browser] = await Promise.all([startServer(data, ["serve", ...targets]), launchBrowser()]);
});

after(() => Promise.all([browser.close(), server.stop()]));

for (const [colorScheme, width] of /** @type {const} */ ([["light", 360], ["dark", 1440]])) {
  test(`every page is accessible and fits: ${colorScheme}, ${width} pixels`, async (context) => {
    const { page, errors } = await openPage(browser, { colorScheme, viewport: { width, height: 900 } });
    context.after(() => page.context().close());
    for (const path of PATHS) {
      await page.goto(server.url + path);
      await assertAccessible(page);
      for (const other of [360, 768, 1100, 2560, width]) {
        await page.setViewportSize({ width: other, height: 900 });
        const { scrollWidth, clientWidth } = await page.locator("html").evaluate(({ scrollWidth, clientWidth }) => ({ scrollWidth, clientWidth }));
        assert.ok(scrollWidth <= clientWidth, `${path} scrolls sideways at ${other} pixels`);
      }
    }
    assert.deepEqual(errors, []);
  });
}

test("an endpoint that is down never gets the all-clear", async (context) => {
  const { page } = await openPage(browser);
  context.after(() => page.context().close());
  const fresh = await startServer(temporaryFolder(), ["serve", `down=${await startFailingEngine()}`]);
  context.after(fresh.stop);
  await page.goto(`${fresh.url}/endpoints/down`);
  await page.getByText(/waiting for (its|a) first answer/i).first().waitFor();
  await page.goto(`${fresh.url}/endpoints/down/incidents`);
  assert.match(await page.locator("main").innerText(), /No incident yet|No answer for/);
  assert.equal(await page.locator(".emblem.good").count(), 0);
});

test("an error quotes what was typed in the case it was typed", async (context) => {
  const { page } = await openPage(browser);
  context.after(() => page.context().close());
  await page.goto(`${server.url}/endpoints/overload/comparison?at=then`);
  assert.match(await page.locator("main").innerText(), /"then" is not a time/);
});

test("a first visit is light, from one origin, and nothing shifts", async (context) => {
  const { page, errors } = await openPage(browser, { timezoneId: "America/Los_Angeles" });
  context.after(() => page.context().close());
  await page.goto(`${server.url}/endpoints/overload`);
  await page.locator('#view[data-zone="America/Los_Angeles"]').waitFor();
  const { transfers, shift } = await page.evaluate(async () => {
    await new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)));
    const shifts = new PerformanceObserver(() => {});
    shifts.observe({ type: "layout-shift", buffered: true });
    const entries = [...performance.getEntriesByType("navigation"), ...performance.getEntriesByType("resource")];
    return {
      transfers: entries.map((entry) => ({ name: entry.name, bytes: entry.encodedBodySize })),
      shift: shifts.takeRecords().reduce((sum, entry) => sum + entry.value, 0),
    };
  });
  const total = (/** @type {RegExp} */ names) => transfers.filter(({ name }) => names.test(name)).reduce((sum, { bytes }) => sum + bytes, 0);
  context.diagnostic(`${total(/./)} bytes in all, ${total(/\.js$/)} of script, layout shift ${shift}`);
  assert.ok(total(/./) < 150_000 && total(/\.js$/) < 30_000 && total(/\.js$/) > 0);
  assert.ok(transfers.every(({ name }) => name.startsWith(server.url)));
  assert.ok(shift < 0.001);
  assert.deepEqual(errors, []);
});
