// One conversation, as a card for each turn. Of a long one, only the turns around the chosen one are drawn.

/** @import { Child, Route, Turn } from "page/types.js" */
import { COMPARED, CONVERSATIONS, DATA, SIDES, showCommand, TURNS } from "page/data.js";
import { byId, fill, h, query, reveal } from "page/dom.js";
import { counted, formatNumber } from "page/format.js";
import { list } from "page/list.js";
import { connection, loadDetail } from "page/live.js";
import { keepingState } from "page/place.js";
import { focusOf, link } from "page/route.js";
import { drawTurn } from "page/turn.js";

const TURNS_AROUND = 20;

/**
 * A card, with what it was last drawn from.
 * @typedef {{ node: HTMLElement, route?: Route, state?: string, isNear?: boolean }} Card
 */

/** @type {{ listKey: string | null, cards: Map<Turn, Card>, centre?: Turn }} */
const drawn = { listKey: null, cards: new Map() };

/** A card's details are loaded when it comes near the window. */
const nearWindow = new IntersectionObserver(
  (entries) => {
    for (const [turn, card] of drawn.cards) {
      card.isNear = entries.findLast((entry) => entry.target === card.node)?.isIntersecting ?? card.isNear;
      if (card.isNear) loadDetail(turn);
    }
  },
  { rootMargin: "50% 0px" },
);

/** @param {Turn} turn */
const stateOf = (turn) => [turn.changes, turn.loaded, turn.ordinal].join();

/** @type {(turn: Turn) => Card} */
function newCard(turn) {
  const node = h("article.turn.card", { tabindex: -1, "data-key": turn.key });
  if (DATA.live) nearWindow.observe(node);
  return { node };
}

/**
 * Lays out the cards around a turn. Those that are there already stay in the document, with their focus and scroll.
 * @param {Turn} centre
 */
function layOut(centre) {
  const turns = CONVERSATIONS[centre.conversation];
  const start = Math.max(centre.ordinal - 1 - TURNS_AROUND, 0);
  const end = centre.ordinal + TURNS_AROUND;
  /** @type {(count: number, turn: Turn, noun: string) => Child} */
  const more = (count, turn, noun) =>
    count > 0 && h("a.further", { href: link({ call: turn.key }) }, counted(count, noun));
  drawn.centre = centre;
  drawn.cards = new Map(turns.slice(start, end).map((turn) => [turn, drawn.cards.get(turn) ?? newCard(turn)]));
  const heading = h(
    "h2",
    `Conversation ${formatNumber(centre.conversation + 1)} `,
    h("small", [counted(turns.length, "turn"), centre.model].filter(Boolean).join(" · ")),
  );
  const nodes = [
    heading,
    more(start, turns[start - 1], "earlier turn"),
    ...[...drawn.cards.values()].map((card) => card.node),
    more(turns.length - end, turns[end], "later turn"),
  ].filter((node) => node instanceof HTMLElement);
  const parent = byId("conversation");
  for (const child of [...parent.children]) {
    if (!nodes.includes(/** @type {HTMLElement} */ (child))) {
      nearWindow.unobserve(child);
      child.remove();
    }
  }
  for (const [n, node] of nodes.entries())
    if (parent.children[n] !== node) parent.insertBefore(node, parent.children[n]);
}

/** @param {Route} route */
function whyNoTurn({ call = "", view }) {
  const side = SIDES.findIndex((one) => call.startsWith(one.key));
  const number = side >= 0 ? call.slice(SIDES[side].key.length) : "";
  if (!connection.isListed) return "Loading…";
  if (DATA.live && !TURNS.length) return "No calls yet. Each appears here as soon as it is recorded.";
  if (view || !/^\d+$/.test(number)) return "No turn matches.";
  if (DATA.live) return "The capture has no such call yet.";
  return ["That call is not in this page. Try ", h("code", showCommand({ side, number: Number(number) }))];
}

/** @param {Route} route */
export function showNoTurn(route) {
  drawn.cards.clear();
  nearWindow.disconnect();
  fill(byId("conversation"), h("p.nothing", whyNoTurn(route)));
}

/** @param {Element | null} node */
const firstCited = (node) =>
  node && [".focused", ".line.absent", ".cited:not(.pane)"].map((kind) => query(node, kind)).find(Boolean);

/**
 * Draws the turn among its neighbours, and returns its card. With `keepPlace`, only what has changed is drawn again.
 * @type {(chosen: Turn, route: Route, keepPlace: boolean) => HTMLElement}
 */
export function showTurn(chosen, route, keepPlace) {
  if (drawn.listKey !== list.key) drawn.cards.clear();
  drawn.listKey = list.key;
  const { centre } = drawn;
  const isNearCentre = centre?.conversation === chosen.conversation && drawn.cards.has(chosen) && !centre.isGone;
  layOut(isNearCentre && Math.abs(centre.ordinal - chosen.ordinal) <= TURNS_AROUND ? centre : chosen);
  const own = /** @type {Card} */ (drawn.cards.get(chosen));
  own.route = route;
  if (!keepPlace) {
    drawTurn(own.node, chosen, route);
    own.state = stateOf(chosen);
    for (const pane of own.node.querySelectorAll(".pane")) {
      const cited = firstCited(pane);
      if (cited) reveal(cited, pane);
    }
  }
  loadDetail(chosen);
  for (const [turn, card] of drawn.cards) {
    card.node.classList.toggle("chosen", card === own);
    if (card.isNear) loadDetail(turn);
    if (card.state !== stateOf(turn)) keepingState(card.node, () => drawTurn(card.node, turn, card.route));
    card.state = stateOf(turn);
  }
  return own.node;
}

/** @param {Range} range */
function scrollToRange(range) {
  range.startContainer.parentElement?.scrollIntoView({ block: "nearest" });
  const { top, bottom } = range.getBoundingClientRect(); // its element may be taller than the window
  if (top < 0 || bottom > innerHeight) scrollBy(0, top - innerHeight / 2);
}

/**
 * Brings the turn into view, and then the evidence or the first match of the search within it.
 * @type {(chosen: Turn, card: HTMLElement, route: Route, matches: Range[]) => void}
 */
export function scrollToTurn(chosen, card, route, matches) {
  // In a narrow window the list is above the turns, and stays in view until one is picked from it.
  const listAbove = byId("conversation").offsetLeft === 0;
  const isPicked = Boolean(route.call && !route.view);
  if (listAbove ? !isPicked : chosen.ordinal === 1) scrollTo(0, 0);
  else card.scrollIntoView();
  if (listAbove && !isPicked) return;
  const focus = focusOf(route);
  const column = COMPARED && focus ? `[data-side="${SIDES[focus.side].label}"]` : "";
  const match = matches.find((range) => query(card, ".panel")?.contains(range.startContainer));
  if (focus?.place) firstCited(query(card, `.panel ${column}`))?.scrollIntoView({ block: "nearest" });
  else if (match) scrollToRange(match);
  if (!document.activeElement?.matches("input, select")) card.focus({ preventScroll: true });
}
