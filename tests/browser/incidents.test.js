import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { writeRestarts } from "./engine.js";
import {
  assertAccessible,
  launchBrowser,
  openPage,
  recording,
  run,
  startServer,
  temporaryFolder,
} from "./support.js";

/** @type {import("./support.js").Browser} */
let browser;
/** @type {import("./support.js").Server} */
let server;

before(async () => {
  const data = temporaryFolder();
  // The demo refuses a folder that already holds real data, so it starts before the imports.
  server = await startServer(data, ["demo"]);
  run(data, ["import", "stalled", recording("vllm-stall")]);
  const files = temporaryFolder();
  run(data, ["import", "rolled", ...[0, 1, 2].map((pod) => writeRestarts(files, `pod-${pod}`, 30, [10 + pod * 2], pod))]);
  const hourly = Array.from({ length: 25 }, (_, hour) => hour * 60 + 30);
  run(data, ["import", "flaky", writeRestarts(files, "flaky", 25 * 60, hourly, 0)]);
  browser = await launchBrowser();
});

after(async () => {
  await browser.close();
  await server.stop();
});

test("without script, an incident is acknowledged and leads to its range", async () => {
  const { page } = await openPage(browser, { javaScriptEnabled: false });
  await page.goto(`${server.url}/endpoints/stalled/incidents`);
  const incident = page.getByRole("article");
  assert.match(await incident.innerText(), /No token for \d+ s with 3 requests in flight/);
  await incident.getByRole("button", { name: "Acknowledge" }).click();
  await incident.getByText(/^Acknowledged/).waitFor();

  await incident.getByRole("link", { name: "See the charts" }).click();
  await page.waitForURL(/\/endpoints\/stalled\?from=/);
  const range = new URL(page.url()).searchParams;
  const [from, to] = ["from", "to"].map((key) => Date.parse(range.get(key) ?? ""));
  assert.ok(Number(from) < 1798225492987 && Number(to) > 1798225552988, page.url());
  await page.context().close();
});

test("without script, objectives, rules and mutes are set, and a mistake loses nothing", async () => {
  const { page } = await openPage(browser, { javaScriptEnabled: false });
  await page.goto(`${server.url}/endpoints/stalled/objectives`);
  await page.getByLabel("Within").fill("soon");
  await page.getByLabel("At least").fill("99%");
  await page.getByRole("button", { name: "Add objective" }).click();
  assert.match(await page.getByRole("alert").innerText(), /not a duration/);
  assert.equal(await page.getByLabel("At least").inputValue(), "99%");
  await page.getByLabel("Within").fill("1s");
  await page.getByRole("button", { name: "Add objective" }).click();
  await page.getByRole("heading", { name: "99% of requests get a first token within 1 s" }).waitFor();
  await page.getByText("Missed", { exact: true }).waitFor();

  await page.getByRole("navigation", { name: "Endpoint" }).getByRole("link", { name: "Incidents" }).click();
  await page.getByRole("link", { name: "Alert rules" }).click();
  await page.getByLabel("Open an incident when").fill("queued>10 for 2 minutes");
  await page.getByRole("button", { name: "Add rule" }).click();
  await page.getByRole("button", { name: "Remove queued > 10 for 2m" }).waitFor();
  await page.getByLabel("Reason").fill("<i>Driver upgrade</i>");
  await page.getByRole("button", { name: "Mute" }).click();
  await page.getByText("<i>Driver upgrade</i>").waitFor();
  await page.getByRole("button", { name: "Unmute" }).click();
  await page.getByText("<i>Driver upgrade</i>").waitFor({ state: "detached" });
  await page.context().close();
});

test("a rolling restart is one card, with a chart, and the list can be filtered", async () => {
  const { page } = await openPage(browser);
  await page.goto(`${server.url}/endpoints/rolled/incidents?kind=restart`);
  assert.match(await page.getByRole("article").innerText(), /Rolling restart[^]*3 replicas restarted within 4 min/);
  assert.equal(await page.locator("article .plot").count(), 1);
  await page.goto(`${server.url}/endpoints/flaky/incidents`);
  await page.locator("summary", { hasText: "Kind" }).click();
  await page.locator("#filters").getByRole("link", { name: "Down" }).click();
  await page.getByRole("heading", { name: "Restart" }).first().waitFor({ state: "detached" });
  await page.context().close();
});

test("acknowledging an incident on the second page stays there", async () => {
  const { page } = await openPage(browser);
  await page.goto(`${server.url}/endpoints/flaky/incidents?kind=down`);
  await page.getByRole("link", { name: "Older incidents" }).click();
  await page.getByRole("link", { name: "Older incidents" }).waitFor({ state: "detached" });
  await page.getByRole("button", { name: "Acknowledge" }).first().click();
  await page.getByText(/^Acknowledged/).waitFor();
  assert.equal(await page.getByRole("article").count(), 5);
  await page.context().close();
});

test("the demo's past holds incidents worth opening", async () => {
  const reply = await fetch(`${server.url}/api/v1/endpoints/llama-3.3-70b/incidents`);
  /** @type {{incidents: {kind: string}[]}} */
  const { incidents } = await reply.json();
  for (const kind of ["stall", "gpu", "restart"]) {
    assert.ok(
      incidents.some((incident) => incident.kind === kind),
      kind,
    );
  }
});

test("every page is accessible and fits a phone, in both themes", async () => {
  const sections = ["incidents", "objectives", "headroom", "comparison", "alerts"];
  const paths = ["llama-3.3-70b", "stalled"].flatMap((name) => sections.map((end) => `/endpoints/${name}/${end}`));
  for (const [colorScheme, width] of /** @type {const} */ ([
    ["light", 1440],
    ["dark", 360],
  ])) {
    const { page, errors } = await openPage(browser, { colorScheme, viewport: { width, height: 900 } });
    for (const path of [...paths, "/settings/alerts"]) {
      await page.goto(server.url + path);
      await assertAccessible(page);
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), path);
    }
    assert.deepEqual(errors, []);
    await page.context().close();
  }
});
