/** Shows the export page's form in a dialog, and keeps its row count and `curl` line true. */

import { find, isPlain, on, parse, queryOf } from "./dom.js";
import { morph } from "./morph.js";

let latest = 0;

/**
 * @param {string} address
 * @returns {Promise<HTMLElement | null>} nothing if it failed, or a later request has taken over
 */
async function fetchForm(address) {
  const turn = ++latest;
  const html = await fetch(address).then((response) => response.text(), String);
  return turn === latest ? find("#export-form", parse(html)) : null;
}

on("click", "a[data-export]", async (click, link) => {
  const dialog = /** @type {HTMLDialogElement | null} */ (find("#export-dialog"));
  if (!dialog || !isPlain(click)) return;
  click.preventDefault();
  const { href } = /** @type {HTMLAnchorElement} */ (link);
  const form = await fetchForm(href);
  if (!form) return location.assign(href);
  dialog.replaceChildren(form);
  dialog.showModal();
});

on("change", "#export-form", async (_, form) => {
  const fresh = await fetchForm(`${form.dataset.source}?${queryOf(/** @type {HTMLFormElement} */ (form))}`);
  if (fresh) morph(form, fresh);
});

on("submit", "dialog #export-form", (_, form) => form.closest("dialog")?.close());
