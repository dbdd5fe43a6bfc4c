// A stream's events as they were sent, with the evidence highlighted.

const TEXT_FIELDS = ["part", "delta", "text", "arguments", "refusal"];

// Evidence may give a path in the answer, of which an event holds a piece under a name of its own.
// Gives the spelling that leads furthest in this event, and how much of it is not there.
function pathIn(text, wanted) {
  const { spans } = layOut(text);
  const path = wanted.replace(/ \(.*\)$/, "");
  const spellings = [
    path,
    spans.has("response") && `response.${path}`,
    path.replace(/^(choices\[\d+\])\.message/, "$1.delta"),
    spans.has("choices") && `choices[0].${path}`,
    path.replace(/^output\[\d+\]/, "item"),
    ...TEXT_FIELDS.filter((field) => path.startsWith("output[") && spans.has(field)),
  ];
  const tried = spellings.filter(Boolean).map((spelling) => {
    const found = nearest(spans, spelling);
    return { path: spelling, lacking: found ? spelling.length - found.length : Infinity };
  });
  return tried.reduce((best, one) => (one.lacking < best.lacking ? one : best));
}

// A streamed answer has no one body, so evidence about it stands in the last event that holds the most of its path.
function locate(proof, call) {
  if (proof.event != null || !proof.path) return proof.event;
  const lacking = call.runs.map((run) => pathIn(textOf(run.data.at(-1)), proof.path).lacking);
  const run = call.runs[lacking.lastIndexOf(lacking.reduce((least, one) => Math.min(least, one)))];
  return run.position + run.times.length - 1;
}

function eventView(run, n, cited) {
  const data = run.data[n];
  const here = cited.filter((proof) => proof.at === run.position + n);
  const text = textOf(data);
  const delta =
    isDelta(run) &&
    (parsed(text)?.delta ??
      parsed(text)?.choices?.[0]?.delta?.content ??
      parsed(text)?.choices?.[0]?.delta?.tool_calls?.[0]?.function?.arguments);
  const summary = [
    h("span.position", String(run.position + n)),
    h("code", run.type),
    h("span.gist", typeof delta === "string" ? JSON.stringify(delta) : run.about),
    h("span.time", run.times[n] != null && spellMs(run.times[n])),
  ];
  const proofs = here.filter((proof) => proof.path).map((proof) => ({ ...proof, ...pathIn(text, proof.path) }));
  const name = run.event_name != null && run.event_name !== run.type && aside(`event: ${run.event_name}`);
  const draw = () =>
    data == null || isLeftOut(data) ? aside("Its data is left out of this page.") : [name, jsonView(text, proofs)];
  const node = fold(summary, draw, here.length > 0);
  node.classList.add("event");
  if (here.length) node.firstChild.classList.add(proofs.length && text ? "holds" : "cited");
  return node;
}

function runView(run, cited) {
  if (run.times.length === 1) return eventView(run, 0, cited);
  const kept = run.data.map((data, n) => (data == null ? null : n)).filter((n) => n != null);
  const skipped = (n, place) => n - (kept[place - 1] ?? -1) - 1;
  const draw = () =>
    kept.map((n, place) => [
      skipped(n, place) > 0 && aside(`${counted(skipped(n, place), "delta")} left out of this page`),
      eventView(run, n, cited),
    ]);
  const summary = [
    h("span.position", String(run.position)),
    h("code", run.type),
    h("b.gist", `×${spell(run.times.length)}`),
    h("span.time", run.times[0] != null && spellMs(run.times[0])),
  ];
  const node = fold(
    summary,
    draw,
    cited.some((proof) => holds(run, proof.at)),
  );
  node.classList.add("event", "run");
  return node;
}

function eventsView(call, proofs) {
  const missing = proofs.filter((proof) => proof.missing_event);
  const cited = proofs.filter((proof) => !proof.missing_event).map((proof) => ({ ...proof, at: locate(proof, call) }));
  const gap = (proof) => gapLine(proof, "is missing here");
  const whole = cited.some((proof) => !call.runs.some((run) => holds(run, proof.at)));
  return h(
    `div.pane.events.${whole ? "cited" : ""}`,
    { tabindex: 0 },
    call.runs.map((run) => [missing.filter((proof) => holds(run, proof.event)).map(gap), runView(run, cited)]),
    missing.filter((proof) => !call.runs.some((run) => holds(run, proof.event))).map(gap),
  );
}
