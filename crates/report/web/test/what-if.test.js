// The plots of predictions, for the trace that tests/report/what_if.rs writes.

import assert from "node:assert/strict";
import { test } from "node:test";
import { figure, open, page, pointOf } from "./reading.js";

/** The lines of a plot's tooltip at one of its ends. @param {string} name @param {number} x */
async function tooltipAt(name, x) {
  await page.mouse.move(...(await pointOf(name, x, 0.5)));
  return (await page.getByRole("tooltip").innerText()).split("\n");
}

test("the run time follows the IOPS and the latency, and the misses follow the memory", async () => {
  await open("commits", "What if");
  // 1,000 syncs of one page, after two scans of 8 MiB that were cached.
  assert.deepEqual(await tooltipAt("Run time against IOPS", 0.02), ["500 IOPS", "2.00 s"]);
  assert.deepEqual(await tooltipAt("Run time against latency", 0.7), ["a latency of 2.00 ms", "2.00 s"]);
  assert.deepEqual(await tooltipAt("Misses against memory", 0.02), ["a page cache of 1.00 MiB", "100% miss"]);
  assert.equal((await tooltipAt("Misses against memory", 0.98))[1], "0% miss");
});

test("a trace that allows no prediction says why", async () => {
  await open("untimed", "What if");
  assert.match(await page.locator("main").innerText(), /has no durations.*strace -f -ttt -T/);
  assert.equal(await figure("Run time against IOPS").count(), 0);
});
