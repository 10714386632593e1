// Block devices: what iowatcher and bno_plot draw.

import { choose, chosen } from "../address.js";
import { chooser } from "../controls.js";
import { byKind, hasOnlyIssued, isLowest, opOf, rowsWhere, tableOf } from "../data.js";
import { card, element, nthColour, remark } from "../dom.js";
import { count, moment, size, time } from "../format.js";
import { histogramPlot } from "../histogram.js";
import { patternPlot } from "../scatter.js";
import { meanDuration, meanSize } from "../sums.js";
import { DataTable } from "../table.js";
import { REQUEST_MEASURES, heatMap, linePlot } from "../time-plots.js";
import { showDevices, showPrograms } from "./device-tables.js";

/** How many programs get a colour of their own. */
const PROGRAM_COLOURS = 7;

/**
 * A device of a trace. It `adds` to sums unless it is stacked on another that is shown.
 * @typedef {{trace: Trace, device: number, label: string, colour: string, adds: boolean}} DeviceSource
 */

/** @param {Trace[]} all @returns {View} */
export function devicesView(all) {
  const traces = all.filter((trace) => trace.devices.length);
  /** @type {DeviceSource[]} */
  const sources = traces
    .flatMap((trace) =>
      trace.devices.map((name, device) => ({
        trace,
        device,
        label: all.length > 1 ? `${trace.name}: ${name}` : name,
      })),
    )
    .map((source, at) => ({ ...source, colour: nthColour(at), adds: true }));
  /** @type {[string, string][]} */
  const splits = [
    ["device", "By device"],
    ["direction", "By direction"],
    ["program", "By program"],
  ];
  const colours = chooser("Colours", "colours", splits.slice(sources.length > 1 ? 0 : 1));
  const boxes = sources.map(() => element("input", { type: "checkbox" }));
  let grouping = "";
  /** @type {DeviceSource[]} */
  let shown = [];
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
  const issued = traces.every(hasOnlyIssued) ? " of issued requests" : "";
  const { throughput, iops, latency, depth, seeks } = REQUEST_MEASURES;
  const plots = [
    linePlot(`Throughput${issued}`, 120, traces, throughput, timeline),
    linePlot(`IOPS${issued}`, 120, traces, iops, timeline),
    linePlot("Mean latency, queue to completion", 120, traces, latency, timeline),
    heatMap("Latency", 120, traces, timeline),
    linePlot("Mean queue depth at issue", 120, traces, depth, timeline),
    linePlot("Seeks a second", 120, traces, seeks, timeline),
    histogramPlot("Request size", "bytes", meanSize, () => series.pattern),
    histogramPlot("Request latency", "time", meanDuration, timeline),
  ];
  const devices = new DataTable("Devices", { lines: 10, sortBy: "Device", rising: true });
  const programs = new DataTable("Requests by device and program", { lines: 10, sortBy: "Requests" });
  const stacking = remark();

  /** @param {string} split @param {string[]} hidden */
  function regroup(split, hidden) {
    boxes.forEach((box, at) => (box.checked = !hidden.includes(String(at + 1))));
    shown = sources.filter((_, at) => boxes[at].checked);
    for (const source of shown) {
      const others = shown.filter(({ trace }) => trace === source.trace).map(({ device }) => device);
      source.adds = isLowest(source.trace, source.device, others);
    }
    const drawn = split === "device" ? shown : shown.filter(({ adds }) => adds);
    series = {
      timeline: splitRequests(drawn, "timeline", split),
      pattern: splitRequests(drawn, "pattern", split),
    };
    samples = drawn.map((source) => requestsOf(source, "samples"));
    const upper = shown.filter(({ adds }) => !adds).map(({ label }) => label);
    stacking.hidden = !upper.length;
    stacking.textContent = `Stacked on another device here, and so left out of the totals and of plots that are not by device: ${upper.join("; ")}.`;
  }

  function refresh() {
    const [split, hidden] = [colours.read(), chosen("hide") ?? ""];
    if (grouping !== `${split} ${hidden}`) regroup(split, hidden.split(","));
    grouping = `${split} ${hidden}`;
    showDevices(devices, shown);
    [offsets, ...plots].forEach((plot) => plot.refresh());
    showPrograms(programs, shown);
  }

  const hide = () =>
    choose({ hide: boxes.flatMap((box, at) => (box.checked ? [] : [at + 1])).join() || null });
  boxes.forEach((box) => box.addEventListener("change", hide));
  const labels =
    sources.length > 1 ? sources.map(({ label }, at) => element("label", {}, boxes[at], label)) : [];
  const graphs = element(
    "section",
    { class: "card" },
    element("div", { class: "toolbar" }, colours.root, ...labels),
    offsets.root,
    element("div", { class: "columns" }, ...plots.map((plot) => plot.root)),
  );
  const title = issued ? "Requests issued, by device" : "By device";
  return {
    root: element(
      "div",
      { class: "view" },
      card(title, devices.root, stacking),
      graphs,
      card("By device and program", programs.root),
    ),
    refresh,
  };
}

/** @param {DeviceSource} source @param {string} name */
function requestsOf({ trace, device }, name) {
  const table = tableOf(trace.requests, name);
  return rowsWhere(table, (row) => table.place[row] === device);
}

/** @param {DeviceSource[]} shown @param {string} name @param {string} split @returns {Series[]} */
function splitRequests(shown, name, split) {
  if (split === "device")
    return shown.map((source) => ({
      ...requestsOf(source, name),
      label: source.label,
      colour: source.colour,
    }));
  const byTrace = d3.groups(shown, ({ trace }) => trace);
  const series = byTrace.flatMap(([trace, own]) => {
    const some = {
      table: tableOf(trace.requests, name),
      rows: own.flatMap((source) => requestsOf(source, name).rows),
    };
    const parts = split === "direction" ? byKind(some) : byProgram(trace, some);
    return parts.map((part) =>
      byTrace.length > 1 ? { ...part, label: `${trace.name}: ${part.label}` } : part,
    );
  });
  return byTrace.length > 1 ? series.map((one, at) => ({ ...one, colour: nthColour(at) })) : series;
}

/** @param {Trace} trace @param {Rows} some @returns {Series[]} */
function byProgram(trace, { table, rows }) {
  const groups = d3.sort(
    d3.groups(rows, (row) => trace.programs[table.actor[row]][0]),
    ([, own]) => -d3.sum(own, (row) => table.count[row]),
    ([name]) => name,
  );
  const series = groups
    .slice(0, PROGRAM_COLOURS)
    .map(([label, own], at) => ({ table, rows: own, label, colour: nthColour(at) }));
  const others = groups.slice(PROGRAM_COLOURS).flatMap(([, own]) => own);
  return others.length
    ? [...series, { table, rows: others, label: "(others)", colour: nthColour(PROGRAM_COLOURS) }]
    : series;
}

/** @param {Trace} trace @param {number} row */
function requestLines(trace, row) {
  const table = trace.requests.samples;
  const { name, timed, issued } = opOf(table, row);
  const flushing = table.flushing[row];
  const after = flushing ? `, ${time(flushing)} for the flush after it` : "";
  const took = issued
    ? `${time(table.wait[row])} in the queue, ${time(table.duration[row] - table.wait[row] - flushing)} at the device${after}`
    : `${time(table.duration[row])} from queue to completion`;
  return [
    `${name} at ${moment(table.start[row], trace)}`,
    `${size(table.bytes[row])} from sector ${count(table.low[row] / 512)} of ${trace.devices[table.place[row]]}`,
    timed ? took : "no completion in the trace",
    trace.programs[table.actor[row]].filter(Boolean).join(" "),
  ];
}
