/** A press on a legend's entry hides its line. Two presses, or one with Shift, show that line alone. */

import { findAll, on } from "./dom.js";
import { go, here } from "./navigation.js";
import { labelOf } from "./plot.js";

on("click", "[data-panel] button.key", (click, pressed) => {
  const panel = /** @type {HTMLElement} */ (pressed.closest("[data-panel]"));
  const prefix = `${panel.dataset.panel}:`;
  const address = here();
  const all = address.searchParams.getAll("hide");
  const labels = findAll("button.key", panel).map(labelOf);
  const label = labelOf(pressed);

  const isolates = click.shiftKey || click.detail === 2;
  let hidden = labels.filter((one) => (isolates ? one !== label : all.includes(prefix + one) !== (one === label)));
  // Hiding the last line brings them all back.
  if (hidden.length === labels.length) hidden = [];

  // In the address, so that the axis fits what is left and a link shows the same.
  address.searchParams.delete("hide");
  const entries = [...all.filter((entry) => !entry.startsWith(prefix)), ...hidden.map((one) => prefix + one)];
  entries.forEach((entry) => address.searchParams.append("hide", entry));
  go(address.href.replaceAll("%3A", ":"), "replaceState");
});
