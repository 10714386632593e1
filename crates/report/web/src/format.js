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

/** @param {number} share */
export function percent(share) {
  if (!Number.isFinite(share)) return "–";
  if (share > 0 && share < 0.001) return "<0.1%";
  return `${(share * 100).toFixed(share > 0 && share < 0.0995 ? 1 : 0)}%`;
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
