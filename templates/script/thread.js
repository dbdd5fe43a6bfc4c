// One conversation, as a card for each turn. Of a long one, only the turns around the chosen one are drawn.

const THREAD_STRETCH = 20;
const thread = { key: null, cards: new Map() };

// Scrolls a pane, and not the page, until a node inside it is in view.
function reveal(node, pane) {
  const [inner, outer] = [node, pane].map((one) => one.getBoundingClientRect());
  if (inner.top < outer.top || inner.bottom > outer.bottom - 40)
    pane.scrollTop += inner.top - outer.top - outer.height / 4;
}

function drawThread(chosen) {
  const turns = THREADS.get(chosen.thread);
  const start = Math.max(chosen.turn - 1 - THREAD_STRETCH, 0);
  const end = chosen.turn + THREAD_STRETCH;
  const more = (count, entry, words) =>
    count > 0 && h("a.further", { href: link({ call: entry.key }) }, counted(count, words));
  thread.cards = new Map(turns.slice(start, end).map((entry) => [entry, h("article.turn.card", { tabindex: -1 })]));
  fill(
    byId("thread"),
    h(
      "h2",
      `Conversation ${spell(chosen.thread + 1)} `,
      h("small", `${counted(turns.length, "turn")} · ${chosen.model ?? ""}`),
    ),
    more(start, turns[start - 1], "earlier turn"),
    [...thread.cards].map(([entry, card]) => (entry === chosen ? card : drawTurn(card, entry))),
    more(turns.length - end, turns[end], "later turn"),
  );
}

function showNothing(route) {
  thread.cards.clear();
  const side = SIDES.findIndex((one) => route.call?.startsWith(one.key));
  const number = side >= 0 && route.call.slice(SIDES[side].key.length);
  const words = /^\d+$/.test(number)
    ? ["That call is not in this page. Try ", h("code", showCommand(side, number))]
    : "No turn matches.";
  fill(byId("thread"), h("p.nothing", words));
}

function showTurn(chosen, route) {
  if (thread.key !== list.key || !thread.cards.has(chosen)) drawThread(chosen);
  thread.key = list.key;
  const card = drawTurn(thread.cards.get(chosen), chosen, route);
  for (const other of thread.cards.values()) other.classList.toggle("chosen", other === card);
  for (const pane of card.querySelectorAll(".pane")) {
    const cited = firstCited(pane);
    if (cited) reveal(cited, pane);
  }
}

const firstCited = (node) =>
  [".aimed", ".line.absent", ".cited:not(.pane)"].map((kind) => node?.querySelector(kind)).find(Boolean);

// Brings the turn into view, and then the evidence or the first match within it.
function scrollToTurn(chosen, route, matches) {
  const card = thread.cards.get(chosen);
  // In a narrow window the list is above the turns, and stays in view until one is picked from it.
  const listAbove = byId("thread").offsetLeft === 0;
  if (listAbove ? !route.call : chosen.turn === 1) scrollTo(0, 0);
  else card.scrollIntoView();
  if (listAbove && !route.call) return;
  const side = COMPARED && route.place ? `[data-side="${SIDES[focusOf(route).side].label}"]` : "";
  const panel = card.querySelector(".panel");
  const target = route.place
    ? firstCited(card.querySelector(`.panel ${side}`))
    : matches.find((node) => panel.contains(node));
  target?.scrollIntoView({ block: "nearest" });
  if (!document.activeElement.matches("input, select")) card.focus({ preventScroll: true });
}
