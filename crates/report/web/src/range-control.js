// The selected time range, as fields that can be typed in.

import { choose } from "./address.js";
import { button, element } from "./dom.js";
import { count, parseTime, time } from "./format.js";
import { clampedRange, rangeChoices, selectRange, state, withoutZoom } from "./state.js";

const HINT = "Drag on a plot to select a time range, or type times such as 1.5s or 20ms. Shift-drag pans.";

export function rangeControl() {
  const fields = ["From", "To"].map((label) =>
    element("input", { "aria-label": label, size: 9, spellcheck: "false" }),
  );
  const message = element("span", { class: "message wrong", role: "alert" });
  /** The range that the fields stand for. While it holds, what the reader typed is left alone. @type {string | null} */
  let written = null;

  /** @param {string} text @param {number[]} wrong the fields at fault */
  function complain(text, wrong) {
    message.textContent = text;
    fields.forEach((field, at) => field.setAttribute("aria-invalid", String(wrong.includes(at))));
  }

  function apply() {
    const typed = readFields(fields.map(({ value }) => value.trim()));
    complain(typed.message ?? "", typed.wrong ?? []);
    if (!typed.range) return;
    const range = clampedRange(typed.range);
    written = String(range);
    choose(rangeChoices(range));
  }

  fields.forEach((field) => field.addEventListener("change", apply));
  const reset = button("Show all", () => {
    written = null;
    selectRange(null);
  });
  const root = element(
    "div",
    { class: "range", role: "group", "aria-label": "Time range", title: HINT },
    state.ordinal ? "Calls" : "Time",
    fields[0],
    "to",
    fields[1],
    reset,
    message,
  );

  function refresh() {
    reset.disabled = !state.range && Object.keys(withoutZoom()).length === 0;
    root.classList.toggle("active", Boolean(state.range));
    if (written === String(state.range)) return;
    written = String(state.range);
    complain("", []);
    const [from, to] = state.range ?? state.whole;
    const decimals = Math.max(0, Math.min(9, 12 - Math.floor(Math.log10(to - from))));
    /** @param {number} value */
    const text = (value) => (state.ordinal ? String(value) : `${Number((value / 1e9).toFixed(decimals))} s`);
    fields.forEach((field, at) => {
      field.placeholder = text(state.whole[at]);
      field.value = state.range ? text(state.range[at]) : "";
    });
  }
  return { root, refresh };
}

/** The range that two texts give, or what is wrong with them. @param {string[]} texts @returns {{range?: Span, message?: string, wrong?: number[]}} */
function readFields(texts) {
  const { whole, ordinal } = state;
  /** @param {string} text */
  const parse = (text) => (ordinal ? Number(/^\d+$/.exec(text)?.[0]) : parseTime(text));
  const [from, to] = texts.map((text, at) => (text ? parse(text) : whole[at]));
  const unread = [from, to].findIndex(Number.isNaN);
  if (unread >= 0) {
    const wanted = ordinal ? "the number of a call" : "a time. Write one such as 1.5s or 20ms, with a point";
    return { message: `“${texts[unread]}” is not ${wanted}.`, wrong: [unread] };
  }
  /** @param {number} value */
  const place = (value) => (ordinal ? `call ${count(value)}` : time(value));
  if (from >= whole[1]) return { message: `The trace ends at ${place(whole[1])}.`, wrong: [0] };
  if (to <= whole[0]) return { message: `The trace begins at ${place(whole[0])}.`, wrong: [1] };
  if (from >= to) return { message: "The range must begin before it ends.", wrong: [0, 1] };
  return { range: [from, to] };
}
