// One turn's card: its calls, its findings, and a tab for each way to look at it.

const anyPicked = (view, test) => view.sides.some((side) => test(view.picked[side]));
const TABS = {
  conversation: { label: "Conversation", draw: dialogueTab },
  settings: {
    label: "Settings",
    draw: settingsTab,
    differs: (view) =>
      view.detail.sections.some(
        (section) => ["settings", "tools"].includes(section.kind) && rowsOf(section).some((row) => row.differs),
      ),
  },
  stream: { label: "Stream", draw: streamTab, offered: (view) => anyPicked(view, (call) => call.runs) },
  text: {
    label: "Text",
    draw: accountsTab,
    offered: (view) => passagesOf(view).length,
    differs: (view) => passagesOf(view).some((passage) => passage.accounts.some((account) => account.parts_at != null)),
  },
  request: { label: "Request", draw: requestTab },
  response: { label: "Response", draw: responseTab },
};

// `shown` are the calls whose conversation is drawn, and `picked` those whose bytes are: a link can pick a retry.
function viewOf(entry, focus) {
  const detail = entry.detail;
  const find = (side, number) => detail.calls[side].find((call) => call.number === number);
  const shown = detail.shown.map((number, side) => find(side, number));
  const picked = shown.map((call, side) => {
    const related = detail.marks.filter((mark) => mark.finding === focus?.finding).flatMap((mark) => mark.proofs);
    const wanted = [focus, ...related].find((proof) => proof?.side === side && find(side, proof.number));
    return wanted ? find(side, wanted.number) : call;
  });
  return { detail, focus, shown, picked, sides: [...SIDES.keys()].filter((side) => detail.calls[side].length) };
}

function callStrip(view, side, span, tab) {
  const call = view.picked[side];
  const facts = new Map(call.facts);
  const tokens =
    facts.has("Input tokens") && `${facts.get("Input tokens")} in, ${facts.get("Output tokens") ?? "?"} out`;
  const outcome = (one) => tag([one.failed && icon("error"), one.outcome], one.failed ? "error" : "");
  const choice = (one) =>
    h(
      "a.ref",
      {
        href: link({
          call: callKey(side, one.number),
          tab: ["conversation", "settings"].includes(tab) ? "response" : tab,
        }),
        "aria-current": one === call,
      },
      `#${one.number} ${one.outcome}`,
    );
  const others = view.detail.calls[side];
  return h(
    "div.strip",
    h(
      "div",
      h("p", h("b", callName(side, call.number)), h("code", call.path), outcome(call)),
      aside(
        [call.model, tokens, facts.get("Cost"), call.total_ms && spellMs(call.total_ms)].filter(Boolean).join(" · "),
      ),
      others.length > 1 && h("p.refs", h("span.aside", counted(others.length, "call")), others.map(choice)),
    ),
    arrivalsOf(call).length > 0 &&
      span > 0 &&
      h(
        "a.spark",
        {
          href: link({ call: callKey(side, call.number), tab: "stream" }),
          "aria-label": "Stream timeline",
          title: arrivalFacts(call),
        },
        curve(call, span, side, 26),
      ),
  );
}

function tabBar(entry, view, current) {
  const buttons = Object.entries(TABS).map(([name, tab]) => {
    const click = () =>
      go(
        {
          call: view.focus ? callKey(view.focus.side, view.focus.number) : entry.key,
          tab: name,
          finding: view.focus?.finding,
        },
        { stay: true },
      );
    const attributes = {
      click,
      "data-tab": name,
      "aria-pressed": String(name === current),
      disabled: !(tab.offered?.(view) ?? true),
    };
    return h("button", attributes, tab.label, tab.differs?.(view) && h("span.unequal", { title: "differs" }, "≠"));
  });
  return h("div.tabs", { role: "group", "aria-label": "Views of this turn" }, buttons);
}

function withoutDetail(entry) {
  const commands = entry.calls.flatMap((numbers, side) =>
    numbers.slice(0, 1).map((number) => showCommand(side, number)),
  );
  return [
    h(
      "div.panel.left-out-detail",
      aside("To keep this page small, the details of this turn are left out. To see them:"),
      commands.map((command) =>
        h(
          "div.toolbar",
          h("code.target", command),
          copyButton("Copy", () => command),
        ),
      ),
    ),
  ];
}

// Evidence about a stream as a whole, such as its timing, is on the timeline.
const tabFor = (proof, call) =>
  proof.place === "event" && proof.event == null && !proof.path ? "stream" : halfOf(proof, call);

function drawTurn(card, entry, route = {}) {
  const title = h("a", { href: link({ call: entry.key }) }, h("b", `Turn ${entry.turn}`), h("span", entry.title));
  const pairing = entry.unpaired
    ? tag("unpaired", "warning")
    : entry.matched_by && h("span.aside", `paired: ${entry.matched_by}`);
  const parent = entry.follows && CALLS.get(callKey(...entry.follows))?.entry;
  const branch =
    parent &&
    parent.turn !== entry.turn - 1 &&
    h("a.ref", { href: link({ call: parent.key }) }, `follows turn ${parent.turn}`);
  const head = h("h3", title, branch, pairing);
  if (!entry.detail) return fill(card, head, marksView(entry, focusOf(route)), withoutDetail(entry));
  const view = viewOf(entry, focusOf(route));
  const wanted = route.place ? tabFor(view.focus, view.picked[view.focus.side]) : route.tab;
  const tab = Object.hasOwn(TABS, wanted) && (TABS[wanted].offered?.(view) ?? true) ? wanted : "conversation";
  const span = Math.max(...view.sides.map((side) => endOf(view.picked[side])));
  return fill(
    card,
    head,
    marksView(entry, view.focus),
    h("div.strips", columns(view.sides.map((side) => callStrip(view, side, span, tab)))),
    tabBar(entry, view, tab),
    h("div.panel", { "data-tab": tab }, TABS[tab].draw(view)),
  );
}
