// The stream tab. A curve of the events that have arrived is a ramp when the stream is live, and a cliff when buffered.

const CURVE_POINTS = 400;
const MOST_CHIPS = 400;
const isDelta = (run) => /(^|\.)delta($|\.)/.test(run.type) && run.type !== "delta.role";
const arrivalsOf = (call) => (call.runs ?? []).flatMap((run) => run.times).filter((ms) => ms != null);
const endOf = (call) => Math.max(call.total_ms ?? 0, arrivalsOf(call).at(-1) ?? 0);
const shortName = (type) => type.replace(/^response\./, "");
const holds = (run, event) => event >= run.position && event < run.position + run.times.length;

// The area under the count of events, in a box of 1000 by 100.
function curve(call, span, side, height) {
  const x = (ms) => ((ms / span) * 1000).toFixed(1);
  const arrivals = call.runs ? arrivalsOf(call) : call.total_ms ? [call.total_ms] : [];
  const stride = Math.ceil(arrivals.length / CURVE_POINTS);
  const steps = arrivals.map((ms, n) =>
    n % stride && n < arrivals.length - 1 ? "" : `H${x(ms)}V${(100 - ((n + 1) / arrivals.length) * 96).toFixed(1)}`,
  );
  const line = `M0 100${steps.join("")}H${x(endOf(call))}`;
  return svg(
    `svg.curve.${side === SIDES.length - 1 ? "last" : "first"}`,
    { viewBox: "0 0 1000 100", preserveAspectRatio: "none", width: "100%", height, "aria-hidden": true },
    svg("path.area", { d: `${line}V100z` }),
    svg("path.edge", { d: line }),
  );
}

// Without a time for each event, all that is known is that they came between the headers and the end.
function band(call, span, height) {
  const start = call.headers_ms ?? 0;
  const width = Math.max((endOf(call) - start) / span, 0.004);
  return svg(
    "rect.band",
    { x: percent(start / span), width: percent(width), height },
    svg("title", "The events came within this time"),
  );
}

function ticksUpTo(span) {
  const power = 10 ** Math.floor(Math.log10(span / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size * 7 > span);
  return Array.from({ length: Math.floor(span / step) + 1 }, (_, n) => Number((n * step).toPrecision(6)));
}

function plot(call, side, span, proofs) {
  const height = arrivalsOf(call).length ? 64 : 28;
  const at = (ms) => percent(ms / span);
  const upright = (selector, ms, y1, y2) => svg(`line.${selector}`, { x1: at(ms), x2: at(ms), y1, y2 });
  const marks = (call.runs ?? [])
    .slice(0, MOST_CHIPS)
    .filter((run) => run.times[0] != null)
    .map((run) => {
      const width = percent(Math.max((run.times.at(-1) - run.times[0]) / span, 0.002));
      const title = svg("title", `${run.type} at ${spellMs(run.times[0])}`);
      return svg(
        `rect.${isDelta(run) ? "deltas" : "event"}`,
        { x: at(run.times[0]), width, y: height + 4, height: 8 },
        title,
      );
    });
  const flagged = []; // the worst come first, and keep their place
  const flags = proofs.map((proof) => {
    const run = call.runs?.find((one) => holds(one, proof.event));
    const ms = run ? run.times[proof.event - run.position] : endOf(call);
    if (ms == null || flagged.some((other) => Math.abs(other - ms) < span / 60)) return null;
    flagged.push(ms);
    const tone = toneOf(FINDINGS[proof.finding]);
    const sign = svg("use", {
      href: `#icon-${tone}`,
      x: at(ms),
      y: -16,
      width: 14,
      height: 14,
      transform: "translate(-7)",
    });
    return svg(`g.flag.${tone}`, upright("stem", ms, 0, height + 12), sign);
  });
  const label = (ms) => (ms >= 1000 ? `${ms / 1000} s` : ms ? `${ms} ms` : "0");
  return svg(
    "svg.plot",
    { height: height + 28, role: "img", "aria-label": `When the events of ${callName(side, call.number)} arrived` },
    ticksUpTo(span).map((ms) => [
      upright("grid", ms, 0, height),
      svg("text", { x: at(ms), y: height + 26, "text-anchor": ms ? "middle" : "start" }, label(ms)),
    ]),
    call.runs && !arrivalsOf(call).length ? band(call, span, height) : curve(call, span, side, height),
    call.headers_ms != null && upright("headers", call.headers_ms, 0, height),
    marks,
    flags,
  );
}

function arrivalFacts(call) {
  const arrivals = arrivalsOf(call);
  const events = (call.runs ?? []).reduce((count, run) => count + run.times.length, 0);
  const pieces = new Set(arrivals).size;
  const spread =
    pieces > 1 ? ` in ${counted(pieces, "piece")} over ${spellMs(arrivals.at(-1) - arrivals[0])}` : " all at once";
  return [
    call.runs
      ? counted(events, "event") +
        (pieces ? spread : call.total_ms ? " within the band (their own times were not recorded)" : ", not timed")
      : "not streamed",
    call.headers_ms > 0 && `headers (dotted) at ${spellMs(call.headers_ms)}`,
    call.first_token_ms != null && `first token at ${spellMs(call.first_token_ms)}`,
  ]
    .filter(Boolean)
    .join(" · ");
}

function runChip(run, call, side, proofs) {
  const cited = proofs.find((proof) => holds(run, proof.event));
  const tone = cited && toneOf(FINDINGS[cited.finding]);
  const href = cited
    ? proofLink(cited, cited.finding)
    : link({ call: callKey(side, call.number), place: "event", event: run.position });
  return h(
    `a.chip.${isDelta(run) ? "deltas" : ""}.${tone ?? ""}`,
    { href, title: `event ${run.position}: ${run.type}` },
    cited && icon(tone),
    shortName(run.type),
    run.about && h("i", run.about),
    run.times.length > 1 && h("b", `×${spell(run.times.length)}`),
    cited && h("b", FINDINGS[cited.finding].rule),
  );
}

// It stands before the event that came in its place, or at the end.
function missingChip(proof) {
  const finding = FINDINGS[proof.finding];
  const words = [h("b", "missing"), shortName(proof.path), h("b", finding.rule)];
  return h(
    `a.chip.missing.${toneOf(finding)}`,
    { href: proofLink(proof, proof.finding) },
    icon(toneOf(finding)),
    words,
  );
}

function sequence(call, side, proofs) {
  const missing = proofs.filter((proof) => proof.missing_event);
  const present = proofs.filter((proof) => !proof.missing_event);
  const runs = call.runs.filter(
    (run, n) => n < MOST_CHIPS || n === call.runs.length - 1 || proofs.some((proof) => holds(run, proof.event)),
  );
  return h(
    "div.sequence",
    runs.map((run) => [
      missing.filter((proof) => holds(run, proof.event)).map(missingChip),
      runChip(run, call, side, present),
    ]),
    missing.filter((proof) => !runs.some((run) => holds(run, proof.event))).map(missingChip),
    runs.length < call.runs.length &&
      h("span.aside", `${spell(call.runs.length - runs.length)} more are under Response`),
  );
}

function streamTab(view) {
  const span = Math.max(...view.sides.map((side) => endOf(view.picked[side]))) * 1.02;
  return view.sides.map((side) => {
    const call = view.picked[side];
    const proofs = proofsIn(view.detail, side, call.number).filter((proof) => proof.place === "event");
    return h(
      "section.lane",
      h("p", h("b", callName(side, call.number)), " ", h("span.aside", arrivalFacts(call))),
      endOf(call) > 0 &&
        plot(
          call,
          side,
          span,
          proofs.filter((proof) => proof.event != null),
        ),
      call.runs && sequence(call, side, proofs),
    );
  });
}
