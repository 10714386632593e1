// Starting the machine's Chromium, and opening reports in it.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** A loaded machine is slow, but a hang must still end. */
const PATIENCE = 120_000;

export function launch() {
  const candidates = (process.env.PATH ?? "")
    .split(delimiter)
    .map((directory) => join(directory, "chromium"));
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ];
  return chromium.launch({
    executablePath: candidates.find(existsSync),
    args,
    chromiumSandbox: process.getuid?.() !== 0,
    timeout: PATIENCE,
  });
}

/**
 * A page, and a list that gathers all that a report must never cause.
 * @param {import("playwright-core").Browser} browser
 */
export async function watchedPage(browser) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  page.setDefaultTimeout(PATIENCE);
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(`exception: ${error.stack}`));
  page.on("console", (message) => faults.push(`console: ${message.text()}`));
  page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("request", (request) => {
    if (!request.isNavigationRequest() && !/^(data|blob):/.test(request.url()))
      faults.push(`request: ${request.url()}`);
  });
  return { page, faults };
}

/** Waits until what was asked for is drawn. @param {import("playwright-core").Page} page */
export function settle(page) {
  return page.evaluate(
    () => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn))),
  );
}

/** @param {import("playwright-core").Page} page @param {string} path */
export async function openReport(page, path, fragment = "") {
  await page.goto("about:blank");
  await page.goto(pathToFileURL(path).href + fragment);
  await page.locator("main .card, #status:has-text('cannot be shown')").first().waitFor();
  await settle(page);
}

/** @param {import("playwright-core").Page} page @param {string} name */
export async function openView(page, name) {
  await page.getByRole("link", { name, exact: true }).click();
  await page.locator(`nav a[aria-current=page]:text-is("${name}")`).waitFor();
}
