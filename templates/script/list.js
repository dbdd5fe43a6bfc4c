// The list of turns. Only those around the chosen one are drawn.

/** @import { Child, Route, Turn } from "page/types.js" */
/** @import { Filter } from "page/search.js" */
import { CONVERSATIONS, DATA, severityLabel, TURNS, toneOf, turnOf, worstFinding } from "page/data.js";
import { byId, fill, h, icon, reveal } from "page/dom.js";
import { counted, formatMs, formatNumber } from "page/format.js";
import { link } from "page/route.js";
import { FILTERS, isSearching, ORDERS, selectTurns } from "page/search.js";

const TURNS_AROUND = 150;

/** @type {{ key: string | null, turns: Turn[], links: Map<Turn | undefined, HTMLElement> }} */
export const list = { key: null, turns: [], links: new Map() };

/** Offers the filters that keep any turn. A table's cell is offered only while it is the one in use. */
export function fillFilters(current = "") {
  /** @param {Filter} filter */
  function option({ value, label, keeps }) {
    const count = TURNS.filter(keeps).length;
    return (count > 0 || value === current) && h("option", { value }, `${label} (${formatNumber(count)})`);
  }
  const general = FILTERS.filter(({ source, value }) => !source || (source === "cell" && value === current));
  const byFinding = FILTERS.filter(({ source }) => source === "finding").map(option);
  fill(byId("show"), general.map(option), byFinding.some(Boolean) && h("optgroup", { label: "By finding" }, byFinding));
}

/** @param {Turn} turn */
function severitySign(turn) {
  const worst = worstFinding(turn);
  if (!worst && !turn.failed) return null;
  const label = worst ? severityLabel(worst) : "failed";
  return h("span.sign", { role: "img", "aria-label": label, title: label }, icon(worst ? toneOf(worst) : "error"));
}

/** @param {Turn} turn */
function turnLink(turn) {
  const facts = [
    turn.calls.map((calls) => (calls.length ? `#${calls[0]}` : "–")).join(" → "),
    turn.outcome,
    turn.ms != null && formatMs(turn.ms),
    turn.tokens != null && `${formatNumber(turn.tokens)} tok`,
  ];
  const node = h(
    `a.entry.${turn.detail ? "" : "bare"}`,
    { href: link({ call: turn.key }) },
    h("span.title", turn.title),
    severitySign(turn),
    h("span.aside", facts.filter(Boolean).join(" · ")),
  );
  list.links.set(turn, node);
  return node;
}

/** @param {Turn} turn */
const heading = (turn) =>
  CONVERSATIONS[turn.conversation].length > 1
    ? h("h4", `Conversation ${formatNumber(turn.conversation + 1)}`, h("span", turn.model))
    : h("hr");

/** @type {(start: number, end: number, grouped: boolean) => void} */
function drawList(start, end, grouped) {
  list.links.clear();
  const turns = list.turns.slice(start, end);
  /** @type {(count: number, from: number, to: number) => Child} */
  const more = (count, from, to) =>
    count > 0 &&
    h("button.more", { click: () => drawList(Math.max(from, 0), to, grouped) }, `${formatNumber(count)} more`);
  fill(
    byId("list"),
    more(start, start - TURNS_AROUND, end),
    turns.map((turn, n) => [
      grouped && turn.conversation !== turns[n - 1]?.conversation && heading(turn),
      turnLink(turn),
    ]),
    more(list.turns.length - end, start, end + 2 * TURNS_AROUND),
  );
}

/**
 * Draws the list, and returns the turn to show: the one that the route names, or else the first that is left.
 * @type {(route: Route) => Turn | undefined}
 */
export function showList(route) {
  const key = JSON.stringify([route.q, route.show, route.sort]);
  const changed = key !== list.key;
  if (changed) Object.assign(list, { key, turns: selectTurns(route) });
  const chosen = route.call ? turnOf(route.call) : list.turns[0];
  const index = chosen ? list.turns.indexOf(chosen) : -1;
  if (changed || (index >= 0 && !list.links.has(chosen))) {
    drawList(Math.max(index - TURNS_AROUND, 0), index + TURNS_AROUND, !ORDERS.has(route.sort));
  }
  const withoutDetail = isSearching() ? TURNS.filter((turn) => !turn.detail).length : 0;
  fill(
    byId("count"),
    list.turns.length < TURNS.length && `${formatNumber(list.turns.length)} of ${counted(TURNS.length, "turn")}. `,
    withoutDetail > 0 &&
      `In ${counted(withoutDetail, "turn")} without details, only the title, model and findings were searched. `,
    DATA.unlisted > 0 && `${counted(DATA.unlisted, "more turn")} did not fit in this page.`,
  );
  for (const [turn, node] of list.links) node.ariaCurrent = turn === chosen ? "true" : null;
  const current = list.links.get(chosen);
  if (current) reveal(current, byId("list"));
  return chosen;
}
