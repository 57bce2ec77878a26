/** Keeps the status true on pages that have no live socket, by fetching it every few seconds. */

import { find, parse } from "./dom.js";
import { morph } from "./morph.js";
import { refresh, showProblem } from "./navigation.js";

const POLL_MS = 3000;
const NOT_FOUND = 404;
const UNREACHABLE = "inferscope cannot be reached, so this page may be out of date.";

/**
 * @param {HTMLElement} header the endpoint's name and status
 * @returns {Promise<string>} what went wrong, if anything did
 */
async function refreshHeader(header) {
  const response = await fetch(header.dataset.refresh ?? "").catch(() => undefined);
  if (response?.status === NOT_FOUND) return "This endpoint was renamed or deleted, or the link to it has ended.";
  const fresh = response?.ok && find("#endpoint-name", parse(await response.text()));
  if (!fresh) return UNREACHABLE;
  morph(header, fresh);
  return "";
}

async function poll() {
  const header = find("#endpoint-name");
  const isBusy = document.hidden || find("main[aria-busy], .selection, .tooltip.pinned:not([hidden])");
  if (!isBusy && find("#view[data-poll]")) showProblem((await refresh()) ? "" : UNREACHABLE);
  else if (!isBusy && header && !find("#view[data-live]")) showProblem(await refreshHeader(header));
  setTimeout(poll, POLL_MS);
}

setTimeout(poll, POLL_MS);
