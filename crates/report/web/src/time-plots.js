// Lines and heat maps against time.

import { logSpan } from "./axes.js";
import { mainLayer } from "./data.js";
import { colourOf, element } from "./dom.js";
import { isTimedTransfer, isTransfer, movesData } from "./figures.js";
import { amount, count, moment, time } from "./format.js";
import { Plot, timeAxis } from "./plot.js";
import { meanDuration, moments, spread } from "./sums.js";

/**
 * Works out a line's points, which divide the span equally.
 * @typedef {{unit: Unit, filled: boolean, line(some: Rows, span: Span, points: number): Float64Array | null}} Measure
 */

/**
 * Sums of a column over time; null if no row counts.
 * @param {Rows} some @param {Span} span @param {number} points @param {ColumnName} column @param {(op: Op) => boolean} counts
 */
function sumOverTime({ table, rows }, span, points, column, counts) {
  const bins = new Float64Array(points);
  const [values, wanted] = [table[column], table.ops.map(counts)];
  let any = false;
  for (const row of rows) {
    if (!wanted[table.op[row]]) continue;
    any = true;
    spread(bins, span, table.start[row], table.last[row], values[row]);
  }
  return any ? bins : null;
}

/** @param {Unit} unit @param {ColumnName} column @param {(op: Op) => boolean} counts @returns {Measure} */
function perSecond(unit, column, counts) {
  return {
    unit,
    filled: true,
    line: (some, span, points) => {
      return (
        sumOverTime(some, span, points, column, counts)?.map(
          (sum) => (sum * points * 1e9) / (span[1] - span[0]),
        ) ?? null
      );
    },
  };
}

/**
 * The mean of a column over time.
 * @param {Unit} unit @param {ColumnName} column @param {(op: Op) => boolean} counts @returns {Measure}
 */
function meanOverTime(unit, column, counts) {
  return {
    unit,
    filled: false,
    line(some, span, points) {
      const numbers = sumOverTime(some, span, points, "count", counts);
      const sums = sumOverTime(some, span, points, column, counts);
      return numbers && sums && sums.map((sum, at) => sum / numbers[at]);
    },
  };
}

/** The plots of calls. A copy is one call, but its bytes are both read and written. A page fault is no call. */
export const CALL_MEASURES = {
  throughput: perSecond("rate", "bytes", movesData),
  iops: perSecond("count", "count", (op) => op.counted),
  latency: meanOverTime("time", "duration", (op) => op.counted && op.timed),
};

/** The plots of block requests. As in `stats`, they are of reads and writes. */
export const REQUEST_MEASURES = {
  throughput: perSecond("rate", "bytes", isTransfer),
  iops: perSecond("count", "count", isTransfer),
  latency: meanOverTime("time", "duration", isTimedTransfer),
  depth: meanOverTime("count", "load", (op) => op.hasDepth),
  seeks: perSecond("count", "seeks", () => true),
};

/** The measures of a trace's calls, or of its requests if it has no calls. @param {Trace} trace */
export const mainMeasures = (trace) => (mainLayer(trace) === trace.calls ? CALL_MEASURES : REQUEST_MEASURES);

/** How many stretches to cut a span into: no finer than the pixels or the bins. @param {Span} span @param {number} most @param {Rows[]} some */
function stretches(span, most, some) {
  const width = Math.max(1, ...some.map(({ table }) => table.width));
  return Math.max(2, Math.floor(Math.min(most, (span[1] - span[0]) / width)));
}

/** @param {string} title @param {number} height @param {Trace[]} traces @param {Measure} measure @param {() => Series[]} source */
export function linePlot(title, height, traces, measure, source) {
  return new Plot(title, height, (plot) => {
    const [axis, all] = [timeAxis(traces), source()];
    const span = plot.shown(axis);
    const points = stretches(span, plot.width / 6, all);
    const lines = all.flatMap((series) => {
      const values = measure.line(series, span, points);
      return values ? [{ ...series, values }] : [];
    });
    const top = d3.max(lines, (line) => d3.max(line.values)) || 1;
    const { y, marks } = plot.frame(axis, { whole: [0, top * 1.08], unit: measure.unit });
    const step = plot.width / points;
    const shape = d3.area(
      (_, at) => (at + 0.5) * step,
      plot.height,
      (/** @type {number} */ value) => y(value),
    );
    shape.defined((value) => Number.isFinite(value));
    for (const { values, colour } of lines) {
      if (measure.filled)
        marks.append("path").attr("d", shape(values)).attr("fill", colourOf(colour)).attr("opacity", 0.12);
      const line = marks
        .append("path")
        .attr("d", shape.lineY1()(values))
        .attr("fill", "none")
        .attr("stroke", colourOf(colour));
      line.attr("stroke-width", 1.6).attr("stroke-linejoin", "round").attr("stroke-linecap", "round");
    }
    if (!measure.filled) lines.forEach((line) => paintPoints(marks, line, step, y));
    if (!lines.length) plot.sayEmpty("Nothing to show");
    plot.describe(lines, lines);
    plot.hover = (x) => {
      const at = Math.min(Math.floor(x / step), points - 1);
      const when = moment(span[0] + (at / points) * (span[1] - span[0]), traces[0]);
      return [when, ...lines.map(({ label, values }) => `${label}: ${amount(values[at], measure.unit)}`)];
    };
  });
}

/**
 * A line with gaps needs dots, or a lone value would not show.
 * @param {import("./axes.js").Group} marks @param {Key & {values: Float64Array}} line @param {number} step @param {import("./axes.js").Scale} y
 */
function paintPoints(marks, { values, colour }, step, y) {
  const dots = Array.from(values, (value, at) =>
    Number.isFinite(value) ? `M${(at + 0.5) * step} ${y(value)}h0` : "",
  );
  marks
    .append("path")
    .attr("d", dots.join(""))
    .attr("stroke", colourOf(colour))
    .attr("stroke-width", 3.5)
    .attr("stroke-linecap", "round");
}

/** A ramp whose lightness runs one way, so that it reads in grey too. */
function heatRamp() {
  return d3.piecewise(
    d3.interpolateLab,
    [0, 1, 2, 3].map((stop) => colourOf(`heat-${stop}`)),
  );
}

/** @param {string} title @param {number} height @param {Trace[]} traces @param {() => Rows[]} source */
export function heatMap(title, height, traces, source) {
  return new Plot(title, height, (plot) => {
    const [axis, all] = [timeAxis(traces), source()];
    const span = plot.shown(axis);
    const { number, least, most } = moments(all, (table, row) => meanDuration(table, row) || NaN);
    const { y, marks } = plot.frame(axis, { whole: logSpan(least, most), unit: "time", log: true });
    const columns = stretches(span, plot.width / 7, all);
    // Bins hold a quarter of a doubling, and thinner bands would come out striped.
    const octaves = Math.log2(y.domain()[1] / y.domain()[0]);
    const bands = Math.ceil(
      Math.min(height / 6, all.some(({ table }) => table.width) ? octaves * 2 : Infinity),
    );
    const [wide, tall] = [plot.width / columns, height / bands];
    const grid = d3.range(bands).map(() => new Float64Array(columns));
    for (const { table, rows } of all) {
      for (const row of rows) {
        const duration = meanDuration(table, row);
        if (Number.isNaN(duration)) continue;
        const band = Math.max(0, Math.min(Math.floor(y(Math.max(duration, 1)) / tall), bands - 1));
        spread(grid[band], span, table.start[row], table.last[row], table.count[row]);
      }
    }
    const fullest = d3.max(grid, (band) => d3.max(band)) || 1;
    paintHeat(marks, grid, fullest, [wide, tall]);
    if (!number) plot.sayEmpty("No durations to show");
    plot.hottest = number ? Math.max(fullest, 1) : 0;
    const ramp = element("span", { class: "key" }, "1", element("i", { class: "ramp" }), count(plot.hottest));
    plot.describe([], all, number ? ramp : undefined);
    plot.hover = (px, py) => {
      const [column, band] = [Math.floor(px / wide), Math.floor(py / tall)];
      if (!grid[band]?.[column]) return null;
      const between = `${time(y.invert((band + 1) * tall))} to ${time(y.invert(band * tall))}`;
      const when = moment(span[0] + (column / columns) * (span[1] - span[0]), traces[0]);
      return [when, `${count(Math.ceil(grid[band][column]))} took ${between}`];
    };
  });
}

/** @param {import("./axes.js").Group} marks @param {Float64Array[]} grid @param {number} fullest @param {Span} cell */
function paintHeat(marks, grid, fullest, [wide, tall]) {
  const paths = d3.range(16).map(() => "");
  grid.forEach((counts, band) =>
    counts.forEach((value, column) => {
      const heat = Math.log(Math.max(value, 1)) / Math.log(Math.max(fullest, 2));
      if (value > 0) paths[Math.round(heat * (paths.length - 1))] += `M${column} ${band}h1v1h-1z`;
    }),
  );
  const ramp = heatRamp();
  const cells = marks
    .append("g")
    .attr("transform", `scale(${wide} ${tall})`)
    .attr("shape-rendering", "crispEdges");
  paths.forEach((path, at) =>
    cells
      .append("path")
      .attr("d", path)
      .attr("fill", ramp(at / (paths.length - 1))),
  );
}
