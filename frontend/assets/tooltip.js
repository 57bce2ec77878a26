/** The box that gives one step's values. */

import { element, find, findAll } from "./dom.js";
import { brief, format, formatStep } from "./format.js";
import { numbers, textAt } from "./plot.js";

/** @typedef {import("./plot.js").Plot} Plot */

const GAP_PX = 14;
const MARGIN_PX = 8;

export const tooltip = element("div", "tooltip");
tooltip.hidden = true;
find("main")?.append(tooltip);

/**
 * @param {Plot} plot
 * @param {number} step
 * @param {HTMLElement[]} actions buttons, for a tooltip that is pinned
 */
export function showTooltip(plot, step, actions) {
  const { edges, xs, series, element: area } = plot;
  const heading = edges.length ? formatStep(edges[step], edges[step + 1]) : format(xs[step], JSON.parse(area.dataset.xUnit ?? ""));
  const measured = series.filter(({ values }) => !Number.isNaN(values[step]));
  if (series.length > 4) measured.sort((one, other) => other.values[step] - one.values[step]);
  tooltip.replaceChildren(
    element("p", "tooltip-time", heading),
    ...measured.map((one) => row(plot, one, step)),
    ...remarks(measured, step, area.dataset.window).map((text) => element("p", "muted", text)),
    ...annotations(plot, step),
    ...(actions.length ? [element("div", "row", ...actions)] : []),
  );
  tooltip.classList.toggle("pinned", actions.length > 0);
  tooltip.hidden = false;
  place(area.getBoundingClientRect(), plot.places[step]);
}

/**
 * @param {Plot} plot
 * @param {import("./plot.js").Series} series
 * @param {number} step
 */
function row({ unit }, series, step) {
  const { key, label } = series;
  const [low, high, earlier] = [key.dataset.lows, key.dataset.highs, key.dataset.earlier].map((list) => numbers(list)[step] ?? NaN);
  const details = [Number.isNaN(low + high) ? "" : `${brief(low, unit)} – ${brief(high, unit)}`, Number.isNaN(earlier) ? "" : `was ${brief(earlier, unit)}`];
  const cells = [element("span", "", label), " ", element("b", "", textAt(series, step, (value) => format(value, unit))), " "];
  return element("div", key.className, ...cells, element("small", "", details.filter(Boolean).join(", ")));
}

/**
 * What the percentiles rest on.
 * @param {import("./plot.js").Series[]} measured
 * @param {number} step
 * @param {string} [rolling] the length of the rolling window, if it is longer than a step
 */
function remarks(measured, step, rolling) {
  if (!measured.length) return ["No data"];
  const counted = measured
    .filter(({ key }) => key.dataset.counts)
    .map(({ key: { dataset }, label }) => ({ label, dataset, count: numbers(dataset.counts)[step] }));
  if (!counted.length) return [];
  const counts = counted.map(({ count }) => count);
  const [fewest, most] = [Math.min(...counts), Math.max(...counts)].map((count) => count.toLocaleString("en-US"));
  const thin = counted.filter(({ count, dataset }) => count < Number(dataset.needs)).map(({ label }) => label);
  const observations = `${fewest === most ? most : `${fewest} to ${most}`} ${counted[0].dataset.noun}${most === "1" ? "" : "s"}`;
  const warning = thin.length ? `, too few for ${thin.join(", ")}` : "";
  return [`From ${observations}${rolling ? ` in ${rolling}` : ""}${warning}. The true values lie within the ranges.`];
}

/**
 * The incidents, restarts and notes at or next to a step.
 * @param {Plot} plot
 * @param {number} step
 */
function annotations({ element: area, places }, step) {
  const reach = Math.max(0.5 / places.length, 0.008) + 1e-4;
  const isNear = (/** @type {HTMLElement} */ annotation) => {
    const [from, to] = numbers(annotation.dataset.at).map((percent) => percent / 100);
    return from - reach <= places[step] && places[step] <= to + reach;
  };
  const near = findAll("[data-at]", area).filter(isNear);
  return near.map((one) => element("p", `tooltip-event ${one.getAttribute("class")}`, one.dataset.label ?? ""));
}

/**
 * Beside the crosshair or, on a screen too narrow for that, above or below the plot.
 * @param {DOMRect} area
 * @param {number} share
 */
function place(area, share) {
  const { width, height } = tooltip.getBoundingClientRect();
  const screen = document.documentElement.clientWidth - MARGIN_PX;
  const x = area.left + share * area.width;
  let [left, top] = [x + GAP_PX + width < screen ? x + GAP_PX : x - GAP_PX - width, area.top];
  if (left < MARGIN_PX) {
    left = Math.max(MARGIN_PX, Math.min(x - width / 2, screen - width));
    top = area.top - height - MARGIN_PX > 0 ? area.top - height - MARGIN_PX : area.bottom + GAP_PX * 2;
  }
  top = Math.max(MARGIN_PX, Math.min(top, innerHeight - height - MARGIN_PX));
  tooltip.style.translate = `${Math.round(left)}px ${Math.round(top)}px`;
}
