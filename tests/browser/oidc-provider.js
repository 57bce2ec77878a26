/** npm's `oidc-provider` over HTTPS, with a sign-in page that asks only for a name. */

import { generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

export const CLIENT_ID = "inferscope";
/** These characters must be encoded on their way to the provider. */
export const CLIENT_SECRET = "a secret+with/odd:characters%";

/** @type {Record<string, { email_verified: boolean, groups: string[] }>} */
const PEOPLE = {
  ada: { email_verified: true, groups: ["platform"] },
  grace: { email_verified: true, groups: [] },
  unverified: { email_verified: false, groups: [] },
};

/** The provider's own development page is not used, because it loads a font from another site. */
const SIGN_IN_PAGE = `<!doctype html><title>Provider</title><link rel="icon" href="data:,">
  <form method="post"><label>Login <input name="login"></label><button>Log in</button></form>`;

/**
 * Anyone who is not in `PEOPLE` is in the group `sales`, and has an address at another domain.
 * @param {string} accountId
 */
function claimsOf(accountId) {
  const outsider = { email: `${accountId}@example.org`, email_verified: true, groups: ["sales"] };
  const known = PEOPLE[accountId];
  return { sub: accountId, ...(known ? { email: `${accountId}@example.com`, ...known } : outsider) };
}

/**
 * Signs an ID token again, with some of its claims replaced.
 * @param {string} token
 * @param {object} replaced
 * @param {import("node:crypto").KeyObject} key
 */
function withClaims(token, replaced, key) {
  const [header, payload = ""] = token.split(".");
  const claims = { ...JSON.parse(Buffer.from(payload, "base64url").toString()), ...replaced };
  const signed = `${header}.${Buffer.from(JSON.stringify(claims)).toString("base64url")}`;
  return `${signed}.${sign("sha256", Buffer.from(signed), key).toString("base64url")}`;
}

/**
 * As the standard has it, this provider puts groups and e-mail addresses in userinfo and not in ID tokens.
 * `faults.claims` replaces claims of the ID tokens that it issues from then on.
 * @param {{ certificate: string, key: string }} files
 * @param {string} redirectUri
 */
export async function startProvider(files, redirectUri) {
  const server = createServer({ cert: readFileSync(files.certificate), key: readFileSync(files.key) });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const issuer = `https://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const provider = new Provider(issuer, {
    clients: [{ client_id: CLIENT_ID, client_secret: CLIENT_SECRET, redirect_uris: [redirectUri] }],
    claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
    cookies: { keys: ["a key for this test"] },
    features: { devInteractions: { enabled: false } },
    findAccount: (_context, accountId) => ({ accountId, claims: () => claimsOf(accountId) }),
    jwks: { keys: [privateKey.export({ format: "jwk" })] },
    pkce: { required: () => true },
    renderError: (context, error) => void (context.body = error),
    ttl: { AccessToken: 3600, Grant: 3600, IdToken: 3600, Interaction: 3600, Session: 3600 },
  });

  /** @type {{ claims?: object }} */
  const faults = {};
  provider.use(async (context, next) => {
    await next();
    if (faults.claims && context.body?.id_token) {
      context.body.id_token = withClaims(context.body.id_token, faults.claims, privateKey);
    }
  });

  const handle = provider.callback();
  server.on("request", async (request, response) => {
    if (!request.url?.startsWith("/interaction/")) return handle(request, response);
    if (request.method === "GET") return response.setHeader("content-type", "text/html").end(SIGN_IN_PAGE);
    const accountId = new URLSearchParams(await text(request)).get("login");
    const { params } = await provider.interactionDetails(request, response);
    const grant = new provider.Grant({ accountId, clientId: CLIENT_ID });
    grant.addOIDCScope(params.scope);
    const result = { login: { accountId }, consent: { grantId: await grant.save() } };
    return provider.interactionFinished(request, response, result);
  });
  return { issuer, faults, stop: () => server.close().closeAllConnections() };
}
