// The first screen: where the time went.

import { KINDS, byKind, hasCalls, hasFaults, hasOnlyIssued, mainLayer, mainRows, tableOf } from "../data.js";
import { button, card, element, figures, fill, remark, stack, swatch } from "../dom.js";
import { bytesAtDevices, mainTotals } from "../figures.js";
import { change, count, counted, opName, percent, size, time } from "../format.js";
import { rangeChoices, rangeOf, showFile, shownSpan } from "../state.js";
import { activeGroups, busyTime, fileTotals } from "../sums.js";
import { DataTable, pathColumn, pathText, sumColumn, timeColumn } from "../table.js";
import { heatMap, linePlot, mainMeasures } from "../time-plots.js";

/** @param {Trace} trace @returns {View} */
export function overviewView(trace) {
  const timeline = mainRows(trace);
  const kinds = byKind(timeline);
  const noun = mainLayer(trace) === trace.calls ? "calls" : "requests";
  const { throughput, iops } = mainMeasures(trace);
  const issued = noun === "requests" && hasOnlyIssued(trace) ? "issued " : "";
  const rates = [
    linePlot(issued ? "Throughput of issued requests" : "Throughput", 104, [trace], throughput, () => kinds),
    linePlot(`IOPS (${issued}${noun} a second)`, 104, [trace], iops, () => kinds),
  ];
  const plots = [
    ...(trace.ordinal ? [] : rates),
    heatMap(`Latency of ${noun}${hasFaults(trace) ? " and page faults" : ""}`, 156, [trace], () => [
      timeline,
    ]),
  ];
  const split = element("section", { class: "card", "aria-label": "Where the time went" });
  const findings = findingList(trace);
  const files = new DataTable("Files by time", {
    lines: 8,
    sortBy: "Time",
    choose: (file) => showFile(trace.files[file]),
  });
  const names = new DataTable(`All ${noun} by name`, { lines: 8, sortBy: "Time" });
  const graphs = element("section", { class: "card" }, ...plots.map((plot) => plot.root));
  const byName = card(`By ${noun === "calls" ? "call" : "kind of request"}`, names.root);
  const below = hasCalls(trace)
    ? [
        element("div", { class: "columns wide-left summary" }, graphs, card("Findings", findings.root)),
        element("div", { class: "columns" }, card("By file", files.root), byName),
      ]
    : [graphs, byName];
  return {
    root: element("div", { class: "view" }, split, ...below),
    refresh() {
      const sums = fileTotals(trace);
      fill(split, ...timeSplit(trace));
      findings.refresh(sums);
      const columns = [
        pathColumn((file) => trace.files[file]),
        sumColumn("Calls", sums.calls, count),
        sumColumn("Bytes", sums.bytes, size),
      ];
      files.show([...columns, timeColumn(sums.time, d3.sum(sums.time))], activeGroups(sums));
      showByName(names, trace);
      plots.forEach((plot) => plot.refresh());
    },
  };
}

/** @typedef {[label: string, value: number, show: (value: number) => string]} Tile */

/** The main totals, and those that only some traces have. @param {Trace} trace @returns {Tile[][]} */
function tilesOf(trace) {
  const sums = mainTotals(trace, 1, () => 0);
  const ofCalls = mainLayer(trace) === trace.calls;
  /** @type {Tile[]} */
  const extra = [];
  if (hasFaults(trace)) extra.push(["Page faults", sums.faults[0], count]);
  if (ofCalls && !trace.devices.length && sums.fetched[0])
    extra.push(["Fetched from storage", sums.fetched[0], size]);
  if (ofCalls && trace.devices.length)
    extra.push(
      ["Device read", bytesAtDevices(trace, "read"), size],
      ["Device wrote", bytesAtDevices(trace, "write"), size],
    );
  return [
    [
      [
        ofCalls ? "Calls on storage" : hasOnlyIssued(trace) ? "Requests issued" : "Requests",
        sums.calls[0],
        count,
      ],
      ["Read", sums.read[0], size],
      ["Written", sums.written[0], size],
      [ofCalls ? "Syncs" : "Flushes", sums.syncs[0], count],
      ["Failed", sums.failed[0], count],
    ],
    extra,
  ];
}

/** @param {Trace} trace @param {Trace} [base] a trace from which each figure's change is given */
function tileLists(trace, base) {
  const before = new Map(
    base && mainMeasures(base) === mainMeasures(trace)
      ? tilesOf(base)
          .flat()
          .map(([label, value]) => [label, value])
      : [],
  );
  const lists = tilesOf(trace).map((tiles, at) => {
    const list = figures(
      tiles.map(([label, value, show]) => [label, show(value)]),
      at ? "more-tiles" : "tiles",
    );
    tiles.forEach(([label, value], place) => {
      const text = change(Math.round(before.get(label) ?? NaN), Math.round(value));
      if (text) list.children[place].append(element("span", { class: "change" }, text));
    });
    return tiles.length > 0 && list;
  });
  return element("div", { class: "tile-lists" }, ...lists);
}

/** The time in I/O against the time elsewhere, and the main totals. @param {Trace} trace @param {Trace} [base] */
export function timeSplit(trace, base) {
  const kinds = Object.entries(KINDS);
  const sums = mainTotals(trace, kinds.length, (op) => kinds.findIndex(([kind]) => kind === op.kind));
  const tiles = tileLists(trace, base);
  const whole = shownSpan(trace)[1] - shownSpan(trace)[0];
  const { busy, exact } = busyTime(trace);
  const summed = d3.sum(sums.time);
  if (trace.ordinal || !busy) {
    const lack =
      mainLayer(trace) === trace.calls || !hasOnlyIssued(trace) ? "No durations" : "No completions";
    const headline = summed
      ? `${time(summed)} in calls on storage`
      : d3.sum(sums.uses)
        ? lack
        : "No I/O on storage";
    return [element("div", { class: "headline" }, element("h2", {}, headline), tiles)];
  }
  const estimated = exact ? "" : "About ";
  const rest = element("span", {}, ` ${time(busy)} of ${time(whole)}`);
  const headline = element("h2", {}, `${estimated}${percent(busy / whole)} of the time in I/O`, rest);
  const parts = kinds.map(([colour, label], at) => ({
    label,
    colour,
    time: sums.time[at],
    share: (sums.time[at] / summed || 0) * (busy / whole),
  }));
  if (!summed)
    parts.push({ label: "Begun before this range", colour: "other", time: busy, share: busy / whole });
  parts.push({ label: "Elsewhere", colour: "rest", time: whole - busy, share: 1 - busy / whole });
  const keys = parts.filter((part) => part.share > 0).map((part) => swatch(part, time(part.time)));
  const why = rangeOf(trace) ? "overlap, or run past the range" : "overlap";
  const overlap = summed > busy * 1.05 && `Their times ${why}, so they add up to more: ${time(summed)}. `;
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
  return (
    !rangeOf(trace) && others.length > 0 && `Calls not on storage, over all threads: ${listed.join("; ")}.`
  );
}

/** @param {Trace} trace */
function findingList(trace) {
  /** @type {Float64Array} */
  let uses = new Float64Array();
  /** Leads to the finding's worst file among those in use, or else leaves the range. @param {number[]} files */
  const follow = (files) => {
    const used = files.find((file) => uses[file] > 0);
    showFile(trace.files[used ?? files[0]], used === undefined ? rangeChoices(null) : {});
  };
  const items = trace.findings.map(({ title, subject, files, who, time: stake, evidence, advice }, rank) => {
    const heading = element(
      "summary",
      {},
      element("h3", {}, title),
      element("span", { class: "stake" }, `${time(stake)} at stake`),
    );
    const place = files.length ? button("", () => follow(files), { class: "link" }) : element("div");
    place.append(pathText(subject));
    const cure = element("p", { class: "advice" }, element("b", {}, "Try: "), advice);
    const open = rank < 3 ? { open: "" } : undefined;
    return element("details", open, heading, place, who && remark(who), element("p", {}, evidence), cure);
  });
  const root = element("div", { class: "findings" });
  /** @param {import("../sums.js").Totals} sums */
  function refresh(sums) {
    ({ uses } = sums);
    const range = rangeOf(trace);
    const shown = items.filter((_, at) => {
      const { during } = trace.findings[at];
      return !range || trace.ordinal || (during[0] < range[1] && during[1] >= range[0]);
    });
    const scope = `${counted(shown.length, "finding")} of ${count(items.length)} in this range. The figures are for the whole trace.`;
    const none = "None. No known habit cost this program a noticeable share of its time.";
    const why = !range && trace.whySlow && element("p", { class: "culprit" }, trace.whySlow);
    fill(root, why, items.length ? range && remark(scope) : remark(none), ...shown);
  }
  return { root, refresh };
}

/** @param {DataTable} names @param {Trace} trace */
function showByName(names, trace) {
  const labels = [...new Set(tableOf(mainLayer(trace), "timeline").ops.map(opName))];
  const sums = mainTotals(trace, labels.length, (op) => labels.indexOf(opName(op)));
  const counts = sums.calls.map((calls, at) => calls + sums.faults[at]);
  const hint = "Page faults are not calls, and are left out of the total";
  names.show(
    [
      { label: "Name", value: (at) => labels[at], words: true },
      { ...sumColumn("Count", counts, count), total: () => count(d3.sum(sums.calls)), hint },
      { label: "Mean", value: (at) => (sums.time[at] || NaN) / counts[at], show: time, width: 92 },
      timeColumn(sums.time, d3.sum(sums.time)),
    ],
    d3.range(labels.length).filter((at) => counts[at] + sums.time[at] > 0),
  );
}
