// Why was this call slow? And how many of each file's bytes reached the device?

import { opOf, rowsWhere } from "../data.js";
import { card, colourOf, element, fill, remark, stack, swatch } from "../dom.js";
import { count, counted, moment, opName, percent, size, threadName, time } from "../format.js";
import { Plot } from "../plot.js";
import { showFile, weight } from "../state.js";
import { deviceBytes, fileTotals, meanSize } from "../sums.js";
import { DataTable, pathColumn, sumColumn } from "../table.js";

const SLOWEST = 1000;
const STEP_HEIGHT = 20;

/** @type {Record<Part, Key>} */
const PARTS = {
  device: { label: "Device: data", colour: "series-0" },
  journal: { label: "Device: journal", colour: "series-3" },
  flush: { label: "Device: flush", colour: "series-2" },
  queue: { label: "Queue", colour: "series-4" },
  lookups: { label: "Lookups that missed", colour: "series-1" },
  runnable: { label: "Waiting for a CPU", colour: "series-5" },
  rest: { label: "Not attributed", colour: "rest" },
};

/** @param {Explanation} explanation */
function partsOf({ parts }) {
  const whole = d3.sum(Object.values(parts));
  const names = /** @type {Part[]} */ (Object.keys(PARTS));
  return names
    .map((name) => ({ ...PARTS[name], time: parts[name], share: parts[name] / whole }))
    .filter((part) => part.time > 0);
}

/** @param {Trace} trace @returns {View} */
export function slowCallsView(trace) {
  const calls = trace.calls.samples;
  const explained = new Map(
    trace.explanations.map((one) => [`${one.tid} ${one.start} ${d3.sum(Object.values(one.parts))}`, one]),
  );
  /** @param {number} row */
  const explanationOf = (row) =>
    explained.get(`${trace.threads[calls.actor[row] - 1]?.[0]} ${calls.start[row]} ${calls.duration[row]}`);
  const ranked = rowsWhere(calls, (row) => opOf(calls, row).timed).rows.sort(
    (a, b) => calls.duration[b] - calls.duration[a],
  );
  const why = element("section", { class: "card", "aria-label": "Why was this call slow?" });
  const table = new DataTable("Slowest calls", {
    lines: 9,
    sortBy: "Duration",
    follows: true,
    choose: explain,
  });
  const traffic = new DataTable("Bytes asked for against bytes at the device", {
    lines: 10,
    sortBy: "Device wrote",
    choose: showFile,
  });
  const unattributed = remark();

  /** @param {number} row */
  function explain(row) {
    const title = `${opName(opOf(calls, row))} on ${trace.files[calls.place[row]]} took ${time(calls.duration[row])}`;
    const explanation = explanationOf(row);
    const plot =
      explanation &&
      explanation.linkCount + explanation.missCount > 0 &&
      waterfall(explanation, calls.duration[row]);
    const parts = explanation ? partsOf(explanation) : [];
    const keys = element(
      "div",
      { class: "legend" },
      ...parts.map((part) => swatch(part, `${time(part.time)} (${percent(part.share)})`)),
    );
    const bar = explanation ? [element("div", { class: "split" }, stack(parts)), keys] : [];
    fill(
      why,
      element("h2", { class: "name" }, title),
      ...bar,
      plot && plot.root,
      remark(caveat(trace, explanation)),
    );
    if (plot) plot.refresh();
  }

  const linked =
    trace.hasBlock &&
    remark(`${counted(trace.linked, "call")} in the whole trace waited for block requests.`);
  const bytes =
    trace.hasBlock &&
    card("Bytes asked for against bytes that reached the device", traffic.root, unattributed);
  return {
    root: element("div", { class: "view" }, card("The slowest calls", table.root, linked), why, bytes),
    refresh() {
      const rows = ranked.filter((row) => weight(calls, row) > 0).slice(0, SLOWEST);
      table.show(slowColumns(trace, explanationOf), rows);
      why.hidden = !rows.length;
      if (!rows.includes(table.selected)) table.select(table.rows[0] ?? -1);
      if (rows.length) explain(table.selected);
      if (trace.hasBlock) showTraffic(trace, traffic, unattributed);
    },
  };
}

/** @param {Trace} trace @param {(row: number) => Explanation | undefined} explanationOf @returns {import("../table.js").Column[]} */
function slowColumns(trace, explanationOf) {
  const calls = trace.calls.samples;
  /** @type {import("../table.js").Column} */
  const parts = {
    label: "Parts",
    width: 170,
    words: true,
    value: (row) => (explanationOf(row)?.parts.rest ?? Infinity) / calls.duration[row],
    show(_, row) {
      const explanation = explanationOf(row);
      return explanation ? stack(partsOf(explanation)) : "";
    },
  };
  return [
    { label: "Duration", value: (row) => calls.duration[row], show: time, width: 92 },
    ...(trace.explanations.length ? [parts] : []),
    { label: "Call", value: (row) => opName(opOf(calls, row)), words: true, width: 170 },
    pathColumn((row) => trace.files[calls.place[row]]),
    { label: "Size", value: (row) => meanSize(calls, row), show: size, width: 84 },
    { label: "Start", value: (row) => calls.start[row], show: (start) => moment(start, trace), width: 110 },
    { label: "Thread", value: (row) => threadName(trace, calls.actor[row]), words: true, width: 180 },
  ];
}

/** @param {Trace} trace @param {Explanation} [explanation] */
function caveat(trace, explanation) {
  if (!trace.hasBlock && !trace.hasLookups) {
    return "This trace does not show what the call waited for. Record as root with `iotape record --with block`, and add dcache where the kernel allows it.";
  }
  if (!explanation) {
    return `Only the ${count(trace.explanations.length)} slowest calls of the trace are taken apart, and no page faults. To explain this one, report on its time with --from and --to.`;
  }
  const { linkCount, links, missCount, misses } = explanation;
  return [
    trace.hasBlock && !linkCount && "No block request is linked to this call.",
    linkCount > 0 &&
      "Observed: the thread queued the request during the call. Inferred: it fits the call by its time, device and kind.",
    linkCount > links.length && `The ${links.length} longest of ${count(linkCount)} requests are drawn.`,
    missCount > misses.length && `The first ${misses.length} of ${count(missCount)} lookups are drawn.`,
    !trace.hasBlock && "Block requests were not recorded.",
    !trace.hasLookups && "Lookups were not recorded.",
  ]
    .filter(Boolean)
    .join(" ");
}

/** @param {Explanation} explanation @param {number} duration */
function waterfall({ start, links, misses }, duration) {
  const requests = links.map((link) => ({
    label: link.role === "flush" ? "flush" : `${link.role} ${link.op}, ${size(link.bytes)}`,
    evidence: link.observed ? "observed" : "inferred",
    lines: [
      `${link.device}, sector ${count(link.sector)}`,
      `${time(link.issued - link.queued)} in the queue`,
      `${time(link.completed - link.issued)} at the device`,
    ],
    bars: [
      { ...PARTS.queue, from: link.queued, to: link.issued },
      {
        ...PARTS[link.role === "journal" || link.role === "flush" ? link.role : "device"],
        from: link.issued,
        to: link.completed,
      },
    ],
  }));
  const lookups = misses.map(({ name, start: from, end: to }) => ({
    label: `lookup of ${name.length > 16 ? `${name.slice(0, 15)}…` : name}`,
    evidence: "observed",
    lines: [name, `missed, and took ${time(to - from)}`],
    bars: [{ ...PARTS.lookups, from, to }],
  }));
  const steps = d3.sort([...requests, ...lookups], (step) => step.bars[0].from);
  const chart = new Plot(
    "What it waited for, in time since its start",
    steps.length * STEP_HEIGHT,
    (plot) => {
      const { x, marks, labels } = plot.frame({ whole: [0, duration], unit: "time" });
      steps.forEach(({ label, evidence, bars }, at) => {
        const top = at * STEP_HEIGHT;
        labels
          .append("text")
          .attr("x", -plot.left)
          .attr("y", top + 14)
          .attr("fill", colourOf("text"))
          .attr("font-size", 12)
          .text(label);
        labels
          .append("text")
          .attr("x", -10)
          .attr("y", top + 14)
          .attr("text-anchor", "end")
          .attr("font-style", evidence === "inferred" ? "italic" : null)
          .text(evidence);
        for (const { from, to, colour } of bars) {
          const bar = marks
            .append("rect")
            .attr("x", x(from - start))
            .attr("width", Math.max(x(to - start) - x(from - start), 1));
          bar
            .attr("y", top + 3)
            .attr("height", STEP_HEIGHT - 6)
            .attr("fill", colourOf(colour));
        }
      });
      plot.keys = [...new Map(steps.flatMap((step) => step.bars).map((bar) => [bar.label, bar])).values()];
      plot.hover = (_, y) => steps[Math.floor(y / STEP_HEIGHT)]?.lines ?? null;
    },
  );
  chart.left = 240;
  return chart;
}

/** @param {Trace} trace @param {DataTable} table @param {HTMLElement} unattributed */
function showTraffic(trace, table, unattributed) {
  const [asked, device] = [fileTotals(trace), deviceBytes(trace)];
  const faulted = fileTotals(trace, "fault").bytes;
  /** @param {number} file */
  const reached = (file) => device.read[file] + device.written[file] + device.overhead[file];
  /** @param {number} file */
  const cached = (file) =>
    asked.read[file] > 0 && !faulted[file] ? Math.max(0, 1 - device.read[file] / asked.read[file]) : NaN;
  /** @param {number} file */
  const amplified = (file) =>
    asked.written[file] > 0 ? (device.written[file] + device.overhead[file]) / asked.written[file] : NaN;
  table.show(
    [
      pathColumn((file) => trace.files[file]),
      sumColumn("Read", asked.read, size),
      sumColumn("Device read", device.read, size, 110),
      {
        label: "From cache",
        value: cached,
        show: percent,
        width: 106,
        hint: "The share of the bytes read that no traced device delivered",
      },
      sumColumn("Written", asked.written, size),
      sumColumn("Device wrote", device.written, size, 120),
      { ...sumColumn("Overhead", device.overhead, size, 100), hint: "Journal and metadata" },
      {
        label: "Amplification",
        value: amplified,
        show: (factor) => (Number.isNaN(factor) ? "–" : `${factor.toFixed(2)}×`),
        width: 120,
        hint: "Device writes and overhead, over the bytes written",
      },
      {
        label: "Inferred",
        value: (file) => device.inferred[file] / reached(file),
        show: percent,
        width: 88,
        hint: "The share of the device's bytes whose link to this file is inferred",
      },
    ],
    trace.tracedFiles.filter((file) => asked.bytes[file] + reached(file) > 0),
  );
  unattributed.textContent =
    `Not attributed to any file: ${size(device.read[0])} read, ${size(device.written[0])} written, ${size(device.overhead[0])} of overhead. ` +
    "Only files known to be on a traced device are listed. Writeback counts when it happens: that of earlier writes is in, and what came after the recording is not.";
}
