// Pointer and keyboard on a plot.

import { element, fill } from "./dom.js";

/** @typedef {import("./plot.js").Plot} AnyPlot */

/** A drag shorter than this many pixels is a click. */
const LEAST_DRAG = 5;
const tooltip = element("div", { class: "tooltip", role: "tooltip", hidden: "" });

/** @param {string[] | null} lines @param {MouseEvent} event */
function showTooltip(lines, event) {
  tooltip.hidden = !lines;
  if (!lines) return;
  fill(tooltip, ...lines.map((line) => element("div", {}, line)));
  document.body.append(tooltip);
  const left = Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20);
  const below = event.clientY + 16 + tooltip.offsetHeight < innerHeight;
  tooltip.style.left = `${Math.max(left, 0)}px`;
  tooltip.style.top = `${event.clientY + (below ? 16 : -12 - tooltip.offsetHeight)}px`;
}

/** @param {AnyPlot} plot @param {Span} one @param {Span} other @returns {[Span, Span]} */
function draggedBox(plot, one, other) {
  /** @param {number} axis @param {number} most */
  const ends = (axis, most) => d3.sort([one[axis], other[axis]].map((at) => Math.min(Math.max(at, 0), most)));
  const [[left, right], [top, bottom]] = [ends(0, plot.width), ends(1, plot.height)];
  return [[left, right], plot.zoomsY && bottom - top > 3 * LEAST_DRAG ? [bottom, top] : [plot.height, 0]];
}

/** @param {AnyPlot} plot */
function listenToPointer(plot) {
  const { area } = plot;
  const box = element("div", { class: "selection" });
  /** @type {{from: Span, pans: boolean} | null} */
  let drag = null;
  area.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    drag = { from: plot.pixel(event), pans: event.shiftKey };
    area.setPointerCapture(event.pointerId);
  });
  area.addEventListener("pointermove", (event) => {
    const [x, y] = plot.pixel(event);
    const inside = x >= 0 && x <= plot.width && y >= 0 && y <= plot.height;
    showTooltip(inside && !drag ? plot.hover(x, y) : null, event);
    if (drag?.pans) {
      plot.pan(drag.from[0] - x, drag.from[1] - y);
      drag.from = [x, y];
    } else if (drag) {
      box.style.cssText = plot.boxStyle(...draggedBox(plot, drag.from, [x, y]));
      area.append(box);
    }
  });
  area.addEventListener("pointerup", (event) => {
    if (!drag || drag.pans) return;
    const [xs, ys] = draggedBox(plot, drag.from, plot.pixel(event));
    if (xs[1] - xs[0] >= LEAST_DRAG) plot.show(xs, ys);
    else plot.click(...plot.pixel(event));
  });
  area.addEventListener("lostpointercapture", () => {
    drag = null;
    box.remove();
  });
  area.addEventListener("pointerleave", (event) => showTooltip(null, event));
  area.addEventListener("dblclick", () => plot.reset());
}

/** @param {AnyPlot} plot */
export function listen(plot) {
  listenToPointer(plot);
  /** @param {WheelEvent} event */
  const wheel = (event) => {
    // Elsewhere the wheel must go on scrolling the page.
    if (!plot.zoomsY && !event.ctrlKey) return;
    event.preventDefault();
    plot.zoom(2 ** Math.max(-1, Math.min(1, event.deltaY / 250)), plot.pixel(event));
  };
  plot.area.addEventListener("wheel", wheel, { passive: false });
  plot.area.addEventListener("keydown", (event) => {
    /** @type {Record<string, (() => void) | false>} */
    const actions = {
      "+": () => plot.zoom(0.5),
      "=": () => plot.zoom(0.5),
      "-": () => plot.zoom(2),
      0: () => plot.reset(),
      ArrowLeft: () => plot.pan(-plot.width / 4, 0),
      ArrowRight: () => plot.pan(plot.width / 4, 0),
      ArrowUp: plot.zoomsY && (() => plot.pan(0, -plot.height / 4)),
      ArrowDown: plot.zoomsY && (() => plot.pan(0, plot.height / 4)),
    };
    const action = actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}
