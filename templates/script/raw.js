// The request and response tabs: the bytes, with the evidence highlighted.

const headerLines = (raw) => textOf(raw.headers).split("\n").filter(Boolean);

// Evidence names a header, or gives only its value, as for a request id.
const isHeader = (line, proof) =>
  line.toLowerCase().startsWith(`${proof.path.toLowerCase()}:`) ||
  (proof.path.includes(" ") && line.endsWith(`: ${proof.value}`));

// A header's evidence does not say which way it went, so it is sought in the response first.
function halfOf(proof, call) {
  if (proof.place !== "header") return ["url", "request"].includes(proof.place) ? "request" : "response";
  const has = (raw) => headerLines(raw).some((line) => isHeader(line, proof));
  return has(call.request) && !has(call.response) ? "request" : "response";
}

// What to highlight in one half of a call: the evidence in focus, which is `aimed` at, and the rest of its finding's.
// With nothing in focus, it is all the evidence.
function citedIn(view, side, half) {
  const { focus, detail } = view;
  const call = view.picked[side];
  const related = proofsIn(detail, side, call.number).filter((proof) =>
    focus?.finding == null ? !focus?.place : proof.finding === focus.finding,
  );
  const inThisCall = focus?.place && focus.side === side && focus.number === call.number;
  const aimed = inThisCall ? [{ ...focus, ...related.find((proof) => samePlace(proof, focus)), aimed: true }] : [];
  const others = related.filter((proof) => !samePlace(proof, focus));
  return [...aimed, ...others].filter((proof) => halfOf(proof, call) === half);
}

function headersView(raw, cited) {
  if (isLeftOut(raw.headers)) return null;
  const proofs = placedAt(cited, "header");
  const lines = headerLines(raw);
  const absent = proofs.filter((proof) => proof.absent && !lines.some((line) => isHeader(line, proof)));
  const line = (text) => {
    const [, name, value] = text.match(/^(:?[^:]*)(.*)/s);
    return citedLine(
      proofs.find((proof) => isHeader(text, proof)),
      h("span.key", name),
      value,
    );
  };
  const draw = () =>
    h(
      "div.json",
      absent.map((proof) => gapLine(proof, "is absent")),
      lines.map(line),
    );
  return lines.length + absent.length > 0 && fold(counted(lines.length, "header"), draw, proofs.length > 0);
}

function bodyView(raw, proofs, call, side, gap) {
  if (call.gaps?.includes(gap)) return aside("The body was not recorded.");
  if (isLeftOut(raw.body)) return aside(`The body (${spellBytes(raw.size)}) is left out of this page.`);
  if (!raw.size) return aside("There is no body.");
  const clipped = raw.clipped && aside("Shortened. The whole of it: ", h("code", showCommand(side, call.number)));
  return [clipped, h("div.pane", { tabindex: 0 }, jsonView(textOf(raw.body), proofs))];
}

const placedAt = (cited, place) => cited.filter((proof) => proof.place === place);
const copyBody = (raw) => DATA.content && raw.body && !raw.clipped && copyButton("Copy body", () => textOf(raw.body));

function requestTab(view) {
  return columns(
    view.sides.map((side) => {
      const call = view.picked[side];
      const cited = citedIn(view, side, "request");
      const target = h(
        `code.target.${placedAt(cited, "url").length ? "cited" : ""}`,
        `${call.method} ${textOf(call.url) || call.path}`,
      );
      return column(
        side,
        h("div.toolbar", target),
        h("div.actions", call.curl && copyButton("Copy as cURL", () => textOf(call.curl)), copyBody(call.request)),
        headersView(call.request, cited),
        bodyView(call.request, placedAt(cited, "request"), call, side, "request-body"),
      );
    }),
  );
}

function responseTab(view) {
  return columns(
    view.sides.map((side) => {
      const call = view.picked[side];
      const cited = citedIn(view, side, "response");
      const about = cited.filter((proof) => proof.place !== "header");
      const body = (proofs) => bodyView(call.response, proofs, call, side, "response-body");
      const status = call.status == null ? call.outcome : `HTTP ${call.status}`;
      const whole =
        about.some((proof) => proof.place === "response" && !proof.path) || (about.length && !call.response.size);
      const facts = () =>
        h(
          "dl.facts",
          call.facts.map(([title, value]) => [h("dt", title), h("dd", value)]),
        );
      return column(
        side,
        h(
          "div.toolbar",
          h(`code.target.${whole ? "cited" : ""}`, `${status} · ${spellBytes(call.response.size)}`),
          copyBody(call.response),
        ),
        call.failure && aside("The connection: ", shown(call.failure)),
        call.facts.length > 0 && fold("Usage, cost and ids", facts),
        headersView(call.response, cited),
        call.flaws?.map(([position, kind, excerpt]) =>
          aside(tag(kind, "warning"), ` at event ${position}: `, h("code", shown(excerpt))),
        ),
        call.runs
          ? [eventsView(call, about), call.response.body && fold("The stream as it came", () => body([]))]
          : body(about.filter((proof) => proof.path)),
      );
    }),
  );
}
