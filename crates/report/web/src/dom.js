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

/** Names and values. @param {[string, Child][]} pairs @param {string} kind */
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

/** As many as theme.css has. */
const THEME_COLOURS = 16;

/** The colour for a place in a list. Past the theme's colours, hues are a golden angle apart. @param {number} at */
export function nthColour(at) {
  if (at >= THEME_COLOURS) {
    const colour = d3.hcl(at * 137.508, 55, 48 + 11 * (at % 3)).formatHex();
    document.documentElement.style.setProperty(`--series-${at}`, colour);
  }
  return `series-${at}`;
}
