// The request and response tabs: the bytes, with the evidence highlighted.

const headerLines = (raw) => textOf(raw.headers).split("\n").filter(Boolean);
const isHeader = (line, name) => line.toLowerCase().startsWith(`${name.toLowerCase()}:`);

// A header's evidence does not say which way it went, so it is sought in the response first.
function halfOf(proof, call) {
  if (proof.place !== "header") return ["url", "request"].includes(proof.place) ? "request" : "response";
  const has = (raw) => headerLines(raw).some((line) => isHeader(line, proof.path));
  return has(call.request) && !has(call.response) ? "request" : "response";
}

// What to highlight in one half of a call: the evidence in focus first, then the rest of its finding's.
function citedIn(view, side, half) {
  const { focus, detail } = view;
  const call = view.picked[side];
  const own = focus?.place && focus.side === side && focus.number === call.number ? [focus] : [];
  const related = proofsIn(detail, side, call.number).filter((proof) => !focus?.place || proof.finding === focus.finding);
  const same = (proof) => own.some((one) => ["place", "path", "event"].every((key) => one[key] === proof[key]));
  return [...related.filter(same), ...(related.some(same) ? [] : own), ...related.filter((proof) => !same(proof))].filter(
    (proof) => halfOf(proof, call) === half,
  );
}

function headersView(raw, cited) {
  if (isLeftOut(raw.headers)) return null;
  const names = cited.filter((proof) => proof.place === "header").map((proof) => proof.path);
  const lines = headerLines(raw);
  const absent = names.filter((name) => name && !lines.some((line) => isHeader(line, name)));
  const line = (text) => {
    const [, name, value] = text.match(/^(:?[^:]*)(.*)/s);
    return h(`div.line.${names.some((wanted) => isHeader(text, wanted)) ? "cited" : ""}`, h("span.key", name), value);
  };
  const draw = () => h("div.json", absent.map((name) => h("div.line.cited.absent", h("b", name), " is absent")), lines.map(line));
  return lines.length + absent.length > 0 && fold(counted(lines.length, "header"), draw, names.length > 0);
}

function bodyView(raw, paths, call, side, gap) {
  if (call.gaps?.includes(gap)) return aside("The body was not recorded.");
  if (isLeftOut(raw.body)) return aside(`The body (${spellBytes(raw.size)}) is left out of this page.`);
  if (!raw.size) return aside("There is no body.");
  const clipped = raw.clipped && aside("Shortened. The whole of it: ", h("code", showCommand(side, call.number)));
  return [clipped, h("div.pane", { tabindex: 0 }, jsonView(textOf(raw.body), paths))];
}

const pathsAt = (cited, place) => cited.filter((proof) => proof.place === place).map((proof) => proof.path);
const copyBody = (raw) => DATA.content && raw.body && !raw.clipped && copyButton("Copy body", () => textOf(raw.body));

function requestTab(view) {
  return columns(view.sides.map((side) => {
    const call = view.picked[side];
    const cited = citedIn(view, side, "request");
    const target = h(`code.target.${pathsAt(cited, "url").length ? "cited" : ""}`, `${call.method} ${textOf(call.url) || call.path}`);
    return column(
      side,
      h("div.toolbar", target, call.curl && copyButton("Copy as cURL", () => textOf(call.curl)), copyBody(call.request)),
      headersView(call.request, cited),
      bodyView(call.request, pathsAt(cited, "request"), call, side, "request-body"),
    );
  }));
}

// A path may start at the event, or at the response object that it holds. The one that leads further counts.
function pathIn(text, path) {
  const { spans } = layOut(text);
  const inner = `response.${path}`;
  const [outerReach, innerReach] = [nearest(spans, path).length, nearest(spans, inner).length - "response.".length];
  const useInner = path && spans.has("response") && !isWithin(path, "response") && innerReach + 1 >= outerReach;
  return useInner ? { path: inner, reach: innerReach + 1 } : { path, reach: outerReach };
}

// A streamed answer has no one body: evidence about it stands in the last event that holds the most of its path.
function locate(proof, call) {
  if (proof.event != null || !proof.path || proof.place === "event" && proof.absent) return proof.event;
  const reaches = call.runs.map((run) => pathIn(textOf(run.data.at(-1)), inChunk(proof.path)).reach);
  const run = call.runs[reaches.lastIndexOf(reaches.reduce((most, reach) => Math.max(most, reach)))];
  return run.position + run.times.length - 1;
}

const inChunk = (path) => path.replace(/^(choices\[\d+\])\.message/, "$1.delta");

function eventView(run, n, cited) {
  const data = run.data[n];
  const here = cited.filter((proof) => proof.at === run.position + n);
  const text = textOf(data);
  const delta = isDelta(run) && (parsed(text)?.delta ?? parsed(text)?.choices?.[0]?.delta?.content);
  const summary = [
    h("span.position", String(run.position + n)),
    h("code", run.type),
    h("span.gist", typeof delta === "string" ? JSON.stringify(delta) : run.about),
    h("span.time", run.times[n] != null && spellMs(run.times[n])),
  ];
  const paths = here.filter((proof) => proof.path).map((proof) => pathIn(text, inChunk(proof.path)).path);
  const name = run.event_name != null && run.event_name !== run.type && aside(`event: ${run.event_name}`);
  const draw = () => (data == null || isLeftOut(data) ? aside("Its data is left out of this page.") : [name, jsonView(text, paths)]);
  const node = fold(summary, draw, here.length > 0);
  node.classList.add("event");
  if (here.length) node.firstChild.classList.add(paths.length && text ? "holds" : "cited");
  return node;
}

function runView(run, cited) {
  if (run.times.length === 1) return eventView(run, 0, cited);
  const kept = run.data.map((data, n) => (data == null ? null : n)).filter((n) => n != null);
  const skipped = (n, place) => n - (kept[place - 1] ?? -1) - 1;
  const draw = () => kept.map((n, place) => [
    skipped(n, place) > 0 && aside(`${counted(skipped(n, place), "delta")} left out of this page`),
    eventView(run, n, cited),
  ]);
  const summary = [
    h("span.position", String(run.position)),
    h("code", run.type),
    h("b.gist", `×${spell(run.times.length)}`),
    h("span.time", run.times[0] != null && spellMs(run.times[0])),
  ];
  const node = fold(summary, draw, cited.some((proof) => holds(run, proof.at)));
  node.classList.add("event", "run");
  return node;
}

function eventsView(call, proofs) {
  const about = proofs.filter((proof) => proof.place !== "header");
  const missing = about.filter((proof) => proof.place === "event" && isMissing(proof, call));
  const cited = about.filter((proof) => !missing.includes(proof)).map((proof) => ({ ...proof, at: locate(proof, call) }));
  const gap = (proof) => h("div.line.cited.absent", icon("warning"), h("b", proof.path || "An event"), " is missing here");
  const whole = cited.some((proof) => !call.runs.some((run) => holds(run, proof.at)));
  return h(
    `div.pane.events.${whole ? "cited" : ""}`,
    { tabindex: 0 },
    call.runs.map((run) => [missing.filter((proof) => holds(run, proof.event)).map(gap), runView(run, cited)]),
    missing.filter((proof) => !call.runs.some((run) => holds(run, proof.event))).map(gap),
  );
}

function responseTab(view) {
  return columns(view.sides.map((side) => {
    const call = view.picked[side];
    const cited = citedIn(view, side, "response");
    const inBody = cited.filter((proof) => proof.place !== "header" && proof.path !== "status" || !call.failed);
    const body = (paths) => bodyView(call.response, paths, call, side, "response-body");
    const statusCited = cited.some((proof) => proof.place === "response" && !proof.path) || inBody.length < cited.length;
    const status = call.status == null ? call.outcome : `HTTP ${call.status}`;
    const facts = () => h("dl.facts", call.facts.map(([title, value]) => [h("dt", title), h("dd", value)]));
    return column(
      side,
      h("div.toolbar", h(`code.target.${statusCited ? "cited" : ""}`, `${status} · ${spellBytes(call.response.size)}`), copyBody(call.response)),
      call.failure && aside("The connection: ", shown(call.failure)),
      call.facts.length > 0 && fold("Usage, cost and ids", facts),
      headersView(call.response, cited),
      call.flaws?.map(([position, kind, excerpt]) => aside(tag(kind, "warning"), ` at event ${position}: `, h("code", shown(excerpt)))),
      call.runs
        ? [eventsView(call, cited), call.response.body && fold("The stream as it came", () => body([]))]
        : body(inBody.filter((proof) => proof.place !== "header").map((proof) => proof.path).filter(Boolean)),
    );
  }));
}
