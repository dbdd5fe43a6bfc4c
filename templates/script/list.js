// The list of turns. Only a stretch around the chosen one is drawn.

const LIST_STRETCH = 150;
const list = { key: null, entries: [], links: new Map() };

// A table's cell is offered as a filter only while it is the one in use.
function fillFilters(current = "") {
  const option = ([value, [label, passes]]) => {
    const count = ENTRIES.filter(passes).length;
    return (count > 0 || value === current) && h("option", { value }, `${label} (${spell(count)})`);
  };
  const offered = [...FILTERS].filter(([value]) => value === current || !(value in DATA.groups));
  const isRule = ([value]) => value.startsWith("finding-");
  const rules = offered.filter(isRule).map(option);
  fill(
    byId("show"),
    offered.filter((filter) => !isRule(filter)).map(option),
    rules.some(Boolean) && h("optgroup", { label: "By finding" }, rules),
  );
}

function entryLink(entry) {
  const worst = worstOf(entry);
  const numbers = entry.calls.map((calls) => (calls.length ? `#${calls[0]}` : "–")).join(" → ");
  const facts = [
    numbers,
    entry.outcome,
    entry.ms != null && spellMs(entry.ms),
    entry.tokens != null && `${spell(entry.tokens)} tok`,
  ];
  const sign = worst ? [toneOf(worst), standingOf(worst)] : entry.failed ? ["error", "failed"] : null;
  const node = h(
    `a.entry.${entry.detail ? "" : "bare"}`,
    { href: link({ call: entry.key }) },
    h("span.title", entry.title),
    sign && h("span.sign", { role: "img", "aria-label": sign[1], title: sign[1] }, icon(sign[0])),
    h("span.aside", facts.filter(Boolean).join(" · ")),
  );
  list.links.set(entry, node);
  return node;
}

function drawList(start, end, grouped) {
  list.links.clear();
  const entries = list.entries.slice(start, end);
  const heading = (entry) =>
    THREADS.get(entry.thread).length > 1
      ? h("h4", `Conversation ${spell(entry.thread + 1)}`, h("span", entry.model))
      : h("hr");
  const more = (count, from, to) =>
    count > 0 && h("button.more", { click: () => drawList(Math.max(from, 0), to, grouped) }, `${spell(count)} more`);
  fill(
    byId("list"),
    more(start, start - LIST_STRETCH, end),
    entries.map((entry, n) => [grouped && entry.thread !== entries[n - 1]?.thread && heading(entry), entryLink(entry)]),
    more(list.entries.length - end, start, end + 2 * LIST_STRETCH),
  );
}

// Gives the turn to show: the one that the route names, or else the first that is left.
function showList(route) {
  const key = JSON.stringify([route.q, route.show, route.sort]);
  const changed = key !== list.key;
  if (changed) Object.assign(list, { key, entries: selectEntries(route) });
  const chosen = route.call ? CALLS.get(route.call)?.entry : list.entries[0];
  const place = list.entries.indexOf(chosen);
  if (changed || (place >= 0 && !list.links.has(chosen))) {
    drawList(Math.max(place - LIST_STRETCH, 0), place + LIST_STRETCH, !ORDERS.has(route.sort));
  }
  const bare = searched && ENTRIES.filter((entry) => !entry.detail).length;
  fill(
    byId("count"),
    list.entries.length < ENTRIES.length && `${spell(list.entries.length)} of ${counted(ENTRIES.length, "turn")}. `,
    bare && `In ${spell(bare)} turns without details, only the list's own words were searched. `,
    DATA.unlisted && `${counted(DATA.unlisted, "more turn")} did not fit in this page.`,
  );
  for (const [entry, node] of list.links) node.ariaCurrent = entry === chosen ? "true" : null;
  if (list.links.has(chosen)) reveal(list.links.get(chosen), byId("list"));
  return chosen;
}
