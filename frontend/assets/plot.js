/** Reads a chart's numbers back from the attributes that the server wrote. A gap is `NaN`. */

import { find, findAll } from "./dom.js";

/**
 * @typedef {object} Series
 * @property {HTMLElement} key its entry in the legend
 * @property {string} label
 * @property {number[]} values
 *
 * @typedef {object} Plot
 * @property {HTMLElement} element
 * @property {import("./format.js").Unit} unit
 * @property {number[]} edges the steps' edges in Unix milliseconds; none unless x is time
 * @property {number[]} xs where each value lies
 * @property {number[]} places the same, as shares of the width
 * @property {Series[]} series those that are not hidden
 */

/**
 * Reads `1.5,_,,2`, in which `_` repeats the number before it.
 * @param {string | undefined} list
 */
export function numbers(list) {
  let last = NaN;
  return list?.split(",").map((item) => (last = item === "_" ? last : parseFloat(item))) ?? [];
}

/** @type {WeakMap<HTMLElement, Plot>} */
let known = new WeakMap();
document.addEventListener("viewshown", () => (known = new WeakMap()));

/**
 * @param {HTMLElement} element a `.plot`
 * @returns {Plot}
 */
export function readPlot(element) {
  const cached = known.get(element);
  if (cached) return cached;
  const [low, high] = numbers(element.dataset.x);
  const edges = element.dataset.steps ? edgesOf(low, element.dataset.steps) : [];
  const xs = edges.length ? edges.slice(1).map((end, step) => (edges[step] + end) / 2) : numbers(element.dataset.places);
  const keys = findAll(".key:not([aria-pressed=false])", element.parentElement ?? element);
  const plot = {
    element,
    unit: JSON.parse(element.dataset.unit ?? ""),
    edges,
    xs,
    places: xs.map((x) => (x - low) / (high - low)),
    series: keys.map((key) => ({ key, label: labelOf(key), values: numbers(key.dataset.values) })),
  };
  known.set(element, plot);
  return plot;
}

/** @param {HTMLElement} key */
export const labelOf = (key) => find("span", key)?.textContent ?? "";

/**
 * @param {number} start
 * @param {string} runs widths, as `1*4200,119*30000`
 */
function edgesOf(start, runs) {
  const edges = [start];
  for (const run of runs.split(",")) {
    const [count, width] = run.split("*").map(Number);
    for (let index = 0; index < count; index++) edges.push((start += width));
  }
  return edges;
}

/**
 * The step nearest to a share of the width.
 * @param {Plot} plot
 * @param {number} share
 */
export function stepAt({ places }, share) {
  const distance = (/** @type {number} */ step) => Math.abs(places[step] - share);
  return places.reduce((best, _, step) => (distance(step) < distance(best) ? step : best), 0);
}

/**
 * Writes a series' value at one step. A percentile past the last bucket reads "over 60 s".
 * @param {Series} series
 * @param {number} step
 * @param {(value: number) => string} format
 */
export function textAt({ key: { dataset }, values }, step, format) {
  if (Number.isNaN(values[step])) return "–";
  const isUnbounded = dataset.counts && Number.isNaN(numbers(dataset.highs)[step]);
  return isUnbounded ? `over ${format(numbers(dataset.lows)[step])}` : format(values[step]);
}

/**
 * How far up the plot a value lies, from 0 to 1.
 * @param {Plot} plot
 * @param {number} value
 */
export function heightOf({ element }, value) {
  const scale = "log" in element.dataset ? Math.log : Number;
  const [low, high] = numbers(element.dataset.y).map((end) => scale(end));
  return Math.min(1, Math.max(0, (scale(value) - low) / (high - low)));
}
