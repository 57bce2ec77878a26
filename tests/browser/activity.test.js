/** Investigating a range that holds still: the real overload recording, and a constructed fleet. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { writeRecording } from "./engine.js";
import { assertAccessible, launchBrowser, openPage, recording, run, startServer, temporaryFolder } from "./support.js";

/** @typedef {import("playwright-core").Page} Page */

const OVERLOAD = "/endpoints/overload";
const SECOND_HOUR = "/endpoints/fleet?from=2026-03-01T11:00:00Z&to=2026-03-01T12:00:00Z";

/** @type {import("./support.js").Server} */
let server;
/** @type {import("./support.js").Browser} */
let browser;

before(async () => {
  const [data, files] = [temporaryFolder(), temporaryFolder()];
  run(data, ["import", "overload", recording("vllm-overload")]);
  const replica = (/** @type {number} */ index) => writeRecording(files, `pod-${index}`, index === 7 ? 3 : 0.2, index);
  run(data, ["import", "fleet", ...Array.from({ length: 14 }, (_, index) => replica(index))]);
  [server, browser] = await Promise.all([startServer(data, ["serve"]), launchBrowser()]);
});

after(() => Promise.all([browser.close(), server.stop()]));

/**
 * A test on a page of its own, which must log no error.
 * @param {string} name
 * @param {string} path
 * @param {(page: Page) => Promise<void>} steps
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
function visit(name, path, steps, options) {
  test(name, async (context) => {
    const { page, errors } = await openPage(browser, options);
    context.after(() => page.context().close());
    await page.goto(server.url + path);
    await steps(page);
    assert.deepEqual(errors, []);
  });
}

/**
 * The point at a share of a panel's width, half way up.
 * @param {Page} page
 * @param {string} panel
 * @param {number} share
 * @returns {Promise<[number, number]>}
 */
async function spot(page, panel, share) {
  const plot = page.locator(`#panel-${panel} .plot`);
  await plot.scrollIntoViewIfNeeded();
  await page.evaluate(() => new Promise((settled) => requestAnimationFrame(() => requestAnimationFrame(settled))));
  const box = await plot.boundingBox();
  assert.ok(box);
  return [box.x + box.width * share, box.y + box.height / 2];
}

/**
 * @param {Page} page
 * @param {string} label
 */
function showsRange(page, label) {
  // The year is named once it is past.
  const inAnyYear = new RegExp(`^${label.replaceAll(",", "( \\d{4})?,")}$`);
  return page.locator("#range-label").getByText(inAnyYear).waitFor();
}

/**
 * @param {Page} page
 * @param {import("playwright-core").Locator} control
 */
async function download(page, control) {
  const [file] = await Promise.all([page.waitForEvent("download"), control.click()]);
  return readFileSync(await file.path(), "utf8");
}

/** @param {string} csv */
const rowsOf = (csv) => csv.trim().split("\r\n").map((line) => line.split(","));

visit("the first page says when the recording got slow, and why", OVERLOAD, async (page) => {
  assert.match(await page.locator("#slowest").innerText(), /queued: up to 28 waited while at most 4 ran/);
  assert.match(await page.locator("#headlines").innerText(), /121 requests/);
  assert.match(await page.locator("#events").innerText(), /Restart[^]*Down/);
});

visit("one crosshair crosses the charts, and a percentile has its count and bounds", SECOND_HOUR, async (page) => {
  await page.mouse.move(...(await spot(page, "requests", 0.51)));
  assert.match(await page.locator(".tooltip").innerText(), /Mar 1, 11:30 – 11:31\s+Arriving\s+2.8 req\/s/);
  assert.equal(await page.locator("#panel-ttft .crosshair, #panel-tokens .crosshair").count(), 2);
  await page.mouse.move(...(await spot(page, "ttft", 0.51)));
  assert.match(await page.locator(".tooltip").innerText(), /p50[^]*100 ms – 250 ms[^]*p95[^]*2.5 s – 5 s[^]*From 168 requests/);
  await page.mouse.move(0, 0);
  assert.equal(await page.locator(".crosshair, .tooltip:visible").count(), 0);
});

visit("a drag zooms, Back undoes it, and the arrows step", SECOND_HOUR, async (page) => {
  await page.mouse.move(...(await spot(page, "load", 0.258)));
  const scrolled = await page.evaluate(() => scrollY);
  await page.mouse.down();
  await page.mouse.move(...(await spot(page, "load", 0.742)), { steps: 3 });
  await page.mouse.up();
  await showsRange(page, "Mar 1, 11:15 – 11:45");
  assert.equal(await page.evaluate(() => scrollY), scrolled);
  await page.goBack();
  await showsRange(page, "Mar 1, 11:00 – 12:00");
  await page.getByRole("link", { name: "Earlier" }).click();
  await showsRange(page, "Mar 1, 10:00 – 11:00");
  await page.getByRole("link", { name: "Later" }).click();
  await showsRange(page, "Mar 1, 11:00 – 12:00");
  await page.getByRole("link", { name: "Zoom out" }).click();
  await showsRange(page, "Mar 1, 10:30 – 12:30");
});

visit("the keyboard reads values, selects and zooms", SECOND_HOUR, async (page) => {
  await page.locator("#panel-requests .plot").focus();
  await page.keyboard.press("Home");
  await page.keyboard.press("ArrowRight");
  assert.match(await page.locator("#announcer").innerText(), /11:01 – 11:02[^]*2.8 req\/s/);
  for (const key of ["Shift+PageDown", "Shift+PageDown", "Enter"]) await page.keyboard.press(key);
  await showsRange(page, "Mar 1, 11:01 – 11:22");
});

const PHONE = { viewport: { width: 360, height: 740 }, hasTouch: true, isMobile: true };

visit("a tap shows values and offers a zoom", SECOND_HOUR, async (page) => {
  await page.touchscreen.tap(...(await spot(page, "requests", 0.508)));
  assert.match(await page.locator(".tooltip").innerText(), /11:30 – 11:31/);
  await page.getByRole("button", { name: "Zoom in here" }).tap();
  await page.locator("#range-label").getByText(/11:2\d – 11:3\d/).waitFor();
}, PHONE);

visit("the legend hides and isolates lines, and the address remembers", SECOND_HOUR, async (page) => {
  const key = (/** @type {string} */ name, /** @type {boolean} */ pressed) => page.locator("#panel-ttft").getByRole("button", { name, pressed });
  await key("p99", true).click();
  await key("p99", false).waitFor();
  assert.equal(await page.locator("#panel-ttft .paths .amber").count(), 0);
  await key("p50", true).dblclick();
  await key("p95", false).waitFor();
  await page.reload();
  assert.deepEqual(await page.locator("#panel-ttft [aria-pressed=true] span").allInnerTexts(), ["p50"]);
  assert.match((await page.locator("#panel-ttft .ticks:not(.along) text").last().textContent()) ?? "", /ms$/, "the axis fits what is left");
  await key("p50", true).click();
  await key("p99", true).waitFor();
});

visit("a panel opens large, with a log scale and a heatmap, and downloads as SVG", OVERLOAD, async (page) => {
  await page.getByRole("link", { name: "Open Time to first token large" }).click();
  await page.getByRole("link", { name: "Log", exact: true }).click();
  await page.locator(".plot[data-log]").waitFor();
  await page.getByRole("link", { name: "Heatmap" }).click();
  await page.locator(".heatmap .paths path").first().waitFor({ state: "attached" });
  await page.getByText("Values as a table").click();
  await assertAccessible(page);
  const svg = await download(page, page.getByRole("link", { name: /as SVG/ }));
  assert.match(svg, /^<svg xmlns[^]*<title>Time to first token · overload<\/title>/);
  await page.keyboard.press("Escape");
  await page.locator("#panel-e2e").waitFor();
});

visit("the slow replica sorts first, is marked, and is named beside the band", SECOND_HOUR, async (page) => {
  await page.getByRole("link", { name: "Replicas", exact: true }).click();
  const first = page.locator(".replicas tbody tr").first();
  assert.match(await first.innerText(), /pod-7/);
  assert.equal(await page.locator(".replicas mark").count(), 1);
  const [outlier, band, ...rest] = await page.locator("#panel-ttft .key span").allTextContents();
  assert.match(outlier, /pod-7/);
  assert.deepEqual([band, rest], ["Median of the other 13", []]);

  await page.getByRole("link", { name: "Replica", exact: true }).click();
  await first.getByText(/pod-0/).waitFor();
  await page.getByRole("link", { name: /pod-7/ }).click();
  assert.match(await page.locator("#headlines").innerText(), /720 requests/);
});

visit("panels split by replica, and compare with the period before", SECOND_HOUR, async (page) => {
  await page.locator("summary", { hasText: "Compare" }).click();
  await page.getByRole("link", { name: "Previous period" }).click();
  await page.locator(".stat", { hasText: "Requests/s" }).getByText("↑ 100% vs previous period").waitFor();
  assert.equal(await page.locator("#panel-requests .earlier").count(), 1);
  await page.locator("summary", { hasText: "Split" }).click();
  await page.getByRole("link", { name: "By replica" }).click();
  await page.locator("#panel-requests").getByText("Median of all 14").waitFor();
});

visit("a click on a chart adds a note there, and it can be removed", SECOND_HOUR, async (page) => {
  await page.mouse.click(...(await spot(page, "ttft", 0.508)));
  await page.getByRole("button", { name: "Add a note here" }).click();
  await page.getByLabel("What happened").fill("<b>v2</b>");
  await assertAccessible(page);
  await page.keyboard.press("Enter");
  await page.locator("#panel-load .annotations text", { hasText: "<b>v2</b>" }).waitFor();
  const { notes } = await (await fetch(`${server.url}/api/v1/endpoints/fleet/notes`)).json();
  assert.deepEqual(notes.map((/** @type {{time: string}} */ note) => note.time), ["2026-03-01T11:30:30Z"]);
  page.once("dialog", (question) => question.accept());
  await page.getByRole("button", { name: "Remove" }).click();
  await page.getByText("<b>v2</b>").first().waitFor({ state: "detached" });
});

visit("the export dialog's row count and curl line match its file", SECOND_HOUR, async (page) => {
  await page.getByRole("link", { name: "Export options" }).click();
  await page.getByLabel("Step").selectOption("10m");
  await page.getByLabel("Split").selectOption("replica");
  await page.getByLabel("output_tokens", { exact: true }).check();
  await page.locator("#export-curl").getByText(/columns=output_tokens/).waitFor();
  assert.equal(await page.locator("#export-rows").innerText(), "84 rows");
  await assertAccessible(page);
  const address = /'(.*)'/.exec(await page.locator("#export-curl").innerText())?.[1] ?? "";
  const csv = await download(page, page.getByRole("button", { name: "Download" }));
  const [header, ...rows] = rowsOf(csv);
  assert.deepEqual([header, rows.length, rows[0][2]], [["time", "replica", "output_tokens"], 84, "1200"]);
  assert.deepEqual(rowsOf(await (await fetch(address)).text()).slice(1), rows);
});

visit("times are the viewer's own, and UTC on a switch", SECOND_HOUR, async (page) => {
  await showsRange(page, "Mar 1, 16:30 – 17:30");
  await page.mouse.move(...(await spot(page, "ttft", 0.51)));
  assert.match(await page.locator(".tooltip").innerText(), /17:00 – 17:01/);
  await page.locator("summary", { hasText: "Time zone" }).click();
  await page.getByRole("link", { name: "UTC", exact: true }).click();
  await showsRange(page, "Mar 1, 11:00 – 12:00");
}, { timezoneId: "Asia/Kolkata" });

visit("without script, ranges and the export still work", SECOND_HOUR, async (page) => {
  await page.getByText("Custom").click();
  await page.getByLabel("From", { exact: true }).fill("2026-03-01T10:00");
  await page.getByRole("button", { name: "Apply" }).click();
  await showsRange(page, "Mar 1, 10:00 – 12:00");
  await page.getByRole("link", { name: "Export options" }).click();
  await page.getByLabel("Step").selectOption("1h");
  await page.getByLabel("requests_completed", { exact: true }).check();
  const rows = rowsOf(await download(page, page.getByRole("button", { name: "Download" })));
  assert.deepEqual(rows.map((row) => row[1]), ["requests_completed", String(14 * 60 * 6), String(14 * 60 * 12)]);
}, { javaScriptEnabled: false });
