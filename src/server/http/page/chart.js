// @ts-check
// A line chart, drawn in pixels so that its text keeps its size on any screen.

/**
 * @typedef {object} Axis
 * @property {number[]} ticks Ascending; the first and the last bound the axis.
 * @property {(value: number) => string} label
 * @property {boolean} [logarithmic]
 *
 * @typedef {object} Line
 * @property {string} name Its class in the style sheet.
 * @property {[number, number][]} points
 * @property {boolean} [filled]
 *
 * @typedef {{ x: Axis, y: Axis, lines: Line[] }} Plot
 */

const MARGIN = { top: 8, right: 4, bottom: 22, left: 52 };

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.textContent = text;
  return made;
}

/**
 * @param {Axis} axis
 * @param {number} start
 * @param {number} end
 * @returns {(value: number) => number}
 */
function scale({ ticks, logarithmic }, start, end) {
  const warp = logarithmic ? Math.log : Number;
  const [low, high] = [warp(ticks[0]), warp(ticks[ticks.length - 1])];
  // Far off the chart is far enough, and the logarithm of 0 is no coordinate.
  return (value) => start + (end - start) * Math.max(-10, (warp(value) - low) / (high - low));
}

/**
 * @param {SVGSVGElement} svg
 * @param {Plot} plot
 */
function draw(svg, { x, y, lines }) {
  const { width, height } = svg.getBoundingClientRect();
  const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
  const [toX, toY] = [scale(x, left, right), scale(y, bottom, MARGIN.top)];
  svg.replaceChildren();
  for (const tick of y.ticks) {
    svg.append(
      shape("line", { class: "grid", x1: left, x2: right, y1: toY(tick), y2: toY(tick) }),
      shape("text", { x: left - 8, y: toY(tick) + 4, "text-anchor": "end" }, y.label(tick)),
    );
  }
  x.ticks.forEach((tick, index) => {
    const anchor = index === 0 ? "start" : index === x.ticks.length - 1 ? "end" : "middle";
    svg.append(
      shape("line", { class: "grid", x1: toX(tick), x2: toX(tick), y1: MARGIN.top, y2: bottom }),
      shape("text", { x: toX(tick), y: height - 5, "text-anchor": anchor }, x.label(tick)),
    );
  });
  // An inner <svg> cuts off the lines where they leave the axes.
  const area = shape("svg", { x: left, width: right - left, height: bottom + 1, viewBox: `${left} 0 ${right - left} ${bottom + 1}` });
  svg.append(area);
  for (const { name, points, filled } of lines.filter((line) => line.points.length > 0)) {
    const path = points.map(([across, up]) => `${toX(across)},${toY(up)}`).join(" ");
    if (filled) {
      const [first, last] = [toX(points[0][0]), toX(points[points.length - 1][0])];
      area.append(shape("polygon", { class: name, points: `${first},${bottom} ${path} ${last},${bottom}` }));
    }
    area.append(shape("polyline", { class: name, points: path }));
  }
}

/**
 * Returns a function that shows a plot in `svg` and keeps it fitted.
 * @param {SVGSVGElement} svg
 * @returns {(plot: Plot) => void}
 */
export function chart(svg) {
  /** @type {Plot | undefined} */
  let shown;
  addEventListener("resize", () => shown && draw(svg, shown));
  return (plot) => draw(svg, (shown = plot));
}
