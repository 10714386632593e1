// The tree of directories, with totals.

import { card, element } from "../dom.js";
import { existingFiles } from "../figures.js";
import { count } from "../format.js";
import { showFile } from "../state.js";
import { emptyTotals, fileTotals } from "../sums.js";
import { DataTable, pathText, sumColumn, timeColumn } from "../table.js";
import { fileColumns } from "./files.js";

/** Nodes are numbered from the root, 0, and each after its parent. A directory can be a file too. */
class Tree {
  /** @param {string[]} paths */
  constructor(paths) {
    this.paths = [""];
    this.parents = [0];
    this.files = [-1];
    /** @type {number[][]} */
    this.children = [[]];
    this.numbers = new Map([["", 0]]);
    paths.forEach((path, file) => {
      this.files[this.node(path)] = file;
    });
  }

  /** @param {string} path */
  node(path) {
    const missing = [];
    let known;
    for (; (known = this.numbers.get(path)) === undefined; path = parentOf(path)) missing.push(path);
    for (const step of missing.reverse()) {
      this.children[known].push(this.paths.length);
      this.parents.push(known);
      known = this.paths.push(step) - 1;
      this.numbers.set(step, known);
      this.files.push(-1);
      this.children.push([]);
    }
    return known;
  }

  /** Each node's sum over itself and all below it. @param {ArrayLike<number>} byFile @param {Float64Array} sums */
  addUp(byFile, sums) {
    for (let node = this.paths.length - 1; node > 0; node--) {
      sums[node] += byFile[this.files[node]] ?? 0;
      sums[this.parents[node]] += sums[node];
    }
    return sums;
  }
}

/** @param {string} path */
function parentOf(path) {
  const slash = path.lastIndexOf("/");
  return slash < 0 || path === "/" ? "" : path.slice(0, Math.max(slash, 1));
}

/** @param {Trace} trace @returns {View} */
export function directoriesView(trace) {
  const tree = new Tree(trace.files);
  let sums = emptyTotals(0);
  /** The directories that the reader opened or closed. @type {Map<number, boolean>} */
  const toggled = new Map();
  /** @type {Map<number, {name: string, depth: number, parent: number}>} */
  const lines = new Map();
  let deepest = 1;
  /** @param {number} node */
  const childrenOf = (node) => tree.children[node].filter((child) => sums.uses[child] > 0);
  /** At first, the way to where the time went is open. @param {number} node */
  const isOpen = (node) => {
    const large =
      sums.time[node] >= sums.time[0] / 4 && sums.time[node] > 0 && tree.children[node].length <= 20;
    return toggled.get(node) ?? (large || tree.parents[node] === 0);
  };

  /** @param {(rows: number[]) => number[]} sorted */
  function arrange(sorted) {
    lines.clear();
    deepest = 1;
    /** @param {number} parent @param {number} depth */
    const list = (parent, depth) => {
      for (let node of sorted(childrenOf(parent))) {
        // A chain of directories that hold only each other takes one line.
        for (let only; (only = childrenOf(node)).length === 1 && tree.children[only[0]].length && depth > 0;)
          [node] = only;
        lines.set(node, {
          name: tree.paths[node].slice(tree.paths[parent].length).replace(/^\/(?=.)/, ""),
          depth,
          parent,
        });
        deepest = Math.max(deepest, depth);
        if (isOpen(node)) list(node, depth + 1);
      }
    };
    list(0, 0);
    return [...lines.keys()];
  }

  /** @param {string} path @param {number} node */
  function nameOf(path, node) {
    const { name, depth } = lines.get(node) ?? { name: path, depth: 0 };
    const marker = element(
      "span",
      { class: "marker" },
      childrenOf(node).length > 0 && (isOpen(node) ? "▾" : "▸"),
    );
    // However deep the tree, the names keep two thirds of the column.
    const style = `padding-left: min(${depth * 16}px, ${(33 * depth) / deepest}%)`;
    return element("span", { class: "node", title: path, style }, marker, pathText(name, path));
  }

  /** @param {number} node @param {boolean} open */
  function fold(node, open) {
    toggled.set(node, open);
    table.sort([]);
  }

  /** @param {number} node */
  function enter(node) {
    if (childrenOf(node).length) fold(node, !isOpen(node));
    else showFile(trace.files[tree.files[node]]);
  }

  /** Right opens a directory and then enters it; Left closes it and then leaves it. @param {number} node @param {number} step */
  function sideways(node, step) {
    const hasChildren = childrenOf(node).length > 0;
    if (hasChildren && isOpen(node) !== step > 0) fold(node, step > 0);
    else if (step < 0) table.select(lines.get(node)?.parent || node);
    else if (hasChildren) table.select(table.rows[table.rows.indexOf(node) + 1]);
  }

  /** @param {number} node */
  const attributes = (node) => ({
    "aria-level": (lines.get(node)?.depth ?? 0) + 1,
    ...(childrenOf(node).length ? { "aria-expanded": String(isOpen(node)) } : {}),
  });

  const table = new DataTable("Directories", {
    lines: 24,
    sortBy: "Time",
    arrange,
    choose: enter,
    sideways,
    attributes,
  });
  return {
    root: element(
      "div",
      { class: "view" },
      card("Directories, with totals of all that is in them", table.root),
    ),
    refresh() {
      const byFile = fileTotals(trace);
      sums = emptyTotals(tree.paths.length);
      for (const name of /** @type {(keyof typeof sums)[]} */ (Object.keys(sums)))
        tree.addUp(byFile[name], sums[name]);
      const files = tree.addUp(existingFiles(trace, byFile), new Float64Array(tree.paths.length));
      const name = {
        label: "Name",
        value: (/** @type {number} */ node) => tree.paths[node],
        show: nameOf,
        words: true,
      };
      table.show(
        [
          name,
          sumColumn("Files", files, count, 76),
          ...fileColumns(trace, sums),
          timeColumn(sums.time, sums.time[0]),
        ],
        [0],
      );
      // A view that comes back has lost its place in the table.
      if (!table.root.scrollTop) table.select(table.selected);
    },
  };
}
