// The settings tab: the request's parameters and tools, matched across the sides by what they mean.

function settingCell(row, side, view) {
  const block = row.blocks[side];
  if (!block) return h("td.aside", "not sent");
  const href = link({ call: callKey(side, view.shown[side].number), place: "request", path: block.path });
  const renamed = block.kind === "setting" && block.path !== block.label;
  return h("td", renamed && h("a.path", { href }, block.path), blockText(block, row.diff, side));
}

function settingRow(row, view) {
  const block = row.blocks.find(Boolean);
  const isTool = block.kind === "tool";
  const sides = isTool && !row.differs && row.blocks.every(Boolean) ? view.sides.slice(-1) : view.sides;
  const cells = sides.map((side) => settingCell(row, side, view));
  const shared = cells.length < view.sides.length;
  if (shared) cells[0].colSpan = view.sides.length;
  const name = h("code", isTool ? block.name : block.label);
  return h(
    `tr.${row.differs ? "differs" : ""}`,
    h("th", { scope: "row" }, name, " ", row.differs && tag("differs"), shared && tag("same on both sides")),
    cells,
  );
}

function settingsTab(view) {
  const titles = { settings: "Setting", tools: "Tool" };
  const tables = view.detail.sections
    .filter((section) => section.kind in titles)
    .map((section) => {
      const heads = [titles[section.kind], ...view.sides.map((side) => SIDES[side].label || "As sent")];
      const head = h(
        "thead",
        h(
          "tr",
          heads.map((text) => h("th", { scope: "col" }, text)),
        ),
      );
      return h(
        "table.settings",
        head,
        h(
          "tbody",
          rowsOf(section).map((row) => settingRow(row, view)),
        ),
      );
    });
  return tables.length ? tables : aside("The request has no settings or tools, or was not recorded.");
}
