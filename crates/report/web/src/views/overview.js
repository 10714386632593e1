// The first screen: where the time went.

import { KINDS, byKind, hasCalls, isBinned, mainLayer, opOf, rowsWhere, tableOf } from "../data.js";
import { button, card, element, figures, fill, remark, stack, swatch } from "../dom.js";
import { count, counted, opName, percent, size, time } from "../format.js";
import { showFile, shownSpan, state } from "../state.js";
import { activeGroups, busyTime, fileTotals, totals } from "../sums.js";
import { DataTable, pathColumn, pathText, sumColumn, timeColumn } from "../table.js";
import { MEASURES, heatMap, linePlot } from "../time-plots.js";

/** @param {Trace} trace @returns {View} */
export function overviewView(trace) {
  const timeline = rowsWhere(tableOf(mainLayer(trace), "timeline"), () => true);
  const kinds = byKind(timeline);
  const noun = mainLayer(trace) === trace.calls ? "calls" : "requests";
  const rates = [
    linePlot("Throughput", 104, [trace], MEASURES.throughput, () => kinds),
    linePlot(`IOPS (${noun} a second)`, 104, [trace], MEASURES.operations, () => kinds),
  ];
  const plots = [
    ...(trace.ordinal ? [] : rates),
    heatMap(`Latency of ${noun}`, 156, [trace], () => [timeline]),
  ];
  const split = element("section", { class: "card", "aria-label": "Where the time went" });
  const findings = element("div", { class: "findings" });
  const files = new DataTable("Files by time", { lines: 8, sortBy: "Time", choose: showFile });
  const names = new DataTable(`All ${noun} by name`, { lines: 8, sortBy: "Time" });
  const graphs = element("section", { class: "card" }, ...plots.map((plot) => plot.root));
  const byName = card(`By ${noun === "calls" ? "call" : "kind of request"}`, names.root);
  const below = hasCalls(trace)
    ? [
        element("div", { class: "columns wide-left" }, graphs, card("Findings", findings)),
        element("div", { class: "columns" }, card("By file", files.root), byName),
      ]
    : [graphs, byName];
  return {
    root: element("div", { class: "view" }, split, ...below),
    refresh() {
      const sums = fileTotals(trace);
      fill(split, ...timeSplit(trace));
      fill(findings, ...findingList(trace, sums));
      const columns = [
        pathColumn((file) => trace.files[file]),
        sumColumn("Calls", sums.calls, count),
        sumColumn("Bytes", sums.bytes, size),
      ];
      files.show([...columns, timeColumn(sums.time, d3.sum(sums.time))], activeGroups(sums));
      showByName(names, timeline.table);
      plots.forEach((plot) => plot.refresh());
    },
  };
}

/** The time in I/O against the time elsewhere, and the main totals. @param {Trace} trace */
export function timeSplit(trace) {
  const layer = mainLayer(trace);
  const table = tableOf(layer, "timeline");
  const kinds = Object.entries(KINDS);
  const groups = table.ops.map((op) => kinds.findIndex(([kind]) => kind === op.kind));
  const sums = totals(table, kinds.length, (row) => groups[table.op[row]]);
  const once = totals(table, 1, (row) => (opOf(table, row).counted ? 0 : -1));
  const tiles = figures(
    [
      [layer === trace.calls ? "Calls on storage" : "Requests", count(once.calls[0])],
      ["Read", size(d3.sum(sums.read))],
      ["Written", size(d3.sum(sums.written))],
      [layer === trace.calls ? "Syncs" : "Flushes", count(once.syncs[0])],
      ["Failed", count(once.failed[0])],
    ],
    "tiles",
  );
  const whole = shownSpan(trace)[1] - shownSpan(trace)[0];
  const summed = d3.sum(sums.time);
  if (trace.ordinal || !summed) {
    const headline = summed
      ? `${time(summed)} in calls on storage`
      : once.calls[0]
        ? "No durations"
        : "No I/O on storage";
    return [element("div", { class: "headline" }, element("h2", {}, headline), tiles)];
  }
  const busy = Math.min(busyTime(trace, layer), whole);
  const estimated = isBinned(layer) && (state.range || layer !== trace.calls) ? "About " : "";
  const rest = element("span", {}, ` ${time(busy)} of ${time(whole)}`);
  const headline = element("h2", {}, `${estimated}${percent(busy / whole)} of the time in I/O`, rest);
  const parts = kinds.map(([colour, label], at) => ({
    label,
    colour,
    time: sums.time[at],
    share: (sums.time[at] / summed) * (busy / whole),
  }));
  parts.push({ label: "Elsewhere", colour: "rest", time: whole - busy, share: 1 - busy / whole });
  const keys = parts.filter((part) => part.share > 0).map((part) => swatch(part, time(part.time)));
  const overlap = summed > busy * 1.05 && `Their times overlap, so they add up to more: ${time(summed)}. `;
  const footer = element("div", { class: "legend" }, ...keys, remark(overlap, otherCalls(trace)));
  return [
    element("div", { class: "headline" }, headline, tiles),
    element("div", { class: "split" }, stack(parts)),
    footer,
  ];
}

/** @param {Trace} trace */
function otherCalls(trace) {
  const others = trace.activities.filter((activity) => !activity.storage && activity.time > 0);
  const listed = others.slice(0, 3).map((activity) => `${activity.label} ${time(activity.time)}`);
  return !state.range && others.length > 0 && `Calls not on storage, over all threads: ${listed.join("; ")}.`;
}

/** @param {Trace} trace @param {import("../sums.js").Totals} sums */
function findingList(trace, sums) {
  const items = trace.findings.flatMap((finding, rank) => {
    const file = trace.files.indexOf(finding.path);
    if (state.range && file >= 0 && !sums.calls[file]) return [];
    const heading = element(
      "summary",
      {},
      element("h3", {}, finding.title),
      element("span", { class: "stake" }, `${time(finding.time)} at stake`),
    );
    const place = file < 0 ? element("div") : button("", () => showFile(file), { class: "link" });
    place.append(pathText(finding.path));
    const who = [finding.process, finding.pid && `process ${finding.pid}`].filter(Boolean).join(", ");
    const advice = element("p", { class: "advice" }, element("b", {}, "Try: "), finding.advice);
    return [
      element(
        "details",
        rank < 3 ? { open: "" } : {},
        heading,
        place,
        who && remark(who),
        element("p", {}, finding.evidence),
        advice,
      ),
    ];
  });
  if (!trace.findings.length)
    return [remark("None. No known habit cost this program a noticeable share of its time.")];
  const scope = `${counted(items.length, "finding")} on files used in this range. The figures are for the whole trace.`;
  return [state.range && remark(scope), ...items];
}

/** @param {DataTable} names @param {Table} table */
function showByName(names, table) {
  const labels = [...new Set(table.ops.map(opName))];
  const groups = table.ops.map((op) => labels.indexOf(opName(op)));
  const sums = totals(table, labels.length, (row) => groups[table.op[row]]);
  const faults = totals(table, labels.length, (row) => groups[table.op[row]], "fault");
  const once = totals(table, labels.length, (row) => (opOf(table, row).counted ? groups[table.op[row]] : -1));
  const counts = once.calls.map((calls, at) => calls + faults.calls[at]);
  names.show(
    [
      { label: "Name", value: (at) => labels[at], words: true },
      sumColumn("Count", counts, count),
      { label: "Mean", value: (at) => sums.time[at] / counts[at], show: time, width: 92 },
      timeColumn(sums.time, d3.sum(sums.time)),
    ],
    d3.range(labels.length).filter((at) => counts[at] > 0),
  );
}
