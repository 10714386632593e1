// What all views share: the selected time range, and where the reader is.

export const state = {
  /** @type {Span | null} */
  range: null,
  /** A file that the view of files should show next. @type {number | null} */
  file: null,
  /** Set by the page's frame. */
  redraw: () => {},
};

let redrawPending = false;

/** Selects a time range, or everything. A burst of changes draws once. @param {Span | null} range */
export function selectRange(range) {
  state.range = range;
  if (redrawPending) return;
  redrawPending = true;
  requestAnimationFrame(() => {
    redrawPending = false;
    state.redraw();
  });
}

/** From the first start to the last finish. @param {Trace[]} traces @returns {Span} */
export function wholeSpan(traces) {
  return [
    Math.min(...traces.map((trace) => trace.span[0])),
    Math.max(...traces.map((trace) => trace.span[1])),
  ];
}

/** @param {Trace} trace */
export const shownSpan = (trace) => state.range ?? trace.span;

/** The share of a row that starts in the selected range. @param {Table} table @param {number} row */
export function weight(table, row) {
  if (!state.range) return 1;
  const from = state.range[0];
  const to = state.range[1];
  const start = table.start[row];
  const last = table.last[row];
  if (start >= to || last < from) return 0;
  return last === start ? 1 : (Math.min(last, to) - Math.max(start, from)) / (last - start);
}

/** @param {number} file */
export function showFile(file) {
  state.file = file;
  location.hash = "files";
}
