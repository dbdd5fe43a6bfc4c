// Reads and indexes the page's data.

/** @import { CallRef, Child, DetailView, EventRunView, FindingEvidence, FindingView } from "page/types.js" */
/** @import { LoadedTurnView, PageText, PageView, Ranges, SectionView, Turn, TurnView } from "page/types.js" */
/** @import { UpdateView } from "page/types.js" */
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

/** @type {Map<string, Turn>} */
const turnsByKey = new Map();

/** @type {Turn[]} */
export let TURNS = [];

/** @type {Turn[][]} */
export let CONVERSATIONS = [];

export let CELLS = DATA.cells;

/** Counts the changes of the turns. */
export let dataVersion = 0;

/** @param {string | undefined} key */
export const turnOf = (key) => CALLS.get(key ?? "")?.turn;

/** @param {Turn} turn */
function unlistCalls(turn) {
  for (const key of callsOf(turn).map(callKey)) if (turnOf(key) === turn) CALLS.delete(key);
}

/**
 * Adds a turn, or changes the one with its key. That keeps its identity, and its old details until new ones come.
 * @param {TurnView} view
 */
function listTurn(view) {
  const calls = callsOf(view);
  const key = callKey(calls[0]);
  const known = turnsByKey.get(key);
  const start = Math.min(...view.calls[calls[0].side]);
  /** @type {Turn} */
  let turn = Object.assign(view, { key, ordinal: 0, changes: 0, side: calls[0].side, start });
  if (known) {
    const { detail, loaded, changes } = known;
    unlistCalls(known);
    for (const field of Object.keys(known)) Reflect.deleteProperty(known, field); // the view omits its defaults
    turn = Object.assign(known, turn, { detail, loaded, changes: changes + 1 });
  }
  turnsByKey.set(key, turn);
  for (const call of calls) CALLS.set(callKey(call), { side: call.side, number: call.number, turn });
}

function sortTurns() {
  TURNS = [...turnsByKey.values()].sort(
    (one, another) => one.conversation - another.conversation || one.side - another.side || one.start - another.start,
  );
  CONVERSATIONS = [];
  for (const turn of TURNS) {
    CONVERSATIONS[turn.conversation] ??= [];
    turn.ordinal = CONVERSATIONS[turn.conversation].push(turn);
  }
}

DATA.turns.forEach(listTurn);
sortTurns();

/** @param {UpdateView} update */
export function applyUpdate({ turns, removed, findings, summary }) {
  Object.assign(FINDINGS, findings);
  CELLS = summary?.cells ?? CELLS;
  for (const key of removed) {
    const turn = turnsByKey.get(key);
    if (!turn) continue;
    unlistCalls(turn);
    turnsByKey.delete(key);
    turn.isGone = true;
  }
  turns.forEach(listTurn);
  if (turns.length || removed.length || summary) {
    sortTurns();
    dataVersion++;
  }
}

/**
 * The tables that each section of a loaded turn refers to. All other sections refer to those of `DATA`.
 * @type {WeakMap<SectionView, LoadedTurnView>}
 */
const tablesOf = new WeakMap();

/** @type {(turn: Turn, loaded: LoadedTurnView) => void} */
export function setDetail(turn, loaded) {
  for (const section of loaded.detail.alignments.flatMap((one) => one.sections)) tablesOf.set(section, loaded);
  turn.detail = loaded.detail;
}

/** @type {<Value>(table: Value[], ranges: Ranges) => Value[]} */
function lookUp(table, ranges) {
  const slices = [];
  for (let n = 0; n < ranges.length; n += 2) slices.push(table.slice(ranges[n], ranges[n] + ranges[n + 1]));
  return slices.flat();
}

/** @param {SectionView} section */
export function rowsOf(section) {
  const { rows, histories } = tablesOf.get(section) ?? DATA;
  const links = [section];
  for (let n = section.earlier; n != null; n = histories[n].earlier) links.push(histories[n]);
  return links.reverse().flatMap((link) => lookUp(rows, link.rows));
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
export const TONES = ["error", "warning", "note", "existing", "accepted", "good"];

/** @type {Record<string, { tone: string, label: string }>} */
const NOT_NEW = {
  accepted: { tone: "accepted", label: "accepted" },
  existing: { tone: "existing", label: "already there" },
  fixed: { tone: "good", label: "fixed" },
};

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
