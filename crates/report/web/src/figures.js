// The figures that `stats` prints too, for the selected range. Nothing here touches the document, so
// that a test can compare them with those of the other commands.

import { isLowest, mainLayer, opOf, rowsWhere, tableOf } from "./data.js";
import { rangeOf, shownSpan, weight } from "./state.js";
import { sumOf, totals } from "./sums.js";

/** @param {Op} op */
export const movesData = (op) => op.kind === "read" || op.kind === "write";
/** A read or write that counts as a request of its device. @param {Op} op */
export const isTransfer = (op) => op.counted && movesData(op);
/** A read or write that counts in a device's latency. @param {Op} op */
export const isTimedTransfer = (op) => op.timed && movesData(op);
/** @param {Kind} kind @returns {(op: Op) => boolean} */
const countedAs = (kind) => (op) => op.counted && op.kind === kind;

/** The totals of a trace's calls, or of its lowest devices' requests, by group. @param {Trace} trace @param {number} groups @param {(op: Op) => number} groupOf */
export function mainTotals(trace, groups, groupOf) {
  const layer = mainLayer(trace);
  const table = tableOf(layer, "timeline");
  const numbers = table.ops.map(groupOf);
  /** @param {number} row */
  const adds = (row) =>
    layer === trace.calls || (opOf(table, row).counted && isLowest(trace, table.place[row]));
  return totals(table, groups, (row) => (adds(row) ? numbers[table.op[row]] : -1));
}

/** For each place in a trace's files, the number of files that it stands for, if it was used in the range. @param {Trace} trace @param {import("./sums.js").Totals} sums */
export function existingFiles(trace, sums) {
  const exists = sums.uses.map((uses, file) => Number(uses > 0 && sums.found[file] > 0));
  for (const [place, count] of trace.fileCounts) exists[place] *= count;
  return exists;
}

/** The bytes of one kind at the lowest devices. @param {Trace} trace @param {Kind} kind */
export function bytesAtDevices(trace, kind) {
  const table = tableOf(trace.requests, "timeline");
  return sumOf(
    rowsWhere(table, (row) => isLowest(trace, table.place[row])),
    "bytes",
    countedAs(kind),
  );
}

/** A device's rows in the selected range. @param {Layer} layer @param {number} device */
function selectedRows(layer, device) {
  const table = tableOf(layer, "timeline");
  return rowsWhere(table, (row) => table.place[row] === device && weight(table, row) > 0);
}

/** @param {Rows} requests */
function requestFigures(requests) {
  /** @param {ColumnName} column @param {(op: Op) => boolean} counts */
  const mean = (column, counts) => sumOf(requests, column, counts) / sumOf(requests, "count", counts);
  /** @param {Op} op */
  const wasServed = (op) => isTimedTransfer(op) && op.issued;
  const [reads, writes] = [
    sumOf(requests, "count", countedAs("read")),
    sumOf(requests, "count", countedAs("write")),
  ];
  return {
    reads,
    writes,
    requests: reads + writes,
    read: sumOf(requests, "bytes", countedAs("read")),
    written: sumOf(requests, "bytes", countedAs("write")),
    flushes: sumOf(requests, "count", countedAs("flush")),
    discards: sumOf(requests, "count", countedAs("discard")),
    unfinished: sumOf(requests, "count", (op) => !op.completed),
    seeks: sumOf(requests, "seeks", () => true),
    latency: mean("duration", isTimedTransfer),
    inQueue: mean("wait", wasServed),
    atDevice: mean("duration", wasServed) - mean("wait", wasServed) - mean("flushing", wasServed),
    depth: mean("load", (op) => op.hasDepth),
  };
}

/** @param {Trace} trace @param {number} device */
export function deviceFigures(trace, device) {
  const figures = requestFigures(selectedRows(trace.requests, device));
  const [from, to] = shownSpan(trace);
  const seconds = (rangeOf(trace) ? (to - from) / 1e9 : trace.deviceSeconds[device]) || NaN;
  return {
    ...figures,
    iops: figures.requests / seconds,
    throughput: (figures.read + figures.written) / seconds,
  };
}

/** The figures of each process on a device. The bytes of a merged request go to those who queued them. @param {Trace} trace @param {number} device */
export function processFigures(trace, device) {
  const [requests, shares] = [trace.requests, trace.shares].map((layer) => {
    const { table, rows } = selectedRows(layer, device);
    return { table, byActor: d3.group(rows, (row) => table.actor[row]) };
  });
  return [...new Set([...requests.byActor.keys(), ...shares.byActor.keys()])].map((actor) => {
    const [own, shared] = [requests, shares].map(({ table, byActor }) => ({
      table,
      rows: byActor.get(actor) ?? [],
    }));
    /** @param {Kind} kind */
    const bytes = (kind) =>
      sumOf(own, "bytes", (op) => countedAs(kind)(op) && !op.shared) +
      sumOf(shared, "bytes", countedAs(kind));
    const [name, pid] = trace.programs[actor];
    return { ...requestFigures(own), read: bytes("read"), written: bytes("write"), name, pid };
  });
}
