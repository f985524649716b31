// @ts-check
// A Bloom filter small enough to watch. It lives in the page, and the server never hears of it.

import { element, find, show } from "./dom.js";

const BITS = 50;
const PROBES = 3;
const FIRST_WORDS = ["alder", "birch", "cedar", "elm", "hazel", "larch", "maple"];
const STRANGERS = `acacia apple ash aspen bamboo banyan baobab beech box cherry chestnut cypress ebony
  elder fig fir ginkgo hawthorn hemlock hickory holly hornbeam juniper laurel lemon lilac linden
  magnolia mango mulberry myrtle oak olive palm peach pear pecan pine plum poplar quince redwood rowan
  sequoia spruce sycamore tamarind teak walnut willow yew`.split(/\s+/);

const wordField = find("word", HTMLInputElement);
const words = new Set(FIRST_WORDS);

/**
 * Three different bits, drawn from a generator that the word seeds.
 * @param {string} word
 */
function bitsOf(word) {
  let state = new TextEncoder().encode(word).reduce((hash, byte) => Math.imul(hash ^ byte, 16777619), 2166136261);
  /** @type {Set<number>} */
  const bits = new Set();
  while (bits.size < PROBES) {
    state = (state + 0x9e3779b9) | 0;
    const mixed = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    bits.add(((mixed ^ (mixed >>> 13)) >>> 0) % BITS);
  }
  return [...bits].sort((one, other) => one - other);
}

/** @param {number} bit */
function setterOf(bit) {
  return [...words].find((word) => bitsOf(word).includes(bit));
}

/**
 * @param {string} tone
 * @param {string} verdict
 * @param {string} reason
 * @param {number[]} probed
 */
function render(tone, verdict, reason, probed = []) {
  const set = new Set([...words].flatMap(bitsOf));
  const cells = Array.from({ length: BITS }, (_, bit) => {
    const cell = element("li", set.has(bit) ? "set" : "", String(bit));
    cell.classList.toggle("probed", probed.includes(bit));
    return cell;
  });
  let odds = 1;
  for (let probe = 0; probe < PROBES; probe++) odds *= Math.max(0, set.size - probe) / (BITS - probe);
  show("bits", ...cells);
  show("verdict", element("strong", "", verdict), ` ${reason}`);
  show("words", ...[...words].map((word) => element("li", "badge plain", word)));
  show("odds", `${set.size} of ${BITS} bits are set, so ${(odds * 100).toFixed(1)}% of other words get a “maybe”.`);
  for (const id of ["bits", "verdict"]) find(id, HTMLElement).className = tone;
}

/** @param {string} word */
function add(word) {
  words.add(word);
  render("good", "Added.", `“${word}” sets bits ${bitsOf(word).join(", ")}.`, bitsOf(word));
}

/** @param {string} word */
function check(word) {
  const bits = bitsOf(word);
  const clear = bits.find((bit) => setterOf(bit) === undefined);
  if (clear !== undefined) {
    render("busy", "Surely absent.", `“${word}” needs bit ${clear}, which is clear.`, bits);
  } else if (words.has(word)) {
    render("good", "Maybe present.", `And rightly: “${word}” was added.`, bits);
  } else {
    const causes = bits.map((bit) => `${setterOf(bit)} set ${bit}`).join(", ");
    render("warn", "False positive.", `“${word}” was never added, but ${causes}.`, bits);
  }
}

function findFalsePositive() {
  const candidates = [...STRANGERS, ...STRANGERS.flatMap((word) => STRANGERS.map((other) => `${word}-${other}`))];
  const found = candidates.find((word) => !words.has(word) && bitsOf(word).every(setterOf));
  if (found) check((wordField.value = found));
  else render("plain", "None found.", "Too few bits are set; add more words.");
}

find("word-form", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const word = wordField.value.trim();
  if (word) (event.submitter?.getAttribute("value") === "check" ? check : add)(word);
  wordField.select();
});
find("find", HTMLElement).addEventListener("click", findFalsePositive);
find("clear", HTMLElement).addEventListener("click", () => {
  words.clear();
  render("plain", "Empty.", "Every word is surely absent.");
});
render("plain", "Try it.", "These trees are in the filter. Check one of them, and then some others.");
