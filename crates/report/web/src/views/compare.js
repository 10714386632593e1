// Several traces side by side.

import { mainLayer, rowsWhere, tableOf } from "../data.js";
import { card, element, fill, nthColour, remark, swatch } from "../dom.js";
import { count, size, time } from "../format.js";
import { state } from "../state.js";
import { DataTable, pathColumn } from "../table.js";
import { MEASURES, linePlot } from "../time-plots.js";
import { timeSplit } from "./overview.js";

/** @param {Trace[]} traces @returns {View} */
export function compareView(traces) {
  const series = traces.map((trace, at) => {
    const everything = rowsWhere(tableOf(mainLayer(trace), "timeline"), () => true);
    return { ...everything, label: trace.label, colour: nthColour(at) };
  });
  const plots = [
    linePlot("Throughput", 130, traces, MEASURES.throughput, () => series),
    linePlot("IOPS", 130, traces, MEASURES.operations, () => series),
    linePlot("Mean latency", 130, traces, MEASURES.latency, () => series),
  ];
  const sides = traces.map((trace) => element("section", { class: "card side", "aria-label": trace.label }));
  const graphs = element("section", { class: "card columns three" }, ...plots.map((plot) => plot.root));
  const { changes } = traces[1];
  const scope = remark("The changes below are for the whole traces, not for the selected range.");
  const tables = changes
    ? [changeCard("Changes by operation", changes.ops), changeCard("Changes by file", changes.files)]
    : [];
  return {
    root: element(
      "div",
      { class: "view" },
      element("div", { class: "columns" }, ...sides),
      graphs,
      scope,
      ...tables,
    ),
    refresh() {
      traces.forEach((trace, at) =>
        fill(sides[at], element("h3", {}, swatch(series[at])), ...timeSplit(trace)),
      );
      scope.hidden = !state.range || !changes;
      plots.forEach((plot) => plot.refresh());
    },
  };
}

/** @param {string} title @param {Change[]} changes */
function changeCard(title, changes) {
  /**
   * A figure in both traces; it sorts by the size of the difference.
   * @param {string} label @param {"count" | "bytes" | "time" | "p50" | "p99"} name @param {(value: number) => string} show
   * @returns {import("../table.js").Column}
   */
  const pair = (label, name, show) => ({
    label,
    width: 164,
    value: (at) => Math.abs((changes[at][name][1] ?? 0) - (changes[at][name][0] ?? 0)),
    show: (_, at) => changes[at][name].map((value) => show(value ?? NaN)).join(" → "),
  });
  const table = new DataTable(title, { lines: 10, sortBy: "Time" });
  table.show(
    [
      { label: "Operation", value: (at) => changes[at].op, words: true, width: 110 },
      pathColumn((at) => changes[at].path ?? "", changes.every(({ path }) => path) ? "File" : "Device"),
      pair("Time", "time", time),
      {
        label: "Change",
        width: 84,
        value: (at) => Number(changes[at].time[1]) / Number(changes[at].time[0]),
        show: (_, at) => changes[at].change,
      },
      pair("Count", "count", count),
      pair("Bytes", "bytes", size),
      pair("Median", "p50", time),
      pair("99th percentile", "p99", time),
    ],
    d3.range(changes.length),
  );
  return card(title, table.root);
}
