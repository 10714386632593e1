// The page, on the reports that tests/report/page.rs makes in the working directory.
// tests/report/known.rs and synthetic.rs tell where the figures come from.

import assert from "node:assert/strict";
import { test } from "node:test";
import { openView, settle } from "./browser.js";
import {
  cells,
  drag,
  figure,
  firstColumn,
  grid,
  open,
  page,
  saved,
  chosenFile,
  pointOf,
  press,
  selectedRange,
  ticks,
  tiles,
  totalsOf,
  tour,
  typeRange,
} from "./reading.js";

const MARKUP = "</script><img src=x onerror=alert(1)>";
const [TABLE, LOG, ODD] = ["/srv/db/table", "/srv/db/log", `/srv/${MARKUP}`];
const PATTERN = "Pattern: offset against time";

test("the first screen says what ran, where the time went and what is missing", async () => {
  await open("known");
  assert.equal(await page.locator("h1").textContent(), `db '${MARKUP}'`);
  assert.equal(await page.locator(".headline h2").textContent(), "33% of the time in I/O 330 ms of 1.00 s");
  assert.deepEqual(await tiles(), ["305", "800 KiB", "51.0 KiB", "1", "0"]);
  assert.match(await page.locator(".notices").innerText(), /Lost 3 events[^]*mapped files/);

  await page.mouse.move(...(await pointOf("IOPS (calls a second)", 0.2, 0.5)));
  // A read starts every 2 ms, and a point of the line covers between 6 and 8 ms.
  assert.match(await page.getByRole("tooltip").innerText(), /Reads: [3-6]\d\d\n/);
  await tour();
});

test("files are filtered, sorted and totalled, reads and writes apart", async () => {
  await open("known", "Files");
  assert.deepEqual(await firstColumn("Files"), [TABLE, LOG, ODD]);
  await grid("Files").getByRole("button", { name: "Written" }).click();
  assert.deepEqual(await firstColumn("Files"), [LOG, ODD, TABLE]);
  await page.keyboard.press("Enter");
  assert.deepEqual(await firstColumn("Files"), [TABLE, ODD, LOG]);
  await page.getByLabel("Filter files").fill("db/(log|table)$");
  assert.deepEqual(await totalsOf("Files"), ["2 files", "303", "800 KiB", "50.0 KiB", "1", "0", "319 ms"]);
  await page.getByLabel("Filter files").fill("db/(");
  assert.equal(await page.getByLabel("Filter files").getAttribute("aria-invalid"), "true");
  await press("Writes");
  assert.deepEqual(await cells("Files"), [[LOG, "100", "50.0 KiB", "50.0 KiB", "512 B", "10.0 ms"]]);
  await press("Reads");
  const statistics = await page.locator(".statistics dd").allTextContents();
  assert.deepEqual(
    statistics.filter((_, at) => at % 5 < 2),
    ["800 KiB", "4.00 KiB", "200 ms", "1.00 ms", "3.91 MiB/s", "3.91 MiB/s"],
  );
});

test("the diagram and the table of calls find each other's calls", async () => {
  await open("known", "Files");
  await page.getByRole("group", { name: "Calls, scrollable" }).press("End");
  assert.deepEqual((await cells("Calls", "[aria-selected=true]"))[0], [
    "0.408000 s",
    "pread64",
    "815,104",
    "4.00 KiB",
    "1.00 ms",
  ]);
  const mark = await figure(PATTERN).locator(".picked circle").boundingBox();
  assert.ok(mark);
  await page.keyboard.press("Home");
  assert.equal(await figure(PATTERN).locator(".picked").count(), 0);
  await page.mouse.move(mark.x + mark.width / 2, mark.y + mark.height / 2 - 2);
  assert.match(
    await page.getByRole("tooltip").innerText(),
    /pread64 at 0.408000 s\n4.00 KiB from offset 815,104/,
  );
  await page.mouse.down();
  await page.mouse.up();
  assert.equal((await cells("Calls", "[aria-selected=true]"))[0][2], "815,104");
});

test("a plot zooms and pans by pointer and by keyboard", async () => {
  await open("known", "Files");
  const whole = await ticks(PATTERN);
  await drag(PATTERN, [0.1, 0.9], [0.3, 0.5]);
  assert.deepEqual(await selectedRange(), [0.1, 0.3]);
  assert.ok(whole.includes("800 KiB") && !(await ticks(PATTERN)).includes("800 KiB"));
  await page.keyboard.down("Shift");
  await drag(PATTERN, [0.75, 0.5], [0.25, 0.5]);
  await page.keyboard.up("Shift");
  assert.deepEqual(await selectedRange(), [0.2, 0.4]);
  await page.keyboard.press("-");
  await page.keyboard.press("ArrowRight");
  assert.deepEqual(await selectedRange(), [0.2, 0.6]);
  await page.keyboard.press("0");
  assert.deepEqual([await selectedRange(), await ticks(PATTERN)], [[], whole]);
  await page.mouse.move(...(await pointOf(PATTERN, 0.5, 0.5)));
  await page.mouse.wheel(0, -250);
  await page.locator(".range.active").waitFor();
  assert.deepEqual(await selectedRange(), [0.25, 0.75]);
  await press("Zoom to its calls");
  assert.deepEqual(await selectedRange(), [0, 0.42]);
  const durations = await ticks("Duration");
  await figure("Duration").getByRole("button", { name: "Zoom in" }).click();
  assert.notDeepEqual(await ticks("Duration"), durations);
});

test("a selected time range filters every view", async () => {
  await open("known");
  await drag("Throughput", [0.5, 0.5], [0.95, 0.5]);
  assert.deepEqual(await tiles(), ["101", "0", "50.0 KiB", "1", "0"]);
  await typeRange("500ms", "0.94");
  assert.equal(await page.locator(".headline h2").textContent(), "25% of the time in I/O 110 ms of 440 ms");
  await openView(page, "Files");
  assert.deepEqual(await firstColumn("Files"), [LOG]);
  await openView(page, "Directories");
  assert.deepEqual((await totalsOf("Directories")).slice(1, 5), ["1", "101", "0", "50.0 KiB"]);
  await openView(page, "Threads");
  assert.deepEqual((await cells("Threads"))[0].slice(0, 3), [`${MARKUP} 100`, "100", "101"]);
  await openView(page, "Slow calls");
  assert.equal(await grid("Slowest calls").getAttribute("aria-rowcount"), "102");
  await openView(page, "Devices");
  assert.deepEqual((await totalsOf("Requests by device and program")).slice(2, 5), ["2", "0", "150 KiB"]);
  await press("Show all");
  await settle(page);
  assert.deepEqual((await totalsOf("Requests by device and program")).slice(2, 5), [
    "102",
    "400 KiB",
    "150 KiB",
  ]);
  await press("By program");
  assert.match(await figure("Offset against time").locator(".legend").innerText(), /onerror[^]*jbd2/);
});

test("requests count as in stats, and those never issued have no time at the device", async () => {
  await open("stacked", "Devices");
  const [row] = await cells("Requests by device and program");
  assert.deepEqual(row.slice(2), ["2", "4.00 KiB", "8.00 KiB", "0", "0", "2", "–", "–"]);
});

test("directories fold, and lead to their files", async () => {
  await open("known", "Directories");
  await grid("Directories").getByText("log").click();
  assert.equal(await chosenFile(), LOG);
  await openView(page, "Directories");
  await grid("Directories").getByText("srv").click();
  assert.deepEqual(await firstColumn("Directories"), ["▾/", "▸srv"]);
});

test("slow calls show their parts, and files their bytes at the device", async () => {
  await open("known", "Slow calls");
  const why = page.getByRole("region", { name: "Why was this call slow?" });
  const parts = () => why.locator(".parts .key").allTextContents();
  assert.deepEqual(await parts(), [
    "Device: data30.0 ms (30%)",
    "Journal40.0 ms (40%)",
    "Queue15.0 ms (15%)",
    "Not attributed15.0 ms (15%)",
  ]);
  const steps = (await ticks("What it waited for, in time since its start")).slice(-4);
  assert.deepEqual(steps, ["data write, 100 KiB", "observed", "journal write, 50.0 KiB", "inferred"]);
  await grid("Slowest calls").getByText("8.00 ms").click();
  assert.deepEqual(await parts(), ["Lookups that missed6.00 ms (75%)", "Not attributed2.00 ms (25%)"]);
  assert.deepEqual((await cells("Bytes asked for against bytes at the device")).slice(0, 2), [
    [LOG, "0", "0", "–", "50.0 KiB", "100 KiB", "50.0 KiB", "3.00×", "33%"],
    [TABLE, "800 KiB", "400 KiB", "50%", "0", "0", "0", "–", "0%"],
  ]);
});

test("a plot is saved as SVG and as PNG, in either theme", async () => {
  await open("known", "Files");
  /** @param {"SVG" | "PNG"} format */
  const save = async (format) => {
    const { name, content } = await saved(PATTERN, format);
    assert.equal(name, `pattern-offset-against-time-of-srv-db-table.${format.toLowerCase()}`);
    return content;
  };
  assert.match(String(await save("SVG")), /^<svg xmlns[^]*800 KiB[^]*stroke="#0072b2"/);
  await press("Dark theme");
  assert.match(String(await save("SVG")), /stroke="#4aa8e8"/);
  const png = await save("PNG");
  assert.equal(String(png.subarray(1, 4)), "PNG");
  assert.ok(png.readUInt32BE(16) > 1000 && png.length > 20_000);
});

test("dense data is binned, says so, and keeps its totals and its slowest call", async () => {
  await open("dense");
  assert.deepEqual(await tiles(), ["424,000", "1.20 GiB", "410 MiB", "0", "0"]);
  assert.match(await page.locator(".notices").innerText(), /binned[^]*--path, --from and --to/);
  assert.match(await figure("Throughput").locator(".badge").innerText(), /binned by/);
  await typeRange("1", "2");
  const calls = Number((await tiles())[0].replace(",", ""));
  assert.ok(Math.abs(calls - 100_000) < 500, String(calls));
  await press("Show all");
  await openView(page, "Files");
  assert.deepEqual((await totalsOf("Files")).slice(0, 4), ["2,000 files", "424,000", "1.20 GiB", "410 MiB"]);
  assert.equal(await figure(PATTERN).locator(".badge").count(), 1);
  await openView(page, "Slow calls");
  assert.equal((await firstColumn("Slowest calls"))[0], "750 ms");
  await tour();
  await open("detail");
  assert.equal((await tiles())[0], "10,000");
  assert.equal(await page.locator(".badge, .binned").count(), 0);
});

test("a finding leads to its file", async () => {
  await open("dense");
  const finding = page.locator(".findings details", { hasText: "Random access" }).first();
  assert.match(await finding.innerText(), /s at stake[^]*\/srv\/data\/[^]*100[^]*Try:/);
  await finding.getByRole("button").click();
  assert.match(String(await chosenFile()), /^\/srv\/data\/.*\.sst$/);
});

test("two traces are side by side", async () => {
  await open("both");
  assert.deepEqual(
    (await tiles()).filter((_, at) => at % 5 === 0),
    ["305", "205"],
  );
  await openView(page, "Devices");
  assert.match(
    await figure("Offset against time").locator(".legend").innerText(),
    /known.iot: sda[^]*half.iot: sda/,
  );
  await openView(page, "Overview");
  await page.getByLabel("Trace", { exact: true }).selectOption("half.iot");
  assert.equal((await tiles())[1], "400 KiB");
});

test("traces without times or without calls say so", async () => {
  await open("untimed");
  assert.match(await page.locator(".notices").innerText(), /no times/);
  await tour();
  await open("empty");
  assert.match(await page.locator(".facts").innerText(), /only --path '\/nothing'/);
  await tour();
});
