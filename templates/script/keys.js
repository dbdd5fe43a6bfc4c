// The keyboard. templates/parts/keys.html lists the keys.

/** @import { Turn } from "page/types.js" */
import { turnOf } from "page/data.js";
import { byId, query } from "page/dom.js";
import { list } from "page/list.js";
import { evidenceLink, go, readRoute } from "page/route.js";
import { TABS } from "page/turn.js";

const inCalls = () => !byId("calls").hidden;

const chosenTurn = () => turnOf(query(document, ".turn.chosen")?.dataset.key);

/** @param {1 | -1} direction */
function stepFinding(direction) {
  const findings = [...document.querySelectorAll(".finding")];
  const current = findings.findIndex((finding) => finding.contains(document.activeElement));
  findings[Math.max(current + direction, 0)]?.querySelector("summary")?.focus();
}

/** @type {(direction: 1 | -1, wanted?: (turn: Turn) => boolean) => void} */
function stepTurn(direction, wanted = () => true) {
  const route = readRoute();
  const chosen = chosenTurn();
  const current = chosen ? list.turns.indexOf(chosen) : -1;
  const ahead = direction > 0 ? list.turns.slice(current + 1) : list.turns.slice(0, Math.max(current, 0)).reverse();
  const next = ahead.find(wanted);
  if (next) go({ call: next.key, tab: route.tab });
}

function goToEvidence() {
  if (inCalls()) {
    const turn = chosenTurn();
    const hit = turn?.detail?.hits.find((one) => one.evidence.length);
    if (hit) location.hash = evidenceLink(hit.evidence[hit.evidence.length - 1], hit.finding);
  } else {
    const finding = document.activeElement?.closest(".finding") ?? query(document, ".finding");
    if (finding) query(finding, ".evidence:last-child")?.click();
  }
}

/** @param {Turn} turn */
const hasFinding = (turn) => turn.findings.length > 0;

/** @type {Map<string, () => unknown>} */
const KEYS = new Map(
  Object.entries({
    j: () => (inCalls() ? stepTurn(1) : stepFinding(1)),
    k: () => (inCalls() ? stepTurn(-1) : stepFinding(-1)),
    n: () => (inCalls() ? stepTurn(1, hasFinding) : stepFinding(1)),
    p: () => (inCalls() ? stepTurn(-1, hasFinding) : stepFinding(-1)),
    e: goToEvidence,
    s: () => byId("to-summary").click(),
    c: () => byId("to-calls").click(),
    t: () => byId("theme").click(),
    "?": () => byId("keys").togglePopover(),
    "/": () => /** @type {HTMLInputElement} */ (byId("search")).select(),
  }),
);
for (const [n, name] of Object.keys(TABS).entries()) {
  KEYS.set(String(n + 1), () => inCalls() && query(document, `.chosen button[data-tab=${name}]`)?.click());
}

/** @param {KeyboardEvent} event */
export function handleKey(event) {
  const target = /** @type {HTMLElement} */ (event.target);
  const action = KEYS.get(event.key);
  if (target.matches("input, select, textarea")) {
    if (target.id === "search" && ["Enter", "Escape"].includes(event.key)) target.blur();
  } else if (action && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    action();
  }
}
