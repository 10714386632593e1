// Histograms on a logarithmic axis.

import { logSpan } from "./axes.js";
import { colourOf } from "./dom.js";
import { amount, count } from "./format.js";
import { Plot } from "./plot.js";
import { weight } from "./state.js";
import { moments } from "./sums.js";

const BARS = 40;

/**
 * @param {string} title @param {Unit} unit
 * @param {(table: Table, row: number) => number} value NaN where a row has none
 * @param {() => Series[]} source
 */
export function histogramPlot(title, unit, value, source) {
  const histogram = new Plot(title, 130, (plot) => {
    const all = source().filter((series) => moments([series], value).number > 0);
    const { least, most } = moments(all, (table, row) => value(table, row) || NaN);
    const whole = logSpan(least, most);
    const [low, high] = plot.shown({ whole, unit, log: true });
    const counts = all.map(({ table, rows }) => {
      const bars = new Float64Array(BARS);
      for (const row of rows) {
        // Zero has no place on the axis, so it joins the first bar.
        const bar = Math.floor(
          (BARS * Math.log(Math.max(value(table, row), whole[0]) / low)) / Math.log(high / low),
        );
        if (bar >= 0 && bar < BARS) bars[bar] += table.count[row] * weight(table, row);
      }
      return bars;
    });
    const heights = d3.range(BARS).map((bar) => d3.sum(counts, (bars) => bars[bar]));
    const { x, y, marks } = plot.frame(
      { whole, unit, log: true },
      { whole: [0, Math.max(...heights, 4) * 1.08], unit: "count" },
    );
    const wide = plot.width / BARS;
    const tops = heights.map(() => plot.height);
    counts.forEach((bars, at) => {
      const path = Array.from(bars, (number, bar) => {
        // A lone outlier must stay visible beside a million others.
        const tall = number > 0 ? Math.max(plot.height - y(number), 1.5) : 0;
        tops[bar] -= tall;
        return tall ? `M${bar * wide} ${tops[bar]}h${wide - 1}v${tall}h${1 - wide}z` : "";
      });
      marks.append("path").attr("d", path.join("")).attr("fill", colourOf(all[at].colour));
    });
    if (!all.length) plot.sayEmpty("Nothing to show");
    plot.describe(all.length > 1 ? all : [], all);
    plot.hover = (px) => {
      const bar = Math.min(Math.floor(px / wide), BARS - 1);
      const between = [bar, bar + 1].map((edge) => amount(x.invert(edge * wide), unit)).join(" to ");
      return [between, ...all.map(({ label }, at) => `${label}: ${count(counts[at][bar])}`)];
    };
  });
  histogram.left = 44;
  return histogram;
}
