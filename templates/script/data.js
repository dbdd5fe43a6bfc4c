// Reads the page's data, which analysis/report/page/view.py defines.

const DATA = JSON.parse(byId("data").textContent);
const { sides: SIDES, findings: FINDINGS, entries: ENTRIES } = DATA;
const COMPARED = SIDES.length > 1;

function fromPool(pool, ranges) {
  const slices = [];
  for (let n = 0; n < ranges.length; n += 2) slices.push(pool.slice(ranges[n], ranges[n] + ranges[n + 1]));
  return slices.flat();
}

const isLeftOut = (text) => typeof text === "number";
const textOf = (text) =>
  Array.isArray(text) ? fromPool(DATA.pieces, text).join("") : isLeftOut(text) ? "" : (text ?? "");
const leftOut = (length) => h("span.left-out", `${counted(length, "character")} left out`);
const shown = (text) => (isLeftOut(text) ? leftOut(text) : textOf(text));
const rowsOf = (section) => fromPool(DATA.rows, section.rows);

const callKey = (side, number) => `${SIDES[side].key}${number}`;
const callName = (side, number) => `${SIDES[side].label} #${number}`.trim();
const showCommand = (side, number) => `${SIDES[side].show} ${number}`;

const CALLS = new Map();
const THREADS = new Map();
for (const entry of ENTRIES) {
  entry.findings ??= [];
  entry.calls.forEach((numbers, side) => {
    for (const number of numbers) {
      CALLS.set(callKey(side, number), { entry, side, number });
      entry.key ??= callKey(side, number);
    }
  });
  if (!THREADS.has(entry.thread)) THREADS.set(entry.thread, []);
  entry.turn = THREADS.get(entry.thread).push(entry);
}

const toneOf = (finding) => ({ existing: "existing", fixed: "good" })[finding.status] ?? finding.severity;
const standingOf = (finding) => ({ existing: "already there", fixed: "fixed" })[finding.status] ?? finding.severity;
const TONES = ["error", "warning", "note", "existing", "good"];
const gravity = (finding) => TONES.indexOf(toneOf(finding));

function worstOf(entry) {
  return entry.findings.map((n) => FINDINGS[n]).sort((one, another) => gravity(one) - gravity(another))[0];
}

// The evidence that stands in one call, each piece with its finding.
function proofsIn(detail, side, number) {
  return detail.marks.flatMap((mark) =>
    mark.proofs
      .filter((proof) => proof.side === side && proof.number === number)
      .map((proof) => ({ ...proof, finding: mark.finding })),
  );
}
