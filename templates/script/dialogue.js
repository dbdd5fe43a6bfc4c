// The conversation tab: what was asked and answered in one turn, with the sides beside each other.

const CONTEXT_CHARACTERS = 160;
const LONG_TEXT = { characters: 1400, lines: 16 };
const INLINE_IMAGE = /^data:image\/(?:png|jpeg|gif|webp);base64,[\w+/=]+$/;

function columns(cells) {
  return h(`div.columns.${cells.length > 1 ? "two" : ""}`, cells);
}

// In a narrow window the columns are stacked, so each one names its side.
function column(side, ...children) {
  return h("div.column", { "data-side": COMPARED && SIDES[side].label }, children);
}

function unchanged(characters) {
  if (characters.length < 4 * CONTEXT_CHARACTERS) return characters.join("");
  const [head, hidden, tail] = [
    [0, CONTEXT_CHARACTERS],
    [CONTEXT_CHARACTERS, -CONTEXT_CHARACTERS],
    [-CONTEXT_CHARACTERS],
  ].map((range) => characters.slice(...range));
  const click = () => button.replaceWith(h("span", hidden.join("")));
  const button = h("button.more", { click }, counted(hidden.length, "unchanged character"));
  return [head.join(""), button, tail.join("")];
}

function diffed(text, diff, side) {
  const characters = Array.from(text);
  const own = diff.filter(([change]) => change !== (side ? "removed" : "added"));
  let at = 0;
  return own.map(([change, length]) => {
    const piece = characters.slice(at, (at += length));
    return change === "same" ? unchanged(piece) : h(side ? "ins" : "del", piece.join(""));
  });
}

function blockText(block, diff, side) {
  if (isLeftOut(block.text)) return h("div.text", leftOut(block.text));
  const text = textOf(block.text);
  if (!text) return null;
  const node = h(`div.text.${block.code ? "code" : ""}`, { dir: "auto" }, diff ? diffed(text, diff, side) : text);
  const long = text.length > LONG_TEXT.characters || text.split("\n", LONG_TEXT.lines + 1).length > LONG_TEXT.lines;
  if (diff || !long || matchesSearch(text)) return node;
  node.classList.add("clamped");
  const click = () => fill(button, node.classList.toggle("clamped") ? label : "Show less");
  const label = `Show all ${counted(text.length, "character")}`;
  const button = h("button.more", { click }, label);
  return [node, button];
}

function sentImage(path, call) {
  const { lines, spans } = layOut(textOf(call.request.body));
  const [first, last] = spans.get(path) ?? [0, -1];
  return lines.slice(first, last + 1).map((line) => parsed(line.value));
}

// Only an image that the capture itself holds is drawn. Nothing is ever fetched.
function inlineImage(attachment, call) {
  const sources =
    attachment.kind === "image" && attachment.path && call
      ? sentImage(attachment.path, call)
      : [textOf(attachment.data)];
  const src = sources.find((value) => INLINE_IMAGE.test(value));
  return src && h("img", { src, alt: "" });
}

function attachmentView(attachment, call) {
  const words = h("span", h("b", attachment.kind), " ", shown(attachment.name), " ", h("span.aside", attachment.facts));
  return h("div.attachment", inlineImage(attachment, call) || icon("file"), words);
}

function blockView(row, side, section, view, tags) {
  const block = row.blocks[side];
  const call = view.shown[side];
  const place = section.kind === "answer" ? "response" : "request";
  const proofs = call && block.path ? proofsIn(view.detail, side, call.number) : [];
  const proof = proofs.find((one) => one.place === place && !one.absent && isWithin(one.path, block.path));
  const rawLink = () => link({ call: callKey(side, call.number), place, path: block.path });
  return h(
    `div.block.${block.kind}`,
    h(
      "div.head",
      h("span.role", icon(block.kind), block.label),
      block.name && h("code.name", block.name),
      block.asked && !isLeftOut(block.asked) && h("code.asked", textOf(block.asked)),
      tags.map((text) => tag(text, text.endsWith("rebuilt") ? "rebuilt" : "")),
      proof && findingTag(proof.finding, proofLink(proof, proof.finding)),
      call && block.path && h("a.path", { href: rawLink(), title: block.call_id }, block.path),
    ),
    blockText(block, row.diff, side),
    block.attachments?.map((attachment) => attachmentView(attachment, block.path && call)),
    block.citations &&
      h(
        "ol.citations",
        block.citations.map((cited) => h("li", shown(cited))),
      ),
  );
}

// The last side's block stands for both, so a tag or a role that is not on both names its side.
function sharedTags(blocks) {
  const own = (side, text) => `${SIDES[side].label}: ${text}`;
  const tags = blocks.flatMap((block, side) =>
    (block.tags ?? []).map((text) => (blocks.every((one) => one.tags?.includes(text)) ? text : own(side, text))),
  );
  const role = blocks[0].label === blocks.at(-1).label ? [] : [own(0, `as ${blocks[0].label.toLowerCase()}`)];
  return ["same on both sides", ...role, ...new Set(tags)];
}

// What both sides say alike is drawn once, across both columns.
function rowView(row, section, view) {
  const sides = view.sides;
  if (sides.length > 1 && !row.differs && row.blocks.every(Boolean)) {
    return h("div.row.same", blockView(row, sides.at(-1), section, view, sharedTags(row.blocks)));
  }
  const absent = () =>
    h("div.block.absent", row.blocks.find(Boolean).kind === "error" ? "No error" : "Not on this side");
  // Texts that are left out, or have too little in common, have no words marked to show that they differ.
  const unmarked = row.differs && !row.diff && row.blocks.every(Boolean);
  const tags = (side) => [...(row.blocks[side].tags ?? []), ...(unmarked && side ? ["differs"] : [])];
  const cell = (side) => column(side, row.blocks[side] ? blockView(row, side, section, view, tags(side)) : absent());
  return h(`div.row.${row.differs ? "differs" : ""}`, columns(sides.map(cell)));
}

function foldLabel(section, rows, view) {
  const differing = rows.filter((row) => row.differs).length;
  if (section.kind === "system")
    return ["System prompt, as in the turn before", differing > 0 && tag("differs between the sides")];
  const rebuilt = view.sides.filter((side) => rows.some((row) => row.blocks[side]?.tags?.includes("rebuilt")));
  return [
    `History, ${counted(rows.length, "item")}`,
    differing > 0 && tag(`${spell(differing)} of them different, as shown earlier`),
    rebuilt.map((side) =>
      tag([COMPARED && `${SIDES[side].label}: `, `rebuilt from ${view.shown[side].chained_by}`], "rebuilt"),
    ),
  ];
}

function dialogueTab(view) {
  const sections = view.detail.sections.filter((section) => !["settings", "tools"].includes(section.kind));
  const unknown = view.sides.filter((side) => view.shown[side].past_unknown);
  const notes = unknown.map((side) =>
    h(
      "div.block.absent",
      `For ${callName(side, view.shown[side].number)}, the server holds context that the capture does not show.`,
    ),
  );
  const drawn = sections.map((section) => {
    const rows = rowsOf(section);
    const draw = () => rows.map((row) => rowView(row, section, view));
    return section.folded ? fold(foldLabel(section, rows, view), draw) : h(`div.stage.${section.kind}`, draw());
  });
  const answered = sections.some((section) => section.kind === "answer");
  return [notes, drawn, !answered && aside("No answer is in the capture.")];
}
