// The frame of every plot: title, keys, axes, zoom and saving.

import { choose, chosen } from "./address.js";
import { drawXAxis, drawYAxis, scaleOf } from "./axes.js";
import { button, colourOf, element, fill, swatch } from "./dom.js";
import { slug, time } from "./format.js";
import { listen } from "./gestures.js";
import { savePlot } from "./save.js";
import { ZOOM, rangeChoices, state, wholeSpan } from "./state.js";

/** @typedef {import("./axes.js").Axis & {shared?: boolean, zooms?: boolean}} PlotAxis `shared` is the page's time range */

const MARGINS = { top: 8, right: 10, bottom: 22, left: 72 };

/**
 * The time axis that the page's range selects on. A trace without times among others has its own.
 * @param {Trace[]} traces @returns {PlotAxis}
 */
export function timeAxis(traces) {
  const { ordinal } = traces[0];
  return { whole: wholeSpan(traces), unit: ordinal ? "count" : "time", shared: ordinal === state.ordinal };
}

export class Plot {
  /** @param {string} title @param {number} height @param {(plot: Plot) => void} paint calls `frame`, then draws */
  constructor(title, height, paint) {
    this.title = title;
    /** What it is of, for the name of a saved file. */
    this.subject = "";
    this.height = height;
    this.width = 0;
    this.left = MARGINS.left;
    this.paint = paint;
    /** @type {PlotAxis[]} */
    this.axes = [];
    /** @type {import("./axes.js").Scale[]} */
    this.scales = [];
    /** @type {Key[]} */
    this.keys = [];
    /** The count that a heat map's strongest colour stands for. */
    this.hottest = 0;
    /** The lines to show for a pixel. @type {(x: number, y: number) => string[] | null} */
    this.hover = () => null;
    /** @type {(x: number, y: number) => void} */
    this.click = () => {};
    this.svg = /** @type {SVGSVGElement} */ (
      d3.create("svg").attr("font-size", 11).attr("role", "img").attr("aria-label", title).node()
    );
    this.legend = element("span", { class: "legend" });
    this.area = element(
      "div",
      {
        class: "area",
        tabindex: 0,
        role: "group",
        "aria-label": `${title}: + and - zoom, arrows pan, 0 resets`,
      },
      this.svg,
    );
    const caption = element("figcaption", {}, element("h3", {}, title), this.legend, this.tools());
    this.root = element("figure", { "aria-label": title }, caption, this.area);
    listen(this);
  }

  tools() {
    /** @param {"svg" | "png"} format */
    const saver = (format) => {
      const save = () => savePlot(this, format);
      return button(format.toUpperCase(), save, { title: `Save as ${format.toUpperCase()}` });
    };
    const zoomIn = button("+", () => this.zoom(0.5), { "aria-label": "Zoom in", title: "Zoom in" });
    const zoomOut = button("−", () => this.zoom(2), { "aria-label": "Zoom out", title: "Zoom out" });
    return element("span", { class: "tools" }, zoomIn, zoomOut, saver("svg"), saver("png"));
  }

  refresh() {
    this.width = Math.max(this.area.clientWidth - this.left - MARGINS.right, 80);
    this.paint(this);
  }

  /** The name under which the address keeps the zoom of an axis. @param {number} at */
  zoomName(at) {
    return `${ZOOM}${slug(this.title)}${at ? ".y" : ""}`;
  }

  /** What an axis is zoomed to. @param {PlotAxis} axis @param {number} at @returns {Span} */
  shown(axis, at = 0) {
    if (axis.shared) return state.range ?? axis.whole;
    const [low, high] = (chosen(this.zoomName(at)) ?? "").split(",").map(Number);
    return low < high && high < Infinity && (axis.log ? low > 0 : low >= 0) ? [low, high] : axis.whole;
  }

  /** Clears the plot and draws its axes. @param {PlotAxis} xAxis @param {PlotAxis} [yAxis] */
  frame(xAxis, yAxis) {
    const { width, height } = this;
    this.axes = yAxis ? [xAxis, yAxis] : [xAxis];
    this.scales = this.axes.map((axis, at) =>
      scaleOf(axis, this.shown(axis, at), at ? [height, 0] : [0, width]),
    );
    const [x, y] = this.scales;
    this.svg.replaceChildren();
    /** @type {import("./axes.js").Group} */
    const svg = d3.select(this.svg);
    svg
      .attr("width", this.left + width + MARGINS.right)
      .attr("height", MARGINS.top + height + MARGINS.bottom);
    const labels = svg
      .append("g")
      .attr("transform", `translate(${this.left} ${MARGINS.top})`)
      .attr("fill", colourOf("muted"));
    drawXAxis(labels, xAxis, x, height);
    if (yAxis) drawYAxis(labels, yAxis, y, width);
    // An inner picture clips its content.
    const marks = labels.append("svg").attr("class", "marks").attr("width", width).attr("height", height);
    return { x, y, marks, labels };
  }

  /** Shows the keys, and says if the rows are bins. @param {Key[]} keys @param {Rows[]} [shown] @param {Node} [extra] */
  describe(keys, shown = [], extra) {
    this.keys = [...new Map(keys.map((key) => [key.label, key])).values()];
    const width = Math.max(0, ...shown.map(({ table }) => table.width));
    const [from, to] = this.axes[0].whole;
    const coarse = this.axes[0].shared && this.axes[0].unit === "time" && width < to - from;
    const title =
      "Each mark sums many calls. For full detail, run iotape report with --path, --from and --to.";
    const badge =
      width > 0 && element("span", { class: "badge", title }, coarse ? `binned by ${time(width)}` : "binned");
    fill(this.legend, ...this.keys.map((key) => swatch(key)), extra, badge);
  }

  /** Says in the plot that it has no marks. @param {string} text */
  sayEmpty(text) {
    const words = d3.select(this.svg).select(".marks").append("text").text(text).attr("font-size", 12);
    words
      .attr("x", this.width / 2)
      .attr("y", this.height / 2)
      .attr("text-anchor", "middle");
  }

  /** The pixel under the pointer, from the marks' corner. @param {MouseEvent} event @returns {Span} */
  pixel(event) {
    const box = this.svg.getBoundingClientRect();
    return [event.clientX - box.left - this.left, event.clientY - box.top - MARGINS.top];
  }

  /** A box of pixels as a style for a child of the area. @param {Span} xs @param {Span} ys */
  boxStyle([left, right], [bottom, top]) {
    return `left: ${this.left + left}px; top: ${MARGINS.top + top}px; width: ${right - left}px; height: ${bottom - top}px`;
  }

  get zoomsY() {
    return this.axes[1]?.zooms === true;
  }

  /**
   * Fills the plot with what is now between these pixels.
   * @param {Span} xs @param {Span} ys bottom, then top @param {string} [gesture] what this is one step of
   */
  show(xs, ys, gesture) {
    const spans = (this.zoomsY ? [xs, ys] : [xs]).map((pixels, at) =>
      within(this.axes[at], this.scales[at], pixels),
    );
    this.apply(spans, gesture);
  }

  /** @param {(Span | null)[]} spans for each axis that zooms; null for all of it @param {string} [gesture] */
  apply(spans, gesture) {
    const changes = spans.map((span, at) => {
      // The next gesture can come before the next drawing.
      this.scales[at].domain(span ?? this.axes[at].whole);
      return this.axes[at].shared ? rangeChoices(span) : { [this.zoomName(at)]: span && span.join() };
    });
    state.held = this.area;
    choose(Object.assign({}, ...changes), gesture);
  }

  reset() {
    this.apply(this.zoomsY ? [null, null] : [null]);
  }

  /** @param {number} factor below 1 to come closer @param {Span} [around] a pixel that stays put */
  zoom(factor, [x, y] = [this.width / 2, this.height / 2]) {
    this.show(
      [x - x * factor, x + (this.width - x) * factor],
      [y + (this.height - y) * factor, y - y * factor],
      "zoom",
    );
  }

  /** @param {number} right @param {number} down */
  pan(right, down) {
    this.show([right, this.width + right], [this.height + down, down], "pan");
  }
}

/**
 * The values between two pixels, moved to lie within the axis; null if they are all of it.
 * @param {PlotAxis} axis @param {import("./axes.js").Scale} scale @param {Span} pixels @returns {Span | null}
 */
function within(axis, scale, pixels) {
  const whole = scaleOf(axis, axis.whole, [0, 1]);
  const [from, to] = pixels.map((pixel) => whole(scale.invert(pixel)));
  const length = Math.max(to - from, axis.log ? 1e-3 : whole(axis.whole[0] + 8));
  if (!(length < 0.999999)) return null;
  const start = Math.min(Math.max(from, 0), 1 - length);
  const [low, high] = [whole.invert(start), whole.invert(start + length)];
  return axis.log
    ? [Number(low.toPrecision(7)), Number(high.toPrecision(7))]
    : [Math.round(low), Math.round(high)];
}
