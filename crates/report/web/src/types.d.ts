// The shapes of the page's data, as ../../src/page writes them. Times are in nanoseconds.

declare const d3: typeof import("d3");

type Span = [number, number];
type Kind = "read" | "write" | "sync" | "fault" | "flush" | "discard" | "other";
type Unit = "time" | "bytes" | "rate" | "count";
type Part = "device" | "journal" | "flush" | "queue" | "lookups" | "runnable" | "rest";
type ColumnName =
  | "start"
  | "last"
  | "end"
  | "place"
  | "actor"
  | "op"
  | "count"
  | "bytes"
  | "duration"
  | "wait"
  | "seeks"
  | "low"
  | "high";

interface Op {
  name: string;
  kind: Kind;
  error: string | null;
  timed: boolean;
  counted: boolean;
  issued: boolean;
}

interface Stored {
  name: string;
  rows: number;
  width: number;
  unit: number;
  columns: ColumnName[];
}

/** A row is one sample, or a bin of them. `low` is -1 where no offset is known. */
interface Table extends Record<ColumnName, Float64Array> {
  rows: number;
  /** The width of its bins in time; 0 if its rows are samples. */
  width: number;
  ops: Op[];
}

/** Tables by name. `samples` has every sample, or only the slowest if there are other tables. */
type Layer = Record<string, Table>;

interface Finding {
  title: string;
  path: string;
  process: string | null;
  pid: number | null;
  time: number;
  evidence: string;
  advice: string;
}

interface Link {
  device: string;
  op: string;
  role: string;
  observed: boolean;
  sector: number;
  bytes: number;
  queued: number;
  issued: number;
  completed: number;
}

interface Explanation {
  tid: number;
  start: number;
  parts: Record<Part, number>;
  linkCount: number;
  links: Link[];
  missCount: number;
  misses: { name: string; start: number; end: number }[];
}

type Thread = [tid: number, pid: number, name: string | null, start: number, end: number | null];

/** One op in two traces. */
interface Change extends Record<"count" | "bytes" | "time" | "p50" | "p99", (number | null)[]> {
  op: string;
  path: string | null;
  change: string;
}

interface Trace {
  /** From the trace before it. */
  changes: { ops: Change[]; files: Change[] } | null;
  label: string;
  command: string | null;
  selection: string | null;
  origin: string;
  host: string | null;
  kernel: string | null;
  wallClock: number | null;
  ordinal: boolean;
  hasBlock: boolean;
  hasLookups: boolean;
  span: Span;
  events: number;
  gaps: string[];
  busy: number;
  activities: { label: string; storage: boolean; count: number; time: number }[];
  findings: Finding[];
  files: string[];
  filesBinned: boolean;
  /** An actor is 1 more than its index here; 0 stands for the threads that did not fit. */
  threads: Thread[];
  devices: string[];
  programs: string[];
  /** The files that are known to lie on a traced device. */
  tracedFiles: number[];
  linked: number;
  explanations: Explanation[];
  callOps: Op[];
  requestOps: Op[];
  layers: Stored[][];
  calls: Layer;
  requests: Layer;
  traffic: Layer;
}

interface Payload {
  version: string;
  traces: Trace[];
}

/** Some rows of a table. */
interface Rows {
  table: Table;
  rows: number[];
}

interface Key {
  label: string;
  /** The name of a colour in theme.css. */
  colour: string;
}

type Series = Rows & Key;

interface View {
  root: HTMLElement;
  /** Draws it for the current time range, theme and width. */
  refresh(): void;
}
