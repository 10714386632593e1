// The page's frame: unpacks the data, and shows one view at a time.

import { hasCalls, unpack } from "./data.js";
import { element, fill } from "./dom.js";
import { factsLine, noticesOf, rangeControl, themeButton, titleOf } from "./masthead.js";
import { selectRange, state } from "./state.js";
import { compareView } from "./views/compare.js";
import { devicesView } from "./views/devices.js";
import { filesView } from "./views/files.js";
import { foldersView } from "./views/folders.js";
import { overviewView } from "./views/overview.js";
import { slowCallsView } from "./views/slow-calls.js";
import { threadsView } from "./views/threads.js";

/** @typedef {{id: string, label: string, make: (trace: Trace) => View, ofAll?: boolean}} Tab */

/** @param {Payload} payload @returns {Tab[]} */
function tabsOf({ traces }) {
  const calls = traces.some(hasCalls);
  /** @type {(Tab | false)[]} */
  const tabs = [
    traces.length > 1 && { id: "compare", label: "Compare", make: () => compareView(traces), ofAll: true },
    { id: "overview", label: "Overview", make: overviewView },
    calls && { id: "files", label: "Files", make: filesView },
    calls && { id: "folders", label: "Folders", make: foldersView },
    calls && { id: "threads", label: "Threads", make: threadsView },
    calls && { id: "slow", label: "Slow calls", make: slowCallsView },
    traces.some((trace) => trace.devices.length) && {
      id: "devices",
      label: "Devices",
      make: () => devicesView(traces),
      ofAll: true,
    },
  ];
  return tabs.filter((tab) => tab !== false);
}

/** @param {Payload} payload */
function showPage(payload) {
  const { traces, version } = payload;
  const tabs = tabsOf(payload);
  const links = tabs.map(({ id, label }) => element("a", { href: `#${id}` }, label));
  const which = element(
    "select",
    { "aria-label": "Trace" },
    ...traces.map(({ label }) => element("option", {}, label)),
  );
  const range = rangeControl(traces);
  const main = element("main");
  const alone = traces.length === 1;
  const title = element("h1", { title: titleOf(traces) }, titleOf(traces));
  document.title = `${titleOf(traces)} · iotape report`;
  fill(
    document.body,
    element(
      "header",
      {},
      element("div", {}, title, ...traces.map((trace) => factsLine(trace, alone))),
      themeButton(),
    ),
    element("div", { class: "bar" }, element("nav", { "aria-label": "Views" }, ...links), which, range.root),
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
  state.redraw = () => {
    const tab = tabs.find(({ id }) => location.hash === `#${id}`) ?? tabs[0];
    const key = tab.ofAll ? tab.id : `${tab.id} ${which.selectedIndex}`;
    const view = views.get(key) ?? tab.make(traces[which.selectedIndex]);
    views.set(key, view);
    links.forEach((link, at) => link.setAttribute("aria-current", tabs[at] === tab ? "page" : "false"));
    which.hidden = alone || tab.ofAll === true;
    if (main.firstChild !== view.root) {
      fill(main, view.root);
      scrollTo(0, 0);
    }
    range.refresh();
    view.refresh();
  };
  which.addEventListener("change", () => state.redraw());
  addEventListener("hashchange", () => state.redraw());
  addEventListener("resize", () => selectRange(state.range));
  state.redraw();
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
