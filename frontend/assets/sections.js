/** Remembers which sections the viewer has folded, jumps to a section, and pins panels for the team. */

import { find, findAll, isPlain, on } from "./dom.js";
import { send } from "./navigation.js";

/** @param {HTMLElement} section */
const storageKey = (section) => `inferscope:folded:${section.id}`;

function restore() {
  for (const section of findAll("details.section")) {
    section.toggleAttribute("open", !localStorage.getItem(storageKey(section)));
  }
}

/**
 * @param {HTMLElement} section
 * @param {boolean} isOpen
 */
function setOpen(section, isOpen) {
  if (isOpen) localStorage.removeItem(storageKey(section));
  else localStorage.setItem(storageKey(section), "yes");
  section.toggleAttribute("open", isOpen);
}

on("click", "details.section > summary", (click, summary) => {
  const section = /** @type {HTMLElement} */ (summary.parentElement);
  click.preventDefault();
  setOpen(section, !section.hasAttribute("open"));
});

on("click", "#view a[href^='#']", (click, link) => {
  const target = document.getElementById(link.getAttribute("href")?.slice(1) ?? "");
  if (!target || !isPlain(click)) return;
  click.preventDefault();
  link.closest(".menu")?.removeAttribute("open");
  if (target.matches("details.section")) setOpen(target, true);
  target.scrollIntoView();
  (find("summary", target) ?? find("a", target))?.focus({ preventScroll: true });
});

on("click", "[data-pin]", async (_, button) => {
  const problem = await send(button.dataset.pin ?? "", { method: button.ariaPressed === "true" ? "DELETE" : "PUT" });
  if (problem) alert(problem);
});

document.addEventListener("viewshown", restore);
restore();
