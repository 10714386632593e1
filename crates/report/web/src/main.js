// The page's frame: unpacks the data, and shows the view that the address names.

import { address, fragmentWith, readAddress } from "./address.js";
import { picker } from "./controls.js";
import { hasCalls, unpack } from "./data.js";
import { element, fill } from "./dom.js";
import { noticesOf, originLine, themeButton, titleOf } from "./masthead.js";
import { rangeControl } from "./range-control.js";
import { readRange, state, wholeSpan, withoutZoom } from "./state.js";
import { codeView } from "./views/code.js";
import { compareView } from "./views/compare.js";
import { devicesView } from "./views/devices.js";
import { directoriesView } from "./views/directories.js";
import { filesView } from "./views/files.js";
import { overviewView } from "./views/overview.js";
import { slowCallsView } from "./views/slow-calls.js";
import { threadsView } from "./views/threads.js";
import { whatIfView } from "./views/what-if.js";

/** @typedef {{id: string, label: string, make: (trace: Trace) => View, ofAll?: boolean}} Tab */

/** @param {Payload} payload @returns {Tab[]} */
function tabsOf({ traces }) {
  const calls = traces.some(hasCalls);
  /** @type {(Tab | false)[]} */
  const tabs = [
    traces.length > 1 && { id: "compare", label: "Compare", make: () => compareView(traces), ofAll: true },
    { id: "overview", label: "Overview", make: overviewView },
    calls && { id: "files", label: "Files", make: filesView },
    calls && { id: "folders", label: "Directories", make: directoriesView },
    calls && { id: "threads", label: "Threads", make: threadsView },
    calls && { id: "slow", label: "Slow calls", make: slowCallsView },
    traces.some((trace) => trace.flames.cells.length) && { id: "code", label: "Flame graph", make: codeView },
    traces.some((trace) => trace.devices.length) && {
      id: "devices",
      label: "Devices",
      make: () => devicesView(traces),
      ofAll: true,
    },
    traces.some((trace) => trace.whatIf) && { id: "what-if", label: "What if", make: whatIfView },
  ];
  return tabs.filter((tab) => tab !== false);
}

/** @param {Payload} payload */
function showPage(payload) {
  const { traces, version } = payload;
  state.ordinal = traces.every((trace) => trace.ordinal);
  state.whole = wholeSpan(traces.filter((trace) => trace.ordinal === state.ordinal));
  const tabs = tabsOf(payload);
  const links = tabs.map(({ label }) => element("a", {}, label));
  const which = picker(
    "Trace",
    "trace",
    traces.map(({ name }, at) => [String(at + 1), name]),
    withoutZoom,
  );
  const [range, theme, main] = [rangeControl(), themeButton(), element("main")];
  const alone = traces.length === 1;
  const title = element("h1", { title: titleOf(traces) }, titleOf(traces));
  const nav = element("nav", { "aria-label": "Views" }, ...links);
  document.title = `${titleOf(traces)} · iotape report`;
  fill(
    document.body,
    element(
      "header",
      {},
      element("div", {}, title, ...traces.map((trace) => originLine(trace, alone))),
      theme.root,
    ),
    element("div", { class: "bar" }, nav, which.root, range.root),
    element(
      "ul",
      { class: "notices", "aria-label": "What this report lacks" },
      ...traces.flatMap((trace) => noticesOf(trace, alone)),
    ),
    main,
    element(
      "footer",
      {},
      `iotape ${version} · On a plot, drag to select, shift-drag to pan, Ctrl and the wheel to zoom, double-click to reset; or use + − 0 and the arrow keys.`,
    ),
  );

  /** @type {Map<string, View>} */
  const views = new Map();
  function draw() {
    readRange();
    theme.refresh();
    range.refresh();
    const tab = tabs.find(({ id }) => id === address.view) ?? tabs[0];
    const trace = which.read();
    const key = tab.ofAll ? tab.id : `${tab.id} ${trace}`;
    const view = views.get(key) ?? tab.make(traces[trace]);
    views.set(key, view);
    which.root.hidden = alone || tab.ofAll === true;
    showView(main, view);
    tabs.forEach((one, at) => {
      links[at].href = fragmentWith({ ...withoutZoom(), view: one.id });
      links[at].setAttribute("aria-current", one === tab ? "page" : "false");
    });
  }
  let isDue = false;
  address.changed = () => {
    if (isDue) return;
    if (!state.held) return draw();
    // A wheel or a drag sends many events for each frame.
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      draw();
    });
  };
  addEventListener("hashchange", readAddress);
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  readAddress();
}

/** @param {HTMLElement} main @param {View} view */
function showView(main, view) {
  if (main.firstChild === view.root) return refreshSteadily(view);
  const hadFocus = main.contains(document.activeElement);
  fill(main, view.root);
  scrollTo(0, 0);
  refreshSteadily(view);
  const table = /** @type {HTMLElement | null} */ (main.querySelector(".table"));
  if (hadFocus) table?.focus({ preventScroll: true });
}

/** Draws a view so that a plot that is being zoomed stays under the pointer: nothing above it shrinks. @param {View} view */
function refreshSteadily(view) {
  const top = state.held?.getBoundingClientRect().top ?? -Infinity;
  const boxes = /** @type {HTMLElement[]} */ ([...view.root.querySelectorAll(".card, .table")]);
  const places = boxes.map((box) => box.getBoundingClientRect());
  boxes.forEach(
    (box, at) => (box.style.minHeight = places[at].bottom <= top ? `${places[at].height}px` : ""),
  );
  view.refresh();
  if (state.held) scrollBy(0, state.held.getBoundingClientRect().top - top);
  state.held = null;
}

const notice = /** @type {HTMLElement} */ (document.getElementById("status"));
notice.textContent = "Unpacking the report…";
try {
  showPage(await unpack(document.getElementById("data")?.textContent ?? ""));
} catch (error) {
  notice.textContent = `This report cannot be shown. The file may be cut off, or the browser older than 2024. (${error})`;
  fill(document.body, notice);
  throw error;
}
