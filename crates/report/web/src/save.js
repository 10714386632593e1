// Saving a plot as a file.

import { colourOf } from "./dom.js";
import { count, slug } from "./format.js";

/** @typedef {import("./plot.js").Plot} SavedPlot */
/** @typedef {import("./axes.js").Group} Picture */

/** In pixels: the margin, a line's height, and the width of a letter of the fixed font. */
const [EDGE, LINE, LETTER] = [12, 18, 7.3];
/** The most letters of a subject that go into a file's name. */
const NAME_LETTERS = 100;

/** The plot as an SVG document of its own, with its title and keys. @param {SavedPlot} plot */
function standalone({ svg, title, subject, keys, hottest }) {
  const width = svg.width.baseVal.value + 2 * EDGE;
  /** @type {Picture} */
  const picture = d3.create("svg");
  picture.attr("font-family", "sans-serif").attr("font-size", 12).attr("fill", colourOf("text"));
  picture.append("rect").attr("width", "100%").attr("height", "100%").attr("fill", colourOf("card"));
  let y = 22;
  writeAt(picture, EDGE, y, title).attr("font-weight", "bold");
  const letters = Math.floor((width - 2 * EDGE) / LETTER);
  for (const line of subject.match(new RegExp(`.{1,${letters}}`, "gu")) ?? [])
    writeAt(picture, EDGE, (y += LINE), line).attr("font-family", "monospace");
  y = drawKeys(picture, keys, y, width);
  if (hottest) drawRamp(picture, hottest, (y += LINE));
  picture
    .append(() => /** @type {Element} */ (svg.cloneNode(true)))
    .attr("x", EDGE)
    .attr("y", y + 8);
  const height = y + 16 + svg.height.baseVal.value;
  const root = /** @type {Element} */ (picture.attr("width", width).attr("height", height).node());
  return { text: new XMLSerializer().serializeToString(root), width, height };
}

/** @param {Picture} picture @param {number} x @param {number} y @param {string} text */
const writeAt = (picture, x, y, text) => picture.append("text").attr("x", x).attr("y", y).text(text);

/** @param {Picture} picture @param {number} x @param {number} y of the text beside it @param {number} width @param {string} fill */
function drawPatch(picture, x, y, width, fill) {
  const patch = picture.append("rect").attr("fill", fill);
  patch
    .attr("x", x)
    .attr("y", y - 9)
    .attr("width", width)
    .attr("height", 10);
}

/** Draws keys on the lines after `y`, and gives the last line's place. @param {Picture} picture @param {Key[]} keys @param {number} y @param {number} width */
function drawKeys(picture, keys, y, width) {
  let x = Infinity;
  for (const { label, colour } of keys) {
    const needed = 28 + 7 * label.length;
    if (x + needed > width) [x, y] = [EDGE, y + LINE];
    drawPatch(picture, x, y, 10, colourOf(colour));
    writeAt(picture, x + 14, y, label);
    x += needed;
  }
  return y;
}

/** A heat map's key. @param {Picture} picture @param {number} hottest @param {number} y */
function drawRamp(picture, hottest, y) {
  const gradient = picture.append("linearGradient").attr("id", "heat");
  for (const stop of [0, 1, 2, 3])
    gradient
      .append("stop")
      .attr("offset", stop / 3)
      .attr("stop-color", colourOf(`heat-${stop}`));
  writeAt(picture, EDGE, y, "1");
  drawPatch(picture, EDGE + 12, y, 70, "url(#heat)");
  writeAt(picture, EDGE + 88, y, `${count(hottest)} in a cell`);
}

/** @param {{text: string, width: number, height: number}} picture @returns {Promise<Blob | null>} */
async function rasterise({ text, width, height }) {
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(text)}`;
  await image.decode();
  const canvas = Object.assign(document.createElement("canvas"), { width: 2 * width, height: 2 * height });
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

/** @param {SavedPlot} plot @param {"svg" | "png"} format */
export async function savePlot(plot, format) {
  const picture = standalone(plot);
  const blob =
    format === "svg" ? new Blob([picture.text], { type: "image/svg+xml" }) : await rasterise(picture);
  if (!blob) return;
  // A path's end says most.
  const name = slug(`${plot.title} ${plot.subject && "of"} ${slug(plot.subject).slice(-NAME_LETTERS)}`);
  const link = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(blob),
    download: `${name}.${format}`,
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
