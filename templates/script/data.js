// Reads and indexes the page's data.

/** @import { CallRef, Child, DetailView, EventRunView, FindingEvidence, FindingView } from "page/types.js" */
/** @import { PageText, PageView, Ranges, SectionView, Turn } from "page/types.js" */
import { byId, h } from "page/dom.js";
import { counted } from "page/format.js";

/** @type {PageView} */
export const DATA = JSON.parse(byId("data").textContent);
export const { sides: SIDES, findings: FINDINGS } = DATA;
export const COMPARED = SIDES.length > 1;

/** @param {CallRef} call */
export const callKey = (call) => `${SIDES[call.side].key}${call.number}`;

/** @param {CallRef} call */
export const callName = (call) => `${SIDES[call.side].label} #${call.number}`.trim();

/** @param {CallRef} call */
export const showCommand = (call) => `${SIDES[call.side].show} ${call.number}`;

/** @type {(one: CallRef, another: CallRef | null) => boolean} */
export const sameCall = (one, another) => one.side === another?.side && one.number === another.number;

/** @type {(turn: { calls: number[][] }) => CallRef[]} */
export const callsOf = (turn) => turn.calls.flatMap((numbers, side) => numbers.map((number) => ({ side, number })));

/** @type {Map<string, CallRef & { turn: Turn }>} */
export const CALLS = new Map();

/** @type {Turn[][]} */
export const CONVERSATIONS = [];

export const TURNS = DATA.turns.map((view) => {
  const calls = callsOf(view);
  CONVERSATIONS[view.conversation] ??= [];
  const conversation = CONVERSATIONS[view.conversation];
  /** @type {Turn} */
  const turn = { ...view, key: callKey(calls[0]), ordinal: conversation.length + 1 };
  conversation.push(turn);
  for (const call of calls) CALLS.set(callKey(call), { ...call, turn });
  return turn;
});

/** @param {string | undefined} key */
export const turnOf = (key) => CALLS.get(key ?? "")?.turn;

/** @type {<Value>(table: Value[], ranges: Ranges) => Value[]} */
function lookUp(table, ranges) {
  const slices = [];
  for (let n = 0; n < ranges.length; n += 2) slices.push(table.slice(ranges[n], ranges[n] + ranges[n + 1]));
  return slices.flat();
}

/** @param {SectionView} section */
export function rowsOf(section) {
  const links = [section];
  for (let n = section.earlier; n != null; n = DATA.histories[n].earlier) links.push(DATA.histories[n]);
  return links.reverse().flatMap((link) => lookUp(DATA.rows, link.rows));
}

/** @param {PageText | null | undefined} text */
export const isLeftOut = (text) => typeof text === "number";

/**
 * Returns the text, or "" for one that is left out.
 * @param {PageText | null | undefined} text
 */
export function textOf(text) {
  if (Array.isArray(text)) return lookUp(DATA.pieces, text).join("");
  return typeof text === "string" ? text : "";
}

/** @type {(text: PageText | undefined) => Child} */
export const textOrLength = (text) =>
  isLeftOut(text) ? h("span.left-out", `${counted(text, "character")} left out`) : textOf(text);

/** From the worst to the best. Each is the name of an icon and of a CSS class. */
export const TONES = ["error", "warning", "note", "existing", "good"];

/** @type {Record<string, { tone: string, label: string }>} */
const NOT_NEW = { existing: { tone: "existing", label: "already there" }, fixed: { tone: "good", label: "fixed" } };

/** @param {FindingView} finding */
export const toneOf = (finding) => NOT_NEW[finding.status ?? ""]?.tone ?? finding.severity;

/** @param {FindingView} finding */
export const severityLabel = (finding) => NOT_NEW[finding.status ?? ""]?.label ?? finding.severity;

/** @param {FindingView} finding */
export const rankOf = (finding) => TONES.indexOf(toneOf(finding));

/** @type {(turn: Turn) => FindingView | undefined} */
export const worstFinding = (turn) =>
  turn.findings.map((n) => FINDINGS[n]).sort((one, another) => rankOf(one) - rankOf(another))[0];

/** @type {(detail: DetailView, call: CallRef) => FindingEvidence[]} */
export const evidenceIn = (detail, call) =>
  detail.hits.flatMap(({ evidence, finding }) =>
    evidence.filter((one) => sameCall(one, call)).map((one) => ({ ...one, finding })),
  );

/** @type {(run: EventRunView, event: number | undefined) => boolean} */
export const holds = (run, event) => event != null && event >= run.position && event < run.position + run.times.length;
