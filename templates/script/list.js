// The list of turns. Only those around the chosen one are drawn.

/** @import { Child, Route, Turn } from "page/types.js" */
import { CONVERSATIONS, DATA, dataVersion, severityLabel, TURNS, toneOf, turnOf, worstFinding } from "page/data.js";
import { byId, fill, h, icon, reveal } from "page/dom.js";
import { ORDERS, selectTurns } from "page/filters.js";
import { counted, formatMs, formatNumber } from "page/format.js";
import { connection, searched, searchServer } from "page/live.js";
import { keepingScroll, keepingState } from "page/place.js";
import { link } from "page/route.js";
import { isSearching, phrase } from "page/search.js";

const TURNS_AROUND = 150;

/** `key` stands for the search, the filter and the order, and `version` for the data that they were applied to. */
export const list = { key: "", version: "", turns: /** @type {Turn[]} */ ([]) };

const drawn = { start: 0, end: 0, links: /** @type {Map<Turn | undefined, HTMLElement>} */ (new Map()) };

/** @param {Turn} turn */
function severitySign(turn) {
  if (turn.in_progress) return h("span.sign", h("span.pulse"));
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
    turn.tokens != null && `${formatNumber(turn.tokens)} tokens`,
  ];
  const origin = turn.tests?.at(-1) ?? turn.call_sites?.at(-1);
  const node = h(
    `a.entry.${turn.detail || DATA.live ? "" : "bare"}`,
    { href: link({ call: turn.key }), "data-key": turn.key },
    h("span.title", turn.title),
    severitySign(turn),
    h("span.aside", facts.filter(Boolean).join(" · ")),
    origin && h("span.aside.test", { title: origin }, h("bdi", origin)),
  );
  drawn.links.set(turn, node);
  return node;
}

/** @param {Turn} turn */
const heading = (turn) =>
  CONVERSATIONS[turn.conversation].length > 1
    ? h("h4", `Conversation ${formatNumber(turn.conversation + 1)}`, h("span", turn.model))
    : h("hr");

/** @type {(from: number, to: number, grouped: boolean) => void} */
function drawList(from, to, grouped) {
  const start = Math.max(from, 0);
  const turns = list.turns.slice(start, to);
  Object.assign(drawn, { start, end: to, links: new Map() });
  /** @type {(count: number, from: number, to: number) => Child} */
  const more = (count, from, to) =>
    count > 0 && h("button.more", { click: () => drawList(from, to, grouped) }, `${formatNumber(count)} more`);
  fill(
    byId("list"),
    more(start, start - TURNS_AROUND, to),
    turns.map((turn, n) => [
      grouped && turn.conversation !== turns[n - 1]?.conversation && heading(turn),
      turnLink(turn),
    ]),
    more(list.turns.length - to, start, to + 2 * TURNS_AROUND),
  );
}

/** Returns whether the server has yet to say which turns match the search. */
export const isAwaitingSearch = () => Boolean(DATA.live) && isSearching() && searched.phrase !== phrase;

function countText() {
  if (isAwaitingSearch()) return "Searching…";
  const withoutDetail = isSearching() && !DATA.live ? TURNS.filter((turn) => !turn.detail).length : 0;
  return [
    list.turns.length < TURNS.length && `${formatNumber(list.turns.length)} of ${counted(TURNS.length, "turn")}. `,
    withoutDetail > 0 &&
      `In ${counted(withoutDetail, "turn")} without details, only the title, model, test and findings were searched. `,
    isSearching() && searched.failed && "With no connection, only titles, models, tests and findings were searched. ",
    DATA.is_sample
      ? "This page holds only a sample of a large run."
      : DATA.unlisted > 0 && `${counted(DATA.unlisted, "more turn")} did not fit in this page.`,
    !connection.isListed && "Loading the list…",
  ];
}

/**
 * Returns the turn that the route names. Beside `view`, its call is only a preference among the listed turns.
 * @type {(route: Route) => Turn | undefined}
 */
function chosenTurn(route) {
  const named = turnOf(route.call);
  if (route.view === "latest")
    return list.turns.reduce((latest, turn) => (isLater(turn, latest) ? turn : latest), list.turns[0]);
  if (!route.view) return named;
  return named && list.turns.includes(named) ? named : list.turns[0];
}

/** @type {(turn: Turn, another: Turn) => boolean} */
const isLater = (turn, another) => (turn.calls.at(-1)?.[0] ?? 0) >= (another.calls.at(-1)?.[0] ?? 0);

/**
 * Draws the list, and returns the turn to show. With `keepPlace`, the list stays where the reader scrolled it.
 * @type {(route: Route, keepPlace: boolean) => Turn | undefined}
 */
export function showList(route, keepPlace) {
  if (DATA.live && isSearching()) searchServer(phrase);
  fill(byId("count"), countText());
  if (isAwaitingSearch()) return undefined;
  const key = JSON.stringify([route.q, route.show, route.sort]);
  const version = `${dataVersion} ${searched.answers}`;
  const [isNew, hasChanged] = [key !== list.key, version !== list.version];
  const firstDrawn = list.turns[drawn.start];
  if (isNew || hasChanged) Object.assign(list, { key, version, turns: selectTurns(route) });
  const chosen = chosenTurn(route);
  const index = chosen ? list.turns.indexOf(chosen) : -1;
  const grouped = !ORDERS.has(route.sort);
  if (hasChanged && !isNew) {
    const start = drawn.start && Math.max(list.turns.indexOf(firstDrawn), 0);
    const draw = () => keepingState(byId("list"), () => drawList(start, start + drawn.end - drawn.start, grouped));
    keepingScroll(byId("list"), [".entry"], draw);
  }
  const isElsewhere = index >= 0 && !drawn.links.has(chosen);
  if (isNew || isElsewhere) drawList(index - TURNS_AROUND, index + TURNS_AROUND, grouped);
  fill(byId("count"), countText());
  for (const [turn, node] of drawn.links) node.ariaCurrent = turn === chosen ? "true" : null;
  const current = drawn.links.get(chosen);
  if (current && (!keepPlace || isElsewhere)) reveal(current, byId("list"));
  return chosen;
}
