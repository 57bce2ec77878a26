/** A team's first day, behind real nginx with the example configuration, under a path prefix. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { after, test } from "node:test";
import { freePort, startNginx } from "./nginx.js";
import { assertAccessible, launchBrowser, openPage, startServer, temporaryFolder } from "./support.js";

/** @typedef {import("playwright-core").Page} Page */

const PASSWORD = "correct horse";
const NAME = `org/<b>"model"</b> 模型`;

/** A constructed vLLM that asks for a token, and whose queue the test sets. */
async function startEngine() {
  const state = { queued: 0, scrapes: 0 };
  const server = createServer((request, response) => {
    if (request.headers.authorization !== "Bearer engine-key") return response.writeHead(401).end();
    const series = {
      num_requests_running: 1,
      num_requests_waiting: state.queued,
      generation_tokens_total: 10 * state.scrapes++,
    };
    const lines = Object.entries(series).map(([name, value]) => `vllm:${name}{model_name="m"} ${value}\n`);
    return response.end(lines.join(""));
  });
  after(() => server.close().closeAllConnections());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  return { state, address: `127.0.0.1:${port}` };
}

/**
 * Fills a form by its labels and presses its button.
 * @param {Page | import("playwright-core").Locator} within
 * @param {Record<string, string>} fields
 * @param {string} button
 */
async function submit(within, fields, button) {
  for (const [label, value] of Object.entries(fields)) {
    await within.getByRole("textbox", { name: new RegExp(`^${label}`) }).fill(value);
  }
  await within.getByRole("button", { name: button, exact: true }).click();
}

/**
 * Waits for the page with this heading, and checks that it is accessible and fits a phone.
 * @param {Page} page
 * @param {string} heading
 */
async function arriveAt(page, heading) {
  await page.getByRole("heading", { level: 1, name: heading, exact: true }).waitFor();
  await page.waitForLoadState();
  await assertAccessible(page);
  await page.setViewportSize({ width: 360, height: 800 });
  const overflow = await page.evaluate(() => document.documentElement.scrollWidth - window.innerWidth);
  assert.ok(overflow <= 0, `${heading} scrolls sideways`);
  await page.setViewportSize({ width: 1440, height: 900 });
}

const port = await freePort();
const root = `http://127.0.0.1:${port}/inferscope`;
const flags = ["--public-url", root, "--trusted-proxy", "127.0.0.1", "--interval", "500ms"];
const server = await startServer(temporaryFolder(), ["serve", ...flags]);
after(server.stop);
await startNginx(port, server.url);
const engine = await startEngine();
const browser = await launchBrowser();
after(() => browser.close());
const { page, errors } = await openPage(browser);
const activity = `${root}/endpoints/${encodeURIComponent(NAME)}`;

test("the printed link creates the admin, who signs out and in", async () => {
  await page.goto(/http\S+setup\S+/.exec(server.log())?.[0] ?? assert.fail(server.log()));
  await arriveAt(page, "Welcome");
  await submit(page, { Name: "oncall", Password: PASSWORD }, "Create the admin");
  await page.getByRole("button", { name: "Sign out" }).click();
  await arriveAt(page, "Sign in");
  await page.goto(`${root}/settings/endpoints/new`);
  await submit(page, { Name: "oncall", Password: PASSWORD }, "Sign in");
  await arriveAt(page, "Add an endpoint");
});

test("an added endpoint is tried, updates live and downloads as CSV", async () => {
  await page.getByRole("combobox", { name: "Credential" }).selectOption("Bearer token");
  await submit(page, { URL: engine.address, "Endpoint name": NAME, Token: "engine-key" }, "Try and add");
  await arriveAt(page, `Added ${NAME}`);
  await page.getByText("vLLM · 3 samples").waitFor();

  await page.getByRole("link", { name: "Open the Activity view" }).click();
  await page.getByRole("heading", { level: 1, name: NAME, exact: true }).waitFor();
  await page.evaluate(() => Object.assign(window, { wasNotReloaded: true }));
  engine.state.queued = 737;
  await page.getByText(/\b737\b/).first().waitFor();
  assert.ok(await page.evaluate(() => "wasNotReloaded" in window));

  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("link", { name: "Export CSV" }).click(),
  ]);
  const [header, ...rows] = readFileSync(await download.path(), "utf8").trim().split("\r\n");
  const column = header?.split(",").indexOf("queued_max") ?? -1;
  assert.ok(rows.some((row) => row.split(",")[column] === "737"));
});

test("a share link opens with no account, and stops when revoked", async () => {
  await page.goto(`${activity}/share`);
  await arriveAt(page, `Share ${NAME}`);
  await submit(page, { Label: "vendor" }, "Make the link");
  const link = await page.locator("#new-link").innerText();
  await assertAccessible(page);

  const guest = await openPage(browser);
  await guest.page.goto(link);
  await guest.page.getByRole("heading", { level: 1, name: NAME }).waitFor();
  engine.state.queued = 747;
  await guest.page.getByText(/\b747\b/).first().waitFor();
  assert.ok(!(await guest.page.content()).includes(engine.address));
  assert.deepEqual(guest.errors, []);

  await page.goto(`${activity}/settings`);
  await arriveAt(page, NAME);
  page.once("dialog", (dialog) => void dialog.accept());
  await page.getByRole("button", { name: "Revoke" }).click();
  await page.getByText("to someone who has no account").waitFor();
  // The open page leaves by itself, and that would interrupt a navigation begun any sooner.
  await arriveAt(guest.page, "Not found");
  assert.equal((await guest.page.goto(link))?.status(), 404);
  await arriveAt(guest.page, "Not found");
  await guest.page.context().close();
});

test("the access and account pages are accessible, and nothing reached the console", async () => {
  await page.emulateMedia({ colorScheme: "dark" });
  await page.goto(`${root}/settings/access`);
  await submit(page.getByRole("form", { name: "Add a token" }), { "What it is for": "ci" }, "Add token");
  await page.locator("#new-token").waitFor();
  await page.getByText("Manage").click();
  await arriveAt(page, "Access");
  await page.getByRole("link", { name: "oncall" }).click();
  await arriveAt(page, "oncall");
  assert.deepEqual(errors, []);
});

test("the forms work without JavaScript", async () => {
  const { page } = await openPage(browser, { javaScriptEnabled: false });
  await page.goto(`${root}/settings/access`);
  await submit(page, { Name: "oncall", Password: PASSWORD }, "Sign in");
  await submit(page.getByRole("form", { name: "Add a user" }), { Name: "reviewer", Password: PASSWORD }, "Add user");
  await page.getByText("Manage reviewer").click();
  await page.getByRole("button", { name: "Make an admin" }).click();
  await page.getByRole("listitem").filter({ hasText: "reviewer" }).getByText("Admin", { exact: true }).waitFor();

  await page.goto(`${activity}/settings`);
  await page.getByRole("link", { name: "Edit" }).click();
  await page.getByText("More options").click();
  await submit(page, { "Target name": "first" }, "Try and save");
  await page.getByText("vLLM · 3 samples").waitFor();
  await page.getByRole("link", { name: "Settings" }).click();
  await page.getByRole("button", { name: "Pause", exact: true }).click();
  await page.getByRole("button", { name: "Resume", exact: true }).waitFor();
  await submit(page, { Name: "renamed" }, "Rename");
  await page.getByRole("heading", { level: 1, name: "renamed" }).waitFor();
  await page.getByRole("radio", { name: "Delete its history" }).check();
  await page.getByRole("button", { name: "Remove endpoint" }).click();
  await page.waitForURL(`${root}/`);
  assert.equal(await page.getByText("renamed").count(), 0);
});
