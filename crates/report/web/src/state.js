// What all views share: the selected time range, the plots' zoom, and the way to a file.

import { address, choose, chosen } from "./address.js";

/** The choices whose names start with this are the zoom of an axis of the present view. */
export const ZOOM = "zoom.";

export const state = {
  /** The page's time axis. @type {Span} */
  whole: [0, 1],
  /** Whether that axis counts calls, because no trace has times. */
  ordinal: false,
  /** @type {Span | null} */
  range: null,
  /** The plot under the reader's hand, which the next drawing must not move. @type {HTMLElement | null} */
  held: null,
};

/** Takes the range from the address. One that makes no sense selects everything. */
export function readRange() {
  const scale = state.ordinal ? 1 : 1e9;
  const [from, to] = ["from", "to"].map((name, at) =>
    chosen(name) ? Math.round(Number(chosen(name)) * scale) : state.whole[at],
  );
  state.range = clampedRange([from, to]);
}

/** The part of a range that is on the time axis; null if that is all of the axis or none. @param {Span} range @returns {Span | null} */
export function clampedRange(range) {
  const [first, last] = state.whole;
  const [from, to] = [Math.max(range[0], first), Math.min(range[1], last)];
  return from < to && (from > first || to < last) ? [from, to] : null;
}

/** @param {Span | null} range @returns {import("./address.js").Choices} */
export function rangeChoices(range) {
  const [from, to] = [0, 1].map((at) => {
    if (!range || range[at] === state.whole[at]) return null;
    return state.ordinal ? String(range[at]) : (range[at] / 1e9).toFixed(9).replace(/\.?0+$/, "");
  });
  return { from, to };
}

/** The changes that take every zoom out. @returns {import("./address.js").Choices} */
export function withoutZoom() {
  const names = [...address.choices.keys()].filter((name) => name.startsWith(ZOOM));
  return Object.fromEntries(names.map((name) => [name, null]));
}

/** Selects a time range, or everything, and shows all of the other axes. @param {Span | null} range */
export const selectRange = (range) => choose({ ...withoutZoom(), ...rangeChoices(range) });

/** From the first start to the last finish. @param {Trace[]} traces @returns {Span} */
export function wholeSpan(traces) {
  return [
    Math.min(...traces.map((trace) => trace.span[0])),
    Math.max(...traces.map((trace) => trace.span[1])),
  ];
}

/** The selected range, unless this is a trace without times among traces with them. @param {{ordinal: boolean}} of */
export const rangeOf = (of) => (of.ordinal === state.ordinal ? state.range : null);

/** The part of a trace that is selected; it is empty if the trace ends first. @param {Trace} trace @returns {Span} */
export function shownSpan(trace) {
  const [from, to] = rangeOf(trace) ?? trace.span;
  const start = Math.max(from, trace.span[0]);
  return [start, Math.max(start, Math.min(to, trace.span[1]))];
}

/** The share of a row that starts in the selected range. @param {Table} table @param {number} row */
export function weight(table, row) {
  const range = rangeOf(table);
  if (!range) return 1;
  const from = range[0];
  // A call without a duration can start at the very end of the trace.
  const to = range[1] === state.whole[1] ? Infinity : range[1];
  const start = table.start[row];
  const last = table.last[row];
  if (start >= to || last < from) return 0;
  return last === start ? 1 : (Math.min(last, to) - Math.max(start, from)) / (last - start);
}

/**
 * Goes to a file's details, and takes out the choices that would hide it.
 * @param {string} path @param {import("./address.js").Choices} [others]
 */
export function showFile(path, others) {
  choose({ ...withoutZoom(), view: "files", file: path, filter: null, calls: null, ...others });
}
