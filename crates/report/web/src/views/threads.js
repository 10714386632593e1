// The timeline of processes and threads.

import { chooser, filterBox } from "../controls.js";
import { byKind, rowsWhere, tableOf } from "../data.js";
import { button, card, colourOf, element } from "../dom.js";
import { count, counted, size, threadName, time } from "../format.js";
import { Plot, timeAxis } from "../plot.js";
import { shownSpan } from "../state.js";
import { spread, totals } from "../sums.js";
import { DataTable, sumColumn, timeColumn } from "../table.js";
import { fileColumns } from "./files.js";

const LANES = 24;
const LANE_HEIGHT = 20;

/** @param {Trace} trace @param {number} actor @returns {Span} */
function lifeOf(trace, actor) {
  const [, , , start, end] = trace.threads[actor - 1] ?? [0, 0, null, trace.span[0], null];
  return [start, end ?? trace.span[1]];
}

/** @param {Trace} trace @returns {View} */
export function threadsView(trace) {
  const cells = tableOf(trace.calls, "threads");
  const pidOf = (/** @type {number} */ actor) => trace.threads[actor - 1]?.[1] ?? 0;
  const names = d3.range(trace.threads.length + 1).map((actor) => threadName(trace, actor));
  const unitOf = (/** @type {number} */ actor) => trace.threads[actor - 1]?.[5] ?? "";
  const unitColumns = trace.threads.some((thread) => thread[5])
    ? [{ label: "Runs in", value: unitOf, words: true }]
    : [];
  let [listing, page] = ["", 0];
  let sums = totals(cells, 0, () => -1);
  /** @type {number[]} */
  let lanes = [];
  const timeline = new Plot("Lives of threads, and their calls on storage", 0, (plot) =>
    paintLanes(plot, trace, cells, lanes, sums),
  );
  timeline.left = 210;
  const table = new DataTable("Threads", { lines: 10, sortBy: "Time" });
  const position = element("span");
  /** @param {string} label @param {number} step */
  const turner = (label, step) => button(label, () => turnTo(page + step));
  const pager = element("span", { class: "pager" }, position, turner("Previous", -1), turner("Next", 1));
  const orders = chooser("Order", "order", [
    ["time", "By time in I/O"],
    ["process", "By process"],
  ]);
  const filter = filterBox("Filter threads", "threads", names);
  const toolbar = element("div", { class: "toolbar" }, orders.root, filter.root, pager);

  /** @param {number} wanted */
  function turnTo(wanted) {
    const [order, pattern] = [orders.read(), filter.read()];
    if (listing !== `${order} ${pattern}`) [listing, wanted] = [`${order} ${pattern}`, 0];
    sums = totals(cells, names.length, (row) => cells.actor[row]);
    const [from, to] = shownSpan(trace);
    const alive = (/** @type {number} */ actor) =>
      actor > 0 && lifeOf(trace, actor)[0] <= to && lifeOf(trace, actor)[1] >= from;
    const actors = d3
      .range(names.length)
      .filter((actor) => (sums.uses[actor] > 0 || alive(actor)) && pattern.test(names[actor]));
    const busiest = d3.sort(
      actors,
      (actor) => -sums.time[actor],
      (actor) => -sums.uses[actor],
    );
    // A process stands where its busiest thread would, and idle threads come last in either order.
    const ordered =
      order === "time"
        ? busiest
        : d3
            .groups(busiest, (actor) => sums.uses[actor] > 0, pidOf)
            .flatMap(([, processes]) => processes.flatMap(([, own]) => own));
    page = Math.max(0, Math.min(wanted, Math.ceil(ordered.length / LANES) - 1));
    lanes = ordered.slice(page * LANES, (page + 1) * LANES);
    pager.hidden = ordered.length <= LANES;
    position.textContent = `${count(page * LANES + 1)} to ${count(page * LANES + lanes.length)} of ${count(ordered.length)}`;
    timeline.height = Math.max(lanes.length, 2) * LANE_HEIGHT;
    timeline.refresh();
    table.show(
      [
        {
          label: "Thread",
          value: (actor) => names[actor],
          words: true,
          total: () => counted(actors.length, "thread"),
        },
        {
          ...sumColumn(
            "Process",
            Float64Array.from(names, (_, actor) => pidOf(actor)),
            String,
          ),
          total: undefined,
        },
        ...unitColumns,
        ...fileColumns(trace, sums),
        timeColumn(sums.time, d3.sum(sums.time)),
      ],
      actors,
    );
  }

  const root = element(
    "div",
    { class: "view" },
    element("section", { class: "card" }, toolbar, timeline.root),
    card("By thread", table.root),
  );
  return { root, refresh: () => turnTo(page) };
}

/** @param {Plot} plot @param {Trace} trace @param {Table} cells @param {number[]} lanes @param {import("../sums.js").Totals} sums */
function paintLanes(plot, trace, cells, lanes, sums) {
  const { x, marks, labels } = plot.frame(timeAxis([trace]));
  const shown = new Set(lanes);
  const chosen = rowsWhere(cells, (row) => shown.has(cells.actor[row]));
  const byActor = d3.group(chosen.rows, (row) => cells.actor[row]);
  lanes.forEach((actor, lane) => {
    const [tid, pid] = trace.threads[actor - 1] ?? [0, 0];
    const name = threadName(trace, actor);
    const label = labels
      .append("text")
      .attr("x", (tid === pid ? 0 : 14) - plot.left)
      .attr("y", lane * LANE_HEIGHT + 14);
    label
      .attr("fill", colourOf(tid === pid ? "text" : "muted"))
      .attr("font-size", 12)
      .text(name.length > 27 ? `${name.slice(0, 18)}…${name.slice(-8)}` : name);
    const group = marks.append("g").attr("transform", `translate(0 ${lane * LANE_HEIGHT + 3})`);
    const [start, end] = lifeOf(trace, actor).map((when) => Math.max(0, Math.min(x(when), plot.width)));
    group
      .append("rect")
      .attr("x", start)
      .attr("width", Math.max(end - start, 1))
      .attr("height", LANE_HEIGHT - 6)
      .attr("fill", colourOf("rest"));
    paintLane(
      group,
      byKind({ table: cells, rows: byActor.get(actor) ?? [] }),
      /** @type {Span} */ (x.domain()),
      plot.width,
    );
  });
  plot.describe([...byKind(chosen), { label: "Not in I/O", colour: "rest" }], [chosen]);
  plot.hover = (_, y) => {
    const actor = lanes[Math.floor(y / LANE_HEIGHT)];
    if (actor === undefined) return null;
    const moved = `${size(sums.read[actor])} read, ${size(sums.written[actor])} written`;
    return [
      threadName(trace, actor),
      `${counted(sums.calls[actor], "call")} took ${time(sums.time[actor])}`,
      moved,
    ];
  };
}

/**
 * Each column is as tall as the share of it that the thread spent in I/O, in the colour of the kind that took most.
 * @param {import("../axes.js").Group} group @param {Series[]} kinds @param {Span} span @param {number} width
 */
function paintLane(group, kinds, span, width) {
  const columns = Math.ceil(width / 2);
  const times = kinds.map(({ table, rows }) => {
    const bins = new Float64Array(columns);
    for (const row of rows) spread(bins, span, table.start[row], table.end[row], table.time[row] || 1e-6);
    return bins;
  });
  const paths = kinds.map(() => "");
  for (let column = 0; column < columns; column++) {
    const share = (d3.sum(times, (bins) => bins[column]) * columns) / (span[1] - span[0]);
    const tall = 2 + (LANE_HEIGHT - 8) * Math.min(share, 1);
    if (share > 0)
      paths[d3.maxIndex(times, (bins) => bins[column])] +=
        `M${column}.5 ${LANE_HEIGHT - 6}v-${tall.toFixed(1)}`;
  }
  const scaled = group
    .append("g")
    .attr("transform", `scale(${width / columns} 1)`)
    .attr("shape-rendering", "crispEdges");
  paths.forEach((path, at) =>
    scaled.append("path").attr("d", path).attr("stroke", colourOf(kinds[at].colour)),
  );
}
