// Making elements. Strings become text nodes, so nothing from a trace is ever read as HTML.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Record<string, string | number>} attributes @param {Child[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  fill(made, ...children);
  return made;
}

/** @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
}

/** @param {string} label @param {() => void} action @param {Record<string, string>} attributes */
export function button(label, action, attributes = {}) {
  const made = element("button", { type: "button", ...attributes }, label);
  made.addEventListener("click", action);
  return made;
}

/**
 * Buttons of which one is pressed, at first the first.
 * @template {string} Choice
 * @param {string} label @param {Choice[]} choices @param {(choice: Choice) => void} choose
 */
export function chooser(label, choices, choose) {
  const buttons = choices.map((choice, at) => {
    const press = () => {
      buttons.forEach((other, place) => other.setAttribute("aria-pressed", String(place === at)));
      choose(choice);
    };
    return button(choice, press, { "aria-pressed": String(at === 0) });
  });
  return element("div", { class: "chooser", role: "group", "aria-label": label }, ...buttons);
}

/**
 * A box for a regular expression. One that is not valid is marked, and not passed on.
 * @param {string} label @param {(pattern: RegExp) => void} apply
 */
export function patternBox(label, apply) {
  const placeholder = `${label} by regular expression`;
  const box = element("input", { type: "search", "aria-label": label, placeholder, spellcheck: "false" });
  box.addEventListener("input", () => {
    let pattern;
    try {
      pattern = new RegExp(box.value);
    } catch (error) {
      box.title = String(error);
    }
    box.setAttribute("aria-invalid", String(!pattern));
    if (pattern) {
      box.title = "";
      apply(pattern);
    }
  });
  return box;
}

/** @param {string} title @param {Child[]} children */
export function card(title, ...children) {
  return element("section", { class: "card", "aria-label": title }, element("h2", {}, title), ...children);
}

/** @param {Child[]} children */
export const remark = (...children) => element("p", { class: "remark" }, ...children);

/** @param {Key} key @param {Child} [value] */
export function swatch({ label, colour }, value) {
  const patch = element("i", { style: `background: var(--${colour})` });
  return element("span", { class: "key" }, patch, label, value && element("b", {}, value));
}

/** A bar of coloured shares, each from 0 to 1. @param {(Key & {share: number})[]} parts */
export function stack(parts) {
  const pieces = parts
    .filter((part) => part.share > 0)
    .map(({ label, colour, share }) => {
      return element("i", { title: label, style: `width: ${share * 100}%; background: var(--${colour})` });
    });
  return element("span", { class: "stack" }, ...pieces);
}

/** Names and values. @param {[string, string][]} pairs @param {string} kind */
export function figures(pairs, kind) {
  const items = pairs.map(([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value)),
  );
  return element("dl", { class: kind }, ...items);
}

/** The value that the theme gives a colour. @param {string} name */
export function colourOf(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** The colour for a place in a list. @param {number} at */
export const nthColour = (at) => `series-${at % 8}`;
