// @ts-check
// Polls the server, and shows its state, its main figures and its throughput.

import { chart } from "./chart.js";
import { ask, element, find, show } from "./dom.js";
import { showFilters } from "./filters.js";
import * as format from "./format.js";

/**
 * @typedef {"commands" | "checks" | "adds" | "unready_lookups"} Counter
 * @typedef {"loading" | "replica" | "out_of_sync" | "log_failing" | "snapshot_failing"} Flag
 * @typedef {"uptime_seconds" | "clients" | "used_memory" | "max_memory" | "absent_answers"
 *   | "filter_count" | "ready_filters" | "filters_left_out"} Figure
 * @typedef {Record<Counter | Figure, number> & Record<Flag, boolean>
 *   & { version: string, risks: string[], filters: import("./filters.js").Filter[] }} Status
 */

const POLL_MILLISECONDS = 1000;
const SHOWN_SECONDS = 60;

const plotThroughput = chart(find("throughput", SVGSVGElement));
/** @type {Status[]} */
let history = [];

/** @param {Status} status */
function remember(status) {
  const age = (/** @type {Status} */ old) => status.uptime_seconds - old.uptime_seconds;
  // Counters from before a restart or CONFIG RESETSTAT cannot be compared.
  history = history.filter((old) => age(old) > 0 && age(old) <= SHOWN_SECONDS + 2 && old.commands <= status.commands);
  history.push({ ...status, filters: [] });
}

/**
 * How fast a counter rose, against seconds before now.
 * @param {Counter} counter
 * @returns {[number, number][]}
 */
function rates(counter) {
  const now = history[history.length - 1].uptime_seconds;
  return history.slice(1).map((after, index) => {
    const before = history[index];
    const rise = Math.max(0, after[counter] - before[counter]);
    return [after.uptime_seconds - now, rise / (after.uptime_seconds - before.uptime_seconds)];
  });
}

/** @param {Counter} counter */
function presentRate(counter) {
  return rates(counter).at(-1)?.[1] ?? 0;
}

function showThroughput() {
  /** @type {Counter[]} */
  const counters = ["commands", "adds", "checks"];
  const lines = counters.map((name) => ({ name, points: rates(name), filled: name === "checks" }));
  const peak = Math.max(10, ...lines.flatMap((line) => line.points.map(([, rate]) => rate)));
  const magnitude = 10 ** Math.floor(Math.log10(peak));
  const top = Math.ceil(peak / magnitude) * magnitude;
  plotThroughput({
    x: { ticks: [-SHOWN_SECONDS, -SHOWN_SECONDS / 2, 0], label: (at) => (at < 0 ? `${-at} s ago` : "now") },
    y: { ticks: [0, top / 2, top], label: (rate) => `${format.count(rate)}/s` },
    lines,
  });
}

/** @param {Status} status */
function showFigures(status) {
  const role = status.replica ? "replica" : "primary";
  const clients = `${status.clients} ${status.clients === 1 ? "client" : "clients"}`;
  show("about", `${status.version} · ${role} · ${clients} · up ${format.duration(status.uptime_seconds)}`);
  show("check-rate", history.length > 1 ? format.count(Math.round(presentRate("checks"))) : "–");
  show("command-rate", `${format.count(Math.round(presentRate("commands")))} commands a second`);
  show("stopped", status.checks > 0 ? format.share(status.absent_answers / status.checks) : "–");
  show("stopped-note", `${format.count(status.absent_answers)} of ${format.count(status.checks)} were surely absent`);
  show("filter-count", status.filter_count.toLocaleString("en"));
  show("filter-note", `${status.ready_filters.toLocaleString("en")} ready to guard`);
  show("memory", format.bytes(status.used_memory));
  show("memory-note", status.max_memory > 0 ? `of ${format.bytes(status.max_memory)} allowed` : "no limit");
}

/** @param {Status} status */
function troublesOf(status) {
  return [
    status.log_failing && "The log cannot be written, so writes are refused.",
    status.snapshot_failing && "The latest snapshot failed.",
    status.out_of_sync && "This replica is not in sync with its primary.",
    presentRate("unready_lookups") > 0 &&
      "BF.GUARD is meeting a filter that is missing or not ready, so those lookups all reach the database.",
    ...status.risks,
  ].filter((trouble) => trouble !== false);
}

/**
 * @param {"serving" | "loading" | "unreachable"} state
 * @param {string[]} troubles
 */
function showState(state, troubles) {
  const tone = { serving: "good", loading: "warn", unreachable: "bad" }[state];
  find("state", HTMLElement).className = `badge ${tone}`;
  show("state", state);
  show("troubles", ...troubles.map((trouble) => element("p", "trouble", trouble)));
}

async function poll() {
  try {
    /** @type {Status} */
    const status = await ask("api/status");
    remember(status);
    showState(status.loading ? "loading" : "serving", troublesOf(status));
    showFigures(status);
    showThroughput();
    if (!status.loading) showFilters(status.filters, status.filters_left_out);
  } catch (error) {
    showState("unreachable", [`The figures below are old, since the server gave no new ones (${error}).`]);
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

poll();
