// The stream tab: a curve of how many events have arrived. It rises steadily if the stream is live, and at once if not.

/** @import { CallView, Child, EventRunView, FindingEvidence, TabContext } from "page/types.js" */
import { callKey, callName, evidenceIn, FINDINGS, holds, SIDES, toneOf } from "page/data.js";
import { h, icon, svg } from "page/dom.js";
import { counted, formatMs, formatNumber, percent } from "page/format.js";
import { evidenceLink, isFocused, link } from "page/route.js";

const CURVE_POINTS = 400;
const MOST_CHIPS = 400;
const CLOSEST_FLAGS = 1 / 60; // of the axis; flags any closer would overlap

/** @param {CallView} call */
export const arrivalsOf = (call) => (call.runs ?? []).flatMap((run) => run.times).filter((ms) => ms != null);

/** @param {CallView} call */
export const endOf = (call) => Math.max(call.total_ms ?? 0, arrivalsOf(call).at(-1) ?? 0);

/** @param {string} type */
const shortName = (type) => type.replace(/^response\./, "");

/**
 * Draws the area under the count of events, in a box of 1000 by 100. `span` is the axis's length in milliseconds.
 * @type {(call: CallView, span: number, height: number) => Element}
 */
export function curve(call, span, height) {
  /** @param {number} ms */
  const x = (ms) => ((ms / span) * 1000).toFixed(1);
  const arrivals = call.runs ? arrivalsOf(call) : call.total_ms ? [call.total_ms] : [];
  const stride = Math.ceil(arrivals.length / CURVE_POINTS);
  const steps = arrivals.map((ms, n) =>
    n % stride && n < arrivals.length - 1 ? "" : `H${x(ms)}V${(100 - ((n + 1) / arrivals.length) * 96).toFixed(1)}`,
  );
  const line = `M0 100${steps.join("")}H${x(endOf(call))}`;
  return svg(
    `svg.curve.${call.side === SIDES.length - 1 ? "last" : "first"}`,
    { viewBox: "0 0 1000 100", preserveAspectRatio: "none", width: "100%", height, "aria-hidden": true },
    svg("path.area", { d: `${line}V100z` }),
    svg("path.edge", { d: line }),
  );
}

/**
 * Without a time for each event, all that is known is that they came between the headers and the end.
 * @type {(call: CallView, span: number, height: number) => Element}
 */
function band(call, span, height) {
  const start = call.headers_ms ?? 0;
  const width = Math.max((endOf(call) - start) / span, 0.004);
  const title = svg("title", "The events came within this time");
  return svg("rect.band", { x: percent(start / span), width: percent(width), height }, title);
}

/** @param {number} span */
function ticksUpTo(span) {
  const power = 10 ** Math.floor(Math.log10(span / 5));
  const step = power * ([1, 2, 5].find((factor) => factor * power * 7 > span) ?? 10);
  return Array.from({ length: Math.floor(span / step) + 1 }, (_, n) => Number((n * step).toPrecision(6)));
}

/** @param {number} ms */
const tickLabel = (ms) => (ms >= 1000 ? `${ms / 1000} s` : ms ? `${ms} ms` : "0");

/**
 * Keeps a label at either end of the axis within the plot.
 * @param {number} share
 */
const anchorAt = (share) => (share > 0.93 ? "end" : share ? "middle" : "start");

/** @type {(className: string, x: string, height: number) => Element} */
const vertical = (className, x, height) => svg(`line.${className}`, { x1: x, x2: x, y1: 0, y2: height });

/** @type {(run: EventRunView, span: number, y: number) => Child} */
function runBar(run, span, y) {
  const [first] = run.times;
  if (first == null) return null;
  const width = percent(Math.max(((run.times.at(-1) ?? first) - first) / span, 0.002));
  const title = svg("title", `${run.type} at ${formatMs(first)}`);
  return svg(`rect.${run.is_delta ? "deltas" : "event"}`, { x: percent(first / span), width, y, height: 8 }, title);
}

/**
 * Draws a flag at each event that a finding cites. The worst findings come first, and keep their place.
 * @type {(call: CallView, span: number, height: number, evidence: FindingEvidence[]) => Child}
 */
function flags(call, span, height, evidence) {
  /** @type {number[]} */
  const taken = [];
  return evidence.map(({ event, finding }) => {
    if (event == null) return null;
    const run = call.runs?.find((one) => holds(one, event));
    const ms = run ? run.times[event - run.position] : endOf(call);
    if (ms == null || taken.some((other) => Math.abs(other - ms) < span * CLOSEST_FLAGS)) return null;
    taken.push(ms);
    const tone = toneOf(FINDINGS[finding]);
    const x = percent(ms / span);
    const sign = svg("use", { href: `#icon-${tone}`, x, y: -16, width: 14, height: 14, transform: "translate(-7)" });
    return svg(`g.flag.${tone}`, vertical("stem", x, height + 12), sign);
  });
}

/** @type {(call: CallView, span: number, evidence: FindingEvidence[]) => Element} */
function plot(call, span, evidence) {
  const timed = arrivalsOf(call).length > 0;
  const height = timed ? 64 : 28;
  return svg(
    "svg.plot",
    { height: height + 28, role: "img", "aria-label": `When the events of ${callName(call)} arrived` },
    ticksUpTo(span).map((ms) => [
      vertical("grid", percent(ms / span), height),
      svg("text", { x: percent(ms / span), y: height + 26, "text-anchor": anchorAt(ms / span) }, tickLabel(ms)),
    ]),
    call.runs && !timed ? band(call, span, height) : curve(call, span, height),
    call.headers_ms != null && vertical("headers", percent(call.headers_ms / span), height),
    call.runs?.slice(0, MOST_CHIPS).map((run) => runBar(run, span, height + 4)),
    flags(call, span, height, evidence),
  );
}

/** @param {CallView} call */
function howEventsArrived(call) {
  if (!call.runs) return "not streamed";
  const events = counted(
    call.runs.reduce((count, run) => count + run.times.length, 0),
    "event",
  );
  const arrivals = arrivalsOf(call);
  const pieces = new Set(arrivals).size;
  if (pieces === 1) return `${events} all at once`;
  if (pieces)
    return `${events} in ${counted(pieces, "piece")} over ${formatMs(arrivals[arrivals.length - 1] - arrivals[0])}`;
  return call.total_ms ? `${events} in the shaded period (the time of each is unknown)` : `${events}, not timed`;
}

/** @param {CallView} call */
export function arrivalFacts(call) {
  const facts = [
    howEventsArrived(call),
    call.headers_ms && `headers (dotted line) at ${formatMs(call.headers_ms)}`,
    call.first_token_ms != null && `first token at ${formatMs(call.first_token_ms)}`,
  ];
  return facts.filter(Boolean).join(" · ");
}

/** @type {(run: EventRunView, call: CallView, evidence: FindingEvidence[]) => HTMLElement} */
function runChip(run, call, evidence) {
  const cited = evidence.find((one) => holds(run, one.event));
  const tone = cited ? toneOf(FINDINGS[cited.finding]) : "";
  const href = cited
    ? evidenceLink(cited, cited.finding)
    : link({ call: callKey(call), place: "event", event: run.position });
  return h(
    `a.chip.${run.is_delta ? "deltas" : ""}.${tone}`,
    { href, title: `event ${run.position}: ${run.type}` },
    cited && icon(tone),
    shortName(run.type),
    run.about && h("i", run.about),
    run.times.length > 1 && h("b", `×${formatNumber(run.times.length)}`),
    cited && h("b", FINDINGS[cited.finding].rule),
  );
}

/** @param {FindingEvidence} evidence */
function missingChip(evidence) {
  const finding = FINDINGS[evidence.finding];
  const words = [icon(toneOf(finding)), h("b", "missing"), shortName(evidence.path), h("b", finding.rule)];
  return h(`a.chip.missing.${toneOf(finding)}`, { href: evidenceLink(evidence, evidence.finding) }, words);
}

/**
 * Draws the events in order. A missing one stands before the event that came in its place, or at the end.
 * @type {(call: CallView, runs: EventRunView[], evidence: FindingEvidence[]) => HTMLElement}
 */
function sequence(call, runs, evidence) {
  const missing = evidence.filter((one) => one.missing_event);
  const present = evidence.filter((one) => !one.missing_event);
  const drawn = runs.filter(
    (run, n) => n < MOST_CHIPS || n === runs.length - 1 || evidence.some((one) => holds(run, one.event)),
  );
  return h(
    "div.sequence",
    drawn.map((run) => [missing.filter((one) => holds(run, one.event)).map(missingChip), runChip(run, call, present)]),
    missing.filter((one) => !drawn.some((run) => holds(run, one.event))).map(missingChip),
    drawn.length < runs.length &&
      h("span.aside", `${formatNumber(runs.length - drawn.length)} more are in the Response tab`),
  );
}

/** @type {(context: TabContext) => Child} */
export function streamTab({ calls, detail, focus }) {
  const span = Math.max(...calls.map(endOf)) * 1.02;
  return calls.map((call) => {
    const evidence = evidenceIn(detail, call).filter((one) => one.place === "event");
    const isCited = evidence.some((one) => one.event == null && isFocused(one, focus));
    return h(
      "section.timeline",
      h(`p.${isCited ? "target.cited" : ""}`, h("b", callName(call)), " ", h("span.aside", arrivalFacts(call))),
      endOf(call) > 0 && plot(call, span, evidence),
      call.runs && sequence(call, call.runs, evidence),
    );
  });
}
