/** Shows under a duration field how the server reads it, since a bare "500" is taken as 500 seconds. */

import { element, find, on } from "./dom.js";

on("input", "input[data-duration]", async (_, target) => {
  const field = /** @type {HTMLInputElement} */ (target);
  const typed = field.value.trim();
  const address = `${document.body.dataset.durationRoute}?${new URLSearchParams({ text: typed })}`;
  const reading = typed && (await fetch(address).then((response) => (response.ok ? response.text() : ""), () => ""));
  if (field.value.trim() !== typed || !field.parentElement) return;
  const output = find("output", field.parentElement) ?? element("output", "hint reading");
  output.textContent = reading;
  field.after(output);
});
