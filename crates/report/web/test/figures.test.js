// Each figure that two commands share is equal in both. tests/report/figures.rs puts their output in
// the working directory. The report's figures come from its own scripts, before they are rounded.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { test } from "node:test";
import * as d3 from "d3";
import { address } from "../src/address.js";
import { hasCalls, unpack } from "../src/data.js";
import { deviceFigures, existingFiles, mainTotals, processFigures } from "../src/figures.js";
import { readRange, shownSpan, state } from "../src/state.js";
import { activeGroups, busyTime, fileTotals } from "../src/sums.js";

Object.assign(globalThis, { d3 });

/** @typedef {Record<string, any>} Json */
/** Figures by name. Times are in seconds. @typedef {Map<string, number>} Figures */

/** @param {string} path @returns {any} */
const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));

/** Whether every command spells a path alike. The others count in the totals. @param {string} path */
const isPlain = (path) => /^\/[ -[\]-~]*$/.test(path);

/** Gathers figures; those of one name are added up. */
function gather() {
  /** @type {Figures} */
  const figures = new Map();
  /** @param {string} subject @param {Record<string, number | null | undefined>} values */
  const add = (subject, values) => {
    for (const [name, value] of Object.entries(values)) {
      const key = `${subject}: ${name}`;
      if (value) figures.set(key, (figures.get(key) ?? 0) + value);
      kinds.add(kindOf(key));
    }
  };
  /** The kinds of figure that the view has, such as `file: reads`. @type {Set<string>} */
  const kinds = new Set();
  return { figures, kinds, add, slack: /** @type {Figures} */ (new Map()) };
}

/** @param {string} key */
const kindOf = (key) => `${key.split(/[ :]/)[0]}: ${key.split(": ").at(-1)}`;

/** @param {Json} stats */
function ofStats(stats) {
  const view = gather();
  const { totals } = stats;
  view.add("run", { length: stats.duration_s, busy: stats.storage_busy_s });
  view.add("total", {
    calls: totals.calls,
    errors: totals.errors,
    syncs: totals.syncs,
    read: totals.bytes_read,
    written: totals.bytes_written,
    time: totals.time_s,
    faults: totals.faults.count,
    files: totals.files,
    fetched: totals.bytes_fetched,
  });
  for (const { name, storage } of stats.calls)
    if (stats.has_durations) view.add(`call ${name}`, { count: storage.count, errors: storage.errors });
  for (const file of stats.files.filter(isStored)) {
    const { reads, writes, syncs, bytes_read: read, bytes_written: written, time_s: time } = file;
    view.add(`file ${file.path}`, { reads, writes, syncs, read, written, time, faults: file.faults?.count });
  }
  for (const device of stats.devices) {
    const subject = `device ${device.name ?? device.device}`;
    for (const op of device.ops) {
      const [count, bytes] = device.has_completions
        ? [op.count, op.bytes]
        : [op.unfinished, op.unfinished_bytes];
      view.add(subject, requestCounts(op.op, count, bytes));
    }
    const { unfinished, seeks, q2c_mean_s: q2c, d2c_mean_s: d2c } = device;
    view.add(subject, { unfinished, seeks, q2c, d2c, depth: device.depth?.mean });
    if (device.has_completions) view.add(subject, { iops: device.iops, throughput: device.bytes_per_s });
    for (const { pid, name, reads, writes, flushes, bytes_read, bytes_written, d2c_s } of device.processes) {
      const figures = { reads, writes, flushes, read: bytes_read, written: bytes_written, d2c: d2c_s?.mean };
      view.add(`process ${name ?? "(unknown)"} ${pid} on ${subject}`, figures);
    }
  }
  return view;
}

/** @param {Json} file */
const isStored = ({ path, kind }) =>
  isPlain(path) && ["file", "folder", "link", "block-device"].includes(kind);

/** @param {string} op @param {number} count @param {number} bytes */
function requestCounts(op, count, bytes) {
  /** @type {Record<string, Record<string, number>>} */
  const byOp = {
    read: { reads: count, read: bytes },
    write: { writes: count, written: bytes },
    flush: { flushes: count },
    discard: { discards: count },
  };
  return byOp[op] ?? {};
}

/** The rows of `latency` and `compare`. @param {Json[]} rows @param {Json} stats */
function ofRows(rows, stats) {
  const view = gather();
  const devices = stats.devices.map((/** @type {Json} */ device) => device.name ?? device.device);
  for (const { op, path, count, errors, bytes, time_s, p50_us, p99_us, max_us } of rows) {
    const isDevice = devices.includes(path);
    if (isDevice) view.add(`device ${path}`, requestCounts(op, count, bytes));
    else if (!isPlain(path)) continue;
    view.add(`row ${op} ${path}`, { count, errors, bytes, time_s, p50_us, p99_us, max_us });
    /** @param {string[]} ops @param {number} value */
    const only = (ops, value) => (ops.includes(op) && !isDevice ? value : 0);
    view.add(`file ${path}`, {
      reads: only(["read"], count - errors),
      writes: only(["write"], count - errors),
      syncs: only(["fsync", "fdatasync", "sync"], count - errors),
      read: only(["read"], bytes),
      written: only(["write"], bytes),
      faults: only(["fault"], count),
    });
  }
  return view;
}

/** @param {Json} compare @param {Json} stats */
function ofCompare(compare, stats) {
  const view = ofRows(
    compare.files.map((/** @type {Json} */ { op, path, b }) => ({ op, path, ...b })),
    stats,
  );
  const totals = Object.fromEntries(compare.totals.map((/** @type {Json} */ { name, b }) => [name, b]));
  const { calls, errors, syncs, read, written } = totals;
  view.add("run", { length: compare.b.duration_s });
  view.add("total", {
    calls,
    errors,
    syncs,
    read,
    written,
    time: totals["time in calls"],
    faults: totals["page faults"],
  });
  if (calls) assert.equal(compare.b.total.count, calls);
  return view;
}

/** @param {string} name @param {Record<string, string>} choices as in the page's URL */
async function ofPage(name, choices = {}) {
  const data = /<script id="data"[^>]*>([^<]*)/.exec(readFileSync(`${name}.html`, "utf8"))?.[1] ?? "";
  const [trace] = (await unpack(data)).traces;
  Object.assign(state, { whole: trace.span, ordinal: trace.ordinal });
  address.choices = new URLSearchParams(choices);
  readRange();
  const view = gather();
  const [from, to] = shownSpan(trace);
  if (!trace.ordinal) view.add("run", { length: (to - from) / 1e9 });
  // The axis of a run that takes no time is still a nanosecond long.
  if (to - from === 1) view.slack.set("run: length", 1e-9);
  if (hasCalls(trace) || !trace.devices.length) addCalls(view, trace);
  trace.devices.forEach((label, device) => {
    const subject = `device ${label.replace(/ \(.*\)$/, "")}`;
    const all = deviceFigures(trace, device);
    const { reads, writes, read, written, flushes, discards, unfinished, seeks, depth } = all;
    view.add(subject, { reads, writes, read, written, flushes, discards, unfinished, seeks, depth });
    view.add(subject, { q2c: all.latency / 1e9, d2c: all.atDevice / 1e9 });
    if (!trace.onlyIssued[device]) view.add(subject, { iops: all.iops, throughput: all.throughput });
    for (const { name, pid, reads, writes, flushes, read, written, atDevice } of processFigures(
      trace,
      device,
    ))
      view.add(`process ${name} ${pid} on ${subject}`, {
        reads,
        writes,
        flushes,
        read,
        written,
        d2c: atDevice / 1e9,
      });
  });
  return view;
}

/** @param {ReturnType<typeof gather>} view @param {Trace} trace */
function addCalls(view, trace) {
  const total = mainTotals(trace, 2, (op) => (op.kind === "fault" ? 1 : 0));
  const [all, reads, writes] = [fileTotals(trace), fileTotals(trace, "read"), fileTotals(trace, "write")];
  const exists = existingFiles(trace, all);
  const files = activeGroups(all).filter((file) => exists[file]);
  assert.equal(d3.sum(all.calls), total.calls[0]);
  const { busy, exact } = busyTime(trace);
  view.add("run", { busy: busy / 1e9 });
  // Where the page says "About", each end of the range is in a stretch that was joined across gaps.
  if (!exact) view.slack.set("run: busy", (2 * (d3.max(trace.busy.wait) ?? 0)) / 1e9);
  if (!trace.devices.length) view.add("total", { fetched: d3.sum(total.fetched) });
  view.add("total", {
    calls: total.calls[0],
    errors: total.failed[0],
    syncs: total.syncs[0],
    read: total.read[0],
    written: total.written[0],
    time: total.time[0] / 1e9,
    faults: total.faults[1],
    files: d3.sum(exists),
  });
  const names = [...new Set(trace.callOps.map((op) => op.name))];
  const byName = mainTotals(trace, names.length, (op) => names.indexOf(op.name));
  names.forEach((name, at) =>
    view.add(`call ${name}`, { count: byName.calls[at], errors: byName.failed[at] }),
  );
  for (const file of files.filter((file) => isPlain(trace.files[file]))) {
    view.add(`file ${trace.files[file]}`, {
      reads: reads.uses[file],
      writes: writes.uses[file],
      syncs: all.syncs[file],
      read: all.read[file],
      written: all.written[file],
      time: all.time[file] / 1e9,
      faults: all.faults[file],
    });
  }
}

/** Checks every two views on the kinds of figure that both have. @param {Record<string, ReturnType<typeof gather>>} views */
function assertAgreement(views) {
  const differences = d3.cross(
    Object.entries(views),
    Object.entries(views),
    ([name, one], [otherName, other]) => {
      if (name >= otherName) return [];
      const keys = [...new Set([...one.figures.keys(), ...other.figures.keys()])];
      const shared = keys.filter((key) => one.kinds.has(kindOf(key)) && other.kinds.has(kindOf(key)));
      return shared.flatMap((key) => {
        const [a, b] = [one.figures.get(key) ?? 0, other.figures.get(key) ?? 0];
        // Seconds are floating-point numbers.
        const slack = 1e-11 * Math.max(a, b) + (one.slack.get(key) ?? 0) + (other.slack.get(key) ?? 0);
        return Math.abs(a - b) <= slack ? [] : [`${key}: ${a} in ${name}, ${b} in ${otherName}`];
      });
    },
  );
  assert.deepEqual(differences.flat().slice(0, 12), []);
}

/** @param {string} name */
async function viewsOf(name) {
  const stats = readJson(`${name}.stats`);
  const views = {
    stats: ofStats(stats),
    compare: ofCompare(readJson(`${name}.compare`), stats),
    report: await ofPage(name),
  };
  // Each command has its own name for a row of removed files, but the report has that of stats.
  if (stats.files.some((/** @type {Json} */ file) => file.paths)) {
    for (const kind of views.compare.kinds) if (kind.startsWith("file")) views.compare.kinds.delete(kind);
    return views;
  }
  if (!existsSync(`${name}.latency`)) return views;
  const intervals = readFileSync(`${name}.latency`, "utf8").split("\n").filter(Boolean);
  const rows = intervals.flatMap((line) => JSON.parse(line).rows).filter((row) => row.storage);
  return { ...views, latency: ofRows(rows, stats) };
}

for (const { trace, number, window } of readJson("traces.json")) {
  test(`the views agree on ${trace}`, async () => {
    const views = await viewsOf(`${number}-whole`);
    assertAgreement(views);
  });
  if (!window) continue;
  test(`the views agree on a window of ${trace}`, async () => {
    const selected = await ofPage(`${number}-whole`, { from: window[0], to: window[1] });
    assertAgreement({ ...(await viewsOf(`${number}-window`)), "a selected range": selected });
  });
}
