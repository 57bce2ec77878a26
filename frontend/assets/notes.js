/** Adds and removes notes through the same routes that a pipeline uses. */

import { announce, find, on } from "./dom.js";
import { formatInstant, formatTyped } from "./format.js";
import { send } from "./navigation.js";

const dialog = /** @type {HTMLDialogElement | null} */ (find("#note-dialog"));

/** The moment that the form was filled in with. Its text alone is ambiguous when clocks go back. */
let offered = { text: "", instant: "" };

export const canAddNote = () => Boolean(dialog);

/** @param {string} name */
const input = (name) => /** @type {HTMLInputElement} */ (find(`#note-dialog [name=${name}]`));

/** @param {string} problem */
function showProblem(problem) {
  const banner = /** @type {HTMLElement} */ (find("#note-dialog .banner"));
  banner.textContent = problem;
  banner.hidden = !problem;
}

/** @param {number} ms */
export function openNoteDialog(ms) {
  input("text").value = "";
  input("time").value = formatTyped(ms);
  offered = { text: input("time").value, instant: formatInstant(ms - (ms % 1000)) };
  showProblem("");
  dialog?.showModal();
}

on("click", "[data-note]", () => {
  const [from, to] = find(".plot")?.dataset.x?.split(",").map(Number) ?? [];
  openNoteDialog(from && !find("#view[data-live]") ? (from + to) / 2 : Date.now());
});

on("submit", "#note-dialog form", async (submission, form) => {
  submission.preventDefault();
  const typed = input("time").value;
  const note = { text: input("text").value, time: typed === offered.text ? offered.instant : typed };
  const zone = encodeURIComponent(find("#view")?.dataset.zone ?? "UTC");
  const problem = await send(`${form.getAttribute("action")}?tz=${zone}`, { method: "POST", body: JSON.stringify(note) });
  showProblem(problem);
  if (problem) return;
  dialog?.close();
  announce("Note added");
});

on("click", "[data-remove-note]", async (_, button) => {
  if (!confirm("Remove this note?")) return;
  const problem = await send(button.dataset.removeNote ?? "", { method: "DELETE" });
  if (problem) alert(problem);
});
