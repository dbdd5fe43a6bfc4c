// The phrase that is being searched for, and its highlights.

import { byId } from "page/dom.js";

const MOST_HIGHLIGHTS = 2000;
// Each of these holds one text, which marked words or JSON tokens may split into several nodes.
const WHOLE_TEXTS = ".text, .line, td.code";

/** @type {RegExp | null} */
let pattern = null;
export let phrase = "";

export function setSearch(query = "") {
  phrase = query.trim();
  pattern = phrase ? new RegExp(phrase.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi") : null;
}

export const isSearching = () => pattern !== null;

/**
 * Returns where the phrase first is in a text, or -1.
 * @param {string} text
 */
export const offsetIn = (text) => (pattern ? text.search(pattern) : -1);

/** @param {string} text */
export const matchesSearch = (text) => offsetIn(text) >= 0;

/** Returns the text nodes of the conversations view, grouped by the text that they are part of. */
function drawnTexts() {
  /** @type {Map<Node, Text[]>} */
  const texts = new Map();
  const walker = document.createTreeWalker(byId("calls"), NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = /** @type {Text} */ (walker.currentNode);
    const whole = node.parentElement?.closest(WHOLE_TEXTS) ?? node;
    if (!texts.has(whole)) texts.set(whole, []);
    texts.get(whole)?.push(node);
  }
  return texts.values();
}

/**
 * Returns the node that holds an offset of the nodes' joined text, and the offset within it.
 * @type {(nodes: Text[], offset: number) => [Text, number]}
 */
function locate(nodes, offset) {
  let n = 0;
  let rest = offset;
  for (; n < nodes.length - 1 && rest >= nodes[n].length; n++) rest -= nodes[n].length;
  return [nodes[n], rest];
}

/** Highlights what matches the search, and returns the ranges of the matches. */
export function highlightSearch() {
  /** @type {Range[]} */
  const ranges = [];
  for (const nodes of pattern ? drawnTexts() : []) {
    const text = nodes.map((node) => node.data).join("");
    for (const { index, 0: found } of pattern ? text.matchAll(pattern) : []) {
      if (ranges.length >= MOST_HIGHLIGHTS) break;
      const range = new Range();
      range.setStart(...locate(nodes, index));
      range.setEnd(...locate(nodes, index + found.length));
      ranges.push(range);
    }
  }
  CSS.highlights?.set("found", new Highlight(...ranges));
  return ranges;
}
