// A turn's findings, each as a tag. One is written out: that in focus, or the worst that is new to the conversation.
// A table cell in focus is named in its place.

/** @import { Child, EvidenceView, Focus, HitView, Turn } from "page/types.js" */
import { CELLS, CONVERSATIONS, callName, FINDINGS, rankOf, severityLabel, TONES, toneOf } from "page/data.js";
import { h, icon, prose } from "page/dom.js";
import { matchingFinding } from "page/matches.js";
import { evidenceLink, isFocused, link } from "page/route.js";

/** @type {(evidence: EvidenceView, finding: number, focus: Focus) => HTMLElement} */
function evidenceView(evidence, finding, focus) {
  return h(
    "a.evidence",
    { href: evidenceLink(evidence, finding), "aria-current": isFocused(evidence, focus) },
    h("span.call-name", callName(evidence)),
    h("code.where", evidence.where),
    h("code.value", evidence.value),
    icon("arrow"),
  );
}

/** @type {(hit: HitView, focus: Focus | null) => HTMLElement} */
function hitView(hit, focus) {
  const finding = FINDINGS[hit.finding];
  const tone = toneOf(finding);
  const evidence = focus?.finding === hit.finding && hit.evidence.map((one) => evidenceView(one, hit.finding, focus));
  return h(
    `div.hit.${tone}`,
    h("span.severity", icon(tone), severityLabel(finding)),
    h(
      "p",
      h("b", `${finding.title}. `),
      prose(hit.message),
      " ",
      h("a", { href: `#finding-${hit.finding}` }, tone === finding.severity ? "See the fix" : "See the finding"),
    ),
    evidence && h("div.evidence-list", evidence),
  );
}

/** @type {(index: number, href: string) => HTMLElement} */
export function findingTag(index, href) {
  const finding = FINDINGS[index];
  const tone = toneOf(finding);
  return h(
    `a.tag.${tone}`,
    { href, title: `${severityLabel(finding)}, ${finding.rule}: ${finding.message}` },
    icon(tone),
    tone !== finding.severity && `${severityLabel(finding)}: `,
    finding.title,
  );
}

/** @type {(turn: Turn, focus: Focus | null) => Child} */
export function findingsView(turn, focus) {
  /** @type {HitView[]} */
  const hits =
    turn.detail?.hits ??
    turn.findings.map((finding) => ({ finding, message: FINDINGS[finding].message, evidence: [] }));
  const earlier = CONVERSATIONS[turn.conversation].slice(0, turn.ordinal - 1);
  /** @param {number} index */
  const isSeriousAndNew = (index) =>
    rankOf(FINDINGS[index]) < TONES.indexOf("note") && !earlier.some((one) => one.findings.includes(index));
  const cell = CELLS[focus?.cell ?? ""];
  const writtenOut = cell
    ? undefined
    : (focus?.finding ?? matchingFinding(turn) ?? turn.findings.find(isSeriousAndNew));
  const tags = turn.findings.map((index) => {
    const evidence = hits.find((hit) => hit.finding === index)?.evidence.at(-1);
    return findingTag(index, evidence ? evidenceLink(evidence, index) : link({ call: turn.key, finding: index }));
  });
  return [
    tags.length > 0 && h("div.tags", tags),
    cell && h("div.hit.note", h("span.severity", "From the table"), h("p", prose(cell.label))),
    hits.filter((hit) => hit.finding === writtenOut).map((hit) => hitView(hit, focus)),
  ];
}
