// The flame graph, on the tape of `write_stacks_tape` in tests/report/known.rs.

import assert from "node:assert/strict";
import { test } from "node:test";
import { settle } from "./browser.js";
import { figure, open, page, rowsOf } from "./reading.js";

const MARKUP = "</script><img src=x onerror=alert(1)>";
const frames = () => figure("Flame graph").locator(".frame");
/** @param {string} name */
const frame = (name) => frames().filter({ hasText: name }).first();

/** A frame's share of the graph's width, in percent. @param {string} name */
async function share(name) {
  const [own, whole] = await Promise.all(
    [frame(name), frame("all")].map((one) => one.locator("rect").getAttribute("width")),
  );
  return Math.round((100 * (Number(own) + 1)) / (Number(whole) + 1));
}

/** @param {string} name */
async function sumsOf(name) {
  const row = (await rowsOf("Functions")).find((row) => row.Function === name);
  return row && [row.Time, row.Calls];
}

test("frames are as wide as their time, or their calls", async () => {
  await open("stacks", "Flame graph");
  assert.deepEqual(await Promise.all(["save_state", "save_log", MARKUP].map(share)), [60, 20, 20]);
  await page.getByLabel("Width").getByRole("button", { name: "Calls" }).click();
  assert.deepEqual(await Promise.all(["save_state", "save_log", MARKUP].map(share)), [21, 7, 71]);
});

test("a function that calls itself counts once, and a sample for what it stands for", async () => {
  await open("stacks", "Flame graph");
  assert.deepEqual(await sumsOf("save_state"), ["30.0 ms", "30"]);
  assert.deepEqual(await sumsOf(MARKUP), ["10.0 ms", "100"]);
  assert.deepEqual(await sumsOf("main"), ["50.0 ms", "140"]);
});

test("the time range selects calls", async () => {
  await open("stacks", undefined, "#code?from=0.205&to=0.405");
  assert.deepEqual(await sumsOf("save_state"), ["10.0 ms", "10"]);
  assert.deepEqual(await sumsOf("save_log"), ["10.0 ms", "10"]);
  assert.equal(await sumsOf(MARKUP), undefined);
});

test("a click zooms to a frame, and one on the top frame zooms out", async () => {
  await open("stacks", "Flame graph");
  for (const [name, width] of Object.entries({ save_log: 100, all: 20 })) {
    const box = await frame(name).locator("rect").boundingBox();
    assert.ok(box);
    await page.mouse.click(box.x + 5, box.y + 5);
    await settle(page);
    assert.equal(await share("save_log"), width);
  }
});
