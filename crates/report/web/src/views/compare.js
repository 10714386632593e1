// Several traces side by side.

import { mainRows } from "../data.js";
import { card, element, fill, nthColour, remark, swatch } from "../dom.js";
import { amount, capital, change, count, size, time } from "../format.js";
import { state } from "../state.js";
import { DataTable, pathColumn } from "../table.js";
import { linePlot, mainMeasures } from "../time-plots.js";
import { timeSplit } from "./overview.js";

/** @param {Trace[]} traces @returns {View} */
export function compareView(traces) {
  const series = traces.map((trace, at) => ({
    ...mainRows(trace),
    label: trace.name,
    colour: nthColour(at),
  }));
  const timed = traces.filter((trace) => !trace.ordinal);
  const drawn = series.filter(({ table }) => !table.ordinal);
  /** Each trace is measured as in its own overview. @param {string} title @param {"throughput" | "iops" | "latency"} name */
  const plotOf = (title, name) => {
    /** @type {import("../time-plots.js").Measure["line"]} */
    const line = (some, span, points) => {
      const trace = timed[drawn.findIndex(({ table }) => table === some.table)];
      const last = (points * (trace.span[1] - span[0])) / (span[1] - span[0]);
      const values = mainMeasures(trace)[name].line(some, span, points);
      // A line ends with its trace.
      return values && values.fill(NaN, Math.max(Math.ceil(last), 0));
    };
    return linePlot(title, 130, timed, { ...mainMeasures(timed[0])[name], line }, () => drawn);
  };
  const plots = timed.length
    ? [plotOf("Throughput", "throughput"), plotOf("IOPS", "iops"), plotOf("Mean latency", "latency")]
    : [];
  const sides = traces.map((trace) => element("section", { class: "card side", "aria-label": trace.label }));
  const graphs = element("section", { class: "card columns three" }, ...plots.map((plot) => plot.root));
  const { changes } = traces[1];
  const scope = remark("The changes below are for the whole traces, not for the selected range.");
  const tables = changes
    ? [
        totalsCard(changes.totals),
        changeCard("Changes by operation", changes.ops),
        changeCard("Changes by file", changes.files),
      ]
    : [];
  return {
    root: element(
      "div",
      { class: "view" },
      element("div", { class: "columns" }, ...sides),
      plots.length > 0 && graphs,
      scope,
      ...tables.map(({ root }) => root),
    ),
    refresh() {
      traces.forEach((trace, at) => {
        const letter = changes && element("b", {}, `${"AB"[at]} `);
        fill(
          sides[at],
          element("h3", {}, letter, swatch(series[at])),
          ...timeSplit(trace, at ? traces[0] : undefined),
        );
      });
      scope.hidden = !state.range || !changes;
      [...plots, ...tables].forEach((part) => part.refresh());
    },
  };
}

/** @param {ChangedTotal[]} totals @returns {View} */
function totalsCard(totals) {
  const items = totals.map(({ name, unit, values }) => {
    const [before, after] = values.map((value) => value ?? NaN);
    const text = [before, after]
      .map((value) => (unit === "count" ? count(value) : amount(value, unit)))
      .join(" → ");
    const difference = element(
      "span",
      { class: "change" },
      change(before, after) || `not traced in ${"AB"[values.indexOf(null)]}`,
    );
    return element("div", {}, element("dt", {}, capital(name)), element("dd", {}, text), difference);
  });
  return { root: card("Totals, A → B", element("dl", { class: "totals" }, ...items)), refresh() {} };
}

/** @param {string} title @param {Change[]} changes @returns {View} */
function changeCard(title, changes) {
  /** @typedef {"count" | "bytes" | "time" | "p50" | "p99"} Figure */
  /** @param {number} at @param {Figure} name */
  const valuesOf = (at, name) => /** @type {Span} */ (changes[at][name].map((value) => value ?? NaN));
  /** @param {number} at @param {Figure} name */
  const isBlank = (at, name) => changes[at][name].every((value) => !value);
  /**
   * A figure in both traces, and its change. It sorts by the size of the difference.
   * @param {string} label @param {Figure} name @param {(value: number) => string} show
   * @returns {import("../table.js").Column[]}
   */
  const pair = (label, name, show) => [
    {
      label,
      width: 150,
      value: (at) => Math.abs(valuesOf(at, name)[1] - valuesOf(at, name)[0]),
      show: (_, at) => (isBlank(at, name) ? "" : valuesOf(at, name).map(show).join(" → ")),
    },
    {
      label: name === "time" ? "Change" : "%",
      sortsAs: [`${label} change`],
      hint: `The change of ${label.toLowerCase()}`,
      width: 64,
      value: (at) => valuesOf(at, name)[1] / valuesOf(at, name)[0],
      show: (_, at) =>
        (name === "time" && changes[at].untraced) || (isBlank(at, name) ? "" : change(...valuesOf(at, name))),
    },
  ];
  const table = new DataTable(title, { lines: 10, sortBy: "Time" });
  const place = pathColumn(
    (at) => changes[at].path ?? "",
    changes.every(({ path }) => path) ? "File" : "Device",
  );
  const columns = [
    { label: "Operation", value: (/** @type {number} */ at) => changes[at].op, words: true, width: 130 },
    { ...place, least: place.label === "File" ? 240 : 90 },
    ...pair("Time", "time", time),
    ...pair("Count", "count", count),
    ...pair("Bytes", "bytes", size),
    ...pair("Median", "p50", time),
    ...pair("99th percentile", "p99", time),
  ];
  return { root: card(title, table.root), refresh: () => table.show(columns, d3.range(changes.length)) };
}
