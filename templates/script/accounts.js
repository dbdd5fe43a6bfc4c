// The text tab: each account that a call gave of a text, with the first character at which one differs.

const LEAD_CHARACTERS = 48;
const TAIL_CHARACTERS = 160;
const UNSEEN = { "\n": "↵", "\t": "⇥", "\r": "␍" };

function accountText(account, at) {
  if (isLeftOut(account.text)) return leftOut(account.text);
  const characters = Array.from(textOf(account.text));
  const start = Math.max((at ?? 0) - LEAD_CHARACTERS, 0);
  const end = (at ?? 0) + TAIL_CHARACTERS;
  const piece = (from, to) =>
    characters
      .slice(from, to)
      .map((character) => UNSEEN[character] ?? character)
      .join("");
  const marked = () =>
    at < characters.length ? h("mark", piece(at, at + 1)) : h("mark.end", at ? "ends here" : "empty");
  const words = at == null ? piece(0, end) : [piece(start, at), marked(), piece(at + 1, end)];
  return [start > 0 && "…", words, end < characters.length && "…"];
}

function accountRow(account, at, call, side) {
  const { source, event, length, parts_at: parts } = account;
  const href = link({ call: callKey(side, call.number), place: "event", event });
  const name = h("th", { scope: "row" }, event == null ? source : h("a", { href }, source));
  if (length == null) return h("tr", name, h("td.aside", { colspan: 2 }, "not sent"));
  const standing =
    parts == null ? counted(length, "character") : [icon("warning"), `differs at character ${spell(parts + 1)}`];
  return h(
    `tr.${parts == null ? "" : "differs"}`,
    name,
    h("td.code", accountText(account, parts ?? at)),
    h("td.standing", standing),
  );
}

function passageView(passage, call, side) {
  const partings = passage.accounts.map((account) => account.parts_at).filter((at) => at != null);
  const at = partings.length ? Math.min(...partings) : null;
  const given = passage.accounts.filter((account) => account.length != null).length;
  const agreement = at != null ? tag("the accounts differ", "warning") : given > 1 && tag(`all ${given} agree`);
  return h(
    "section.passage",
    h("p", h("b", callName(side, call.number)), ` ${passage.channel} `, h("code.aside", passage.path), " ", agreement),
    h(
      "table.accounts",
      h(
        "tbody",
        passage.accounts.map((account) => accountRow(account, at, call, side)),
      ),
    ),
  );
}

const passagesOf = (view) => view.sides.flatMap((side) => view.picked[side].passages ?? []);

function accountsTab(view) {
  return view.sides.map((side) =>
    view.picked[side].passages?.map((passage) => passageView(passage, view.picked[side], side)),
  );
}
