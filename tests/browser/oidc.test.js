/**
 * Signs in through a real OpenID Connect provider, over HTTPS behind nginx under a path prefix. The server is
 * `localhost` and the provider is `127.0.0.1`, so the browser treats them as two sites.
 */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { after, test } from "node:test";
import { freePort, startNginx } from "./nginx.js";
import { CLIENT_ID, CLIENT_SECRET, startProvider } from "./oidc-provider.js";
import { assertAccessible, launchBrowser, openPage, run, startServer, temporaryFolder } from "./support.js";

/** @typedef {import("playwright-core").Page} Page */

const PASSWORD = "correct horse";

/** Makes a private CA, and one certificate from it for both hosts. */
function makeCertificates() {
  const cwd = temporaryFolder();
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
  const extensions = "-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1";
  for (const rest of [
    "-subj /CN=authority -keyout ca.key -out ca.pem",
    `-subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key ${extensions}`,
  ]) {
    execFileSync("openssl", `${request} ${rest}`.split(" "), { cwd, stdio: "pipe" });
  }
  return { authority: join(cwd, "ca.pem"), certificate: join(cwd, "server.pem"), key: join(cwd, "server.key") };
}

const files = makeCertificates();
const port = await freePort();
const root = `https://localhost:${port}/inferscope`;
const provider = await startProvider(files, `${root}/sign-in/oidc/callback`);
after(provider.stop);
// The server inherits these.
Object.assign(process.env, { SSL_CERT_FILE: files.authority, INFERSCOPE_OIDC_CLIENT_SECRET: CLIENT_SECRET });
const data = temporaryFolder();
const server = await startServer(data, [
  "serve",
  ...["--public-url", root, "--trusted-proxy", "127.0.0.1"],
  ...["--oidc-issuer", `${provider.issuer}/`, "--oidc-client-id", CLIENT_ID],
  ...["--oidc-admin-group", "platform", "--oidc-viewer-domain", "example.com"],
]);
after(server.stop);
await startNginx(port, server.url, files);
const browser = await launchBrowser();
after(() => browser.close());

const openBrowser = () => openPage(browser, { ignoreHTTPSErrors: true });

/**
 * Asks for a page, and goes on to the provider.
 * @param {Page} page
 * @param {string} path
 */
async function beginSignIn(page, path) {
  await page.goto(`${root}${path}`);
  await page.getByRole("link", { name: "Continue with single sign-on" }).click();
}

/**
 * @param {Page} page
 * @param {string} login
 */
async function logInAtProvider(page, login) {
  await page.getByLabel("Login").fill(login);
  await page.getByRole("button", { name: "Log in" }).click();
}

/**
 * Waits for the sign-in page with this reason on it, and checks that the browser has no session.
 * @param {Page} page
 * @param {string} reason
 */
async function assertRefused(page, reason) {
  await page.getByRole("alert").filter({ hasText: reason }).waitFor();
  const cookies = await page.context().cookies();
  assert.ok(!cookies.some(({ name }) => name.startsWith("inferscope_session")), reason);
}

const admin = await openBrowser();

test("an admin signs in, returns to the page that was asked for, and can go back", async () => {
  const { page, errors } = admin;
  await beginSignIn(page, "/settings/access?tz=UTC");
  await logInAtProvider(page, "ada");
  await page.waitForURL(`${root}/settings/access?tz=UTC`);
  await page.getByRole("listitem").filter({ hasText: "ada@example.com" }).getByText("Admin", { exact: true }).waitFor();
  await assertAccessible(page);
  const cookies = (await page.context().cookies()).filter(({ domain }) => domain === "localhost");
  assert.ok(cookies.some(({ name, secure, httpOnly }) => name.startsWith("inferscope_session") && secure && httpOnly));

  // The first step back is the provider's page, and the second is the sign-in page, which leads on.
  await page.goBack();
  await page.goBack();
  await page.waitForURL(`${root}/settings/access?tz=UTC`);
  await page.getByRole("link", { name: "ada@example.com" }).click();
  await page.getByText("you have no password here").waitFor();
  await assertAccessible(page);
  assert.deepEqual(errors, []);
});

test("two tabs sign in at once, and an admin removes the person", async () => {
  const { page: first } = await openBrowser();
  const second = await first.context().newPage();
  await beginSignIn(first, "/status");
  await first.getByLabel("Login").waitFor();
  await beginSignIn(second, "/account");
  await logInAtProvider(second, "grace");
  await second.waitForURL(`${root}/account`);
  await second.getByText("Viewer", { exact: true }).waitFor();
  await logInAtProvider(first, "grace");
  await first.waitForURL(`${root}/status`);
  await first.close();

  await admin.page.goto(`${root}/settings/access`);
  admin.page.once("dialog", (dialog) => void dialog.accept());
  const remove = admin.page.getByRole("button", { name: "Remove grace@example.com" });
  await remove.click();
  await remove.waitFor({ state: "detached" });
  await second.reload();
  await second.getByRole("heading", { name: "Sign in" }).waitFor();
  await second.context().close();
});

test("people outside the groups and domains are refused, and can use another account", async () => {
  const { page } = await openBrowser();
  await beginSignIn(page, "/status");
  await logInAtProvider(page, "outsider");
  await assertRefused(page, "none of the groups");
  await page.waitForLoadState();
  await assertAccessible(page);
  await page.getByRole("link", { name: "Use another account" }).click();
  await logInAtProvider(page, "unverified");
  await assertRefused(page, "e-mail address is verified");
  await page.getByRole("link", { name: "Use another account" }).click();
  await logInAtProvider(page, "grace");
  await page.waitForURL(`${root}/status`);
  await page.context().close();
});

test("a wrong state, nonce, audience or issuer and an expired token are each refused", async () => {
  const { page } = await openBrowser();
  const begun = await page.request.get(`${root}/sign-in/oidc`, { maxRedirects: 0 });
  await page.goto(begun.headers().location?.replace(/state=[^&]+/, "state=wrong") ?? assert.fail(server.log()));
  await logInAtProvider(page, "ada");
  await assertRefused(page, "not begun in this browser");

  // The provider now remembers the person, and sends them straight back.
  for (const [reason, claims] of Object.entries({
    "Invalid nonce": { nonce: "another" },
    "Invalid audiences": { aud: "another-client" },
    "Invalid issuer": { iss: "https://other.example" },
    Expired: { exp: 1_700_000_000 },
  })) {
    provider.faults.claims = claims;
    await beginSignIn(page, "/status");
    await assertRefused(page, reason);
  }
  // A token that was signed again with no change is accepted, so each refusal above was for its claim.
  provider.faults.claims = {};
  await beginSignIn(page, "/status");
  await page.waitForURL(`${root}/status`);
  await page.context().close();
});

test("a password works while the provider is down, and the log holds no secret", async () => {
  provider.stop();
  run(data, ["user", "add", "oncall"], PASSWORD);
  const { page } = await openBrowser();
  await beginSignIn(page, "/status");
  await assertRefused(page, "did not answer");
  await page.waitForLoadState();
  await assertAccessible(page);
  await page.getByRole("textbox", { name: "Name" }).fill("oncall");
  await page.getByRole("textbox", { name: "Password" }).fill(PASSWORD);
  await page.getByRole("button", { name: "Sign in", exact: true }).click();
  await page.waitForURL(`${root}/status`);
  assert.ok(!server.log().includes(CLIENT_SECRET) && !server.log().includes("eyJ"), server.log());
});
