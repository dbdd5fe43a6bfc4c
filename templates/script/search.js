// Which turns a search and a filter leave, and in what order.

const hasTone =
  (...tones) =>
  (entry) =>
    entry.findings.some((n) => tones.includes(toneOf(FINDINGS[n])));
const findingLabel = (finding) =>
  FINDINGS.some((other) => other !== finding && other.rule === finding.rule)
    ? `${finding.rule}: ${finding.message.slice(0, 70)}`
    : finding.rule;
const FILTERS = new Map([
  ["", ["All turns", () => true]],
  ["findings", ["With a finding", (entry) => entry.findings.length > 0]],
  ["errors", ["With an error", hasTone("error")]],
  ["failed", ["Failed calls", (entry) => entry.failed]],
  ["differs", ["Answers differ", (entry) => entry.differs]],
  ["unpaired", ["Unpaired", (entry) => entry.unpaired]],
  ["streamed", ["Streamed", (entry) => entry.streamed]],
  ...FINDINGS.map((finding, n) => [`finding-${n}`, [findingLabel(finding), (entry) => entry.findings.includes(n)]]),
  ...Object.entries(DATA.groups).map(([key, group]) => {
    const entries = new Set(group.calls.map((call) => CALLS.get(call)?.entry));
    return [key, [group.label, (entry) => entries.has(entry)]];
  }),
]);
const ORDERS = new Map([
  ["worst", (entry) => (entry.findings.length ? gravity(worstOf(entry)) : TONES.length)],
  ["slowest", (entry) => -(entry.ms ?? 0)],
  ["largest", (entry) => -(entry.tokens ?? 0)],
]);

let searched = null;

function setSearch(query = "") {
  searched = query.trim() ? new RegExp(query.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi") : null;
}

const matchesSearch = (text) => searched !== null && text.search(searched) >= 0;

function rowWords(row) {
  const words = (block) => [
    block.label,
    block.name,
    block.call_id,
    ...[block.text, ...(block.citations ?? []), ...(block.attachments ?? []).map((one) => one.name)].map(textOf),
  ];
  return (row.words ??= row.blocks.filter(Boolean).flatMap(words).join("\n"));
}

function entryWords(entry) {
  const names = entry.calls.flatMap((numbers, side) => numbers.map((number) => callName(side, number)));
  const findings = entry.findings.flatMap((n) => [FINDINGS[n].rule, FINDINGS[n].message]);
  const calls = (entry.detail?.calls.flat() ?? []).flatMap((call) => [
    ...[call.url, call.request.headers, call.response.headers].map(textOf),
    ...call.facts.map(([, value]) => value),
  ]);
  return [entry.title, entry.model, entry.outcome, ...names, ...findings, ...calls].join("\n");
}

// Folded history is not searched, so a phrase leads to the turn in which it was said.
function found(entry) {
  const sections = entry.detail?.sections.filter((section) => !section.folded) ?? [];
  return (
    matchesSearch((entry.words ??= entryWords(entry))) ||
    sections.some((section) => rowsOf(section).some((row) => matchesSearch(rowWords(row))))
  );
}

function selectEntries(route) {
  const [, passes] = FILTERS.get(route.show) ?? FILTERS.get("");
  const entries = ENTRIES.filter((entry) => passes(entry) && (!searched || found(entry)));
  const rank = ORDERS.get(route.sort);
  return rank ? entries.sort((one, another) => rank(one) - rank(another)) : entries;
}

// Gives the elements that hold a match.
function highlightSearch() {
  if (!CSS.highlights) return [];
  const highlight = new Highlight();
  const walker = document.createTreeWalker(byId("calls"), NodeFilter.SHOW_TEXT);
  while (searched && walker.nextNode() && highlight.size < 2000) {
    const node = walker.currentNode;
    for (const { index, 0: text } of node.data.matchAll(searched)) {
      highlight.add(
        new StaticRange({
          startContainer: node,
          startOffset: index,
          endContainer: node,
          endOffset: index + text.length,
        }),
      );
    }
  }
  CSS.highlights.set("found", highlight);
  return [...highlight].map((range) => range.startContainer.parentNode);
}
