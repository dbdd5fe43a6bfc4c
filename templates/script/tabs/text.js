// The text tab: each version of a streamed text, with the first character at which one differs.

/** @import { CallView, Child, StreamedTextView, TabContext, TextVersionView } from "page/types.js" */
import { callKey, callName, isLeftOut, textOf, textOrLength } from "page/data.js";
import { h, icon, tag } from "page/dom.js";
import { counted, formatNumber } from "page/format.js";
import { link } from "page/route.js";

const CHARACTERS_BEFORE = 48;
const CHARACTERS_AFTER = 160;
/** @type {Record<string, string>} */
const WHITESPACE_SIGNS = { "\n": "↵", "\t": "⇥", "\r": "␍" };

/** @param {StreamedTextView} text */
export const versionsDiffer = (text) => text.versions.some((version) => version.differs_at != null);

/**
 * Returns the text around offset `at`, with that character marked, or the start of the text.
 * @type {(version: TextVersionView, at: number | undefined) => Child}
 */
function excerpt(version, at) {
  if (isLeftOut(version.text)) return textOrLength(version.text);
  const characters = Array.from(textOf(version.text), (character) => WHITESPACE_SIGNS[character] ?? character);
  const start = Math.max((at ?? 0) - CHARACTERS_BEFORE, 0);
  const end = (at ?? 0) + CHARACTERS_AFTER;
  const rest = end < characters.length && "…";
  if (at == null) return [characters.slice(0, end).join(""), rest];
  const mark = at < characters.length ? h("mark", characters[at]) : h("mark.end", at ? "ends here" : "empty");
  return [start > 0 && "…", characters.slice(start, at).join(""), mark, characters.slice(at + 1, end).join(""), rest];
}

/** @type {(version: TextVersionView, firstDifference: number | undefined, call: CallView) => HTMLElement} */
function versionRow(version, firstDifference, call) {
  const { source, event, length, differs_at: at } = version;
  const href = link({ call: callKey(call), place: "event", event });
  const name = h("th", { scope: "row" }, event == null ? source : h("a", { href }, source));
  if (length == null) return h("tr", name, h("td.aside", { colspan: 2 }, "not sent"));
  const status =
    at == null ? counted(length, "character") : [icon("warning"), `differs at character ${formatNumber(at + 1)}`];
  return h(
    `tr.${at == null ? "" : "differs"}`,
    name,
    h("td.code", excerpt(version, at ?? firstDifference)),
    h("td.status", status),
  );
}

/** @type {(text: StreamedTextView, call: CallView) => HTMLElement} */
function streamedTextView(text, call) {
  const offsets = text.versions.flatMap((version) => version.differs_at ?? []);
  const firstDifference = offsets.length ? Math.min(...offsets) : undefined;
  const sent = text.versions.filter((version) => version.length != null).length;
  const agreement = offsets.length ? tag("the versions differ", "warning") : sent > 1 && tag(`all ${sent} agree`);
  const rows = text.versions.map((version) => versionRow(version, firstDifference, call));
  return h(
    "section.streamed-text",
    h("p", h("b", callName(call)), ` ${text.channel} `, h("code.aside", text.path), " ", agreement),
    h("table.versions", h("tbody", rows)),
  );
}

/** @type {(context: TabContext) => Child} */
export const textTab = ({ calls }) => calls.map((call) => call.texts?.map((text) => streamedTextView(text, call)));
