/** Pointing at charts, reading the range, and downloading, for the tests of the Activity page. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

/** @typedef {import("playwright-core").Page} Page */

/**
 * The point at a share of a panel's width, half way up.
 * @param {Page} page
 * @param {string} panel
 * @param {number} share
 * @returns {Promise<[number, number]>}
 */
export async function spot(page, panel, share) {
  const plot = page.locator(`#panel-${panel} .plot`);
  await plot.scrollIntoViewIfNeeded();
  await page.evaluate(() => new Promise((settled) => requestAnimationFrame(() => requestAnimationFrame(settled))));
  const box = await plot.boundingBox();
  assert.ok(box);
  return [box.x + box.width * share, box.y + box.height / 2];
}

/**
 * @param {Page} page
 * @param {string} label
 */
export function showsRange(page, label) {
  // The year is named once it is past.
  const inAnyYear = new RegExp(`^${label.replaceAll(",", "( \\d{4})?,")}$`);
  return page.locator("#range-label").getByText(inAnyYear).waitFor();
}

/**
 * @param {Page} page
 * @param {import("playwright-core").Locator} control
 */
export async function download(page, control) {
  const [file] = await Promise.all([page.waitForEvent("download"), control.click()]);
  return readFileSync(await file.path(), "utf8");
}

/** @param {string} csv */
export const rowsOf = (csv) => csv.trim().split("\r\n").map((line) => line.split(","));
