// A stream's events as they were sent, with the evidence highlighted.

/** @import { Child, EventRunView, Highlighted } from "page/types.js" */
import { holds, isLeftOut, textOf } from "page/data.js";
import { aside, fold, h } from "page/dom.js";
import { counted, formatMs, formatNumber } from "page/format.js";
import { absentLine, jsonView, layOut, nearest, parsed } from "page/json.js";

const TEXT_FIELDS = ["part", "delta", "text", "arguments", "refusal"];

/**
 * Evidence may give a path in the response, of which an event holds a piece under a name of its own.
 * Returns the spelling that leads furthest in this event, and how many of its characters lead nowhere.
 * @type {(eventData: string, wanted: string) => { path: string, unmatched: number }}
 */
function pathIn(eventData, wanted) {
  const { spans } = layOut(eventData);
  const path = wanted.replace(/ \(.*\)$/, "");
  const spellings = [
    path,
    ...["response", "message"].filter((holder) => spans.has(holder)).map((holder) => `${holder}.${path}`),
    path.replace(/^(choices\[\d+\])\.message/, "$1.delta"),
    spans.has("choices") ? `choices[0].${path}` : "",
    path.replace(/^output\[\d+\]/, "item"),
    ...TEXT_FIELDS.filter((field) => path.startsWith("output[") && spans.has(field)),
  ];
  const tried = spellings.map((spelling) => {
    const found = nearest(spans, spelling);
    return { path: spelling, unmatched: found ? spelling.length - found.length : Infinity };
  });
  return tried.reduce((best, one) => (one.unmatched < best.unmatched ? one : best));
}

/**
 * Returns the event to highlight. A streamed response has no one body, so that is the last to hold most of the path.
 * @type {(cited: Highlighted, runs: EventRunView[]) => number | undefined}
 */
function locate(cited, runs) {
  if (cited.event != null || !cited.path) return cited.event;
  const unmatched = runs.map((run) => pathIn(textOf(run.data.at(-1)), cited.path).unmatched);
  const run = runs[unmatched.lastIndexOf(unmatched.reduce((least, one) => Math.min(least, one)))];
  return run.position + run.times.length - 1;
}

/** @param {string} eventData */
function deltaOf(eventData) {
  const payload = parsed(eventData);
  const choice = payload?.choices?.[0]?.delta;
  return payload?.delta ?? choice?.content ?? choice?.tool_calls?.[0]?.function?.arguments;
}

/** @type {(run: EventRunView, n: number, about: HTMLElement) => Child} */
function summaryLine(run, n, about) {
  const ms = run.times[n];
  return [
    h("span.position", String(run.position + n)),
    h("code", run.type),
    about,
    h("span.time", ms != null && formatMs(ms)),
  ];
}

/** @type {(run: EventRunView, n: number, cited: Highlighted[]) => HTMLElement} */
function eventView(run, n, cited) {
  const data = run.data[n];
  const text = textOf(data);
  const here = cited.filter((one) => one.event === run.position + n);
  const paths = here.filter((one) => one.path).map((one) => ({ ...one, path: pathIn(text, one.path).path }));
  const delta = run.is_delta && deltaOf(text);
  const about = h("span.about", typeof delta === "string" ? JSON.stringify(delta) : run.about);
  const name = run.event_name != null && run.event_name !== run.type && aside(`event: ${run.event_name}`);
  const draw = () =>
    data == null || isLeftOut(data) ? aside("Its data is left out of this page.") : [name, jsonView(text, paths)];
  const node = fold(summaryLine(run, n, about), draw, here.length > 0);
  node.classList.add("event");
  if (here.length) node.children[0].classList.add(paths.length && text ? "holds" : "cited");
  return node;
}

/** @type {(run: EventRunView, cited: Highlighted[]) => HTMLElement} */
function runView(run, cited) {
  if (run.times.length === 1) return eventView(run, 0, cited);
  const kept = run.data.flatMap((data, n) => (data == null ? [] : [n]));
  const draw = () =>
    kept.map((n, index) => {
      const skipped = n - (kept[index - 1] ?? -1) - 1;
      return [skipped > 0 && aside(`${counted(skipped, "delta")} left out of this page`), eventView(run, n, cited)];
    });
  const open = cited.some((one) => holds(run, one.event));
  const node = fold(summaryLine(run, 0, h("b.about", `×${formatNumber(run.times.length)}`)), draw, open);
  node.classList.add("event", "run");
  return node;
}

/** @type {(runs: EventRunView[], wanted: Highlighted[]) => HTMLElement} */
export function eventsView(runs, wanted) {
  const missing = wanted.filter((one) => one.missing_event);
  const cited = wanted.filter((one) => !one.missing_event).map((one) => ({ ...one, event: locate(one, runs) }));
  /** @param {Highlighted} one */
  const missingLine = (one) => absentLine(one, "is missing here");
  /** @param {Highlighted} one */
  const inNoEvent = (one) => !runs.some((run) => holds(run, one.event));
  return h(
    `div.pane.events.${cited.some(inNoEvent) ? "cited" : ""}`,
    { tabindex: 0 },
    runs.map((run) => [missing.filter((one) => holds(run, one.event)).map(missingLine), runView(run, cited)]),
    missing.filter(inNoEvent).map(missingLine),
  );
}
