// Where in a turn the search matches. tapdiff/view/search.py covers the same texts, for turns that are not loaded.

/** @import { AlignmentView, BlockView, CallRef, CallView, DetailView, Turn } from "page/types.js" */
import { callName, callsOf, DATA, FINDINGS, rowsOf, textOf } from "page/data.js";
import { searched } from "page/live.js";
import { isSearching, matchesSearch } from "page/search.js";

/** @typedef {{ call: CallRef, tab: string, where: string, text: string }} SearchedText */

/** @type {Record<string, { tab: string, where: string }>} */
const SECTIONS = {
  system: { tab: "conversation", where: "system prompt" },
  input: { tab: "conversation", where: "input" },
  answer: { tab: "conversation", where: "response" },
  settings: { tab: "settings", where: "settings" },
  tools: { tab: "settings", where: "tools" },
};

/** @param {BlockView} block */
function blockTexts(block) {
  const texts = [block.text, ...(block.citations ?? []), ...(block.attachments ?? []).map((one) => one.name)];
  const names = block.kind === "setting" ? [block.label, block.path] : [block.name, block.call_id];
  return [...texts.map(textOf), ...names.map((name) => name ?? "")];
}

/**
 * Folded history is skipped, so a phrase leads to the turn that added it.
 * @type {(alignment: AlignmentView) => SearchedText[]}
 */
const alignedTexts = ({ sections, calls }) =>
  sections
    .filter((section) => !section.folded)
    .flatMap((section) =>
      rowsOf(section).flatMap((row) =>
        row.blocks.flatMap((block, side) => {
          const place = { ...SECTIONS[section.kind], call: { side, number: calls[side] ?? 0 } };
          return block ? blockTexts(block).map((text) => ({ ...place, text })) : [];
        }),
      ),
    );

/** @type {(call: CallView) => SearchedText[]} */
function callTexts(call) {
  const versions = (call.texts ?? []).flatMap((text) => text.versions);
  return [
    { tab: "request", where: "URL", text: textOf(call.url) },
    { tab: "request", where: "request headers", text: textOf(call.request.headers) },
    { tab: "response", where: "response headers", text: textOf(call.response.headers) },
    { tab: "response", where: "connection error", text: textOf(call.failure) },
    ...call.facts.map(([title, text]) => ({ tab: "response", where: `“${title}”`, text })),
    ...versions.map((version) => ({ tab: "text", where: `stream's ${version.source}`, text: textOf(version.text) })),
  ].map((one) => ({ ...one, call }));
}

/** @type {WeakMap<DetailView, SearchedText[]>} */
const textsOfDetail = new WeakMap();

/**
 * Returns the first text of a turn's details that matches the search.
 * @type {(detail: DetailView | undefined) => SearchedText | undefined}
 */
export function matchIn(detail) {
  if (!detail || !isSearching()) return undefined;
  const texts = textsOfDetail.get(detail) ?? [
    ...detail.alignments.flatMap(alignedTexts),
    ...detail.calls.flat().flatMap(callTexts),
  ];
  textsOfDetail.set(detail, texts);
  return texts.find(({ text }) => matchesSearch(text));
}

/**
 * Returns the texts of a turn that the page has even without its details.
 * @param {Turn} turn
 */
function listedTexts(turn) {
  const labels = [...(turn.tests ?? []), ...(turn.call_sites ?? [])];
  return [turn.title, turn.model ?? "", turn.outcome, ...callsOf(turn).map(callName), ...labels];
}

/**
 * Returns the number of a finding of the turn whose name or words match the search.
 * @param {Turn} turn
 */
export const matchingFinding = (turn) =>
  turn.findings.find((n) => [FINDINGS[n].rule, FINDINGS[n].title, FINDINGS[n].message].some(matchesSearch));

/** @param {Turn} turn */
export const turnMatches = (turn) =>
  (DATA.live ? searched.keys.has(turn.key) : matchIn(turn.detail) !== undefined) ||
  listedTexts(turn).some(matchesSearch) ||
  matchingFinding(turn) !== undefined;
