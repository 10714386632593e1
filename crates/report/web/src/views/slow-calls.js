// Why was this call slow? And how many of each file's bytes reached the device?

import { remember } from "../address.js";
import { picker } from "../controls.js";
import { opOf, rowsWhere } from "../data.js";
import { card, colourOf, element, fill, remark, stack, swatch } from "../dom.js";
import { count, counted, moment, opName, percent, size, threadName, time } from "../format.js";
import { Plot } from "../plot.js";
import { showFile, weight, withoutZoom } from "../state.js";
import { deviceBytes, fileTotals, meanSize } from "../sums.js";
import { DataTable, pathColumn, sumColumn } from "../table.js";

const SLOWEST = 1000;
const STEP_HEIGHT = 20;

/** The causes of `iotape explain`. Those that hardly ever meet in one call share a colour. @type {Record<string, Key>} */
const PARTS = {
  device: { label: "Device: data", colour: "series-0" },
  journal: { label: "Journal", colour: "series-3" },
  flush: { label: "Device: flush", colour: "series-2" },
  queue: { label: "Queue", colour: "series-4" },
  writeback: { label: "Writeback", colour: "series-6" },
  "dirty-throttling": { label: "Dirty throttling", colour: "series-8" },
  "inode-lock": { label: "Inode lock", colour: "series-11" },
  "page-lock": { label: "Page lock", colour: "series-12" },
  "kernel-lock": { label: "Another kernel lock", colour: "series-10" },
  "file-lock": { label: "File lock or lease", colour: "series-10" },
  reclaim: { label: "Memory reclaim", colour: "series-9" },
  frozen: { label: "Frozen file system", colour: "series-9" },
  fuse: { label: "FUSE server", colour: "series-3" },
  network: { label: "File server", colour: "series-3" },
  fanotify: { label: "fanotify listener", colour: "series-8" },
  "cgroup-limit": { label: "A cgroup's limit", colour: "series-1" },
  lookup: { label: "Lookups that missed", colour: "series-1" },
  "run-queue": { label: "Waiting for a CPU", colour: "series-5" },
  cpu: { label: "On the CPU", colour: "series-7" },
  unknown: { label: "Not attributed", colour: "rest" },
};

/** A request can wait while the device serves another, so its wait need not be the call's part "Queue". */
const IN_QUEUE = {
  label: "In the queue (the part “Queue” only while the device serves none of these)",
  colour: "axis",
};

/** @param {Explanation} explanation */
function durationOf({ parts }) {
  return d3.sum(parts, (part) => part.time);
}

/** @param {Explanation} explanation */
function partsOf(explanation) {
  const [order, whole] = [Object.keys(PARTS), durationOf(explanation)];
  return d3
    .sort(explanation.parts, (part) => order.indexOf(part.cause))
    .map(({ cause, time }) => ({ ...PARTS[cause], time, share: time / whole }));
}

/** Whom the call waited for, and which code made it. @param {Explanation} explanation */
function culpritsOf({ parts, competitors, behind, frames }) {
  const holders = parts.filter((part) => part.holder);
  const others = competitors.map(({ name, pid, cgroup, bytes }) => {
    const place = cgroup && cgroup !== "/" ? ` in ${cgroup}` : "";
    return `${name ?? "process"} (${pid})${place}, with ${size(bytes)}`;
  });
  const lines = [
    ...holders.map(({ cause, holder }) => `${PARTS[cause].label}: it waited for ${holder}.`),
    others.length && `${behind ? "It waited behind" : "Also on the device meanwhile:"} ${others.join("; ")}.`,
    frames.length && `Called from ${frames.join(" ← ")}`,
  ];
  return lines.flatMap((line) => (line ? [element("p", { class: "culprit" }, line)] : []));
}

/** @param {Trace} trace @returns {View} */
export function slowCallsView(trace) {
  const calls = trace.calls.samples;
  const explained = new Map(
    trace.explanations.map((one) => [`${one.tid} ${one.start} ${durationOf(one)}`, one]),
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
    choose(row) {
      remember(withoutZoom());
      explain(row);
    },
  });
  const traffic = new DataTable("Bytes asked for against bytes at the device", {
    lines: 10,
    sortBy: "Device wrote",
    choose: (file) => showFile(trace.files[file]),
  });
  const unattributed = remark();
  const names = d3.sort(new Set(calls.ops.filter((op) => op.timed).map((op) => op.name)));
  const which = picker("Call", "call", [
    ["", "All calls"],
    ...names.map((name) => /** @type {[string, string]} */ ([name, name])),
  ]);
  const [heading, split, caveats] = [
    element("h2", { class: "name" }),
    element("div", { class: "parts" }),
    remark(),
  ];
  const waits = waterfall();
  fill(why, heading, split, waits.root, caveats);

  /** @param {number} row */
  function explain(row) {
    heading.textContent = `${opName(opOf(calls, row))} on ${trace.files[calls.place[row]]} took ${time(calls.duration[row])}`;
    const explanation = explanationOf(row);
    const parts = explanation ? partsOf(explanation) : [];
    const keys = element(
      "div",
      { class: "legend" },
      ...parts.map((part) => swatch(part, `${time(part.time)} (${percent(part.share)})`)),
    );
    const bar = explanation
      ? [element("div", { class: "split" }, stack(parts)), keys, ...culpritsOf(explanation)]
      : [];
    fill(split, ...bar);
    caveats.textContent = caveat(trace, explanation);
    waits.show(explanation, calls.duration[row], heading.textContent);
  }

  const linked =
    trace.hasBlock &&
    remark(`${counted(trace.linked, "call")} in the whole trace waited for block requests.`);
  const bytes =
    trace.hasBlock &&
    card("Bytes asked for against bytes that reached the device", traffic.root, unattributed);
  return {
    root: element(
      "div",
      { class: "view" },
      card(
        "The slowest calls",
        trace.whySlow && element("p", { class: "culprit" }, trace.whySlow),
        element("div", { class: "toolbar" }, which.root, linked),
        table.root,
      ),
      why,
      bytes,
    ),
    refresh() {
      const name = names[which.read() - 1];
      const rows = ranked
        .filter((row) => weight(calls, row) > 0 && (!name || opOf(calls, row).name === name))
        .slice(0, SLOWEST);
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
    value(row) {
      const known = explanationOf(row)?.parts;
      return (
        (known ? (known.find((part) => part.cause === "unknown")?.time ?? 0) : Infinity) / calls.duration[row]
      );
    },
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
    { ...pathColumn((row) => threadName(trace, calls.actor[row]), "Thread"), width: 190 },
  ];
}

/** @param {Trace} trace @param {Explanation} [explanation] */
function caveat(trace, explanation) {
  if (!trace.whySlow) {
    return "This trace does not show what the call waited for. Record as root with `iotape profile`.";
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

/** What a call waited for, in the order in which the waits began. @param {Explanation} explanation */
function stepsOf({ links, misses, runnable, inKernel }) {
  const requests = links.map((link) => ({
    label: link.role === "flush" ? "flush" : `${link.role} ${link.op}, ${size(link.bytes)}`,
    evidence: link.observed ? "observed" : "inferred",
    lines: [
      `${link.device}, sector ${count(link.sector)}`,
      `${time(link.issued - link.queued)} in the queue`,
      `${time(link.completed - link.issued)} at the device`,
    ],
    bars: [
      { ...IN_QUEUE, from: link.queued, to: link.issued },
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
    bars: [{ ...PARTS.lookup, from, to }],
  }));
  const waits = runnable.map(([from, to]) => ({
    label: "wait for a CPU",
    evidence: "observed",
    lines: [`ready to run for ${time(to - from)}`],
    bars: [{ ...PARTS["run-queue"], from, to }],
  }));
  const sleeps = inKernel.map(({ cause, function: place, start: from, end: to }) => ({
    label: `kernel: ${cause}`,
    evidence: "observed",
    lines: [`${time(to - from)}${place ? ` in ${place}` : ""}`],
    bars: [{ ...PARTS[cause], from, to }],
  }));
  return d3.sort([...requests, ...lookups, ...waits, ...sleeps], (step) => step.bars[0].from);
}

function waterfall() {
  /** @type {ReturnType<typeof stepsOf>} */
  let steps = [];
  let [start, duration] = [0, 0];
  const chart = new Plot("What it waited for, in time since its start", 0, (plot) => {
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
        const tall = colour === IN_QUEUE.colour ? 3 : STEP_HEIGHT - 6;
        const bar = marks
          .append("rect")
          .attr("x", x(from - start))
          .attr("width", Math.max(x(to - start) - x(from - start), 1));
        bar
          .attr("y", top + (STEP_HEIGHT - tall) / 2)
          .attr("height", tall)
          .attr("fill", colourOf(colour));
      }
    });
    plot.describe(steps.flatMap((step) => step.bars).filter((bar) => bar.colour === IN_QUEUE.colour));
    plot.keys = [...new Map(steps.flatMap((step) => step.bars).map((bar) => [bar.label, bar])).values()];
    plot.hover = (_, y) => steps[Math.floor(y / STEP_HEIGHT)]?.lines ?? null;
  });
  chart.left = 240;
  return {
    root: chart.root,
    /** @param {Explanation | undefined} explanation @param {number} took @param {string} subject */
    show(explanation, took, subject) {
      [steps, start, duration] = [explanation ? stepsOf(explanation) : [], explanation?.start ?? 0, took];
      Object.assign(chart, { height: steps.length * STEP_HEIGHT, subject });
      chart.root.hidden = !steps.length;
      if (steps.length) chart.refresh();
    },
  };
}

/** @param {Trace} trace @param {DataTable} table @param {HTMLElement} unattributed */
function showTraffic(trace, table, unattributed) {
  const [asked, device] = [fileTotals(trace), deviceBytes(trace)];
  /** @param {number} file */
  const reached = (file) => device.read[file] + device.written[file] + device.overhead[file];
  /** @param {number} file */
  const cached = (file) => asked.hits[file] / (asked.hits[file] + asked.misses[file]);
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
        hint: "The share of the reads that did not go to the device",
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
    trace.tracedFiles.filter((file) => asked.bytes[file] + asked.faults[file] + reached(file) > 0),
  );
  unattributed.textContent =
    `Not attributed to any file: ${size(device.read[0])} read, ${size(device.written[0])} written, ${size(device.overhead[0])} of overhead. ` +
    "Only files known to be on a traced device are listed. Writeback counts when it happens: that of earlier writes is in, and what came after the recording is not.";
}
