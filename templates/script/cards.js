// One conversation, as a card for each turn. Of a long one, only the turns around the chosen one are drawn.

/** @import { Child, Route, Turn } from "page/types.js" */
import { COMPARED, CONVERSATIONS, SIDES, showCommand } from "page/data.js";
import { byId, fill, h, query, reveal } from "page/dom.js";
import { counted, formatNumber } from "page/format.js";
import { list } from "page/list.js";
import { focusOf, link } from "page/route.js";
import { drawTurn } from "page/turn.js";

const TURNS_AROUND = 20;

/** @type {{ listKey: string | null, cards: Map<Turn, HTMLElement> }} */
const drawn = { listKey: null, cards: new Map() };

/**
 * Draws the chosen turn's conversation, and returns that turn's card, which is still empty.
 * @param {Turn} chosen
 */
function drawConversation(chosen) {
  const turns = CONVERSATIONS[chosen.conversation];
  const start = Math.max(chosen.ordinal - 1 - TURNS_AROUND, 0);
  const end = chosen.ordinal + TURNS_AROUND;
  /** @type {(count: number, turn: Turn, noun: string) => Child} */
  const more = (count, turn, noun) =>
    count > 0 && h("a.further", { href: link({ call: turn.key }) }, counted(count, noun));
  const newCard = () => h("article.turn.card", { tabindex: -1 });
  const card = newCard();
  drawn.listKey = list.key;
  drawn.cards = new Map(
    turns.slice(start, end).map((turn) => [turn, turn === chosen ? card : drawTurn(newCard(), turn)]),
  );
  fill(
    byId("conversation"),
    h(
      "h2",
      `Conversation ${formatNumber(chosen.conversation + 1)} `,
      h("small", `${counted(turns.length, "turn")} · ${chosen.model ?? ""}`),
    ),
    more(start, turns[start - 1], "earlier turn"),
    [...drawn.cards.values()],
    more(turns.length - end, turns[end], "later turn"),
  );
  return card;
}

/** @param {Route} route */
export function showNoTurn({ call = "" }) {
  drawn.cards.clear();
  const side = SIDES.findIndex((one) => call.startsWith(one.key));
  const number = side >= 0 ? call.slice(SIDES[side].key.length) : "";
  const words = /^\d+$/.test(number)
    ? ["That call is not in this page. Try ", h("code", showCommand({ side, number: Number(number) }))]
    : "No turn matches.";
  fill(byId("conversation"), h("p.nothing", words));
}

/** @param {Element | null} node */
const firstCited = (node) =>
  node && [".focused", ".line.absent", ".cited:not(.pane)"].map((kind) => query(node, kind)).find(Boolean);

/**
 * Draws the turn among its neighbours, and returns its card.
 * @type {(chosen: Turn, route: Route) => HTMLElement}
 */
export function showTurn(chosen, route) {
  const card = (drawn.listKey === list.key && drawn.cards.get(chosen)) || drawConversation(chosen);
  drawTurn(card, chosen, route);
  for (const other of drawn.cards.values()) other.classList.toggle("chosen", other === card);
  for (const pane of card.querySelectorAll(".pane")) {
    const cited = firstCited(pane);
    if (cited) reveal(cited, pane);
  }
  return card;
}

/**
 * Brings the turn into view, and then the evidence or the first match of the search within it.
 * @type {(chosen: Turn, card: HTMLElement, route: Route, matches: (Element | null)[]) => void}
 */
export function scrollToTurn(chosen, card, route, matches) {
  // In a narrow window the list is above the turns, and stays in view until one is picked from it.
  const listAbove = byId("conversation").offsetLeft === 0;
  if (listAbove ? !route.call : chosen.ordinal === 1) scrollTo(0, 0);
  else card.scrollIntoView();
  if (listAbove && !route.call) return;
  const focus = focusOf(route);
  const column = COMPARED && focus ? `[data-side="${SIDES[focus.side].label}"]` : "";
  const target = focus?.place
    ? firstCited(query(card, `.panel ${column}`))
    : matches.find((node) => query(card, ".panel")?.contains(node));
  target?.scrollIntoView({ block: "nearest" });
  if (!document.activeElement?.matches("input, select")) card.focus({ preventScroll: true });
}
