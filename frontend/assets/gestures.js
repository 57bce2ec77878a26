/** What the mouse, a finger and the keyboard do on a chart: point, select, zoom. */

import { point, pointing } from "./crosshair.js";
import { announce, element, find, on } from "./dom.js";
import { formatInstant } from "./format.js";
import { go, here } from "./navigation.js";
import { canAddNote, openNoteDialog } from "./notes.js";
import { readPlot, stepAt } from "./plot.js";
import { tooltip } from "./tooltip.js";

/** A press that moves less than this is a click. */
const MIN_DRAG_PX = 8;
/** A zoom keeps at least this many steps, so that there is still a line to see. */
const MIN_STEPS = 2;
/** "Zoom in here" keeps this share of the range on either side. */
const ZOOM_REACH = 0.125;

/** @type {{area: HTMLElement, x: number, isDrag: boolean, unpins: boolean} | undefined} */
let press;

/**
 * @param {HTMLElement} area
 * @param {number} x
 */
function shareAt(area, x) {
  const { left, width } = area.getBoundingClientRect();
  return Math.min(1, Math.max(0, (x - left) / width));
}

/** @param {HTMLElement} area */
const canZoom = (area) => Boolean(area.closest("#view") && !area.closest(".evidence"));

/**
 * @param {HTMLElement} area
 * @param {number[]} shares the two ends, in either order
 */
function zoom(area, ...shares) {
  const plot = readPlot(area);
  const [first, last] = shares.map((share) => stepAt(plot, share)).sort((one, other) => one - other);
  const start = Math.max(0, Math.min(first, plot.xs.length - MIN_STEPS));
  const address = here();
  address.searchParams.set("from", formatInstant(plot.edges[start]));
  address.searchParams.set("to", formatInstant(plot.edges[Math.min(Math.max(last + 1, start + MIN_STEPS), plot.xs.length)]));
  address.searchParams.delete("step");
  go(address.href.replaceAll("%3A", ":"));
}

/**
 * Holds the tooltip still, and offers what can be done at that moment.
 * @param {HTMLElement} area
 * @param {number} share
 */
function pin(area, share) {
  const plot = readPlot(area);
  const button = (/** @type {string} */ label, /** @type {() => void} */ act) => {
    const made = element("button", "button small", label);
    made.onclick = () => {
      area.focus({ preventScroll: true });
      point();
      act();
    };
    return made;
  };
  const actions = [button("Zoom in here", () => zoom(area, share - ZOOM_REACH, share + ZOOM_REACH))];
  if (canAddNote()) actions.push(button("Add a note here", () => openNoteDialog(plot.xs[stepAt(plot, share)])));
  point({ area, share, actions });
  return actions;
}

document.addEventListener("pointerdown", ({ target, button, clientX: x, pointerType }) => {
  if (!(target instanceof Element) || tooltip.contains(target)) return;
  const area = /** @type {HTMLElement | null} */ (target.closest(".plot"));
  // A finger cannot hover, so each of its taps moves the pin instead.
  const unpins = Boolean(pointing?.actions) && pointerType === "mouse";
  point(area ? { area, share: shareAt(area, x) } : undefined);
  press = area && button === 0 && canZoom(area) ? { area, x, isDrag: false, unpins } : undefined;
});

document.addEventListener("pointermove", ({ target, clientX: x, pointerType }) => {
  if (press) {
    press.isDrag ||= Math.abs(x - press.x) >= MIN_DRAG_PX;
    const { area, isDrag } = press;
    if (isDrag) point({ area, share: shareAt(area, x), anchor: shareAt(area, press.x) });
  } else if (!pointing?.actions && target instanceof Element) {
    const area = /** @type {HTMLElement | null} */ (target.closest(".plot"));
    if (area || pointerType === "mouse") point(area ? { area, share: shareAt(area, x) } : undefined);
  }
});

document.addEventListener("pointerup", ({ clientX: x }) => {
  if (!press) return;
  const { area, x: start, isDrag, unpins } = press;
  press = undefined;
  if (Math.abs(x - start) >= MIN_DRAG_PX) zoom(area, shareAt(area, start), shareAt(area, x));
  else if (isDrag || unpins) point({ area, share: shareAt(area, x) });
  else pin(area, shareAt(area, x));
});

function release() {
  press = undefined;
  point();
}

document.addEventListener("pointercancel", release);
document.documentElement.addEventListener("mouseleave", () => press || pointing?.actions || point());
// The tooltip is fixed to the screen, so it must follow its chart or go.
addEventListener("scroll", () => press || point(pointing?.area === document.activeElement && !pointing?.actions ? pointing : undefined));

on("focusout", ".plot, .tooltip", ({ relatedTarget }) => {
  const isStillOurs = relatedTarget instanceof Node && tooltip.contains(relatedTarget);
  if (relatedTarget && !isStillOurs && !press) point();
});

on("keydown", ".plot", (key, area) => {
  const plot = readPlot(area);
  const current = pointing?.area === area ? pointing : undefined;
  const last = plot.places.length - 1;
  const step = current ? stepAt(plot, current.share) : last + 1;
  const next = { ArrowLeft: step - 1, ArrowRight: step + 1, PageUp: step - 10, PageDown: step + 10, Home: 0, End: last }[key.key];
  if (next !== undefined && !key.altKey && !key.metaKey) {
    const share = plot.places[Math.min(last, Math.max(0, next))];
    const anchor = key.shiftKey && canZoom(area) ? (current?.anchor ?? current?.share ?? share) : undefined;
    point({ area, share, anchor });
    announce(tooltip.innerText);
  } else if (key.key === "Enter" && current && canZoom(area)) {
    if (current.anchor === undefined) pin(area, current.share)[0].focus();
    else zoom(area, current.anchor, current.share);
  } else {
    return;
  }
  key.preventDefault();
});

/** Escape backs out of one thing at a time: a menu, the crosshair, a panel opened large. */
document.addEventListener("keydown", ({ key, defaultPrevented }) => {
  if (key !== "Escape" || defaultPrevented || find("dialog[open]")) return;
  if (!pointing) return find("[data-escape]")?.click();
  if (tooltip.contains(document.activeElement)) pointing.area.focus({ preventScroll: true });
  release();
});
