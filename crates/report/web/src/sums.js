// Adding rows up within the selected time range.

import { opOf, tableOf } from "./data.js";
import { shownSpan, weight } from "./state.js";

/** `uses` counts every row: each side of a copy, and page faults. `calls` counts each call once. */
const TOTALS = /** @type {const} */ ([
  "uses",
  "found",
  "fetched",
  "calls",
  "failed",
  "syncs",
  "faults",
  "bytes",
  "read",
  "written",
  "faulted",
  "hits",
  "misses",
  "time",
  "high",
]);

/** @typedef {Record<(typeof TOTALS)[number], Float64Array>} Totals */

/** @param {number} groups */
export function emptyTotals(groups) {
  return /** @type {Totals} */ (Object.fromEntries(TOTALS.map((name) => [name, new Float64Array(groups)])));
}

/**
 * Totals for each of some groups.
 * @param {Table} table @param {number} groups
 * @param {(row: number) => number} groupOf negative for a row that is left out
 * @param {Kind} [only]
 */
export function totals(table, groups, groupOf, only) {
  const sums = emptyTotals(groups);
  for (let row = 0; row < table.rows; row++) {
    const share = weight(table, row);
    const { kind, error, counted, cached, missing, replaced } = opOf(table, row);
    const group = share === 0 || (only && kind !== only) ? -1 : groupOf(row);
    if (group < 0) continue;
    const uses = table.count[row] * share;
    const bytes = table.bytes[row] * share;
    if (!missing) sums.found[group] += uses;
    if (replaced) continue;
    sums.uses[group] += uses;
    sums.fetched[group] += table.load[row] * share;
    sums.time[group] += table.time[row] * share;
    sums.high[group] = Math.max(sums.high[group], table.high[row]);
    if (kind === "fault") {
      sums.faults[group] += uses;
      sums.faulted[group] += bytes;
      continue;
    }
    sums.bytes[group] += bytes;
    if (kind === "read") sums.read[group] += bytes;
    else if (kind === "write") sums.written[group] += bytes;
    if (cached !== null) sums[cached ? "hits" : "misses"][group] += uses;
    if (!counted) continue;
    sums.calls[group] += uses;
    if (kind === "sync" || kind === "flush") sums.syncs[group] += uses;
    if (error) sums.failed[group] += uses;
  }
  return sums;
}

/** The sum of a column over the ops that `counts` takes. @param {Rows} some @param {ColumnName} column @param {(op: Op) => boolean} counts */
export function sumOf({ table, rows }, column, counts) {
  const [values, wanted] = [table[column], table.ops.map(counts)];
  let sum = 0;
  for (const row of rows) if (wanted[table.op[row]]) sum += values[row] * weight(table, row);
  return sum;
}

/** @param {Trace} trace @param {Kind} [only] */
export function fileTotals(trace, only) {
  const table = tableOf(trace.calls, "files");
  return totals(table, trace.files.length, (row) => table.place[row], only);
}

/** The groups in which anything happened. @param {Totals} sums */
export const activeGroups = (sums) => d3.range(sums.uses.length).filter((at) => sums.uses[at] > 0);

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

/**
 * The selected part of the trace's busy stretches. A long trace's are joined across gaps, whose sum
 * is their `wait`; a range that ends inside such a stretch makes the figure inexact.
 * @param {Trace} trace
 */
export function busyTime(trace) {
  const { rows, start, duration, wait } = trace.busy;
  const [from, to] = shownSpan(trace);
  let [busy, exact] = [0, true];
  for (let row = 0; row < rows; row++) {
    const inside = Math.min(start[row] + duration[row], to) - Math.max(start[row], from);
    if (inside <= 0) continue;
    busy += inside - wait[row] * (inside / duration[row]);
    exact &&= inside === duration[row] || wait[row] === 0;
  }
  return { busy, exact };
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
