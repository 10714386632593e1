// The page on real traces. tests/report/page.rs puts NAME.html and stats' NAME.json in the working directory.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { count, size } from "../src/format.js";
import { openReport, openView } from "./browser.js";
import { firstColumn, page, press, totalsOf, tour } from "./reading.js";

/** @param {string} name @returns {Promise<Record<"files" | "devices", Record<string, any>[]>>} */
async function open(name) {
  await openReport(page, `${name}.html`);
  await tour();
  return JSON.parse(readFileSync(`${name}.json`, "utf8"));
}

/** @param {Record<string, any>[]} entries @param {string} key */
const sum = (entries, key) => entries.reduce((total, entry) => total + entry[key], 0);

test("git's reads and writes are those of stats", async () => {
  const files = (await open("git")).files.filter(({ path }) => path.startsWith("/srv/"));
  await openView(page, "Files");
  await page.getByLabel("Filter files").fill("^/srv/");
  for (const [mode, calls, bytes] of [
    ["Reads", "reads", "bytes_read"],
    ["Writes", "writes", "bytes_written"],
  ]) {
    await press(mode);
    const totals = await totalsOf("Files");
    assert.deepEqual([totals[1], totals[3]], [count(sum(files, calls)), size(sum(files, bytes))]);
  }
});

test("odd names are text, and no two look alike", async () => {
  const files = (await open("edge-names")).files.filter(
    ({ writes, path }) => writes > 0 && path.startsWith("/unknown-cwd/"),
  );
  await openView(page, "Files");
  await press("Writes");
  await page.getByLabel("Filter files").fill("^/unknown-cwd/");
  const names = new Set();
  for (let pages = 0; pages <= files.length / 10 + 1; pages++) {
    await page.getByRole("group", { name: "Files, scrollable" }).press(pages ? "PageDown" : "Home");
    (await firstColumn("Files")).forEach((name) => names.add(name));
  }
  assert.equal(names.size, files.length);
  const plain = files.filter(({ path }) => /^[ -[\]-~]*$/.test(path));
  assert.deepEqual(
    plain.filter(({ path }) => !names.has(path)),
    [],
  );
  assert.ok([...names].some((name) => name.includes("\\n")));
});

for (const name of ["two-devices", "ext4-fsync"]) {
  test(`the requests of ${name} are those of stats`, async () => {
    const { devices } = await open(name);
    await openView(page, "Devices");
    assert.deepEqual((await totalsOf("Requests by device and program")).slice(2, 6), [
      count(sum(devices, "reads") + sum(devices, "writes")),
      size(sum(devices, "bytes_read")),
      size(sum(devices, "bytes_written")),
      count(sum(devices, "flushes")),
    ]);
  });
}
