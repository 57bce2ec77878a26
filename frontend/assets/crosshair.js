/** One crosshair across every chart of the page, with the tooltip on the one being pointed at. */

import { element, find, findAll } from "./dom.js";
import { brief } from "./format.js";
import { heightOf, readPlot, stepAt, textAt } from "./plot.js";
import { showTooltip, tooltip } from "./tooltip.js";

/**
 * @typedef {object} Pointing
 * @property {HTMLElement} area the `.plot`
 * @property {number} share of its width
 * @property {number} [anchor] where a selection began
 * @property {HTMLElement[]} [actions] these pin the tooltip
 */

/** @type {Pointing | undefined} */
export let pointing;

/** @param {Pointing} [next] nothing, to take the crosshair away */
export function point(next) {
  if (!next && !pointing) return;
  pointing = next?.area.isConnected ? next : undefined;
  tooltip.hidden = true;
  const source = pointing && readPlot(pointing.area);
  for (const area of findAll(".plot")) {
    // Charts against time share one range. Any other has an axis of its own.
    const joins = area === source?.element || (area.dataset.steps && area.dataset.x === source?.element.dataset.x);
    draw(area, joins ? pointing : undefined);
  }
  if (source && pointing) showTooltip(source, stepAt(source, pointing.share), pointing.actions ?? []);
}

/**
 * @param {HTMLElement} area
 * @param {Pointing} [at]
 */
function draw(area, at) {
  const overlay = find(".overlay", area);
  const box = at && area.getBoundingClientRect();
  if (!at || !box || box.bottom < 0 || box.top > innerHeight) {
    overlay?.replaceChildren();
    findAll("[data-pointed]", area.parentElement ?? area).forEach((value) => delete value.dataset.pointed);
    return;
  }
  const plot = readPlot(area);
  const step = stepAt(plot, at.share);
  const marks = [placed("crosshair", plot.places[step]), ...dots(plot, step)];
  if (at.anchor !== undefined) {
    const selection = placed("selection", Math.min(at.anchor, at.share));
    selection.style.width = `${Math.abs(at.share - at.anchor) * 100}%`;
    marks.push(selection);
  }
  overlay?.replaceChildren(...marks);
  // The stylesheet lays this over the legend's own value, so nothing moves.
  for (const series of plot.edges.length ? plot.series : []) {
    find("b", series.key)?.setAttribute("data-pointed", textAt(series, step, (value) => brief(value, plot.unit)));
  }
}

/**
 * @param {import("./plot.js").Plot} plot
 * @param {number} step
 */
function dots(plot, step) {
  const isStacked = plot.element.closest(".stacked");
  let floor = 0;
  const measured = plot.series.filter(({ values }) => (isStacked ? values[step] > 0 : !Number.isNaN(values[step])));
  return measured.map(({ key, values }) => {
    const dot = placed(key.className.replace("key", "dot"), plot.places[step]);
    dot.style.bottom = `${heightOf(plot, isStacked ? (floor += values[step]) : values[step]) * 100}%`;
    return dot;
  });
}

/**
 * @param {string} className
 * @param {number} share
 */
function placed(className, share) {
  const mark = element("i", className);
  mark.style.left = `${share * 100}%`;
  return mark;
}

document.addEventListener("viewshown", () => pointing?.actions || point(pointing));
document.addEventListener("viewleft", () => point());
