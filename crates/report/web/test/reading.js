// Reading a report as its reader does: by what its parts are called.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, afterEach } from "node:test";
import { launch, openReport, openView, settle, watchedPage } from "./browser.js";

const browser = await launch();
const watched = await watchedPage(browser);
export const { page } = watched;
afterEach(() => assert.deepEqual(watched.faults.splice(0), []));
after(() => browser.close());

/** Opens NAME.html in a window of some width. @param {string} name @param {string} [view] */
export async function open(name, view, fragment = "", width = 1440) {
  await page.setViewportSize({ width, height: 900 });
  await openReport(page, `${name}.html`, fragment);
  if (view) await openView(page, view);
}

/** @param {string} name */
export const grid = (name) => page.getByRole("grid", { name, exact: true });

/** The cells' text in a table's rows in sight, or in its totals. @param {string} name */
export function cells(name, part = "tbody tr[aria-rowindex]") {
  return grid(name)
    .locator(part)
    .evaluateAll((rows) => rows.map((row) => [...row.children].map((cell) => cell.textContent)));
}

/** A table's rows in sight, each by its columns' labels. @param {string} name */
export async function rowsOf(name) {
  const labels = await grid(name).locator("th").allTextContents();
  return (await cells(name)).map((row) => Object.fromEntries(labels.map((label, at) => [label, row[at]])));
}

export const chosenFile = () =>
  page.getByRole("region", { name: "Details of the file" }).locator("h2").textContent();

/** @param {string} name */
export const totalsOf = async (name) => (await cells(name, "tfoot tr"))[0];

/** @param {string} name */
export const firstColumn = async (name) => (await cells(name)).map(([first]) => first);

/** The figures at the top of the overview. */
export const tiles = () => page.locator(".tiles dd").allTextContents();

/** @param {string} name */
export const press = (name) => page.getByRole("button", { name, exact: true }).click();

/** @param {string} name */
export const figure = (name) => page.getByRole("figure", { name, exact: true });

/** Saves a plot, and gives the file. @param {string} name @param {"SVG" | "PNG"} format */
export async function saved(name, format) {
  const click = figure(name).getByRole("button", { name: format }).click();
  const [download] = await Promise.all([page.waitForEvent("download"), click]);
  return { name: download.suggestedFilename(), content: readFileSync(await download.path()) };
}

/** The labels on a plot's axes. @param {string} name */
export const ticks = (name) => figure(name).locator(".area > svg > g > text").allTextContents();

/** The place on the screen of a point of a plot, given in shares from its top left. @param {string} name @param {number} x @param {number} y */
export async function pointOf(name, x, y) {
  await figure(name).scrollIntoViewIfNeeded();
  const box = await figure(name)
    .locator("svg.marks")
    .evaluate((/** @type {SVGSVGElement} */ marks) => {
      const { e, f } = /** @type {DOMMatrix} */ (marks.getScreenCTM());
      return { left: e, top: f, width: marks.width.baseVal.value, height: marks.height.baseVal.value };
    });
  return /** @type {[number, number]} */ ([box.left + x * box.width, box.top + y * box.height]);
}

/** @param {string} name @param {[number, number]} from @param {[number, number]} to */
export async function drag(name, from, to) {
  const [start, end] = [await pointOf(name, ...from), await pointOf(name, ...to)];
  await page.mouse.move(...start);
  await page.mouse.down();
  await page.mouse.move(...end, { steps: 2 });
  await page.mouse.up();
  await settle(page);
}

/** The selected range, in seconds to two places; empty if there is none. */
export async function selectedRange() {
  await settle(page);
  const values = await Promise.all(
    ["From", "To"].map((name) => page.getByLabel(name, { exact: true }).inputValue()),
  );
  return values.filter(Boolean).map((value) => Number(parseFloat(value).toFixed(2)));
}

/** @param {string} from @param {string} to */
export async function typeRange(from, to) {
  for (const [name, value] of [
    ["From", from],
    ["To", to],
  ]) {
    await page.getByLabel(name, { exact: true }).fill(value);
    await page.keyboard.press("Enter");
    await settle(page);
  }
}

/** Opens each view, and checks that no number went wrong and no markup was made. */
export async function tour() {
  for (const name of await page.locator("nav a").allTextContents()) {
    await openView(page, name);
    assert.doesNotMatch(await page.locator("main").innerHTML(), /NaN|undefined|Infinity/, name);
    assert.equal(await page.locator("body img, body script").count(), 0, name);
  }
}
