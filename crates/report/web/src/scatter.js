// The pattern diagram: offset against time.

import { colourOf } from "./dom.js";
import { Plot, timeAxis } from "./plot.js";
import { weight } from "./state.js";

/** Up to this many calls are drawn as strokes of their own; more become a shaded grid. */
const MOST_STROKES = 5000;
/** The side of a grid cell, and the reach of the pointer, in pixels. */
const GRID_CELL = 2;
const REACH = 8;

/**
 * @typedef {object} Pattern
 * @property {() => Series[]} series what to draw
 * @property {() => Rows[]} samples what the pointer can point at
 * @property {(table: Table, row: number) => string[]} tell
 * @property {(row: number) => void} [pick]
 * @property {() => [Table, number] | null} [picked]
 */

/** A linear scale as a bare function, which is much the faster. @param {import("./axes.js").Scale} scale */
function bare(scale) {
  const [[low, high], [from, to]] = [scale.domain(), scale.range()];
  const factor = (to - from) / (high - low);
  return (/** @type {number} */ value) => from + (value - low) * factor;
}

/** @typedef {{x: (time: number) => number, y: (offset: number) => number}} Projection */

/** @param {string} title @param {number} height @param {Trace[]} traces @param {Pattern} pattern */
export function patternPlot(title, height, traces, pattern) {
  return new Plot(title, height, (plot) => {
    const all = pattern
      .series()
      .map((series) => {
        const { table, rows } = series;
        return { ...series, rows: rows.filter((row) => table.low[row] >= 0) };
      })
      .filter(({ rows }) => rows.length);
    const { x, y, marks } = plot.frame(timeAxis(traces), {
      whole: offsetSpan(all),
      unit: "bytes",
      zooms: true,
    });
    const to = { x: bare(x), y: bare(y) };
    const [low, high] = y.domain();
    for (const series of all) {
      const { table } = series;
      series.rows = series.rows.filter(
        (row) => table.high[row] >= low && table.low[row] <= high && weight(table, row) > 0,
      );
    }
    const shown = d3.sum(all, ({ rows }) => rows.length);
    for (const series of all) {
      const group = marks.append("g").attr("fill", "none").attr("stroke", colourOf(series.colour));
      if (shown > MOST_STROKES || series.table.width) paintGrid(group, series, to, plot);
      else
        paintStrokes(group, series, to)
          .attr("stroke-width", shown > 500 ? 2.5 : 4)
          .attr("opacity", 0.75);
    }
    const picked = pattern.picked?.();
    if (picked && picked[0].low[picked[1]] >= 0) paintPicked(marks, ...picked, to);
    if (!shown) plot.sayEmpty("No known offsets here");
    plot.describe(all, all);
    plot.hover = (px, py) => {
      const found = nearest(pattern.samples(), to, px, py);
      return found && pattern.tell(...found);
    };
    plot.click = (px, py) => {
      const found = nearest(pattern.samples(), to, px, py);
      if (found) pattern.pick?.(found[1]);
    };
  });
}

/** @param {Rows[]} all @returns {Span} */
function offsetSpan(all) {
  const low = d3.min(all, ({ table, rows }) => d3.min(rows, (row) => table.low[row])) ?? 0;
  const high = d3.max(all, ({ table, rows }) => d3.max(rows, (row) => table.high[row])) ?? 0;
  const room = Math.max((high - low) * 0.03, 1);
  return [low < high / 4 ? 0 : Math.max(low - room, 0), high + room];
}

/** Each call runs from its start and offset to its finish and end. @param {import("./axes.js").Group} group @param {Rows} some @param {Projection} to */
function paintStrokes(group, { table, rows }, to) {
  /** @param {number} when @param {number} offset */
  const point = (when, offset) => `${to.x(when).toFixed(1)} ${to.y(offset).toFixed(1)}`;
  const path = rows.map(
    (row) => `M${point(table.start[row], table.low[row])}L${point(table.end[row], table.high[row])}`,
  );
  return group.append("path").attr("d", path.join("")).attr("stroke-linecap", "round");
}

/** @param {import("./axes.js").Group} marks @param {Table} table @param {number} row @param {Projection} to */
function paintPicked(marks, table, row, to) {
  const group = marks
    .append("g")
    .attr("class", "picked")
    .attr("fill", "none")
    .attr("stroke", colourOf("text"));
  paintStrokes(group, { table, rows: [row] }, to).attr("stroke-width", 4);
  const [x, y] = [
    to.x((table.start[row] + table.end[row]) / 2),
    to.y((table.low[row] + table.high[row]) / 2),
  ];
  group.append("circle").attr("cx", x).attr("cy", y).attr("r", 10).attr("stroke-width", 2);
}

/** @param {import("./axes.js").Group} group @param {Rows} some @param {Projection} to @param {Plot} plot */
function paintGrid(group, { table, rows }, to, { width, height }) {
  const [columns, lines] = [Math.ceil(width / GRID_CELL), Math.ceil(height / GRID_CELL)];
  const grid = new Float32Array(columns * lines);
  /** @param {number} pixel */
  const cell = (pixel) => Math.floor(pixel / GRID_CELL);
  for (const row of rows) {
    const left = cell(to.x(table.start[row]));
    const right = cell(to.x(table.last[row]));
    const top = cell(to.y(table.high[row]));
    const bottom = cell(to.y(table.low[row]) - 0.01);
    const share = table.count[row] / ((right - left + 1) * (Math.max(bottom - top, 0) + 1));
    for (let line = Math.max(Math.min(top, bottom), 0); line <= Math.min(bottom, lines - 1); line++) {
      for (let column = Math.max(left, 0); column <= Math.min(right, columns - 1); column++)
        grid[line * columns + column] += share;
    }
  }
  paintShades(group.attr("transform", `scale(${GRID_CELL})`), grid, columns);
}

/** Draws runs of cells, the fuller the stronger. @param {import("./axes.js").Group} group @param {Float32Array} grid @param {number} columns */
function paintShades(group, grid, columns) {
  const opacities = [0.45, 0.62, 0.8, 1];
  const fullest = Math.log1p(d3.max(grid) ?? 1);
  const shades = Int8Array.from(grid, (value) =>
    value ? Math.min(3, Math.floor((4 * Math.log1p(value)) / fullest)) : -1,
  );
  const paths = opacities.map(() => "");
  for (let at = 0, run = 1; at < shades.length; at += run) {
    for (run = 1; (at + run) % columns && shades[at + run] === shades[at];) run++;
    if (shades[at] >= 0) paths[shades[at]] += `M${at % columns} ${Math.floor(at / columns)}.5h${run}`;
  }
  paths.forEach((path, shade) => group.append("path").attr("d", path).attr("opacity", opacities[shade]));
}

/** @param {Rows[]} all @param {Projection} to @param {number} x @param {number} y @returns {[Table, number] | null} */
function nearest(all, to, x, y) {
  /** @type {[Table, number] | null} */
  let found = null;
  let least = REACH;
  for (const { table, rows } of all) {
    for (const row of rows) {
      const left = to.x(table.start[row]);
      const across = to.x(table.end[row]) - left;
      if (x < left - REACH || x > left + across + REACH || table.low[row] < 0 || !weight(table, row))
        continue;
      const bottom = to.y(table.low[row]);
      const up = to.y(table.high[row]) - bottom;
      const along = Math.max(
        0,
        Math.min(1, ((x - left) * across + (y - bottom) * up) / (across ** 2 + up ** 2 || 1)),
      );
      const distance = Math.hypot(left + along * across - x, bottom + along * up - y);
      if (distance < least) [found, least] = [[table, row], distance];
    }
  }
  return found;
}
