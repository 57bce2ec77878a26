/** Menus, dialogs, copying and confirming, on any page. */

import { announce, element, find, findAll, isPlain, on } from "./dom.js";

const COPIED_MS = 1500;

/**
 * @param {string} text
 * @param {HTMLElement} control
 */
async function copy(text, control) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Browsers give no clipboard to a page served over plain HTTP.
    prompt("Copy this:", text);
    return;
  }
  const { left, bottom, width } = control.getBoundingClientRect();
  const toast = element("span", "toast", "Copied");
  toast.style.translate = `calc(${left + width / 2}px - 50%) ${bottom + 6}px`;
  (control.closest("dialog") ?? find("main"))?.append(toast);
  setTimeout(() => toast.remove(), COPIED_MS);
  announce("Copied");
}

on("click", "[data-copy]", (_, button) => copy(button.dataset.copy ?? "", button));

on("click", "a[data-copy-link]", (click, link) => {
  if (!isPlain(click)) return;
  click.preventDefault();
  copy(/** @type {HTMLAnchorElement} */ (link).href, link);
});

on("submit", "form[data-confirm]", (submission, form) => {
  if (!confirm(form.dataset.confirm)) submission.preventDefault();
});

on("click", "dialog [data-close]", (click, control) => {
  click.preventDefault();
  control.closest("dialog")?.close();
});

/** @param {Event} event */
function closeOtherMenus({ target }) {
  for (const menu of findAll(".menu[open]")) {
    if (!(target instanceof Node && menu.contains(target))) menu.removeAttribute("open");
  }
}

document.addEventListener("pointerdown", closeOtherMenus);
document.addEventListener("focusin", closeOtherMenus);

on("keydown", ".menu[open]", (key, menu) => {
  if (key.key !== "Escape") return;
  key.preventDefault();
  menu.removeAttribute("open");
  find("summary", menu)?.focus();
});
