/** Real nginx with the example configuration, in front of a server. */

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { temporaryFolder } from "./support.js";

/** Returns a loopback port that was free a moment ago. */
export async function freePort() {
  const placeholder = createServer();
  await once(placeholder.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (placeholder.address());
  await once(placeholder.close(), "close");
  return port;
}

/** @param {number} port */
async function isListening(port) {
  const socket = connect(port, "127.0.0.1");
  const connected = await once(socket, "connect").catch(() => null);
  socket.destroy();
  return connected !== null;
}

/**
 * Starts nginx on loopback, and stops it when the tests end.
 * @param {number} port
 * @param {string} upstream
 * @param {{ certificate: string, key: string }} [tls] with these files, it serves HTTPS
 */
export async function startNginx(port, upstream, tls) {
  const folder = temporaryFolder();
  const location = readFileSync("deploy/nginx.conf", "utf8").replace("http://127.0.0.1:8790", upstream);
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`);
  const ssl = tls ? ` ssl; ssl_certificate ${tls.certificate}; ssl_certificate_key ${tls.key}` : "";
  writeFileSync(
    join(folder, "nginx.conf"),
    `daemon off; master_process off; pid nginx.pid; events {}
     http { access_log off; ${temporary.join(" ")} server { listen 127.0.0.1:${port}${ssl}; ${location} } }`,
  );
  const env = { PATH: `${process.env.PATH}:/usr/sbin` };
  const nginx = spawn("nginx", ["-p", folder, "-c", "nginx.conf", "-e", "stderr"], { env, stdio: "inherit" });
  after(() => nginx.kill());
  await once(nginx, "spawn");
  while (!(await isListening(port))) {
    assert.equal(nginx.exitCode, null, "nginx did not start");
    await sleep(100);
  }
}
