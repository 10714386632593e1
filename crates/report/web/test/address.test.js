// The reader's choices: typing them, and keeping them in the URL.

import assert from "node:assert/strict";
import { test } from "node:test";
import { openView, settle } from "./browser.js";
import {
  cells,
  chosenFile,
  drag,
  figure,
  firstColumn,
  grid,
  open,
  page,
  pointOf,
  press,
  selectedRange,
  ticks,
  tiles,
  typeRange,
} from "./reading.js";

const PATTERN = "Pattern: offset against time";
/** @param {string} name */
const field = (name) => page.getByLabel(name, { exact: true });
const fragment = () => new URL(page.url()).hash;

async function reload() {
  await page.reload();
  await page.locator("main .card").first().waitFor();
}

async function back() {
  await page.evaluate(
    () => new Promise((done) => (addEventListener("hashchange", done, { once: true }), history.back())),
  );
}

test("a drawing never writes into a field that is being typed in", async () => {
  await open("known");
  await field("From").click();
  await page.keyboard.type("0.5s");
  await page.keyboard.press("Tab");
  await page.keyboard.type("0.");
  await page.setViewportSize({ width: 1300, height: 900 });
  await settle(page);
  await page.keyboard.type("9s");
  assert.equal(await field("To").inputValue(), "0.9s");
  await page.keyboard.press("Enter");
  assert.equal(fragment(), "#?from=0.5&to=0.9");
  assert.equal((await tiles())[0], "101");
});

test("the view, range, filter, file and theme outlast a reload, and Back undoes each", async () => {
  await open("known");
  const look = async () => [
    await page.locator("nav [aria-current=page]").textContent(),
    await selectedRange(),
    await page.locator("html").getAttribute("data-theme"),
    await page.locator("main").innerText(),
    await page.locator("main input").evaluateAll((all) => all.map((/** @type {any} */ box) => box.value)),
  ];
  const looks = [await look()];
  for (const step of [
    () => openView(page, "Files"),
    () => field("Filter files").pressSequentially("db/"),
    () => grid("Files").getByText("/srv/db/log").click(),
    () => drag(PATTERN, [0.55, 0.9], [0.75, 0.4]),
    () => press("Writes"),
    () => press("Dark theme"),
  ]) {
    await step();
    looks.push(await look());
    assert.notDeepEqual(looks.at(-1), looks.at(-2));
  }
  assert.match(
    fragment(),
    /^#files\?file=\/srv\/db\/log&filter=db\/&from=0.55\d*&to=0.7\d*&zoom.*&calls=write&theme=dark$/,
  );
  await reload();
  assert.deepEqual(await look(), looks.pop());
  while (looks.length) {
    await back();
    assert.deepEqual(await look(), looks.pop());
  }
});

test("a link carries the trace, and nonsense in one shows everything", async () => {
  await open("both", undefined, "#overview?trace=2&to=0.1");
  assert.deepEqual([await field("Trace").inputValue(), await selectedRange()], ["half.iot", [0, 0.1]]);
  assert.equal(await page.getByRole("link", { name: "Files" }).getAttribute("href"), "#files?trace=2&to=0.1");
  await open("known", undefined, "#files?from=x&to=-1&trace=9&file=%&calls=y&theme=z&zoom.size=0,Infinity");
  assert.deepEqual([await selectedRange(), await chosenFile()], [[], "/srv/db/table"]);
});

test("a long turn of the wheel is one step of the history, and its end is in the URL", async () => {
  await open("known", "Files");
  const before = await page.evaluate(() => history.length);
  await figure(PATTERN)
    .locator(".area")
    .evaluate((area) => {
      const { left, top } = area.getBoundingClientRect();
      for (let turn = 0; turn < 300; turn++)
        area.dispatchEvent(new WheelEvent("wheel", { deltaY: -2, clientX: left + 300, clientY: top + 99 }));
    });
  await settle(page);
  const from = parseFloat(await field("From").inputValue());
  await page.waitForFunction(
    (shown) => Math.abs(Number(/from=([\d.]+)/.exec(location.hash)?.[1]) - shown) < 2e-4,
    from,
  );
  assert.ok((await page.evaluate(() => history.length)) <= before + 1);
  await back();
  assert.deepEqual(await selectedRange(), []);
});

test("a wrong time or filter gets a message, and a glob works", async () => {
  await open("server", "Files");
  for (const [from, to, message] of [
    ["1,5", "", "“1,5” is not a time. Write one such as 1.5s or 20ms, with a point."],
    ["0.5", "20ms", "The range must begin before it ends."],
    ["7s", "", "The trace ends at 891 ms."],
    ["", "", ""],
  ]) {
    await typeRange(from, to);
    assert.equal(await page.locator(".range .message").textContent(), message);
  }
  for (const [text, message, rows] of [
    ["*.sst", "Read as a glob. As a regular expression: nothing to repeat.", 8],
    ["/srv/db/*7.sst", "Read as a glob. As a regular expression: it matches nothing.", 1],
    ["*.log", "Not a regular expression: nothing to repeat. No name matches it as a glob.", 1],
    ["nowhere", "No name matches.", 0],
    ["[12]\\.sst$", "", 2],
  ]) {
    await field("Filter files").fill(String(text));
    assert.deepEqual(
      [await page.locator(".filter .message").textContent(), (await cells("Files")).length],
      [message, rows],
    );
  }
});

test("a finding on several files shows while any is in use, and its link undoes what would hide the file", async () => {
  await open("server", "Files");
  await field("Filter files").fill("source");
  await press("Reads");
  await openView(page, "Overview");
  const findings = page.locator(".findings details", { hasText: "Small writes" });
  await typeRange("0", "0.09");
  assert.equal(await findings.count(), 0);
  await typeRange("0.81", "0.89");
  assert.equal(await findings.count(), 1);
  await findings.evaluate((/** @type {HTMLDetailsElement} */ details) => (details.open = true));
  await findings.getByRole("button").click();
  await drag(PATTERN, [0.2, 0.5], [0.6, 0.5]);
  assert.deepEqual(
    [await chosenFile(), await firstColumn("Files")],
    ["/srv/db/000008.sst", ["/srv/db/000008.sst"]],
  );
  assert.ok((await cells("Calls")).length > 10);
});

test("a sort outlasts a change of the calls that are shown", async () => {
  await open("server", "Files");
  const sorted = () => grid("Files").locator("th[aria-sort]").textContent();
  await grid("Files").getByRole("button", { name: "Written" }).click();
  await press("Writes");
  assert.deepEqual([await sorted(), (await firstColumn("Files"))[0]], ["Bytes", "/srv/target"]);
  await press("All calls");
  assert.equal(await sorted(), "Written");
  await grid("Files").getByRole("button", { name: "Syncs" }).click();
  await press("Reads");
  assert.equal(await sorted(), "Time");
});

test("a plot stays under the pointer while it zooms, and Show all resets every axis", async () => {
  await open("server", "Files");
  const [whole, sizes, place] = [
    await ticks(PATTERN),
    await ticks("Size"),
    await pointOf(PATTERN, 0.15, 0.5),
  ];
  await page.mouse.move(...place);
  for (let turn = 0; turn < 4; turn++) await page.mouse.wheel(0, -250);
  await page.waitForFunction(() => document.querySelector("[aria-label=Files]")?.ariaRowCount === "2");
  assert.deepEqual(await pointOf(PATTERN, 0.15, 0.5), place);
  await figure("Size").getByRole("button", { name: "Zoom in" }).click();
  await press("Show all");
  await settle(page);
  assert.deepEqual([await ticks(PATTERN), await ticks("Size")], [whole, sizes]);

  await open("server", undefined, "", 800);
  const below = await pointOf("Throughput", 0.01, 0.5);
  await drag("Throughput", [0.01, 0.5], [0.05, 0.5]);
  assert.ok(Math.abs((await pointOf("Throughput", 0.01, 0.5))[1] - below[1]) < 1);
});
