// Numbers in human units.

/** @type {Record<Unit, [number, string[]]>} */
const UNITS = {
  time: [1000, [" ns", " µs", " ms", " s"]],
  bytes: [1024, [" B", " KiB", " MiB", " GiB", " TiB"]],
  rate: [1024, [" B/s", " KiB/s", " MiB/s", " GiB/s", " TiB/s"]],
  count: [1000, ["", "k", "M", "G"]],
};
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/**
 * The size and name of the largest multiple of `unit` that `value` reaches.
 * @param {number} value @param {Unit} unit @returns {[number, string]}
 */
export function multiple(value, unit) {
  const [base, names] = UNITS[unit];
  let power = 0;
  while (power + 1 < names.length && value >= base ** (power + 1) * 0.9995) power++;
  return [base ** power, names[power]];
}

/** About three digits and a unit. @param {number} value @param {Unit} unit */
export function amount(value, unit) {
  if (!Number.isFinite(value)) return "–";
  if (value === 0) return "0";
  const [size, name] = multiple(value, unit);
  const scaled = value / size;
  const whole = size === 1 && (unit !== "count" || Number.isInteger(value));
  return scaled.toFixed(whole || scaled >= 99.95 ? 0 : scaled >= 9.995 ? 1 : 2) + name;
}

/** @param {number} value */
export const time = (value) => amount(value, "time");
/** @param {number} value */
export const size = (value) => amount(value, "bytes");
/** @param {number} value */
export const count = (value) => (Number.isFinite(value) ? WHOLE.format(value) : "–");
/** @param {number} value @param {string} noun */
export const counted = (value, noun) => `${count(value)} ${noun}${Math.round(value) === 1 ? "" : "s"}`;
/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Words in lower case, joined by hyphens. @param {string} text */
export const slug = (text) =>
  text
    .toLowerCase()
    .match(/[a-z0-9]+/g)
    ?.join("-") ?? "";

/** @param {number} share */
export function percent(share) {
  if (!Number.isFinite(share)) return "–";
  if (share > 0 && share < 0.001) return "<0.1%";
  return `${(share * 100).toFixed(share > 0 && share < 0.0995 ? 1 : 0)}%`;
}

/** The change from one figure to another, in the words of `iotape compare`. @param {number} before @param {number} after */
export function change(before, after) {
  if (Number.isNaN(before - after)) return "";
  if (before === after) return "=";
  if (!before || !after) return before ? "gone" : "new";
  const points = (after / before - 1) * 100;
  if (points >= 900) return `x${(after / before).toFixed(0)}`;
  const isFine = Math.abs(points) < 10 || (Math.abs(points) >= 99.5 && Math.abs(points) < 100);
  return `${points > 0 ? "+" : ""}${points.toFixed(isFine ? 1 : 0)}%`;
}

/** Shortens long names by leaving out what they all share, at the start and at the end. @param {string[]} names */
export function shortNames(names) {
  const [LONG, KEPT] = [24, 7];
  const shortest = Math.min(...names.map((name) => name.length));
  if (names.every((name) => name.length <= LONG) || new Set(names).size < 2) return names;
  /** @param {number} at */
  const agree = (at) => names.every((name) => name.at(at) === names[0].at(at));
  let [head, tail] = [0, 0];
  while (head < shortest && agree(head)) head++;
  while (head + tail < shortest && agree(-1 - tail)) tail++;
  return names.map((name) => {
    const cut = tail > KEPT + 2 ? `${name.slice(0, KEPT - tail)}…` : name;
    return head > KEPT + 2 ? `…${cut.slice(head - KEPT)}` : cut;
  });
}

/** A place on a trace's time axis. @param {number} value @param {Trace} trace */
export function moment(value, trace) {
  return trace.ordinal ? `call ${count(value)}` : `${(value / 1e9).toFixed(6)} s`;
}

/** @param {Trace} trace @param {number} actor */
export function threadName(trace, actor) {
  if (actor === 0) return "(other threads)";
  const [tid, , name] = trace.threads[actor - 1];
  return tid === 0 ? (name ?? "(unnamed)") : `${name ?? "thread"} ${tid}`;
}

/** @param {Op} op */
export const opName = (op) => (op.error ? `${op.name} (${op.error})` : op.name);

/** Nanoseconds from a time such as `20ms`; a bare number is seconds. @param {string} text */
export function parseTime(text) {
  const [, number, unit] = /^\s*(\d*\.?\d+)\s*(ns|us|µs|ms|s|m|h)?\s*$/.exec(text) ?? [];
  /** @type {Record<string, number>} */
  const sizes = { ns: 1, us: 1e3, µs: 1e3, ms: 1e6, s: 1e9, m: 6e10, h: 3.6e12 };
  return Math.round(Number(number) * sizes[unit ?? "s"]);
}
