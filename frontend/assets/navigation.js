/** Changes the view's state without a reload. The address holds all of it, so Back undoes any change. */

import { element, find, findAll, isPlain, on, parse, queryOf } from "./dom.js";
import { showView } from "./morph.js";

const TYPING_PAUSE_MS = 150;
const RETRY_MS = 3000;
const TOO_MANY_REQUESTS = 429;

let loading = new AbortController();
let retry = 0;
/** The timer of a search that is being typed, or 0 once its result is shown. */
let typing = 0;

/**
 * Fetches the page at the current address and shows it in place.
 * @returns {Promise<boolean>} whether it was shown, or a newer request took over
 */
export async function refresh() {
  loading.abort();
  const { signal } = (loading = new AbortController());
  try {
    const response = await fetch(location.href, { signal });
    const page = parse(await response.text());
    // The session has ended or the endpoint is gone, and the server's own page says so best.
    const isFinal = response.status < 500 && response.status !== TOO_MANY_REQUESTS;
    if (isFinal && !find("#view", page)) location.reload();
    else if (response.ok) showView(page);
    return response.ok;
  } catch {
    return signal.aborted;
  }
}

/**
 * @param {URL | string} address
 * @param {"pushState" | "replaceState"} [entry] whether Back returns to the state before
 */
export function go(address, entry = "pushState") {
  history[entry](null, "", address);
  return load();
}

/**
 * Changes something through the API, and then shows the page afresh.
 * @param {string} address
 * @param {RequestInit} request
 * @returns {Promise<string>} what went wrong, if anything did
 */
export async function send(address, request) {
  try {
    const response = await fetch(address, { ...request, headers: { "content-type": "application/json" } });
    if (!response.ok) return (await response.json()).error;
    await refresh();
    return "";
  } catch {
    return "inferscope cannot be reached; try again when it is back.";
  }
}

/**
 * Shows a message that stays in view wherever the page is scrolled to.
 * @param {string} problem nothing, to take the message away
 */
export function showProblem(problem) {
  if ((find(".banner.floating")?.textContent ?? "") === problem) return;
  find(".banner.floating")?.remove();
  if (!problem) return;
  const message = element("p", "banner bad floating", problem);
  message.role = "alert";
  find("main")?.append(message);
}

/** The current address, for a caller to change. */
export const here = () => new URL(location.pathname + location.search, location.href);

async function load() {
  for (const menu of findAll(".menu[open]")) {
    if (menu.contains(document.activeElement)) find("summary", menu)?.focus();
    menu.removeAttribute("open");
  }
  document.dispatchEvent(new Event("viewleft"));
  find("main")?.setAttribute("aria-busy", "true");
  await refreshUntilShown();
}

/** Keeps the old figures on the page, dimmed and with a message, for as long as the server does not answer. */
async function refreshUntilShown() {
  clearTimeout(retry);
  if (await refresh()) {
    find("main")?.removeAttribute("aria-busy");
    showProblem("");
    // A field that was once typed in no longer follows the page by itself.
    if (!typing) findAll("#view form").forEach((form) => /** @type {HTMLFormElement} */ (form).reset());
    return;
  }
  showProblem("inferscope cannot be reached, so this is still the previous view. The new one loads as soon as it answers.");
  retry = setTimeout(refreshUntilShown, RETRY_MS);
}

/**
 * Opening or closing a panel is an ordinary navigation, so that the browser minds the scroll position.
 * @param {URL} address
 */
function isSameScreen({ origin, pathname, searchParams }) {
  const current = here();
  return origin + pathname === current.origin + current.pathname && searchParams.get("panel") === current.searchParams.get("panel");
}

/** @param {HTMLElement} form */
function addressOf(form) {
  const address = new URL(form.getAttribute("action") ?? "", location.href);
  const query = queryOf(/** @type {HTMLFormElement} */ (form));
  // In the hour that a clock change repeats, a time's digits name two moments. An untouched field keeps its own.
  for (const field of /** @type {HTMLInputElement[]} */ (findAll("[data-moment]", form))) {
    if (isUntouched(field)) query.set(field.name, field.dataset.moment ?? "");
  }
  address.search = String(query);
  return address;
}

/**
 * The browser leaves out seconds that are zero, so the two texts are compared as times.
 * @param {HTMLInputElement} field
 */
const isUntouched = (field) => Date.parse(`${field.value}Z`) === Date.parse(`${field.defaultValue}Z`);

/**
 * Finds a field that the server would refuse.
 * @param {HTMLElement} form
 * @returns {[HTMLInputElement, string] | undefined} the field and what is wrong with it
 */
function findProblem(form) {
  const [from, to, zone] = ["from", "to", "tz"].map((name) => /** @type {HTMLInputElement | null} */ (find(`[name=${name}]:not([type=hidden])`, form)));
  if (from && to && from.value >= to.value && !(isUntouched(from) && isUntouched(to))) return [to, "The end must be later than the start."];
  try {
    if (zone) Intl.DateTimeFormat("en-US", { timeZone: zone.value.trim().replaceAll(" ", "_") });
  } catch {
    if (zone) return [zone, "Choose a zone from the list, such as Europe/Paris."];
  }
  return undefined;
}

on("click", "#view a[href]:not([download], [data-copy-link], [href^='#'])", (click, link) => {
  const address = new URL(link.getAttribute("href") ?? "", location.href);
  if (!isPlain(click) || !isSameScreen(address)) return;
  click.preventDefault();
  go(address);
});

on("submit", "#view form:not([method=post])", (submission, form) => {
  submission.preventDefault();
  const [field, problem] = findProblem(form) ?? [];
  if (!field || !problem) return void go(addressOf(form));
  field.setCustomValidity(problem);
  field.reportValidity();
  form.addEventListener("input", () => field.setCustomValidity(""), { once: true });
});

on("input", "#view form[data-instant]", (_, form) => {
  clearTimeout(typing);
  const turn = (typing = setTimeout(async () => {
    await go(addressOf(form), "replaceState");
    if (typing === turn) typing = 0;
  }, TYPING_PAUSE_MS));
});

addEventListener("popstate", () => find("#view") && load());
