/** The Requests tab, filled through the tap in front of a constructed OpenAI-compatible server. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { assertAccessible, launchBrowser, openPage, startServer, temporaryFolder } from "./support.js";

/** The server reports its own times, so the dots do not depend on the speed of this machine. */
const engine = createServer(async (request, response) => {
  if (request.method !== "POST") return response.writeHead(request.url === "/v1/models" ? 200 : 404).end('{"data": []}');
  const { tokens } = /** @type {{tokens: number}} */ (await json(request));
  response.setHeader("content-type", "application/json");
  response.end(JSON.stringify({
    model: "small",
    choices: [{ message: { content: "Hello" }, finish_reason: "stop" }],
    usage: { prompt_tokens: tokens, completion_tokens: 5 },
    timings: { prompt_ms: tokens / 1e4, predicted_ms: 0.01 },
  }));
});

/** @type {import("./support.js").Server} */
let server;
/** @type {import("./support.js").Browser} */
let browser;

before(async () => {
  await once(engine.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (engine.address());
  [server, browser] = await Promise.all([startServer(temporaryFolder(), ["serve", `chat=127.0.0.1:${port}`, "--tap", "0"]), launchBrowser()]);
  // Twenty requests have short prompts, and ten from another client have long ones.
  for (let number = 0; number < 30; number++) {
    const [client, tokens] = number < 20 ? ["search", 10 + number] : ["batch", 9000 + number];
    const request = { method: "POST", headers: { "x-client": client }, body: JSON.stringify({ tokens }) };
    await (await fetch(`${server.taps[0]}/v1/chat/completions`, request)).text();
  }
  while (!(await (await fetch(`${server.url}/api/v1/endpoints/chat/requests`)).text()).includes('"total":30')) await sleep(100);
}, { timeout: 90_000 });

after(() => Promise.all([browser.close(), server.stop(), engine.close()]));

/**
 * @param {import("node:test").TestContext} context
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
async function open(context, options) {
  const opened = await openPage(browser, options);
  context.after(() => opened.page.context().close());
  await opened.page.goto(`${server.url}/endpoints/chat/requests`);
  return opened;
}

test("dragging over the long prompts selects them, and a dot opens its request", async (context) => {
  const { page, errors } = await open(context);
  const plot = page.locator(".scatter[data-x-unit]");
  const box = await plot.boundingBox();
  assert.ok(box);
  await page.mouse.move(box.x + box.width / 2, box.y + box.height / 2);
  await page.mouse.down();
  await page.mouse.move(box.x + box.width + 5, box.y + box.height / 2, { steps: 3 });
  await page.mouse.up();
  await page.getByText("10 of 10 requests").waitFor();
  assert.match(page.url(), /min_prompt_tokens=/);
  assert.deepEqual(await page.locator("#request-clients tbody th a").allInnerTexts(), ["batch"]);

  const [, x, y] = /M(\d+) (\d+)/.exec((await plot.locator(".points path[data-keys]").first().getAttribute("d")) ?? "") ?? [];
  const now = await plot.boundingBox();
  assert.ok(now);
  await page.mouse.click(now.x + (now.width * Number(x)) / 2000, now.y + (now.height * Number(y)) / 1000);
  assert.match(await page.locator("#request-detail").innerText(), /batch/);
  await assertAccessible(page);
  assert.deepEqual(errors, []);
});

test("a client is given a name", async (context) => {
  const { page, errors } = await open(context);
  await page.locator("[data-client=search]").click();
  await page.locator("#client-dialog [name=name]").fill("<b>Search</b> team");
  await page.keyboard.press("Enter");
  await page.locator("#request-clients").getByRole("link", { name: "<b>Search</b> team" }).waitFor();
  assert.deepEqual(errors, []);
});

test("the tab fits a phone, in the dark theme too", async (context) => {
  const { page } = await open(context, { viewport: { width: 360, height: 740 }, colorScheme: "dark" });
  assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 360);
  await assertAccessible(page);
});
