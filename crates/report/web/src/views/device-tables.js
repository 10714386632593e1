// The tables of devices, and of the processes on each.

import { deviceFigures, processFigures } from "../figures.js";
import { amount, count, size, time } from "../format.js";
import { pathColumn } from "../table.js";

/** @typedef {import("./devices.js").DeviceSource} Source */
/** @typedef {import("../table.js").Column} TableColumn */

/** In pixels, of the fixed font. */
const LETTER_WIDTH = 7.3;
const AT_DEVICE = { width: 126, hint: "From issue to completion, of reads and writes" };

/**
 * Makes columns of the figures of some lines.
 * @template {string} Name @param {({source: Source} & Record<Name, any>)[]} lines
 */
function figureColumns(lines) {
  /** @type {(label: string, name: Name, show: (value: number) => string, more?: Partial<TableColumn>) => TableColumn} */
  const plain = (label, name, show, more) => ({
    label,
    width: 88,
    value: (at) => lines[at][name],
    show,
    ...more,
  });
  const isOneTrace = lines.every(({ source }) => source.trace === lines[0].source.trace);
  /** A total leaves out stacked devices, and several traces have none. @type {typeof plain} */
  const summed = (label, name, show, more) => {
    const total = () => show(d3.sum(lines, (line) => (line.source.adds ? line[name] : 0)));
    return plain(label, name, show, { ...more, total: isOneTrace ? total : undefined });
  };
  /** @param {Source} source */
  const nameOf = ({ label, trace, device }) => (trace.onlyIssued[device] ? `${label}, as issued` : label);
  const letters = d3.max(lines, ({ source }) => nameOf(source).length) ?? 0;
  const least = 24 + LETTER_WIDTH * Math.min(Math.max(letters, 8), 48);
  return { plain, summed, device: { ...pathColumn((at) => nameOf(lines[at].source), "Device"), least } };
}

/** @param {import("../table.js").DataTable} table @param {Source[]} sources */
export function showDevices(table, sources) {
  const lines = sources.map((source) => ({ source, ...deviceFigures(source.trace, source.device) }));
  const { plain, summed, device } = figureColumns(lines);
  const sum = lines.length > 1 ? summed : plain;
  table.show(
    [
      device,
      plain("IOPS", "iops", (value) => amount(value, "count"), {
        width: 72,
        hint: "Reads and writes a second",
      }),
      plain("Throughput", "throughput", (value) => amount(value, "rate"), { width: 112 }),
      plain("Mean latency", "latency", time, {
        ...AT_DEVICE,
        hint: "From queue to completion, of reads and writes",
      }),
      plain("Mean at device", "atDevice", time, AT_DEVICE),
      plain("Mean depth", "depth", (value) => amount(value, "count"), {
        width: 112,
        hint: "The requests at the device when one was issued, itself included",
      }),
      sum("Reads", "reads", count),
      sum("Writes", "writes", count),
      sum("Read", "read", size),
      sum("Written", "written", size),
      sum("Unfinished", "unfinished", count, {
        width: 108,
        hint: "Requests whose completion is not in the trace",
      }),
    ],
    d3.range(lines.length),
  );
}

/** @param {import("../table.js").DataTable} table @param {Source[]} sources */
export function showPrograms(table, sources) {
  const lines = sources.flatMap((source) =>
    processFigures(source.trace, source.device).map((figures) => ({ source, ...figures })),
  );
  const { plain, summed, device } = figureColumns(lines);
  table.show(
    [
      device,
      {
        label: "Program",
        value: (at) => [lines[at].name, lines[at].pid].filter(Boolean).join(" "),
        words: true,
      },
      summed("Requests", "requests", count, {
        width: 104,
        hint: "The reads and writes whose first piece it queued",
      }),
      summed("Read", "read", size),
      summed("Written", "written", size),
      summed("Flushes", "flushes", count),
      summed("Discards", "discards", count),
      summed("Seeks", "seeks", count),
      plain("Mean in queue", "inQueue", time, {
        ...AT_DEVICE,
        hint: "From queue to issue, of reads and writes",
      }),
      plain("Mean at device", "atDevice", time, AT_DEVICE),
    ],
    d3.range(lines.length),
  );
}
