// Several traces side by side.

import { mainLayer, rowsWhere, tableOf } from "../data.js";
import { element, fill, nthColour, swatch } from "../dom.js";
import { MEASURES, linePlot } from "../time-plots.js";
import { timeSplit } from "./overview.js";

/** @param {Trace[]} traces @returns {View} */
export function compareView(traces) {
  const series = traces.map((trace, at) => {
    return {
      ...rowsWhere(tableOf(mainLayer(trace), "timeline"), () => true),
      label: trace.label,
      colour: nthColour(at),
    };
  });
  const plots = [
    linePlot("Throughput", 130, traces, MEASURES.throughput, () => series),
    linePlot("IOPS", 130, traces, MEASURES.operations, () => series),
    linePlot("Mean latency", 130, traces, MEASURES.latency, () => series),
  ];
  const sides = traces.map((trace) => element("section", { class: "card side", "aria-label": trace.label }));
  const graphs = element("section", { class: "card columns three" }, ...plots.map((plot) => plot.root));
  return {
    root: element("div", { class: "view" }, element("div", { class: "columns" }, ...sides), graphs),
    refresh() {
      traces.forEach((trace, at) =>
        fill(sides[at], element("h3", {}, swatch(series[at])), ...timeSplit(trace)),
      );
      plots.forEach((plot) => plot.refresh());
    },
  };
}
