// One turn's card: its calls, its findings, and a tab for each way to look at it.

/** @import { CallView, Child, DetailView, Focus, Route, TabContext, Turn } from "page/types.js" */
/** @import { SearchedText } from "page/matches.js" */
import { callKey, callName, DATA, rowsOf, sameCall, showCommand, turnOf } from "page/data.js";
import { aside, copyButton, fill, h, icon, tag } from "page/dom.js";
import { findingsView } from "page/findings.js";
import { counted, formatMs } from "page/format.js";
import { matchIn } from "page/matches.js";
import { focusOf, go, link, relatedEvidence } from "page/route.js";
import { offsetIn, phrase } from "page/search.js";
import { columns } from "page/tabs/columns.js";
import { conversationTab } from "page/tabs/conversation.js";
import { halfOf, requestTab, responseTab } from "page/tabs/raw.js";
import { settingsSections, settingsTab } from "page/tabs/settings.js";
import { arrivalFacts, arrivalsOf, curve, endOf, streamTab } from "page/tabs/stream.js";
import { textTab, versionsDiffer } from "page/tabs/text.js";

/**
 * @typedef {object} Tab
 * @property {string} label
 * @property {(context: TabContext) => Child} draw
 * @property {boolean} [aligned] Whether it draws `context.alignment`.
 * @property {(context: TabContext) => boolean} [offered]
 * @property {(context: TabContext) => boolean} [differs]
 */

const SPARK_HEIGHT = 26;
const AROUND_MATCH = 50;

/** @type {Record<string, Tab>} */
export const TABS = {
  conversation: { label: "Conversation", draw: conversationTab, aligned: true },
  settings: {
    label: "Settings",
    draw: settingsTab,
    aligned: true,
    differs: ({ alignment }) =>
      settingsSections(alignment)
        .flatMap(rowsOf)
        .some((row) => row.differs),
  },
  stream: { label: "Stream", draw: streamTab, offered: ({ calls }) => calls.some((call) => call.runs) },
  text: {
    label: "Text",
    draw: textTab,
    offered: ({ calls }) => calls.some((call) => call.texts),
    differs: ({ calls }) => calls.some((call) => call.texts?.some(versionsDiffer)),
  },
  request: { label: "Request", draw: requestTab },
  response: { label: "Response", draw: responseTab },
};

/** @type {(detail: DetailView, numbers: (number | null)[]) => CallView[]} */
const callsNumbered = (detail, numbers) => detail.calls.flat().filter((call) => call.number === numbers[call.side]);

/**
 * Chooses a call on each side: the one in focus, or one that the finding in focus cites, or else the last attempt.
 * @type {(detail: DetailView, focus: Focus | null) => TabContext}
 */
function contextOf(detail, focus) {
  const { alignments } = detail;
  const wanted = [focus, ...relatedEvidence(detail, focus)];
  const numbers = detail.calls.map(
    (calls, side) =>
      wanted.find((one) => calls.some((call) => sameCall(call, one)))?.number ?? alignments[0].calls[side],
  );
  const alignment =
    alignments.find((one) => one.calls.every((number, side) => number === numbers[side])) ??
    alignments.find((one) => focus && one.calls[focus.side] === focus.number) ??
    alignments[0];
  return { detail, focus, alignment, calls: callsNumbered(detail, numbers) };
}

/** @type {(call: CallView, siblings: CallView[], span: number, tab: string) => HTMLElement} */
function callStrip(call, siblings, span, tab) {
  const facts = new Map(call.facts);
  const tokens =
    facts.has("Input tokens") && `${facts.get("Input tokens")} in, ${facts.get("Output tokens") ?? "?"} out`;
  const figures = [call.model, tokens, facts.get("Cost"), call.total_ms && formatMs(call.total_ms)];
  const outcome = tag([call.failed && icon("error"), call.outcome], call.failed ? "error" : "");
  const choices = siblings.map((one) =>
    h(
      "a.ref",
      { href: link({ call: callKey(one), tab }), "aria-current": one === call },
      `#${one.number} ${one.outcome}`,
    ),
  );
  const spark = {
    href: link({ call: callKey(call), tab: "stream" }),
    "aria-label": "Stream timeline",
    title: arrivalFacts(call),
  };
  return h(
    "div.strip",
    h(
      "div",
      h("p", h("b", callName(call)), h("code", call.path), outcome),
      aside(figures.filter(Boolean).join(" · ")),
      choices.length > 1 && h("p.refs", h("span.aside", counted(choices.length, "call")), choices),
    ),
    arrivalsOf(call).length > 0 && span > 0 && h("a.spark", spark, curve(call, span, SPARK_HEIGHT)),
    call.test && h("p.origin", "Test ", h("code", call.test)),
    call.call_site && h("p.origin", "Called from ", h("code", call.call_site)),
  );
}

/** @type {(turn: Turn, context: TabContext, current: string) => HTMLElement} */
function tabBar(turn, context, current) {
  const { focus } = context;
  const route = { call: focus ? callKey(focus) : turn.key, finding: focus?.finding, cell: focus?.cell };
  const buttons = Object.entries(TABS).map(([name, tab]) => {
    const attributes = {
      click: () => go({ ...route, tab: name }, { keepScroll: true }),
      "data-tab": name,
      "aria-pressed": String(name === current),
      disabled: tab.offered?.(context) === false,
    };
    return h("button", attributes, tab.label, tab.differs?.(context) && h("span.unequal", { title: "differs" }, "≠"));
  });
  return h("div.tabs", { role: "group", "aria-label": "Views of this turn" }, buttons);
}

/** @param {Turn} turn */
function withoutDetail(turn) {
  if (DATA.live)
    return h("div.panel.loading", aside(turn.problem ? `This turn could not be loaded: ${turn.problem}.` : "Loading…"));
  const commands = turn.calls.flatMap(([number], side) => (number ? [showCommand({ side, number })] : []));
  return h(
    "div.panel.left-out-detail",
    aside("To keep this page small, the details of this turn are left out. To see them:"),
    commands.map((command) =>
      h(
        "div.toolbar",
        h("code.target", command),
        copyButton("Copy", () => command),
      ),
    ),
  );
}

/**
 * Returns the name of the tab that the route asks for, or that holds the place in focus.
 * @type {(context: TabContext, route: Route) => string}
 */
function chooseTab(context, route) {
  const { focus } = context;
  const call = context.calls.find((one) => sameCall(one, focus));
  let wanted = route.tab ?? "";
  if (focus?.place && call) {
    const aboutWholeStream = focus.place === "event" && focus.event == null && !focus.path;
    wanted = aboutWholeStream ? "stream" : halfOf(focus, call);
  }
  return Object.hasOwn(TABS, wanted) && TABS[wanted].offered?.(context) !== false ? wanted : "conversation";
}

/** @param {Turn} turn */
function turnHeading(turn) {
  const parent = turnOf(turn.follows);
  return h(
    "h3",
    h("a", { href: link({ call: turn.key }) }, h("b", `Turn ${turn.ordinal}`), h("span", turn.title)),
    parent &&
      parent.ordinal !== turn.ordinal - 1 &&
      h("a.ref", { href: link({ call: parent.key }) }, `follows turn ${parent.ordinal}`),
    turn.in_progress ? tag([h("span.pulse"), "in flight"]) : turn.unchecked && tag("not checked yet"),
    turn.unpaired ? tag("unpaired", "warning") : turn.matched_by && h("span.aside", `paired by: ${turn.matched_by}`),
  );
}

/**
 * Returns a line that quotes the match, since its tab may show only a part of that text.
 * @param {SearchedText} match
 */
function matchLine({ call, tab, where, text }) {
  const at = offsetIn(text);
  const [start, end] = [Math.max(at - AROUND_MATCH, 0), at + phrase.length + AROUND_MATCH];
  const excerpt = `${start ? "…" : ""}${text.slice(start, end)}${end < text.length ? "…" : ""}`;
  const place = h("a", { href: link({ call: callKey(call), tab }) }, `${where} of ${callName(call)}`);
  return h(
    "div.hit.existing.found",
    h("span.severity", icon("search"), "Found"),
    h("p", "In the ", place, ": ", h("q", excerpt)),
  );
}

/**
 * Draws a turn. One with a route is, or was, the chosen one: where that asks for nothing else, it shows the match.
 * @type {(card: HTMLElement, turn: Turn, route?: Route) => HTMLElement}
 */
export function drawTurn(card, turn, route) {
  const { detail } = turn;
  const match = route && matchIn(detail);
  const isPlain = route && !(route.tab || route.place || route.finding || route.cell);
  // The call that the route names may be another turn's, if the list has left that out.
  const own = route && turnOf(route.call) === turn ? route : {};
  const wanted = match && isPlain ? { call: callKey(match.call), tab: match.tab } : own;
  const focus = focusOf(wanted);
  const top = [turnHeading(turn), findingsView(turn, focus), match && matchLine(match)];
  if (!detail) return fill(card, top, withoutDetail(turn));
  const context = { ...contextOf(detail, focus), inProgress: turn.in_progress };
  const tab = chooseTab(context, wanted);
  // Two retries are never aligned with each other, so the strips must name the calls that are.
  if (TABS[tab].aligned) context.calls = callsNumbered(detail, context.alignment.calls);
  const span = Math.max(...context.calls.map(endOf));
  return fill(
    card,
    top,
    h("div.strips", columns(context.calls.map((call) => callStrip(call, detail.calls[call.side], span, tab)))),
    tabBar(turn, context, tab),
    h("div.panel", { "data-tab": tab }, TABS[tab].draw(context)),
  );
}
