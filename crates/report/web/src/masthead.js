// What ran, what the trace lacks, and the theme.

import { choose, chosen } from "./address.js";
import { isBinned } from "./data.js";
import { button, element } from "./dom.js";
import { capital, count, counted } from "./format.js";

/** @param {Trace[]} traces */
export function titleOf(traces) {
  return traces.length > 1
    ? traces.map((trace) => trace.name).join(" against ")
    : (traces[0].command ?? traces[0].label);
}

/** @param {Trace} trace @param {boolean} named whether the title has its command */
export function originLine(trace, named) {
  const parts = [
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
  return element("p", { class: "facts" }, parts.filter(Boolean).join(" · "));
}

/** @param {Trace} trace @param {boolean} alone */
export function noticesOf(trace, alone) {
  /** @param {string} text @param {string} kind */
  const notice = (text, kind) =>
    element("li", { class: kind }, alone ? capital(text) : `${trace.name}: ${text}`, ".");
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

/** A button that changes the theme, which is the system's until then. */
export function themeButton() {
  const { dataset } = document.documentElement;
  const root = button("", () => choose({ theme: dataset.theme === "dark" ? "light" : "dark" }));
  function refresh() {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    dataset.theme = ["dark", "light"].find((theme) => theme === chosen("theme")) ?? system;
    root.textContent = dataset.theme === "dark" ? "Light theme" : "Dark theme";
  }
  return { root, refresh };
}
