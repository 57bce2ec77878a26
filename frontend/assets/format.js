/** Values and times for tooltips, written as the server writes them on the axes. */

import { find } from "./dom.js";

/**
 * From `Unit::describe`: each magnitude's threshold, divisor and suffix, the text that follows them all,
 * and whether the unit counts whole things.
 * @typedef {[[number, number, string][], string, boolean]} Unit
 */

/**
 * @param {number} value
 * @param {Unit} unit
 */
export function brief(value, [magnitudes, , isCount]) {
  if (isCount && value > 0 && value < 1) return value < 0.1 ? "< 0.1" : String(Number(value.toPrecision(1)));
  const size = Math.abs(Number(value.toPrecision(3)));
  const [, divisor, suffix] = magnitudes.findLast(([from]) => size >= from) ?? magnitudes[0];
  const scaled = value / divisor;
  return Number(scaled.toPrecision(Math.abs(scaled) < 0.1 ? 2 : 3)) + suffix;
}

/**
 * @param {number} value
 * @param {Unit} unit
 */
export const format = (value, unit) => brief(value, unit) + unit[1];

/** @type {Map<string, Intl.DateTimeFormat>} */
const formats = new Map();

/**
 * A moment's fields in the page's zone.
 * @param {number} ms
 * @param {"short" | "2-digit"} month
 * @returns {Record<string, string>}
 */
function fields(ms, month) {
  const timeZone = find("#view")?.dataset.zone;
  const two = "2-digit";
  const format =
    formats.get(timeZone + month) ??
    new Intl.DateTimeFormat("en-US", { timeZone, year: "numeric", month, day: two, hour: two, minute: two, second: two, hourCycle: "h23", timeZoneName: "short" });
  formats.set(timeZone + month, format);
  return Object.fromEntries(format.formatToParts(ms).map(({ type, value }) => [type, value]));
}

/**
 * `Dec 25, 14:02:00 – 14:02:30 UTC`
 * @param {number} from
 * @param {number} to
 */
export function formatStep(from, to) {
  const withSeconds = from % 60_000 || to % 60_000;
  const [start, end] = [from, to].map((ms) => {
    const { month, day, hour, minute, second, timeZoneName } = fields(ms, "short");
    return { timeZoneName, day: `${month} ${Number(day)}, `, clock: `${hour}:${minute}${withSeconds ? `:${second}` : ""}` };
  });
  return `${start.day}${start.clock} – ${end.day === start.day ? "" : end.day}${end.clock} ${end.timeZoneName}`;
}

/**
 * As a `datetime-local` input holds it.
 * @param {number} ms
 */
export function formatTyped(ms) {
  const { year, month, day, hour, minute, second } = fields(ms, "2-digit");
  return `${year}-${month}-${day}T${hour}:${minute}:${second}`;
}

/** @param {number} ms */
export const formatInstant = (ms) => new Date(ms).toISOString().replace(".000", "");
