// Gets the page's data from `tapdiff view`. The offline page holds all of its own, and makes no request.

/** @import { LoadedTurnView, Turn, UpdateView } from "page/types.js" */
import { applyUpdate, DATA, dataVersion, FINDINGS, setDetail } from "page/data.js";
import { byId, fill, h } from "page/dom.js";
import { keepingScroll, keepingState } from "page/place.js";

const TOKEN = new URLSearchParams(location.search).get("token") ?? "";

/** `isListed` is false until the server has sent every turn once. */
export const connection = { isListed: !DATA.live, recording: Boolean(DATA.recording) };

/** Called after data has arrived. */
let redraw = () => {};

/** @type {(path: string, fields?: Record<string, string>) => string} */
const urlOf = (path, fields) => `/${path}?${new URLSearchParams({ ...fields, token: TOKEN })}`;

/** @type {<Value>(path: string, fields: Record<string, string>) => Promise<Value>} */
async function get(path, fields) {
  const response = await fetch(urlOf(path, fields)).catch(() => null);
  if (!response || response.status === 403) throw new Error("tapdiff view has stopped");
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * Returns the summary, which the server's templates have escaped. The page's policy allows no other way to parse it.
 * @returns {Promise<Document>}
 */
function getSummary() {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    const fail = () => reject(new Error("tapdiff view has stopped"));
    request.open("GET", urlOf("summary"));
    request.responseType = "document";
    request.addEventListener("load", () => (request.responseXML ? resolve(request.responseXML) : fail()));
    request.addEventListener("error", fail);
    request.send();
  });
}

/** @type {(text: string, tone: string) => void} */
function showStatus(text, tone) {
  byId("status").className = tone;
  fill(byId("status"), h("span", text));
}

/** @param {Document} fresh */
function showSummary(fresh) {
  const summary = byId("summary");
  const draw = () => keepingState(summary, () => summary.replaceChildren(...fresh.body.childNodes));
  if (summary.hidden) draw();
  else keepingScroll(document.documentElement, [".finding", "#summary > section[id]"], draw);
}

let isPointerDown = false;
addEventListener("pointerdown", (event) => {
  isPointerDown = event.button === 0 && !(event.target instanceof HTMLSelectElement);
});
for (const type of ["pointerup", "pointercancel", "blur"]) {
  addEventListener(type, () => {
    isPointerDown = false;
  });
}

/** @param {number} ms */
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** A click is lost if its element is replaced between the press and the release. */
async function clickEnded() {
  while (isPointerDown) await pause(50);
}

/**
 * Takes in each change for as long as the page is open. `wanted` gives the key of the call to send first.
 * @type {(wanted: () => string, onChange: () => void) => Promise<void>}
 */
export async function followServer(wanted, onChange) {
  redraw = onChange;
  let since = 0;
  while (true) {
    /** @type {[UpdateView, Document | undefined] | Error} */
    const answer = await getUpdate(since, wanted()).catch((error) => error);
    if (answer instanceof Error) {
      // Another run has another token, so there is nothing to retry.
      showStatus(`Not connected: ${answer.message}`, "error");
      connection.recording = false;
      return redraw();
    }
    const [update, summary] = answer;
    await clickEnded();
    const hasChanged = since !== update.version;
    since = update.version;
    connection.recording = update.recording;
    connection.isListed ||= !update.more;
    applyUpdate(update);
    showStatus(update.status, update.recording ? "good" : "");
    if (update.summary && summary) {
      const { title, verdict } = update.summary;
      document.title = title;
      Object.assign(byId("pill"), { className: `pill ${verdict === "PASS" ? "good" : "error"}`, hidden: !verdict });
      fill(byId("pill"), verdict);
      showSummary(summary);
    }
    if (hasChanged) redraw();
    // The rest of a long list keeps the browser busy, so the turn on the screen comes first.
    if (update.more)
      do await pause(100);
      while (loading.size);
  }
}

/** @type {(since: number, call: string) => Promise<[UpdateView, Document | undefined]>} */
async function getUpdate(since, call) {
  /** @type {UpdateView} */
  const update = await get("update", { since: String(since), call });
  return [update, update.summary && (await getSummary())];
}

/** @type {Set<string>} */
const loading = new Set();

/**
 * Asks for a turn's details, unless it has its latest ones.
 * @param {Turn} turn
 */
export async function loadDetail(turn) {
  const { key, changes } = turn;
  if (!DATA.live || turn.loaded === changes || loading.has(key)) return;
  loading.add(key);
  /** @type {LoadedTurnView | Error} */
  const answer = await get("turn", { call: key }).catch((error) => error);
  await clickEnded();
  loading.delete(key);
  if (answer instanceof Error) turn.problem = answer.message;
  else {
    // The update that names a new finding may still be on its way. It will have this turn loaded again.
    answer.detail.hits = answer.detail.hits.filter((hit) => hit.finding in FINDINGS);
    setDetail(turn, answer);
  }
  turn.loaded = changes;
  redraw();
}

/** The server's last answer to a search. */
export const searched = { phrase: "", keys: new Set(), version: -1, answers: 0, failed: false };
let isSearchOpen = false;

/**
 * Asks which turns hold a phrase, unless that is known for the present data.
 * @param {string} phrase
 */
export async function searchServer(phrase) {
  const version = dataVersion;
  if (isSearchOpen || (searched.phrase === phrase && searched.version === version)) return;
  isSearchOpen = true;
  /** @type {string[] | null} */
  const keys = await get("search", { q: phrase }).catch(() => null);
  await clickEnded();
  isSearchOpen = false;
  Object.assign(searched, { phrase, keys: new Set(keys), version, answers: searched.answers + 1, failed: !keys });
  redraw();
}
