// Which turns a search and a filter leave, and in what order.

/** @import { AlignmentView, BlockView, FindingView, Route, RowView, Turn } from "page/types.js" */
import {
  callName,
  callsOf,
  DATA,
  FINDINGS,
  rankOf,
  rowsOf,
  TONES,
  TURNS,
  textOf,
  toneOf,
  turnOf,
  worstFinding,
} from "page/data.js";
import { byId } from "page/dom.js";

/** @typedef {{ value: string, label: string, keeps: (turn: Turn) => unknown, source?: "finding" | "cell" }} Filter */

const LABEL_LENGTH = 70;
const MOST_HIGHLIGHTS = 2000;

/** @param {FindingView} finding */
const findingLabel = (finding) =>
  FINDINGS.some((other) => other !== finding && other.rule === finding.rule)
    ? `${finding.rule}: ${finding.message.slice(0, LABEL_LENGTH)}`
    : finding.rule;

/** @type {Filter[]} */
export const FILTERS = [
  { value: "", label: "All turns", keeps: () => true },
  { value: "findings", label: "With a finding", keeps: (turn) => turn.findings.length },
  {
    value: "errors",
    label: "With an error",
    keeps: (turn) => turn.findings.some((n) => toneOf(FINDINGS[n]) === "error"),
  },
  { value: "failed", label: "Failed calls", keeps: (turn) => turn.failed },
  { value: "differs", label: "Answers differ", keeps: (turn) => turn.differs },
  { value: "unpaired", label: "Unpaired", keeps: (turn) => turn.unpaired },
  { value: "streamed", label: "Streamed", keeps: (turn) => turn.streamed },
];
for (const [n, finding] of FINDINGS.entries()) {
  const label = findingLabel(finding);
  FILTERS.push({ value: `finding-${n}`, label, keeps: (turn) => turn.findings.includes(n), source: "finding" });
}
for (const [value, cell] of Object.entries(DATA.cells)) {
  const turns = new Set(cell.calls.map(turnOf));
  FILTERS.push({ value, label: cell.label, keeps: (turn) => turns.has(turn), source: "cell" });
}

/** @param {Turn} turn */
function worstRank(turn) {
  const worst = worstFinding(turn);
  return worst ? rankOf(worst) : TONES.length;
}

/** @type {Map<string | undefined, (turn: Turn) => number>} */
export const ORDERS = new Map([
  ["worst", worstRank],
  ["slowest", (turn) => -(turn.ms ?? 0)],
  ["largest", (turn) => -(turn.tokens ?? 0)],
]);

/** @type {RegExp | null} */
let pattern = null;

export function setSearch(query = "") {
  pattern = query.trim() ? new RegExp(query.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi") : null;
}

export const isSearching = () => pattern !== null;

/** @param {string} text */
export const matchesSearch = (text) => pattern !== null && text.search(pattern) >= 0;

/** @type {<Key>(read: (key: Key) => string) => (key: Key) => string} */
function cached(read) {
  const texts = new Map();
  return (key) => texts.get(key) ?? texts.set(key, read(key)).get(key);
}

/** @param {BlockView | null} block */
function blockWords(block) {
  if (!block) return [];
  const texts = [block.text, ...(block.citations ?? []), ...(block.attachments ?? []).map((one) => one.name)];
  return [block.label, block.name, block.call_id, ...texts.map(textOf)];
}

const rowWords = cached((/** @type {RowView} */ row) => row.blocks.flatMap(blockWords).join("\n"));

const turnWords = cached((/** @type {Turn} */ turn) => {
  const findings = turn.findings.flatMap((n) => [FINDINGS[n].rule, FINDINGS[n].message]);
  const calls = (turn.detail?.calls.flat() ?? []).flatMap((call) => [
    ...[call.url, call.request.headers, call.response.headers].map(textOf),
    ...call.facts.map(([, value]) => value),
    ...(call.texts ?? []).flatMap((text) => text.versions.map((version) => textOf(version.text))),
  ]);
  return [turn.title, turn.model, turn.outcome, ...callsOf(turn).map(callName), ...findings, ...calls].join("\n");
});

/**
 * Returns whether a row matches the search. Folded history is skipped, so a phrase leads to the turn that added it.
 * @param {AlignmentView} alignment
 */
export const alignmentMatches = ({ sections }) =>
  pattern !== null &&
  sections.some((section) => !section.folded && rowsOf(section).some((row) => matchesSearch(rowWords(row))));

/** @param {Turn} turn */
const matches = (turn) => matchesSearch(turnWords(turn)) || turn.detail?.alignments.some(alignmentMatches);

/** @param {Route} route */
export function selectTurns(route) {
  const filter = FILTERS.find((one) => one.value === route.show) ?? FILTERS[0];
  const turns = TURNS.filter((turn) => filter.keeps(turn) && (!pattern || matches(turn)));
  const rank = ORDERS.get(route.sort);
  return rank ? turns.sort((one, another) => rank(one) - rank(another)) : turns;
}

/** Highlights what matches the search, and returns the elements that hold a match. */
export function highlightSearch() {
  if (!CSS.highlights) return [];
  const highlight = new Highlight();
  const walker = document.createTreeWalker(byId("calls"), NodeFilter.SHOW_TEXT);
  while (pattern && walker.nextNode() && highlight.size < MOST_HIGHLIGHTS) {
    const node = /** @type {Text} */ (walker.currentNode);
    for (const { index, 0: text } of node.data.matchAll(pattern)) {
      const range = { startContainer: node, startOffset: index, endContainer: node, endOffset: index + text.length };
      highlight.add(new StaticRange(range));
    }
  }
  CSS.highlights.set("found", highlight);
  return [...highlight].map((range) => range.startContainer.parentElement);
}
