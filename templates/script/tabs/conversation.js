// The conversation tab: the input and the answer of one turn, with the sides beside each other.

/** @import { AttachmentView, BlockView, CallView, Child, RowView, SectionView, TabContext } from "page/types.js" */
import { COMPARED, callKey, callName, evidenceIn, isLeftOut, rowsOf, SIDES, textOf, textOrLength } from "page/data.js";
import { aside, fill, fold, h, icon, tag } from "page/dom.js";
import { findingTag } from "page/findings.js";
import { counted, formatNumber } from "page/format.js";
import { isWithin, layOut, parsed } from "page/json.js";
import { evidenceLink, link } from "page/route.js";
import { matchesSearch } from "page/search.js";
import { column, columns } from "page/tabs/columns.js";

const CONTEXT_CHARACTERS = 160;
const LONG_TEXT = { characters: 1400, lines: 16 };
const INLINE_IMAGE = /^data:image\/(?:png|jpeg|gif|webp);base64,[\w+/=]+$/;

/** @type {(characters: string[]) => Child} */
function unchanged(characters) {
  if (characters.length < 4 * CONTEXT_CHARACTERS) return characters.join("");
  const hidden = characters.slice(CONTEXT_CHARACTERS, -CONTEXT_CHARACTERS);
  const click = () => button.replaceWith(h("span", hidden.join("")));
  const button = h("button.more", { click }, counted(hidden.length, "unchanged character"));
  return [characters.slice(0, CONTEXT_CHARACTERS).join(""), button, characters.slice(-CONTEXT_CHARACTERS).join("")];
}

/** @type {(text: string, diff: [string, number][], side: number) => Child} */
function withChangesMarked(text, diff, side) {
  const characters = Array.from(text);
  const showsAll = matchesSearch(text);
  let end = 0;
  return diff
    .filter(([change]) => change !== (side ? "removed" : "added"))
    .map(([change, length]) => {
      end += length;
      const piece = characters.slice(end - length, end);
      if (change !== "same") return h(side ? "ins" : "del", piece.join(""));
      return showsAll ? piece.join("") : unchanged(piece);
    });
}

/** @type {(block: BlockView, diff: RowView["diff"], side: number) => Child} */
export function blockText(block, diff, side) {
  if (isLeftOut(block.text)) return h("div.text", textOrLength(block.text));
  const text = textOf(block.text);
  if (!text) return null;
  const node = h(
    `div.text.${block.code ? "code" : ""}`,
    { dir: "auto" },
    diff ? withChangesMarked(text, diff, side) : text,
  );
  const long = text.length > LONG_TEXT.characters || text.split("\n", LONG_TEXT.lines + 1).length > LONG_TEXT.lines;
  if (diff || !long || matchesSearch(text)) return node;
  node.classList.add("clamped");
  const label = `Show all ${counted(text.length, "character")}`;
  function click() {
    const isClamped = node.classList.toggle("clamped");
    fill(button, isClamped ? label : "Show less").ariaExpanded = String(!isClamped);
  }
  const button = h("button.more.expander", { click, "aria-expanded": "false" }, label);
  return [node, button];
}

/** @type {(path: string, call: CallView) => string[]} */
function requestValuesAt(path, call) {
  const { lines, spans } = layOut(textOf(call.request.body));
  const [first, last] = spans.get(path) ?? [0, -1];
  return lines.slice(first, last + 1).map((line) => String(parsed(line.value)));
}

/**
 * Only an image that the page itself holds is drawn. Nothing is ever fetched.
 * @type {(attachment: AttachmentView, call: CallView | null) => HTMLElement}
 */
function attachmentView(attachment, call) {
  const inRequest = attachment.kind === "image" && attachment.path && call;
  const sources = inRequest ? requestValuesAt(attachment.path, call) : [textOf(attachment.data)];
  const src = sources.find((value) => INLINE_IMAGE.test(value));
  const tooLarge = !src && inRequest && call.request.clipped && attachment.facts.includes("inline");
  const facts = attachment.facts + (tooLarge ? ", not drawn: the request is too large for this page" : "");
  return h(
    "div.attachment",
    src ? h("img", { src, alt: "" }) : icon("file"),
    h("span", h("b", attachment.kind), " ", textOrLength(attachment.name), " ", h("span.aside", facts)),
  );
}

/** @type {(row: RowView, call: CallView, section: SectionView, context: TabContext, tags: string[]) => HTMLElement} */
function blockView(row, call, section, context, tags) {
  const block = /** @type {BlockView} */ (row.blocks[call.side]);
  const { path } = block;
  const place = section.kind === "answer" ? "response" : "request";
  // A background answer is in the poll that fetched it.
  const number = (place === "response" && context.alignment.responses[call.side]) || call.number;
  const source = { side: call.side, number };
  const evidence = evidenceIn(context.detail, source).find(
    (one) => path && one.place === place && !one.absent && isWithin(one.path, path),
  );
  return h(
    `div.block.${block.kind}`,
    h(
      "div.head",
      h("span.role", icon(block.kind), block.label),
      block.name && h("code.name", block.name),
      textOf(block.call_arguments) && h("code.arguments", textOf(block.call_arguments)),
      tags.map((text) => tag(text, text.endsWith("rebuilt") ? "rebuilt" : "")),
      number !== call.number && tag(`from ${callName(source)}`),
      evidence && findingTag(evidence.finding, evidenceLink(evidence, evidence.finding)),
      path && h("a.path", { href: link({ call: callKey(source), place, path }), title: block.call_id }, path),
    ),
    blockText(block, row.diff, call.side),
    block.attachments?.map((attachment) => attachmentView(attachment, path ? call : null)),
    block.citations &&
      h(
        "ol.citations",
        block.citations.map((cited) => h("li", textOrLength(cited))),
      ),
  );
}

/**
 * The last side's block stands for both, so a tag or a role that is not on both names its side.
 * @param {BlockView[]} blocks
 */
function sharedTags(blocks) {
  const [first, last] = blocks;
  const tags = blocks.flatMap((block, side) =>
    (block.tags ?? []).map((text) =>
      blocks.every((one) => one.tags?.includes(text)) ? text : `${SIDES[side].label}: ${text}`,
    ),
  );
  const role = first.label === last.label ? [] : [`${SIDES[0].label}: as ${first.label.toLowerCase()}`];
  return ["same on both sides", ...role, ...new Set(tags)];
}

/**
 * Returns whether one block can stand for both sides. Texts that are only equivalent are both drawn.
 * @param {RowView} row
 */
export const isDrawnOnce = ({ blocks: [first, last], differs }) =>
  Boolean(first && last && !differs && String(first.text) === String(last.text));

/**
 * Returns the tags that say how a row's sides relate, where marked words do not.
 * @param {RowView} row
 */
function relationTags(row) {
  const notes = row.notes ?? [];
  if (row.blocks.length < 2 || !row.blocks.every(Boolean)) return notes;
  if (!row.differs) return ["equivalent"];
  return row.diff ? notes : ["differs", ...notes];
}

/** @type {(row: RowView, section: SectionView, context: TabContext) => HTMLElement} */
function rowView(row, section, context) {
  const { calls } = context;
  const blocks = row.blocks.filter((block) => block !== null);
  if (isDrawnOnce(row)) return h("div.row.same", blockView(row, calls[1], section, context, sharedTags(blocks)));
  const cells = calls.map((call) => {
    const block = row.blocks[call.side];
    if (!block) {
      return column(call.side, h("div.block.absent", blocks[0].kind === "error" ? "No error" : "Not on this side"));
    }
    const tags = [...(block.tags ?? []), ...(block === blocks.at(-1) ? relationTags(row) : [])];
    return column(call.side, blockView(row, call, section, context, tags));
  });
  return h(`div.row.${row.differs ? "differs" : ""}`, columns(cells));
}

/** @type {(section: SectionView, rows: RowView[], calls: CallView[]) => Child} */
function foldLabel(section, rows, calls) {
  const differing = rows.filter((row) => row.differs).length;
  if (section.kind === "system") {
    return ["System prompt, the same as in the previous turn", differing > 0 && tag("differs between the sides")];
  }
  const rebuilt = calls.filter((call) => rows.some((row) => row.blocks[call.side]?.tags?.includes("rebuilt")));
  return [
    `History, ${counted(rows.length, "item")}`,
    differing > 0 && tag(`${formatNumber(differing)} of them differ between the sides`),
    rebuilt.map((call) =>
      tag([COMPARED && `${SIDES[call.side].label}: `, `rebuilt from ${call.chained_by}`], "rebuilt"),
    ),
  ];
}

/** @type {(context: TabContext) => Child} */
export function conversationTab(context) {
  const sections = context.alignment.sections.filter(({ kind }) => kind !== "settings" && kind !== "tools");
  const notes = context.calls
    .filter((call) => call.past_unknown)
    .map((call) =>
      h("div.block.absent", `For ${callName(call)}, the server holds context that the capture does not show.`),
    );
  const drawn = sections.map((section) => {
    const rows = rowsOf(section);
    const draw = () => rows.map((row) => rowView(row, section, context));
    return section.folded
      ? fold(foldLabel(section, rows, context.calls), draw)
      : h(`div.section.${section.kind}`, draw());
  });
  const answered = sections.some((section) => section.kind === "answer");
  return [
    notes,
    drawn,
    !answered && aside(context.inProgress ? "Waiting for the answer…" : "No answer is in the capture."),
  ];
}
