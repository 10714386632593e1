// One file: its pattern diagram, calls, histograms and statistics.

import { choose } from "../address.js";
import { byKind, isBinned, opOf, rowsWhere, tableOf } from "../data.js";
import { button, element, figures, fill, remark } from "../dom.js";
import { amount, count, counted, moment, opName, size, threadName, time } from "../format.js";
import { histogramPlot } from "../histogram.js";
import { patternPlot } from "../scatter.js";
import { selectRange, state, weight } from "../state.js";
import { meanDuration, meanSize, moments } from "../sums.js";
import { DataTable } from "../table.js";

/** @param {Table} table @param {number} row */
const speedOf = (table, row) => (meanSize(table, row) * 1e9) / (meanDuration(table, row) || NaN);

export class FileDetail {
  /** @param {Trace} trace */
  constructor(trace) {
    this.trace = trace;
    this.file = -1;
    /** @type {Kind | undefined} */
    this.only = undefined;
    /** @type {Record<"pattern" | "shapes", Series[]>} */
    this.series = { pattern: [], shapes: [] };
    /** @type {Rows} */
    this.samples = { table: trace.calls.samples, rows: [] };
    this.calls = new DataTable("Calls", {
      lines: 12,
      sortBy: "Start",
      rising: true,
      follows: true,
      choose: (row) => this.reveal(row),
    });
    this.diagram = patternPlot("Pattern: offset against time", 290, [trace], {
      series: () => this.series.pattern,
      samples: () => [this.samples],
      tell: (table, row) => callLines(trace, table, row),
      picked: () => (this.calls.selected < 0 ? null : [this.samples.table, this.calls.selected]),
      pick: (row) => {
        this.calls.select(row);
        this.diagram.refresh();
      },
    });
    const shapes = () => this.series.shapes;
    const histograms = [
      histogramPlot("Size", "bytes", meanSize, shapes),
      histogramPlot("Duration", "time", meanDuration, shapes),
      histogramPlot("Speed", "rate", speedOf, shapes),
    ];
    this.plots = [this.diagram, ...histograms];
    this.heading = element("h2", { class: "name" });
    this.note = remark();
    this.statistics = histograms.map(() => element("div"));
    const upper = element(
      "div",
      { class: "columns wide-left" },
      this.diagram.root,
      element("div", {}, this.calls.root, this.note),
    );
    const lower = element(
      "div",
      { class: "columns three" },
      ...histograms.map((plot, at) => element("div", {}, plot.root, this.statistics[at])),
    );
    this.root = element(
      "section",
      { class: "card", "aria-label": "Details of the file" },
      element(
        "div",
        { class: "headline" },
        this.heading,
        button("Zoom to its calls", () => this.fit()),
      ),
      upper,
      lower,
    );
  }

  /** @param {number} file @param {Kind | undefined} only */
  choose(file, only) {
    if (file === this.file && only === this.only) return;
    [this.file, this.only] = [file, only];
    this.samples = this.rowsOf(this.trace.calls.samples);
    this.series = { pattern: this.seriesOf("pattern"), shapes: this.seriesOf("shapes") };
    this.calls.selected = -1;
    this.calls.root.scrollTop = 0;
    this.heading.textContent = this.trace.files[file];
    for (const plot of this.plots) plot.subject = this.trace.files[file];
  }

  /** @param {Table} table */
  rowsOf(table) {
    return rowsWhere(
      table,
      (row) =>
        table.place[row] === this.file &&
        !opOf(table, row).replaced &&
        (!this.only || opOf(table, row).kind === this.only),
    );
  }

  /** A series of a single bin is stored only in the table of files. @param {string} name */
  seriesOf(name) {
    const own = this.rowsOf(tableOf(this.trace.calls, name));
    if (!isBinned(this.trace.calls)) return byKind(own);
    const stored = new Set(own.rows.map((row) => own.table.op[row]));
    const { table, rows } = this.rowsOf(this.trace.calls.files);
    return [...byKind(own), ...byKind({ table, rows: rows.filter((row) => !stored.has(table.op[row])) })];
  }

  /** Selects the time in which the file was used. */
  fit() {
    const all = this.series.pattern;
    const start = d3.min(all, ({ table, rows }) => d3.min(rows, (row) => table.start[row]));
    const end = d3.max(all, ({ table, rows }) => d3.max(rows, (row) => table.end[row]));
    if (start === undefined || end === undefined) return;
    if (this.trace.ordinal !== state.ordinal) return;
    const room = Math.ceil((end - start) / 50) + 1;
    selectRange([Math.max(start - room, 0), Math.ceil(end) + room]);
  }

  /** Marks a call in the diagram, zooming out if it is out of sight. @param {number} row */
  reveal(row) {
    const { low, high } = this.samples.table;
    const [least, most] = this.diagram.scales[1].domain();
    if (low[row] >= 0 && (high[row] < least || low[row] > most)) choose({ [this.diagram.zoomName(1)]: null });
    else this.diagram.refresh();
  }

  refresh() {
    const { table, rows } = this.samples;
    const shown = rows.filter((row) => weight(table, row) > 0);
    this.calls.show(callColumns(this.trace, table), shown);
    const binned = isBinned(this.trace.calls);
    this.note.textContent = binned
      ? `Binned: only this file's ${count(shown.length)} among the trace's slowest calls are listed. The statistics count a bin as its mean.`
      : `${tally(table, shown)}. Choose one here or in the diagram to find it in the other.`;
    this.plots.forEach((plot) => plot.refresh());
    const sizes = moments(this.series.shapes, meanSize);
    const durations = moments(this.series.shapes, meanDuration);
    const speeds = moments(this.series.shapes, speedOf);
    const moving = moments(this.series.shapes, (cells, row) =>
      Number.isNaN(meanSize(cells, row)) ? NaN : meanDuration(cells, row),
    );
    fill(this.statistics[0], statisticsList("Total", sizes.sum, sizes, "bytes"));
    fill(this.statistics[1], statisticsList("Total", durations.sum, durations, "time"));
    fill(this.statistics[2], statisticsList("Overall", (sizes.sum * 1e9) / moving.sum, speeds, "rate"));
  }
}

/** @param {Table} table @param {number[]} rows */
function tally(table, rows) {
  const faults = rows.filter((row) => opOf(table, row).kind === "fault").length;
  const parts = [counted(rows.length - faults, "call"), faults > 0 && counted(faults, "page fault")];
  return parts.filter(Boolean).join(" and ");
}

/** @param {string} label @param {number} first @param {ReturnType<typeof moments>} of @param {Unit} unit */
function statisticsList(label, first, { mean, deviation, least, most }, unit) {
  const values = { [label]: first, Mean: mean, "Std dev": deviation, Min: least, Max: most };
  return figures(
    Object.entries(values).map(([name, value]) => [name, amount(value, unit)]),
    "statistics",
  );
}

/** @param {Trace} trace @param {Table} table @returns {import("../table.js").Column[]} */
function callColumns(trace, table) {
  return [
    {
      label: "Start",
      value: (row) => table.start[row],
      show: (start) => moment(start, trace),
      width: 96,
    },
    { label: "Call", value: (row) => opName(opOf(table, row)), words: true },
    {
      label: "Offset",
      value: (row) => (table.low[row] < 0 ? NaN : table.low[row]),
      show: count,
      width: 104,
      hint: "In bytes",
    },
    { label: "Size", value: (row) => meanSize(table, row), show: size, width: 76 },
    { label: "Duration", value: (row) => meanDuration(table, row), show: time, width: 84 },
  ];
}

/** @param {Trace} trace @param {Table} table @param {number} row */
function callLines(trace, table, row) {
  return [
    `${opName(opOf(table, row))} at ${moment(table.start[row], trace)}`,
    `${size(table.bytes[row])} from offset ${count(table.low[row])}`,
    `took ${time(meanDuration(table, row))}`,
    threadName(trace, table.actor[row]),
  ];
}
