// @ts-check
// Numbers for people.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export function count(value) {
  return compact.format(value);
}

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return `${Number((value / 1024 ** power).toFixed(1))} ${unit}`;
}

/** @param {number} fraction */
export function share(fraction) {
  return `${(fraction * 100).toFixed(1)}%`;
}

/**
 * An error rate, which may be far too small for a percentage.
 * @param {number} value
 */
export function rate(value) {
  if (value > 0 && value < 1e-5) return Number(value.toPrecision(2)).toExponential();
  return `${Number((value * 100).toPrecision(3))}%`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds >= 172_800) return `${Math.floor(seconds / 86_400)} days`;
  if (seconds >= 7200) return `${Math.floor(seconds / 3600)} hours`;
  return seconds >= 120 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds)} s`;
}
