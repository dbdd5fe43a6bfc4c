// The request and response tabs: the bytes, with the evidence highlighted.

/** @import { CallView, Child, Highlighted, HttpMessageView, TabContext } from "page/types.js" */
import { DATA, evidenceIn, isLeftOut, sameCall, showCommand, textOf, textOrLength } from "page/data.js";
import { aside, copyButton, fold, h, tag } from "page/dom.js";
import { counted, formatBytes } from "page/format.js";
import { absentLine, citedLine, jsonView } from "page/json.js";
import { isFocused, relatedEvidence } from "page/route.js";
import { matchesSearch } from "page/search.js";
import { column, columns } from "page/tabs/columns.js";
import { eventsView } from "page/tabs/events.js";

/** @typedef {"request" | "response"} Half */

/** @param {HttpMessageView} message */
const headerLines = (message) => textOf(message.headers).split("\n").filter(Boolean);

/**
 * Evidence names a header or, with a `*`, all that begin alike. Or it gives only the value, as for a request id.
 * @type {(line: string, cited: Highlighted) => boolean}
 */
const isCitedHeader = (line, { path, value }) =>
  line.toLowerCase().startsWith(`${path.toLowerCase()}:`.replace(/\*:$/, "")) ||
  (path.includes(" ") && line.endsWith(`: ${value}`));

/**
 * The diff gives a value outside the body a path, such as "header retry-after" or "url.model". Returns its real place.
 * @type {(cited: Highlighted) => Highlighted}
 */
function outsideBody(cited) {
  const { place, path } = cited;
  if (path.startsWith("header ")) return { ...cited, place: "header", path: path.slice("header ".length) };
  return place === "request" && path.startsWith("url.") ? { ...cited, place: "url" } : cited;
}

/**
 * Returns the half of the call that holds the place. A header may be in either, and is sought in the response first.
 * @type {(cited: Highlighted, call: CallView) => Half}
 */
export function halfOf(cited, call) {
  if (cited.place !== "header") return cited.place === "url" || cited.place === "request" ? "request" : "response";
  /** @param {HttpMessageView} message */
  const has = (message) => headerLines(message).some((line) => isCitedHeader(line, cited));
  return has(call.request) && !has(call.response) ? "request" : "response";
}

/**
 * Returns what to highlight: the place in focus, then the rest of its evidence. With nothing in focus, all evidence.
 * @type {(context: TabContext, call: CallView, half: Half) => Highlighted[]}
 */
function citedIn({ detail, focus }, call, half) {
  const hasFocus = focus?.place || focus?.cell || focus?.finding != null;
  const related = hasFocus
    ? relatedEvidence(detail, focus).filter((one) => sameCall(one, call))
    : evidenceIn(detail, call);
  /** @type {Highlighted[]} */
  const cited = related.filter((one) => !isFocused(one, focus));
  if (focus?.place && sameCall(call, focus)) {
    cited.unshift({ ...focus, ...related.find((one) => isFocused(one, focus)), focused: true });
  }
  return cited.filter((one) => halfOf(one, call) === half).map(outsideBody);
}

/** @type {(cited: Highlighted[], place: string) => Highlighted[]} */
const placedAt = (cited, place) => cited.filter((one) => one.place === place);

/** @type {(message: HttpMessageView, cited: Highlighted[]) => Child} */
function headersView(message, cited) {
  if (isLeftOut(message.headers)) return null;
  const lines = headerLines(message);
  const absent = cited.filter((one) => one.absent && !lines.some((line) => isCitedHeader(line, one)));
  /** @param {string} line */
  function headerLine(line) {
    const colon = line.indexOf(":", 1); // the name of an HTTP/2 pseudo-header starts with one
    const citation = cited.find((one) => isCitedHeader(line, one));
    return citedLine(citation, h("span.key", line.slice(0, colon)), line.slice(colon));
  }
  const draw = () =>
    h(
      "div.json",
      absent.map((one) => absentLine(one, "is absent")),
      lines.map(headerLine),
    );
  return (
    lines.length + absent.length > 0 &&
    fold(counted(lines.length, "header"), draw, cited.length > 0 || lines.some(matchesSearch))
  );
}

/** @type {(call: CallView, half: Half, cited: Highlighted[]) => Child} */
function bodyView(call, half, cited) {
  const message = call[half];
  if (call.gaps?.includes(`${half}-body`)) return aside("The body was not recorded.");
  if (isLeftOut(message.body)) return aside(`The body (${formatBytes(message.size)}) is left out of this page.`);
  if (!message.size) return aside("There is no body.");
  const clipped = message.clipped && aside("Shortened. To see all of it: ", h("code", showCommand(call)));
  return [clipped, h("div.pane", { tabindex: 0 }, jsonView(textOf(message.body), cited))];
}

/** @param {HttpMessageView} message */
const copyBody = ({ body, clipped }) =>
  DATA.content && Boolean(body) && !clipped && copyButton("Copy body", () => textOf(body));

/** @type {(context: TabContext, call: CallView) => HTMLElement} */
function requestColumn(context, call) {
  const cited = citedIn(context, call, "request");
  const url = textOf(call.url) || call.path;
  return column(
    call.side,
    h("div.toolbar", h(`code.target.${placedAt(cited, "url").length ? "cited" : ""}`, `${call.method} ${url}`)),
    h("div.actions", Boolean(call.curl) && copyButton("Copy as cURL", () => textOf(call.curl)), copyBody(call.request)),
    headersView(call.request, placedAt(cited, "header")),
    bodyView(call, "request", placedAt(cited, "request")),
  );
}

/** @type {(context: TabContext, call: CallView) => HTMLElement} */
function responseColumn(context, call) {
  const cited = citedIn(context, call, "response");
  const inBody = cited.filter((one) => one.place !== "header");
  const wholeIsCited = inBody.some((one) => (one.place === "response" && !one.path) || !call.response.size);
  const status = `${call.status == null ? call.outcome : `HTTP ${call.status}`} · ${formatBytes(call.response.size)}`;
  const facts = () =>
    h(
      "dl.facts",
      call.facts.map(([title, value]) => [h("dt", title), h("dd", value)]),
    );
  const unparsed = call.response.body != null && fold("The raw stream", () => bodyView(call, "response", []));
  return column(
    call.side,
    h("div.toolbar", h(`code.target.${wholeIsCited ? "cited" : ""}`, status), copyBody(call.response)),
    Boolean(call.failure) && aside("Connection error: ", textOrLength(call.failure)),
    call.facts.length > 0 &&
      fold(
        "Usage, cost and ids",
        facts,
        call.facts.some(([, value]) => matchesSearch(value)),
      ),
    headersView(call.response, placedAt(cited, "header")),
    call.framing_errors?.map(([position, kind, excerpt]) =>
      aside(tag(kind, "warning"), ` at event ${position}: `, h("code", textOrLength(excerpt))),
    ),
    call.runs
      ? [eventsView(call.runs, inBody), unparsed]
      : bodyView(
          call,
          "response",
          inBody.filter((one) => one.path),
        ),
  );
}

/** @param {TabContext} context */
export const requestTab = (context) => columns(context.calls.map((call) => requestColumn(context, call)));

/** @param {TabContext} context */
export const responseTab = (context) => columns(context.calls.map((call) => responseColumn(context, call)));
