// Which turns a search and a filter leave, and in what order.

/** @import { Route, Turn } from "page/types.js" */
import { CELLS, FINDINGS, rankOf, TONES, TURNS, toneOf, turnOf, worstFinding } from "page/data.js";
import { byId, fill, h } from "page/dom.js";
import { formatNumber } from "page/format.js";
import { turnMatches } from "page/matches.js";
import { isSearching } from "page/search.js";

const LABEL_LENGTH = 70;
const MOST_OPTIONS = 300; // in one group. Search finds the others

/** @type {Record<string, { label: string, keeps: (turn: Turn) => unknown }>} */
const GENERAL = {
  "": { label: "All turns", keeps: () => true },
  findings: { label: "With a finding", keeps: (turn) => turn.findings.length },
  errors: { label: "With an error", keeps: (turn) => turn.findings.some((n) => toneOf(FINDINGS[n]) === "error") },
  failed: { label: "Failed calls", keeps: (turn) => turn.failed },
  differs: { label: "Answers differ", keeps: (turn) => turn.differs },
  unpaired: { label: "Unpaired", keeps: (turn) => turn.unpaired },
  streamed: { label: "Streamed", keeps: (turn) => turn.streamed },
  open: { label: "In flight", keeps: (turn) => turn.in_progress },
};

/** @type {(value: string, siblings: string[]) => string} */
function findingLabel(value, siblings) {
  const { title, message } = FINDINGS[Number(value)] ?? { title: "An earlier finding" };
  const isShared = siblings.some((other) => other !== value && FINDINGS[Number(other)]?.title === title);
  return isShared ? `${title}: ${message?.slice(0, LABEL_LENGTH)}` : title;
}

/**
 * Filters that each keep the turns with one value. The address names one as its prefix and that value.
 * @typedef {object} Group
 * @property {string} prefix
 * @property {string} label
 * @property {(turn: Turn) => (string | number)[] | undefined} valuesOf
 * @property {typeof findingLabel} [labelOf]
 */

/** @type {Group[]} */
const GROUPS = [
  { prefix: "finding-", label: "By finding", valuesOf: (turn) => turn.findings, labelOf: findingLabel },
  { prefix: "test:", label: "By test", valuesOf: (turn) => turn.tests },
  { prefix: "site:", label: "By call site", valuesOf: (turn) => turn.call_sites },
];

/** @type {(name: string) => (turn: Turn) => unknown} */
function filterNamed(name) {
  if (Object.hasOwn(CELLS, name)) {
    const turns = new Set(CELLS[name].calls.map(turnOf));
    return (turn) => turns.has(turn);
  }
  const group = GROUPS.find(({ prefix }) => name.startsWith(prefix));
  if (group) return (turn) => group.valuesOf(turn)?.some((value) => group.prefix + value === name);
  return GENERAL[Object.hasOwn(GENERAL, name) ? name : ""].keeps;
}

/** @type {(value: string, label: string, count: number) => HTMLElement} */
const option = (value, label, count) => h("option", { value }, `${label} (${formatNumber(count)})`);

/** @type {(group: Group, current: string) => HTMLElement | false} */
function groupOptions({ prefix, label, valuesOf, labelOf }, current) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const turn of TURNS) {
    for (const value of valuesOf(turn) ?? []) counts.set(String(value), (counts.get(String(value)) ?? 0) + 1);
  }
  const offered = new Set(
    [...counts.keys()].sort(new Intl.Collator("en", { numeric: true }).compare).slice(0, MOST_OPTIONS),
  );
  if (current.startsWith(prefix)) offered.add(current.slice(prefix.length));
  const values = [...offered];
  const options = values.map((value) =>
    option(prefix + value, labelOf?.(value, values) ?? value, counts.get(value) ?? 0),
  );
  return options.length > 0 && h("optgroup", { label }, options);
}

/** Offers the filters that keep any turn. A table's cell is offered only while it is the one in use. */
export function fillFilters(current = "") {
  const named = Object.hasOwn(CELLS, current) ? { ...GENERAL, [current]: CELLS[current] } : GENERAL;
  const options = Object.entries(named).map(([name, { label }]) => {
    const count = TURNS.filter(filterNamed(name)).length;
    return (count > 0 || name === current || !name) && option(name, label, count);
  });
  fill(
    byId("show"),
    options,
    GROUPS.map((group) => groupOptions(group, current)),
  );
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
  ["changed", (turn) => -(turn.answer_change ?? 0)],
]);

/** @param {Route} route */
export function selectTurns(route) {
  const keeps = filterNamed(route.show ?? "");
  const turns = TURNS.filter((turn) => keeps(turn) && (!isSearching() || turnMatches(turn)));
  const rank = ORDERS.get(route.sort);
  return rank ? turns.sort((one, another) => rank(one) - rank(another)) : turns;
}
