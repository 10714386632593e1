// What each view shows of the traces in tests/report/texts.rs and known.rs, and how it fits a narrow window.

import assert from "node:assert/strict";
import { test } from "node:test";
import { openView } from "./browser.js";
import {
  cells,
  chosenFile,
  figure,
  firstColumn,
  grid,
  open,
  page,
  pointOf,
  press,
  rowsOf,
  saved,
  ticks,
  tiles,
  totalsOf,
  tour,
  typeRange,
} from "./reading.js";

const WATERFALL = "What it waited for, in time since its start";

/** The lines of a plot's tooltip. @param {string} name @param {number} x */
async function tooltipAt(name, x) {
  await page.mouse.move(...(await pointOf(name, x, 0.5)));
  return (await page.getByRole("tooltip").innerText()).split("\n").slice(1);
}

/** Those of some elements whose text does not fit them. @param {string} selector */
function cutTexts(selector) {
  return page
    .locator(selector)
    .evaluateAll((all) =>
      all
        .filter((one) => one.scrollWidth > one.clientWidth || one.scrollHeight > one.clientHeight + 2)
        .map((one) => one.textContent),
    );
}

test("every screen has the same count of calls, and counts only files that exist", async () => {
  await open("server");
  assert.deepEqual((await tiles()).slice(0, 3), ["4,871", "10.0 MiB", "10.5 MiB"]);
  assert.deepEqual(
    [(await totalsOf("Files by time"))[1], (await totalsOf("All calls by name"))[1]],
    ["4,871", "4,871"],
  );
  await openView(page, "Files");
  assert.deepEqual((await totalsOf("Files")).slice(0, 2), ["22 files and 5 other paths", "4,871"]);
  await openView(page, "Directories");
  assert.deepEqual((await totalsOf("Directories")).slice(1, 3), ["22", "4,871"]);
  await openView(page, "Threads");
  assert.equal((await totalsOf("Threads"))[2], "4,871");
});

test("IOPS count a copy once, and never a page fault", async () => {
  // Two copies start in these 10 ms, and nothing else does.
  await open("server", undefined, "#overview?from=0.015&to=0.025");
  /** How many of a plot's lines leave 0. @param {string} name */
  const rising = (name) =>
    figure(name)
      .locator(".marks path[fill=none]")
      .evaluateAll((all) => all.filter((/** @type {any} */ line) => line.getBBox().height > 0).length);
  assert.deepEqual(
    [(await tiles())[0], await rising("Throughput"), await rising("IOPS (calls a second)")],
    ["2", 2, 1],
  );
  await open("mapped-twice", undefined, "#compare?from=0.1&to=0.2");
  assert.deepEqual(await tooltipAt("IOPS", 0.5), ["mapped.iot: 0", "copy.iot: 0"]);
});

test("page faults have figures of their own", async () => {
  await open("mapped");
  assert.deepEqual(await tiles(), ["3", "0", "0", "1", "0"]);
  assert.deepEqual(await page.locator(".more-tiles dd").allTextContents(), ["100", "12.5 MiB", "8.00 KiB"]);
  assert.equal((await totalsOf("All calls by name"))[1], "3");
  await openView(page, "Files");
  const [{ Calls, Faults }] = await rowsOf("Files");
  assert.deepEqual([Calls, Faults], ["3", "100"]);
  await press("Page faults");
  assert.deepEqual((await cells("Files"))[0].slice(1, 4), ["100", "12.4 MiB", "400 KiB"]);
  await tour();
});

test("deep directories keep their names and times in a narrow window, and findings are on the first screen", async () => {
  for (const width of [800, 900]) {
    await open("server", "Directories", "", width);
    const table = page.getByRole("group", { name: "Directories, scrollable" });
    await grid("Directories").getByText("a-directory-at-level-1", { exact: true }).click();
    for (let step = 0; step < 22; step++) await table.press("ArrowRight");
    assert.ok((await firstColumn("Directories")).includes("file-12"));
    const widths = await grid("Directories")
      .locator(".path")
      .evaluateAll((all) => all.map((name) => name.clientWidth / name.scrollWidth));
    assert.ok(Math.min(...widths) > 0.8, String(widths));
    assert.deepEqual(await cutTexts("th button, td"), []);
    assert.ok(await table.evaluate((root) => root.scrollWidth <= root.clientWidth));
  }
  await open("server", undefined, "", 1100);
  assert.ok(Number((await page.locator(".findings details").first().boundingBox())?.y) < 400);
});

test("the keyboard walks the directories", async () => {
  await open("server", "Directories");
  await page.setViewportSize({ width: 1440, height: 330 });
  const marked = grid("Directories").locator("[aria-selected=true]");
  /** @param {string[]} keys */
  const after = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
    return marked.locator("td").first().textContent();
  };
  await page.getByRole("group", { name: "Directories, scrollable" }).focus();
  assert.equal(await after("ArrowDown", "ArrowRight", "ArrowRight"), "▾db");
  assert.equal(await after("ArrowLeft"), "▸db");
  assert.equal(await after("ArrowLeft"), "▾srv");
  assert.equal(await after("ArrowDown", "ArrowRight", "ArrowRight"), "000001.sst");
  for (const key of ["End", "Home"]) {
    await after(key);
    const [row, bar] = [await marked.boundingBox(), await page.locator(".bar").boundingBox()];
    assert.ok(row && bar && row.y >= bar.y + bar.height && row.y + row.height <= 330, key);
  }
  await after("ArrowDown", "ArrowDown", "ArrowDown");
  await page.keyboard.press("Enter");
  await page.keyboard.press("ArrowDown");
  assert.equal(await chosenFile(), "/srv/db/000002.sst");
});

test("each device has its figures, and stacked devices are not added up", async () => {
  await open("two-layers");
  assert.deepEqual((await tiles()).slice(0, 3), ["100", "0", "400 KiB"]);
  await openView(page, "Devices");
  assert.deepEqual(await cells("Devices"), [
    ["253,0", "100", "400 KiB/s", "10.0 ms", "–", "–", "0", "100", "0", "400 KiB", "0"],
    ["8,0", "100", "400 KiB/s", "10.0 ms", "9.00 ms", "1", "0", "100", "0", "400 KiB", "0"],
  ]);
  assert.deepEqual((await totalsOf("Devices")).slice(7, 10), ["100", "0", "400 KiB"]);
  assert.deepEqual((await totalsOf("Requests by device and program")).slice(2, 5), ["100", "0", "400 KiB"]);
  await press("By direction");
  const both = await ticks("IOPS");
  await page.getByLabel("253,0").uncheck();
  assert.deepEqual(await ticks("IOPS"), both);
});

test("a merged request's bytes go to those who queued them", async () => {
  await open("merged", "Devices");
  const rows = await rowsOf("Requests by device and program");
  assert.deepEqual(
    rows.map((row) => [row.Program, row.Requests, row.Written]),
    [
      ["alpha 100", "1", "4.00 KiB"],
      ["beta 200", "0", "1020 KiB"],
    ],
  );
});

test("a trace without completions shows the issued requests, and says so", async () => {
  await open("issues");
  assert.match(
    await page.locator(".headline").innerText(),
    /No completions\s+Requests issued\s+101\s+Read\s+6.31 MiB/,
  );
  await openView(page, "Devices");
  const [{ Device, IOPS, Reads, Read }] = await rowsOf("Devices");
  assert.deepEqual([Device, IOPS, Reads, Read], ["8,0, as issued", "101", "101", "6.31 MiB"]);
  assert.equal(await figure("Throughput of issued requests").count(), 1);
  assert.equal((await totalsOf("Requests by device and program"))[2], "101");
});

test("slow calls are filtered by call, and their waits agree with their parts", async () => {
  await open("known", "Slow calls");
  await page.getByLabel("Call", { exact: true }).selectOption("open");
  assert.deepEqual(await firstColumn("Slowest calls"), ["8.00 ms", "1.00 ms", "1.00 ms"]);

  await open("mapped", "Slow calls");
  const keys = page.locator(".parts .key");
  assert.deepEqual(await keys.allTextContents(), [
    "Device: data200 ms (66%)",
    "Queue1.00 ms (0.3%)",
    "Waiting for a CPU99.0 ms (33%)",
    "On the CPU1.00 ms (0.3%)",
  ]);
  assert.ok((await ticks(WATERFALL)).includes("wait for a CPU"));
  const colours = await keys
    .locator("i")
    .evaluateAll((all) => all.map((patch) => getComputedStyle(patch).backgroundColor));
  const bars = await figure(WATERFALL)
    .locator(".marks rect")
    .evaluateAll((all) => all.map((bar) => getComputedStyle(bar).fill));
  // The second request waits for 101 ms, but all except 1 ms of that the device serves the first.
  assert.deepEqual(
    colours.map((colour) => bars.includes(colour)),
    [true, false, true, false],
  );
});

test("a comparison has changes in percent, the totals of compare, and names that can be told apart", async () => {
  await open("both");
  assert.deepEqual((await page.locator(".side .change").allTextContents()).slice(0, 3), [
    "-33%",
    "-50%",
    "=",
  ]);
  assert.match(await page.locator(".totals").innerText(), /Calls\s+305 → 205\s+-33%/);
  assert.deepEqual((await cells("Changes by operation"))[0].slice(0, 8), [
    "read",
    "",
    "200 ms → 100 ms",
    "-50%",
    "200 → 100",
    "-50%",
    "800 KiB → 400 KiB",
    "-50%",
  ]);
  await open("long-names", undefined, "", 800);
  assert.match(String(await page.locator("h1").textContent()), /before.iot against .*after.iot$/);
  await openView(page, "Devices");
  assert.deepEqual(await cutTexts("h1, .facts, [aria-label=Devices] .path"), []);
});

test("no figure in a table is cut", async () => {
  for (const width of [800, 1400]) {
    await open("one-device", undefined, "", width);
    for (const view of await page.locator("nav a").allTextContents()) {
      await openView(page, view);
      assert.deepEqual(await cutTexts("th button, td:not(.words)"), [], `${view} at ${width}`);
    }
  }
});

test("a device that one trace lacks is not traced there", async () => {
  await open("one-device");
  const rows = await rowsOf("Changes by operation");
  assert.equal(rows[0].Device, "");
  const device = rows.find((row) => row.Device === "sda" && row.Operation === "read");
  assert.deepEqual([device?.Change, device?.Count], ["not traced in B", "100 → –"]);
});

test("traces without times have no rates, and a range leaves them whole", async () => {
  await open("untimed-twice");
  assert.equal(await page.locator("figure").count(), 0);
  assert.doesNotMatch(await page.locator("main").innerText(), /\/s\b/);
  await open("mixed");
  assert.equal(await figure("Throughput").locator(".legend").innerText(), "known.iot");
  await typeRange("0.5", "0.94");
  assert.deepEqual(
    (await tiles()).filter((_, at) => at % 5 === 0),
    ["3", "101"],
  );
  await tour();
});

test("no two series share a colour", async () => {
  await open("twenty", "Devices");
  const patches = figure("IOPS").locator(".key i");
  const colours = await patches.evaluateAll((all) =>
    all.map((patch) => getComputedStyle(patch).backgroundColor),
  );
  assert.equal(new Set(colours).size, 20);
});

test("a saved plot keeps the end of a long path, and a heat map its key", async () => {
  await open("server", undefined, "#files?filter=file-12");
  const { name, content } = await saved("Size", "SVG");
  assert.match(name, /^size-of-.*level-12-file-12.svg$/);
  const lines = [...String(content).matchAll(/monospace">([^<]*)/g)].map(([, line]) => line);
  assert.equal(lines.join(""), await chosenFile());
  assert.ok(
    Math.max(...lines.map((line) => line.length)) * 7.2 < Number(/width="(\d+)"/.exec(String(content))?.[1]),
  );
  await openView(page, "Overview");
  assert.match(
    String((await saved("Latency of calls", "SVG")).content),
    /<linearGradient[^]*url\(#heat\)[^]*\d in a cell/,
  );
});

test("the busy threads come first, in either order", async () => {
  await open("server", "Threads");
  for (const order of ["By time in I/O", "By process"]) {
    await press(order);
    const lanes = await ticks("Lives of threads, and their calls on storage");
    assert.equal(
      lanes.find((label) => label.startsWith("thread")),
      "thread 130",
    );
  }
});

test("a window is as busy as the time inside it, even inside one call", async () => {
  const headline = () => page.locator(".headline h2").textContent();
  await open("in-fsync");
  assert.equal(await headline(), "100% of the time in I/O 50.0 ms of 50.0 ms");
  await open("known");
  await typeRange("0.82", "0.87");
  assert.equal(await headline(), "100% of the time in I/O 50.0 ms of 50.0 ms");
  await typeRange("0.85", "10s");
  assert.equal(await headline(), "40% of the time in I/O 60.0 ms of 150 ms");
});
