// Adding rows up within the selected time range.

import { isBinned, opOf, tableOf } from "./data.js";
import { shownSpan, state, weight } from "./state.js";

/** @typedef {"calls" | "bytes" | "read" | "written" | "syncs" | "failed" | "time" | "high"} Total */
/** @typedef {Record<Total, Float64Array>} Totals */

/** @param {number} groups @returns {Totals} */
export function emptyTotals(groups) {
  const zeros = () => new Float64Array(groups);
  return {
    calls: zeros(),
    bytes: zeros(),
    read: zeros(),
    written: zeros(),
    syncs: zeros(),
    failed: zeros(),
    time: zeros(),
    high: zeros(),
  };
}

/**
 * Totals for each of some groups. Page faults add only their time, unless they are asked for.
 * @param {Table} table @param {number} groups
 * @param {(row: number) => number} groupOf negative for a row that is left out
 * @param {Kind} [only]
 */
export function totals(table, groups, groupOf, only) {
  const sums = emptyTotals(groups);
  for (let row = 0; row < table.rows; row++) {
    const share = weight(table, row);
    const { kind, error } = opOf(table, row);
    const group = share === 0 || (only && kind !== only) ? -1 : groupOf(row);
    if (group < 0) continue;
    sums.time[group] += table.duration[row] * share;
    if (kind === "fault" && !only) continue;
    const calls = table.count[row] * share;
    const bytes = table.bytes[row] * share;
    sums.calls[group] += calls;
    sums.bytes[group] += bytes;
    sums.high[group] = Math.max(sums.high[group], table.high[row]);
    if (kind === "read") sums.read[group] += bytes;
    else if (kind === "write") sums.written[group] += bytes;
    else if (kind === "sync" || kind === "flush") sums.syncs[group] += calls;
    if (error) sums.failed[group] += calls;
  }
  return sums;
}

/** @param {Trace} trace @param {Kind} [only] */
export function fileTotals(trace, only) {
  const table = tableOf(trace.calls, "files");
  return totals(table, trace.files.length, (row) => table.place[row], only);
}

/** The groups in which anything happened. @param {Totals} sums */
export const activeGroups = (sums) =>
  d3.range(sums.calls.length).filter((at) => sums.calls[at] + sums.time[at] > 0);

/**
 * Shares `value` evenly among the bins from `start` to `end`; the bins divide `span` equally.
 * @param {Float64Array} bins @param {Span} span @param {number} start @param {number} end @param {number} value
 */
export function spread(bins, span, start, end, value) {
  const scale = bins.length / (span[1] - span[0]);
  const from = (start - span[0]) * scale;
  const to = (end - span[0]) * scale;
  const last = Math.min(Math.floor(to), bins.length - 1);
  for (let bin = Math.max(Math.floor(from), 0); bin <= last; bin++) {
    bins[bin] += to > from ? (value * (Math.min(to, bin + 1) - Math.max(from, bin))) / (to - from) : value;
  }
}

/** The time in the range during which anything was under way. @param {Trace} trace @param {Layer} layer */
export function busyTime(trace, layer) {
  const table = tableOf(layer, "timeline");
  const span = shownSpan(trace);
  if (!isBinned(layer)) return unionLength(table, span);
  // Bins do not tell which calls overlapped, so the estimate is scaled to the known whole.
  const known = layer === trace.calls ? trace.busy : estimateBusy(table, trace.span);
  return state.range ? (known * estimateBusy(table, span)) / (estimateBusy(table, trace.span) || 1) : known;
}

/** @param {Table} table @param {Span} span */
function unionLength(table, [from, to]) {
  let covered = 0;
  for (let row = 0, reached = from; row < table.rows; row++) {
    const end = Math.min(table.end[row], to);
    covered += Math.max(0, end - Math.max(table.start[row], reached));
    reached = Math.max(reached, end);
  }
  return covered;
}

/** @param {Table} table @param {Span} span */
function estimateBusy(table, span) {
  const bins = new Float64Array(Math.ceil(Math.min(2048, (span[1] - span[0]) / table.width)));
  for (let row = 0; row < table.rows; row++)
    spread(bins, span, table.start[row], table.end[row], table.duration[row]);
  return d3.sum(bins, (sum) => Math.min(sum, (span[1] - span[0]) / bins.length));
}

/**
 * The count, sum, mean, standard deviation and extremes of a value; a bin counts as its mean.
 * @param {Rows[]} some @param {(table: Table, row: number) => number} value NaN where a row has none
 */
export function moments(some, value) {
  let [number, sum, squares, least, most] = [0, 0, 0, Infinity, -Infinity];
  for (const { table, rows } of some) {
    for (const row of rows) {
      const share = weight(table, row) * table.count[row];
      const one = value(table, row);
      if (share === 0 || !Number.isFinite(one)) continue;
      number += share;
      sum += one * share;
      squares += one * one * share;
      least = Math.min(least, one);
      most = Math.max(most, one);
    }
  }
  const mean = sum / number;
  return {
    number,
    sum,
    mean,
    deviation: Math.sqrt(Math.max(0, squares / number - mean * mean)),
    least,
    most,
  };
}

/** @param {Table} table @param {number} row */
export const meanDuration = (table, row) =>
  opOf(table, row).timed ? table.duration[row] / table.count[row] : NaN;

/** @param {Table} table @param {number} row */
export function meanSize(table, row) {
  const { kind } = opOf(table, row);
  return kind === "read" || kind === "write" || kind === "fault" ? table.bytes[row] / table.count[row] : NaN;
}

/** @typedef {Record<"read" | "written" | "overhead" | "inferred", Float64Array>} DeviceBytes */

/**
 * For each file, the bytes that reached a device. Stacked devices each see the same bytes, so
 * only the device that saw most counts.
 * @param {Trace} trace @returns {DeviceBytes}
 */
export function deviceBytes(trace) {
  const table = tableOf(trace.traffic, "files");
  const zeros = () => new Float64Array(trace.files.length);
  const empty = () => ({ read: zeros(), written: zeros(), overhead: zeros(), inferred: zeros() });
  const most = empty();
  for (const rows of d3.group(d3.range(table.rows), (row) => table.actor[row]).values()) {
    const own = empty();
    for (const row of rows) {
      const [file, bits, bytes] = [table.place[row], table.op[row], table.bytes[row] * weight(table, row)];
      own[bits & 2 ? "overhead" : bits & 1 ? "written" : "read"][file] += bytes;
      if (bits & 4) own.inferred[file] += bytes;
    }
    for (const name of /** @type {const} */ (["read", "written", "overhead", "inferred"])) {
      for (const row of rows)
        most[name][table.place[row]] = Math.max(most[name][table.place[row]], own[name][table.place[row]]);
    }
  }
  return most;
}
