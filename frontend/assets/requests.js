/** The Requests tab: pointing at a dot, opening it, dragging a selection, and naming a client. */

import { element, find, findAll, on } from "./dom.js";
import { format, formatInstant, formatStep } from "./format.js";
import { go, here, send } from "./navigation.js";

/** A press that moves less than this along an axis selects nothing on it. */
const MIN_DRAG_PX = 8;
/** A dot this close to the pointer is pointed at. */
const REACH_PX = 14;
/** The size of the coordinate system of the dots' SVG. */
const [WIDTH, HEIGHT] = [2000, 1000];

/**
 * A place in a plot, as shares of its width from the left and of its height from the top.
 * @typedef {{x: number, y: number}} Place
 * @typedef {Place & {key: string, label: string}} Dot
 */

/** @type {{area: HTMLElement, start: Place} | undefined} */
let press;
/** @type {WeakMap<HTMLElement, Dot[]>} */
let known = new WeakMap();
document.addEventListener("viewshown", () => (known = new WeakMap()));

const tip = element("div", "tooltip");
tip.hidden = true;
document.body.append(tip);

/** @param {HTMLElement} area */
function dotsOf(area) {
  const dots = known.get(area) ?? findAll(".points path", area).flatMap((path) => {
    const keys = path.dataset.keys?.split(" ") ?? [];
    const moves = [...(path.getAttribute("d") ?? "").matchAll(/M(\d+) (\d+)/g)];
    return moves.map(([, x, y], index) => ({ x: Number(x) / WIDTH, y: Number(y) / HEIGHT, key: keys[index], label: path.dataset.label ?? "" }));
  });
  known.set(area, dots);
  return dots;
}

/**
 * @param {HTMLElement} area
 * @param {PointerEvent} pointer
 * @returns {Place}
 */
function placeOf(area, { clientX, clientY }) {
  const { left, top, width, height } = area.getBoundingClientRect();
  const within = (/** @type {number} */ share) => Math.min(1, Math.max(0, share));
  return { x: within((clientX - left) / width), y: within((clientY - top) / height) };
}

/**
 * @param {string | undefined} axis as the server writes it: `low,high` or `low,high,log`
 * @param {number} share how far along the axis
 */
function valueAt(axis, share) {
  const [low, high] = (axis ?? "").split(",").map(Number);
  return axis?.endsWith("log") ? low * (high / low) ** share : low + (high - low) * share;
}

/**
 * @param {HTMLElement} area
 * @param {Place} place
 */
function nearestDot(area, { x, y }) {
  const { width, height } = area.getBoundingClientRect();
  const distance = (/** @type {Dot} */ dot) => Math.hypot((dot.x - x) * width, (dot.y - y) * height);
  return dotsOf(area).filter((dot) => distance(dot) <= REACH_PX).sort((one, other) => distance(one) - distance(other))[0];
}

/**
 * The rectangle between two places. It spans the whole of an axis along which they hardly differ.
 * @param {HTMLElement} area
 * @param {Place} start
 * @param {Place} end
 * @returns {{xs: number[], ys: number[]} | undefined} nothing for a click
 */
function selection(area, start, end) {
  const { width, height } = area.getBoundingClientRect();
  const span = (/** @type {number[]} */ ends, /** @type {number} */ pixels) =>
    Math.abs(ends[0] - ends[1]) * pixels < MIN_DRAG_PX ? undefined : ends.sort((one, other) => one - other);
  const [xs, ys] = [span([start.x, end.x], width), span([start.y, end.y], height / 3)];
  return (xs ?? ys) && { xs: xs ?? [0, 1], ys: ys ?? [0, 1] };
}

/**
 * @param {HTMLElement} area
 * @param {string} className
 * @param {Record<string, number>} shares its position and size
 */
function mark(area, className, shares) {
  const made = element("i", className);
  for (const [side, share] of Object.entries(shares)) made.style.setProperty(side, `${share * 100}%`);
  find(".overlay", area)?.replaceChildren(made);
}

function clear() {
  tip.hidden = true;
  findAll(".scatter .overlay").forEach((overlay) => overlay.replaceChildren());
}

/**
 * @param {HTMLElement} area
 * @param {Dot} dot
 * @param {PointerEvent} pointer
 */
function describe(area, dot, { clientX, clientY }) {
  const { x, y, unit, xUnit } = area.dataset;
  const time = Number(dot.key.split(".")[0]);
  const values = [format(valueAt(y, 1 - dot.y), JSON.parse(unit ?? "")), xUnit && format(Math.round(valueAt(x, dot.x)), JSON.parse(xUnit))];
  const arrival = formatStep(time, time).replace(/ – \S+/, "");
  tip.replaceChildren(element("p", "tooltip-time", arrival), element("p", "", `${dot.label}, about ${values.filter(Boolean).join(" for ")}`));
  tip.hidden = false;
  tip.style.translate = `${Math.min(clientX + 14, innerWidth - tip.offsetWidth - 8)}px ${clientY + 14}px`;
  mark(area, "pointed", { left: dot.x, top: dot.y });
}

/**
 * @param {HTMLElement} area
 * @param {{xs: number[], ys: number[]}} rectangle
 */
function select(area, { xs, ys }) {
  const address = here();
  const query = address.searchParams;
  const measure = find("#requests")?.dataset.measure ?? "";
  /** An end that lies on the plot's edge sets no bound. */
  const bound = (/** @type {string} */ field, /** @type {string | undefined} */ axis, /** @type {number[]} */ [low, high]) => {
    if (low > 0) query.set(`min_${field}`, String(Number(valueAt(axis, low).toPrecision(3))));
    if (high < 1) query.set(`max_${field}`, String(Number(valueAt(axis, high).toPrecision(3))));
  };
  bound(measure, area.dataset.y, [1 - ys[1], 1 - ys[0]]);
  if (area.dataset.xUnit) {
    bound("prompt_tokens", area.dataset.x, xs);
  } else if (xs[1] - xs[0] < 1) {
    query.set("from", formatInstant(Math.floor(valueAt(area.dataset.x, xs[0]) / 1000) * 1000));
    query.set("to", formatInstant(Math.ceil(valueAt(area.dataset.x, xs[1]) / 1000) * 1000));
  }
  ["after", "request"].forEach((key) => query.delete(key));
  go(address.href.replaceAll("%3A", ":"));
}

/** @param {URL | string} address */
async function open(address) {
  await go(address);
  const detail = find("#request-detail");
  detail?.focus({ preventScroll: true });
  detail?.scrollIntoView({ block: "nearest" });
}

on("pointerdown", ".scatter", (pointer, area) => {
  press = pointer.button === 0 ? { area, start: placeOf(area, pointer) } : undefined;
});

document.addEventListener("pointermove", (pointer) => {
  const area = press?.area ?? (pointer.target instanceof Element && pointer.target.closest(".scatter"));
  if (!tip.hidden || press) clear();
  if (!(area instanceof HTMLElement)) return;
  const place = placeOf(area, pointer);
  const { xs, ys } = (press && selection(area, press.start, place)) ?? {};
  if (xs && ys) return mark(area, "selection", { left: xs[0], width: xs[1] - xs[0], top: ys[0], height: ys[1] - ys[0] });
  const dot = nearestDot(area, place);
  if (dot) describe(area, dot, pointer);
});

document.addEventListener("pointerup", (pointer) => {
  if (!press) return;
  const { area, start } = press;
  press = undefined;
  clear();
  const rectangle = selection(area, start, placeOf(area, pointer));
  if (rectangle) return select(area, rectangle);
  const dot = nearestDot(area, start);
  if (!dot) return;
  const address = here();
  address.searchParams.set("request", dot.key);
  open(address);
});

document.addEventListener("pointercancel", () => {
  press = undefined;
  clear();
});

addEventListener("scroll", () => press || clear());

// In the capturing phase this comes before the listener for every link of the view, which would not scroll.
document.addEventListener("click", (click) => {
  const link = click.target instanceof Element && click.target.closest(".requests tbody a");
  if (!(link instanceof HTMLAnchorElement) || click.ctrlKey || click.metaKey || click.shiftKey) return;
  click.preventDefault();
  open(link.href);
}, { capture: true });

on("click", "[data-client]", (_, button) => {
  const dialog = /** @type {HTMLDialogElement} */ (find("#client-dialog"));
  for (const key of ["client", "name"]) /** @type {HTMLInputElement} */ (find(`[name=${key}]`, dialog)).value = button.dataset[key] ?? "";
  /** @type {HTMLElement} */ (find("[role=alert]", dialog)).hidden = true;
  dialog.showModal();
});

on("submit", "#client-dialog form", async (submission, form) => {
  submission.preventDefault();
  const body = JSON.stringify(Object.fromEntries(new FormData(/** @type {HTMLFormElement} */ (form))));
  const problem = await send(form.getAttribute("action") ?? "", { method: "PUT", body });
  Object.assign(find("[role=alert]", form) ?? {}, { textContent: problem, hidden: !problem });
  if (!problem) form.closest("dialog")?.close();
});
