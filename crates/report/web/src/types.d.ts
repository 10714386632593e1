// The shapes of the page's data, as ../../src/page writes them. Times are in nanoseconds.

declare const d3: typeof import("d3");

type Span = [number, number];
type Kind = "read" | "write" | "sync" | "fault" | "flush" | "discard" | "other";
type Unit = "time" | "bytes" | "rate" | "count";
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
  | "flushing"
  | "seeks"
  | "load"
  | "low"
  | "high";

/** What the rows of one number did; `collect/ops.rs` tells what each field means. */
interface Op {
  name: string;
  kind: Kind;
  error: string | null;
  timed: boolean;
  counted: boolean;
  cached: boolean | null;
  missing: boolean;
  replaced: boolean;
  completed: boolean;
  issued: boolean;
  hasDepth: boolean;
  shared: boolean;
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
  /** Whether its trace lacks times, so that `start` is the number of a call. */
  ordinal: boolean;
  /** The part of `duration` that goes to the row's file or device. */
  time: Float64Array;
}

/** Tables by name. `samples` has every sample, or only the slowest if there are other tables. */
type Layer = Record<string, Table>;

/** What the storage model predicts; `what_if.rs` tells what each field means. */
interface WhatIf {
  recorded: number;
  isPart: boolean;
  iopsLatency: number;
  iops: Span[];
  latency: Span[];
  memory: Span[];
}

interface Finding {
  title: string;
  /** A path, or a pattern of several. */
  subject: string;
  /** The files that it covers, the worst first. */
  files: number[];
  /** From its first call to its last. */
  during: Span;
  who: string | null;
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
  /** The largest first. The causes are those of `iotape explain`. */
  parts: { cause: string; time: number; holder: string | null }[];
  /** Its longest waits in the kernel. */
  inKernel: { cause: string; function: string | null; start: number; end: number }[];
  competitors: { name: string | null; pid: number; cgroup: string | null; bytes: number }[];
  /** Whether it spent most of its time behind them. */
  behind: boolean;
  /** Its user stack, innermost first. */
  frames: string[];
  linkCount: number;
  links: Link[];
  missCount: number;
  misses: { name: string; start: number; end: number }[];
  /** Its longest waits for a CPU. */
  runnable: Span[];
}

type Thread = [
  tid: number,
  pid: number,
  name: string | null,
  start: number,
  end: number | null,
  unit: string | null,
];

/** One op in two traces. */
interface Change extends Record<"count" | "bytes" | "time" | "p50" | "p99", (number | null)[]> {
  op: string;
  path: string | null;
  /** Why there is no change to give, as "not traced in B". */
  untraced: string | null;
}

/** A line of the totals that `iotape compare` prints. */
interface ChangedTotal {
  name: string;
  unit: Unit;
  values: (number | null)[];
}

/** The stacks of the calls, as a tree. Its root is frame 0, whose callees are the threads' names. */
interface Flames {
  names: string[];
  /** A frame comes after its caller. */
  frames: [caller: number, name: number][];
  /** The width of a bin in time. */
  width: number;
  /** The calls that began in a bin, by their innermost frame. */
  cells: [frame: number, bin: number, time: number, calls: number, bytes: number][];
}

interface Trace {
  /** From the trace before it. */
  changes: { totals: ChangedTotal[]; ops: Change[]; files: Change[] } | null;
  label: string;
  /** The label, without what it shares with the other traces' if it is long. */
  name: string;
  command: string | null;
  selection: string | null;
  /** The predictions, or why there are none. */
  whatIf: WhatIf | string | null;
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
  activities: { label: string; storage: boolean; count: number; time: number }[];
  findings: Finding[];
  files: string[];
  /** The places in `files` that are no file: paths that were only looked for, and rows for the rest. */
  fileCounts: [number, number][];
  filesBinned: boolean;
  /** An actor is 1 more than its index here; 0 stands for the threads that did not fit. */
  threads: Thread[];
  devices: string[];
  /** For each device, the traced devices that it passes its requests down to. */
  beneath: number[][];
  /** For each device, the time that its rates over the whole trace are of. */
  deviceSeconds: (number | null)[];
  /** The processes that queued requests. */
  programs: [name: string, pid: number | null][];
  /** For each device, whether it has no completion, so that the requests that were issued are counted. */
  onlyIssued: boolean[];
  /** The files that are known to lie on a traced device. */
  tracedFiles: number[];
  linked: number;
  /** One sentence on the slowest calls of the whole trace. */
  whySlow: string | null;
  explanations: Explanation[];
  flames: Flames;
  callOps: Op[];
  requestOps: Op[];
  layers: Stored[][];
  calls: Layer;
  requests: Layer;
  /** Each process's part of the requests that several queued. */
  shares: Layer;
  traffic: Layer;
  /** The stretches of time in which a call on storage, or else a request, was under way. */
  busy: Table;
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
