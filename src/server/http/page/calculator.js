// @ts-check
// The sizing calculator. Every figure comes from the server's own sizing code.

import { chart } from "./chart.js";
import { ask, element, find, show } from "./dom.js";
import * as format from "./format.js";

/**
 * @typedef {{ items: number, bytes: number, probes: number, error_rate: number }} Point
 * @typedef {{ kind: string, full: Point, points: Point[] }} Curve
 */

const itemsField = find("items", HTMLInputElement);
const errorField = find("error", HTMLInputElement);
const plotCurves = chart(find("curves", SVGSVGElement));
let latestQuestion = 0;

/** @param {Curve} curve */
function row({ kind, full, points }) {
  const overloaded = points[points.length - 1];
  const figures = [
    format.bytes(full.bytes),
    ((full.bytes * 8) / full.items).toFixed(2),
    String(full.probes),
    format.rate(overloaded.error_rate),
    format.bytes(overloaded.bytes),
  ];
  return element("tr", kind, element("th", "", kind), ...figures.map((figure) => element("td", "", figure)));
}

/**
 * Powers of ten from 100% down to well under `rate`.
 * @param {number} rate
 */
function rateTicks(rate) {
  const decades = Math.ceil(-Math.log10(rate)) + 2;
  const step = Math.ceil(decades / 5);
  const steps = Math.ceil(decades / step);
  return Array.from({ length: steps + 1 }, (_, index) => Number(`1e${(index - steps) * step}`));
}

/**
 * @param {Curve[]} curves
 * @param {number} items
 * @param {number} rate
 */
function showCurves(curves, items, rate) {
  const [least, most] = [items / 10, items * 10];
  /** @type {import("./chart.js").Line[]} */
  const lines = curves.map(({ kind, points }) => ({
    name: kind,
    points: points.map((point) => [point.items, point.error_rate]),
  }));
  plotCurves({
    x: { ticks: [least, items, most], logarithmic: true, label: (at) => `${format.count(at)} items` },
    y: { ticks: rateTicks(rate), logarithmic: true, label: format.rate },
    lines: [{ name: "asked", points: [[least, rate], [most, rate]] }, ...lines],
  });
  show("sizes", ...curves.map(row));
}

async function calculate() {
  const question = ++latestQuestion;
  const [items, rate] = [itemsField.valueAsNumber, Number((errorField.valueAsNumber / 100).toPrecision(12))];
  /** @type {Curve[] | Error} */
  const answer = await ask(`api/size?items=${items}&error=${rate}`).catch((error) => error);
  // Answers can overtake each other while someone types.
  if (question !== latestQuestion) return;
  find("sizing", HTMLElement).classList.toggle("stale", answer instanceof Error);
  if (answer instanceof Error) {
    show("size-problem", answer.message);
  } else {
    show("size-problem");
    showCurves(answer, items, rate);
  }
}

itemsField.addEventListener("input", calculate);
errorField.addEventListener("input", calculate);
calculate();
