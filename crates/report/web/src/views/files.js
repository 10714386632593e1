// The table of files, above the details of the chosen one.

import { choose, chosen, remember } from "../address.js";
import { chooser, filterBox } from "../controls.js";
import { hasFaults } from "../data.js";
import { element, remark } from "../dom.js";
import { existingFiles } from "../figures.js";
import { count, counted, size } from "../format.js";
import { rangeOf, withoutZoom } from "../state.js";
import { activeGroups, fileTotals } from "../sums.js";
import { DataTable, pathColumn, sumColumn, timeColumn } from "../table.js";
import { FileDetail } from "./file-detail.js";

/** @type {[Kind | "all", string][]} */
const FILE_MODES = [
  ["all", "All calls"],
  ["read", "Reads"],
  ["write", "Writes"],
  ["fault", "Page faults"],
];

/** @param {Trace} trace @returns {View} */
export function filesView(trace) {
  const detail = new FileDetail(trace);
  const table = new DataTable("Files", {
    lines: 7,
    sortBy: "Time",
    follows: true,
    choose: (file, gesture) => choose({ ...withoutZoom(), file: trace.files[file] }, gesture),
  });
  const modes = chooser(
    "Which calls",
    "calls",
    FILE_MODES.filter(([mode]) => mode !== "fault" || hasFaults(trace)),
  );
  const filter = filterBox("Filter files", "filter", trace.files);
  const binned =
    trace.filesBinned && remark("There are so many files that the later ones are binned by directory.");
  const toolbar = element("div", { class: "toolbar" }, modes.root, filter.root, binned);

  /** @param {number[]} rows @param {Float64Array} exists */
  function tally(rows, exists) {
    const others = rows.filter((row) => !exists[row]).length;
    const files = d3.sum(rows, (row) => exists[row]);
    return counted(files, "file") + (others ? ` and ${counted(others, "other path")}` : "");
  }

  function refresh() {
    const [mode, pattern] = [modes.read(), filter.read()];
    const only = mode === "all" ? undefined : mode;
    const sums = fileTotals(trace, only);
    const files = activeGroups(sums).filter((file) => pattern.test(trace.files[file]));
    const name = {
      ...pathColumn((file) => trace.files[file]),
      total: () => tally(files, existingFiles(trace, sums)),
    };
    table.show([name, ...fileColumns(trace, sums, only), timeColumn(sums.time, d3.sum(sums.time))], files);
    const wanted = trace.files.indexOf(chosen("file") ?? "");
    // A range in which the chosen file is idle must not take its diagram away in mid-zoom.
    const stays =
      wanted >= 0 && pattern.test(trace.files[wanted]) && (rangeOf(trace) || files.includes(wanted));
    const file = stays ? wanted : table.rows[0];
    detail.root.hidden = file === undefined;
    if (file === undefined) return;
    if (!stays) remember({ ...(wanted < 0 ? {} : withoutZoom()), file: trace.files[file] });
    if (file !== table.selected || !table.root.scrollTop) table.select(file);
    detail.choose(file, only);
    detail.refresh();
  }

  const upper = element("section", { class: "card" }, toolbar, table.root);
  return { root: element("div", { class: "view" }, upper, detail.root), refresh };
}

/** @param {Trace} trace @param {import("../sums.js").Totals} sums @param {Kind} [only] @returns {import("../table.js").Column[]} */
export function fileColumns(trace, sums, only) {
  if (!only) {
    return [
      { ...sumColumn("Calls", sums.calls, count), hint: "A copy counts once, for its target" },
      sumColumn("Read", sums.read, size),
      sumColumn("Written", sums.written, size),
      sumColumn("Syncs", sums.syncs, count, 76),
      sumColumn("Failed", sums.failed, count, 76),
      ...(hasFaults(trace)
        ? [{ ...sumColumn("Faults", sums.faults, count, 80), hint: "Page faults on mappings" }]
        : []),
    ];
  }
  const bytes = only === "fault" ? sums.faulted : sums.bytes;
  const uses = only === "fault" ? ["Faults", "Calls"] : ["Calls", "Faults"];
  return [
    { ...sumColumn(uses[0], sums.uses, count), sortsAs: uses },
    { ...sumColumn("Extent", sums.high, size), hint: "The highest offset plus size" },
    {
      ...sumColumn("Bytes", bytes, size),
      sortsAs: only === "write" ? ["Written", "Read"] : ["Read", "Written"],
    },
    { label: "Mean size", value: (file) => bytes[file] / sums.uses[file], show: size, width: 100 },
  ];
}
