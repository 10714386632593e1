// The controls of a view. Each shows one choice of the address, and changes it.

import { choose, chosen } from "./address.js";
import { button, element } from "./dom.js";

/**
 * Buttons of which one is pressed; unless the address says otherwise, the first.
 * @template {string} Choice
 * @param {string} label @param {string} name @param {[Choice, string][]} options each with its label
 */
export function chooser(label, name, options) {
  const buttons = options.map(([value, text], at) =>
    button(text, () => choose({ [name]: at ? value : null })),
  );
  return {
    root: element("div", { class: "chooser", role: "group", "aria-label": label }, ...buttons),
    /** Shows the choice, and gives it. */
    read() {
      const pressed = options.find(([value]) => value === chosen(name)) ?? options[0];
      buttons.forEach((one, at) => one.setAttribute("aria-pressed", String(options[at] === pressed)));
      return pressed[0];
    },
  };
}

/**
 * A list from which one is picked; unless the address says otherwise, the first.
 * @param {string} label @param {string} name @param {[string, string][]} options each with its label
 * @param {() => import("./address.js").Choices} [others] what else changes with it
 */
export function picker(label, name, options, others) {
  const items = options.map(([, text]) => element("option", {}, text));
  const root = element("select", { "aria-label": label }, ...items);
  root.addEventListener("change", () =>
    choose({ ...others?.(), [name]: root.selectedIndex ? options[root.selectedIndex][0] : null }),
  );
  return {
    root,
    /** Shows the choice, and gives its place among the options. */
    read() {
      const at = options.findIndex(([value]) => value === chosen(name));
      root.selectedIndex = Math.max(at, 0);
      return root.selectedIndex;
    },
  };
}

/** A box that filters `names`, and says what is wrong with its text. @param {string} label @param {string} name @param {string[]} names */
export function filterBox(label, name, names) {
  const placeholder = `${label} by regular expression or glob`;
  const box = element("input", { type: "search", "aria-label": label, placeholder, spellcheck: "false" });
  const message = element("span", { class: "message", role: "status" });
  box.addEventListener("input", () => choose({ [name]: box.value || null }, box));
  let [text, pattern] = ["", /(?:)/];
  return {
    root: element("div", { class: "filter" }, box, message),
    /** Shows the choice, and gives its pattern. A text that is none leaves the last one in force. */
    read() {
      if (text === (chosen(name) ?? "")) return pattern;
      text = chosen(name) ?? "";
      if (box.value !== text) box.value = text;
      const reading = readFilter(text, names);
      box.setAttribute("aria-invalid", String(!reading.pattern));
      message.classList.toggle("wrong", !reading.pattern);
      message.textContent = reading.message;
      pattern = reading.pattern ?? pattern;
      return pattern;
    },
  };
}

/** @param {string} text @param {string[]} names @returns {{pattern?: RegExp, message: string}} */
function readFilter(text, names) {
  /** @param {RegExp} pattern */
  const finds = (pattern) => names.some((name) => pattern.test(name));
  let [pattern, fault] = [/** @type {RegExp | undefined} */ (undefined), "it matches nothing"];
  try {
    pattern = new RegExp(text);
    if (finds(pattern)) return { pattern, message: "" };
  } catch (error) {
    fault = String(error).split(": ").at(-1)?.toLowerCase() ?? "";
  }
  const isGlob = /[*?]/.test(text);
  if (isGlob && finds(globPattern(text)))
    return { pattern: globPattern(text), message: `Read as a glob. As a regular expression: ${fault}.` };
  if (pattern) return { pattern, message: "No name matches." };
  return { message: `Not a regular expression: ${fault}.${isGlob ? " No name matches it as a glob." : ""}` };
}

/** As in rules, a glob may match from any directory down. @param {string} glob */
function globPattern(glob) {
  const literal = glob.replace(/[.+^${}()|[\]\\]/g, "\\$&").replaceAll("?", ".");
  return new RegExp(`(?:^|/)${literal.replace(/\*+/g, ".*")}$`);
}
