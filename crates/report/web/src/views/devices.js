// Block devices: what iowatcher and bno_plot draw.

import { byKind, opOf, rowsWhere, tableOf } from "../data.js";
import { card, chooser, element, nthColour } from "../dom.js";
import { count, moment, size, time } from "../format.js";
import { histogramPlot } from "../histogram.js";
import { patternPlot } from "../scatter.js";
import { weight } from "../state.js";
import { meanDuration, meanSize } from "../sums.js";
import { DataTable, sumColumn } from "../table.js";
import { MEASURES, heatMap, linePlot, movesData, wasServed } from "../time-plots.js";

/** How many programs get a colour of their own. */
const PROGRAM_COLOURS = 7;

/** @typedef {{trace: Trace, device: number, label: string, box: HTMLInputElement}} DeviceSource */

/** @param {Trace[]} traces @returns {View} */
export function devicesView(traces) {
  /** @type {DeviceSource[]} */
  const sources = traces.flatMap((trace) =>
    trace.devices.map((name, device) => {
      const label = traces.length > 1 ? `${trace.label}: ${name}` : name;
      return { trace, device, label, box: element("input", { type: "checkbox", checked: "" }) };
    }),
  );
  const splits =
    sources.length > 1 ? ["By device", "By direction", "By program"] : ["By direction", "By program"];
  let [split] = splits;
  /** @type {Record<"timeline" | "pattern", Series[]>} */
  let series = { timeline: [], pattern: [] };
  /** @type {Rows[]} */
  let samples = [];
  const timeline = () => series.timeline;
  const offsets = patternPlot("Offset against time", 280, traces, {
    series: () => series.pattern,
    samples: () => samples,
    tell: (table, row) =>
      requestLines(traces.find((trace) => trace.requests.samples === table) ?? traces[0], row),
  });
  const plots = [
    linePlot("Throughput", 120, traces, MEASURES.throughput, timeline),
    linePlot("IOPS", 120, traces, MEASURES.iops, timeline),
    linePlot("Mean latency, queue to completion", 120, traces, MEASURES.latency, timeline),
    heatMap("Latency", 120, traces, timeline),
    linePlot("Mean queue depth at the device", 120, traces, MEASURES.depth, timeline),
    linePlot("Seeks a second", 120, traces, MEASURES.seeks, timeline),
    histogramPlot("Request size", "bytes", meanSize, () => series.pattern),
    histogramPlot("Request latency", "time", meanDuration, timeline),
  ];
  const table = new DataTable("Requests by device and program", { lines: 10, sortBy: "Requests" });
  const checked = () => sources.filter(({ box }) => box.checked);

  function regroup() {
    series = {
      timeline: splitRequests(sources, "timeline", split),
      pattern: splitRequests(sources, "pattern", split),
    };
    samples = checked().map((source) => requestsOf(source, "samples"));
  }

  function refresh() {
    [offsets, ...plots].forEach((plot) => plot.refresh());
    showPrograms(table, checked());
  }

  const resplit = (chosen = split) => {
    split = chosen;
    regroup();
    refresh();
  };
  sources.forEach(({ box }) => box.addEventListener("change", () => resplit()));
  const boxes = sources.map(({ label, box }) => element("label", {}, sources.length > 1 && box, label));
  const toolbar = element("div", { class: "toolbar" }, chooser("Colours", splits, resplit), ...boxes);
  const graphs = element(
    "section",
    { class: "card" },
    toolbar,
    offsets.root,
    element("div", { class: "columns" }, ...plots.map((plot) => plot.root)),
  );
  regroup();
  return {
    root: element("div", { class: "view" }, graphs, card("By device and program", table.root)),
    refresh,
  };
}

/** @param {DeviceSource} source @param {string} name */
function requestsOf({ trace, device }, name) {
  const table = tableOf(trace.requests, name);
  return rowsWhere(table, (row) => table.place[row] === device);
}

/** @param {DeviceSource[]} sources @param {string} name @param {string} split @returns {Series[]} */
function splitRequests(sources, name, split) {
  const shown = sources.filter(({ box }) => box.checked);
  if (split === "By device") {
    return shown.map((source) => ({
      ...requestsOf(source, name),
      label: source.label,
      colour: nthColour(sources.indexOf(source)),
    }));
  }
  const byTrace = d3.groups(shown, ({ trace }) => trace);
  const series = byTrace.flatMap(([trace, own]) => {
    const some = {
      table: tableOf(trace.requests, name),
      rows: own.flatMap((source) => requestsOf(source, name).rows),
    };
    const parts = split === "By direction" ? byKind(some) : byProgram(trace, some);
    return parts.map((part) =>
      byTrace.length > 1 ? { ...part, label: `${trace.label}: ${part.label}` } : part,
    );
  });
  return byTrace.length > 1 ? series.map((one, at) => ({ ...one, colour: nthColour(at) })) : series;
}

/** @param {Trace} trace @param {Rows} some @returns {Series[]} */
function byProgram(trace, { table, rows }) {
  const groups = d3.sort(
    d3.groups(rows, (row) => table.actor[row]),
    ([, own]) => -d3.sum(own, (row) => table.count[row]),
    ([actor]) => actor,
  );
  const series = groups
    .slice(0, PROGRAM_COLOURS)
    .map(([actor, own], at) => ({ table, rows: own, label: trace.programs[actor], colour: nthColour(at) }));
  const others = groups.slice(PROGRAM_COLOURS).flatMap(([, own]) => own);
  return others.length
    ? [...series, { table, rows: others, label: "(others)", colour: nthColour(PROGRAM_COLOURS) }]
    : series;
}

/** @param {Trace} trace @param {number} row */
function requestLines(trace, row) {
  const table = trace.requests.samples;
  const { name, timed, issued } = opOf(table, row);
  const took = issued
    ? `${time(table.wait[row])} in the queue, ${time(table.duration[row] - table.wait[row])} at the device`
    : `${time(table.duration[row])} from queue to completion`;
  return [
    `${name} at ${moment(table.start[row], trace)}`,
    `${size(table.bytes[row])} from sector ${count(table.low[row] / 512)} of ${trace.devices[table.place[row]]}`,
    timed ? took : "no completion in the trace",
    trace.programs[table.actor[row]],
  ];
}

/** @param {DataTable} programs @param {DeviceSource[]} sources */
function showPrograms(programs, sources) {
  const lines = sources.flatMap((source) => {
    const { table, rows } = requestsOf(source, "timeline");
    const groups = d3.groups(
      rows.filter((row) => weight(table, row) > 0),
      (row) => table.actor[row],
    );
    return groups.map(([actor, own]) => ({
      device: source.label,
      program: source.trace.programs[actor],
      table,
      own,
    }));
  });
  /** @param {ColumnName} column @param {(op: Op) => boolean} counts */
  const sums = (column, counts) =>
    Float64Array.from(lines, ({ table, own }) => {
      return d3.sum(own, (row) => (counts(opOf(table, row)) ? table[column][row] * weight(table, row) : 0));
    });
  /** @param {ColumnName} column @param {(op: Op) => boolean} counts */
  const completed = (column, counts) => sums(column, (op) => op.timed && counts(op));
  const [timed, waits, durations] = [
    sums("count", wasServed),
    sums("wait", wasServed),
    sums("duration", wasServed),
  ];
  programs.show(
    [
      { label: "Device", value: (at) => lines[at].device, words: true },
      { label: "Program", value: (at) => lines[at].program, words: true },
      {
        ...sumColumn("Requests", completed("count", movesData), count),
        hint: "Completed reads and writes",
      },
      sumColumn(
        "Read",
        completed("bytes", (op) => op.kind === "read"),
        size,
      ),
      sumColumn(
        "Written",
        completed("bytes", (op) => op.kind === "write"),
        size,
      ),
      sumColumn(
        "Flushes",
        completed("count", (op) => op.kind === "flush"),
        count,
      ),
      sumColumn(
        "Discards",
        completed("count", (op) => op.kind === "discard"),
        count,
      ),
      sumColumn("Seeks", sums("seeks", movesData), count),
      { label: "Mean in queue", value: (at) => waits[at] / timed[at], show: time, width: 126 },
      {
        label: "Mean at device",
        value: (at) => (durations[at] - waits[at]) / timed[at],
        show: time,
        width: 130,
      },
    ],
    d3.range(lines.length),
  );
}
