// The table of files, above the details of the chosen one.

import { chooser, element, patternBox, remark } from "../dom.js";
import { count, counted, size } from "../format.js";
import { state } from "../state.js";
import { activeGroups, fileTotals } from "../sums.js";
import { DataTable, pathColumn, sumColumn, timeColumn } from "../table.js";
import { FileDetail } from "./file-detail.js";

/** @type {Record<string, Kind | undefined>} */
const FILE_MODES = { "All calls": undefined, Reads: "read", Writes: "write", "Page faults": "fault" };

/** @param {Trace} trace @returns {View} */
export function filesView(trace) {
  let [mode, pattern] = ["All calls", /(?:)/];
  const detail = new FileDetail(trace);
  const table = new DataTable("Files", { lines: 7, sortBy: "Time", follows: true, choose: showDetail });
  const modes = Object.keys(FILE_MODES).filter(
    (name) => name !== "Page faults" || trace.callOps.some((op) => op.kind === "fault"),
  );
  const toolbar = element(
    "div",
    { class: "toolbar" },
    chooser("Which calls", modes, (chosen) => {
      mode = chosen;
      refresh();
    }),
    patternBox("Filter files", (typed) => {
      pattern = typed;
      refresh();
    }),
    trace.filesBinned && remark("There are so many files that the later ones are binned by folder."),
  );

  /** @param {number} file */
  function showDetail(file) {
    detail.choose(file, FILE_MODES[mode]);
    detail.refresh();
  }

  function refresh() {
    const wanted = state.file;
    state.file = null;
    const sums = fileTotals(trace, FILE_MODES[mode]);
    const files = activeGroups(sums).filter((file) => pattern.test(trace.files[file]));
    const name = { ...pathColumn((file) => trace.files[file]), total: () => counted(files.length, "file") };
    table.show(
      [name, ...fileColumns(sums, FILE_MODES[mode]), timeColumn(sums.time, d3.sum(sums.time))],
      files,
    );
    // A range in which the chosen file is idle must not take its diagram away in mid-zoom.
    const stays =
      table.selected >= 0 &&
      pattern.test(trace.files[table.selected]) &&
      (state.range || files.includes(table.selected));
    const chosen = wanted ?? (stays ? table.selected : table.rows[0]);
    detail.root.hidden = chosen === undefined;
    if (chosen === undefined) return;
    if (chosen !== table.selected) table.select(chosen);
    showDetail(chosen);
  }

  return {
    root: element(
      "div",
      { class: "view" },
      element("section", { class: "card" }, toolbar, table.root),
      detail.root,
    ),
    refresh,
  };
}

/** @param {import("../sums.js").Totals} sums @param {Kind} [only] @returns {import("../table.js").Column[]} */
export function fileColumns(sums, only) {
  const calls = sumColumn(only === "fault" ? "Faults" : "Calls", sums.calls, count);
  if (!only) {
    const moved = [sumColumn("Read", sums.read, size), sumColumn("Written", sums.written, size)];
    return [calls, ...moved, sumColumn("Syncs", sums.syncs, count), sumColumn("Failed", sums.failed, count)];
  }
  return [
    calls,
    { ...sumColumn("Extent", sums.high, size), hint: "The highest offset plus size" },
    sumColumn("Bytes", sums.bytes, size),
    { label: "Mean size", value: (file) => sums.bytes[file] / sums.calls[file], show: size, width: 100 },
  ];
}
