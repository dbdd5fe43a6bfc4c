// Numbers, written for a reader.

/** @param {number} number */
export const formatNumber = (number) => number.toLocaleString("en-US");

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} ms */
export const formatMs = (ms) => (ms >= 1000 ? `${(ms / 1000).toFixed(2)} s` : `${Math.round(ms)} ms`);

/** @param {number} size */
export const formatBytes = (size) => (size < 1000 ? `${size} B` : `${formatNumber(Math.round(size / 100) / 10)} kB`);

/** @param {number} share */
export const percent = (share) => `${(share * 100).toFixed(2)}%`;
