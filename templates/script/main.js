// The entry point. It shows what the address names, and wires up the controls.

/** @import { Route } from "page/types.js" */
/** @import { Navigation } from "page/route.js" */
import { scrollToTurn, showNoTurn, showTurn } from "page/cards.js";
import { DATA, dataVersion } from "page/data.js";
import { byId, control, query } from "page/dom.js";
import { fillFilters } from "page/filters.js";
import { handleKey } from "page/keys.js";
import { isAwaitingSearch, showList } from "page/list.js";
import { connection, followServer } from "page/live.js";
import { keepingScroll } from "page/place.js";
import { address, onNavigate, readRoute } from "page/route.js";
import { highlightSearch, setSearch } from "page/search.js";

const THEME_KEY = "tapdiff-theme";
let summaryScroll = 0;
let filtersVersion = -1;

/** The turn that is shown. `isSettled` is false until it has been drawn with its details, and scrolled to. */
const shown = { key: /** @type {string | undefined} */ (undefined), isSettled: false };

/** @param {boolean} wasInCalls */
function showSummary(wasInCalls) {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
  if (target) target.scrollIntoView();
  else if (wasInCalls) scrollTo(0, summaryScroll);
}

/** @param {Route} route */
function showControls(route) {
  const filter = control("show");
  const isOffered = [...filter.querySelectorAll("option")].some((option) => option.value === (route.show ?? ""));
  // New options would close a menu that is open.
  if (!isOffered || (filtersVersion !== dataVersion && document.activeElement !== filter)) {
    fillFilters(route.show);
    filtersVersion = dataVersion;
  }
  filter.value = route.show ?? "";
  control("sort").value = route.sort ?? "";
  byId("to-calls").setAttribute("href", location.hash);
  byId("follow").hidden = !connection.recording || route.view === "latest";
}

/** @type {(route: Route, navigation: Navigation) => void} */
function showCalls(route, { keepScroll, keepPlace = false }) {
  setSearch(route.q);
  showControls(route);
  const chosen = showList(route, keepPlace);
  if (!keepPlace) shown.isSettled = false;
  if (isAwaitingSearch()) return;
  if (!chosen) {
    showNoTurn(route);
    highlightSearch();
    return;
  }
  const staysPut = keepPlace && shown.isSettled && (route.view !== "latest" || chosen.key === shown.key);
  const card = showTurn(chosen, route, staysPut);
  const matches = highlightSearch();
  Object.assign(shown, { key: chosen.key, isSettled: !DATA.live || chosen.loaded !== undefined });
  if (keepScroll) query(card, ".tabs [aria-pressed=true]")?.focus({ preventScroll: true });
  else if (!staysPut) scrollToTurn(chosen, card, route, matches);
}

/** @param {Navigation} navigation */
function render(navigation) {
  const route = readRoute();
  const wasInCalls = !byId("calls").hidden;
  const inCalls = Boolean(route.call || route.view);
  if (!wasInCalls) summaryScroll = scrollY;
  byId("summary").hidden = inCalls;
  byId("calls").hidden = !inCalls;
  byId("to-summary").ariaCurrent = inCalls ? null : "page";
  byId("to-calls").ariaCurrent = inCalls ? "page" : null;
  control("search").value = route.q ?? "";
  if (inCalls) showCalls(route, navigation);
  else showSummary(wasInCalls);
}

/** Shows the data that has arrived, and leaves the reader where they are. */
function showNewData() {
  if (byId("calls").hidden) return;
  const route = readRoute();
  const isFollowing = route.view === "latest";
  if (route.view && !isFollowing && shown.isSettled) route.call = shown.key;
  const draw = () => showCalls(route, { keepPlace: true });
  if (shown.isSettled && !isFollowing) keepingScroll(document.documentElement, [".turn.chosen", ".turn"], draw);
  else draw();
}

/** A reader who starts to use the newest turn is not taken away from it. */
function stopFollowing() {
  const route = readRoute();
  if (route.view !== "latest" || !shown.isSettled) return;
  history.replaceState(null, "", address({ ...route, view: "calls", call: shown.key }));
  showControls(readRoute());
}

/**
 * Changes the search, the filter or the order. The turn that is shown stays, for as long as the list has it.
 * @param {Route} changes
 */
function narrowList(changes) {
  const route = readRoute();
  const inCalls = !byId("calls").hidden;
  const { q, show, sort } = route;
  const call = inCalls && !("sort" in changes) ? shown.key : undefined;
  const tab = "show" in changes || changes.q === "" ? query(document, ".chosen .panel")?.dataset.tab : undefined;
  const next = address({ view: "calls", call, tab: call && tab, q, show, sort, ...changes });
  // One search is one step in the browser's history, however many keys it took.
  const isStillTyping = inCalls && route.view && q && changes.q;
  history[isStillTyping ? "replaceState" : "pushState"](null, "", next);
  render({});
}

/**
 * Storage may be denied to a local file or a sandboxed frame. The theme then lasts until a reload.
 * @type {<Value>(use: (storage: Storage) => Value) => Value | null}
 */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  const theme = dark ? "light" : "dark";
  dataset.theme = theme;
  withStorage((storage) => storage.setItem(THEME_KEY, theme));
}

document.documentElement.dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? "";
document.documentElement.classList.add("has-script");
byId("theme").addEventListener("click", switchTheme);
byId("search").addEventListener("input", () => narrowList({ q: control("search").value }));
byId("show").addEventListener("change", () => narrowList({ show: control("show").value }));
byId("sort").addEventListener("change", () => narrowList({ sort: control("sort").value }));
addEventListener("keydown", handleKey);
history.scrollRestoration = "manual";
if (DATA.start && !location.hash) history.replaceState(null, "", address({ call: DATA.start }));
if (DATA.recording && !location.hash) history.replaceState(null, "", address({ view: "latest" }));
onNavigate(render);
if (DATA.live) {
  for (const type of ["pointerdown", "wheel", "keydown"]) byId("calls").addEventListener(type, stopFollowing);
  byId("show").addEventListener("blur", showNewData);
  followServer(() => readRoute().call ?? "", showNewData);
}
