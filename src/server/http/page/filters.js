// @ts-check
// The table of filters.

import { element, find, show } from "./dom.js";
import * as format from "./format.js";

/**
 * @typedef {object} Filter
 * @property {number} db
 * @property {string} key
 * @property {string} kind
 * @property {string} layout
 * @property {boolean} ready
 * @property {boolean} rebuilding
 * @property {number} capacity
 * @property {number} items
 * @property {number} layers
 * @property {number} bytes
 * @property {number} error_rate
 * @property {number} current_error_rate
 * @property {number} fill
 * @property {number} checks
 * @property {number} absent_answers
 */

const MOST_ROWS = 25;
/** The present rate is an estimate, so a little over the target is no alarm. */
const TOLERANCE = 1.25;

const search = find("search", HTMLInputElement);
/** @type {{ filters: Filter[], leftOut: number }} */
let latest = { filters: [], leftOut: 0 };

/** @param {Filter} filter */
function isOverTarget(filter) {
  return filter.current_error_rate > filter.error_rate * TOLERANCE;
}

/**
 * @param {string} title What stands in for the column's heading on a narrow screen.
 * @param {string} className
 * @param {...(Node | string)} children
 */
function cell(title, className, ...children) {
  const made = element("td", className, ...children);
  made.dataset.title = title;
  return made;
}

/** @param {number} fraction */
function bar(fraction, className = "") {
  const filled = element("div", "");
  filled.style.width = format.share(Math.min(1, fraction));
  return element("div", `bar ${className}`, filled);
}

/** @param {Filter} filter */
function row(filter) {
  const traits = [
    filter.kind,
    filter.layout === "redis" && "Redis layout",
    filter.layers > 1 && `${filter.layers} layers`,
    filter.db > 0 && `db ${filter.db}`,
    filter.rebuilding && "rebuilding",
  ];
  const stopped = filter.absent_answers / Math.max(1, filter.checks);
  return element(
    "tr",
    "",
    element("th", "", element("div", "key", filter.key), element("div", "note", traits.filter(Boolean).join(" · "))),
    cell("Guard", "", filter.ready ? element("span", "badge good", "ready") : element("span", "badge plain", "not ready")),
    cell("Items", "number", format.count(filter.items), element("div", "note", `of ${format.count(filter.capacity)}`)),
    cell("Memory", "number", format.bytes(filter.bytes)),
    cell("Fill", "gauge plain", format.share(filter.fill), bar(filter.fill)),
    cell(
      "Error rate",
      `gauge ${isOverTarget(filter) ? "bad" : "good"}`,
      format.rate(filter.current_error_rate),
      element("span", "note", `asked ${format.rate(filter.error_rate)}`),
      bar(filter.current_error_rate / filter.error_rate / 2, "marked"),
    ),
    cell(
      "Lookups stopped",
      "gauge busy",
      filter.checks > 0 ? format.share(stopped) : "–",
      element("span", "note", `of ${format.count(filter.checks)}`),
      bar(stopped),
    ),
  );
}

function render() {
  const { filters, leftOut } = latest;
  const matching = filters
    .filter((filter) => filter.key.toLowerCase().includes(search.value.toLowerCase()))
    .sort((one, other) => Number(isOverTarget(other)) - Number(isOverTarget(one)));
  show("filters", ...matching.slice(0, MOST_ROWS).map(row));
  const notes = [
    filters.length === 0 && "No filters yet. Create one with BF.RESERVE users 0.01 1000000.",
    filters.length > 0 && matching.length === 0 && "No key matches.",
    matching.length > MOST_ROWS && `The first ${MOST_ROWS} of ${matching.length}; search to see others.`,
    leftOut > 0 && `${leftOut.toLocaleString("en")} smaller, quieter filters are left out; BF.STATS reports on any.`,
  ];
  show("filters-note", ...(notes.some(Boolean) ? [notes.filter(Boolean).join(" ")] : []));
}

/**
 * @param {Filter[]} filters
 * @param {number} leftOut
 */
export function showFilters(filters, leftOut) {
  latest = { filters, leftOut };
  render();
}

search.addEventListener("input", render);
