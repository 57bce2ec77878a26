/** Changes the view's state without a reload. The address holds all of it, so Back undoes any change. */

import { find, findAll, isPlain, on, parse, queryOf } from "./dom.js";
import { showView } from "./morph.js";

const TYPING_PAUSE_MS = 150;

let loading = new AbortController();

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
    if (response.status < 500 && !find("#view", page)) location.reload();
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

/** The current address, for a caller to change. */
export const here = () => new URL(location.pathname + location.search, location.href);

async function load() {
  for (const menu of findAll(".menu[open]")) {
    if (menu.contains(document.activeElement)) find("summary", menu)?.focus();
    menu.removeAttribute("open");
  }
  document.dispatchEvent(new Event("viewleft"));
  find("main")?.setAttribute("aria-busy", "true");
  if (!(await refresh())) location.reload();
  find("main")?.removeAttribute("aria-busy");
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
  address.search = String(queryOf(/** @type {HTMLFormElement} */ (form)));
  return address;
}

on("click", "#view a[href]:not([download], [data-copy-link])", (click, link) => {
  const address = new URL(/** @type {HTMLAnchorElement} */ (link).href);
  if (!isPlain(click) || !isSameScreen(address)) return;
  click.preventDefault();
  go(address);
});

on("submit", "#view form", (submission, form) => {
  const { from, to } = Object.fromEntries(addressOf(form).searchParams);
  const end = /** @type {HTMLInputElement | null} */ (find("[name=to]", form));
  submission.preventDefault();
  if (!end || from < to) return void go(addressOf(form));
  end.setCustomValidity("The end must be later than the start.");
  end.reportValidity();
  form.addEventListener("input", () => end.setCustomValidity(""), { once: true });
});

let typing = 0;
on("input", "#view form[data-instant]", (_, form) => {
  clearTimeout(typing);
  typing = setTimeout(() => go(addressOf(form), "replaceState"), TYPING_PAUSE_MS);
});

addEventListener("popstate", () => find("#view") && load());
