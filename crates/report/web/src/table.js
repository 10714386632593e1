// Sortable tables of any length. Only the rows in sight are in the document.

import { button, element, fill, stack } from "./dom.js";
import { time } from "./format.js";

/**
 * A column over numbered rows.
 * @typedef {object} Column
 * @property {string} label
 * @property {(row: number) => any} value a number or a string, by which it sorts
 * @property {(value: any, row: number) => string | Node} [show] without it, the value is shown as it is
 * @property {number} [width] in pixels, where there is room; without it, the column takes what is left
 * @property {boolean} [words] whether it is aligned left, and sorts upwards first
 * @property {(rows: number[]) => string} [total]
 * @property {string} [hint]
 * @property {number} [least] the least width of a column without `width`
 * @property {string[]} [sortsAs] the labels of the columns whose sort it takes over, and the first gets its own back
 */

/**
 * @typedef {object} TableOptions
 * @property {number} lines how many rows are in sight
 * @property {string} sortBy a column's label; largest first, unless `rising`
 * @property {boolean} [rising]
 * @property {(row: number, gesture?: unknown) => void} [choose] called for a click or Enter; arrow keys are one gesture
 * @property {(row: number, step: number) => void} [sideways] called for Left (-1) and Right (1)
 * @property {(row: number) => Record<string, string | number>} [attributes] of a row
 * @property {boolean} [follows] whether the arrow keys choose too
 * @property {(sorted: (rows: number[]) => number[]) => number[]} [arrange] gives the rows in order
 */

/** As in tables.css. */
const ROW_HEIGHT = 26;
/** The width that a column of names wants, and the least that it gets. */
const [NAME_WIDTH, LEAST_NAME_WIDTH] = [260, 170];
const ruler = /** @type {CanvasRenderingContext2D} */ (element("canvas").getContext("2d"));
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
    this.narrow = false;
    /** The widths that the columns' figures have needed so far. @type {number[]} */
    this.needed = [];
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
    this.narrow = this.root.clientWidth < d3.sum(columns, (column) => column.width ?? NAME_WIDTH);
    this.root.classList.toggle("narrow", this.narrow);
    this.needed = [];
    fill(
      this.foot,
      totalled && element("tr", {}, ...columns.map((column) => cellOf(column, column.total?.(rows) ?? ""))),
    );
    this.sort(rows);
  }

  /** Sets the columns' widths. A figure is never cut, and in a narrow table it takes no more than it needs. */
  fit() {
    const { fontFamily } = getComputedStyle(this.table);
    /** @param {Element} part @param {number} at @param {string} font */
    const widest = (part, at, font) => {
      ruler.font = `${font} ${fontFamily}`;
      const texts = [...part.children].map((line) => line.children[at]?.textContent ?? "");
      return d3.max(texts, (text) => ruler.measureText(text.replace(/\d/g, "0")).width) ?? 0;
    };
    const headings = this.head.querySelectorAll("th");
    const widths = this.columns.map(({ width, least, words }, at) => {
      if (!width) return least ?? LEAST_NAME_WIDTH;
      const arrow = headings[at].hasAttribute("aria-sort") ? 14 : 0;
      const figures = words ? 0 : Math.max(widest(this.body, at, "13px"), widest(this.foot, at, "600 13px"));
      this.needed[at] = Math.max(this.needed[at] ?? 0, figures, widest(this.head, at, "600 12px") + arrow);
      const [wanted, padding] = this.narrow ? [words ? width * 0.6 : 0, 13] : [width, 21];
      const fitted = Math.ceil(Math.max(wanted, this.needed[at] + padding));
      headings[at].style.width = `${fitted}px`;
      return fitted;
    });
    this.table.style.minWidth = `${d3.sum(widths)}px`;
  }

  /** @param {number[]} rows */
  sort(rows) {
    /** @param {string} wanted */
    const find = (wanted) =>
      this.columns.find(({ label, sortsAs }) => label === wanted || sortsAs?.includes(wanted));
    const column = find(this.sortBy) ?? find(this.options.sortBy) ?? this.columns[0];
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
      this.sortBy = column.sortsAs?.[0] ?? column.label;
      this.root.scrollTop = 0;
      this.sort(this.rows);
      this.head.querySelectorAll("button")[this.columns.indexOf(column)].focus();
    };
    const attributes = { scope: "col", class: column.words ? "words" : "" };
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
    this.fit();
  }

  /** @param {number} row @param {number} place */
  line(row, place) {
    const cells = this.columns.map((column) =>
      cellOf(column, column.show?.(column.value(row), row) ?? column.value(row)),
    );
    const line = element(
      "tr",
      {
        "aria-rowindex": place + 2,
        "aria-selected": String(row === this.selected),
        ...this.options.attributes?.(row),
      },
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

  /** Scrolls the page so that the marked row is in sight, below the bar of views. */
  follow() {
    const row = this.body.querySelector("[aria-selected=true]")?.getBoundingClientRect();
    const top = document.querySelector(".bar")?.getBoundingClientRect().bottom ?? 0;
    if (row)
      scrollBy(
        0,
        Math.min(row.top - top - ROW_HEIGHT, 0) || Math.max(row.bottom + ROW_HEIGHT - innerHeight, 0),
      );
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { sideways, choose, follows } = this.options;
    const step = PAGE_KEYS[/** @type {keyof PAGE_KEYS} */ (event.key)];
    const side = sideways && { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const enters = event.key === "Enter" || event.key === " ";
    if (!(step || side || enters) || event.altKey || event.metaKey || !this.rows.length) return;
    event.preventDefault();
    const place = this.rows.indexOf(this.selected) + (step ?? 0);
    this.select(this.rows[Math.max(0, Math.min(place, this.rows.length - 1))]);
    if (side) sideways(this.selected, side);
    this.follow();
    if (enters || (step && follows)) choose?.(this.selected, step && this);
  }
}

/** @param {Column} column @param {string | Node} content */
function cellOf(column, content) {
  return element("td", column.words ? { class: "words" } : {}, content);
}

/** A path that, if it is too long, loses its start. @param {string} path @param {string} [title] */
export function pathText(path, title = path) {
  return element("span", { class: "path", title }, element("bdi", { dir: "ltr" }, path));
}

/** @param {(row: number) => string} value @param {string} [label] @returns {Column} */
export function pathColumn(value, label = "File") {
  return { label, value, show: (path) => pathText(path), words: true };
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
