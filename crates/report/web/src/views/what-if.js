// What the storage model predicts for other disks, and for another size of page cache.

import { logSpan } from "../axes.js";
import { card, colourOf, element, remark } from "../dom.js";
import { amount, count, percent, time } from "../format.js";
import { Plot } from "../plot.js";

/**
 * @typedef {object} Curve
 * @property {string} title
 * @property {Span[]} points
 * @property {Unit} unit of the points' first figure
 * @property {(value: number) => string} cause names that figure
 * @property {string} empty why there may be no points
 * @property {number} [recorded] the recorded run time; without one, the second figure is a percentage
 */

/** @param {Curve} curve */
function curvePlot({ title, points, unit, cause, empty, recorded }) {
  const isTime = recorded !== undefined;
  /** @param {number} value */
  const effect = (value) => (isTime ? time(value) : `${percent(value / 100)} miss`);
  const line = { label: isTime ? "predicted" : "misses, in % of the pages read", colour: "series-0" };
  const reference = { label: "recorded", colour: "muted" };
  return new Plot(title, 220, (plot) => {
    const whole = logSpan(points[0]?.[0] ?? Infinity, points.at(-1)?.[0] ?? 0);
    const most = isTime ? Math.max(recorded, ...points.map(([, value]) => value)) : 100;
    const { x, y, marks } = plot.frame(
      { whole, unit, log: true },
      { whole: [0, most * 1.08], unit: isTime ? "time" : "count" },
    );
    plot.describe(points.length ? (isTime ? [line, reference] : [line]) : []);
    if (!points.length) return plot.sayEmpty(empty);
    if (isTime) {
      const level = marks.append("path").attr("d", `M0 ${y(recorded)}H${plot.width}`);
      level.attr("stroke", colourOf(reference.colour)).attr("stroke-dasharray", "4 3");
    }
    const pixels = points.map(([across, up]) => [x(across), y(up)]);
    const path = marks.append("path").attr("d", `M${pixels.join("L")}`);
    path.attr("fill", "none").attr("stroke", colourOf(line.colour)).attr("stroke-width", 1.5);
    for (const [cx, cy] of pixels) {
      marks.append("circle").attr("cx", cx).attr("cy", cy).attr("r", 3).attr("fill", colourOf(line.colour));
    }
    plot.hover = (px) => {
      const nearest = d3.least(points, ([across]) => Math.abs(x(across) - px)) ?? points[0];
      return [cause(nearest[0]), effect(nearest[1])];
    };
  });
}

/** @param {Trace} trace @returns {View} */
export function whatIfView({ whatIf }) {
  if (typeof whatIf === "string" || !whatIf) {
    const why = remark(`Nothing is predicted for this trace: ${whatIf ?? "it was not simulated"}.`);
    return { root: element("div", { class: "view" }, card("On other storage", why)), refresh() {} };
  }
  const { recorded, isPart, iopsLatency } = whatIf;
  const noRequests = "The program waits for no disk";
  const plots = [
    curvePlot({
      title: "Run time against IOPS",
      points: whatIf.iops,
      unit: "count",
      cause: (iops) => `${count(iops)} IOPS`,
      empty: noRequests,
      recorded,
    }),
    curvePlot({
      title: "Run time against latency",
      points: whatIf.latency,
      unit: "time",
      cause: (latency) => `a latency of ${time(latency)}`,
      empty: noRequests,
      recorded,
    }),
    curvePlot({
      title: "Misses against memory",
      points: whatIf.memory.map(([bytes, ratio]) => [bytes, ratio * 100]),
      unit: "bytes",
      cause: (bytes) => `a page cache of ${amount(bytes, "bytes")}`,
      empty: "No reads through the page cache",
    }),
  ];
  const scope = isPart
    ? `The trace is long, so only its first ${time(recorded)} are simulated.`
    : "The whole trace is simulated, whatever range is selected.";
  const assumptions = remark(
    `All files are on one simulated disk, whose flushes take no time. In the first plot its latency is ${time(iopsLatency)}, and in the second its IOPS have no limit. `,
    `${scope} For a particular disk, run iotape predict.`,
  );
  const columns = element("div", { class: "columns three" }, ...plots.map((plot) => plot.root));
  return {
    root: element("div", { class: "view" }, card("On other storage", columns, assumptions)),
    refresh: () => plots.forEach((plot) => plot.refresh()),
  };
}
