// What ran, what the trace lacks, and the controls that all views share.

import { isBinned } from "./data.js";
import { button, element } from "./dom.js";
import { capital, count, counted, parseTime } from "./format.js";
import { selectRange, state, wholeSpan } from "./state.js";

/** @param {Trace[]} traces */
export function titleOf(traces) {
  return traces.length > 1
    ? traces.map((trace) => trace.label).join(" against ")
    : (traces[0].command ?? traces[0].label);
}

/** @param {Trace} trace @param {boolean} named whether the title has its command */
export function factsLine(trace, named) {
  const facts = [
    (trace.command || !named) && trace.label,
    !named && trace.command,
    counted(trace.events, "event"),
    trace.origin !== "unknown" && `from ${trace.origin}`,
    ["strace", "ptrace", "ioapps"].includes(trace.origin) && "times include the tracer's heavy cost",
    trace.host,
    trace.kernel && `Linux ${trace.kernel}`,
    trace.wallClock && `${new Date(trace.wallClock).toISOString().slice(0, 19).replace("T", " ")} UTC`,
    trace.selection && `only ${trace.selection}`,
  ];
  return element("p", { class: "facts" }, facts.filter(Boolean).join(" · "));
}

/** @param {Trace} trace @param {boolean} alone */
export function noticesOf(trace, alone) {
  /** @param {string} text @param {string} kind */
  const notice = (text, kind) =>
    element("li", { class: kind }, alone ? capital(text) : `${trace.label}: ${text}`, ".");
  const binned = /** @type {const} */ (["calls", "requests"])
    .filter((name) => isBinned(trace[name]))
    .map((name) => {
      const text =
        `there are too many ${name} to list, so they are binned. Totals are exact and the ${count(trace[name].samples.rows)} slowest are kept; ` +
        "figures for a selected range are estimates. For full detail, run iotape report with --path, --from and --to";
      return notice(text, "binned");
    });
  return [...trace.gaps.map((gap) => notice(gap, "gap")), ...binned];
}

/** The selected time range, as fields that can be typed in. @param {Trace[]} traces */
export function rangeControl(traces) {
  const whole = wholeSpan(traces);
  const { ordinal } = traces[0];
  const fields = ["From", "To"].map((label) =>
    element("input", { "aria-label": label, size: 9, spellcheck: "false" }),
  );
  const reset = button("Show all", () => selectRange(null));
  const apply = () => {
    const [from, to] = fields.map(({ value }, at) =>
      value.trim() === "" ? whole[at] : ordinal ? Number(value) : parseTime(value),
    );
    fields.forEach((field) => field.setAttribute("aria-invalid", String(!(from < to))));
    if (from < to) selectRange(from <= whole[0] && to >= whole[1] ? null : [from, to]);
  };
  fields.forEach((field) => field.addEventListener("change", apply));
  const hint = "Drag on a plot to select a time range, or type times such as 1.5s or 20ms. Shift-drag pans.";
  const root = element(
    "div",
    { class: "range", role: "group", "aria-label": "Time range", title: hint },
    ordinal ? "Calls" : "Time",
    fields[0],
    "to",
    fields[1],
    reset,
  );
  const refresh = () => {
    const [from, to] = state.range ?? whole;
    const decimals = Math.max(0, Math.min(9, 12 - Math.floor(Math.log10(to - from))));
    fields.forEach((field, at) => {
      const [value, shown] = [state.range?.[at], [from, to][at]];
      const text = ordinal ? String(shown) : `${Number((shown / 1e9).toFixed(decimals))} s`;
      Object.assign(field, { value: value === undefined ? "" : text, placeholder: text });
      field.removeAttribute("aria-invalid");
    });
    reset.disabled = !state.range;
    root.classList.toggle("active", Boolean(state.range));
  };
  return { root, refresh };
}

/** Starts with the system's theme, and gives a button that changes it. */
export function themeButton() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const { dataset } = document.documentElement;
  /** @param {boolean} dark */
  const use = (dark) => {
    dataset.theme = dark ? "dark" : "light";
    toggle.textContent = dark ? "Light theme" : "Dark theme";
    state.redraw();
  };
  const toggle = button("", () => use(dataset.theme !== "dark"));
  system.addEventListener("change", () => use(system.matches));
  use(system.matches);
  return toggle;
}
