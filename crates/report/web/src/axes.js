// Scales, and their ticks in human units.

import { colourOf } from "./dom.js";
import { multiple } from "./format.js";

/** @typedef {{whole: Span, unit: Unit, log?: boolean}} Axis */
/** @typedef {import("d3").ScaleContinuousNumeric<number, number>} Scale */
/** @typedef {import("d3").Selection<any, undefined, null, undefined>} Group */

/** The room for each letter of a label, in pixels. */
const LABEL_LETTER = 6.5;

/** @param {Axis} axis @param {Span} shown @param {Span} pixels @returns {Scale} */
export function scaleOf({ log }, [low, high], pixels) {
  return (log ? d3.scaleLog() : d3.scaleLinear())
    .domain([low, high > low ? high : low * 2 + 1])
    .range(pixels);
}

/** A span for a logarithmic axis, with some room around the values. @param {number} least @param {number} most @returns {Span} */
export function logSpan(least, most) {
  return least <= most ? [Math.max(least, 1) / 1.6, Math.max(most, 1) * 1.6] : [1e3, 1e6];
}

/** @param {Axis} axis @param {Scale} scale @param {number} wanted @returns {[number, string][]} */
function ticksOf({ unit, log }, scale, wanted) {
  const [low, high] = scale.domain();
  if (log && high / low > 2.5) return logTicks(unit, low, high, wanted);
  const [size, name] = multiple(high, unit);
  const decimals = d3.precisionFixed(d3.tickStep(low / size, high / size, wanted));
  // A trace's first call comes a moment after 0, which is no reason to leave that tick out.
  const ticks = d3.ticks(low < high / 1000 ? 0 : low / size, high / size, wanted);
  return ticks.map((tick) => [tick * size, tick === 0 ? "0" : tick.toFixed(decimals) + name]);
}

/** @param {Unit} unit @param {number} low @param {number} high @param {number} wanted @returns {[number, string][]} */
function logTicks(unit, low, high, wanted) {
  const base = unit === "bytes" || unit === "rate" ? 2 : 10;
  const [first, last] = [low, high].map((end) => Math.floor(Math.log(end) / Math.log(base)));
  const step = Math.ceil(Math.log(high / low) / Math.log(base) / (wanted + 0.5));
  const factors = base === 10 && Math.log10(high / low) * 3 <= Math.max(wanted + 1, 4) ? [1, 2, 5] : [1];
  const powers = d3.range(first, last + 1).filter((power) => power % step === 0);
  const values = powers.flatMap((power) => factors.map((factor) => factor * base ** power));
  return values
    .filter((value) => value >= Math.max(low, 1) && value <= high)
    .map((value) => {
      const [size, name] = multiple(value, unit);
      return [value, value / size + name];
    });
}

/** @param {Group} group @param {Axis} axis @param {Scale} scale @param {number} height */
export function drawXAxis(group, axis, scale, height) {
  const width = scale.range()[1];
  const ticks = ticksOf(axis, scale, Math.max(2, Math.floor(width / (axis.log ? 70 : 110))));
  grid(
    group,
    ticks.map(([value]) => `M${Math.round(scale(value)) + 0.5} 0V${height + 4}`),
  );
  let taken = -Infinity;
  for (const [value, label] of ticks) {
    const anchor = scale(value) > width - 14 ? "end" : "middle";
    const length = LABEL_LETTER * label.length;
    const left = scale(value) - (anchor === "end" ? length : length / 2);
    if (left < taken) continue;
    taken = left + length;
    group
      .append("text")
      .attr("x", scale(value))
      .attr("y", height + 17)
      .attr("text-anchor", anchor)
      .text(label);
  }
  group
    .append("path")
    .attr("d", `M0 ${height + 0.5}H${width}`)
    .attr("stroke", colourOf("axis"));
}

/** @param {Group} group @param {Axis} axis @param {Scale} scale @param {number} width */
export function drawYAxis(group, axis, scale, width) {
  const ticks = ticksOf(axis, scale, Math.max(2, Math.floor(scale.range()[0] / (axis.log ? 24 : 34))));
  grid(
    group,
    ticks.map(([value]) => `M-4 ${Math.round(scale(value)) + 0.5}H${width}`),
  );
  for (const [value, label] of ticks) {
    group
      .append("text")
      .attr("x", -8)
      .attr("y", scale(value) + 4)
      .attr("text-anchor", "end")
      .text(label);
  }
}

/** @param {Group} group @param {string[]} lines */
function grid(group, lines) {
  group.append("path").attr("d", lines.join("")).attr("stroke", colourOf("grid"));
}
