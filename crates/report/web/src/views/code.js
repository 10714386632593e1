// Which code spent the time in I/O? A flame graph of the calls' stacks.

import { choose } from "../address.js";
import { chooser, filterBox } from "../controls.js";
import { card, colourOf, element, remark } from "../dom.js";
import { count, counted, percent, size, time } from "../format.js";
import { Plot } from "../plot.js";
import { rangeOf, withoutZoom } from "../state.js";
import { DataTable, pathColumn, sumColumn } from "../table.js";

/** In pixels: a frame's height, a letter's width, and the narrowest frame that is drawn. */
const [FRAME_HEIGHT, FRAME_LETTER, NARROWEST_FRAME] = [17, 6.7, 0.5];

/** @typedef {"time" | "calls" | "bytes"} Measure */
/** @typedef {Record<Measure, Float64Array>} FrameSums */
/** @typedef {{frame: number, depth: number, from: number, to: number}} PlacedFrame */

/** @type {Record<Measure, {unit: Unit, title: string}>} */
const FLAME_MEASURES = {
  time: { unit: "time", title: "Time in I/O by stack" },
  calls: { unit: "count", title: "Calls by stack" },
  bytes: { unit: "bytes", title: "Bytes by stack" },
};

/** @param {number} length @returns {FrameSums} */
function noFrameSums(length) {
  const [time, calls, bytes] = [0, 1, 2].map(() => new Float64Array(length));
  return { time, calls, bytes };
}

/** What each frame and its callees did in the selected range. @param {Trace} trace */
function frameSums(trace) {
  const { frames, cells, width } = trace.flames;
  const [from, to] = rangeOf(trace) ?? [0, Infinity];
  const sums = noFrameSums(frames.length);
  for (const [frame, bin, time, calls, bytes] of cells) {
    const [start, end] = [
      Math.max(bin * width, trace.span[0]),
      Math.min((bin + 1) * width, trace.span[1] + 1),
    ];
    const share = Math.max(Math.min(end, to) - Math.max(start, from), 0) / (end - start);
    sums.time[frame] += time * share;
    sums.calls[frame] += calls * share;
    sums.bytes[frame] += bytes * share;
  }
  for (const values of Object.values(sums))
    for (let frame = frames.length - 1; frame > 0; frame--) values[frames[frame][0]] += values[frame];
  return sums;
}

/** The same by name. A function that calls itself counts once. @param {Flames} flames @param {number[][]} callees @param {FrameSums} sums */
function functionSums({ frames, names }, callees, sums) {
  const byName = noFrameSums(names.length);
  const outside = new Uint32Array(names.length);
  /** @param {number} frame */
  function visit(frame) {
    const name = frames[frame][1];
    if (outside[name]++ === 0)
      for (const measure of /** @type {Measure[]} */ (Object.keys(sums)))
        byName[measure][name] += sums[measure][frame];
    callees[frame].forEach(visit);
    outside[name]--;
  }
  callees[0].flatMap((thread) => callees[thread]).forEach(visit);
  return byName;
}

/** The frames that have at least `least`, the heaviest first. @param {number[][]} callees @param {Float64Array} values @param {number} least */
function placeFrames(callees, values, least) {
  /** @type {PlacedFrame[]} */
  const placed = [{ frame: 0, depth: 0, from: 0, to: values[0] }];
  for (const { frame: caller, depth, from: start } of placed) {
    let from = start;
    const wide = callees[caller].filter((frame) => values[frame] > least);
    for (const frame of d3.sort(wide, (frame) => -values[frame]))
      placed.push({ frame, depth: depth + 1, from, to: (from += values[frame]) });
  }
  return placed;
}

/** @param {Trace} trace @returns {View} */
export function codeView(trace) {
  const { frames, names, cells } = trace.flames;
  if (!cells.length) {
    const cure = remark("This trace has no stacks. Record as root with `iotape record --with stacks`.");
    return { root: element("div", { class: "view" }, card("Flame graph", cure)), refresh() {} };
  }
  /** @type {number[][]} */
  const callees = frames.map(() => []);
  frames.forEach(([caller], frame) => frame > 0 && callees[caller].push(frame));
  let [sums, measure, pattern] = [noFrameSums(0), /** @type {Measure} */ ("time"), /(?:)/];
  const graph = new Plot("Flame graph", 0, (plot) =>
    paintFlames(plot, trace.flames, callees, sums, measure, pattern),
  );
  graph.left = 12;
  const measures = chooser("Width", "weight", [
    ["time", "Time"],
    ["calls", "Calls"],
    ["bytes", "Bytes"],
  ]);
  const filter = filterBox("Find functions", "function", names);
  const table = new DataTable("Functions", {
    lines: 12,
    sortBy: "Time",
    choose: (name) => choose({ function: `^${names[name].replace(/[.*+?^${}()|[\]\\]/g, "\\$&")}$` }),
  });
  measures.root.addEventListener("click", () => choose(withoutZoom()));
  const note = remark(
    "Callers are above their callees. Click a frame to zoom to it, and the top one to zoom out. " +
      "Syncs and slow calls are exact; quick calls are estimated from a sample. Page faults have no stacks.",
  );
  const toolbar = element("div", { class: "toolbar" }, measures.root, filter.root);
  return {
    root: element(
      "div",
      { class: "view" },
      card("The code that made the calls", toolbar, graph.root, note),
      card("Functions, each with all that it calls", table.root),
    ),
    refresh() {
      [sums, measure, pattern] = [frameSums(trace), measures.read(), filter.read()];
      graph.subject = FLAME_MEASURES[measure].title;
      graph.refresh();
      const byName = functionSums(trace.flames, callees, sums);
      const share = (/** @type {number} */ name) => byName.time[name] / sums.time[0];
      // Callers include their callees, so the columns have no totals.
      /** @type {typeof sumColumn} */
      const column = (...parts) => ({ ...sumColumn(...parts), total: undefined });
      table.show(
        [
          pathColumn((name) => names[name], "Function"),
          column("Time", byName.time, time),
          { label: "Share", value: share, show: percent, width: 80 },
          column("Calls", byName.calls, count),
          column("Bytes", byName.bytes, size),
        ],
        d3.range(names.length).filter((name) => byName.calls[name] > 0 && pattern.test(names[name])),
      );
    },
  };
}

/** @param {Plot} plot @param {Flames} flames @param {number[][]} callees @param {FrameSums} sums @param {Measure} measure @param {RegExp} pattern */
function paintFlames(plot, { frames, names }, callees, sums, measure, pattern) {
  const values = sums[measure];
  /** @type {import("../plot.js").PlotAxis} */
  const axis = { whole: [0, values[0] || 1], unit: FLAME_MEASURES[measure].unit };
  const [low, high] = plot.shown(axis);
  const placed = placeFrames(callees, values, ((high - low) * NARROWEST_FRAME) / plot.width).filter(
    ({ from, to }) => to > low && from < high,
  );
  plot.height = ((placed.at(-1)?.depth ?? 0) + 1) * FRAME_HEIGHT + 2;
  const { x, marks } = plot.frame(axis);
  const isSought = pattern.source !== "(?:)";
  for (const { frame, depth, from, to } of placed) {
    const name = names[frames[frame][1]];
    const [left, right] = [x(Math.max(from, low)), x(Math.min(to, high))];
    const isCall = callees[frame].length === 0;
    const colour = isSought
      ? pattern.test(name)
        ? "series-3"
        : "axis"
      : depth < 2
        ? "axis"
        : isCall
          ? "series-1"
          : "series-4";
    const box = marks
      .append("g")
      .attr("class", "frame")
      .attr("transform", `translate(${left} ${depth * FRAME_HEIGHT})`);
    box
      .append("rect")
      .attr("width", Math.max(right - left - 1, NARROWEST_FRAME))
      .attr("height", FRAME_HEIGHT - 1)
      .attr("fill", colourOf(colour))
      .attr("fill-opacity", 0.35 + 0.05 * (frames[frame][1] % 4));
    const letters = Math.floor((right - left - 6) / FRAME_LETTER);
    if (letters < 3) continue;
    box
      .append("text")
      .attr("x", 3)
      .attr("y", 12)
      .attr("font-family", "monospace")
      .attr("fill", colourOf("text"))
      .text(name.length > letters ? `${name.slice(0, letters - 1)}…` : name);
  }
  /** @param {number} across @param {number} down */
  const frameAt = (across, down) =>
    placed.find(
      ({ depth, from, to }) =>
        depth === Math.floor(down / FRAME_HEIGHT) && x(from) <= across && across < x(to),
    );
  plot.hover = (across, down) => {
    const frame = frameAt(across, down)?.frame;
    if (frame === undefined) return null;
    const moved = sums.bytes[frame] > 0 ? `, which moved ${size(sums.bytes[frame])}` : "";
    return [
      names[frames[frame][1]],
      `${time(sums.time[frame])} (${percent(sums.time[frame] / sums.time[0])} of the time)`,
      counted(sums.calls[frame], "call") + moved,
    ];
  };
  plot.click = (across, down) => {
    const hit = frameAt(across, down);
    if (hit) choose({ [plot.zoomName(0)]: hit.frame ? `${hit.from},${hit.to}` : null });
  };
}
