// Unpacking the data that ../../src/page embeds.

import { shortNames } from "./format.js";

/** @param {string} base64 @returns {Promise<Payload>} */
export async function unpack(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const cursor = { bytes, at: bytes.indexOf(10) + 1 };
  /** @type {Payload} */
  const payload = JSON.parse(new TextDecoder().decode(bytes.subarray(0, cursor.at)));
  const names = shortNames(payload.traces.map((trace) => trace.label));
  payload.traces.forEach((trace, number) => {
    const ops = [trace.callOps, trace.requestOps, trace.requestOps, [], []];
    const layers = trace.layers.map((tables, at) => {
      const shared = { ops: ops[at], ordinal: trace.ordinal };
      return Object.fromEntries(tables.map((stored) => [stored.name, readTable(cursor, stored, shared)]));
    });
    [trace.calls, trace.requests, trace.shares, trace.traffic] = layers;
    trace.busy = layers[4].samples;
    for (const table of Object.values(trace.calls))
      table.time = table.duration.map((duration, row) => duration - table.wait[row]);
    trace.name = names[number];
  });
  return payload;
}

/** @param {{bytes: Uint8Array, at: number}} cursor @param {number} rows */
function readColumn(cursor, rows) {
  const values = new Float64Array(rows);
  const { bytes } = cursor;
  let { at } = cursor;
  for (let row = 0; row < rows; row++) {
    let value = 0;
    let scale = 1;
    for (; bytes[at] >= 128; scale *= 128) value += (bytes[at++] - 128) * scale;
    values[row] = value + bytes[at++] * scale;
  }
  cursor.at = at;
  return values;
}

/**
 * @param {{bytes: Uint8Array, at: number}} cursor @param {Stored} stored
 * @param {Pick<Table, "ops" | "ordinal">} shared @returns {Table}
 */
function readTable(cursor, { rows, width, unit, columns }, shared) {
  const read = Object.fromEntries(columns.map((name) => [name, readColumn(cursor, rows)]));
  const zeros = new Float64Array(rows);
  const {
    place = zeros,
    actor = zeros,
    op = zeros,
    bytes = zeros,
    duration = zeros,
    wait = zeros,
    flushing = zeros,
    seeks = zeros,
    load = zeros,
  } = read;
  const [start, last, end, count, low, high] = ["start", "last", "end", "count", "low", "high"].map(
    (name) => read[name] ?? new Float64Array(rows),
  );
  for (let row = 0, before = 0; row < rows; row++) {
    start[row] = before += start[row] * unit;
    last[row] = start[row] + last[row] * unit;
    count[row] += 1;
    end[row] = last[row] + Math.max(end[row] * unit, duration[row] / count[row]);
    low[row] -= 1;
    high[row] = low[row] < 0 ? 0 : low[row] + (count[row] === 1 ? bytes[row] : high[row]);
  }
  return {
    rows,
    width,
    ...shared,
    start,
    last,
    end,
    place,
    actor,
    op,
    count,
    bytes,
    duration,
    time: duration,
    wait,
    flushing,
    seeks,
    load,
    low,
    high,
  };
}

/** The table that serves a view: its bins, or else every sample. @param {Layer} layer @param {string} name */
export const tableOf = (layer, name) => layer[name] ?? layer.samples;

/** @param {Layer} layer */
export const isBinned = (layer) => Object.keys(layer).length > 1;

/** @param {Trace} trace */
export const hasCalls = (trace) => trace.callOps.length > 0;

/** @param {Trace} trace */
export const hasFaults = (trace) => trace.callOps.some((op) => op.kind === "fault");

/** Whether no device has a completion, so that the requests are counted as they were issued. @param {Trace} trace */
export const hasOnlyIssued = (trace) => trace.onlyIssued.every(Boolean);

/** The calls of a trace, or the requests of one that has none. @param {Trace} trace */
export const mainLayer = (trace) => (hasCalls(trace) || !trace.devices.length ? trace.calls : trace.requests);

/** @param {Table} table @param {number} row */
export const opOf = (table, row) => table.ops[table.op[row]];

/** @param {Table} table @param {(row: number) => boolean} wanted @returns {Rows} */
export function rowsWhere(table, wanted) {
  const rows = [];
  for (let row = 0; row < table.rows; row++) if (wanted(row)) rows.push(row);
  return { table, rows };
}

/**
 * Whether a device's requests count in a sum over `devices`. One that is stacked on another of them
 * passes the same I/O down, so only the lower one counts.
 * @param {Trace} trace @param {number} device @param {number[]} [devices] all, unless given
 */
export const isLowest = (trace, device, devices) =>
  !trace.beneath[device].some((lower) => !devices || devices.includes(lower));

/** The rows that a trace's totals add up: its calls, or the requests of its lowest devices. @param {Trace} trace */
export function mainRows(trace) {
  const layer = mainLayer(trace);
  const table = tableOf(layer, "timeline");
  return rowsWhere(table, (row) => layer === trace.calls || isLowest(trace, table.place[row]));
}

/** @type {Record<Kind, string>} */
export const KINDS = {
  read: "Reads",
  write: "Writes",
  sync: "Syncs",
  fault: "Page faults",
  flush: "Flushes",
  discard: "Discards",
  other: "Other",
};

/** A series for each kind that the rows have. @param {Rows} some @returns {Series[]} */
export function byKind({ table, rows }) {
  const groups = d3.group(rows, (row) => String(opOf(table, row).kind));
  const series = Object.entries(KINDS).map(([kind, label]) => ({
    table,
    rows: groups.get(kind) ?? [],
    label,
    colour: kind,
  }));
  return series.filter((one) => one.rows.length > 0);
}
