// Sortable tables of any length. Only the rows in sight are in the document.

import { button, element, fill, stack } from "./dom.js";
import { time } from "./format.js";

/**
 * A column over numbered rows.
 * @typedef {object} Column
 * @property {string} label
 * @property {(row: number) => any} value a number or a string, by which it sorts
 * @property {(value: any, row: number) => string | Node} [show] without it, the value is shown as it is
 * @property {number} [width] in pixels; without it, the column takes what is left
 * @property {boolean} [words] whether it is aligned left, and sorts upwards first
 * @property {(rows: number[]) => string} [total]
 * @property {string} [hint]
 */

/**
 * @typedef {object} TableOptions
 * @property {number} lines how many rows are in sight
 * @property {string} sortBy a column's label; largest first, unless `rising`
 * @property {boolean} [rising]
 * @property {(row: number) => void} [choose] called for a click or Enter
 * @property {boolean} [follows] whether the arrow keys choose too
 * @property {(sorted: (rows: number[]) => number[]) => number[]} [arrange] gives the rows in order
 */

/** As in tables.css. */
const ROW_HEIGHT = 26;
const PAGE_KEYS = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };

export class DataTable {
  /** @param {string} label @param {TableOptions} options */
  constructor(label, options) {
    this.options = options;
    this.sortBy = options.sortBy;
    this.rising = options.rising ?? false;
    /** @type {Column[]} */
    this.columns = [];
    /** @type {number[]} */
    this.rows = [];
    this.selected = -1;
    this.head = element("thead");
    this.body = element("tbody");
    this.foot = element("tfoot");
    this.table = element("table", { role: "grid", "aria-label": label }, this.head, this.body, this.foot);
    this.root = element(
      "div",
      {
        class: options.choose ? "table choosable" : "table",
        tabindex: 0,
        role: "group",
        "aria-label": `${label}, scrollable`,
      },
      this.table,
    );
    this.root.addEventListener("scroll", () => this.draw());
    this.root.addEventListener("keydown", (event) => event.target === this.root && this.press(event));
  }

  /** @param {Column[]} columns @param {number[]} rows */
  show(columns, rows) {
    this.columns = columns;
    const totalled = columns.some((column) => column.total);
    this.root.style.maxHeight = `${(this.options.lines + (totalled ? 2 : 1)) * ROW_HEIGHT + 2}px`;
    this.table.style.minWidth = `${d3.sum(columns, (column) => column.width ?? 140)}px`;
    fill(
      this.foot,
      totalled && element("tr", {}, ...columns.map((column) => cellOf(column, column.total?.(rows) ?? ""))),
    );
    this.sort(rows);
  }

  /** @param {number[]} rows */
  sort(rows) {
    const column = this.columns.find(({ label }) => label === this.sortBy) ?? this.columns[0];
    /** @param {number[]} some */
    const sorted = (some) => {
      const keys = some.map((row) => column.value(row)).map((key) => (Number.isNaN(key) ? -Infinity : key));
      const after = this.rising ? 1 : -1;
      const order = d3
        .range(some.length)
        .sort((a, b) => (keys[a] === keys[b] ? some[a] - some[b] : keys[a] > keys[b] ? after : -after));
      return order.map((at) => some[at]);
    };
    this.rows = this.options.arrange?.(sorted) ?? sorted(rows);
    this.table.setAttribute("aria-rowcount", String(this.rows.length + 1));
    fill(this.head, element("tr", {}, ...this.columns.map((one) => this.heading(one, one === column))));
    this.draw();
  }

  /** @param {Column} column @param {boolean} sorts */
  heading(column, sorts) {
    const resort = () => {
      this.rising = sorts ? !this.rising : column.words === true;
      this.sortBy = column.label;
      this.root.scrollTop = 0;
      this.sort(this.rows);
      this.head.querySelectorAll("button")[this.columns.indexOf(column)].focus();
    };
    const attributes = {
      scope: "col",
      class: column.words ? "words" : "",
      style: column.width ? `width: ${column.width}px` : "",
    };
    const heading = element(
      "th",
      attributes,
      button(column.label, resort, { title: column.hint ?? `Sort by ${column.label.toLowerCase()}` }),
    );
    if (sorts) heading.setAttribute("aria-sort", this.rising ? "ascending" : "descending");
    return heading;
  }

  draw() {
    const { lines } = this.options;
    const first = Math.max(
      0,
      Math.min(Math.floor(this.root.scrollTop / ROW_HEIGHT), this.rows.length - lines) - 4,
    );
    const shown = this.rows.slice(first, first + lines + 10);
    /** @param {number} rows */
    const gap = (rows) =>
      rows > 0 && element("tr", { "aria-hidden": "true", style: `height: ${rows * ROW_HEIGHT}px` });
    const none =
      !shown.length &&
      element(
        "tr",
        {},
        element("td", { class: "words remark", colspan: this.columns.length }, "Nothing here"),
      );
    fill(
      this.body,
      gap(first),
      ...shown.map((row, at) => this.line(row, first + at)),
      gap(this.rows.length - first - shown.length),
      none,
    );
  }

  /** @param {number} row @param {number} place */
  line(row, place) {
    const cells = this.columns.map((column) =>
      cellOf(column, column.show?.(column.value(row), row) ?? column.value(row)),
    );
    const line = element(
      "tr",
      { "aria-rowindex": place + 2, "aria-selected": String(row === this.selected) },
      ...cells,
    );
    line.addEventListener("click", () => {
      // Drawing again would clear text that the reader has just selected.
      if (!getSelection()?.isCollapsed) return;
      this.select(row);
      this.options.choose?.(row);
    });
    return line;
  }

  /** Marks a row, and scrolls to it. @param {number} row */
  select(row) {
    this.selected = row;
    const top = this.rows.indexOf(row) * ROW_HEIGHT;
    const least = top - (this.options.lines - 1) * ROW_HEIGHT;
    if (top >= 0) this.root.scrollTop = Math.max(least, Math.min(this.root.scrollTop, top));
    this.draw();
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const step = PAGE_KEYS[/** @type {keyof PAGE_KEYS} */ (event.key)];
    const enters = event.key === "Enter" || event.key === " ";
    if (!(step || enters) || !this.rows.length) return;
    event.preventDefault();
    const place = this.rows.indexOf(this.selected) + (step ?? 0);
    this.select(this.rows[Math.max(0, Math.min(place, this.rows.length - 1))]);
    if (enters || this.options.follows) this.options.choose?.(this.selected);
  }
}

/** @param {Column} column @param {string | Node} content */
function cellOf(column, content) {
  return element("td", column.words ? { class: "words" } : {}, content);
}

/** A path that, if it is too long, loses its start. @param {string} path */
export function pathText(path) {
  return element("span", { class: "path", title: path }, element("bdi", { dir: "ltr" }, path));
}

/** @param {(row: number) => string} value @param {string} [label] @returns {Column} */
export function pathColumn(value, label = "File") {
  return { label, value, show: pathText, words: true };
}

/** A column of sums, with their total. @param {string} label @param {Float64Array} values @param {(value: number) => string} show @returns {Column} */
export function sumColumn(label, values, show, width = 92) {
  return {
    label,
    width,
    show,
    value: (row) => values[row],
    total: (rows) => show(d3.sum(rows, (row) => values[row])),
  };
}

/** A column of times, each with a bar for its share of `whole`. @param {Float64Array} times @param {number} whole @returns {Column} */
export function timeColumn(times, whole) {
  /** @param {number} value */
  const show = (value) => {
    const bar = stack([{ label: "Share of the time", colour: "accent", share: value / whole }]);
    return element("span", { class: "measured" }, bar, element("span", {}, time(value)));
  };
  return { ...sumColumn("Time", times, time, 170), show };
}
