// The keyboard. templates/parts/keys.html lists the keys.

function stepFinding(direction) {
  const summaries = [...document.querySelectorAll(".finding > summary")];
  const current = summaries.findIndex((summary) => summary.parentNode.contains(document.activeElement));
  summaries[Math.max(current + direction, 0)]?.focus();
}

function stepTurn(direction, wanted = () => true) {
  const route = readRoute();
  const current = route.call ? list.entries.indexOf(CALLS.get(route.call)?.entry) : 0;
  const ahead = direction > 0 ? list.entries.slice(current + 1) : list.entries.slice(0, Math.max(current, 0)).reverse();
  const next = ahead.find(wanted);
  if (next) go({ call: next.key, tab: route.tab });
}

function goToEvidence() {
  if (!inCalls()) {
    const finding = document.activeElement.closest(".finding") ?? document.querySelector(".finding");
    return finding?.querySelector(".proof:last-child")?.click();
  }
  const entry = CALLS.get(readRoute().call)?.entry ?? list.entries[0];
  const mark = entry?.detail?.marks.find((one) => one.proofs.length);
  if (mark) location.hash = proofLink(mark.proofs.at(-1), mark.finding);
}

const inCalls = () => !byId("calls").hidden;
const withFinding = (entry) => entry.findings.length > 0;
const KEYS = new Map([
  ["j", () => (inCalls() ? stepTurn(1) : stepFinding(1))],
  ["k", () => (inCalls() ? stepTurn(-1) : stepFinding(-1))],
  ["n", () => (inCalls() ? stepTurn(1, withFinding) : stepFinding(1))],
  ["p", () => (inCalls() ? stepTurn(-1, withFinding) : stepFinding(-1))],
  ["e", goToEvidence],
  ["s", () => byId("to-summary").click()],
  ["c", () => byId("to-calls").click()],
  ["t", () => byId("theme").click()],
  ["?", () => byId("keys").togglePopover()],
  ["/", () => byId("search").select()],
  ...Object.keys(TABS).map((name, n) => [
    String(n + 1),
    () => inCalls() && document.querySelector(`.chosen button[data-tab=${name}]`)?.click(),
  ]),
]);

addEventListener("keydown", (event) => {
  if (event.target.matches("input, select, textarea")) {
    if (event.target.id === "search" && ["Enter", "Escape"].includes(event.key)) event.target.blur();
  } else if (KEYS.has(event.key) && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    KEYS.get(event.key)();
  }
});
