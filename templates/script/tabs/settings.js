// The settings tab: the request's parameters and tools, matched across the sides by what they mean.

/** @import { AlignmentView, CallView, Child, RowView, TabContext } from "page/types.js" */
import { callKey, rowsOf, SIDES } from "page/data.js";
import { aside, h, tag } from "page/dom.js";
import { link } from "page/route.js";
import { blockText, isDrawnOnce } from "page/tabs/conversation.js";

/** @param {AlignmentView} alignment */
export const settingsSections = ({ sections }) =>
  sections.filter(({ kind }) => kind === "settings" || kind === "tools");

/** @type {(row: RowView, call: CallView, colspan: number) => HTMLElement} */
function settingCell(row, call, colspan) {
  const block = row.blocks[call.side];
  if (!block) return h("td.aside", "not sent");
  const href = link({ call: callKey(call), place: "request", path: block.path });
  const renamed = block.kind === "setting" && block.path !== block.label;
  return h("td", { colspan }, renamed && h("a.path", { href }, block.path), blockText(block, row.diff, call.side));
}

/** @type {(row: RowView, calls: CallView[]) => HTMLElement} */
function settingRow(row, calls) {
  const blocks = row.blocks.filter((block) => block !== null);
  const isTool = blocks[0].kind === "tool";
  const drawnOnce = isTool && isDrawnOnce(row);
  const name = h("code", isTool ? blocks[0].name : blocks[0].label);
  const equivalent = !row.differs && blocks.length > 1 && !isDrawnOnce(row);
  const tags = [row.differs && "differs", drawnOnce && "same on both sides", equivalent && "equivalent"];
  return h(
    `tr.${row.differs ? "differs" : ""}`,
    h(
      "th",
      { scope: "row" },
      name,
      [...tags, ...(row.notes ?? [])].map((text) => text && [" ", tag(text)]),
    ),
    drawnOnce ? settingCell(row, calls[1], calls.length) : calls.map((call) => settingCell(row, call, 1)),
  );
}

/** @type {(context: TabContext) => Child} */
export function settingsTab({ alignment, calls }) {
  const tables = settingsSections(alignment).map((section) => {
    const titles = [
      section.kind === "tools" ? "Tool" : "Setting",
      ...calls.map((call) => SIDES[call.side].label || "As sent"),
    ];
    const head = titles.map((title) => h("th", { scope: "col" }, title));
    const rows = rowsOf(section).map((row) => settingRow(row, calls));
    return h("table.settings", h("thead", h("tr", head)), h("tbody", rows));
  });
  return tables.length ? tables : aside("The request has no settings or tools, or was not recorded.");
}
