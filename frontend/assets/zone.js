/** Tells the server the browser's time zone, since the server writes every time on the page, and lists the other zones. */

import { find, on } from "./dom.js";
import { go } from "./navigation.js";

const YEAR_S = 365 * 24 * 3600;

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const cookie = `inferscope_zone=${zone}`;
const isKnown = () => document.cookie.split("; ").includes(cookie);

if (!isKnown()) {
  document.cookie = `${cookie}; path=/; max-age=${YEAR_S}; samesite=lax`;
  if (isKnown() && zone !== document.body.dataset.ownZone) {
    if (find("#view")) setTimeout(() => go(location.href, "replaceState"));
    // A tab of an endpoint shows times and, on a first visit, is never the answer to a form.
    else if (find(".tabs")) location.reload();
  }
}

// The list is filled here, because it would make every page much larger.
on("focusin", "[list=zones]", () => {
  find("#zones")?.replaceChildren(...Intl.supportedValuesOf("timeZone").map((name) => new Option(name)));
});
