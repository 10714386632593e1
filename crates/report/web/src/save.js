// Saving a plot as a file.

import { colourOf } from "./dom.js";

/**
 * The plot as an SVG document of its own, with its title and keys.
 * @param {SVGSVGElement} drawn @param {string} title @param {Key[]} keys
 */
function standalone(drawn, title, keys) {
  const width = drawn.width.baseVal.value + 24;
  const picture = d3
    .create("svg")
    .attr("font-family", "sans-serif")
    .attr("font-size", 12)
    .attr("fill", colourOf("text"));
  picture.append("rect").attr("width", "100%").attr("height", "100%").attr("fill", colourOf("card"));
  picture.append("text").attr("x", 12).attr("y", 22).attr("font-weight", "bold").text(title);
  let [x, y] = [12, 42];
  for (const { label, colour } of keys) {
    const needed = 28 + 7 * label.length;
    if (x > 12 && x + needed > width) [x, y] = [12, y + 18];
    picture
      .append("rect")
      .attr("x", x)
      .attr("y", y - 9)
      .attr("width", 10)
      .attr("height", 10)
      .attr("fill", colourOf(colour));
    picture
      .append("text")
      .attr("x", x + 14)
      .attr("y", y)
      .text(label);
    x += needed;
  }
  picture
    .append(() => /** @type {Element} */ (drawn.cloneNode(true)))
    .attr("x", 12)
    .attr("y", y + 8);
  const height = y + 16 + drawn.height.baseVal.value;
  const root = /** @type {Element} */ (picture.attr("width", width).attr("height", height).node());
  return { text: new XMLSerializer().serializeToString(root), width, height };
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

/** @param {SVGSVGElement} drawn @param {string} title @param {Key[]} keys @param {"svg" | "png"} format */
export async function savePlot(drawn, title, keys, format) {
  const picture = standalone(drawn, title, keys);
  const blob =
    format === "svg" ? new Blob([picture.text], { type: "image/svg+xml" }) : await rasterise(picture);
  if (!blob) return;
  const name = title
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .slice(0, 100);
  const link = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(blob),
    download: `${name}.${format}`,
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
