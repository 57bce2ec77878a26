/** Investigating a range that holds still: the real overload recording, and a constructed fleet. */

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { download, rowsOf, showsRange, spot } from "./charts.js";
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

visit("the first page says when the recording got slow, and why", OVERLOAD, async (page) => {
  assert.match(await page.locator("#slowest").innerText(), /queued: up to 28 waited while at most 4 ran/);
  assert.match(await page.locator("#headlines").innerText(), /121 requests/);
  assert.match(await page.locator("#events").innerText(), /Restart[^]*Down/);
});

visit("on a phone, the timeline still shows how long an incident lasted", OVERLOAD, async (page) => {
  await page.setViewportSize({ width: 390, height: 844 });
  const display = await page.locator(".timeline .period").first().evaluate((bar) => getComputedStyle(bar).display);
  assert.equal(display, "inline");
});

visit("one crosshair crosses the charts, and a percentile has its count and bounds", SECOND_HOUR, async (page) => {
  await page.mouse.move(...(await spot(page, "requests", 0.51)));
  assert.match(await page.locator(".tooltip").innerText(), /Mar 1, 11:30 – 11:31 UTC\s+Arriving\s+2.8 req\/s/);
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
  assert.deepEqual(await page.locator("#panel-ttft .key[aria-pressed=true] span").allInnerTexts(), ["p50"]);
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
  assert.equal(await page.locator("#panel-requests .earlier").count(), 2);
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
  await page.locator("#timeline .label", { hasText: "<b>v2</b>" }).waitFor();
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

visit("the first screen holds the state, the figures, the events and three charts, and the range stays in view", OVERLOAD, async (page) => {
  for (const part of [".endpoint-name .badge", "#headlines", "#timeline", "#panel-ttft", "#panel-requests", "#panel-load"]) {
    const box = await page.locator(part).first().boundingBox();
    assert.ok(box && box.y + box.height <= 900, part);
  }
  assert.match(await page.locator("#headlines").innerText(), /Time to first token[^]*at the end[^]*Server errors/);
  assert.match(await page.locator("#panel-ttft").innerText(), /Logarithmic scale[^]*Latest/);
  assert.equal(await page.locator(".panels .annotations text").count(), 0, "the charts repeat no label");
  await page.locator("#toolbar").getByRole("link", { name: "Request shape" }).click();
  await page.waitForFunction(() => scrollY > 500);
  assert.equal((await page.locator("#toolbar").boundingBox())?.y, 0);
  assert.ok(((await page.locator("#panel-preemptions").boundingBox())?.height ?? 99) < 30, "an empty panel takes one line");
});

visit("a folded section stays folded, and a pinned panel moves to the top for everyone", OVERLOAD, async (page) => {
  await page.locator("#section-latency > summary").click();
  await page.getByRole("button", { name: "Pin KV cache usage to the top" }).click();
  await page.locator("#section-pinned #panel-kv_cache").waitFor();
  await page.reload();
  assert.equal(await page.locator("#panel-e2e").isVisible(), false);
  assert.match(await (await fetch(server.url + OVERLOAD)).text(), /id="section-pinned"/);
  await page.getByRole("button", { name: "Pin KV cache usage to the top", pressed: true }).click();
  await page.locator("#section-cache #panel-kv_cache").waitFor();
});

visit("crowded notes are grouped, and none vanishes", "/endpoints/fleet?from=2026-03-01T10:00:00Z&to=2026-03-01T10:50:00Z", async (page) => {
  for (let number = 0; number < 40; number++) {
    const note = { text: `Step ${number}`, time: `2026-03-01T10:10:${String(number).padStart(2, "0")}Z` };
    await fetch(`${server.url}/api/v1/endpoints/fleet/notes?tz=UTC`, { method: "POST", body: JSON.stringify(note) });
  }
  await page.reload();
  await page.locator("#timeline").getByText("Note (40)", { exact: true }).waitFor();
  assert.equal(await page.locator("#events li", { hasText: "Step" }).count(), 40);
  const { notes } = await (await fetch(`${server.url}/api/v1/endpoints/fleet/notes`)).json();
  for (const { id } of notes) await fetch(`${server.url}/api/v1/endpoints/fleet/notes/${id}`, { method: "DELETE" });
});

visit("a chart that cannot show a comparison or a split says so, also in its file", `${SECOND_HOUR}&compare=previous&by=replica`, async (page) => {
  assert.match(await page.locator("#panel-load .remarks").innerText(), /shows no comparison/);
  await page.goto(`${server.url}${SECOND_HOUR}&compare=previous&by=replica&panel=ttft&as=heatmap`);
  assert.match(await page.locator(".remarks").innerText(), /shows no comparison[^]*cannot be split/);
  const [file] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: /as SVG/ }).click()]);
  assert.equal(file.suggestedFilename(), "fleet_ttft_2026-03-01T1100_2026-03-01T1200.svg");
  const svg = await download(page, page.getByRole("link", { name: /as SVG/ }));
  assert.ok(svg.includes("shows no comparison") && !svg.includes("dotted"));
  await page.goto(`${server.url}${SECOND_HOUR}&compare=yesterday`);
  assert.match(await page.locator("#panel-load .remarks").innerText(), /No earlier data to compare with/);
});

visit("any time zone can be chosen, and Custom always holds the range in view", SECOND_HOUR, async (page) => {
  const from = page.getByLabel("From", { exact: true });
  await page.getByText("Custom").click();
  await from.fill("2026-03-01T10:30");
  await page.getByRole("button", { name: "Apply" }).click();
  await showsRange(page, "Mar 1, 10:30 – 12:00");
  await page.locator("summary", { hasText: "Time zone" }).click();
  await page.getByLabel("Another time zone").fill("Asia/Tokyo");
  await page.keyboard.press("Enter");
  await showsRange(page, "Mar 1, 19:30 – 21:00");
  await page.getByText("Custom").click();
  assert.equal(await from.inputValue(), "2026-03-01T19:30");
});

visit("in the hour that a clock change repeats, applying Custom unchanged keeps the range", "/endpoints/fleet?from=2026-10-25T01:10:00Z&to=2026-10-25T01:40:00Z&tz=Europe/Paris", async (page) => {
  await page.getByText("Custom").click();
  await Promise.all([page.waitForResponse(/from=/), page.getByRole("button", { name: "Apply" }).click()]);
  const range = new URL(page.url()).searchParams;
  assert.deepEqual([range.get("from"), range.get("to")], ["2026-10-25T01:10:00Z", "2026-10-25T01:40:00Z"]);
});

visit("Export CSV keeps the split, and the dialog warns of a split that leaves nothing", `${SECOND_HOUR}&by=replica`, async (page) => {
  const [header] = rowsOf(await download(page, page.getByRole("link", { name: "Export CSV" })));
  assert.deepEqual(header.slice(0, 2), ["time", "replica"]);
  await page.getByRole("link", { name: "Export options" }).click();
  await page.getByLabel("requests_completed", { exact: true }).check();
  await page.getByLabel("Split").selectOption("gpu");
  await page.locator("#export-warning").getByText(/measured by GPU/).waitFor();
  assert.equal(await page.locator("#export-rows").innerText(), "0 rows");
});

visit("the split and the comparison survive a visit to Replicas, and a panel opened there closes there", `${SECOND_HOUR}&by=replica&compare=previous`, async (page) => {
  const start = page.url();
  await page.getByRole("link", { name: "Replicas", exact: true }).click();
  await page.getByRole("link", { name: "Open Time to first token large" }).click();
  await page.getByRole("link", { name: "All panels" }).click();
  await page.locator("#replica-table").waitFor();
  await page.getByRole("link", { name: "Activity", exact: true }).click();
  await page.locator("#headlines").waitFor();
  assert.equal(page.url(), start);
});

visit("a duration field shows how it was read", `${OVERLOAD}/objectives`, async (page) => {
  await page.getByLabel("Within").fill("500");
  await page.getByText("Read as 500 seconds").waitFor();
});
